"""Improve a node's split with one feature's cuts, given as running sums."""

import numpy as np

from gputree.backends.cpu.grow.categories import separate_bins, sum_in_order_of_mean, sum_subsets, write_masks
from gputree.backends.cpu.grow.running_sums import MAX_CUTS, SumScratch
from gputree.backends.cpu.grow.scoring import score_cuts, weight_row
from gputree.backends.cpu.grow.state import FOR_CONSTRAINTS, FOR_MULTIWAY, Growth, Node, Rules, mean_of
from gputree.backends.cpu.native.intrinsics import Pointer, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Ints, Key
from gputree.backends.cpu.native.vectors import float_bits
from gputree.core.hashing import drawn_cut
from gputree.core.records import (
    CATEGORICAL,
    FREE,
    MAX_EXHAUSTIVE_CATEGORIES,
    MISSING_LEFT,
    MISSING_RIGHT,
    NO_FEATURE,
    NONE_MISSING,
    SPLIT_BIN,
    SPLIT_FEATURE,
    SPLIT_LEFT,
    SPLIT_MASKS,
    SPLIT_MISSING,
    SPLIT_NEXT_BIN,
    SPLIT_SCORE,
    SPLIT_TIE,
    VALUE_CHANNEL,
)
from gputree.core.types import KEY

RULED_OUT = -1.0


@routine
def try_cuts(
    growth: Growth, scratch: SumScratch, node: Node, feature: int, n_occupied: int, n_used: int, record: Ints
) -> None:
    """The two-way cuts. A number's cut i ends at occupied bin i."""
    rules, occupied, running = growth.rules, scratch.occupied, scratch.running
    scores, ties = scratch.floats, at(scratch.floats, MAX_CUTS)
    n_classes = n_used - growth.weighted if growth.has_classes else 0
    role, n_points = rules.roles[feature], n_occupied
    is_category = role == CATEGORICAL
    is_ranked = not ((n_classes > 2 or rules.restricted) and n_occupied <= MAX_EXHAUSTIVE_CATEGORIES)
    if is_category:
        separate_bins(scratch, n_used, n_occupied)
        if is_ranked:
            sum_in_order_of_mean(scratch, n_classes, n_used, n_occupied, rules.scale.l2)
        else:
            n_points = sum_subsets(scratch, n_used, n_occupied)
    weights = weight_row(running, n_classes, n_used, n_points)
    counts = at(running, (n_used - 1) * n_points) if growth.weighted else weights

    missing_bin = growth.offsets[feature + 1] - growth.offsets[feature] - 1
    has_missing = not is_category and occupied[n_occupied - 1] == missing_bin
    for missing_left in range(1 + has_missing):
        if missing_left:
            _move_missing_left(running, n_used + (n_classes > 0), n_points)
        score_cuts(growth, running, weights, n_classes, n_points, scores)
        n_cuts, drawn_bin = n_points - 1 - missing_left, 0
        if rules.restricted or rules.bounded:
            _rule_out_small(rules, counts, weights, n_points, scores)
        if role != FREE and not is_category:
            # Missing values have no place in the feature's order, so splitting them off needs no direction.
            _rule_out_wrong_way(rules, scratch, node, weights, n_points, role, n_points - 1 - has_missing)
        if rules.random_cuts:
            drawn_bin = _keep_drawn_cut(scratch, node.key, feature, is_category, has_missing, n_points)

        score = -1
        for cut in range(n_cuts):
            score = max(score, float_bits(scores[cut]))
        if score < record[SPLIT_SCORE]:
            continue
        best, tie = 0, -1
        for cut in range(n_cuts):
            if float_bits(scores[cut]) == score and float_bits(ties[cut]) > tie:
                best, tie = cut, float_bits(ties[cut])
        bin_ = drawn_bin if rules.random_cuts else best if is_category else occupied[best]
        if not improve(record, score, tie, feature, bin_):
            continue
        if is_category:
            write_masks(scratch, n_occupied, is_ranked, best, at(record, SPLIT_MASKS))
        else:
            record[SPLIT_NEXT_BIN] = occupied[best + 1]
            record[SPLIT_MISSING] = (
                MISSING_LEFT if missing_left else MISSING_RIGHT if has_missing else NONE_MISSING
            )
        for used in range(n_used):
            record[SPLIT_LEFT + scratch.channels[used]] = running[used * n_points + best]


