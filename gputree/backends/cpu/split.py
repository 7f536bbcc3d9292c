"""Find each node's best split, feature by feature."""

from typing import Any

import numpy as np

from gputree.backends.cpu.categories import separate_bins, sum_in_order_of_mean, sum_subsets, write_masks
from gputree.backends.cpu.draws import DRAW_LANES, draw_features
from gputree.backends.cpu.histogram import histogram_steps
from gputree.backends.cpu.intrinsics import LINE_BYTES, Pointer, at, bits_float, float_bits
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.cpu.partition import move_at_once
from gputree.backends.cpu.running_sums import (
    MAX_CUTS,
    STRIP_FEATURES,
    Scratch,
    copy_strip,
    gather_rows,
    list_channels,
    sums_from_histogram,
    sums_from_rows,
)
from gputree.backends.cpu.scoring import score_cuts, weight_row
from gputree.backends.cpu.state import TrainingData
from gputree.backends.row_ranges import (
    NODE_BUFFER,
    NODE_COUNT,
    NODE_HIGHEST,
    NODE_KEY,
    NODE_LOWEST,
    NODE_START,
    NODE_TOTALS,
)
from gputree.core.criteria import GAIN_RATIO, gain_ratio
from gputree.core.hashing import drawn_cut
from gputree.core.records import (
    CATEGORICAL,
    DRAW_AGAIN,
    FREE,
    MAX_EXHAUSTIVE_CATEGORIES,
    MISSING_LEFT,
    MISSING_RIGHT,
    NO_BUFFER,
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
    SearchRules,
)
from gputree.core.types import KEY, Array

RULED_OUT = -1.0
# Fewer rows stay in the first-level caches as they lie.
MIN_STRIP_ROWS = 64


@kernel
def search_nodes(
    data: TrainingData,
    rules: SearchRules,
    xlog2x_table: Array,
    first_position: int,
    nodes: Array,
    histograms: Array,
    scratch: Scratch,
    records: Array,
    is_moved: Array,
) -> None:
    """`records` must hold no splits beforehand. `is_moved` is set for nodes that need no partitioning."""
    offsets, n_features, table = at(data.offsets, 0), data.n_features, at(xlog2x_table, 0)
    (slot_step, channel_step), drawn = histogram_steps(data), at(scratch.drawn, 0)
    reads_wide_rows = rules.max_features == n_features and data.row_bytes > LINE_BYTES
    for index in range(len(nodes)):
        node, record = at(nodes, index * nodes.shape[1]), at(records, index * records.shape[1])
        rows, n_rows = at(data.rows, node[NODE_START]), node[NODE_COUNT]
        if len(data.exact) and _all_equal(at(data.exact, 0), rows, n_rows):
            continue
        n_used = list_channels(data, at(node, NODE_TOTALS), scratch)
        is_small = node[NODE_BUFFER] == NO_BUFFER
        if is_small:
            gather_rows(data, node[NODE_START], n_rows, scratch)

        # The gain ratio compares features only once all are scored. Its winner is then searched again.
        position, n_scored, lane = first_position, 0, DRAW_LANES
        end = (
            min(position + rules.max_features, n_features)
            if data.counts_drawn and not is_small
            else n_features
        )
        any_varied = is_winner = False
        in_strips, strip_first = reads_wide_rows and n_rows >= MIN_STRIP_ROWS, n_features
        while not is_winner:
            feature: Any = position
            if position < end and (position < rules.max_features or not any_varied):
                if rules.max_features < n_features:
                    if lane == DRAW_LANES:
                        draw_features(KEY(np.int64(node[NODE_KEY])), position, n_features, drawn)
                        lane = 0
                    feature, lane = drawn[lane], lane + 1
                column = position - first_position if data.counts_drawn else feature
                position += 1
            elif n_scored:
                winner = at(scratch.scored_features, 2 * _best_ratio(scratch, n_scored))
                feature, column, is_winner = winner[0], winner[1], True
            else:
                break
            n_slots = offsets[feature + 1] - offsets[feature]
            if not is_small:
                slots = at(
                    histograms, node[NODE_BUFFER] * histograms.shape[1] + data.slot_starts[column] * slot_step
                )
                n_occupied = sums_from_histogram(
                    data, slots, n_slots, slot_step, channel_step, n_used, scratch
                )
            elif at(scratch.varies, feature)[0]:
                if in_strips and not 0 <= feature - strip_first < STRIP_FEATURES:
                    strip_first = feature - feature % STRIP_FEATURES
                    copy_strip(data, strip_first, n_rows, scratch)
                n_occupied = sums_from_rows(data, feature, in_strips, n_rows, n_used, scratch)
            else:
                continue
            if n_occupied < 2:
                continue
            any_varied = True
            if rules.multiway and at(rules.roles, feature)[0] == CATEGORICAL:
                _try_multiway(data, rules, table, feature, n_occupied, n_used, scratch, record)
            else:
                _try_cuts(data, rules, table, node, feature, n_slots - 1, n_occupied, n_used, scratch, record)
            if rules.criterion == GAIN_RATIO and not is_winner and record[SPLIT_FEATURE] != NO_FEATURE:
                scored = at(scratch.feature_scores, 2 * n_scored)
                scored[0], scored[1] = bits_float(record[SPLIT_SCORE]), bits_float(record[SPLIT_TIE])
                noted = at(scratch.scored_features, 2 * n_scored)
                noted[0], noted[1] = feature, column
                n_scored += 1
                record[SPLIT_SCORE], record[SPLIT_FEATURE] = 0, NO_FEATURE
        if not any_varied and end < n_features:
            record[SPLIT_FEATURE] = DRAW_AGAIN
        if is_small and record[SPLIT_FEATURE] >= 0 and rules.roles[record[SPLIT_FEATURE]] != CATEGORICAL:
            move_at_once(data, node[NODE_START], n_rows, record)
            is_moved[index] = True


