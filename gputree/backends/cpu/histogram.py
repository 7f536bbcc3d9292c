"""Count rows into stored histograms, and subtract for siblings.

A task takes a piece of a node's rows and a tile of columns whose slots stay in cache. It counts into
scratch space, and then writes that to the node's buffer or, if it has only part of the node, adds it.

Where weights leave room, a row's count rides in the low bits of its weight, so that a cell costs one
addition.
"""

from typing import NamedTuple, Self

import numpy as np

from gputree.backends.cpu.draws import DRAW_LANES, draw_features
from gputree.backends.cpu.intrinsics import LINE_BYTES, Pointer, add_pair, at, copy_bytes, fetch_add, prefetch
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.cpu.state import PREFETCH_ROWS, TrainingData, tree_start
from gputree.backends.row_ranges import PIECE_COUNT, PIECE_OWNER, PIECE_START
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL, HistogramJobs
from gputree.core.types import BIN, BYTE_VALUES, Array

# An item is a piece, followed by a range of the histogram's columns: features, or positions of drawn ones.
ITEM_FIRST_COLUMN, ITEM_END_COLUMN = PIECE_OWNER + 1, PIECE_OWNER + 2
# Shorter pieces than this allows would not pay for emptying their tiles.
MIN_COUNT_BITS = 14
# In a regression tile, each column has this many pairs. A fixed step spares a load per cell, and the
# excess keeps the columns' first bins out of each other's cache sets.
COLUMN_PAIRS = BYTE_VALUES + 4
# The same excess after each drawn column of a class tile.
SPARE_SLOTS = 8
# A regression tile of more slots overflows the first-level cache. Rows that lie close together are then
# copied a block at a time, and counted into a few columns at a time. Others wait for memory either way.
MAX_CACHED_SLOTS, MAX_CLOSE_GAP = 3072, 7
BLOCK_ROWS, GROUP_COLUMNS, COPY_BYTES = 2048, 4, 32


def count_bits(weight_bits: int) -> int:
    """The low bits for a count that leave room for the sum of so many weights, or 0 if they are too few."""
    spare = (63 - weight_bits) // 2
    return spare if spare >= MIN_COUNT_BITS else 0


class CountScratch(NamedTuple):
    tile: Array  # all zero between items; (channels, slots), or for regression pairs and then counts
    features: Array  # the tile's drawn features,
    cells: Array  # and one row's cells of them; or a block's cells,
    pairs: Array  # and its weights and values

    @classmethod
    def allocate(cls, data: TrainingData, tiles: Array, histogram_type: np.dtype) -> Self:
        n_columns, n_slots = int(np.diff(tiles).max()), int(np.diff(data.slot_starts[tiles]).max())
        n_entries = data.width * (n_slots if data.n_classes else n_columns * COLUMN_PAIRS)
        return cls(
            np.zeros(n_entries, histogram_type),
            np.empty(n_columns + DRAW_LANES, np.int64),
            np.empty(BLOCK_ROWS * n_columns + COPY_BYTES, BIN),
            np.empty(2 * BLOCK_ROWS, np.int64),
        )


@inline
def histogram_steps(data: TrainingData) -> tuple[int, int]:
    """The distances between a stored histogram's slots and between its channels.

    Each class has its own run of slots, so that absent classes cost nothing.
    """
    return (1, data.slot_starts[-1]) if data.n_classes else (data.width, 1)


