"""Where the binned table lies.

A feature has a column of bytes to itself, shares one (backends/sharing.py), or lies in a band. A band is a
shared column without a limit: each row lists the slots of the codes that it has, in ascending order.
Bands make boosting a TF-IDF table 1.5 times as fast as bytes alone do.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import (
    LINE_BYTES,
    Bytes,
    Int16,
    Int32,
    Int32s,
    Ints,
    Record,
    Struct,
    aligned_zeros,
)
from gputree.backends.cpu.table.cells import first_at_least
from gputree.backends.cpu.table.lists import ColumnLists, bin_of_code, list_dense
from gputree.backends.cpu.table.sharing import share_bytes
from gputree.backends.cpu.tuning import Tuning
from gputree.backends.host_memory import free_host_bytes
from gputree.backends.sharing import (
    NO_GROUP,
    OWN_COLUMN,
    column_starts,
    places_of,
    slot_features,
    unshared_places,
)
from gputree.core.threads import map_on_threads
from gputree.core.types import BIN, Array
from gputree.data.cuts import Bins
from gputree.data.table import CHUNK_CELLS, spans

# Deep nodes wait for each cache line that a row touches. Rows grow by up to this share to lie within fewer.
MAX_PADDING_SHARE = 0.2
COPIED_ROWS = 512
SAMPLED_ROWS = 1024
# A dense column with more bins would leave little room in a byte for others.
MAX_BINS_TO_SHARE = 32
# Packing a dense table must leave at most this share of its columns.
MAX_PACKED_SHARE = 0.75
# Counting an entry of a band takes as long as counting so many cells.
CELLS_PER_ENTRY = 3
NO_CODE = -1


class Place(Record):
    """PLACE."""

    column: Int32
    first_slot: Int32
    n_codes: Int16
    common: Int16


class Layout(Struct):
    places: Place
    is_packed: bool  # some feature has no column of its own
    n_own_columns: int  # the first, which hold one feature each
    n_byte_columns: int
    n_columns: int  # with the bands, which come last
    slot_starts: Ints  # of each column in a histogram, and last their end
    members: Ints  # the features, column after column,
    member_starts: Ints  # and where each column's begin
    # Only a packed table has the rest.
    slot_features: Int32s  # each slot's owner
    entries_per_row: float  # in the lists
    # The bands.
    entry_starts: Ints  # (bands, rows + 1)
    entries: Int32s
    # As in `ColumnLists`, for the features without a column of their own.
    list_starts: Ints
    list_rows: Int32s
    list_codes: Bytes

    @classmethod
    def of(cls, places: Array, n_bands: int = 0) -> Self:
        slot_starts, members = column_starts(places), np.argsort(places["column"], kind="stable")
        return cls(
            places=places.view(Place.dtype),
            is_packed=(places["common"] != OWN_COLUMN).any(),
            n_own_columns=np.count_nonzero(places["common"] == OWN_COLUMN),
            n_byte_columns=len(slot_starts) - 1 - n_bands,
            n_columns=len(slot_starts) - 1,
            slot_starts=slot_starts,
            members=members,
            member_starts=places["column"][members].searchsorted(np.arange(len(slot_starts))),
            entries=np.empty(0, np.int32),
            list_starts=np.zeros(1, np.int64),
        )


@dataclass(frozen=True)
class BinnedTable:
    flat: Array  # begins on a cache line, and has a spare one at the end for wide loads
    rows: Array  # the same bytes as (rows, columns and padding)
    n_features: int
    packed: Layout | None = None  # None if column i is feature i
    columns: Array = field(
        default_factory=lambda: np.empty(0, BIN)
    )  # if any, the bytes again, column after column

    @classmethod
    def allocate(cls, n_rows: int, n_columns: int) -> Self:
        padding = -n_columns % min(1 << max(n_columns - 1, 0).bit_length(), LINE_BYTES)
        row_bytes = n_columns + padding * (padding <= MAX_PADDING_SHARE * n_columns)
        flat = aligned_zeros(n_rows * row_bytes + LINE_BYTES, BIN)
        return cls(flat, flat[:-LINE_BYTES].reshape(n_rows, row_bytes), n_columns)

    @property
    def n_cells(self) -> int:
        """What counting all its rows costs."""
        if not self.packed:
            return len(self.rows) * self.n_features
        return len(self.rows) * self.packed.n_columns + CELLS_PER_ENTRY * len(self.packed.entries)

    def layout(self, bins: Bins) -> Layout:
        return self.packed or Layout.of(unshared_places(bins.n_bins))


def pack_lists(lists: ColumnLists, bins: Bins, tuning: Tuning, n_threads: int) -> BinnedTable:
    """A sparse table. Its memory follows its entries, since a column of bytes must be well filled."""
    places, n_bands = _plan(lists, bins, np.ones(len(bins), bool), tuning, n_threads)
    table = _packed(lists, places, n_bands)
    is_own = places["common"] == OWN_COLUMN
    table.rows[:, : np.count_nonzero(is_own)] = lists.common[is_own]
    _write_codes(table.packed, len(bins), lists.common, table.flat, table.rows.shape[1])
    return table


def packed_if_sparse(
    table: BinnedTable, bins: Bins, most_columns: float, tuning: Tuning, n_threads: int
) -> BinnedTable:
    """A dense table, in fewer columns if many are mostly one bin.

    Covertype is then boosted 1.9 times as fast, and its forest grows 1.3 times as fast.
    """
    if table.packed:
        return table
    most_columns = min(most_columns, MAX_PACKED_SHARE * len(bins))
    sample = table.rows[:: len(table.rows) // SAMPLED_ROWS + 1, : table.n_features]
    # A bin that holds most rows is their median.
    common = np.sort(sample, axis=0, kind="stable")[len(sample) // 2].copy()
    fill = np.count_nonzero(sample != common, axis=0) / len(sample)
    is_listed = fill < np.where(bins.n_bins <= MAX_BINS_TO_SHARE, 0.5, tuning.least_column_fill)
    if np.count_nonzero(~is_listed) + fill[is_listed].sum() > most_columns:
        return table
    lists = list_dense(table.rows, table.flat, is_listed, common)
    places, n_bands = _plan(lists, bins, is_listed, tuning, n_threads)
    if places["column"].max() + 1 > most_columns:
        return table
    packed, own = _packed(lists, places, n_bands), np.flatnonzero(places["common"] == OWN_COLUMN)
    for span in spans(len(table.rows), max(CHUNK_CELLS // len(bins), 1)):
        packed.rows[span, : len(own)] = table.rows[span, own]
    _write_codes(packed.packed, len(bins), common, packed.flat, packed.rows.shape[1])
    return packed


def is_short_and_wide(table: BinnedTable, tuning: Tuning) -> bool:
    """A column then takes fewer cache lines than a node's rows do."""
    return len(table.rows) <= tuning.short_rows and table.rows.shape[1] > tuning.max_copied_columns


