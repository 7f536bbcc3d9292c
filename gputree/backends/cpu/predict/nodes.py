"""What a row does at a split and in a leaf, and how its scores become a prediction."""

from typing import Any

import numpy as np

from gputree.backends.cpu.native.intrinsics import Pointer, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats
from gputree.core.links import AVERAGE, EXPONENTIAL, LOGISTIC, SOFTMAX, SORTED, exp, logistic
from gputree.model.tree import BY_CATEGORY


@inline
def leaf_mask(node: Any) -> int:
    """All ones in a leaf, and zero in a split. Masks keep the walks free of jumps."""
    return np.int64(node.feature) >> 63  # type: ignore[return-value]


@inline
def feature_of(node: Any) -> int:
    """0 in a leaf."""
    return node.feature & ~(leaf_mask(node) | BY_CATEGORY)


@inline
def next_node(node: Any, here: int, value: float, branches: Pointer) -> int:
    """Both are counted from the tree's root. A leaf leads to itself."""
    if node.feature >= BY_CATEGORY:
        return (
            np.int64(node.child >> 1)
            + branches[int(node.threshold) + (int(value) + 1 if value == value else 0)]
        )
    child = np.int64(node.child) + 2 * (value > node.threshold) + (value != value) >> 1
    return child ^ (child ^ here) & leaf_mask(node)


@inline
def add_leaf(leaf: Any, entry_column: Pointer, entry_value: Pointer, scores: Pointer, n_columns: int) -> None:
    if leaf.feature == -1:
        scores[leaf.child] += leaf.threshold
    elif -leaf.feature == n_columns:  # entries are in the order of their columns
        values = at(entry_value, int(leaf.threshold))
        for column in range(n_columns):
            scores[column] += values[column]
    else:
        for entry in range(int(leaf.threshold), int(leaf.threshold) - leaf.feature):
            scores[entry_column[entry]] += entry_value[entry]


@inline
def apply_link(link: int, scores: Pointer, n_rows: int, n_columns: int, divisor: float) -> None:
    """In passes, so that the exponentials of many rows are taken together. `divisor` is for an average."""
    for row in range(n_rows if link == SOFTMAX else 0):
        own = at(scores, row * n_columns)
        highest = own[0]
        for column in range(n_columns):
            highest = max(highest, own[column])
        for column in range(n_columns):
            own[column] -= highest
    for index in range(n_rows * n_columns if link in (EXPONENTIAL, SOFTMAX) else 0):
        scores[index] = exp(scores[index])
    for row in range(n_rows if link in (AVERAGE, SOFTMAX) else 0):
        own = at(scores, row * n_columns)
        total = divisor if link == AVERAGE else 0.0
        for column in range(n_columns if link == SOFTMAX else 0):
            total += own[column]
        for column in range(n_columns):
            own[column] /= total
    for index in range(n_rows * n_columns if link == LOGISTIC else 0):
        scores[index] = logistic(scores[index])
    for row in range(n_rows if link == SORTED else 0):
        own = at(scores, row * n_columns)
        for column in range(1, n_columns):  # by insertion, since few quantiles cross
            while column and own[column] < own[column - 1]:
                own[column - 1], own[column] = own[column], own[column - 1]
                column -= 1


@routine
def link_rows(link: int, scores: Floats, n_rows: int, n_columns: int, divisor: float) -> None:
    apply_link(link, scores, n_rows, n_columns, divisor)
