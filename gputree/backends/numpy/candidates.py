"""Every way to split a feature in a node, listed from its occupied bins."""

from typing import NamedTuple

import numpy as np

from gputree.backends.numpy.scoring import is_enough, score_cuts
from gputree.core.records import (
    MAX_EXHAUSTIVE_CATEGORIES,
    MISSING_LEFT,
    MISSING_RIGHT,
    NONE_MISSING,
    VALUE_CHANNEL,
    Channels,
    SearchRules,
    Splits,
)
from gputree.core.segments import owners, ranks_within, running_sums
from gputree.core.types import BYTE_VALUES, Array


class Groups(NamedTuple):
    """Pairs of a node and a feature, each with a run of its occupied bins."""

    node: Array
    feature: Array
    length: Array
    bin: Array
    sums: Array  # (occupied bins, channels)

    def select(self, mask: Array) -> "Groups":
        entries = np.repeat(mask, self.length)
        return Groups(
            self.node[mask], self.feature[mask], self.length[mask], self.bin[entries], self.sums[entries]
        )


# Each candidate's node, and the candidates.
Candidates = tuple[Array, Splits]


def number_cuts(groups: Groups, n_bins: Array, channels: Channels) -> Candidates:
    """A cut after each occupied bin but the last, for each side that missing values can take."""
    entry, group, cuts = _prefixes(groups, channels)
    last = np.cumsum(groups.length)[group] - 1
    has_missing = groups.bin[last] == n_bins[cuts.feature]
    cuts.bin[:], cuts.next_bin[:] = groups.bin[entry], groups.bin[entry + 1]
    cuts.missing[:] = np.where(has_missing, MISSING_RIGHT, NONE_MISSING)

    either_side = has_missing & (entry + 1 < last)
    flipped = cuts[either_side]
    flipped.left += groups.sums[last[either_side]]
    flipped.missing[:] = MISSING_LEFT
    return joined([(groups.node[group], cuts), (groups.node[group[either_side]], flipped)])


def category_cuts(groups: Groups, totals: Array, channels: Channels, rules: SearchRules) -> Candidates:
    """Subsets of the occupied bins, among which missing is one more category."""
    n_present = np.count_nonzero(totals[groups.node, : channels.n_classes], axis=1)
    exhaustive = ((n_present > 2) | rules.restricted) & (groups.length <= MAX_EXHAUSTIVE_CATEGORIES)
    lengths = np.unique(groups.length[exhaustive])
    subsets = [
        _subsets(groups.select(exhaustive & (groups.length == length)), channels) for length in lengths
    ]
    return joined([_ordered_cuts(groups.select(~exhaustive), totals, channels, rules.l2), *subsets])


def multiway_splits(groups: Groups, channels: Channels, rules: SearchRules) -> Candidates:
    """A branch for each occupied bin, with its scores, if two branches are large enough."""
    entry, group, links = _prefixes(groups, channels)
    splits = Splits.none(len(groups.node), channels)
    scores = score_cuts(links.left, links.left + groups.sums[entry + 1], channels, rules)
    # `bincount` adds in order.
    splits.score[:], splits.tie[:] = (np.bincount(group, score, len(groups.node)) for score in scores)
    splits.feature[:] = groups.feature
    occupied = _mask_of_each(groups)
    splits.masks[:] = np.hstack([occupied, occupied])
    n_enough = np.bincount(owners(groups.length), is_enough(groups.sums, channels, rules), len(groups.node))
    return groups.node[n_enough >= 2], splits[n_enough >= 2]


def joined(parts: list[Candidates]) -> Candidates:
    return np.concatenate([node for node, _ in parts]), Splits(np.vstack([cuts.records for _, cuts in parts]))


def _prefixes(groups: Groups, channels: Channels) -> tuple[Array, Array, Splits]:
    """A cut after each entry but a group's last: that entry, its group, and the cut."""
    group = owners(groups.length)
    entry = np.flatnonzero(ranks_within(groups.length) + 1 < groups.length[group])
    cuts = Splits.none(len(entry), channels)
    cuts.feature[:], cuts.left[:] = (
        groups.feature[group[entry]],
        running_sums(groups.sums, groups.length)[entry],
    )
    return entry, group[entry], cuts


def _ordered_cuts(groups: Groups, totals: Array, channels: Channels, l2: float) -> Candidates:
    """Cuts of the bins in order of their mean target, or of their share of the node's heaviest class."""
    group = owners(groups.length)
    channel = (
        totals[groups.node[group], : channels.n_classes].argmax(axis=1)
        if channels.has_classes
        else VALUE_CHANNEL
    )
    means = groups.sums[np.arange(len(group)), channel] / (channels.weight(groups.sums) + l2)
    order = np.lexsort((means, group))
    groups = groups._replace(bin=groups.bin[order], sums=groups.sums[order])
    entry, group, cuts = _prefixes(groups, channels)
    cuts.bin[:] = ranks_within(groups.length)[entry]
    cuts.masks[:] = np.hstack(
        [_mask_of_each(groups)[group], running_sums(_bits(groups.bin), groups.length)[entry]]
    )
    return groups.node[group], cuts


def _subsets(groups: Groups, channels: Channels) -> Candidates:
    """For groups of one length. Cut i takes the bins at the set bits of i + 1, and so never the last."""
    n_groups, length = len(groups.node), groups.length[0]
    takes = np.arange(1, 1 << (length - 1))[:, None] >> np.arange(length) & 1
    group, number = np.divmod(np.arange(n_groups * len(takes)), len(takes))
    cuts = Splits.none(len(group), channels)
    cuts.feature[:], cuts.bin[:] = groups.feature[group], number
    cuts.left[:] = (takes @ groups.sums.reshape(n_groups, length, -1)).reshape(len(group), -1)
    left_bins = (takes @ _bits(groups.bin).reshape(n_groups, length, -1)).reshape(len(group), -1)
    cuts.masks[:] = np.hstack([_mask_of_each(groups)[group], left_bins])
    return groups.node[group], cuts


def _bits(bins: Array) -> Array:
    """A mask for each bin alone. Those of different bins add up to their union."""
    return np.packbits(bins[:, None] == np.arange(BYTE_VALUES), axis=1, bitorder="little")


def _mask_of_each(groups: Groups) -> Array:
    return running_sums(_bits(groups.bin), groups.length)[np.cumsum(groups.length) - 1]
