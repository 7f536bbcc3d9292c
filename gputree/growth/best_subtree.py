"""`pruning="best"`: a tree's subtree of at most so many leaves with the least cost.

Best-first growth passes over a weak split that would open the way to strong ones. Dynamic programming does
not: from the bottom up, each node gets the least cost of its subtree for every number of leaves.
"""

import numpy as np

from gputree.core.types import Array
from gputree.model.tree import NO_CHILD, Tree

# Costs that differ by less than this share of the root's are equal but for rounding.
ROUNDING = 2.0**-40


def best_splits(tree: Tree, cost_as_leaf: Array, max_leaves: int) -> Array:
    """A mask of its splits. Of equally good subtrees it is one of the fewest leaves."""
    # A node's entry i is for i + 1 leaves. `shares` has, for each child after the first, that child's entry.
    costs: list[Array] = list(cost_as_leaf[:, None])
    shares: dict[int, Array] = {}
    for node in np.flatnonzero(tree.children_left != NO_CHILD)[::-1]:
        first, *others = range(tree.children_left[node], tree.children_right[node] + 1)
        together = costs[first]
        for child in others:
            together, shares[child] = _side_by_side(together, costs[child], max_leaves)
        together[0] = cost_as_leaf[node]
        costs[node] = together

    is_best = costs[0] <= costs[0].min() + ROUNDING * cost_as_leaf[0]
    splits, waiting = np.zeros(tree.node_count, bool), [(0, int(is_best.argmax()))]
    while waiting:
        node, entry = waiting.pop()
        if entry:
            splits[node] = True
            for child in range(tree.children_right[node], tree.children_left[node], -1):
                waiting.append((child, shares[child][entry]))
                entry -= shares[child][entry] + 1
            waiting.append((tree.children_left[node], entry))
    return splits


def _side_by_side(left: Array, right: Array, max_leaves: int) -> tuple[Array, Array]:
    """The least cost of two parts together by their leaves, and the right one's entry that gives it."""
    if len(right) > len(left):  # loop over the shorter
        costs, left_entries = _side_by_side(right, left, max_leaves)
        return costs, np.arange(len(costs)) - 1 - left_entries
    costs = np.full(len(left) + len(right), np.inf)
    right_entries = np.zeros(len(costs), np.int64)
    for entry, cost in enumerate(right.tolist()):
        span, totals = slice(entry + 1, entry + 1 + len(left)), left + cost
        right_entries[span][totals < costs[span]] = entry
        np.minimum(costs[span], totals, out=costs[span])
    return costs[:max_leaves], right_entries[:max_leaves]
