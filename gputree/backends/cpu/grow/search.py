"""Find a node's best split: list its features, get each one's sums, and try it.

The sums come from the node's buffer, from a tile that is counted on the way, from its few rows, or from its
entries.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.counting import CountScratch, count_rows, empty_column
from gputree.backends.cpu.grow.cuts import try_cuts, try_multiway
from gputree.backends.cpu.grow.draws import DRAW_LANES, DrawMarks, draw_features, drawn_marks
from gputree.backends.cpu.grow.entries import EntryScratch, list_entries, mark_members, sort_band
from gputree.backends.cpu.grow.histogram import column_start
from gputree.backends.cpu.grow.lanes import (
    MAX_LANE_ROWS,
    N_LANES,
    LaneScratch,
    count_lanes,
    lane_has_missing,
    screen_lanes,
    sums_from_lane,
)
from gputree.backends.cpu.grow.running_sums import (
    STRIP_FEATURES,
    SumScratch,
    copy_strip,
    gather_rows,
    list_channels,
    sums_from_entries,
    sums_from_histogram,
    sums_from_rows,
    unpack_feature,
)
from gputree.backends.cpu.grow.screening import MAX_SCREENED_WEIGHT, NO_CUT, bound_cuts, score_bound
from gputree.backends.cpu.grow.state import (
    FOR_CONSTRAINTS,
    FOR_OTHER_CRITERIA,
    FOR_PACKED_TABLES,
    FOR_WIDE_TABLES,
    Growth,
    Sample,
    column_slots,
    record_words,
)
from gputree.backends.cpu.native.intrinsics import Pointer, at, copy_bytes, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Bytes, Floats, Ints, Record, Struct
from gputree.backends.cpu.native.vectors import bits_float
from gputree.backends.cpu.table.binned import Place
from gputree.backends.sharing import OWN_COLUMN
from gputree.core.criteria import GAIN_RATIO, gain_ratio
from gputree.core.records import (
    CATEGORICAL,
    DRAW_AGAIN,
    NO_BUFFER,
    NO_FEATURE,
    SPLIT_FEATURE,
    SPLIT_SCORE,
    SPLIT_TIE,
    VALUE_CHANNEL,
    WEIGHT_CHANNEL,
)

# Fewer rows stay in the first-level caches as they lie.
MIN_STRIP_ROWS = 64
NONE = -1
FROM_BUFFER, FROM_TILE, FROM_ROWS, FROM_BAND, FROM_LIST = range(5)


class Visit(Record):
    """How far the search of a node has come."""

    index: int
    n_used: int  # of its channels
    n_listed: int  # features
    has_few_rows: int
    is_screened: int
    any_varied: int
    n_scored: int  # for the gain ratio
    # What the scratch space holds, or NONE.
    tile_end: int  # the listed features before this are counted
    tile_place: int  # of the column that was emptied last,
    emptied_column: int  # which is this one of the table
    sorted_band: int
    strip_first: int
    lane_first: int
    are_members_marked: int


class SearchScratch(Struct):
    counting: CountScratch
    sums: SumScratch
    lanes: LaneScratch
    entries: EntryScratch
    visit: Visit
    drawn: Ints  # the features by their position in the node's order
    marks: DrawMarks
    # For each listed feature: which it is, its column in the buffer, its source, and a bound on its score.
    features: Ints
    buffer_columns: Ints
    sources: Bytes
    bounds: Floats
    feature_records: Ints  # for the gain ratio

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        n_features, sums = growth.n_features, SumScratch.allocate(growth)
        return cls.scratch(
            counting=CountScratch.allocate(growth),
            sums=sums,
            lanes=LaneScratch.allocate(growth, sums),
            entries=EntryScratch.allocate(growth),
            marks=DrawMarks.allocate(growth),
            visit=1,
            drawn=n_features + 2 * DRAW_LANES,
            **dict.fromkeys(["features", "buffer_columns", "sources", "bounds"], n_features),
            feature_records=n_features * record_words(growth) * (growth.rules.criterion == GAIN_RATIO),
        )


@inline
def is_searched_in_order(growth: Growth) -> bool:
    """In the node's own order of features. Otherwise ranges of columns can be searched apart."""
    return growth.histograms.counts_drawn or growth.rules.criterion == GAIN_RATIO


