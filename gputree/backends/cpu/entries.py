"""Count a table whose cells are nearly all in bin 0 by its other cells alone. Bin 0 gets the rest.

Columns are taken in bands whose sums stay in cache. A band lists its entries row by row.
"""

import numpy as np

from gputree.backends.cpu.binned_table import BinnedTable
from gputree.backends.cpu.intrinsics import Pointer, at
from gputree.backends.cpu.jit import inline
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.state import NO_NODE, CountTask, Growth, Sample, Scratch, tree_start
from gputree.backends.cpu.tuning import Tuning
from gputree.core.records import NO_BUFFER, VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.threads import map_on_threads
from gputree.core.types import Array
from gputree.data.table import spans

# An entry is its column within the band, times 256, plus its bin.
BAND_COLUMNS = 256
SAMPLED_ROWS = 1024
# Visiting an entry takes as long as subtracting so many sums in a row.
SUMS_PER_ENTRY = 30


def with_entries(table: BinnedTable, tuning: Tuning, n_threads: int) -> BinnedTable:
    """If the table is wide and sparse enough."""
    cells = table.rows[:, : table.n_features]
    if len(table.entry_starts) or table.n_features < tuning.min_entry_columns:
        return table
    sample = cells[:: len(cells) // SAMPLED_ROWS + 1]
    if np.count_nonzero(sample) > tuning.max_entry_share * sample.size:
        return table

    def list_band(band: slice) -> tuple[Array, Array]:
        rows, columns = np.divmod(np.flatnonzero(cells[:, band] != 0), band.stop - band.start)
        entries = (columns << 8 | cells[rows, band.start + columns]).astype(np.uint16)
        return entries, np.bincount(rows, minlength=len(cells))

    bands = map_on_threads(list_band, spans(table.n_features, BAND_COLUMNS), n_threads)
    entries, counts = map(np.concatenate, zip(*bands, strict=True))
    return table._replace(entries=entries, entry_starts=np.append(0, np.cumsum(counts)))


@routine
def count_entries(growth: Growth, scratch: Scratch, sample: Sample, task: CountTask) -> None:
    """As `count_columns`, for whole bands of a whole node of boosting."""
    node, histograms = growth.nodes[task.node], growth.histograms
    heirs_buffer = NO_BUFFER if node.heir == NO_NODE else growth.nodes[node.heir].buffer
    for first in range(task.first_column, task.end_column, BAND_COLUMNS):
        end = min(first + BAND_COLUMNS, task.end_column)
        start, stop = growth.offsets[first] * growth.width, growth.offsets[end] * growth.width
        own, n_entries = at(histograms.sums, node.buffer * histograms.n_entries), 0
        if node.buffer != NO_BUFFER:
            for place in range(start, stop):
                own[place] = 0
            n_entries = _add_band(growth, scratch, sample, task, first, node.buffer, 1)
        if heirs_buffer == NO_BUFFER:
            continue
        if n_entries * SUMS_PER_ENTRY > stop - start:
            heirs = at(histograms.sums, heirs_buffer * histograms.n_entries)
            for place in range(start, stop):
                heirs[place] -= own[place]
        else:
            _add_band(growth, scratch, sample, task, first, heirs_buffer, -1)


@routine
def _add_band(
    growth: Growth, scratch: Scratch, sample: Sample, task: CountTask, first: int, buffer: int, sign: int
) -> int:
    """Returns the number of entries."""
    table, own, width = growth.table, tree_start(sample, task.start), growth.width
    sums, offsets = (
        at(growth.histograms.sums, buffer * growth.histograms.n_entries),
        at(growth.offsets, first),
    )
    starts, taken = at(table.entry_starts, first // BAND_COLUMNS * table.n_rows), scratch.small_sums
    all_weight = all_value = n_entries = 0
    for place in range(task.start, task.start + task.count):
        row = np.int64(sample.rows[place])
        weight = sign * (sample.weights[own + row * sample.row_step] if growth.weighted else 1)
        value = sign * sample.values[own + row * sample.row_step]
        all_weight += weight
        all_value += value
        row = np.int64(sample.table_rows[row]) if sample.is_compact else row
        n_entries += starts[row + 1] - starts[row]
        for index in range(starts[row], starts[row + 1]):
            column, bin_ = int(table.entries[index]) >> 8, int(table.entries[index]) & 0xFF
            slot, n_slots = at(sums, offsets[column] * width + bin_), offsets[column + 1] - offsets[column]
            _add(growth, slot, n_slots, weight, value, sign)
            _add(growth, at(taken, column * width), 1, weight, value, sign)
    for column in range(min(BAND_COLUMNS, growth.n_features - first)):
        slot, n_slots = at(sums, offsets[column] * width), offsets[column + 1] - offsets[column]
        _add(growth, slot, n_slots, all_weight, all_value, sign * task.count)
        for channel in range(width):
            slot[channel * n_slots] -= taken[column * width + channel]
            taken[column * width + channel] = 0
    return n_entries


@inline
def _add(growth: Growth, slot: Pointer, channel_step: int, weight: int, value: int, count: int) -> None:
    slot[WEIGHT_CHANNEL * channel_step] += weight
    slot[VALUE_CHANNEL * channel_step] += value
    if growth.weighted:
        slot[(growth.width - 1) * channel_step] += count