@kernel
def count_rows(
    data: TrainingData,
    items: Array,
    jobs: HistogramJobs,
    is_divided: Array,
    first_position: int,
    count_bits: int,
    histograms: Array,
    scratch: CountScratch,
) -> None:
    """The buffers of divided nodes must be zero beforehand."""
    for index in range(len(items)):
        item = at(items, index * items.shape[1])
        job, first, end = item[PIECE_OWNER], item[ITEM_FIRST_COLUMN], item[ITEM_END_COLUMN]
        if data.counts_drawn:
            end = max(min(end, data.n_features - first_position), first)
            for column in range(first, end, DRAW_LANES):
                features = at(scratch.features, column - first)
                draw_features(jobs.key[job], first_position + column, data.n_features, features)
        first_slot, tile_slots = data.slot_starts[first], data.slot_starts[end] - data.slot_starts[first]
        if tile_slots > MAX_CACHED_SLOTS and _suits_blocks(data, item, count_bits):
            _add_blocks(data, item, first, end - first, count_bits, scratch)
        else:
            _add_rows(data, item, first, end - first, count_bits, scratch)
        stored, tile = at(histograms, jobs.buffer[job] * histograms.shape[1]), at(scratch.tile, 0)
        for column in range(first, end):
            feature = scratch.features[column - first] if data.counts_drawn else column
            start, n_slots = data.slot_starts[column], data.offsets[feature + 1] - data.offsets[feature]
            if data.n_classes:
                own = at(tile, start - first_slot)
                _empty_classes(data, own, tile_slots, n_slots, count_bits, at(stored, start), is_divided[job])
            else:
                own = at(tile, 2 * (column - first) * COLUMN_PAIRS)
                counts = at(tile, (2 * (end - first) + column - first) * COLUMN_PAIRS)
                _empty_pairs(
                    data, own, counts, n_slots, count_bits, at(stored, start * data.width), is_divided[job]
                )


@inline
def _add_rows(
    data: TrainingData,
    piece: Pointer,
    first_column: int,
    n_columns: int,
    count_bits: int,
    scratch: CountScratch,
) -> None:
    rows, own = at(data.rows, piece[PIECE_START]), tree_start(data, piece[PIECE_START])
    binned, offsets = (
        at(data.binned, 0 if data.counts_drawn else first_column),
        at(data.slot_starts, first_column),
    )
    labels, weights, values = at(data.labels, 0), at(data.weights, own), at(data.values, own)
    features, drawn_cells, tile = at(scratch.features, 0), at(scratch.cells, 0), at(scratch.tile, 0)
    row_bytes, row_step, n_slots = data.row_bytes, data.row_step, offsets[n_columns] - offsets[0]
    last_byte = min(row_bytes if data.counts_drawn else n_columns, LINE_BYTES) - 1
    by_slot, counts_apart = at(tile, -offsets[0]), data.weighted and not count_bits
    for position in range(piece[PIECE_COUNT]):
        coming = np.int64(rows[position + PREFETCH_ROWS])
        prefetch(at(binned, coming * row_bytes))
        prefetch(at(binned, coming * row_bytes + last_byte))
        row = np.int64(rows[position])
        cells = at(binned, row * row_bytes)
        if data.counts_drawn:
            for column in range(n_columns):
                drawn_cells[column] = cells[features[column]]
            cells = drawn_cells
        weight = 1
        if data.weighted:
            prefetch(at(weights, coming * row_step))
            weight = (weights[row * row_step] << count_bits) + (count_bits > 0)
        if data.n_classes:
            prefetch(at(labels, coming))
            _add_cells(at(by_slot, labels[row] * n_slots), offsets, cells, n_columns, weight)
            if counts_apart:
                _add_cells(at(by_slot, data.n_classes * n_slots), offsets, cells, n_columns, 1)
        else:
            prefetch(at(values, coming * row_step))
            value = values[row * row_step]
            for column in range(n_columns):
                add_pair(at(tile, 2 * (column * COLUMN_PAIRS + cells[column])), weight, value)
            for column in range(n_columns * counts_apart):
                tile[(2 * n_columns + column) * COLUMN_PAIRS + cells[column]] += 1


@inline
def _suits_blocks(data: TrainingData, piece: Pointer, count_bits: int) -> bool:
    if data.n_classes or data.counts_drawn or (data.weighted and not count_bits):
        return False
    rows, n_probed = at(data.rows, piece[PIECE_START]), BLOCK_ROWS // 8
    return piece[PIECE_COUNT] > BLOCK_ROWS and 0 < rows[n_probed] - rows[0] < MAX_CLOSE_GAP * n_probed


