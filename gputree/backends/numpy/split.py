"""List every candidate split, score them all, and keep each node's best."""

import numpy as np

from gputree.backends.draws import drawn_features
from gputree.backends.numpy.candidates import (
    Candidates,
    Groups,
    category_cuts,
    joined,
    multiway_splits,
    number_cuts,
)
from gputree.backends.numpy.scoring import is_enough, score_cuts
from gputree.core.criteria import GAIN_RATIO, gain_ratio
from gputree.core.hashing import drawn_cut
from gputree.core.records import CATEGORICAL, FREE, NO_FEATURE, Channels, Frontier, SearchRules, Splits
from gputree.core.segments import first_by
from gputree.core.types import KEY, Array
from gputree.data.cuts import Bins

NOT_DRAWN = -1


def find_splits(
    histograms: Array, frontier: Frontier, bins: Bins, channels: Channels, rules: SearchRules
) -> Splits:
    """`histograms` has the shape (nodes, slots, channels)."""
    n_features = len(bins.n_bins)
    groups = _varying_groups(histograms, bins, channels)
    turn = _turns(frontier, groups, n_features, rules)
    groups = groups.select(turn[groups.node, groups.feature] != NOT_DRAWN)
    is_category = rules.roles[groups.feature] == CATEGORICAL
    parts = [
        _allowed_and_scored(
            number_cuts(groups.select(~is_category), bins.n_bins, channels), frontier, bins, channels, rules
        )
    ]
    if is_category.any() and rules.multiway:
        parts.append(multiway_splits(groups.select(is_category), channels, rules))
    elif is_category.any():
        subsets = category_cuts(groups.select(is_category), frontier.totals, channels, rules)
        parts.append(_allowed_and_scored(subsets, frontier, bins, channels, rules))
    node, cuts = joined(parts)

    # First each feature's best, in the order in which its node drew them, then the best of those.
    place = node * n_features + turn[node, cuts.feature]
    best = first_by(place, -cuts.score, -cuts.tie, cuts.bin, cuts.missing)
    node, cuts = node[best], cuts[best]
    merits = [_qualified_ratio(node, cuts)] if rules.criterion == GAIN_RATIO else [cuts.score, cuts.tie]
    best = first_by(node, *(-merit for merit in merits), cuts.feature)
    splits = Splits.none(len(frontier), channels)
    splits.records[node[best]] = cuts.records[best]
    return splits


def _varying_groups(histograms: Array, bins: Bins, channels: Channels) -> Groups:
    node, slot = np.nonzero(channels.count(histograms))
    feature = np.searchsorted(bins.offsets, slot, "right") - 1
    _, first, length = np.unique(node * len(bins.n_bins) + feature, return_index=True, return_counts=True)
    groups = Groups(node[first], feature[first], length, slot - bins.offsets[feature], histograms[node, slot])
    return groups.select(length > 1)


def _turns(frontier: Frontier, varying: Groups, n_features: int, rules: SearchRules) -> Array:
    """(nodes, features): each feature's place among those that its node has drawn, or NOT_DRAWN."""
    varies = np.zeros((len(frontier), n_features), bool)
    varies[varying.node, varying.feature] = True
    drawn, turns = drawn_features(frontier, varies, rules), np.full(varies.shape, NOT_DRAWN)
    node, turn = np.nonzero(drawn != NO_FEATURE)
    turns[node, drawn[node, turn]] = turn
    return turns


def _one_cut_each(candidates: Candidates, frontier: Frontier, bins: Bins, rules: SearchRules) -> Candidates:
    """Draw a bin within each feature's range, and keep the cuts whose gap begins with it or holds it."""
    node, cuts = candidates
    has_no_gap = (rules.roles[cuts.feature] == CATEGORICAL) | (cuts.next_bin == bins.n_bins[cuts.feature])
    end = np.where(has_no_gap, cuts.bin + 1, cuts.next_bin)
    group = np.unique(node * len(bins.n_bins) + cuts.feature, return_inverse=True)[1]
    first, last = cuts.bin[first_by(group, cuts.bin)][group], end[first_by(group, -end)][group]
    drawn = first + drawn_cut(
        frontier.key[node], cuts.feature.astype(KEY), (last - first).astype(KEY)
    ).astype(int)
    kept = (cuts.bin <= drawn) & (drawn < end)
    cuts.bin[:] = drawn
    return node[kept], cuts[kept]


def _allowed_and_scored(
    candidates: Candidates, frontier: Frontier, bins: Bins, channels: Channels, rules: SearchRules
) -> Candidates:
    node, cuts = _one_cut_each(candidates, frontier, bins, rules) if rules.random_cuts else candidates
    right = frontier.totals[node] - cuts.left
    allowed = is_enough(cuts.left, channels, rules) & is_enough(right, channels, rules)
    if rules.bounded:
        means = channels.mean(np.stack([cuts.left, right]), rules.l2, rules.l1)
        role = rules.roles[cuts.feature]
        direction = np.where((role == CATEGORICAL) | (cuts.next_bin == bins.n_bins[cuts.feature]), FREE, role)
        lowest, highest = frontier.bounds[node].T
        within_bounds = (means.min(axis=0) >= lowest) & (means.max(axis=0) <= highest)
        allowed &= (direction == FREE) | (within_bounds & (direction * (means[1] - means[0]) >= 0))
    node, cuts = node[allowed], cuts[allowed]
    cuts.score[:], cuts.tie[:] = score_cuts(cuts.left, frontier.totals[node], channels, rules)
    return node, cuts


def _qualified_ratio(node: Array, cuts: Splits) -> Array:
    """The gain ratio of the features whose gain is at least their node's average, and -1 for the others."""
    average = np.bincount(node, cuts.score)[node] / np.bincount(node)[node]
    qualifies = cuts.score >= average
    highest = np.zeros(node.max(initial=0) + 1)
    np.maximum.at(highest, node, cuts.score)
    qualifies |= cuts.score == highest[node]  # the average of equal gains can round upwards
    return np.where(qualifies, gain_ratio(cuts.score, cuts.tie), -1.0)
