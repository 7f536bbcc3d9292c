"""`gputree show` and `gputree explain`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gputree
from gputree.cli.console import check_output, notice, size_in_words, size_of
from gputree.cli.model_table import offset_of, read_for
from gputree.core.atomic_file import replacing
from gputree.core.links import EXPONENTIAL
from gputree.explain.conditions import printable
from gputree.explain.outline import percent, rounded
from gputree.files.folders import find_files
from gputree.files.options import FileOptions

PICTURE_FORMATS = ("svg", "png", "pdf")
MAX_CONTRIBUTIONS_SHOWN = 10


def run_show(
    model_path: Path,
    tree: int | None,
    rules: bool,
    importances: bool,
    output: Path | None,
    max_depth: int | None,
    style: str,
) -> None:
    if rules and (importances or output or max_depth is not None):
        raise ValueError(
            "--rules prints every leaf's rule, and goes with no other option. To save them, add > FILE."
        )
    check_output(output, model_path)
    model = gputree.load(model_path)
    if output and output.suffix.lower() == ".html":
        given = {"--max-depth": max_depth is not None, "--importances": importances}
        if ignored := " and ".join(flag for flag in given if given[flag]):
            notice(
                f"Ignoring {ignored}: a report has its own layout, with a folding tree and the importances."
            )
        with replacing(output) as stream:
            stream.write(gputree.export_html(model if tree is None else _one_tree(model, tree)).encode())
        notice(f"Wrote {output}: a report to open in a browser.")
        return
    if tree is None and not (hasattr(model, "tree_") or rules or importances or output):
        print(f"{type(model).__name__}. {size_in_words(size_of(model))}. --tree N shows one.\n")
        importances = True
    if importances and max_depth is not None:
        notice("Ignoring --max-depth: importances count every level.")
    if tree is not None or not importances:
        model = _one_tree(model, tree)
    if rules:
        print(gputree.export_rules(model))
    elif importances and output:
        _draw(lambda: gputree.plot_importances(model), output)
    elif importances:
        shares, names = model.feature_importances_, model._fitted().schema.display_names
        for feature in np.argsort(-shares, kind="stable"):
            print(f"{shares[feature]:6.1%}  {printable(names[feature])}")
    elif output is None:
        print(gputree.export_text(model, max_depth=max_depth), end="")
    elif output.suffix.lower() == ".dot":
        with replacing(output) as stream:
            stream.write(gputree.export_graphviz(model, max_depth=max_depth).encode())
    else:
        _draw_tree(model, output, max_depth, style, None)


def run_explain(
    model_path: Path,
    tree: int | None,
    data: Path,
    reading: FileOptions,
    row: int,
    output: Path | None,
    max_depth: int | None,
    style: str,
    offset: str | None,
) -> None:
    check_output(output, model_path, *(paths := find_files(data)))
    model = gputree.load(model_path)
    n_rows = 0
    for part in read_for(model, paths, reading, offset_of(model, offset)):
        if row < (n_rows := n_rows + len(part.X)):
            place = row - n_rows + len(part.X)
            X = part.X.slice(place, 1)
            offsets = {key: own[place : place + 1] for key, own in part.offset.items()}
            break
    else:
        raise ValueError(f"--row {row} is past the end: {data} has the rows 0 to {n_rows - 1:,}.")
    if tree is None and not output and not hasattr(model, "tree_"):
        _print_contributions(model, X, offsets)
        return
    model = _one_tree(model, tree)
    if output:
        _draw_tree(model, output, max_depth, style, X)
    print(gputree.explain_rows(model, X)[0])
    for feature in dict.fromkeys(model.tree_.feature[model.decision_path(X).indices[:-1]].tolist()):
        print(f"  {_cell(X, feature)}")


def _cell(X: Any, feature: int) -> str:
    value = X.column(feature)[0].as_py()
    words = "missing" if value is None or value != value else printable(value)
    return f"{printable(X.column_names[feature])}: {words}"


def _print_contributions(model: Any, X: Any, offsets: dict[str, Any]) -> None:
    """An ensemble has no single path, so its SHAP values say why."""
    values, base = (part[0] for part in gputree.shap_values(model, X))
    [prediction] = model.predict(X, **offsets)
    if offsets:
        base = base + offsets["offset"].item()
    if hasattr(model, "classes_"):
        [shares], scale = (
            model.predict_proba(X, **offsets),
            "score" if hasattr(model, "decision_function") else "probability",
        )
        print(f"class: {printable(prediction)} ({percent(shares.max())})")
        if values.ndim == 2:
            values, base = values[:, shares.argmax()], base[shares.argmax()]
        else:
            scale, sign = "log odds", 2 * shares.argmax() - 1
            values, base = sign * values, sign * base
    else:
        scale = "logarithm" if model._fitted().ensemble.link == EXPONENTIAL else "value"
        print(f"value: {rounded(prediction)}")
    scale += " at this offset" if offsets else ""
    print(f"From the usual {scale} of {rounded(base)}, these lead to {rounded(base + values.sum())}:")
    order = np.argsort(-np.abs(values), kind="stable")[: np.count_nonzero(values)]
    for feature in order[:MAX_CONTRIBUTIONS_SHOWN].tolist():
        print(f"  {values[feature]:+10.4g}  {_cell(X, feature)}")
    if len(rest := order[MAX_CONTRIBUTIONS_SHOWN:]):
        print(f"  {values[rest].sum():+10.4g}  {len(rest):,} more features")


def _one_tree(model: Any, index: int | None) -> Any:
    if hasattr(model, "tree_") and not index:
        return model
    n_trees = size_of(model)["trees"]
    if index is None or index >= n_trees:
        raise ValueError(f"Choose one of the model's trees with --tree N, from 0 to {n_trees - 1:,}.")
    return model.estimators_[np.unravel_index(index, model.estimators_.shape)]


def _draw_tree(model: Any, output: Path, max_depth: int | None, style: str, row: Any) -> None:
    options: dict[str, Any] = {} if max_depth is None else {"max_depth": max_depth}
    _draw(lambda: gputree.plot_tree(model, style=style, highlight=row, **options), output)


def _draw(plot: Callable[[], Any], output: Path) -> None:
    import matplotlib.pyplot as plt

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
