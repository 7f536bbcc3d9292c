"""Stored histograms: count a node into its buffer, and take it from its sibling's."""

from gputree.backends.cpu.counting import count_rows, empty_column
from gputree.backends.cpu.draws import draw_features
from gputree.backends.cpu.entries import BAND_COLUMNS, count_entries
from gputree.backends.cpu.intrinsics import Pointer, at, exchange, load_shared, pause
from gputree.backends.cpu.jit import inline
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.state import NO_NODE, CountTask, Growth, Node, Sample, Scratch
from gputree.backends.cpu.structs import Ints, Struct
from gputree.core.records import NO_BUFFER


class Counting(Struct):
    growth: Growth
    tasks: CountTask
    first_position: int


@inline
def column_start(growth: Growth, buffer: int, column: int) -> int:
    return buffer * growth.histograms.n_entries + growth.histograms.slot_starts[column] * growth.width


@routine
def count_step(counting: Counting, scratch: Scratch, index: int) -> int:
    growth, task = counting.growth, counting.tasks[index]
    count_columns(growth, scratch, growth.table, task, counting.first_position)
    return task.count * (task.end_column - task.first_column)


@routine
def count_columns(
    growth: Growth, scratch: Scratch, sample: Sample, task: CountTask, first_position: int
) -> None:
    """A node that is counted in several pieces needs its buffer zero beforehand."""
    histograms, node = growth.histograms, growth.nodes[task.node]
    if histograms.counts_entries:
        count_entries(growth, scratch, sample, task)
        return
    totals, is_whole = at(growth.totals, task.node * growth.width), task.count == node.count
    features, end = at(scratch.order, first_position), task.end_column
    if histograms.counts_drawn:
        end = min(end, growth.n_features - first_position)
        first = first_position + task.first_column
        draw_features(node.key, first, first_position + end, growth.n_features, scratch.order)
    else:
        for column in range(task.first_column, end):
            features[column] = column

    for first in range(task.first_column, end, histograms.tile_columns):
        n_columns = min(histograms.tile_columns, end - first)
        count_rows(growth, scratch, sample, task.start, task.count, at(features, first), n_columns)
        for column in range(first, first + n_columns):
            n_slots = growth.offsets[features[column] + 1] - growth.offsets[features[column]]
            counts, sums = scratch.column_counts, scratch.column_sums
            if is_whole and node.buffer != NO_BUFFER:
                start = column_start(growth, node.buffer, column)
                counts, sums = at(histograms.counts, start), at(histograms.sums, start)
            empty_column(growth, scratch, column - first, n_slots, task.count, totals, counts, sums)
            for sign in (1, -1):
                buffer = _buffer_to_change(growth, node, sign, is_whole)
                if buffer == NO_BUFFER:
                    continue
                lock, start = at(histograms.locks, buffer), column_start(growth, buffer, column)
                while not is_whole and (load_shared(lock) or exchange(lock, 1)):
                    pause()
                if growth.is_plain:
                    _add_channels(growth, totals, at(histograms.counts, start), counts, n_slots, sign)
                else:
                    _add_channels(growth, totals, at(histograms.sums, start), sums, n_slots, sign)
                if not is_whole:
                    exchange(lock, 0)


@inline
def _buffer_to_change(growth: Growth, node: Node, sign: int, is_whole: bool) -> int:
    if sign > 0:
        return NO_BUFFER if is_whole else node.buffer
    return NO_BUFFER if node.heir == NO_NODE else growth.nodes[node.heir].buffer


@inline
def _add_channels(
    growth: Growth, totals: Ints, destination: Pointer, source: Pointer, n_slots: int, sign: int
) -> None:
    flip = -1 if sign < 0 else 0  # vectors of int64 have no quick product
    for channel in range(growth.width):
        if totals[channel] or not growth.n_classes:
            for slot in range(channel * n_slots, (channel + 1) * n_slots):
                destination[slot] += (source[slot] ^ flip) - flip


@routine
def list_count_tasks(
    growth: Growth, nodes: Ints, n_nodes: int, task_cells: int, most_rows: int, tasks: CountTask
) -> int:
    """Cut nodes into tasks of about so many cells, clear the buffers that need it, and return the number.

    Columns are shared out before rows, since pieces of rows must be added up afterwards.
    """
    histograms, n_tasks = growth.histograms, 0
    n_columns = histograms.n_columns
    for index in range(n_nodes):
        node = growth.nodes[nodes[index]]
        task_columns = histograms.tile_columns if node.count * n_columns > task_cells else n_columns
        task_rows = min(max(task_cells // min(task_columns, n_columns), 1), most_rows)
        n_pieces = max(-(-node.count // task_rows), 1)
        if histograms.counts_entries:
            task_columns, n_pieces = BAND_COLUMNS, 1
        if n_pieces > 1 and node.buffer != NO_BUFFER:
            n_words = histograms.n_entries if growth.is_plain else 2 * histograms.n_entries
            words = at(histograms.counts, node.buffer * n_words)
            for word in range(n_words):
                words[word] = 0
        for piece in range(n_pieces):
            first, end = piece * node.count // n_pieces, (piece + 1) * node.count // n_pieces
            for column in range(0, n_columns, task_columns):
                task = tasks[n_tasks]
                task.node, task.start, task.count = nodes[index], node.start + first, end - first
                task.first_column, task.end_column = column, min(column + task_columns, n_columns)
                n_tasks += 1
    return n_tasks
