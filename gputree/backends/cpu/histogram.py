"""Count rows into stored histograms, and subtract for siblings.

A task takes a piece of a node's rows and a tile of features whose slots stay in cache. It counts
straight into the buffer when it has the whole node, else into scratch space that it then adds.
"""

import numpy as np

from gputree.backends.cpu.intrinsics import LINE_BYTES, Pointer, at, fetch_add, prefetch
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.cpu.state import PREFETCH_ROWS, TrainingData
from gputree.backends.row_ranges import PIECE_COUNT, PIECE_OWNER, PIECE_START
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.types import Array

# An item is a piece, followed by a range of features.
ITEM_FIRST_FEATURE, ITEM_END_FEATURE = PIECE_OWNER + 1, PIECE_OWNER + 2


@inline
def histogram_steps(data: TrainingData, n_slots: int) -> tuple[int, int]:
    """The distances between slots and between channels.

    Each class has its own run of slots, so that absent classes cost nothing. A regression row adds
    to every channel, so there they share a cache line.
    """
    return (1, n_slots) if data.n_classes else (data.width, 1)


@kernel
def count_items(
    data: TrainingData, items: Array, buffers: Array, is_divided: Array, histograms: Array, scratch: Array
) -> None:
    """The buffers of divided nodes must be zero beforehand."""
    slot_step, channel_step = histogram_steps(data, data.offsets[data.n_features])
    for item in range(len(items)):
        job = items[item, PIECE_OWNER]
        first_feature, end_feature = items[item, ITEM_FIRST_FEATURE], items[item, ITEM_END_FEATURE]
        first_slot = data.offsets[first_feature]
        n_slots = data.offsets[end_feature] - first_slot
        stored = at(histograms, buffers[job] * histograms.shape[1] + first_slot * slot_step)
        tile, tile_step = stored, channel_step
        if is_divided[job]:
            tile, tile_step = at(scratch, 0), histogram_steps(data, n_slots)[1]
        n_runs, run_length = (data.width, n_slots) if data.n_classes else (1, n_slots * data.width)

        for run in range(n_runs):
            sums = at(tile, run * tile_step)
            for index in range(run_length):
                sums[index] = 0
        rows, n_rows = at(data.rows, items[item, PIECE_START]), items[item, PIECE_COUNT]
        _add_rows(
            data, rows, n_rows, first_feature, end_feature, at(tile, -first_slot * slot_step), tile_step
        )
        if is_divided[job]:
            for run in range(n_runs):
                for index in range(run_length):
                    if tile[run * tile_step + index]:
                        fetch_add(at(stored, run * channel_step + index), tile[run * tile_step + index])


@inline
def _add_rows(
    data: TrainingData,
    rows: Pointer,
    n_rows: int,
    first_feature: int,
    end_feature: int,
    histogram: Pointer,
    channel_step: int,
) -> None:
    binned, offsets = at(data.binned, first_feature), at(data.offsets, first_feature)
    labels, weights, values = at(data.labels, 0), at(data.weights, 0), at(data.values, 0)
    n_features, row_bytes, width = end_feature - first_feature, data.n_features, data.width
    counts = at(histogram, (width - 1) * channel_step)
    for position in range(n_rows):
        coming = np.int64(rows[position + PREFETCH_ROWS])
        prefetch(at(binned, coming * row_bytes))
        prefetch(at(binned, coming * row_bytes + min(n_features, LINE_BYTES) - 1))
        row = np.int64(rows[position])
        cells = at(binned, row * row_bytes)
        weight = 1
        if data.weighted:
            prefetch(at(weights, coming))
            weight = weights[row]
        if data.n_classes:
            prefetch(at(labels, coming))
            sums = at(histogram, labels[row] * channel_step)
            if data.weighted:
                for feature in range(n_features):
                    slot = offsets[feature] + cells[feature]
                    sums[slot] += weight
                    counts[slot] += 1
            else:
                _count_cells(sums, offsets, cells, n_features)
        else:
            prefetch(at(values, coming))
            value = values[row]
            for feature in range(n_features):
                sums = at(histogram, (offsets[feature] + cells[feature]) * width)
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
