"""Find a node's best split: list its features, get each one's sums, and try it."""

import numpy as np

from gputree.backends.cpu.grow.cuts import try_cuts, try_multiway
from gputree.backends.cpu.grow.draws import draw_features, list_order, mark_tree_features, may_use, nodes_draw
from gputree.backends.cpu.grow.entries import mark_members
from gputree.backends.cpu.grow.histogram import drawn_in
from gputree.backends.cpu.grow.running_sums import (
    gather_rows,
    list_channels,
)
from gputree.backends.cpu.grow.screening import MAX_SCREENED_WEIGHT
from gputree.backends.cpu.grow.sources import (
    FROM_BAND,
    FROM_BUFFER,
    FROM_DRAW,
    FROM_LIST,
    FROM_ROWS,
    FROM_TILE,
    NONE,
    SearchScratch,
    fetch_column,
    indicator_bound,
    sums_from_column,
    sums_from_few_rows,
    sums_from_own_entries,
)
from gputree.backends.cpu.grow.state import (
    FOR_DRAWS,
    FOR_OTHER_CRITERIA,
    Growth,
    Sample,
    record_words,
)
from gputree.backends.cpu.native.intrinsics import Pointer, at, copy_bytes
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Ints
from gputree.backends.cpu.native.vectors import bits_float
from gputree.backends.sharing import OWN_COLUMN
from gputree.core.criteria import GAIN_RATIO, gain_ratio
from gputree.core.records import (
    CATEGORICAL,
    NO_BUFFER,
    NO_FEATURE,
    SPLIT_FEATURE,
    SPLIT_SCORE,
    SPLIT_TIE,
    WEIGHT_CHANNEL,
)


@inline
def is_searched_whole(growth: Growth) -> bool:
    """Otherwise ranges of a node's columns can be searched apart."""
    return nodes_draw(growth) or growth.rules.criterion == GAIN_RATIO


@routine
def search_node(growth: Growth, scratch: SearchScratch, sample: Sample, index: int, record: Ints) -> None:
    node, visit = growth.nodes[index], scratch.visit
    clear_record(growth, record)
    if not _begin(growth, scratch, sample, index, 0, growth.layout.n_columns):
        return
    if nodes_draw(growth):
        _list_drawn(growth, scratch, sample)
    elif growth.rules.criterion == GAIN_RATIO:
        list_order(growth, scratch.draws, node, 0, growth.rules.tree_features, scratch.drawn)
        for position in range(growth.rules.tree_features):
            _list(growth, scratch, scratch.drawn[position], position, True)
    else:
        _list_columns(growth, scratch, 0, growth.layout.n_columns)
    _try_listed(growth, scratch, sample, record)
    if visit.are_members_marked:
        mark_members(growth, scratch.entries, node, False)
    if visit.n_scored:
        _choose_by_ratio(scratch.feature_records, visit.n_scored, record_words(growth), record)


@routine
def search_columns(
    growth: Growth, scratch: SearchScratch, index: int, first_column: int, end_column: int, record: Ints
) -> None:
    """Improve a record with the features in a range of columns."""
    if _begin(growth, scratch, growth.table, index, first_column, end_column):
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
    visit.n_listed = visit.n_scored = visit.are_members_marked = 0
    visit.sorted_band = visit.strip_first = visit.lane_first = NONE
    if visit.has_few_rows:
        gather_rows(
            growth, scratch.sums, sample, node, first_column, min(end_column, growth.layout.n_byte_columns)
        )
    return True


@FOR_DRAWS.routine
def _list_drawn(growth: Growth, scratch: SearchScratch, sample: Sample) -> None:
    """Where histograms hold all columns, they are listed column after column, which shares more work."""
    index, drawn, counts_drawn = scratch.visit.index, scratch.drawn, growth.histograms.counts_drawn
    if counts_drawn and growth.nodes[index].buffer != NO_BUFFER:
        drawn = drawn_in(growth, growth.nodes[index].buffer)
    else:
        draw_features(growth, scratch.draws, sample, index, drawn)
    is_in_order, n_drawn = counts_drawn or growth.rules.criterion == GAIN_RATIO, 0
    while n_drawn < growth.rules.max_features and drawn[n_drawn] != NO_FEATURE:
        if is_in_order:
            _list(growth, scratch, drawn[n_drawn], n_drawn, True)
        else:
            scratch.draws.is_offered[drawn[n_drawn]] = True
        n_drawn += 1
    if not is_in_order:
        _list_columns(growth, scratch, 0, growth.layout.n_columns)
        for turn in range(n_drawn):
            scratch.draws.is_offered[drawn[turn]] = False


