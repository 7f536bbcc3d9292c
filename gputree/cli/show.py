"""`gputree show` and `gputree explain`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gputree
from gputree.cli.console import check_output
from gputree.cli.predict import features_for
from gputree.core.atomic_file import replacing
from gputree.data.files import read_file
from gputree.explain.conditions import printable

PICTURE_FORMATS = ("svg", "png", "pdf")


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
    if tree is None and not (hasattr(model, "tree_") or rules or importances or output):
        print(f"{type(model).__name__}. {size_in_words(size_of(model))}. --tree N shows one.\n")
        importances = True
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
    row: int,
    output: Path | None,
    max_depth: int | None,
    style: str,
) -> None:
    check_output(output, model_path, data)
    model, file = _one_tree(gputree.load(model_path), tree), read_file(data)
    if row >= len(file.table):
        raise ValueError(f"--row {row} is past the end: {data} has the rows 0 to {len(file.table) - 1:,}.")
    X = features_for(model, file).slice(row, 1)
    if output:
        _draw_tree(model, output, max_depth, style, X)
    print(gputree.explain_rows(model, X)[0])
    for feature in dict.fromkeys(model.tree_.feature[model.decision_path(X).indices[:-1]].tolist()):
        value = X.column(feature)[0].as_py()
        print(f"  {printable(X.column_names[feature])}: {'missing' if value is None else printable(value)}")


def size_of(model: Any) -> dict[str, int]:
    if hasattr(model, "tree_"):
        return {"trees": 1, "leaves": model.get_n_leaves(), "depth": model.get_depth()}
    ensemble = model._fitted().ensemble
    return {"trees": len(ensemble), "leaves": len(ensemble.leaf_rows), "depth": int(ensemble.depths.max())}


def size_in_words(size: dict[str, Any]) -> str:
    trees = "Tree" if size["trees"] == 1 else f"{size['trees']:,} trees"
    return f"{trees}: {size['leaves']:,} leaves, depth {size['depth']}"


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
        raise ValueError(f"A picture's name must end in .svg, .png or .pdf; got {output}.")
    plt.switch_backend("agg")
    figure = plot().figure
    with replacing(output) as stream:
        figure.savefig(stream, format=picture_format, dpi=150)
    plt.close(figure)
