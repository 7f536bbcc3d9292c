"""Which features vary in a node, found before they are counted.

Its rows, its histogram or a feature's list of entries tell that for one feature. In a packed table, a pass
over the node's own entries lists them all.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.entries import EntryScratch, list_entries
from gputree.backends.cpu.grow.histogram import column_start
from gputree.backends.cpu.grow.state import FOR_PACKED_TABLES, Growth, Node, Sample, column_slots
from gputree.backends.cpu.native.intrinsics import Pointer, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Bytes, Int32s, Ints, Keys, Struct
from gputree.backends.cpu.native.vectors import load, mask_bits
from gputree.backends.cpu.table.binned import band_starts
from gputree.backends.sharing import OWN_COLUMN
from gputree.core.records import NO_FEATURE, WEIGHT_CHANNEL
from gputree.core.types import KEY


class VaryingScratch(Struct):
    # For each LINE_BYTES columns: how many of the node's rows are compared, and a bit for those that differ.
    n_compared: Ints
    differences: Keys
    slot_counts: Int32s  # all zero between nodes
    occupied_slots: Ints
    is_listed: Bytes  # per feature; all zero between nodes

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        layout = growth.layout
        n_lines = layout.n_byte_columns // LINE_BYTES + 1
        n_slots = layout.slot_starts[-1] + 1 if layout.is_packed else 0
        return cls.scratch(
            n_compared=n_lines,
            differences=n_lines,
            slot_counts=n_slots,
            occupied_slots=n_slots,
            is_listed=growth.n_features,
        )


@inline
def forget_columns(growth: Growth, scratch: VaryingScratch) -> None:
    """Before `column_varies` is asked about another node."""
    for line in range(growth.layout.n_byte_columns // LINE_BYTES + 1):
        scratch.n_compared[line], scratch.differences[line] = 1, KEY(0)


@inline
def column_varies(scratch: VaryingScratch, sample: Sample, node: Node, column: int) -> bool:
    """Neighbouring columns are compared along with it, so constant ones share one pass over the rows."""
    line, bit = column // LINE_BYTES, KEY(1) << KEY(column % LINE_BYTES)
    if not scratch.differences[line] & bit and scratch.n_compared[line] < node.count:
        _compare_rows(scratch, sample, node, line, column % LINE_BYTES)
    return scratch.differences[line] & bit != 0


@routine
def _compare_rows(scratch: VaryingScratch, sample: Sample, node: Node, line: int, wanted: int) -> None:
    """Until a row differs from the first in the line's wanted column."""
    cells, rows = at(sample.cells, line * LINE_BYTES), at(sample.rows, node.start)
    first = load(at(cells, np.int64(rows[0]) * sample.row_bytes), LINE_BYTES)
    position, differences, n_rows = scratch.n_compared[line], scratch.differences[line], node.count
    while position < n_rows and not differences >> KEY(wanted) & KEY(1):
        row = load(at(cells, np.int64(rows[position]) * sample.row_bytes), LINE_BYTES)
        differences |= mask_bits(row != first)
        position += 1
    scratch.n_compared[line], scratch.differences[line] = position, differences


@routine
def varies_in_histogram(growth: Growth, index: int, feature: int) -> bool:
    """It does if some slot of its own holds some of the node's rows, but not all."""
    node, place = growth.nodes[index], growth.layout.places[feature]
    start = column_start(growth, node.buffer, place.column) + place.first_slot
    n_slots, totals = column_slots(growth, place.column), at(growth.totals, index * growth.width)
    if not growth.is_plain:
        count_channel = growth.width - 1 if growth.weighted else WEIGHT_CHANNEL
        counts = at(growth.histograms.sums, start + count_channel * n_slots)
        slot = _first_occupied(counts, place.n_codes)
        return slot < place.n_codes and counts[slot] < node.count
    by_class, slot = at(growth.histograms.counts, start), place.n_codes
    for label in range(growth.n_classes):
        if totals[label] and slot == place.n_codes:
            slot = _first_occupied(at(by_class, label * n_slots), place.n_codes)
    n_rows = 0
    for label in range(growth.n_classes if slot < place.n_codes else 0):
        n_rows += by_class[label * n_slots + slot] if totals[label] else 0
    return 0 < n_rows < node.count


@inline
def _first_occupied(counts: Pointer, n_slots: int) -> int:
    slot = 0
    while slot < n_slots and not counts[slot]:
        slot += 1
    return slot


@FOR_PACKED_TABLES.routine
def varies_in_list(growth: Growth, entries: EntryScratch, node: Node, feature: int) -> bool:
    """For a feature without a column of its own. The node's rows must be marked."""
    n_entries = list_entries(growth, entries, node, feature)
    if n_entries < node.count:
        return n_entries > 0
    entry = 1
    while entry < n_entries and entries.codes[entry] == entries.codes[0]:
        entry += 1
    return entry < n_entries


@routine
def list_varying(growth: Growth, scratch: VaryingScratch, node: Node, features: Ints) -> int:
    """List all that vary in a node of a packed table, in any order, and return their number."""
    table, layout, rows = growth.table, growth.layout, at(growth.table.rows, node.start)
    n_listed = n_occupied = 0
    for column in range(layout.n_byte_columns):
        if not column_varies(scratch, table, node, column):
            continue
        feature = layout.members[layout.member_starts[column]]
        if layout.places[feature].common == OWN_COLUMN:
            features[n_listed] = feature
            n_listed += 1
            continue
        for position in range(node.count):
            byte = table.cells[np.int64(rows[position]) * table.row_bytes + column]
            n_occupied = _count_slot(scratch, layout.slot_starts[column] + byte, n_occupied)
    for band in range(layout.n_byte_columns, layout.n_columns):
        starts, first_slot = band_starts(layout, band, table.n_rows), layout.slot_starts[band]
        for position in range(node.count):
            for entry in range(starts[rows[position]], starts[rows[position] + 1]):
                n_occupied = _count_slot(scratch, first_slot + layout.entries[entry], n_occupied)

    for index in range(n_occupied):
        slot = scratch.occupied_slots[index]
        owner = layout.slot_features[slot]
        if owner != NO_FEATURE and scratch.slot_counts[slot] < node.count:
            features[n_listed] = owner
            n_listed += 1 - scratch.is_listed[owner]
            scratch.is_listed[owner] = True
        scratch.slot_counts[slot] = 0
    for index in range(n_listed):
        scratch.is_listed[features[index]] = False
    return n_listed


@inline
def _count_slot(scratch: VaryingScratch, slot: int, n_occupied: int) -> int:
    """Returns the new number of occupied slots."""
    scratch.occupied_slots[n_occupied] = slot
    scratch.slot_counts[slot] += 1
    return n_occupied + (scratch.slot_counts[slot] == 1)
