"""Count rows into stored histograms, and subtract for siblings.

A task takes a piece of a node's rows and a tile of features whose slots stay in cache. It counts
straight into the buffer when it has the whole node, else into scratch space that it then adds.
"""

from typing import NamedTuple

import numpy as np

from gputree.backends.cpu.intrinsics import LINE_BYTES, Pointer, at, fetch_add, prefetch
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.cpu.state import PREFETCH_ROWS, TrainingData, tree_start
from gputree.backends.row_ranges import PIECE_COUNT, PIECE_OWNER, PIECE_START
from gputree.core.hashing import drawn_feature
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL, HistogramJobs
from gputree.core.types import KEY, Array

# An item is a piece, followed by a range of the histogram's columns: features, or positions of drawn ones.
ITEM_FIRST_COLUMN, ITEM_END_COLUMN = PIECE_OWNER + 1, PIECE_OWNER + 2


@inline
def histogram_steps(data: TrainingData, n_slots: int) -> tuple[int, int]:
    """The distances between slots and between channels.

    Each class has its own run of slots, so that absent classes cost nothing. A regression row adds
    to every channel, so there they share a cache line.
    """
    return (1, n_slots) if data.n_classes else (data.width, 1)


class CountScratch(NamedTuple):
    tile: Array
    features: Array  # a tile's drawn features,
    cells: Array  # and one row's cells of them


@kernel
def count_items(
    data: TrainingData,
    items: Array,
    jobs: HistogramJobs,
    is_divided: Array,
    first_position: int,
    histograms: Array,
    scratch: CountScratch,
) -> None:
    """The buffers of divided nodes must be zero beforehand."""
    slot_step, channel_step = histogram_steps(data, data.slot_starts[-1])
    for item in range(len(items)):
        job, first, end = (
            items[item, PIECE_OWNER],
            items[item, ITEM_FIRST_COLUMN],
            items[item, ITEM_END_COLUMN],
        )
        first_slot = data.slot_starts[first]
        n_slots = data.slot_starts[end] - first_slot
        stored = at(histograms, jobs.buffer[job] * histograms.shape[1] + first_slot * slot_step)
        tile, tile_step = stored, channel_step
        if is_divided[job]:
            tile, tile_step = at(scratch.tile, 0), histogram_steps(data, n_slots)[1]
        n_runs, run_length = (data.width, n_slots) if data.n_classes else (1, n_slots * data.width)

        for run in range(n_runs):
            sums = at(tile, run * tile_step)
            for index in range(run_length):
                sums[index] = 0
        if data.counts_drawn:
            end = min(end, data.n_features - first_position)
            for column in range(first, end):
                position = KEY(first_position + column)
                scratch.features[column - first] = drawn_feature(
                    jobs.key[job], position, KEY(data.n_features)
                )
        piece = at(items, item * items.shape[1])
        _add_rows(data, piece, first, end - first, scratch, at(tile, -first_slot * slot_step), tile_step)
        if is_divided[job]:
            for run in range(n_runs):
                for index in range(run_length):
                    if tile[run * tile_step + index]:
                        fetch_add(at(stored, run * channel_step + index), tile[run * tile_step + index])


@inline
def _add_rows(
    data: TrainingData,
    piece: Pointer,
    first_column: int,
    n_columns: int,
    scratch: CountScratch,
    histogram: Pointer,
    channel_step: int,
) -> None:
    rows, own = at(data.rows, piece[PIECE_START]), tree_start(data, piece[PIECE_START])
    binned, offsets = (
        at(data.binned, 0 if data.counts_drawn else first_column),
        at(data.slot_starts, first_column),
    )
    labels, weights, values = at(data.labels, 0), at(data.weights, own), at(data.values, own)
    features, drawn_cells = at(scratch.features, 0), at(scratch.cells, 0)
    row_bytes, width = data.n_features, data.width
    last_byte = min(row_bytes if data.counts_drawn else n_columns, LINE_BYTES) - 1
    counts = at(histogram, (width - 1) * channel_step)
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
            prefetch(at(weights, coming))
            weight = weights[row]
        if data.n_classes:
            prefetch(at(labels, coming))
            sums = at(histogram, labels[row] * channel_step)
            if data.weighted:
                for column in range(n_columns):
                    slot = offsets[column] + cells[column]
                    sums[slot] += weight
                    counts[slot] += 1
            else:
                _count_cells(sums, offsets, cells, n_columns)
        else:
            prefetch(at(values, coming))
            value = values[row]
            for column in range(n_columns):
                sums = at(histogram, (offsets[column] + cells[column]) * width)
                sums[WEIGHT_CHANNEL] += weight
                sums[VALUE_CHANNEL] += value
                if data.weighted:
                    sums[width - 1] += 1


@inline
def _count_cells(sums: Pointer, offsets: Pointer, cells: Pointer, n_features: int) -> None:
    for feature in range(n_features):
        sums[offsets[feature] + cells[feature]] += 1


@kernel
def subtract(histograms: Array, parent_buffers: Array, child_buffers: Array) -> None:
    size = histograms.shape[1]
    for job in range(len(parent_buffers)):
        parent, child = at(histograms, parent_buffers[job] * size), at(histograms, child_buffers[job] * size)
        for index in range(size):
            parent[index] -= child[index]
