"""Tell cheaply that a feature cannot beat a node's best split so far.

Most cannot. The test errs only towards scoring a feature, so it never changes a tree.
"""

from gputree.backends.cpu.intrinsics import at
from gputree.backends.cpu.jit import inline
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.running_sums import MAX_CUTS
from gputree.backends.cpu.state import Growth, Scratch
from gputree.backends.cpu.structs import Ints
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL

# Far more than the rounding errors of the test and of the score, together.
SLACK = 2.0**-40


@inline
def is_lopsided(growth: Growth, sums: Ints, n_slots: int, n_rows: int) -> bool:
    """Whether the first bin, as a sparse column's zero, leaves too few rows for another leaf."""
    n_first = sums[(growth.width - 1 if growth.weighted else WEIGHT_CHANNEL) * n_slots]
    return n_rows - n_first < growth.rules.min_rows


@routine
def may_reach(growth: Growth, scratch: Scratch, totals: Ints, sums: Ints, n_slots: int, score: float) -> bool:
    """Whether some cut of a number's column may score so much under the squared error."""
    if totals[WEIGHT_CHANNEL] > 1 << 52:  # the right side's weight could be lost in the rounding of the sums
        return True
    weights, values = at(sums, WEIGHT_CHANNEL * n_slots), at(sums, VALUE_CHANNEL * n_slots)
    left_weights, left_values, n_bins = (
        at(scratch.floats, 2 * MAX_CUTS),
        at(scratch.floats, 3 * MAX_CUTS),
        n_slots - 1,
    )
    weight = value = 0
    for slot in range(n_bins):
        weight += weights[slot]
        value += values[slot]
        left_weights[slot], left_values[slot] = weight, value

    l2, all_weight, all_value = growth.rules.l2, float(totals[WEIGHT_CHANNEL]), float(totals[VALUE_CHANNEL])
    bar, n_reaching = score * (all_weight + 2 * l2) * (1 - SLACK), 0
    for missing_left in range(2 if weights[n_bins] else 1):
        more_weight, more_value = float(missing_left * weights[n_bins]), float(missing_left * values[n_bins])
        value_error = (abs(all_value) + abs(more_value)) * SLACK
        for slot in range(n_bins):
            left_weight, left_value = left_weights[slot] + more_weight, left_values[slot] + more_value
            left, right = left_weight + l2, (all_weight - left_weight) + l2
            error = (abs(left_value) * SLACK + value_error) * (left + right)
            imbalance = abs(left_value * right - (all_value - left_value) * left) + error
            is_cut = (left_weight > 0) & (left_weight < all_weight)
            n_reaching += is_cut & (imbalance * imbalance >= bar * (left * right))
    return n_reaching > 0