@inline
def _all_equal(exact: Pointer, rows: Pointer, n_rows: int) -> bool:
    position = 1
    while position < n_rows and exact[rows[position]] == exact[rows[0]]:
        position += 1
    return position == n_rows


@inline
def _best_ratio(scratch: Scratch, n_scored: int) -> int:
    """C4.5's choice: among the scored features of at least average gain, that of the best gain ratio."""
    scored, features = at(scratch.feature_scores, 0), at(scratch.scored_features, 0)
    total = highest = 0.0
    for index in range(n_scored):
        total, highest = total + scored[2 * index], max(highest, scored[2 * index])
    least_gain, best, winner = min(total / n_scored, highest), RULED_OUT, 0
    for index in range(n_scored):
        ratio = gain_ratio(scored[2 * index], scored[2 * index + 1])
        is_better = ratio > best or (ratio == best and features[2 * index] < features[2 * winner])
        if scored[2 * index] >= least_gain and is_better:
            best, winner = ratio, index
    return winner


@inline
def _improve(record: Pointer, score: int, tie: int, feature: int, bin_: int) -> bool:
    """Enter a split in the record if it beats the one there."""
    if record[SPLIT_FEATURE] != NO_FEATURE:
        standing = (record[SPLIT_SCORE], record[SPLIT_TIE], -record[SPLIT_FEATURE], -record[SPLIT_BIN])
        if (score, tie, -feature, -bin_) <= standing:
            return False
    record[SPLIT_SCORE], record[SPLIT_TIE], record[SPLIT_FEATURE], record[SPLIT_BIN] = (
        score,
        tie,
        feature,
        bin_,
    )
    return True


@inline
def _try_cuts(
    data: TrainingData,
    rules: SearchRules,
    table: Pointer,
    node: Pointer,
    feature: int,
    missing_bin: int,
    n_occupied: int,
    n_used: int,
    scratch: Scratch,
    record: Pointer,
) -> None:
    """Improve the record with a feature's two-way cuts. A number's cut i ends at occupied bin i."""
    occupied, running, ranks = at(scratch.occupied, 0), at(scratch.running, 0), at(scratch.ranks, 0)
    scores, ties = at(scratch.floats, 0), at(scratch.floats, MAX_CUTS)
    n_classes, role = n_used - data.weighted if data.n_classes else 0, at(rules.roles, feature)[0]
    n_points, is_ranked = (
        n_occupied,
        not ((n_classes > 2 or rules.restricted) and n_occupied <= MAX_EXHAUSTIVE_CATEGORIES),
    )
    if role == CATEGORICAL:
        per_bin = at(scratch.per_bin, 0)
        separate_bins(running, n_used, n_occupied, per_bin)
        if is_ranked:
            sum_in_order_of_mean(per_bin, n_classes, n_used, n_occupied, rules.l2, scores, ranks, running)
        else:
            n_points = sum_subsets(per_bin, n_used, n_occupied, running)
    weights = weight_row(running, n_classes, n_used, n_points)
    counts = at(running, (n_used - 1) * n_points) if data.weighted else weights

    has_missing = role != CATEGORICAL and occupied[n_occupied - 1] == missing_bin
    only_cut = only_bin = 0
    if rules.random_cuts:
        key = KEY(np.int64(node[NODE_KEY]))
        only_cut, only_bin = _draw_cut(key, feature, role == CATEGORICAL, has_missing, occupied, n_points)
    for missing_left in range(1 + has_missing):
        if missing_left:
            _move_missing_left(running, n_used + (n_classes > 0), n_points)
        score_cuts(rules.criterion, rules.l2, table, running, weights, n_classes, n_points, scores)
        n_cuts = n_points - 1 - missing_left
        if rules.restricted or rules.bounded:
            # Missing values have no place in the feature's order, so splitting them off needs no direction.
            n_directed = 0 if role in (FREE, CATEGORICAL) else n_points - 1 - has_missing
            _rule_out(
                rules,
                node,
                counts,
                weights,
                at(running, VALUE_CHANNEL * n_points),
                n_points,
                role,
                n_directed,
                scores,
            )
        for cut in range(n_cuts * rules.random_cuts):
            scores[cut] = scores[cut] if cut == only_cut else RULED_OUT
        score = -1
        for cut in range(n_cuts):
            score = max(score, float_bits(scores[cut]))
        if score < record[SPLIT_SCORE]:
            continue
        best, tie = 0, -1
        for cut in range(n_cuts):
            if float_bits(scores[cut]) == score and float_bits(ties[cut]) > tie:
                best, tie = cut, float_bits(ties[cut])
        bin_ = only_bin if rules.random_cuts else best if role == CATEGORICAL else occupied[best]
        if not _improve(record, score, tie, feature, bin_):
            continue
        if role == CATEGORICAL:
            write_masks(occupied, n_occupied, ranks, is_ranked, best, at(record, SPLIT_MASKS))
        else:
            record[SPLIT_NEXT_BIN] = occupied[best + 1]
            record[SPLIT_MISSING] = (
                MISSING_LEFT if missing_left else MISSING_RIGHT if has_missing else NONE_MISSING
            )
        for used in range(n_used):
            record[SPLIT_LEFT + at(scratch.channels, used)[0]] = running[used * n_points + best]