@routine
def search_node(
    growth: Growth, scratch: SearchScratch, sample: Sample, index: int, first_position: int, record: Ints
) -> None:
    """Features beyond `max_features` are tried only while all have been constant."""
    rules, node, visit = growth.rules, growth.nodes[index], scratch.visit
    clear_record(growth, record)
    if not _begin(growth, scratch, sample, index, 0, growth.layout.n_columns):
        return
    end = rules.tree_features
    if node.buffer != NO_BUFFER and growth.histograms.counts_drawn:
        end = min(first_position + rules.max_features, end)
    position = n_drawn = first_position
    if not position:
        if is_searched_in_order(growth):
            n_drawn = draw_features(growth, node, 0, rules.max_features, scratch.drawn)
            for position in range(rules.max_features):
                _list(growth, scratch, scratch.drawn[position], position, True)
        else:
            _list_columns(growth, scratch, 0, growth.layout.n_columns)
        _try_listed(growth, scratch, sample, record)
        position = rules.max_features
    while position < end and not visit.any_varied:
        if position >= n_drawn:
            n_drawn = draw_features(growth, node, position, position + 1, scratch.drawn)
        _list(growth, scratch, scratch.drawn[position], position - first_position, True)
        _try_listed(growth, scratch, sample, record)
        position += 1

    if visit.are_members_marked:
        mark_members(growth, scratch.entries, node, False)
    if visit.n_scored:
        _choose_by_ratio(scratch.feature_records, visit.n_scored, record_words(growth), record)
    if not visit.any_varied and end < rules.tree_features:
        record[SPLIT_FEATURE] = DRAW_AGAIN


@routine
def search_columns(
    growth: Growth, scratch: SearchScratch, index: int, first_column: int, end_column: int, record: Ints
) -> None:
    """Improve a record with the drawn features in a range of columns."""
    if _begin(growth, scratch, growth.table, index, first_column, end_column):
        scratch.visit.any_varied = True  # no more are drawn here
        _list_columns(growth, scratch, first_column, end_column)
        _try_listed(growth, scratch, growth.table, record)


@routine
def _begin(
    growth: Growth, scratch: SearchScratch, sample: Sample, index: int, first_column: int, end_column: int
) -> bool:
    """False if the node's exact targets are all equal."""
    node, totals, visit = growth.nodes[index], at(growth.totals, index * growth.width), scratch.visit
    if growth.has_exact and _all_equal(sample.exact, at(sample.rows, node.start), node.count):
        return False
    visit.index = index
    visit.n_used = list_channels(growth, scratch.sums, totals)
    visit.has_few_rows = node.buffer == NO_BUFFER and node.count <= growth.histograms.few_rows
    visit.is_screened = not growth.has_classes and totals[WEIGHT_CHANNEL] <= MAX_SCREENED_WEIGHT
    visit.n_listed = visit.any_varied = visit.n_scored = visit.are_members_marked = 0
    visit.sorted_band = visit.strip_first = visit.lane_first = NONE
    if visit.has_few_rows:
        gather_rows(
            growth, scratch.sums, sample, node, first_column, min(end_column, growth.layout.n_byte_columns)
        )
    return True


@routine
def _list_columns(growth: Growth, scratch: SearchScratch, first_column: int, end_column: int) -> None:
    """List their drawn features, column after column."""
    layout = growth.layout
    is_drawn = drawn_marks(growth, scratch.marks, scratch.visit.index, scratch.drawn)
    for member in range(layout.member_starts[first_column], layout.member_starts[end_column]):
        if is_drawn[layout.members[member]]:
            _list(growth, scratch, layout.members[member], 0, False)


@inline
def _list(growth: Growth, scratch: SearchScratch, feature: int, position: int, is_in_order: bool) -> None:
    """Unless the node may not use the feature, or it is known to be constant there."""
    visit, place = scratch.visit, growth.layout.places[feature]
    if growth.nodes[visit.index].buffer != NO_BUFFER:
        source = FROM_BUFFER
    elif place.common == OWN_COLUMN:
        source = FROM_ROWS if visit.has_few_rows else FROM_TILE
    elif is_in_order:
        source = FROM_LIST
    else:
        source = FROM_TILE if place.column < growth.layout.n_byte_columns else FROM_BAND
    if (
        visit.has_few_rows
        and place.column < growth.layout.n_byte_columns
        and not scratch.sums.varies[place.column]
    ):
        return
    if not growth.rules.n_group_words or _may_use(growth, visit.index, feature):
        scratch.features[visit.n_listed] = feature
        scratch.buffer_columns[visit.n_listed] = position if growth.histograms.counts_drawn else place.column
        scratch.sources[visit.n_listed] = source
        visit.n_listed += 1


