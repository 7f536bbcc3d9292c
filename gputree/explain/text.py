"""A tree as indented text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gputree.model.fitted import FittedModel
from gputree.model.tree import NO_CHILD, Tree

INDENT, BRANCH = "|   ", "|--- "


def export_text(
    model: Any, *, feature_names: Sequence[str] | None = None, max_depth: int | None = None
) -> str:
    """The tree with one line for each branch and leaf.

    Thresholds are exact, so the text routes every row as `predict` does. `feature_names` replaces the
    names of the training table. `max_depth` shows only that many levels of splits.
    """
    if not hasattr(model, "_fitted"):
        raise TypeError(
            f"export_text takes a gputree model, not {type(model).__module__}.{type(model).__name__}."
        )
    fitted: FittedModel = model._fitted()
    if max_depth is not None and max_depth < 0:
        raise ValueError(f"max_depth must not be negative; got {max_depth}.")
    if feature_names is None:
        feature_names = fitted.feature_names or [f"feature_{index}" for index in range(fitted.n_features)]
    if len(feature_names) != fitted.n_features:
        raise ValueError(
            f"The model has {fitted.n_features} features, but {len(feature_names)} names were given."
        )

    tree, names, lines = fitted.tree, [printable(name) for name in feature_names], []
    waiting = [(0, 0, "")]  # a stack, since trees can be deeper than Python's recursion limit
    while waiting:
        node, depth, condition = waiting.pop()
        if depth:
            lines.append(INDENT * (depth - 1) + BRANCH + condition)
        if tree.children_left[node] == NO_CHILD:
            lines.append(INDENT * depth + BRANCH + _outcome(fitted, node))
        elif depth == max_depth:
            lines.append(INDENT * depth + BRANCH + "... splits further, " + _outcome(fitted, node))
        else:
            left, right = _conditions(tree, node, names[tree.feature[node]])
            waiting += [
                (tree.children_right[node], depth + 1, right),
                (tree.children_left[node], depth + 1, left),
            ]
    return "\n".join(lines) + "\n"


def printable(value: object) -> str:
    """Text with line breaks and terminal codes escaped, so that a name cannot pose as something else."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def _conditions(tree: Tree, node: int, name: str) -> tuple[str, str]:
    if tree.threshold[node] == np.inf:
        return f"{name} is not missing", f"{name} is missing"
    threshold = repr(float(tree.threshold[node])).removesuffix(".0")
    left, right = f"{name} <= {threshold}", f"{name} >  {threshold}"
    if tree.missing_child[node] == tree.children_left[node]:
        return f"{left} or missing", right
    return left, f"{right} or missing"


def _outcome(fitted: FittedModel, node: int) -> str:
    value, n_rows = fitted.tree.value[node, 0], fitted.tree.n_node_samples[node]
    rows = f"{n_rows:,} row" + "s" * int(n_rows != 1)
    if fitted.classes is None:
        return f"value: {repr(float(value[0])).removesuffix('.0')} ({rows})"
    return f"class: {printable(fitted.classes[value.argmax()])} ({value.max():.1%} of {rows})"
