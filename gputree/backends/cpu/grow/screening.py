"""Bound what a feature can score under the squared error, far more cheaply than scoring its cuts.

Most features cannot beat a node's best one. The bound errs only upwards, so it never changes a tree. Boosting
784 features is 1.35 times as fast with it.
"""

from typing import Any

import numpy as np

from gputree.backends.cpu.grow.state import FOR_LASSO, Growth, Scale, as_float
from gputree.backends.cpu.native.intrinsics import Pointer, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Ints
from gputree.backends.cpu.native.vectors import bits_float, lane, last_lane, load, running_sums
from gputree.core.criteria import lasso_score
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL

# Far more than the rounding errors of the bound and of the score, together.
SLACK = 2.0**-40
# Beyond this, the right side's weight could be lost in the rounding of the sums.
MAX_SCREENED_WEIGHT = (1 << 52) - 1
NO_CUT = -1.0
LANES = 8


@routine
def score_bound(growth: Growth, totals: Ints, sums: Ints, n_slots: int) -> float:
    """Of a number's column. NO_CUT if none leaves enough rows on both sides."""
    weights, values = at(sums, WEIGHT_CHANNEL * n_slots), at(sums, VALUE_CHANNEL * n_slots)
    count_channel = growth.width - 1 if growth.weighted else WEIGHT_CHANNEL
    counts, missing_bin, min_rows = at(sums, count_channel * n_slots), n_slots - 1, growth.rules.min_rows
    bound = NO_CUT
    for missing_left in range(2 if counts[missing_bin] else 1):
        # The cuts from `first` to `end` leave enough rows. `weight` and `value` lie left of them.
        n_left, n_right = missing_left * counts[missing_bin], (1 - missing_left) * counts[missing_bin]
        weight, value, first, end = (
            missing_left * weights[missing_bin],
            missing_left * values[missing_bin],
            0,
            missing_bin,
        )
        while first < end and n_left + counts[first] < min_rows:
            n_left += counts[first]
            weight += weights[first]
            value += values[first]
            first += 1
        while first < end and n_right < min_rows:
            end -= 1
            n_right += counts[end]
        if first < end:
            bound = max(
                bound,
                bound_cuts(
                    growth.rules.scale,
                    totals,
                    at(weights, first),
                    at(values, first),
                    end - first,
                    weight,
                    value,
                ),
            )
    return bound


@inline
def bound_cuts(
    scale: Scale, totals: Pointer, weights: Pointer, values: Pointer, n_cuts: int, weight: int, value: int
) -> float:
    """A cut's score is its squared gap to the node's mean, over the product of both sides' weights."""
    if scale.l1:
        return _best_lasso_score(scale, totals, weights, values, n_cuts, weight, value)
    all_weight, all_value, l2 = float(totals[WEIGHT_CHANNEL]), float(totals[VALUE_CHANNEL]), scale.l2
    mean, error = all_value / (all_weight + 2 * l2), abs(all_value) * SLACK
    best, n_done = 0.0, 0
    if n_cuts >= LANES:
        zeros = load(weights, LANES) & 0
        left_weights, left_values, highest = zeros + weight, zeros + value, bits_float(zeros)
        while n_done + LANES <= n_cuts:
            left_weights = running_sums(load(at(weights, n_done), LANES)) + last_lane(left_weights)
            left_values = running_sums(load(at(values, n_done), LANES)) + last_lane(left_values)
            highest = np.maximum(
                highest, _squared_gap(left_weights, left_values, all_weight, mean, error, l2)
            )
            n_done += LANES
        weight, value = lane(left_weights, LANES - 1), lane(left_values, LANES - 1)
        for index in range(LANES):
            best = max(best, lane(highest, index))
    for cut in range(n_done, n_cuts):
        weight += weights[cut]
        value += values[cut]
        best = max(best, _squared_gap(weight, value, all_weight, mean, error, l2))
    return best * (all_weight + 2 * l2) * (1 + SLACK)


@FOR_LASSO.routine
def _best_lasso_score(
    scale: Scale, totals: Ints, weights: Ints, values: Ints, n_cuts: int, weight: int, value: int
) -> float:
    best, all_weight = 0.0, float(totals[WEIGHT_CHANNEL])
    for cut in range(n_cuts):
        weight += weights[cut]
        value += values[cut]
        left = lasso_score(float(value), float(weight) + scale.l2, scale.l1)
        right = lasso_score(
            float(totals[VALUE_CHANNEL] - value), (all_weight - float(weight)) + scale.l2, scale.l1
        )
        best = max(best, left + right)
    return best


@inline
def _squared_gap(weight: Any, value: Any, all_weight: float, mean: float, error: float, l2: float) -> Any:
    left_weight = bits_float(weight | 0x4330000000000000) - 2.0**52
    left, right = left_weight + l2, (all_weight - left_weight) + l2
    gap = np.abs(as_float(value) - mean * left) + error
    return gap * gap / (left * right)
