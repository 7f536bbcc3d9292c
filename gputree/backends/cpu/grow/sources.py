"""Get a listed feature's sums for the search of a node.

They come from the node's buffer, from a tile that is counted on the way, from its few rows, or from its
entries.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.counting import CountScratch, count_rows, empty_column
from gputree.backends.cpu.grow.draws import DRAW_LANES, DrawScratch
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
    sums_from_entries,
    sums_from_histogram,
    sums_from_rows,
    unpack_feature,
)
from gputree.backends.cpu.grow.screening import NO_CUT, bound_cuts, score_bound
from gputree.backends.cpu.grow.state import (
    FOR_PACKED_TABLES,
    FOR_WIDE_TABLES,
    Growth,
    Sample,
    column_slots,
    record_words,
)
from gputree.backends.cpu.native.intrinsics import Pointer, at, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Bytes, Floats, Ints, Record, Struct
from gputree.backends.cpu.table.binned import Place
from gputree.backends.sharing import OWN_COLUMN
from gputree.core.criteria import GAIN_RATIO
from gputree.core.records import (
    CATEGORICAL,
    VALUE_CHANNEL,
    WEIGHT_CHANNEL,
)

# Fewer rows stay in the first-level caches as they lie.
MIN_STRIP_ROWS = 64
NONE = -1
FROM_BUFFER, FROM_TILE, FROM_ROWS, FROM_BAND, FROM_LIST, FROM_DRAW = range(6)


class Visit(Record):
    """How far the search of a node has come."""

    index: int
    n_used: int  # of its channels
    n_listed: int  # features
    has_few_rows: int
    is_screened: int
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
    draws: DrawScratch
    drawn: Ints  # the node's features, as `draw_features` enters them
    # For each listed feature: which it is, its column in the buffer, its source, and a bound on its score.
    features: Ints
    buffer_columns: Ints
    sources: Bytes
    bounds: Floats
    feature_records: Ints  # for the gain ratio

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        n_features, sums = growth.n_features, SumScratch.allocate(growth)
        entries = EntryScratch.allocate(growth)
        return cls.scratch(
            counting=CountScratch.allocate(growth),
            sums=sums,
            lanes=LaneScratch.allocate(growth, sums),
            entries=entries,
            draws=DrawScratch.allocate(growth, entries),
            visit=1,
            drawn=n_features + DRAW_LANES,
            **dict.fromkeys(["features", "buffer_columns", "sources", "bounds"], n_features),
            feature_records=n_features * record_words(growth) * (growth.rules.criterion == GAIN_RATIO),
        )


@routine
def sums_from_column(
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
def indicator_bound(growth: Growth, index: int, place: Place) -> float:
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
def fetch_column(growth: Growth, scratch: SearchScratch, sample: Sample, feature: int) -> None:
    """The cells of the node's few rows, or all if that takes fewer cache lines."""
    column, n_rows = growth.layout.places[feature].column, growth.nodes[scratch.visit.index].count
    cells, n_lines = at(sample.columns, column * sample.n_rows), sample.n_rows // LINE_BYTES + 1
    for index in range(min(n_rows, n_lines + 1)):
        prefetch(at(cells, scratch.sums.row_numbers[index] if n_rows <= n_lines else index * LINE_BYTES))


@inline
def sums_from_few_rows(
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
def sums_from_own_entries(growth: Growth, scratch: SearchScratch, feature: int, source: int) -> int:
    visit, entries, node = scratch.visit, scratch.entries, growth.nodes[scratch.visit.index]
    if source != FROM_LIST:
        if source == FROM_BAND and visit.sorted_band != growth.layout.places[feature].column:
            visit.sorted_band = growth.layout.places[feature].column
            sort_band(growth, entries, node, visit.sorted_band)
        n_entries = np.int64(entries.counts[feature])
        first = entries.ends[feature] - n_entries
    else:
        if not visit.are_members_marked:
            visit.are_members_marked = True
            mark_members(growth, entries, node, True)
        first, n_entries = 0, list_entries(growth, entries, node, feature, 0)
    if n_entries < growth.rules.min_rows:
        return 0
    rows, codes = at(entries.rows, first), at(entries.codes, first)
    return sums_from_entries(growth, scratch.sums, visit.index, feature, rows, codes, n_entries, visit.n_used)
