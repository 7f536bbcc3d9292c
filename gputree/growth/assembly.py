"""From the levels' splits and totals to a `Tree` with values and impurities."""

import numpy as np

from gputree.backends.protocol import Backend
from gputree.core.criteria import class_impurity
from gputree.core.records import LeafScales, Moves
from gputree.core.targets import SUM_BITS, Targets
from gputree.core.types import Array
from gputree.model.tree import NO_CHILD, UNDEFINED, Tree

# Keeps a power of two and its inverse among the normal floats.
MAX_EXPONENT = 1020


def assemble_tree(
    backend: Backend,
    targets: Targets,
    criterion: int,
    totals: Array,
    moves_by_level: list[Moves],
    thresholds_by_level: list[Array],
) -> Tree:
    channels, n_nodes = targets.channels, len(totals)
    left, right, missing = np.full((3, n_nodes), NO_CHILD)
    feature, threshold = np.full(n_nodes, UNDEFINED), np.full(n_nodes, float(UNDEFINED))
    for moves, thresholds in zip(moves_by_level, thresholds_by_level, strict=True):
        left[moves.node], right[moves.node] = moves.first_child, moves.first_child + 1
        missing[moves.node] = moves.first_child + ~moves.missing_left
        feature[moves.node], threshold[moves.node] = moves.feature, thresholds

    weight = channels.weight(totals).astype(np.float64)
    if channels.n_classes:
        value = totals[:, : channels.n_classes] / weight[:, None]
        impurity = class_impurity(value, criterion)
    else:
        value, impurity = np.empty((2, n_nodes))
        leaves = np.flatnonzero(left == NO_CHILD)
        with np.errstate(over="ignore"):  # the variance of huge targets is infinite
            value[leaves], impurity[leaves] = _leaf_statistics(backend, leaves, weight[leaves])
            for moves in reversed(moves_by_level):
                _pool_children(moves, weight, value, impurity)
    return Tree(
        left,
        right,
        missing,
        feature,
        threshold,
        value.reshape(n_nodes, 1, -1),
        impurity,
        channels.count(totals),
        np.ldexp(weight, -targets.weight_exponent),
    )


def _leaf_statistics(backend: Backend, leaves: Array, weight: Array) -> tuple[Array, Array]:
    """Means and variances from integer sums at each leaf's own scale, which no other leaf can blur."""
    lowest, highest = (bound + 0.0 for bound in backend.target_ranges(leaves))  # no -0.0
    shrink = _power_of_two_to_fit(np.maximum(-lowest, highest))
    origin = lowest * shrink
    stretch = _power_of_two_to_fit(highest * shrink - origin)
    unit = np.ldexp(_power_of_two_to_fit(weight), SUM_BITS)
    sums = backend.target_moments(leaves, LeafScales(shrink, origin, stretch, unit))
    mean, mean_square = sums.T / (weight * unit)
    variance = np.maximum(mean_square - mean * mean, 0.0) / stretch / stretch / shrink / shrink
    return np.clip((origin + mean / stretch) / shrink, lowest, highest) + 0.0, variance


def _power_of_two_to_fit(magnitude: Array) -> Array:
    """The factor that brings a magnitude into [0.5, 1), as far as floats allow."""
    return np.ldexp(1.0, np.clip(-np.frexp(magnitude)[1], -MAX_EXPONENT, MAX_EXPONENT))


def _pool_children(moves: Moves, weight: Array, mean: Array, variance: Array) -> None:
    children = np.stack([moves.first_child, moves.first_child + 1])
    share, means = weight[children] / weight[moves.node], mean[children]
    pooled = np.clip((share * means).sum(axis=0), means.min(axis=0), means.max(axis=0)) + 0.0
    mean[moves.node] = pooled
    variance[moves.node] = (share * (variance[children] + np.square(means - pooled))).sum(axis=0)
