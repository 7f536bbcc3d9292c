"""Pruning from the bottom up: by significance, by C4.5's error bound, and by error on other rows."""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri

from gputree.core.criteria import ENTROPY, TWO_LOG2_E, class_impurity, log2, sum_in_order
from gputree.core.types import Array
from gputree.growth.cost_complexity import weighted_impurities
from gputree.model.tree import NO_CHILD, Tree, keep_splits, levels_of, parents, sum_over_children

# C4.5 prefers a leaf unless the subtree's estimate is better by more than this many errors.
LEAF_ADVANTAGE = 0.1


def prune_insignificant(
    tree: Tree,
    level: float,
    is_regression: bool,
    n_bins: Array,
    n_features: int,
    multiway: bool,
    is_statistic: Array,
) -> Tree:
    """Remove the splits that fail their test, unless one below them passes.

    `n_bins` is per feature of the table, and `n_features` is how many of them a node looked at.
    Where a feature `is_statistic` of levels, two rows of a level each steer the other, so their pair counts
    twice and chance gives up to twice the usual variance.
    """
    inner = np.flatnonzero(tree.children_left != NO_CHILD)
    n_rows = tree.n_node_samples[inner]
    # Bonferroni's correction, for the feature's cuts, the node's features and the level's nodes.
    n_values = np.minimum(n_bins[tree.feature[inner]] + 1, n_rows)
    n_groupings = 1.0 if multiway else np.ldexp(1.0, n_values - 1) - 1
    n_cuts = np.where(tree.category_count[inner] > 0, n_groupings, n_values - 1)
    n_tried = n_cuts * n_features * (tree.n_node_samples[0] / n_rows)
    p_values = _p_values(tree, inner, is_regression, 1.0 + is_statistic[tree.feature[inner]])
    supported = np.zeros(tree.node_count, bool)
    supported[inner] = p_values * n_tried <= level
    parent = parents(tree)
    for nodes in reversed(levels_of(tree.children_right)[1:]):
        supported[parent[nodes.start - 1 + np.flatnonzero(supported[nodes])]] = True
    return keep_splits(tree, supported)


def _p_values(tree: Tree, inner: Array, is_regression: bool, inflation: Array | float = 1.0) -> Array:
    """From the F test or the likelihood-ratio chi-square test. One row of a rare class fools Pearson's."""
    weight, n_rows = (
        tree.weighted_n_node_samples / tree.weighted_n_node_samples[0],
        tree.n_node_samples[inner],
    )
    spread = tree.impurity if is_regression else class_impurity(tree.value[:, 0], ENTROPY)
    n_branches = sum_over_children(tree, tree.n_node_samples > 0)[inner]
    with np.errstate(divide="ignore", invalid="ignore"):  # NaN fails the test
        within = sum_over_children(tree, weight * spread)[inner] / weight[inner]
        between = np.maximum(spread[inner] - within, 0.0) / inflation
        if is_regression:
            freedom = n_branches - 1, n_rows - n_branches
            return fdtrc(*freedom, (between / freedom[0]) / (within / freedom[1]))
    n_classes = np.count_nonzero(tree.value[inner, 0], axis=1)
    return chdtrc((n_branches - 1) * (n_classes - 1), 4 / TWO_LOG2_E * n_rows * between)


def prune_pessimistically(tree: Tree, confidence: float) -> Tree:
    """Replace a subtree by a leaf where the upper confidence bound on its errors is no better."""
    n_rows = tree.weighted_n_node_samples / tree.weighted_n_node_samples[0] * tree.n_node_samples[0]
    errors = n_rows * (1.0 - tree.value[:, 0].max(axis=1))
    bound, has_rows = np.zeros(tree.node_count), n_rows > 0
    bound[has_rows] = _error_bound(n_rows[has_rows], errors[has_rows], confidence)
    return keep_splits(tree, splits_worth_their_cost(tree, bound, LEAF_ADVANTAGE))


def _error_bound(n_rows: Array, errors: Array, confidence: float) -> Array:
    """Wilson's bound with a continuity correction. Below one error it blends into the exact one for none."""
    z, at_least_one = ndtri(1 - confidence), np.maximum(errors, 1.0)
    rate = np.minimum((at_least_one + 0.5) / n_rows, 1.0)
    margin = z * np.sqrt(n_rows * rate * (1 - rate) + z * z / 4)
    bound = n_rows * (n_rows * rate + z * z / 2 + margin) / (n_rows + z * z)
    without_errors = n_rows * (1 - confidence ** (1 / n_rows))
    return np.where(errors < 1, without_errors + errors * (bound - without_errors), bound)


