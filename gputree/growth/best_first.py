"""`max_leaf_nodes`: the tree of best-first growth, grown level by level.

Best-first growth reaches a split only through its ancestors, so the split's priority is the smallest
gain on its path. A split with `max_leaves - 1` others of higher priority is never reached. The rest are
grown, and a replay of best-first growth settles the ties among them.

A multiway split may need more leaves than are left, and is then passed over. Such a tree is grown in
full before the replay.
"""

import heapq

import numpy as np

from gputree.core.segments import members, ranks_within
from gputree.core.types import Array
from gputree.model.tree import NO_CHILD, Tree, keep_splits


class LeafBudget:
    def __init__(self, max_leaves: int, multiway: bool, n_trees: int) -> None:
        self._max_splits, self._multiway, self._n_trees = max_leaves - 1, multiway, n_trees
        self._best_trees, self._best_priorities = np.empty(0, np.int64), np.empty(0)
        self._path_priority = np.full(n_trees, np.inf)  # of each node of the frontier
        self._trees, self._gains = [self._best_trees], [self._best_priorities]  # of every searched level

    def admit(self, tree: Array, gain: Array, acceptable: Array) -> Array:
        """The acceptable splits of a level that best-first growth might make."""
        self._trees.append(tree)
        self._gains.append(gain.copy())
        if self._multiway:
            return acceptable
        priority = np.minimum(self._path_priority, gain)
        trees = np.concatenate([self._best_trees, tree[acceptable]])
        priorities = np.concatenate([self._best_priorities, priority[acceptable]])
        best = np.lexsort((-priorities, trees))[ranks_within(np.bincount(trees)) < self._max_splits]
        self._best_trees, self._best_priorities = trees[best], priorities[best]
        lowest = np.full(self._n_trees, np.inf)
        np.minimum.at(lowest, self._best_trees, self._best_priorities)
        admitted = acceptable & (priority >= lowest[tree])
        self._path_priority = np.repeat(priority[admitted], 2)
        return admitted

    def trim(self, trees: list[Tree]) -> list[Tree]:
        gains, nodes = np.concatenate(self._gains), members(np.concatenate(self._trees), self._n_trees)
        return [self._replay(tree, gains[own].tolist()) for tree, own in zip(trees, nodes, strict=True)]

    def _replay(self, tree: Tree, gains: list[float]) -> Tree:
        """Keep the splits that best-first growth makes. Of equal gains the earlier node goes first."""
        if tree.n_leaves <= self._max_splits + 1:
            return tree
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
