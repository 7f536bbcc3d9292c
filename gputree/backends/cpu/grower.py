"""The stages of growth, as tasks for the kernels."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from gputree.backends.cpu import histogram, partition, split, tuning
from gputree.backends.cpu.bags import fill_bags
from gputree.backends.cpu.binned_table import BinnedTable
from gputree.backends.cpu.boosting import CpuScores
from gputree.backends.cpu.column_copies import ColumnCopies
from gputree.backends.cpu.leaves import target_moments, target_ranges
from gputree.backends.cpu.running_sums import Scratch
from gputree.backends.cpu.state import TrainingData, read_only
from gputree.backends.cpu.tasks import ROW_VISIT_CELLS, Dealer
from gputree.backends.row_ranges import (
    MOVE_FIRST_CHILD,
    MOVE_N_CHILDREN,
    NODE_COUNT,
    PIECE_COUNT,
    PIECE_OWNER,
    PIECE_START,
    RowRanges,
    bag_pieces,
    move_table,
)
from gputree.backends.sizing import histogram_layout, histogram_room, tile_bounds
from gputree.core.bags import MAX_COPIES, Bags
from gputree.core.criteria import xlog2x_table
from gputree.core.losses import Objective
from gputree.core.records import (
    NO_BUFFER,
    Frontier,
    HistogramJobs,
    LeafScales,
    Moves,
    Rows,
    SearchRules,
    Splits,
)
from gputree.core.segments import starts
from gputree.core.targets import Targets
from gputree.core.types import BIN, BYTE_VALUES, LABEL, ROW, SUM, Array
from gputree.data.cuts import Bins


class CpuGrower:
    def __init__(
        self,
        table: BinnedTable,
        bins: Bins,
        targets: Targets,
        rules: SearchRules,
        n_trees: int,
        n_threads: int,
    ) -> None:
        n_features, channels, tune = len(bins.n_bins), targets.channels, tuning.TUNING
        n_rows, row_bytes = table.rows.shape
        self._bins, self._targets, self._tuning, self._dealer = bins, targets, tune, Dealer(n_threads, tune)
        weights, values, row_step = targets.weights, targets.values, 1
        if targets.per_tree:
            row_step = 1 if channels.n_classes else 2
            # A forest's weights mostly fit a byte, and then stay in cache.
            is_light = channels.n_classes and int(weights.max()) * MAX_COPIES < BYTE_VALUES
            weights = np.empty(n_trees * n_rows * row_step, np.uint8 if is_light else SUM)
            values = values if channels.n_classes else weights[1:]
        slot_starts, counts_drawn = histogram_layout(bins, rules.max_features, histogram.SPARE_SLOTS)
        self._data = TrainingData(
            table.flat,
            n_rows,
            n_features,
            row_bytes,
            bins.offsets,
            slot_starts,
            counts_drawn,
            np.zeros(2 * n_trees * n_rows + partition.LOOK_AHEAD_ROWS, ROW),
            targets.labels,
            weights,
            values,
            row_step,
            n_rows * row_step * targets.per_tree,
            read_only(targets.exact),
            channels.n_classes,
            channels.weighted,
            channels.width,
        )

        self._n_counted = len(slot_starts) - 1
        n_entries, entry_bytes = int(slot_starts[-1]) * channels.width, channels.histogram_type.itemsize
        budget = max(tune.histogram_budget_bytes, int(tune.histogram_budget_share * len(table.flat)))
        budget *= 1 + targets.derived
        if counts_drawn:  # nothing is kept for subtraction, so few buffers do, and they stay in cache
            budget = tune.drawn_budget_bytes * n_threads
        small_rows = min(int(tune.small_cells_per_entry * n_entries / self._n_counted), n_rows)
        self.room = histogram_room(
            budget, n_entries * entry_bytes, n_trees * n_rows, small_rows, counts_drawn
        )
        self._histograms = np.empty((self.room.n_buffers, n_entries), channels.histogram_type)
        tile_slots = tune.tile_bytes // (channels.width * entry_bytes)
        bounds = tile_bounds(slot_starts, tile_slots, tune.min_tile_features, tune.max_tile_features)
        self._tiles = np.column_stack([bounds[:-1], bounds[1:]])
        self._tile_entries = int(np.diff(slot_starts[bounds]).max()) * channels.width
        self._per_thread = threading.local()
        n_copies = min(tune.max_column_copies, tune.column_budget_bytes // n_rows) * targets.derived
        self._copies = ColumnCopies(table.rows, n_copies, self._dealer)

    def start_trees(self, bags: Bags, rules: SearchRules) -> Array:
        data, targets, piece_rows = self._data, self._targets, self._tuning.partition_piece_rows
        bags, n_trees = bags.placed(data.n_rows), len(bags.keys)
        (pieces, shifts), cursors = bag_pieces(bags, piece_rows), 2 * data.n_rows * np.arange(n_trees)
        given = targets.resampled, targets.weights, targets.values

        def fill(span: slice) -> tuple[Array, int]:
            totals, scratch = np.zeros((n_trees, data.width), SUM), np.empty((2, piece_rows), ROW)
            return totals, fill_bags(data, bags, *given, pieces[span], shifts[span], cursors, scratch, totals)

        parts, weight_bits = zip(
            *self._dealer.run(fill, pieces[:, PIECE_COUNT] * ROW_VISIT_CELLS), strict=True
        )
        totals = np.sum(parts, axis=0)
        self._count_bits = histogram.count_bits(max(weight_bits).bit_length()) if data.weighted else 0
        self._rules, self._ranges = rules, RowRanges(data.n_rows, targets.channels.count(totals))
        self._moved = np.empty(0, np.int64)  # this level's nodes whose rows the search has moved
        return totals

    def build_histograms(self, jobs: HistogramJobs, first_position: int) -> None:
        n_rows, n_counted, n_tiles = self._ranges.count[jobs.node], self._n_counted, len(self._tiles)
        max_rows = max(self._dealer.task_cells(int(n_rows.sum()) * n_counted) * n_tiles // n_counted, 1)
        if self._count_bits:
            max_rows = min(max_rows, (1 << self._count_bits) - 1)
        is_divided = (n_rows > max_rows) | (n_rows == 0)
        self._histograms[jobs.buffer[is_divided]] = 0
        pieces = self._ranges.pieces(jobs.node, max_rows)
        pieces = pieces[np.argsort(-pieces[:, PIECE_COUNT])]  # so that the threads finish together
        items = np.column_stack([np.repeat(pieces, n_tiles, axis=0), np.tile(self._tiles, (len(pieces), 1))])
        plan = jobs, is_divided, first_position, self._count_bits

        def count(span: slice) -> None:
            scratch = self._own(histogram.CountScratch.allocate, self._tiles)
            histogram.count_rows(self._data, items[span], *plan, self._histograms, scratch)

        self._dealer.run(count, items[:, PIECE_COUNT] * n_counted // n_tiles + self._tile_entries // 8)
        derived = jobs.parent_buffer != NO_BUFFER
        parents, children = jobs.parent_buffer[derived], jobs.buffer[derived]
        self._dealer.run(
            lambda span: histogram.subtract(self._histograms, parents[span], children[span]),
            np.full(len(parents), self._histograms.shape[1] // 4),
        )

    def find_splits(self, frontier: Frontier, buffers: Array, first_position: int) -> Splits:
        nodes = self._ranges.search_table(frontier, buffers, self._targets.channels)
        splits = Splits.none(len(frontier), self._targets.channels)
        standing = self._data, self._rules, xlog2x_table(), first_position
        is_moved = np.zeros(len(nodes), bool)

        def search(span: slice) -> None:
            split.search_nodes(
                *standing,
                nodes[span],
                self._histograms,
                self._own(Scratch.allocate, self.room.small_rows),
                splits.records[span],
                is_moved[span],
            )

        small_cells = 8 * (nodes[:, NODE_COUNT] + 8) * self._rules.max_features
        self._dealer.run(search, np.where(buffers == NO_BUFFER, small_cells, 3 * self._histograms.shape[1]))
        self._moved = np.concatenate([self._moved, frontier.node[is_moved]])
        return splits

    def branch_totals(self, moves: Moves) -> Array:
        pieces = self._ranges.pieces(moves.node, self._tuning.partition_piece_rows)
        table = move_table(moves, self._bins.n_bins)
        sources = self._copies.find(moves.feature, self._ranges.count[moves.node])
        totals, lock = np.zeros((moves.n_children.sum(), self._data.width), SUM), threading.Lock()

        def add_up(span: slice) -> None:
            first, last = table[pieces[span][[0, -1], PIECE_OWNER]]
            children = slice(first[MOVE_FIRST_CHILD], last[MOVE_FIRST_CHILD] + last[MOVE_N_CHILDREN])
            partial = np.zeros_like(totals[children])
            partition.sum_branches(
                self._data,
                pieces[span],
                table,
                moves.tables,
                *sources,
                children.start,
                np.empty(self._tuning.partition_piece_rows, BIN),
                partial,
            )
            with lock:
                totals[children] += partial

        self._dealer.run(add_up, pieces[:, PIECE_COUNT] * ROW_VISIT_CELLS)
        return totals

    def partition(self, moves: Moves, children: Frontier) -> None:
        cursors = self._ranges.divide(moves, children.node, self._targets.channels.count(children.totals))
        if len(self._moved):
            is_unmoved = np.isin(moves.node, self._moved, invert=True, kind="table")
            cursors, moves = cursors[np.repeat(is_unmoved, moves.n_children)], moves.select(is_unmoved)
            self._moved = self._moved[:0]
        piece_rows = self._tuning.partition_piece_rows
        pieces, table = self._ranges.pieces(moves.node, piece_rows), move_table(moves, self._bins.n_bins)
        sources = self._copies.find(moves.feature, self._ranges.count[moves.node])

        # Each node has rows from all over the table. Sweeping it with all threads uses each cache line fully.
        sweeps = pieces[:, PIECE_COUNT].sum() >= len(pieces) * self._tuning.min_swept_piece_rows
        next_piece = np.zeros(1, np.int64)
        if sweeps:
            pieces = pieces[np.argsort(self._data.rows[pieces[:, PIECE_START]])]

        def move(span: slice) -> None:
            turns = span.stop - span.start, next_piece if sweeps else np.array([span.start])
            scratch = (
                np.empty((2, piece_rows), ROW),
                np.empty(piece_rows, BIN),
                np.empty(BYTE_VALUES, np.int64),
            )
            partition.move_rows(self._data, pieces, table, moves.tables, *sources, *turns, cursors, *scratch)

        self._dealer.run(move, pieces[:, PIECE_COUNT] * ROW_VISIT_CELLS)

    def target_ranges(self, leaves: Array) -> tuple[Array, Array]:
        ranges, firsts = self._per_piece(leaves, np.float64, target_ranges)
        return np.minimum.reduceat(ranges[:, 0], firsts), np.maximum.reduceat(ranges[:, 1], firsts)

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        whole_weights = self._targets.whole_weights
        return np.add.reduceat(*self._per_piece(leaves, SUM, target_moments, whole_weights, scales))

    def keep_scores(self, objective: Objective) -> CpuScores:
        return CpuScores(objective, self._data, self._bins, self._dealer)

    def reserve(self, n_buffers: int) -> None:
        self._histograms = np.empty((n_buffers, self._histograms.shape[1]), self._histograms.dtype)

    def read_histograms(self, buffers: Array) -> Array:
        return self._histograms.take(buffers, axis=0)

    def write_histograms(self, histograms: Array) -> None:
        self._histograms = histograms

    def read_rows(self, nodes: Array) -> Rows:
        data, pieces = self._data, self._ranges.pieces(nodes, self._tuning.partition_piece_rows)
        firsts, n_rows = starts(pieces[:, PIECE_COUNT]), int(pieces[:, PIECE_COUNT].sum())
        copied = Rows(
            np.empty((n_rows, data.n_features), BIN),
            np.empty(n_rows * (data.n_classes > 0), LABEL),
            np.empty(n_rows * data.weighted, SUM),
            np.empty(n_rows * (not data.n_classes), SUM),
        )
        self._dealer.run(
            lambda span: partition.copy_rows(data, pieces[span], firsts[span], copied),
            pieces[:, PIECE_COUNT] * data.n_features,
        )
        return copied

    def regroup(self, rows: Array, counts: Array) -> None:
        self._data.rows[: len(rows)] = rows
        self._ranges.regroup(counts)

    def _per_piece(
        self, nodes: Array, dtype: type, pass_kernel: Callable[..., None], *arguments: object
    ) -> tuple[Array, Array]:
        """A kernel's pair of results for each piece of the nodes, and each node's first piece."""
        pieces = self._ranges.pieces(nodes, self._tuning.partition_piece_rows)
        results: Array = np.empty((len(pieces), 2), dtype)
        self._dealer.run(
            lambda span: pass_kernel(self._data, *arguments, pieces[span], results[span]),
            pieces[:, PIECE_COUNT] * ROW_VISIT_CELLS,
        )
        return results, np.searchsorted(pieces[:, PIECE_OWNER], np.arange(len(nodes)))

    def _own(self, allocate: Callable[..., Any], size: Any) -> Any:
        """This thread's scratch space of some kind."""
        spaces = self._per_thread.__dict__
        if (name := allocate.__qualname__) not in spaces:
            spaces[name] = allocate(self._data, size, self._histograms.dtype)
        return spaces[name]
