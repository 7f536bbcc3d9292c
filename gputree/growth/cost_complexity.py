"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984), a level at a time.

A split's alpha is the price per leaf at which pruning removes it. It is found from the bottom up: a
split forms a block with those blocks below it that would outlast it, since they go when it goes. The
block's alpha is its fall in impurity per leaf that it adds.
"""

from typing import NamedTuple

import numpy as np

from gputree.core.types import Array
from gputree.model.tree import NO_CHILD, Tree, keep_splits, levels_of, parents, sum_over_children


class PruningPath(NamedTuple):
    alphas: Array  # ascending, from 0: the prices at which the tree shrinks
    impurities: Array  # the total impurity of its leaves from each on
    alpha_of_node: Array  # the price from which a node is a leaf; -inf for the leaves


def weighted_impurities(tree: Tree) -> Array:
    """Each node's, times its share of the weight."""
    risk = tree.impurity * (tree.weighted_n_node_samples / tree.weighted_n_node_samples[0])
    if not np.isfinite(risk).all():
        raise ValueError(
            "The variance of y is too large for a float, so the tree cannot be pruned. Scale y down."
        )
    return risk


def pruning_path(tree: Tree) -> PruningPath:
    is_inner, parent = tree.children_left != NO_CHILD, np.append(0, parents(tree))
    risk = weighted_impurities(tree)
    own_fall = np.maximum(risk - sum_over_children(tree, risk), 0.0)
    own_leaves = np.maximum(tree.children_right - tree.children_left, 1).astype(np.float64)
    alpha_of_node = np.full(tree.node_count, -np.inf)
    levels = levels_of(tree.children_right)

    # The blocks so far, each with its ancestor in the current level.
    above, fall, leaves = np.empty(0, np.int64), np.empty(0), np.empty(0)
    for level in reversed(levels):
        owner, alpha, n_nodes = above - level.start, fall / leaves, level.stop - level.start
        joins = alpha > (own_fall[level] / own_leaves[level])[owner]
        while True:
            # Each round raises the new blocks' alphas, and drops the blocks that no longer outlast them.
            joined = np.flatnonzero(joins)
            new_fall = own_fall[level] + np.bincount(owner[joined], fall[joined], n_nodes)
            new_leaves = own_leaves[level] + np.bincount(owner[joined], leaves[joined], n_nodes)
            dropped = joined[alpha[joined] <= (new_fall / new_leaves)[owner[joined]]]
            if not len(dropped):
                break
            joins[dropped] = False
        inner = np.flatnonzero(is_inner[level])
        alpha_of_node[level.start + inner] = (new_fall / new_leaves)[inner]
        above = parent[np.concatenate([above[~joins], level.start + inner])]
        fall, leaves = np.append(fall[~joins], new_fall[inner]), np.append(leaves[~joins], new_leaves[inner])

    for level in levels[1:]:
        alpha_of_node[level] = np.minimum(alpha_of_node[level], alpha_of_node[parent[level]])
    order = np.argsort(fall / leaves, kind="stable")
    impurities = np.cumsum(np.concatenate([np.cumsum(risk[~is_inner])[-1:], fall[order]]))
    return PruningPath(np.append(0.0, (fall / leaves)[order]), impurities, alpha_of_node)


def pruned_at(tree: Tree, path: PruningPath, alpha: float) -> Tree:
    return keep_splits(tree, path.alpha_of_node > alpha)


def nodes_when_pruned(tree: Tree, path: PruningPath, alpha: float) -> Array:
    """For each node, the leaf above it in the tree pruned at `alpha`, or else itself."""
    nodes, parent = np.arange(tree.node_count), np.append(0, parents(tree))
    for level in levels_of(tree.children_right)[1:]:
        is_gone = path.alpha_of_node[parent[level]] <= alpha
        nodes[level] = np.where(is_gone, nodes[parent[level]], nodes[level])
    return nodes


def totals_along_path(tree: Tree, path: PruningPath, per_node: Array, alphas: Array) -> Array:
    """For each of some ascending alphas, the sum of `per_node` over the leaves of the tree pruned there."""
    is_leaf_from = np.searchsorted(alphas, path.alpha_of_node)
    is_gone_from = np.append(len(alphas), is_leaf_from[parents(tree)])
    present = is_leaf_from < is_gone_from
    steps = [
        np.bincount(edge[present], per_node[present], len(alphas) + 1)
        for edge in (is_leaf_from, is_gone_from)
    ]
    return np.cumsum(steps[0] - steps[1])[:-1]