@inline
def _draw_cut(
    node_key: np.uint64, feature: int, is_category: bool, has_missing: bool, occupied: Pointer, n_points: int
) -> tuple[int, int]:
    """A random cut and its bin. A number draws the bin, between its lowest and its highest here."""
    n_choices = n_points - 1
    if not is_category:
        n_choices = occupied[n_points - 1 - has_missing] - occupied[0] + has_missing
    drawn = int(np.int64(drawn_cut(node_key, KEY(feature), KEY(n_choices))))
    if is_category:
        return drawn, drawn
    cut = 0
    while occupied[cut + 1] <= occupied[0] + drawn:
        cut += 1
    return cut, occupied[0] + drawn


@inline
def _move_missing_left(running: Pointer, n_sums: int, n_points: int) -> None:
    for index in range(n_sums):
        sums = at(running, index * n_points)
        missing = sums[n_points - 1] - sums[n_points - 2]
        for cut in range(n_points - 2):
            sums[cut] += missing


@inline
def _rule_out(
    rules: SearchRules,
    node: Pointer,
    counts: Pointer,
    weights: Pointer,
    values: Pointer,
    n_points: int,
    direction: int,
    n_directed: int,
    scores: Pointer,
) -> None:
    last = n_points - 1
    count, weight = counts[last], weights[last]
    for cut in range(last):
        few_rows = min(counts[cut], count - counts[cut]) < rules.min_rows
        if few_rows | (min(weights[cut], weight - weights[cut]) < rules.min_weight):
            scores[cut] = RULED_OUT
    lowest, highest = bits_float(node[NODE_LOWEST]), bits_float(node[NODE_HIGHEST])
    for cut in range(n_directed):
        left = float(values[cut]) / (float(weights[cut]) + rules.l2)
        right = float(values[last] - values[cut]) / (float(weight - weights[cut]) + rules.l2)
        if direction * (right - left) < 0 or min(left, right) < lowest or max(left, right) > highest:
            scores[cut] = RULED_OUT


@inline
def _try_multiway(
    data: TrainingData,
    rules: SearchRules,
    table: Pointer,
    feature: int,
    n_occupied: int,
    n_used: int,
    scratch: Scratch,
    record: Pointer,
) -> None:
    """Improve the record with a branch for each occupied bin, if two of them are large enough."""
    running, link, floats = at(scratch.running, 0), at(scratch.per_bin, 0), at(scratch.floats, 0)
    n_classes = n_used - data.weighted if data.n_classes else 0
    score = tie = 0.0
    n_enough = 0
    for index in range(n_occupied):
        # The cut of the bins before this one off those up to it.
        for used in range(n_used):
            link[2 * used] = running[used * n_occupied + index - 1] if index else 0
            link[2 * used + 1] = running[used * n_occupied + index]
        weights = weight_row(link, n_classes, n_used, 2)
        counts = at(link, 2 * (n_used - 1)) if data.weighted else weights
        n_enough += counts[1] - counts[0] >= rules.min_rows and weights[1] - weights[0] >= rules.min_weight
        if index:
            score_cuts(rules.criterion, rules.l2, table, link, weights, n_classes, 2, floats)
            score, tie = score + floats[0], tie + floats[MAX_CUTS]
    if n_enough >= 2 and _improve(record, float_bits(score), float_bits(tie), feature, 0):
        write_masks(
            at(scratch.occupied, 0), n_occupied, at(scratch.ranks, 0), False, 0, at(record, SPLIT_MASKS)
        )
