"""Find a node's best split, feature by feature."""

from gputree.backends.cpu.counting import count_rows, empty_column
from gputree.backends.cpu.cuts import try_cuts, try_multiway
from gputree.backends.cpu.draws import DRAW_LANES, draw_features
from gputree.backends.cpu.histogram import column_start
from gputree.backends.cpu.intrinsics import (
    LINE_BYTES,
    N_LANES,
    Pointer,
    at,
    bits_float,
    copy_bytes,
)
from gputree.backends.cpu.jit import inline
from gputree.backends.cpu.lanes import (
    MAX_LANE_ROWS,
    count_lanes,
    lane_has_missing,
    screen_lanes,
    sums_from_lane,
)
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.running_sums import (
    STRIP_FEATURES,
    copy_strip,
    gather_rows,
    list_channels,
    sums_from_histogram,
    sums_from_rows,
)
from gputree.backends.cpu.screening import is_lopsided, may_reach
from gputree.backends.cpu.state import Growth, Sample, Scratch
from gputree.backends.cpu.structs import Ints, Struct
from gputree.core.criteria import GAIN_RATIO, gain_ratio
from gputree.core.records import (
    CATEGORICAL,
    DRAW_AGAIN,
    NO_BUFFER,
    NO_FEATURE,
    SPLIT_FEATURE,
    SPLIT_LEFT,
    SPLIT_SCORE,
    SPLIT_TIE,
)

# Fewer rows stay in the first-level caches as they lie.
MIN_STRIP_ROWS = 64


class Searching(Struct):
    growth: Growth
    first_position: int
    records: Ints  # of `Splits`


@routine
def search_step(searching: Searching, scratch: Scratch, index: int) -> int:
    growth = searching.growth
    record = at(searching.records, index * (SPLIT_LEFT + growth.width))
    search_node(growth, scratch, growth.table, index, searching.first_position, record)
    return growth.histograms.n_entries


