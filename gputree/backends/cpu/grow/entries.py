"""A node's entries in the features that have no column of their own, without a histogram.

A search of all features sorts the node's entries in a band by feature. One feature's come from its list, or
are looked up in each row. A node that draws keeps those that it met on the way.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.state import FOR_PACKED_TABLES, Growth, Node
from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.structs import Bytes, Int32s, Ints, Struct
from gputree.backends.cpu.table.binned import band_starts, code_in_band

# Finding a feature among a row's entries takes as long as testing so many entries of its list.
ENTRIES_PER_LOOKUP = 12


class EntryScratch(Struct):
    rows: Int32s
    codes: Bytes
    ends: Ints  # per feature that is kept, or of the sorted band: where its entries end,
    counts: Int32s  # and their number
    n_kept: Ints  # one word: the entries of those that are kept
    is_member: Bytes  # per row of the table; all zero between nodes

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        """Memory that is never touched costs nothing."""
        if not growth.layout.is_packed:
            return cls()
        n_entries = growth.layout.list_starts[-1] + 1
        return cls.scratch(
            rows=n_entries,
            codes=n_entries,
            ends=growth.n_features,
            counts=growth.n_features,
            n_kept=1,
            is_member=growth.table.n_rows,
        )


@FOR_PACKED_TABLES.routine
def sort_band(growth: Growth, scratch: EntryScratch, node: Node, column: int) -> None:
    layout, rows = growth.layout, at(growth.table.rows, node.start)
    starts = band_starts(layout, column, growth.table.n_rows)
    owners = at(layout.slot_features, layout.slot_starts[column])
    first_member, end_member = layout.member_starts[column], layout.member_starts[column + 1]
    for member in range(first_member, end_member):
        scratch.counts[layout.members[member]] = 0
    for position in range(node.count):
        for entry in range(starts[rows[position]], starts[rows[position] + 1]):
            scratch.counts[owners[layout.entries[entry]]] += 1
    n_entries = 0
    for member in range(first_member, end_member):
        scratch.ends[layout.members[member]] = n_entries
        n_entries += scratch.counts[layout.members[member]]
    for position in range(node.count):
        row = rows[position]
        for entry in range(starts[row], starts[row + 1]):
            feature = owners[layout.entries[entry]]
            place = scratch.ends[feature]
            scratch.ends[feature] = place + 1
            scratch.rows[place], scratch.codes[place] = (
                row,
                layout.entries[entry] - layout.places[feature].first_slot,
            )


@FOR_PACKED_TABLES.routine
def mark_members(growth: Growth, scratch: EntryScratch, node: Node, is_member: bool) -> None:
    rows = at(growth.table.rows, node.start)
    for position in range(node.count):
        scratch.is_member[rows[position]] = is_member


@FOR_PACKED_TABLES.routine
def list_entries(growth: Growth, scratch: EntryScratch, node: Node, feature: int, start: int) -> int:
    """Enter a feature's from `start` on, and return their number. The node's rows must be marked."""
    layout, table, n_found = growth.layout, growth.table, 0
    rows, codes = at(scratch.rows, start), at(scratch.codes, start)
    place, first, end = layout.places[feature], layout.list_starts[feature], layout.list_starts[feature + 1]
    is_in_band = place.column >= layout.n_byte_columns
    if end - first <= node.count * (ENTRIES_PER_LOOKUP if is_in_band else 2):
        for entry in range(first, end):
            rows[n_found], codes[n_found] = layout.list_rows[entry], layout.list_codes[entry]
            n_found += scratch.is_member[layout.list_rows[entry]]
        return n_found
    starts = band_starts(layout, place.column, table.n_rows)
    for position in range(node.start, node.start + node.count):
        row = np.int64(table.rows[position])
        if is_in_band:
            code = code_in_band(layout, starts, place, row)
        else:
            code = table.cells[row * table.row_bytes + place.column] - place.first_slot
        rows[n_found], codes[n_found] = row, code
        n_found += (code >= 0) & (code < place.n_codes)
    return n_found


@inline
def keep_entries(scratch: EntryScratch, feature: int, count: int) -> None:
    """Those that were just entered after the ones that are kept."""
    scratch.n_kept[0] += count
    scratch.ends[feature], scratch.counts[feature] = scratch.n_kept[0], count
