"""From the levels' splits and totals to a `Tree` with values and impurities."""

import numpy as np

from gputree.backends.protocol import Backend
from gputree.core.criteria import class_impurity
from gputree.core.records import LeafScales
from gputree.core.targets import SUM_BITS, Targets
from gputree.core.types import Array
from gputree.growth.branching import Level
from gputree.model.tree import NO_CHILD, UNDEFINED, Tree, levels_of

# Keeps a power of two and its inverse among the normal floats.
MAX_EXPONENT = 1020


def assemble_tree(backend: Backend, targets: Targets, criterion: int, levels: list[Level]) -> Tree:
    channels = targets.channels
    totals = np.vstack([targets.totals, *(level.totals for level in levels)])
    n_nodes = len(totals)
    left, right, missing = np.full((3, n_nodes), NO_CHILD)
    feature, threshold = np.full(n_nodes, UNDEFINED), np.full(n_nodes, float(UNDEFINED))
    category_count, parent = np.zeros((2, n_nodes), np.int64)
    first_node = 1
    for level in levels:
        moves, first_child = level.moves, first_node + level.moves.first_children
        left[moves.node], right[moves.node] = first_child, first_child + moves.n_children - 1
        missing[moves.node] = first_child + moves.missing_branch
        feature[moves.node], threshold[moves.node] = moves.feature, level.threshold
        category_count[moves.node] = level.category_count
        parent[first_node : first_node + len(level.totals)] = np.repeat(moves.node, moves.n_children)
        first_node += len(level.totals)

    weight = channels.weight(totals).astype(np.float64)
    # A default leaf, for the categories that its parent had no rows of, stands for that parent.
    source = np.where(weight > 0, np.arange(n_nodes), parent)
    if channels.n_classes:
        value = totals[source, : channels.n_classes] / weight[source, None]
        impurity = class_impurity(value, criterion)
    else:
        mean, variance = np.zeros((2, n_nodes))
        leaves = np.flatnonzero((left == NO_CHILD) & (weight > 0))
        with np.errstate(over="ignore"):  # the variance of huge targets is infinite
            mean[leaves], variance[leaves] = _leaf_statistics(backend, leaves, weight[leaves])
            for nodes in reversed(levels_of(right)[1:]):
                _pool(nodes.start + np.flatnonzero(weight[nodes]), parent, weight, mean, variance)
        value, impurity = mean[source], variance[source]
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
        category_count,
        np.concatenate([np.empty(0, np.uint8), *(level.category_branch for level in levels)]),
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


def _pool(children: Array, parent_of: Array, weight: Array, mean: Array, variance: Array) -> None:
    """Give the children's parents their means and variances. `bincount` adds in order."""
    parents, firsts, family = np.unique(parent_of[children], return_index=True, return_inverse=True)
    share, means = weight[children] / weight[parent_of[children]], mean[children]
    extremes = np.minimum.reduceat(means, firsts), np.maximum.reduceat(means, firsts)
    mean[parents] = pooled = np.clip(np.bincount(family, share * means), *extremes) + 0.0
    variance[parents] = np.bincount(family, share * (variance[children] + np.square(means - pooled[family])))
