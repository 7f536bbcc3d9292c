"""The threaded back end: it cuts each stage into tasks of even cost and deals them out."""

import threading
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from gputree.backends.cpu import binning, histogram, partition, predict, split, tuning
from gputree.backends.cpu.intrinsics import LINE_BYTES
from gputree.backends.cpu.leaves import piece_moments, piece_ranges
from gputree.backends.cpu.running_sums import Scratch
from gputree.backends.cpu.state import TrainingData
from gputree.backends.numpy.binning import cut_columns
from gputree.backends.protocol import CutRule, HistogramRoom, Misses
from gputree.backends.row_ranges import (
    MOVE_FIRST_CHILD,
    MOVE_N_CHILDREN,
    NODE_COUNT,
    PIECE_COUNT,
    PIECE_OWNER,
    RowRanges,
    move_table,
)
from gputree.backends.sizing import histogram_room, tile_bounds
from gputree.core.criteria import xlog2x_table
from gputree.core.records import NO_BUFFER, Frontier, HistogramJobs, LeafScales, Moves, SearchRules, Splits
from gputree.core.targets import Targets
from gputree.core.threads import map_on_threads
from gputree.core.types import BIN, BYTE_VALUES, ROW, SUM, Array
from gputree.data.cuts import Bins, ColumnCuts
from gputree.data.table import Table
from gputree.model.tree import Tree

# Visiting a row for one byte or target costs about as much as counting this many cells.
ROW_VISIT_CELLS = 6