def with_columns(table: BinnedTable, tuning: Tuning, n_threads: int) -> BinnedTable:
    """With a second copy, column after column, where there is room.

    Moving rows reads one byte of each, and a column by itself stays in cache. Boosting 2 million rows is 1.2
    times as fast with it. A forest gains only on a short, wide table, whose nodes draw a few columns each.
    """
    n_rows, row_bytes = table.rows.shape
    n_columns = table.packed.n_byte_columns if table.packed else table.n_features
    if (
        not n_columns
        or (n_columns > tuning.max_copied_columns and not is_short_and_wide(table, tuning))
        or n_rows * n_columns > tuning.column_copy_share * free_host_bytes()
    ):
        return table
    columns = np.empty(n_rows * n_columns + LINE_BYTES, BIN)

    def copy(span: slice) -> None:
        _copy_columns(
            table.rows[span], span.stop - span.start, row_bytes, n_columns, columns[span.start :], n_rows
        )

    map_on_threads(copy, spans(n_rows, max(CHUNK_CELLS // n_columns, COPIED_ROWS)), n_threads)
    return replace(table, columns=columns)


def _plan(
    lists: ColumnLists, bins: Bins, is_listed: Array, tuning: Tuning, n_threads: int
) -> tuple[Array, int]:
    """Each feature's place, and the number of bands."""
    counts = np.diff(lists.starts)
    group = share_bytes(lists, is_listed & (2 * counts <= lists.n_rows), tuning.least_column_fill)
    in_bands = is_listed & (group == NO_GROUP) & (counts < tuning.least_column_fill * lists.n_rows)
    n_bands = 0
    if np.count_nonzero(in_bands) >= tuning.min_band_features:
        # Threads share a node by bands, but each costs a visit to every row.
        running = np.cumsum(counts[in_bands])
        wanted = min(n_threads, int(running[-1]) // (2 * lists.n_rows) + 1)
        group[in_bands] = group.max() + 1 + running * wanted // (running[-1] + 1)
        n_bands = len(np.unique(group[in_bands]))
    return places_of(group, bins.n_bins, lists.n_codes, lists.common), n_bands


def _packed(lists: ColumnLists, places: Array, n_bands: int) -> BinnedTable:
    """With its bands, and with bytes that are still zero."""
    layout, n_rows = Layout.of(places, n_bands), lists.n_rows
    layout.update(list_starts=lists.starts, list_rows=lists.rows, list_codes=lists.codes)
    banded = layout.members[layout.member_starts[layout.n_byte_columns] :]
    layout.update(
        slot_features=slot_features(places),
        entries_per_row=len(lists.rows) / n_rows,
        entry_starts=np.zeros(n_bands * (n_rows + 1) + 1, np.int64),
        entries=np.empty(np.diff(lists.starts)[banded].sum(), np.int32),
    )
    _write_bands(layout, n_rows)
    return replace(BinnedTable.allocate(n_rows, layout.n_byte_columns), n_features=len(places), packed=layout)


@routine
def _write_codes(layout: Layout, n_features: int, common: Bytes, cells: Bytes, row_bytes: int) -> None:
    for feature in range(n_features):
        place = layout.places[feature]
        if place.column < layout.n_byte_columns:
            for entry in range(layout.list_starts[feature], layout.list_starts[feature + 1]):
                code = np.int64(layout.list_codes[entry])
                byte = (
                    bin_of_code(code, common[feature])
                    if place.common == OWN_COLUMN
                    else place.first_slot + code
                )
                cells[np.int64(layout.list_rows[entry]) * row_bytes + place.column] = byte


@routine
def _write_bands(layout: Layout, n_rows: int) -> None:
    """A counting sort by row, from the last entry to the first."""
    n_entries = 0
    for column in range(layout.n_byte_columns, layout.n_columns):
        starts = at(layout.entry_starts, (column - layout.n_byte_columns) * (n_rows + 1))
        first, end = layout.member_starts[column], layout.member_starts[column + 1]
        for member in range(first, end):
            feature = layout.members[member]
            for entry in range(layout.list_starts[feature], layout.list_starts[feature + 1]):
                starts[layout.list_rows[entry]] += 1
        for row in range(n_rows + 1):
            n_entries += starts[row]
            starts[row] = n_entries
        for member in range(end - 1, first - 1, -1):
            feature = layout.members[member]
            for entry in range(layout.list_starts[feature], layout.list_starts[feature + 1]):
                row = layout.list_rows[entry]
                starts[row] -= 1
                layout.entries[starts[row]] = layout.places[feature].first_slot + layout.list_codes[entry]


@inline
def band_starts(layout: Layout, column: int, n_rows: int) -> Ints:
    """Where each row's entries begin."""
    return at(layout.entry_starts, (column - layout.n_byte_columns) * (n_rows + 1))


@inline
def code_in_band(layout: Layout, starts: Ints, place: Place, row: int) -> int:
    """Or NO_CODE."""
    entry = first_at_least(layout.entries, starts[row], starts[row + 1], place.first_slot)
    code = layout.entries[entry] - place.first_slot if entry < starts[row + 1] else place.n_codes
    return code if code < place.n_codes else NO_CODE


@routine
def _copy_columns(
    rows: Bytes, n_rows: int, row_bytes: int, n_columns: int, columns: Bytes, column_step: int
) -> None:
    for first in range(0, n_rows, COPIED_ROWS):
        for index in range(n_columns):
            cells, column = at(rows, index), at(columns, index * column_step)
            for row in range(first, min(first + COPIED_ROWS, n_rows)):
                column[row] = cells[row * row_bytes]
