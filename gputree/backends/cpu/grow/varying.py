"""Which features vary in a node, found before they are counted.

Its rows, its histogram or a feature's list of entries tell that for one feature. In a packed table, a pass
over the node's own entries lists them all.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.entries import EntryScratch, keep_entries, list_entries
from gputree.backends.cpu.grow.histogram import column_start
from gputree.backends.cpu.grow.state import FOR_PACKED_TABLES, Growth, Node, Sample, column_slots
from gputree.backends.cpu.native.intrinsics import Pointer, at, lowest_bit
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Int32, Int32s, Ints, Key, Keys, Record, Struct
from gputree.backends.cpu.native.vectors import load, mask_bits
from gputree.backends.cpu.table.binned import band_starts
from gputree.core.records import WEIGHT_CHANNEL
from gputree.core.types import KEY

NO_LINK = -1


class Link(Record):
    before: int
    row: Int32
    slot: Int32


class VaryingScratch(Struct):
    # For each LINE_BYTES columns: how many of the node's rows are compared, and a bit for those that differ.
    n_compared: Ints
    differences: Keys
    # A node's entries, each linked to the one before it of the same feature.
    links: Link
    n_links: Int32s  # per feature; all zero between nodes
    last_links: Ints
    linked_features: Ints

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        layout = growth.layout
        n_lines = layout.n_byte_columns // LINE_BYTES + 1
        per_feature = dict.fromkeys(["n_links", "last_links", "linked_features"], growth.n_features + 1)
        return cls.scratch(
            n_compared=n_lines,
            differences=n_lines,
            links=Link.empty(layout.list_starts[-1]),
            **per_feature,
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
        _compare_rows(scratch, sample, node, line, bit)
    return scratch.differences[line] & bit != 0


@routine
def _compare_rows(scratch: VaryingScratch, sample: Sample, node: Node, line: int, wanted: Key) -> None:
    """Until rows have differed from the first in each of the line's wanted columns."""
    cells, rows = at(sample.cells, line * LINE_BYTES), at(sample.rows, node.start)
    first = load(at(cells, np.int64(rows[0]) * sample.row_bytes), LINE_BYTES)
    position, differences, n_rows = scratch.n_compared[line], scratch.differences[line], node.count
    while position < n_rows and wanted & ~differences:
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
    """For a feature without a column of its own. If it varies, its entries are kept for the search."""
    first = entries.n_kept[0]
    n_entries, codes = list_entries(growth, entries, node, feature, first), at(entries.codes, first)
    if n_entries == node.count:
        entry = 1
        while entry < n_entries and codes[entry] == codes[0]:
            entry += 1
        n_entries = n_entries if entry < n_entries else 0
    keep_entries(entries, feature, n_entries)
    return n_entries > 0


@routine
def list_varying(growth: Growth, scratch: VaryingScratch, node: Node, features: Ints) -> int:
    """List all that vary in a node of a packed table, in any order, and return their number."""
    table, layout, rows = growth.table, growth.layout, at(growth.table.rows, node.start)
    n_listed = n_links = n_linked = 0
    for first in range(0, layout.n_byte_columns, LINE_BYTES):
        line, columns = first // LINE_BYTES, _lowest_bits(layout.n_byte_columns - first)
        _compare_rows(scratch, table, node, line, columns)
        columns &= scratch.differences[line]
        own = columns & _lowest_bits(layout.n_own_columns - first)
        shared = columns ^ own
        while own:
            features[n_listed] = layout.members[first + lowest_bit(own)]
            n_listed += 1
            own &= own - KEY(1)
        for position in range(node.count if shared else 0):
            cells = at(table.cells, np.int64(rows[position]) * table.row_bytes + first)
            filled = mask_bits(load(cells, LINE_BYTES) != 0) & shared
            while filled:
                slot = layout.slot_starts[first + lowest_bit(filled)] + cells[lowest_bit(filled)]
                n_linked = _link(growth, scratch, n_links, n_linked, rows[position], slot)
                n_links += 1
                filled &= filled - KEY(1)
    for band in range(layout.n_byte_columns, layout.n_columns):
        starts, first_slot = band_starts(layout, band, table.n_rows), layout.slot_starts[band]
        for position in range(node.count):
            row = np.int64(rows[position])
            for entry in range(starts[row], starts[row + 1]):
                n_linked = _link(growth, scratch, n_links, n_linked, row, first_slot + layout.entries[entry])
                n_links += 1

    for index in range(n_linked):
        feature = scratch.linked_features[index]
        features[n_listed] = feature
        n_listed += scratch.n_links[feature] < node.count or _has_two_slots(scratch, feature)
        scratch.n_links[feature] = 0
    return n_listed


@inline
def _lowest_bits(count: int) -> Key:
    return ~KEY(0) if count >= LINE_BYTES else (KEY(1) << KEY(max(count, 0))) - KEY(1)


@inline
def _link(growth: Growth, scratch: VaryingScratch, index: int, n_linked: int, row: int, slot: int) -> int:
    """Returns the new number of features that have links."""
    feature, link = growth.layout.slot_features[slot], scratch.links[index]
    is_first = scratch.n_links[feature] == 0
    link.before = NO_LINK if is_first else scratch.last_links[feature]
    link.row, link.slot = row, slot
    scratch.last_links[feature] = index
    scratch.n_links[feature] += 1
    scratch.linked_features[n_linked] = feature
    return n_linked + is_first


@inline
def _has_two_slots(scratch: VaryingScratch, feature: int) -> bool:
    index = scratch.last_links[feature]
    slot = scratch.links[index].slot
    while index != NO_LINK and scratch.links[index].slot == slot:
        index = scratch.links[index].before
    return index != NO_LINK


@inline
def keep_linked_entries(growth: Growth, scratch: VaryingScratch, entries: EntryScratch, feature: int) -> None:
    """Of a feature that `list_varying` has listed, for the search."""
    place, index, end = growth.layout.places[feature], scratch.last_links[feature], entries.n_kept[0]
    first_slot = growth.layout.slot_starts[place.column] + place.first_slot
    while index != NO_LINK:
        link = scratch.links[index]
        entries.rows[end], entries.codes[end] = link.row, link.slot - first_slot
        index, end = link.before, end + 1
    keep_entries(entries, feature, end - entries.n_kept[0])
