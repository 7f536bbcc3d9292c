"""A node's entries in the features that have no column of their own, without a histogram.

A search of all features sorts the node's entries in a band by feature. A search of a few drawn ones takes
each from its list, or looks it up in each row.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.state import FOR_PACKED_TABLES, Growth, Node
from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.structs import Bytes, Int32s, Ints, Struct
from gputree.backends.cpu.table.binned import band_starts, code_in_band

# Finding a feature among a row's entries takes as long as testing so many entries of its list.
ENTRIES_PER_LOOKUP = 12


class EntryScratch(Struct):
    rows: Int32s
    codes: Bytes
    ends: Ints  # per feature of the sorted band: where its entries end,
    counts: Int32s  # and their number
    is_member: Bytes  # per row of the table; all zero between nodes

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        """Memory that is never touched costs nothing."""
        if not growth.layout.is_packed:
            return cls()
        n_entries = max(len(growth.layout.entries), growth.table.n_rows) + 1
        return cls.scratch(
            rows=n_entries,
            codes=n_entries,
            ends=growth.n_features,
            counts=growth.n_features,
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
def list_entries(growth: Growth, scratch: EntryScratch, node: Node, feature: int) -> int:
    """Begin `rows` and `codes` with a feature's, and return their number. The node's rows must be marked."""
    layout, table, n_found = growth.layout, growth.table, 0
    place, first, end = layout.places[feature], layout.list_starts[feature], layout.list_starts[feature + 1]
    is_in_band = place.column >= layout.n_byte_columns
    if end - first <= node.count * (ENTRIES_PER_LOOKUP if is_in_band else 2):
        for entry in range(first, end):
            scratch.rows[n_found], scratch.codes[n_found] = layout.list_rows[entry], layout.list_codes[entry]
            n_found += scratch.is_member[layout.list_rows[entry]]
        return n_found
    starts = band_starts(layout, place.column, table.n_rows)
    for position in range(node.start, node.start + node.count):
        row = np.int64(table.rows[position])
        if is_in_band:
            code = code_in_band(layout, starts, place, row)
        else:
            code = table.cells[row * table.row_bytes + place.column] - place.first_slot
        scratch.rows[n_found], scratch.codes[n_found] = row, code
        n_found += (code >= 0) & (code < place.n_codes)
    return n_found