@routine
def search_node(
    growth: Growth, scratch: Scratch, sample: Sample, index: int, first_position: int, record: Ints
) -> None:
    """A feature's sums come from the node's buffer or its few rows, or else are counted tile by tile."""
    node, totals = growth.nodes[index], at(growth.totals, index * growth.width)
    rules, histograms, n_features = growth.rules, growth.histograms, growth.n_features
    _clear(growth, record)
    if growth.has_exact and _all_equal(sample.exact, at(sample.rows, node.start), node.count):
        return
    n_used, is_stored = list_channels(growth, scratch, totals), node.buffer != NO_BUFFER
    is_small = not is_stored and node.count <= histograms.small_rows
    if is_small:
        gather_rows(growth, scratch, sample, node)
    is_drawn = rules.max_features < n_features
    in_strips = not is_drawn and sample.row_bytes > LINE_BYTES and node.count >= MIN_STRIP_ROWS
    in_lanes, lane_first = is_small and histograms.min_lane_rows <= node.count <= MAX_LANE_ROWS, n_features
    is_squared_error, end = not growth.n_classes and not rules.l1, n_features
    if is_stored and histograms.counts_drawn:
        end = min(first_position + rules.max_features, n_features)

    # Features beyond `max_features` are tried only while all have been constant.
    any_varied, n_scored, strip_first = False, 0, n_features
    position = order_end = tile_first = tile_end = first_position
    while position < tile_end or (position < end and (position < rules.max_features or not any_varied)):
        if not (is_stored or is_small) and position == tile_end:
            n_wanted = min(max(rules.max_features - position, 0) or DRAW_LANES, histograms.tile_columns)
            tile_first, tile_end = position, min(position + n_wanted, n_features)
            if is_drawn:
                order_end = draw_features(node.key, order_end, tile_end, n_features, scratch.order)
            else:
                for feature in range(position, tile_end):
                    scratch.order[feature] = feature
            features = at(scratch.order, position)
            count_rows(growth, scratch, sample, node.start, node.count, features, tile_end - position)
        elif is_drawn and position == order_end:
            order_end = draw_features(node.key, position, position + 1, n_features, scratch.order)
        feature = scratch.order[position] if is_drawn else position
        position += 1
        if is_small and not scratch.varies[feature]:
            continue

        n_slots = growth.offsets[feature + 1] - growth.offsets[feature]
        n_lane_slots = histograms.lane_slots[feature // N_LANES] if in_lanes else 0
        if is_small and (in_strips or n_lane_slots) and not 0 <= feature - strip_first < STRIP_FEATURES:
            strip_first = feature - feature % STRIP_FEATURES
            copy_strip(scratch, sample, strip_first, node.count)
        if n_lane_slots:
            lane = feature % N_LANES
            if lane_first != feature - lane:
                lane_first = feature - lane
                count_lanes(
                    scratch, at(scratch.strip, lane_first - strip_first), node.count, n_lane_slots, n_used
                )
                screen_lanes(scratch, totals, node.count, n_lane_slots, n_used)
            is_beaten = scratch.lane_bounds[lane] < bits_float(record[SPLIT_SCORE])
            if is_beaten and not lane_has_missing(scratch, lane, n_slots, node.count):
                continue
            n_occupied = sums_from_lane(scratch, lane, n_slots, n_used)
        elif is_small:
            cells, row_starts = at(sample.cells, feature), scratch.row_starts
            if in_strips:
                cells, row_starts = at(scratch.strip, feature - strip_first), scratch.strip_starts
            n_occupied = sums_from_rows(growth, scratch, cells, row_starts, node.count, n_slots, n_used)
        else:
            counts, sums = scratch.column_counts, scratch.column_sums
            if is_stored:
                column = position - 1 - first_position if histograms.counts_drawn else feature
                start = column_start(growth, node.buffer, column)
                counts, sums = at(histograms.counts, start), at(histograms.sums, start)
            else:
                empty_column(
                    growth, scratch, position - 1 - tile_first, n_slots, node.count, totals, counts, sums
                )
                if position > rules.max_features and any_varied:
                    continue
            is_screened = record[SPLIT_SCORE] and is_squared_error and rules.roles[feature] != CATEGORICAL
            if is_screened and (
                is_lopsided(growth, sums, n_slots, node.count)
                or not may_reach(growth, scratch, totals, sums, n_slots, bits_float(record[SPLIT_SCORE]))
            ):
                continue
            n_occupied = sums_from_histogram(growth, scratch, counts, sums, n_slots, n_used)
        if n_occupied < 2 or (rules.n_group_words and not _may_use(growth, index, feature)):
            continue

        any_varied, own_record = True, record
        if rules.criterion == GAIN_RATIO:  # which compares features only once all are scored
            own_record = at(scratch.feature_records, n_scored * (SPLIT_LEFT + growth.width))
            _clear(growth, own_record)
        if rules.multiway and rules.roles[feature] == CATEGORICAL:
            try_multiway(growth, scratch, feature, n_occupied, n_used, own_record)
        else:
            try_cuts(growth, scratch, node, feature, n_occupied, n_used, own_record)
        n_scored += rules.criterion == GAIN_RATIO and own_record[SPLIT_FEATURE] != NO_FEATURE

    if n_scored:
        _choose_by_ratio(scratch.feature_records, n_scored, SPLIT_LEFT + growth.width, record)
    if not any_varied and end < n_features:
        record[SPLIT_FEATURE] = DRAW_AGAIN


@inline
def _clear(growth: Growth, record: Pointer) -> None:
    for word in range(SPLIT_LEFT + growth.width):
        record[word] = 0
    record[SPLIT_FEATURE] = NO_FEATURE


@routine
def _may_use(growth: Growth, index: int, feature: int) -> bool:
    n_words, shared = growth.rules.n_group_words, 0
    for word in range(n_words):
        shared |= growth.node_groups[index * n_words + word] & growth.rules.groups[feature * n_words + word]
    return shared != 0


@inline
def _all_equal(exact: Pointer, rows: Pointer, n_rows: int) -> bool:
    position = 1
    while position < n_rows and exact[rows[position]] == exact[rows[0]]:
        position += 1
    return position == n_rows


@routine
def _choose_by_ratio(records: Ints, n_records: int, record_words: int, chosen: Ints) -> None:
    """C4.5's choice: among the features of at least average gain, that of the best gain ratio."""
    total = highest = 0.0
    for index in range(n_records):
        gain = bits_float(records[index * record_words + SPLIT_SCORE])
        total, highest = total + gain, max(highest, gain)
    least_gain, best_ratio = min(total / n_records, highest), -1.0
    for index in range(n_records):
        record = at(records, index * record_words)
        gain = bits_float(record[SPLIT_SCORE])
        ratio = gain_ratio(gain, bits_float(record[SPLIT_TIE]))
        is_better = ratio > best_ratio or (
            ratio == best_ratio and record[SPLIT_FEATURE] < chosen[SPLIT_FEATURE]
        )
        if gain >= least_gain and is_better:
            best_ratio = ratio
            copy_bytes(chosen, record, 8 * record_words)
