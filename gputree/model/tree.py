"""A fitted tree as flat arrays."""

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gputree.core.segments import ranks_within, starts
from gputree.core.types import NODE, Array

# scikit-learn's markers for a leaf's children, and for its feature and threshold.
NO_CHILD = -1
UNDEFINED = -2

# What prediction reads of a node, in one 16-byte load. `child` is twice the first child's index, plus one
# if missing values go to another. A split on categories has BY_CATEGORY added to its feature, and in
# place of a threshold the start of its entries in `category_branch`.
BY_CATEGORY = 1 << 30
ROUTE = np.dtype((np.record, [("threshold", np.float64), ("feature", np.int32), ("child", np.uint32)]))

FIELD_TYPES: dict[str, Any] = {
    "children_left": NODE,
    "children_right": NODE,
    "missing_child": NODE,
    "feature": np.int32,
    "threshold": np.float64,
    "value": np.float64,
    "impurity": np.float64,
    "n_node_samples": np.int64,
    "weighted_n_node_samples": np.float64,
    "category_count": np.int16,
    "category_branch": np.uint8,
}


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """Read-only arrays with an entry per node, numbered level by level from the root, node 0.

    A node's children are the consecutive nodes `children_left` to `children_right`. A row goes to
    `missing_child` if its value of `feature` is missing, else left if that is at most `threshold`.
    """

    children_left: Array
    children_right: Array
    missing_child: Array
    feature: Array
    threshold: Array
    value: Array  # (nodes, 1, classes) of class shares, or (nodes, 1, 1) of means
    impurity: Array
    n_node_samples: Array
    weighted_n_node_samples: Array
    # A split on categories has this many entries in `category_branch`, the one array that is not per
    # node: the branch of missing values, then that of each of the feature's bins.
    category_count: Array
    category_branch: Array

    def __post_init__(self) -> None:
        for name, dtype in FIELD_TYPES.items():
            array = np.ascontiguousarray(getattr(self, name), dtype)
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def __reduce__(self) -> tuple[type, tuple[Array, ...]]:
        return Tree, tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        return f"Tree(node_count={self.node_count}, n_leaves={self.n_leaves}, max_depth={self.max_depth})"

    @property
    def node_count(self) -> int:
        return len(self.feature)

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.children_left == NO_CHILD))

    @property
    def max_depth(self) -> int:
        return len(levels_of(self.children_right)) - 1

    @cached_property
    def _routes(self) -> Array:
        packed = np.empty(self.node_count, ROUTE)
        by_category = self.category_count > 0
        packed["threshold"] = np.where(by_category, category_starts(self), self.threshold)
        packed["feature"] = self.feature + BY_CATEGORY * by_category
        packed["child"] = 2 * self.children_left.astype(np.int64) + (self.missing_child != self.children_left)
        return packed

    @cached_property
    def _category_starts(self) -> Array:
        return starts(self.category_count)

    def _branches(self, node: int) -> Array:
        first = self._category_starts[node]
        return self.category_branch[first : first + self.category_count[node]]

    @cached_property
    def _heaviest_classes(self) -> Array:
        return self.value[:, 0].argmax(axis=1)


def heaviest_classes(tree: Tree) -> Array:
    return tree._heaviest_classes


def routes(tree: Tree) -> Array:
    """The nodes in the `ROUTE` form, built once per tree."""
    return tree._routes


def category_starts(tree: Tree) -> Array:
    return tree._category_starts


def branch_of_bin(tree: Tree, node: int) -> Array:
    """Of a split on categories, without the entry for missing values."""
    return tree._branches(node)[1:]


def arrays_of(tree: Tree) -> dict[str, Array]:
    return {name: getattr(tree, name) for name in FIELD_TYPES}


def levels_of(children_right: Array) -> list[slice]:
    """The nodes of each depth."""
    last_child_so_far = np.maximum.accumulate(children_right)
    bounds = [0, 1]
    while bounds[-1] < len(children_right):
        bounds.append(int(last_child_so_far[bounds[-1] - 1]) + 1)
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def parents(tree: Tree) -> Array:
    """The parent of every node after the root."""
    inner = np.flatnonzero(tree.children_left != NO_CHILD)
    return np.repeat(inner, tree.children_right[inner] - tree.children_left[inner] + 1)


def sum_over_children(tree: Tree, per_node: Array) -> Array:
    return np.bincount(parents(tree), per_node[1:], tree.node_count)