@routine
def _list_columns(growth: Growth, scratch: SearchScratch, first_column: int, end_column: int) -> None:
    """List their features that are offered to the node, column after column."""
    layout, is_offered = growth.layout, scratch.draws.is_offered
    if growth.rules.tree_features < growth.n_features and not nodes_draw(growth):
        mark_tree_features(growth, scratch.draws, growth.nodes[scratch.visit.index])
    for member in range(layout.member_starts[first_column], layout.member_starts[end_column]):
        if is_offered[layout.members[member]]:
            _list(growth, scratch, layout.members[member], 0, False)


@inline
def _list(growth: Growth, scratch: SearchScratch, feature: int, position: int, is_in_order: bool) -> None:
    """Unless the node may not use the feature, or it is known to be constant there."""
    visit, place = scratch.visit, growth.layout.places[feature]
    if growth.nodes[visit.index].buffer != NO_BUFFER:
        source = FROM_BUFFER
    elif place.common == OWN_COLUMN:
        source = FROM_ROWS if visit.has_few_rows else FROM_TILE
    elif nodes_draw(growth):
        source = FROM_DRAW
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
    if not growth.rules.n_group_words or may_use(growth, visit.index, feature):
        scratch.features[visit.n_listed] = feature
        scratch.buffer_columns[visit.n_listed] = position if growth.histograms.counts_drawn else place.column
        scratch.sources[visit.n_listed] = source
        visit.n_listed += 1


@routine
def _try_listed(growth: Growth, scratch: SearchScratch, sample: Sample, record: Ints) -> None:
    """Given bounds, the likeliest feature goes first and rules out most others."""
    visit, likeliest = scratch.visit, NONE
    visit.tile_end = 0
    has_bounds = visit.is_screened != 0 and growth.nodes[visit.index].buffer != NO_BUFFER
    for listed in range(visit.n_listed if has_bounds else 0):
        place = growth.layout.places[scratch.features[listed]]
        if place.common != OWN_COLUMN and place.n_codes == 1:
            scratch.bounds[listed] = indicator_bound(growth, visit.index, place)
        else:
            scratch.bounds[listed] = sums_from_column(growth, scratch, sample, listed, True, 0.0)
        if likeliest == NONE or scratch.bounds[listed] > scratch.bounds[likeliest]:
            likeliest = listed
    for turn in range(0 if likeliest == NONE else -1, visit.n_listed):
        listed = likeliest if turn < 0 else turn
        bar = bits_float(record[SPLIT_SCORE])
        if turn == likeliest or (has_bounds and scratch.bounds[listed] < bar):
            continue
        source = scratch.sources[listed]
        if source == FROM_ROWS:
            if sample.has_columns and growth.histograms.counts_drawn and sample.row_bytes > LINE_BYTES:
                fetch_column(growth, scratch, sample, scratch.features[min(listed + 2, visit.n_listed - 1)])
            n_occupied = sums_from_few_rows(growth, scratch, sample, scratch.features[listed], bar)
        elif source <= FROM_TILE:
            n_occupied = int(
                sums_from_column(growth, scratch, sample, listed, False, -np.inf if has_bounds else bar)
            )
        else:
            n_occupied = sums_from_own_entries(growth, scratch, scratch.features[listed], source)
        if n_occupied > 1:
            _try(growth, scratch, scratch.features[listed], n_occupied, record)


@inline
def _try(growth: Growth, scratch: SearchScratch, feature: int, n_occupied: int, record: Pointer) -> None:
    rules, visit = growth.rules, scratch.visit
    if rules.criterion == GAIN_RATIO:  # which compares features only once all are scored
        record = at(scratch.feature_records, visit.n_scored * record_words(growth))
        clear_record(growth, record)
    if rules.multiway and rules.roles[feature] == CATEGORICAL:
        try_multiway(growth, scratch.sums, feature, n_occupied, visit.n_used, record)
    else:
        try_cuts(growth, scratch.sums, growth.nodes[visit.index], feature, n_occupied, visit.n_used, record)
    visit.n_scored += rules.criterion == GAIN_RATIO and record[SPLIT_FEATURE] != NO_FEATURE


@inline
def clear_record(growth: Growth, record: Pointer) -> None:
    for word in range(record_words(growth)):
        record[word] = 0
    record[SPLIT_FEATURE] = NO_FEATURE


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
