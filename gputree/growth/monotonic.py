"""Monotonic constraints.

A split on a constrained feature puts a bound midway between its children's means: everything below
the one child stays under it, and everything below the other over it. Later splits on constrained
features must keep within it, and other values are clipped to it. That holds for any values of the
other features.
"""

from dataclasses import replace

import numpy as np

from gputree.core.records import CATEGORICAL, FREE, RISING
from gputree.core.types import Array
from gputree.model.tree import Tree, levels_of, parents


def directions(roles: Array, feature: Array, is_missing_alone: Array) -> Array:
    """The way in which each split's means must go. Missing values have no place in a feature's order."""
    return np.where((roles[feature] == CATEGORICAL) | is_missing_alone, FREE, roles[feature])


def divide_bounds(bounds: Array, left: Array, direction: Array, left_mean: Array, right_mean: Array) -> None:
    """Tighten the bounds of pairs of siblings, given the left ones' positions."""
    middle = np.clip(left_mean / 2 + right_mean / 2, bounds[left, 0], bounds[left, 1])
    bounds[left + (direction != RISING), 1] = middle
    bounds[left + (direction == RISING), 0] = middle


def clip_values(tree: Tree, roles: Array) -> Tree:
    """Clip the final values to bounds derived from those values, so that no rounding can break the order."""
    value, parent = tree.value[:, 0, -1].copy(), parents(tree)
    bounds = np.tile([-np.inf, np.inf], (tree.node_count, 1))
    for nodes in levels_of(tree.children_right)[1:]:
        own_parent = parent[nodes.start - 1 : nodes.stop - 1]
        bounds[nodes] = bounds[own_parent]
        inner = np.unique(own_parent)
        direction = directions(roles, tree.feature[inner], tree.threshold[inner] == np.inf)
        left = tree.children_left[inner[direction != FREE]]
        divide_bounds(bounds, left, direction[direction != FREE], value[left], value[left + 1])
        value[nodes] = np.clip(value[nodes], *bounds[nodes].T) + 0.0
    columns = [value] if tree.value.shape[2] == 1 else [1.0 - value, value]
    return replace(tree, value=np.stack(columns, axis=1)[:, None])