class CpuBackend:
    def __init__(self, n_threads: int) -> None:
        self._n_threads = n_threads
        self._tuning = tuning.TUNING

    def start_binning(self, n_rows: int, n_features: int) -> Array:
        self._padded = np.zeros(n_rows * n_features + LINE_BYTES, BIN)
        self._binned = self._padded[:-LINE_BYTES].reshape(n_rows, n_features)
        return binning.sampled_rows(n_rows)

    def cut_columns(self, sample: Table, rule: CutRule) -> list[ColumnCuts]:
        return cut_columns(sample, rule, binning.gather_columns, self._n_threads)

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        return binning.bin_columns(table, bins, features, self._binned, self._n_threads)

    def start_tree(self, bins: Bins, targets: Targets, rules: SearchRules) -> HistogramRoom:
        (n_rows, n_features), channels, tune = self._binned.shape, targets.channels, self._tuning
        self._bins, self._targets, self._rules = bins, targets, rules
        self._ranges = RowRanges(n_rows)
        rows = np.arange(2 * n_rows + partition.LOOK_AHEAD_ROWS, dtype=ROW)
        rows[n_rows:] = 0
        exact = targets.exact.view()
        exact.flags.writeable = False  # or read-only targets would compile the kernels again
        self._data = TrainingData(
            self._padded,
            n_features,
            bins.offsets,
            rows,
            targets.labels,
            targets.weights,
            targets.values,
            exact,
            channels.n_classes,
            channels.weighted,
            channels.width,
        )

        n_entries, entry_bytes = int(bins.offsets[-1]) * channels.width, channels.histogram_type.itemsize
        budget = max(tune.histogram_budget_bytes, int(tune.histogram_budget_share * self._binned.size))
        small_rows = min(int(tune.small_cells_per_entry * n_entries / n_features), n_rows)
        self._room = histogram_room(budget, n_entries * entry_bytes, n_rows, small_rows)
        self._histograms = np.empty((self._room.n_buffers, n_entries), channels.histogram_type)
        tile_slots = tune.tile_bytes // (channels.width * entry_bytes)
        bounds = tile_bounds(bins.offsets, tile_slots, tune.min_tile_features, n_features)
        self._tiles = np.column_stack([bounds[:-1], bounds[1:]])
        self._tile_entries = int(np.diff(bins.offsets[bounds]).max()) * channels.width
        self._per_thread = threading.local()
        return self._room

    def build_histograms(self, jobs: HistogramJobs) -> None:
        n_rows, n_features, n_tiles = self._ranges.count[jobs.node], self._data.n_features, len(self._tiles)
        max_rows = max(self._task_cells(int(n_rows.sum()) * n_features) * n_tiles // n_features, 1)
        is_divided = n_rows > max_rows
        self._histograms[jobs.buffer[is_divided]] = 0
        pieces = self._ranges.pieces(jobs.node, max_rows)
        items = np.column_stack([np.repeat(pieces, n_tiles, axis=0), np.tile(self._tiles, (len(pieces), 1))])
        scratch_entries = self._tile_entries if is_divided.any() else 0

        def count(span: slice) -> None:
            scratch = np.empty(scratch_entries, self._histograms.dtype)
            histogram.count_items(self._data, items[span], jobs.buffer, is_divided, self._histograms, scratch)

        self._run(count, items[:, PIECE_COUNT] * n_features // n_tiles + self._tile_entries // 8)
        derived = jobs.parent_buffer != NO_BUFFER
        parents, children = jobs.parent_buffer[derived], jobs.buffer[derived]
        self._run(
            lambda span: histogram.subtract(self._histograms, parents[span], children[span]),
            np.full(len(parents), self._histograms.shape[1] // 4),
        )

    def find_splits(self, frontier: Frontier, buffers: Array) -> Splits:
        nodes = self._ranges.search_table(frontier, buffers)
        splits = Splits.none(len(frontier), self._targets.channels)
        table = xlog2x_table()

        def search(span: slice) -> None:
            records = splits.records[span]
            split.search_nodes(
                self._data, self._rules, table, nodes[span], self._histograms, self._scratch(), records
            )

        small_cells = 8 * (nodes[:, NODE_COUNT] + 8) * self._rules.max_features
        self._run(search, np.where(buffers == NO_BUFFER, small_cells, 3 * self._histograms.shape[1]))
        return splits

    def branch_totals(self, moves: Moves) -> Array:
        pieces = self._ranges.pieces(moves.node, self._tuning.partition_piece_rows)
        table = move_table(moves, self._bins.n_bins)
        totals, lock = np.zeros((moves.n_children.sum(), self._data.width), SUM), threading.Lock()

        def add_up(span: slice) -> None:
            first, last = table[pieces[span][[0, -1], PIECE_OWNER]]
            children = slice(first[MOVE_FIRST_CHILD], last[MOVE_FIRST_CHILD] + last[MOVE_N_CHILDREN])
            partial = np.zeros_like(totals[children])
            partition.sum_branches(self._data, pieces[span], table, moves.tables, children.start, partial)
            with lock:
                totals[children] += partial

        self._run(add_up, pieces[:, PIECE_COUNT] * ROW_VISIT_CELLS)
        return totals

    def partition(self, moves: Moves, children: Frontier) -> None:
        cursors = self._ranges.divide(moves, children.node, self._targets.channels.count(children.totals))
        piece_rows = self._tuning.partition_piece_rows
        pieces, table = self._ranges.pieces(moves.node, piece_rows), move_table(moves, self._bins.n_bins)

        def move(span: slice) -> None:
            scratch = np.empty((2, piece_rows), ROW), np.empty(BYTE_VALUES, np.int64)
            partition.move_rows(self._data, pieces[span], table, moves.tables, cursors, *scratch)

        self._run(move, pieces[:, PIECE_COUNT] * ROW_VISIT_CELLS)

    def target_ranges(self, leaves: Array) -> tuple[Array, Array]:
        ranges, firsts = self._per_piece(leaves, np.float64, piece_ranges)
        return np.minimum.reduceat(ranges[:, 0], firsts), np.maximum.reduceat(ranges[:, 1], firsts)

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        whole_weights = self._targets.whole_weights
        return np.add.reduceat(*self._per_piece(leaves, SUM, piece_moments, whole_weights, scales))

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Array:
        def predict_chunk(span: slice) -> Array:
            leaves = predict.find_leaves(tree, table.read(span))
            return leaves if answers is None else answers.take(leaves, axis=0)

        return np.concatenate(map_on_threads(predict_chunk, table.chunks(), self._n_threads))

    def _per_piece(
        self, nodes: Array, dtype: type, pass_kernel: Callable[..., None], *arguments: object
    ) -> tuple[Array, Array]:
        """A kernel's pair of results for each piece of the nodes, and each node's first piece."""
        pieces = self._ranges.pieces(nodes, self._tuning.partition_piece_rows)
        results: Array = np.empty((len(pieces), 2), dtype)
        self._run(
            lambda span: pass_kernel(self._data, *arguments, pieces[span], results[span]),
            pieces[:, PIECE_COUNT] * ROW_VISIT_CELLS,
        )
        return results, np.searchsorted(pieces[:, PIECE_OWNER], np.arange(len(nodes)))

    def _scratch(self) -> Scratch:
        if not hasattr(self._per_thread, "scratch"):
            self._per_thread.scratch = Scratch.allocate(
                self._data, self._room.small_rows, self._histograms.dtype
            )
        return self._per_thread.scratch

    def _task_cells(self, total_cells: int) -> int:
        tune = self._tuning
        n_tasks = 1 if self._n_threads == 1 else self._n_threads * tune.tasks_per_thread
        return min(max(-(-total_cells // n_tasks), tune.min_task_cells), tune.max_task_cells)

    def _run(self, work: Callable[[slice], None], cells: Array) -> None:
        """Call `work` on runs of items, given each item's cost in counted cells."""
        if len(cells):
            before = np.cumsum(cells) - cells
            task = (before + cells // 2) // self._task_cells(int(before[-1] + cells[-1]))
            bounds = [0, *(np.flatnonzero(task[1:] != task[:-1]) + 1).tolist(), len(cells)]
            map_on_threads(work, [slice(*pair) for pair in pairwise(bounds)], self._n_threads)
