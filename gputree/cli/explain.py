"""`gputree explain`."""

from pathlib import Path
from typing import Any

import numpy as np

import gputree
from gputree.cli.console import check_output
from gputree.cli.model_table import offset_of, read_for
from gputree.cli.show import View, draw_tree, one_tree
from gputree.core.links import EXPONENTIAL
from gputree.explain.conditions import printable
from gputree.explain.describer import class_names_of
from gputree.explain.outline import percent, rounded
from gputree.files.folders import find_files
from gputree.files.options import FileOptions

MAX_CONTRIBUTIONS_SHOWN = 10


def run_explain(
    model_path: Path, view: View, data: Path, reading: FileOptions, row: int, offset: str | None
) -> None:
    check_output(view.output, model_path, *(paths := find_files(data)))
    model = gputree.load(model_path)
    is_whole_ensemble = view.tree is None and not view.output and not hasattr(model, "tree_")
    if is_whole_ensemble or offset:  # one tree's path needs no offset
        offset = offset_of(model, offset)
    n_rows = 0
    for part in read_for(model, paths, reading, offset):
        if row < (n_rows := n_rows + len(part.X)):
            place = row - n_rows + len(part.X)
            X = part.X.slice(place, 1)
            offsets = {key: own[place : place + 1] for key, own in part.offset.items()}
            break
    else:
        raise ValueError(f"--row {row} is past the end: {data} has the rows 0 to {n_rows - 1:,}.")
    if is_whole_ensemble:
        _print_contributions(model, X, offsets, view.class_names)
        return
    model = one_tree(model, view.tree)
    if view.output:
        draw_tree(model, view, X)
    print(gputree.explain_rows(model, X, class_names=view.class_names)[0])
    for feature in dict.fromkeys(model.tree_.feature[model.decision_path(X).indices[:-1]].tolist()):
        print(f"  {_cell(X, feature)}")


def _cell(X: Any, feature: int) -> str:
    value = X.column(feature)[0].as_py()
    words = "missing" if value is None or value != value else printable(value)
    return f"{printable(X.column_names[feature])}: {words}"


def _print_contributions(model: Any, X: Any, offsets: dict[str, Any], class_names: list[str] | None) -> None:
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
        name = class_names_of(model.classes_, class_names)[shares.argmax()]
        print(f"class: {printable(name)} ({percent(shares.max())})")
        if values.ndim == 2:
            values, base = values[:, shares.argmax()], base[shares.argmax()]
        else:
            scale, sign = "logarithm of its odds", 2 * shares.argmax() - 1
            values, base = sign * values, sign * base
    else:
        scale = "value's logarithm" if model._fitted().ensemble.link == EXPONENTIAL else "value"
        print(f"value: {rounded(prediction)}")
    scale += " at this offset" if offsets else ""
    print(f"The {scale} is usually {rounded(base)}, and these lead to {rounded(base + values.sum())}:")
    order = np.argsort(-np.abs(values), kind="stable")[: np.count_nonzero(values)]
    for feature in order[:MAX_CONTRIBUTIONS_SHOWN].tolist():
        print(f"  {values[feature]:+10.4g}  {_cell(X, feature)}")
    if len(rest := order[MAX_CONTRIBUTIONS_SHOWN:]):
        print(f"  {values[rest].sum():+10.4g}  {len(rest):,} more features")