@inline
def _add_blocks(
    data: TrainingData,
    piece: Pointer,
    first_column: int,
    n_columns: int,
    count_bits: int,
    scratch: CountScratch,
) -> None:
    own, row_bytes, row_step = tree_start(data, piece[PIECE_START]), data.row_bytes, data.row_step
    binned, weights, values = at(data.binned, first_column), at(data.weights, own), at(data.values, own)
    cells, pairs, tile = at(scratch.cells, 0), at(scratch.pairs, 0), at(scratch.tile, 0)
    for first in range(0, piece[PIECE_COUNT], BLOCK_ROWS):
        rows, n_rows = at(data.rows, piece[PIECE_START] + first), min(BLOCK_ROWS, piece[PIECE_COUNT] - first)
        for position in range(n_rows):
            coming, row = np.int64(rows[position + 2 * PREFETCH_ROWS]), np.int64(rows[position])
            prefetch(at(binned, coming * row_bytes))
            prefetch(at(binned, coming * row_bytes + n_columns - 1))
            prefetch(at(values, coming * row_step))
            for column in range(0, n_columns, COPY_BYTES):
                copy_bytes(
                    at(cells, position * n_columns + column), at(binned, row * row_bytes + column), COPY_BYTES
                )
            weight = (weights[row * row_step] << count_bits) + 1 if data.weighted else 1
            value = values[row * row_step]
            pairs[2 * position], pairs[2 * position + 1] = weight, value
            # The columns that fill no group, or else one group, are counted while the next rows arrive.
            for column in range((n_columns - 1) % GROUP_COLUMNS + 1):
                add_pair(
                    at(tile, 2 * (column * COLUMN_PAIRS + binned[row * row_bytes + column])), weight, value
                )
        for group in range((n_columns - 1) % GROUP_COLUMNS + 1, n_columns, GROUP_COLUMNS):
            sums = at(tile, 2 * group * COLUMN_PAIRS)
            for position in range(n_rows):
                bins, weight, value = (
                    at(cells, position * n_columns + group),
                    pairs[2 * position],
                    pairs[2 * position + 1],
                )
                for column in range(GROUP_COLUMNS):
                    add_pair(at(sums, 2 * (column * COLUMN_PAIRS + bins[column])), weight, value)


@inline
def _add_cells(sums: Pointer, offsets: Pointer, cells: Pointer, n_columns: int, amount: int) -> None:
    for column in range(n_columns):
        sums[offsets[column] + cells[column]] += amount


@inline
def _empty_classes(
    data: TrainingData,
    tile: Pointer,
    tile_slots: int,
    n_slots: int,
    count_bits: int,
    stored: Pointer,
    is_shared: bool,
) -> None:
    counts, count_mask = at(tile, data.n_classes * tile_slots), (1 << count_bits) - 1
    for channel in range(data.width):
        own, sums = at(tile, channel * tile_slots), at(stored, channel * data.slot_starts[-1])
        for slot in range(n_slots * (count_bits > 0 and channel < data.n_classes)):
            counts[slot] += own[slot] & count_mask
            own[slot] >>= count_bits
        if is_shared:
            for slot in range(n_slots):
                _hand_over(own[slot], at(sums, slot), True)
                own[slot] = 0
        else:
            for slot in range(n_slots):
                sums[slot], own[slot] = own[slot], 0


@inline
def _empty_pairs(
    data: TrainingData,
    pairs: Pointer,
    counts: Pointer,
    n_slots: int,
    count_bits: int,
    stored: Pointer,
    is_shared: bool,
) -> None:
    for slot in range(n_slots):
        sums, word = at(stored, slot * data.width), pairs[2 * slot]
        _hand_over(word >> count_bits, at(sums, WEIGHT_CHANNEL), is_shared)
        _hand_over(pairs[2 * slot + 1], at(sums, VALUE_CHANNEL), is_shared)
        pairs[2 * slot] = pairs[2 * slot + 1] = 0
        if data.weighted:
            _hand_over(counts[slot] + (word & ((1 << count_bits) - 1)), at(sums, data.width - 1), is_shared)
            counts[slot] = 0


@inline
def _hand_over(amount: int, destination: Pointer, is_shared: bool) -> None:
    if not is_shared:
        destination[0] = amount
    elif amount:
        fetch_add(destination, amount)


@kernel
def subtract(histograms: Array, parent_buffers: Array, child_buffers: Array) -> None:
    size = histograms.shape[1]
    for job in range(len(parent_buffers)):
        parent, child = at(histograms, parent_buffers[job] * size), at(histograms, child_buffers[job] * size)
        for index in range(size):
            parent[index] -= child[index]
