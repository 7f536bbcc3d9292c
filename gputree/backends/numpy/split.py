"""List every candidate split, score them all, and keep each node's best."""

import numpy as np

from gputree.core import criteria
from gputree.core.hashing import drawn_feature
from gputree.core.records import (
    MISSING_LEFT,
    MISSING_RIGHT,
    NONE_MISSING,
    VALUE_CHANNEL,
    Channels,
    Frontier,
    SearchRules,
    Splits,
)
from gputree.core.types import KEY, Array
from gputree.data.cuts import Bins


def find_splits(
    histograms: Array, frontier: Frontier, bins: Bins, channels: Channels, rules: SearchRules
) -> Splits:
    """`histograms` has the shape (nodes, slots, channels)."""
    node, candidates = _candidates(histograms, bins, channels)
    allowed = _is_drawn(node, candidates.feature, frontier.key, len(bins.n_bins), rules.max_features)
    for child in (candidates.left, frontier.totals[node] - candidates.left):
        allowed &= (channels.count(child) >= rules.min_rows) & (channels.weight(child) >= rules.min_weight)
    node, candidates = node[allowed], candidates[allowed]
    candidates.gain[:] = _gains(candidates.left, frontier.totals[node], channels, rules.criterion)

    order = np.lexsort((candidates.missing, candidates.bin, candidates.feature, -candidates.gain, node))
    split_nodes, first = np.unique(node[order], return_index=True)
    best = Splits.none(len(frontier), channels)
    best.records[split_nodes] = candidates.records[order[first]]
    return best


def _candidates(histograms: Array, bins: Bins, channels: Channels) -> tuple[Array, Splits]:
    """A cut after each occupied bin but a feature's last, for each side that missing values can take."""
    node, slot = np.nonzero(channels.count(histograms))
    feature = np.searchsorted(bins.offsets, slot, "right") - 1
    bin_ = slot - bins.offsets[feature]

    # Running sums that restart with each feature. They may wrap around on the way, which cancels.
    sums = histograms[node, slot]
    running = np.cumsum(sums, axis=0)
    restarts = np.diff(node * len(bins.n_bins) + feature, prepend=-1) != 0
    running -= (running - sums)[restarts][np.cumsum(restarts) - 1]

    cut = np.flatnonzero(~restarts[1:])
    node, feature = node[cut], feature[cut]
    missing_sums = histograms[node, bins.offsets[feature + 1] - 1]
    has_missing = channels.count(missing_sums) > 0
    cuts = Splits.none(len(cut), channels)
    cuts.feature[:], cuts.bin[:], cuts.next_bin[:] = feature, bin_[cut], bin_[cut + 1]
    cuts.left[:] = running[cut]
    cuts.missing[:] = np.where(has_missing, MISSING_RIGHT, NONE_MISSING)

    either_side = has_missing & (cuts.next_bin != bins.n_bins[feature])
    flipped = cuts[either_side]
    flipped.left += missing_sums[either_side]
    flipped.missing[:] = MISSING_LEFT
    return np.concatenate([node, node[either_side]]), Splits(np.vstack([cuts.records, flipped.records]))


def _is_drawn(node: Array, feature: Array, keys: Array, n_features: int, max_features: int) -> Array:
    """A node looks at its first `max_features` features, and goes on until one is not constant."""
    if max_features == n_features:
        return np.ones(len(node), bool)
    order = drawn_feature(keys[:, None], np.arange(n_features, dtype=KEY), KEY(n_features))
    position = np.argsort(order, axis=1)[node, feature]
    first_varying = np.full(len(keys), n_features)
    np.minimum.at(first_varying, node, position)
    return position <= np.maximum(max_features - 1, first_varying[node])


def _gains(left_sums: Array, totals: Array, channels: Channels, criterion: int) -> Array:
    sums = (left_sums, totals - left_sums, totals)
    left_weight, right_weight, weight = (channels.weight(side).astype(np.float64) for side in sums)
    if criterion == criteria.SQUARED_ERROR:
        left, right, _ = (side[:, VALUE_CHANNEL].astype(np.float64) for side in sums)
        return criteria.squared_error_gain(left, right, left_weight, right_weight)
    left, right, total = (side[:, : channels.n_classes].astype(np.float64) for side in sums)
    if criterion == criteria.GINI:
        terms = criteria.gini_term(left, right, left_weight[:, None], right_weight[:, None])
        return criteria.gini_gain(criteria.sum_in_order(terms), left_weight, right_weight)
    terms = criteria.entropy_term(*map(criteria.xlog2x, (left, right, total)))
    weight_term = criteria.entropy_term(*map(criteria.xlog2x, (left_weight, right_weight, weight)))
    return criteria.entropy_gain(criteria.sum_in_order(terms), weight_term)
