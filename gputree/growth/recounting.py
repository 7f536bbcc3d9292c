"""A single tree's counts, made those of the rows that `apply` sends to each node.

Growth routed the training rows by statistics out of fold. The nodes keep the values that it gave them,
since the rows that `apply` sends have their own labels in their statistics.
"""

from dataclasses import replace

import numpy as np

from gputree.core.segments import ranges
from gputree.core.types import Array
from gputree.model.tree import (
    NO_CHILD,
    UNDEFINED,
    Tree,
    category_starts,
    levels_of,
    parents,
    sum_over_children,
    sums_from_leaves,
)


def recounted(tree: Tree, leaves: Array, weights: Array | None) -> tuple[Tree, Array]:
    """Given the training rows' leaves: the tree without splits that separate none, and their leaves in it."""
    n_rows = sums_from_leaves(tree, leaves, None)[:, 0]
    weight = n_rows if weights is None else sums_from_leaves(tree, leaves, weights)[:, 0]
    tree = replace(tree, n_node_samples=n_rows, weighted_n_node_samples=weight)
    is_split = sum_over_children(tree, n_rows > 0) > 1
    # A node that hands all its rows to one child takes the split of the first one below that does not.
    ends, parent = np.arange(tree.node_count), np.append(NO_CHILD, parents(tree))
    for level in reversed(levels_of(tree.children_right)[1:]):
        children = level.start + np.flatnonzero((n_rows[level] > 0) & ~is_split[parent[level]])
        ends[parent[children]] = ends[children]
    n_children = np.where(is_split, tree.children_right - tree.children_left + 1, 0)
    levels = [np.zeros(1, np.int64)]
    while len(levels[-1]):
        levels.append(ranges(tree.children_left[ends[levels[-1]]], n_children[ends[levels[-1]]]))
    nodes = np.concatenate(levels)
    new_index = np.empty(tree.node_count, np.int64)
    new_index[ends[nodes]] = np.arange(len(nodes))
    return _rebuilt(tree, nodes, ends[nodes], n_children[ends[nodes]]), new_index[leaves]


def _rebuilt(tree: Tree, nodes: Array, splits: Array, n_children: Array) -> Tree:
    """The tree of these nodes, level by level, each with the split of another."""
    is_split, right = n_children > 0, np.cumsum(n_children)
    left, category_count = right - n_children + 1, tree.category_count[splits] * is_split
    return Tree(
        children_left=np.where(is_split, left, NO_CHILD),
        children_right=np.where(is_split, right, NO_CHILD),
        missing_child=np.where(is_split, left + (tree.missing_child - tree.children_left)[splits], NO_CHILD),
        feature=np.where(is_split, tree.feature[splits], UNDEFINED),
        threshold=np.where(is_split, tree.threshold[splits], UNDEFINED),
        value=tree.value[nodes],
        impurity=tree.impurity[nodes],
        n_node_samples=tree.n_node_samples[nodes],
        weighted_n_node_samples=tree.weighted_n_node_samples[nodes],
        category_count=category_count,
        category_branch=tree.category_branch[ranges(category_starts(tree)[splits], category_count)],
    )