@routine
def _try_listed(growth: Growth, scratch: SearchScratch, sample: Sample, record: Ints) -> None:
    """And empty the list. Given bounds, the likeliest feature goes first and rules out most others."""
    visit, likeliest = scratch.visit, NONE
    visit.tile_end = 0
    has_bounds = visit.is_screened != 0 and growth.nodes[visit.index].buffer != NO_BUFFER
    for listed in range(visit.n_listed if has_bounds else 0):
        place = growth.layout.places[scratch.features[listed]]
        if place.common != OWN_COLUMN and place.n_codes == 1:
            scratch.bounds[listed] = _indicator_bound(growth, visit.index, place)
        else:
            scratch.bounds[listed] = _column_sums(growth, scratch, sample, listed, True, 0.0)
        if likeliest == NONE or scratch.bounds[listed] > scratch.bounds[likeliest]:
            likeliest = listed
    for turn in range(0 if likeliest == NONE else -1, visit.n_listed):
        listed = likeliest if turn < 0 else turn
        # A feature without a cut that is allowed still ends the node's draws, if it varies.
        bar = (
            bits_float(record[SPLIT_SCORE])
            if visit.any_varied or growth.rules.max_features == growth.n_features
            else -np.inf
        )
        if turn == likeliest or (has_bounds and scratch.bounds[listed] < bar):
            continue
        source = scratch.sources[listed]
        if source == FROM_ROWS:
            if sample.has_columns and growth.histograms.counts_drawn and sample.row_bytes > LINE_BYTES:
                _fetch_column(growth, scratch, sample, scratch.features[min(listed + 2, visit.n_listed - 1)])
            n_occupied = _sums_from_few_rows(growth, scratch, sample, scratch.features[listed], bar)
        elif source <= FROM_TILE:
            n_occupied = int(
                _column_sums(growth, scratch, sample, listed, False, -np.inf if has_bounds else bar)
            )
        else:
            n_occupied = _sums_from_entries(growth, scratch, scratch.features[listed], source, bar)
        if n_occupied > 1:
            _try(growth, scratch, scratch.features[listed], n_occupied, record)
    visit.n_listed = 0


@inline
def _try(growth: Growth, scratch: SearchScratch, feature: int, n_occupied: int, record: Pointer) -> None:
    rules, visit = growth.rules, scratch.visit
    visit.any_varied = True
    if rules.criterion == GAIN_RATIO:  # which compares features only once all are scored
        record = at(scratch.feature_records, visit.n_scored * record_words(growth))
        clear_record(growth, record)
    if rules.multiway and rules.roles[feature] == CATEGORICAL:
        try_multiway(growth, scratch.sums, feature, n_occupied, visit.n_used, record)
    else:
        try_cuts(growth, scratch.sums, growth.nodes[visit.index], feature, n_occupied, visit.n_used, record)
    visit.n_scored += rules.criterion == GAIN_RATIO and record[SPLIT_FEATURE] != NO_FEATURE


@routine
def _column_sums(
    growth: Growth, scratch: SearchScratch, sample: Sample, listed: int, only_bounds: bool, bar: float
) -> float:
    """A feature's bound, or else its running sums and their number: 0 if its bound is under the bar."""
    visit, feature = scratch.visit, scratch.features[listed]
    place, totals = growth.layout.places[feature], at(growth.totals, visit.index * growth.width)
    counts, sums = scratch.counting.column_counts, scratch.counting.column_sums
    if scratch.sources[listed] == FROM_BUFFER:
        start = column_start(growth, growth.nodes[visit.index].buffer, scratch.buffer_columns[listed])
        counts, sums = at(growth.histograms.counts, start), at(growth.histograms.sums, start)
    elif listed >= visit.tile_end or place.column != visit.emptied_column:
        _next_tile_column(growth, scratch, sample, listed)
    n_slots = growth.offsets[feature + 1] - growth.offsets[feature]
    is_bounded = visit.is_screened != 0 and (only_bounds or bar >= 0.0)
    if place.common != OWN_COLUMN:
        if is_bounded and _has_too_few_codes(growth, place, sums):
            return NO_CUT if only_bounds else 0.0
        unpack_feature(growth, scratch.sums, totals, feature, counts, sums, visit.n_used)
        counts, sums = scratch.sums.unpacked_counts, scratch.sums.unpacked_sums
    if is_bounded:
        bound = (
            np.inf
            if growth.rules.roles[feature] == CATEGORICAL
            else score_bound(growth, totals, sums, n_slots)
        )
        if only_bounds or bound < bar:
            return bound if only_bounds else 0.0
    return sums_from_histogram(growth, scratch.sums, counts, sums, n_slots, visit.n_used)


