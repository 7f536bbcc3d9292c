"""`gputree show`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gputree
from gputree.cli.console import check_output, notice, size_in_words, size_of
from gputree.cli.model_table import offset_of, target_of
from gputree.core.atomic_file import replacing
from gputree.explain.conditions import printable
from gputree.files.folders import find_files
from gputree.files.for_model import recalling_flags
from gputree.files.options import FileOptions
from gputree.files.parts import parts_of
from gputree.files.scan import Scan
from gputree.model.additive import additive

PICTURE_FORMATS = ("svg", "png", "pdf")


class View(NamedTuple):
    """The flags that say how a tree is shown."""

    tree: int | None
    output: Path | None
    max_depth: int | None
    style: str
    class_names: list[str] | None


class Scored(NamedTuple):
    """The rows on which a report scores the model."""

    data: Path
    reading: FileOptions
    target: str | None
    offset: str | None


def run_show(model_path: Path, view: View, rules: bool, importances: bool, scored: Scored | None) -> None:
    output, max_depth = view.output, view.max_depth
    if rules and (importances or output or max_depth is not None):
        raise ValueError(
            "--rules prints every leaf's rule, and goes with no other option. To save them, add > FILE."
        )
    check_output(output, model_path, *(find_files(scored.data) if scored else []))
    model = gputree.load(model_path)
    if output and output.suffix.lower() == ".html":
        given = {"--max-depth": max_depth is not None, "--importances": importances}
        if ignored := " and ".join(flag for flag in given if given[flag]):
            notice(
                f"Ignoring {ignored}: a report has its own layout, with a folding tree and the importances."
            )
        _write(output, _report(model, view, scored))
        notice(f"Wrote {output}: a report to open in a browser.")
        return
    if scored:
        raise ValueError("--data is for a report: add -o report.html. 'gputree evaluate' prints the scores.")
    if view.tree is None and not (hasattr(model, "tree_") or rules or importances or output):
        print(f"{type(model).__name__}. {size_in_words(size_of(model))}. --tree N shows one.\n")
        importances = True
    if importances:
        _show_importances(model if view.tree is None else one_tree(model, view.tree), view)
        return
    model = one_tree(model, view.tree)
    if output is None:
        notice("Counts and shares are those of the training rows.")
    if rules:
        print(gputree.export_rules(model, class_names=view.class_names))
    elif output is None:
        print(gputree.export_text(model, max_depth=max_depth, class_names=view.class_names), end="")
    elif output.suffix.lower() == ".dot":
        _write(output, gputree.export_graphviz(model, max_depth=max_depth, class_names=view.class_names))
    else:
        draw_tree(model, view, None)


def one_tree(model: Any, index: int | None) -> Any:
    """Of an ensemble, with a notice of its part in the whole."""
    _check_tree(model, index)
    if hasattr(model, "tree_"):
        return model
    tree = model.estimators_[np.unravel_index(index or 0, model.estimators_.shape)]
    part = "The model averages them all."
    if step := tree._fitted().step:
        part = f"Its values are steps, added with the other trees' and the baseline to {printable(step)}."
    notice(f"Tree {index:,} is one of {additive(model).n_members:,}, and not the model. {part}")
    return tree


def draw_tree(model: Any, view: View, row: Any) -> None:
    depth: dict[str, Any] = {} if view.max_depth is None else {"max_depth": view.max_depth}
    _draw(
        lambda: gputree.plot_tree(
            model, style=view.style, highlight=row, class_names=view.class_names, **depth
        ),
        view,
    )


def _check_tree(model: Any, index: int | None) -> None:
    n_trees = additive(model).n_members
    if (index is None and not hasattr(model, "tree_")) or (index or 0) >= n_trees:
        raise ValueError(f"Choose one of the model's trees with --tree N, from 0 to {n_trees - 1:,}.")


def _report(model: Any, view: View, scored: Scored | None) -> str:
    _check_tree(model, view.tree or 0)
    rows, offset = None, None
    if scored:
        data, reading, offset = scored.data, scored.reading, offset_of(model, scored.offset)
        with recalling_flags(model._fitted().schema, reading):
            rows = Scan(parts_of(find_files(data), reading), reading, target_of(model, scored.target))
    return gputree.export_html(model, rows, class_names=view.class_names, offset=offset, tree=view.tree or 0)


def _show_importances(model: Any, view: View) -> None:
    if view.max_depth is not None:
        notice("Ignoring --max-depth: importances count every level.")
    if view.output:
        _draw(lambda: gputree.plot_importances(model), view)
        return
    shares, names = model.feature_importances_, model._fitted().schema.display_names
    for feature in np.argsort(-shares, kind="stable"):
        print(f"{shares[feature]:6.1%}  {printable(names[feature])}")


def _write(output: Path, text: str) -> None:
    with replacing(output) as stream:
        stream.write(text.encode())


def _draw(plot: Callable[[], Any], view: View) -> None:
    import matplotlib.pyplot as plt

    assert view.output is not None
    output = view.output
    picture_format = output.suffix.lower()[1:]
    if picture_format not in PICTURE_FORMATS:
        raise ValueError(
            f"A picture's name must end in .svg, .png or .pdf, and a report's in .html: {output}."
        )
    plt.switch_backend("agg")
    figure = plot().figure
    with replacing(output) as stream:
        figure.savefig(stream, format=picture_format, dpi=150)
    plt.close(figure)