def paths_to(tree: Tree, nodes: Array) -> tuple[Array, Array]:
    """The paths from the root to some nodes, one after another, and their lengths."""
    level_starts = [level.start for level in levels_of(tree.children_right)]
    lengths = np.searchsorted(level_starts, nodes, "right")
    parent, paths, place = (
        np.append(NO_CHILD, parents(tree)),
        np.empty(lengths.sum(), NODE),
        np.cumsum(lengths) - 1,
    )
    while len(nodes):
        paths[place] = nodes
        nodes, place = parent[nodes[nodes > 0]], place[nodes > 0] - 1
    return paths, lengths


def sums_from_leaves(
    tree: Tree, leaves: Array, amounts: Array | None, columns: Array | int = 0, n_columns: int = 1
) -> Array:
    """(nodes, columns): what the rows in each node add up to, given each row's leaf, amount and column."""
    cells = leaves.astype(np.int64) * n_columns + columns
    return summed_upwards(
        tree, np.bincount(cells, amounts, tree.node_count * n_columns).reshape(-1, n_columns)
    )


def summed_upwards(tree: Tree, sums: Array) -> Array:
    """Add each node's entry to those of its ancestors, in place."""
    parent = np.append(NO_CHILD, parents(tree))
    for level in reversed(levels_of(tree.children_right)[1:]):
        np.add.at(sums, parent[level], sums[level].copy())
    return sums


def kept_nodes(tree: Tree, splits: Array) -> Array:
    return np.concatenate([[True], splits[parents(tree)]])


def keep_splits(tree: Tree, splits: Array) -> Tree:
    """The subtree with only the splits in a mask, which must hold each split's ancestors."""
    kept = kept_nodes(tree, splits)
    new_index = np.cumsum(kept) - 1
    arrays = arrays_of(tree)
    for name in ("children_left", "children_right", "missing_child"):
        arrays[name] = np.where(splits, new_index[arrays[name]], NO_CHILD)
    for name in ("feature", "threshold"):
        arrays[name] = np.where(splits, arrays[name], UNDEFINED)
    arrays["category_count"] = tree.category_count * splits
    branches = arrays.pop("category_branch")[np.repeat(splits, tree.category_count)]
    return Tree(**{name: array[kept] for name, array in arrays.items()}, category_branch=branches)


def check_structure(tree: Tree, category_counts: Array, n_values: int) -> None:
    """Raise unless prediction on this tree stays in bounds and ends.

    `category_counts` holds the `category_count` that a split on each feature must have.
    """
    n_nodes = tree.node_count
    shapes = {"value": (n_nodes, 1, n_values), "category_branch": (tree.category_count.sum(),)}
    for name, array in arrays_of(tree).items():
        if n_nodes == 0 or array.shape != shapes.get(name, (n_nodes,)):
            raise ValueError(f"its array '{name}' has the wrong shape")
    inner = tree.children_left != NO_CHILD
    left, right, missing = tree.children_left[inner], tree.children_right[inner], tree.missing_child[inner]
    n_children = right.astype(np.int64) - left + 1
    if not (
        (n_children >= 2).all()
        and n_children.sum() == n_nodes - 1
        and np.array_equal(np.repeat(left, n_children) + ranks_within(n_children), np.arange(1, n_nodes))
        and (left > np.flatnonzero(inner)).all()
        and ((left <= missing) & (missing <= right)).all()
        and (tree.children_right[~inner] == NO_CHILD).all()
    ):
        raise ValueError("its nodes do not form a tree")
    feature, count = tree.feature[inner], tree.category_count[inner]
    if ((feature < 0) | (feature >= len(category_counts))).any() or (tree.feature[~inner] != UNDEFINED).any():
        raise ValueError("a node names a feature that the model lacks")
    if not (
        np.array_equal(count, category_counts[feature])
        and not tree.category_count[~inner].any()
        and (n_children[count == 0] == 2).all()
        and (tree.category_branch < np.repeat(n_children, count)).all()
        and np.array_equal(
            tree.category_branch[category_starts(tree)[inner][count > 0]], (missing - left)[count > 0]
        )
    ):
        raise ValueError("a node's branches do not match its feature's categories")
    if np.isnan(tree.threshold).any() or not np.isfinite(tree.value).all():
        raise ValueError("a threshold or a value is not a number")