@FOR_PACKED_TABLES.routine
def _indicator_bound(growth: Growth, index: int, place: Place) -> float:
    """A feature of one code has one cut, and needs no unpacking."""
    sums = at(growth.histograms.sums, column_start(growth, growth.nodes[index].buffer, place.column))
    if _has_too_few_codes(growth, place, sums):
        return NO_CUT
    totals, own, n_slots = (
        at(growth.totals, index * growth.width),
        at(sums, place.first_slot),
        column_slots(growth, place.column),
    )
    if own[WEIGHT_CHANNEL * n_slots] == totals[WEIGHT_CHANNEL]:
        return NO_CUT
    return bound_cuts(
        growth.rules.scale,
        totals,
        at(own, WEIGHT_CHANNEL * n_slots),
        at(own, VALUE_CHANNEL * n_slots),
        1,
        0,
        0,
    )


@inline
def _has_too_few_codes(growth: Growth, place: Place, sums: Pointer) -> bool:
    """For a leaf, since the rows in the commonest bin stay together."""
    count_channel = growth.width - 1 if growth.weighted else WEIGHT_CHANNEL
    counts, n_rows = at(sums, count_channel * column_slots(growth, place.column) + place.first_slot), 0
    for code in range(place.n_codes):
        n_rows += counts[code]
    return n_rows < growth.rules.min_rows


@routine
def _next_tile_column(growth: Growth, scratch: SearchScratch, sample: Sample, listed: int) -> None:
    """Empty a feature's column. A tile that is used up first takes the coming features' columns."""
    visit, counting, places = scratch.visit, scratch.counting, growth.layout.places
    node = growth.nodes[visit.index]
    visit.tile_place += 1
    if listed >= visit.tile_end:
        n_columns, visit.tile_place, visit.tile_end = 0, 0, listed
        while visit.tile_end < visit.n_listed:
            column = places[scratch.features[visit.tile_end]].column
            if scratch.sources[visit.tile_end] == FROM_TILE and (
                not n_columns or column != counting.columns[n_columns - 1]
            ):
                if n_columns == growth.histograms.tile_columns:
                    break
                counting.columns[n_columns] = column
                n_columns += 1
            visit.tile_end += 1
        count_rows(growth, counting, sample, node.start, node.count, n_columns)
    visit.emptied_column = counting.columns[visit.tile_place]
    n_slots, totals = (
        column_slots(growth, visit.emptied_column),
        at(growth.totals, visit.index * growth.width),
    )
    empty_column(
        growth,
        counting,
        visit.tile_place,
        n_slots,
        node.count,
        totals,
        counting.column_counts,
        counting.column_sums,
    )


@FOR_WIDE_TABLES.routine
def _fetch_column(growth: Growth, scratch: SearchScratch, sample: Sample, feature: int) -> None:
    """The cells of the node's few rows, or all if that takes fewer cache lines."""
    column, n_rows = growth.layout.places[feature].column, growth.nodes[scratch.visit.index].count
    cells, n_lines = at(sample.columns, column * sample.n_rows), sample.n_rows // LINE_BYTES + 1
    for index in range(min(n_rows, n_lines + 1)):
        prefetch(at(cells, scratch.sums.row_numbers[index] if n_rows <= n_lines else index * LINE_BYTES))