def splits_worth_their_cost(tree: Tree, cost_as_leaf: Array, leaf_advantage: float = 0.0) -> Array:
    """Those of the smallest subtree of least total cost."""
    cost, splits, parent = cost_as_leaf.copy(), tree.children_left != NO_CHILD, parents(tree)
    levels = levels_of(tree.children_right)
    for nodes, below in zip(levels[-2::-1], levels[:0:-1], strict=True):
        family = parent[below.start - 1 : below.stop - 1] - nodes.start
        as_subtree = np.bincount(family, cost[below], nodes.stop - nodes.start)
        # Equal sums of the same losses can differ by rounding.
        splits[nodes] &= (as_subtree + leaf_advantage) * (1 + 2.0**-40) < cost[nodes]
        cost[nodes] = np.where(splits[nodes], as_subtree, cost[nodes])
    for nodes in levels[1:]:
        splits[nodes] &= splits[parent[nodes.start - 1 : nodes.stop - 1]]
    return splits


def losses_by_node(
    tree: Tree, leaves: Array, y: Array, weights: Array, loss: str, rivals: Array | None = None
) -> tuple[Array, Array]:
    """Were each node a leaf: the weighted sum of its rows' losses, and of their squares.

    `loss` is "squared_error" or a `pruning_loss`, for which `y` holds indices of classes, or -1 for another.
    With `rivals`, a node for each leaf, a row counts what it loses more than in its leaf's rival.
    """
    parent, (losses, squares) = np.append(NO_CHILD, parents(tree)), np.zeros((2, tree.node_count))
    nodes, loss_at = leaves, _node_loss(tree, loss)
    if loss != "squared_error":  # the rows of one leaf and class can climb as one
        n_labels = tree.value.shape[2] + 1
        pairs, pair_of_row = np.unique(leaves.astype(np.int64) * n_labels + y % n_labels, return_inverse=True)
        (nodes, y), weights = np.divmod(pairs, n_labels), np.bincount(pair_of_row, weights)
    in_rival = np.zeros(len(nodes)) if rivals is None else loss_at(rivals[nodes], y)
    while len(nodes):
        own = loss_at(nodes, y) - in_rival
        np.add.at(losses, nodes, weights * own)
        np.add.at(squares, nodes, weights * own * own)
        climbing = nodes > 0
        nodes, y, weights, in_rival = (own[climbing] for own in (parent[nodes], y, weights, in_rival))
    return losses, squares


def training_losses(tree: Tree, loss: str) -> Array:
    """Those of `losses_by_node` for the rows that grew the tree, from what its nodes say of them."""
    if loss == "squared_error":
        return weighted_impurities(tree)
    nodes, labels = np.nonzero(tree.value[:, 0])
    per_weight = np.bincount(nodes, tree.value[nodes, 0, labels] * _node_loss(tree, loss)(nodes, labels))
    return per_weight * (tree.weighted_n_node_samples / tree.weighted_n_node_samples[0])


def _node_loss(tree: Tree, loss: str) -> Callable[[Array, Array], Array]:
    """From some rows' nodes and targets to their losses."""
    values = tree.value[:, 0]
    if loss == "squared_error":
        return lambda nodes, y: np.square(y - values[nodes, 0])
    if loss == "error":
        heaviest = values.argmax(axis=1)
        return lambda nodes, y: (y != heaviest[nodes]) * 1.0
    shares = np.pad(values, [(0, 0), (0, 1)])  # no node has a class that training never saw
    if loss == "brier":
        squares = sum_in_order(values * values)
        return lambda nodes, y: 1.0 - 2.0 * shares[nodes, y] + squares[nodes]

    def log_loss(nodes: Array, y: Array) -> Array:
        # One more row with the root's shares keeps the loss finite where a node lacks a class.
        n_rows = tree.n_node_samples[nodes]
        smoothed = (shares[nodes, y] * n_rows + shares[0, y]) / (n_rows + 1)
        return -log2(np.where(shares[0, y] > 0, smoothed, 1.0))

    return log_loss
