"""One feature of one node as running sums over its occupied bins, the form that the search scores.

A large node's come from its stored histogram. A small node's are counted from its rows in scratch
space, at a cost that does not depend on the empty bins. Both leave out absent classes.
"""

from typing import NamedTuple, Self

import numpy as np

from gputree.backends.cpu.draws import DRAW_LANES
from gputree.backends.cpu.intrinsics import (
    LINE_BYTES,
    Pointer,
    at,
    copy_bytes,
    lowest_bit,
    mark_differences,
    prefetch,
    take_marks,
)
from gputree.backends.cpu.jit import inline
from gputree.backends.cpu.state import PREFETCH_ROWS, TrainingData, tree_start
from gputree.core.records import MAX_EXHAUSTIVE_CATEGORIES, VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.types import BIN, BYTE_VALUES, SUM, Array

MAX_CUTS = max(BYTE_VALUES, 1 << (MAX_EXHAUSTIVE_CATEGORIES - 1))
STRIP_FEATURES = 16


class Scratch(NamedTuple):
    """One thread's working space."""

    channels: Array  # the node's channels that are in use
    channel_start: Array  # per class: where its bins begin in `histogram`
    drawn: Array  # its next features
    varies: Array  # per feature: nonzero if the small node's rows differ in it
    row_start: Array  # per row of the small node: its place in the binned table,
    row_channel: Array  # its class's place in `histogram`,
    row_weight: Array  # its weight
    row_value: Array  # and its value
    strip: Array  # (rows, STRIP_FEATURES): a copy of some of those rows' cells,
    strip_start: Array  # and each row's place in it
    histogram: Array  # (channels in use, 256); all zero between features
    marks: Array  # per bin: nonzero if occupied; all zero between features
    occupied: Array  # the occupied bins, in order
    running: Array  # (channels in use + 1, cuts + 1): what each cut sends left, and last the totals
    floats: Array  # (4, MAX_CUTS): scores, tie scores, and room to compute them
    per_bin: Array  # of a categorical feature: (channels in use, occupied bins), not running,
    ranks: Array  # and each occupied bin's place in the order that is cut
    feature_scores: Array  # (features, 2): each feature's best score and tie score,
    scored_features: Array  # and that feature and its column in the histogram

    @classmethod
    def allocate(cls, data: TrainingData, small_rows: int, histogram_type: np.dtype) -> Self:
        return cls(
            channels=np.empty(data.width, np.int64),
            channel_start=np.empty(data.width, np.int64),
            drawn=np.empty(DRAW_LANES, np.int64),
            varies=np.empty(data.row_bytes + LINE_BYTES, np.uint8),
            row_start=np.empty(small_rows, np.int64),
            row_channel=np.empty(small_rows, np.int64),
            row_weight=np.empty(small_rows, SUM),
            row_value=np.empty(small_rows, SUM),
            strip=np.empty(small_rows * STRIP_FEATURES, BIN),
            strip_start=np.arange(small_rows) * STRIP_FEATURES,
            histogram=np.zeros(data.width * BYTE_VALUES, histogram_type),
            marks=np.zeros(BYTE_VALUES, np.uint8),
            occupied=np.empty(BYTE_VALUES, np.int64),
            running=np.empty((data.width + 1) * MAX_CUTS, SUM),
            floats=np.zeros(4 * MAX_CUTS),
            per_bin=np.empty(data.width * BYTE_VALUES, SUM),
            ranks=np.empty(BYTE_VALUES, np.int64),
            feature_scores=np.empty(2 * data.n_features),
            scored_features=np.empty(2 * data.n_features, np.int64),
        )


@inline
def list_channels(data: TrainingData, totals: Pointer, scratch: Scratch) -> int:
    channels, channel_start = at(scratch.channels, 0), at(scratch.channel_start, 0)
    n_used = 0
    for channel in range(data.width):
        if totals[channel] or not data.n_classes:
            channels[n_used] = channel
            channel_start[channel] = n_used * BYTE_VALUES
            n_used += 1
    return n_used