@inline
def _sums_from_few_rows(
    growth: Growth, scratch: SearchScratch, sample: Sample, feature: int, bar: float
) -> int:
    visit, histograms, sums = scratch.visit, growth.histograms, scratch.sums
    column, n_rows = growth.layout.places[feature].column, growth.nodes[visit.index].count
    n_slots = growth.offsets[feature + 1] - growth.offsets[feature]
    in_strips = not histograms.counts_drawn and sample.row_bytes > LINE_BYTES and n_rows >= MIN_STRIP_ROWS
    n_lane_slots = (
        histograms.lane_slots[column // N_LANES] if histograms.min_lane_rows <= n_rows <= MAX_LANE_ROWS else 0
    )
    if sample.has_columns and histograms.counts_drawn:
        cells = at(sample.columns, column * sample.n_rows)
        return sums_from_rows(growth, sums, cells, sums.row_numbers, n_rows, n_slots, visit.n_used)
    if not (in_strips or n_lane_slots):
        return sums_from_rows(
            growth, sums, at(sample.cells, column), sums.row_starts, n_rows, n_slots, visit.n_used
        )
    return _sums_from_strip(growth, scratch, sample, column, n_slots, n_lane_slots, bar)


@FOR_WIDE_TABLES.routine
def _sums_from_strip(
    growth: Growth,
    scratch: SearchScratch,
    sample: Sample,
    column: int,
    n_slots: int,
    n_lane_slots: int,
    bar: float,
) -> int:
    visit, sums, n_rows = scratch.visit, scratch.sums, growth.nodes[scratch.visit.index].count
    if visit.strip_first != column - column % STRIP_FEATURES:
        visit.strip_first = column - column % STRIP_FEATURES
        copy_strip(sums, sample, visit.strip_first, n_rows)
    cells, own_lane = at(sums.strip, column - visit.strip_first), column % N_LANES
    if not n_lane_slots:
        return sums_from_rows(growth, sums, cells, sums.strip_starts, n_rows, n_slots, visit.n_used)
    if visit.lane_first != column - own_lane:
        visit.lane_first = column - own_lane
        count_lanes(scratch.lanes, at(cells, -own_lane), n_rows, n_lane_slots, visit.n_used)
        screen_lanes(
            scratch.lanes, at(growth.totals, visit.index * growth.width), n_rows, n_lane_slots, visit.n_used
        )
    if scratch.lanes.bounds[own_lane] < bar and not lane_has_missing(
        scratch.lanes, own_lane, n_slots, n_rows
    ):
        return 0
    return sums_from_lane(scratch.lanes, own_lane, n_slots, visit.n_used)


@FOR_PACKED_TABLES.routine
def _sums_from_entries(growth: Growth, scratch: SearchScratch, feature: int, source: int, bar: float) -> int:
    visit, entries, node = scratch.visit, scratch.entries, growth.nodes[scratch.visit.index]
    if source == FROM_BAND:
        if visit.sorted_band != growth.layout.places[feature].column:
            visit.sorted_band = growth.layout.places[feature].column
            sort_band(growth, entries, node, visit.sorted_band)
        n_entries = np.int64(entries.counts[feature])
        first = entries.ends[feature] - n_entries
    else:
        if not visit.are_members_marked:
            visit.are_members_marked = True
            mark_members(growth, entries, node, True)
        first, n_entries = 0, list_entries(growth, entries, node, feature)
    if n_entries < (growth.rules.min_rows if bar >= 0.0 else 1):
        return 0
    rows, codes = at(entries.rows, first), at(entries.codes, first)
    return sums_from_entries(growth, scratch.sums, visit.index, feature, rows, codes, n_entries, visit.n_used)


@inline
def clear_record(growth: Growth, record: Pointer) -> None:
    for word in range(record_words(growth)):
        record[word] = 0
    record[SPLIT_FEATURE] = NO_FEATURE


@FOR_CONSTRAINTS.routine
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


@FOR_OTHER_CRITERIA.routine
def _choose_by_ratio(records: Ints, n_records: int, n_words: int, chosen: Ints) -> None:
    """C4.5's choice: among the features of at least average gain, that of the best gain ratio."""
    total = highest = 0.0
    for index in range(n_records):
        gain = bits_float(records[index * n_words + SPLIT_SCORE])
        total, highest = total + gain, max(highest, gain)
    least_gain, best_ratio = min(total / n_records, highest), -1.0
    for index in range(n_records):
        record = at(records, index * n_words)
        gain = bits_float(record[SPLIT_SCORE])
        ratio = gain_ratio(gain, bits_float(record[SPLIT_TIE]))
        is_better = ratio > best_ratio or (
            ratio == best_ratio and record[SPLIT_FEATURE] < chosen[SPLIT_FEATURE]
        )
        if gain >= least_gain and is_better:
            best_ratio = ratio
            copy_bytes(chosen, record, 8 * n_words)
