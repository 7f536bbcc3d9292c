"""`max_leaf_nodes`: the tree of best-first growth, grown level by level.

Best-first growth reaches a split only through its ancestors, so the split's priority is the smallest
gain on its path. A split with `max_leaves - 1` others of higher priority is never reached. The rest are
grown, and a replay of best-first growth settles the ties among them.

A multiway split may need more leaves than are left, and is then passed over. Such a tree is grown in
full before the replay.
"""

import heapq

import numpy as np

from gputree.core.types import Array
from gputree.model.tree import NO_CHILD, Tree, keep_splits


class LeafBudget:
    def __init__(self, max_leaves: int, multiway: bool) -> None:
        self._max_splits, self._multiway = max_leaves - 1, multiway
        self._best_priorities = np.empty(0)
        self._path_priority = np.full(1, np.inf)  # of each node of the frontier
        self._gains: list[Array] = []

    def admit(self, gain: Array, acceptable: Array) -> Array:
        """The acceptable splits of a level that best-first growth might make."""
        self._gains.append(gain.copy())
        if self._multiway:
            return acceptable
        priority = np.minimum(self._path_priority, gain)
        so_far = np.concatenate([self._best_priorities, priority[acceptable]])
        self._best_priorities = np.sort(so_far)[-self._max_splits :]
        admitted = acceptable & (priority >= self._best_priorities.min(initial=np.inf))
        self._path_priority = np.repeat(priority[admitted], 2)
        return admitted

    def trim(self, tree: Tree) -> Tree:
        """Keep the splits that best-first growth makes. Of equal gains the earlier node goes first."""
        if tree.n_leaves <= self._max_splits + 1:
            return tree
        gains = np.concatenate(self._gains).tolist()
        first_child, last_child = tree.children_left.tolist(), tree.children_right.tolist()
        splits = np.zeros(tree.node_count, bool)
        waiting, spare_leaves = [(-gains[0], 0)], self._max_splits
        while waiting and spare_leaves:
            _, node = heapq.heappop(waiting)
            if last_child[node] - first_child[node] > spare_leaves:
                continue
            splits[node] = True
            spare_leaves -= last_child[node] - first_child[node]
            for child in range(first_child[node], last_child[node] + 1):
                if first_child[child] != NO_CHILD:
                    heapq.heappush(waiting, (-gains[child], child))
        return keep_splits(tree, splits)