@inline
def gather_rows(data: TrainingData, start: int, n_rows: int, scratch: Scratch) -> None:
    """Fetch what a small node's rows add, and find the features that are not constant in it."""
    binned, varies, row_bytes = at(data.binned, 0), at(scratch.varies, 0), data.row_bytes
    rows, own = at(data.rows, start), tree_start(data, start)
    for feature in range(row_bytes):
        varies[feature] = 0
    first_cells = at(binned, np.int64(rows[0]) * row_bytes)
    for position in range(n_rows):
        row, coming = np.int64(rows[position]), np.int64(rows[position + PREFETCH_ROWS])
        prefetch(at(binned, coming * row_bytes))
        prefetch(at(binned, coming * row_bytes + LINE_BYTES - 1))
        prefetch(at(data.labels, coming * (data.n_classes > 0)))
        prefetch(at(data.weights, (own + coming * data.row_step) * data.weighted))
        at(scratch.row_start, position)[0] = row * row_bytes
        for line in range(0, row_bytes, LINE_BYTES):
            mark_differences(at(varies, line), at(first_cells, line), at(binned, row * row_bytes + line))
    # A second loop, with nothing to wait for but its own loads.
    for position in range(n_rows):
        row = np.int64(rows[position])
        place = own + row * data.row_step
        at(scratch.row_weight, position)[0] = at(data.weights, place)[0] if data.weighted else 1
        if data.n_classes:
            at(scratch.row_channel, position)[0] = at(scratch.channel_start, at(data.labels, row)[0])[0]
        else:
            at(scratch.row_value, position)[0] = at(data.values, place)[0]


@inline
def copy_strip(data: TrainingData, first_feature: int, n_rows: int, scratch: Scratch) -> None:
    """Each wide row is on a page of its own. Side by side, its next cells cost half as much to read."""
    cells, row_start = at(data.binned, first_feature), at(scratch.row_start, 0)
    for position in range(n_rows):
        copy_bytes(
            at(scratch.strip, position * STRIP_FEATURES), at(cells, row_start[position]), STRIP_FEATURES
        )


@inline
def sums_from_rows(
    data: TrainingData, feature: int, in_strip: bool, n_rows: int, n_used: int, scratch: Scratch
) -> int:
    """Fill `occupied` and `running`, and return the number of occupied bins."""
    cells, row_start = at(data.binned, feature), at(scratch.row_start, 0)
    if in_strip:
        cells, row_start = at(scratch.strip, feature % STRIP_FEATURES), at(scratch.strip_start, 0)
    row_channel, row_weight, row_value = (
        at(scratch.row_channel, 0),
        at(scratch.row_weight, 0),
        at(scratch.row_value, 0),
    )
    histogram, marks, occupied = at(scratch.histogram, 0), at(scratch.marks, 0), at(scratch.occupied, 0)
    counts = at(histogram, (n_used - 1) * BYTE_VALUES)
    if data.n_classes and not data.weighted:
        for position in range(n_rows):
            bin_ = cells[row_start[position]]
            marks[bin_] = 1
            histogram[row_channel[position] + bin_] += 1
    else:
        for position in range(n_rows):
            bin_ = cells[row_start[position]]
            marks[bin_] = 1
            if data.n_classes:
                histogram[row_channel[position] + bin_] += row_weight[position]
            else:
                histogram[WEIGHT_CHANNEL * BYTE_VALUES + bin_] += row_weight[position]
                histogram[VALUE_CHANNEL * BYTE_VALUES + bin_] += row_value[position]
            if data.weighted:
                counts[bin_] += 1

    n_occupied = 0
    for first in range(0, at(data.offsets, feature)[1] - at(data.offsets, feature)[0], LINE_BYTES):
        bits = take_marks(at(marks, first))
        while bits:
            occupied[n_occupied] = first + lowest_bit(bits)
            n_occupied += 1
            bits &= bits - np.uint64(1)

    for used in range(n_used):
        sums, running = at(histogram, used * BYTE_VALUES), at(scratch.running, used * n_occupied)
        total = 0
        for index in range(n_occupied):
            bin_ = occupied[index]
            total += sums[bin_]
            sums[bin_] = 0
            running[index] = total
    return n_occupied


@inline
def sums_from_histogram(
    data: TrainingData,
    slots: Pointer,
    n_slots: int,
    slot_step: int,
    channel_step: int,
    n_used: int,
    scratch: Scratch,
) -> int:
    """Fill `occupied` and `running` from a feature's slots, and return the number of occupied bins."""
    channels, occupied, counts = at(scratch.channels, 0), at(scratch.occupied, 0), at(scratch.running, 0)
    if data.n_classes and not data.weighted:
        for bin_ in range(n_slots):
            counts[bin_] = 0
        for used in range(n_used):
            sums = at(slots, channels[used] * channel_step)
            for bin_ in range(n_slots):
                counts[bin_] += sums[bin_]
    else:
        sums = at(slots, (data.width - 1 if data.weighted else WEIGHT_CHANNEL) * channel_step)
        for bin_ in range(n_slots):
            counts[bin_] = sums[bin_ * slot_step]

    n_occupied = 0
    for bin_ in range(n_slots):
        occupied[n_occupied] = bin_
        n_occupied += counts[bin_] != 0

    for used in range(n_used):
        sums, running = at(slots, channels[used] * channel_step), at(scratch.running, used * n_occupied)
        total = 0
        for index in range(n_occupied):
            total += sums[occupied[index] * slot_step]
            running[index] = total
    return n_occupied
