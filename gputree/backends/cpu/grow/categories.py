"""Turn a categorical feature's running sums into those of its candidate subsets, for scoring as any cuts."""

import numpy as np

from gputree.backends.cpu.grow.running_sums import SumScratch
from gputree.backends.cpu.native.intrinsics import at, lowest_bit
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Ints
from gputree.core.records import MASK_WORDS, MAX_EXHAUSTIVE_CATEGORIES, VALUE_CHANNEL, WEIGHT_CHANNEL


@routine
def separate_bins(scratch: SumScratch, n_used: int, n_occupied: int) -> None:
    running, per_bin = scratch.running, scratch.per_bin
    for used in range(n_used):
        before = 0
        for index in range(used * n_occupied, (used + 1) * n_occupied):
            per_bin[index] = running[index] - before
            before = running[index]


@routine
def sum_subsets(scratch: SumScratch, n_used: int, n_occupied: int) -> int:
    """Cut i takes the bins at the set bits of i + 1, and so never the last. Returns the number of points."""
    n_points = 1 << (n_occupied - 1)
    for used in range(n_used):
        own, sums = at(scratch.per_bin, used * n_occupied), at(scratch.running, used * n_points - 1)
        for subset in range(1, n_points):
            rest = subset & (subset - 1)
            sums[subset] = own[lowest_bit(np.uint64(subset))] + (sums[rest] if rest else 0)
        sums[n_points] = sums[n_points - 1] + own[n_occupied - 1]
    return n_points


@routine
def sum_in_order_of_mean(
    scratch: SumScratch, n_classes: int, n_used: int, n_occupied: int, l2: float
) -> None:
    """Rank the bins by their mean target, or by their share of the node's heaviest class."""
    per_bin, keys, ranks, running = scratch.per_bin, scratch.floats, scratch.ranks, scratch.running
    channel, totals = 0 if n_classes else VALUE_CHANNEL, at(running, n_occupied - 1)
    for used in range(n_classes):
        if totals[used * n_occupied] > totals[channel * n_occupied]:
            channel = used
    for index in range(n_occupied):
        weight = 0 if n_classes else per_bin[WEIGHT_CHANNEL * n_occupied + index]
        for used in range(n_classes):
            weight += per_bin[used * n_occupied + index]
        keys[index] = float(per_bin[channel * n_occupied + index]) / (float(weight) + l2)
    # Counting vectorises, which beats sorting at these lengths.
    for index in range(n_occupied):
        key, rank = keys[index], 0
        for other in range(n_occupied):
            rank += (keys[other] < key) | ((keys[other] == key) & (other < index))
        ranks[index] = rank
    for used in range(n_used):
        sums = at(running, used * n_occupied)
        for index in range(n_occupied):
            sums[ranks[index]] = per_bin[used * n_occupied + index]
        for index in range(1, n_occupied):
            sums[index] += sums[index - 1]


@routine
def write_masks(scratch: SumScratch, n_occupied: int, is_ranked: bool, cut: int, masks: Ints) -> None:
    occupied, ranks = scratch.occupied, scratch.ranks
    for word in range(2 * MASK_WORDS):
        masks[word] = 0
    for index in range(n_occupied):
        word, bit = occupied[index] >> 6, np.int64(1) << (occupied[index] & 63)
        masks[word] |= bit
        if ranks[index] <= cut if is_ranked else index < MAX_EXHAUSTIVE_CATEGORIES and (cut + 1) >> index & 1:
            masks[MASK_WORDS + word] |= bit