@inline
def improve(record: Pointer, score: int, tie: int, feature: int, bin_: int) -> bool:
    """Enter a split in the record if it beats the one there."""
    if record[SPLIT_FEATURE] != NO_FEATURE:
        if score != record[SPLIT_SCORE]:
            is_better = score > record[SPLIT_SCORE]
        elif tie != record[SPLIT_TIE]:
            is_better = tie > record[SPLIT_TIE]
        else:
            is_better = feature < record[SPLIT_FEATURE] or (
                feature == record[SPLIT_FEATURE] and bin_ < record[SPLIT_BIN]
            )
        if not is_better:
            return False
    record[SPLIT_SCORE], record[SPLIT_TIE] = score, tie
    record[SPLIT_FEATURE], record[SPLIT_BIN] = feature, bin_
    return True


@FOR_CONSTRAINTS.routine
def _keep_drawn_cut(
    scratch: SumScratch, node_key: Key, feature: int, is_category: bool, has_missing: bool, n_points: int
) -> int:
    """Rule out all but a random cut, and return its bin. A number draws the bin, within its range here."""
    occupied, n_choices = scratch.occupied, n_points - 1
    if not is_category:
        n_choices = occupied[n_points - 1 - has_missing] - occupied[0] + has_missing
    kept = bin_ = int(np.int64(drawn_cut(node_key, KEY(feature), KEY(n_choices))))
    if not is_category:
        kept, bin_ = 0, occupied[0] + bin_
        while occupied[kept + 1] <= bin_:
            kept += 1
    for cut in range(n_points - 1):
        scratch.floats[cut] = scratch.floats[cut] if cut == kept else RULED_OUT
    return bin_


@routine
def _move_missing_left(running: Ints, n_sums: int, n_points: int) -> None:
    for index in range(n_sums):
        sums = at(running, index * n_points)
        missing = sums[n_points - 1] - sums[n_points - 2]
        for cut in range(n_points - 2):
            sums[cut] += missing


@routine
def _rule_out_small(rules: Rules, counts: Ints, weights: Ints, n_points: int, scores: Floats) -> None:
    count, weight = counts[n_points - 1], weights[n_points - 1]
    min_rows, min_weight = rules.min_rows, rules.scale.min_weight
    for cut in range(n_points - 1):
        few_rows = (counts[cut] < min_rows) | (count - counts[cut] < min_rows)
        is_light = (weights[cut] < min_weight) | (weight - weights[cut] < min_weight)
        scores[cut] = RULED_OUT if few_rows | is_light else scores[cut]


@FOR_CONSTRAINTS.routine
def _rule_out_wrong_way(
    rules: Rules, scratch: SumScratch, node: Node, weights: Ints, n_points: int, direction: int, n_cuts: int
) -> None:
    values, last = at(scratch.running, VALUE_CHANNEL * n_points), n_points - 1
    for cut in range(n_cuts):
        left = mean_of(rules, values[cut], weights[cut])
        right = mean_of(rules, values[last] - values[cut], weights[last] - weights[cut])
        if (
            direction * (right - left) < 0
            or min(left, right) < node.lowest
            or max(left, right) > node.highest
        ):
            scratch.floats[cut] = RULED_OUT


@FOR_MULTIWAY.routine
def try_multiway(
    growth: Growth, scratch: SumScratch, feature: int, n_occupied: int, n_used: int, record: Ints
) -> None:
    """A branch for each occupied bin, if two of them are large enough."""
    rules, running, link, floats = growth.rules, scratch.running, scratch.per_bin, scratch.floats
    n_classes = n_used - growth.weighted if growth.has_classes else 0
    score = tie = 0.0
    n_enough = 0
    for index in range(n_occupied):
        # The cut of the bins before this one off those up to it.
        for used in range(n_used):
            link[2 * used] = running[used * n_occupied + index - 1] if index else 0
            link[2 * used + 1] = running[used * n_occupied + index]
        weights = weight_row(link, n_classes, n_used, 2)
        counts = at(link, 2 * (n_used - 1)) if growth.weighted else weights
        n_enough += (
            counts[1] - counts[0] >= rules.min_rows and weights[1] - weights[0] >= rules.scale.min_weight
        )
        if index:
            score_cuts(growth, link, weights, n_classes, 2, floats)
            score, tie = score + floats[0], tie + floats[MAX_CUTS]
    if n_enough >= 2 and improve(record, float_bits(score), float_bits(tie), feature, 0):
        write_masks(scratch, n_occupied, False, 0, at(record, SPLIT_MASKS))
