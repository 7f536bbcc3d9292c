"""The stages of growth. A launch covers every node of a batch, whichever tree it belongs to."""

from typing import Any

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.binning import BinnedTable
from gputree.backends.cuda.boosting import CudaScores
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.program import Launcher, growth_program
from gputree.backends.row_ranges import PIECE_COUNT, RowRanges, bag_pieces, job_table, move_table
from gputree.backends.sizing import histogram_layout, histogram_room, tile_bounds
from gputree.core.bags import Bags
from gputree.core.criteria import ENTROPY, GAIN_RATIO, xlog2x_table
from gputree.core.losses import Objective
from gputree.core.records import (
    CATEGORICAL,
    MASK_WORDS,
    NO_BUFFER,
    SPLIT_LEFT,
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
from gputree.core.types import BIN, KEY, LABEL, ROW, SUM, Array
from gputree.data.cuts import Bins
from gputree.data.table import spans

CANDIDATE_WORDS = 3  # `Candidate` in scoring.cuh


class CudaGrower:
    def __init__(
        self,
        device: Device,
        binned: BinnedTable,
        bins: Bins,
        targets: Targets,
        rules: SearchRules,
        n_trees: int,
    ) -> None:
        tune, channels, n_places = tuning.TUNING, targets.channels, n_trees * binned.n_rows
        self._device, self._tuning, self._binned, self._bins = device, tune, binned, bins
        self._targets, self._channels = targets, channels
        weights, values = device.upload(targets.weights), device.upload(targets.values)
        self._amounts = {"weights": weights, "values": values}
        if targets.per_tree:
            self._amounts = {
                "weights": device.empty((n_places,), SUM),
                "values": device.empty((n_places * (not channels.n_classes),), SUM),
            }
        rows = device.empty((2 * n_places,), ROW)

        slot_starts, counts_drawn = histogram_layout(bins, rules.max_features)
        n_slots, entry_bytes = int(slot_starts[-1]), channels.histogram_type.itemsize
        self._n_counted, self._n_entries = len(slot_starts) - 1, n_slots * channels.width
        budget = min(tune.histogram_budget_bytes, int(tune.histogram_budget_share * device.free_bytes()))
        small_rows = min(tune.small_rows_per_channel * channels.width, tuning.MAX_SMALL_ROWS)
        self.room = histogram_room(budget, self._n_entries * entry_bytes, n_places, small_rows, counts_drawn)

        word_offsets = np.append(slot_starts[: -1 : tuning.WORD_FEATURES], n_slots)
        max_slots = min(tune.tile_bytes, device.max_shared_bytes) // (channels.width * entry_bytes)
        tile_words = tile_bounds(word_offsets, max_slots, 1, tune.max_tile_words)
        tile_slots = np.diff(word_offsets[tile_words])
        shared_entries = int(tile_slots[tile_slots <= max_slots].max(initial=0)) * channels.width
        self._n_tiles, self._shared_bytes = len(tile_slots), shared_entries * entry_bytes

        has_categories = CATEGORICAL in rules.roles
        self._mask_words = 2 * MASK_WORDS * has_categories
        self._launch = Launcher(
            device,
            growth_program(channels.n_classes > 0, channels.weighted, has_categories),
            **self._amounts,
            given_weights=weights,
            given_values=values,
            labels=device.upload(targets.labels),
            exact=device.upload(targets.exact),
            has_exact=targets.has_exact,
            whole_weights=targets.whole_weights,
            resampled=targets.resampled,
            rows=rows,
            table_rows=binned.n_rows,
            tree_step=binned.n_rows * targets.per_tree,
            roles=device.upload(rules.roles),
            binned=binned.cells,
            row_bytes=binned.row_bytes,
            n_features=binned.n_features,
            offsets=device.upload(bins.offsets),
            slot_starts=device.upload(slot_starts),
            counts_drawn=counts_drawn,
            n_counted=self._n_counted,
            n_slots=n_slots,
            width=channels.width,
            histograms=self._empty_histograms(self.room.n_buffers),
            tile_words=device.upload(tile_words),
            n_tiles=self._n_tiles,
            shared_entries=shared_entries,
            xlog2x_table=device.upload(
                xlog2x_table() if rules.criterion in (ENTROPY, GAIN_RATIO) else np.empty(0)
            ),
        )

    def start_trees(self, bags: Bags, rules: SearchRules) -> Array:
        device, n_trees, n_rows = self._device, len(bags.keys), self._binned.n_rows
        bags = bags.placed(n_rows)
        pieces, shifts = bag_pieces(bags, self._tuning.min_count_piece_rows)
        sums = device.zeros((self._channels.width, n_trees), self._channels.histogram_type)
        self._launch.per_block(
            "fill_bags",
            len(pieces),
            pieces=device.upload(pieces),
            shifts=device.upload(shifts),
            n_table_rows=bags.n_table_rows,
            keys=device.upload(bags.keys),
            steps=device.upload(bags.steps),
            n_steps=len(bags.steps),
            class_factors=device.upload(bags.class_factors),
            has_class_factors=len(bags.class_factors) > 0,
            n_trees=n_trees,
            n_listed=device.zeros((n_trees,), ROW),
            totals=sums,
        )
        totals = np.ascontiguousarray(device.download(sums).T, SUM)
        self._rules, self._ranges = rules, RowRanges(n_rows, self._channels.count(totals))
        return totals

    def build_histograms(self, jobs: HistogramJobs, first_position: int) -> None:
        device, tune, n_jobs = self._device, self._tuning, len(jobs.node)
        n_blocks = device.multiprocessors * tune.count_blocks_per_multiprocessor
        even_share = int(self._ranges.count[jobs.node].sum()) * self._n_tiles // n_blocks + 1
        pieces = self._pieces(jobs.node, max(even_share, tune.min_count_piece_rows))
        work = {"jobs": device.upload(job_table(jobs)), "n_jobs": n_jobs, "first_position": first_position}
        self._launch.per_thread("clear_histograms", n_jobs * self._n_entries, **work)
        self._launch.per_block(
            "count_rows", pieces["n_pieces"] * self._n_tiles, self._shared_bytes, **pieces, **work
        )
        self._launch.per_warp(
            "accumulate_and_subtract", n_jobs * self._channels.width * self._n_counted, **work
        )

    def find_splits(self, frontier: Frontier, buffers: Array, first_position: int) -> Splits:
        device, n_features = self._device, self._binned.n_features
        large_first = np.argsort(buffers == NO_BUFFER, kind="stable")
        n_large = int(np.count_nonzero(buffers != NO_BUFFER))
        node_bytes = 8 * (CANDIDATE_WORDS + self._mask_words) * n_features
        max_nodes = min(max(self._tuning.candidate_budget_bytes // node_bytes, 1), len(frontier))
        maybe_pure = frontier.node[large_first] if self._targets.has_exact else frontier.node[:0]
        arguments = {
            **{name: value for name, value in self._rules._asdict().items() if name != "roles"},
            "first_position": first_position,
            "nodes": device.upload(self._ranges.search_table(frontier, buffers, self._channels)[large_first]),
            "ranges": self._range_keys(maybe_pure),
            "candidates": device.empty((max_nodes, n_features, CANDIDATE_WORDS), np.int64),
            "masks": device.empty((max_nodes, n_features, self._mask_words), np.int64),
            "records": device.zeros((len(frontier), SPLIT_LEFT + self._channels.width), SUM),
        }
        for first, n_nodes, is_large in ((0, n_large, True), (n_large, len(frontier) - n_large, False)):
            for span in spans(n_nodes, max_nodes):
                self._search(
                    is_large, first_node=first + span.start, n_nodes=span.stop - span.start, **arguments
                )
        return Splits(device.download(arguments["records"])[np.argsort(large_first)])

    def branch_totals(self, moves: Moves) -> Array:
        n_children = int(moves.n_children.sum())
        totals = self._device.zeros((self._channels.width, n_children), self._channels.histogram_type)
        work = self._pieces(moves.node, self._tuning.min_count_piece_rows) | self._moves(moves)
        self._launch.per_block("sum_branches", work["n_pieces"], n_children=n_children, totals=totals, **work)
        return np.ascontiguousarray(self._device.download(totals).T, SUM)

    def partition(self, moves: Moves, children: Frontier) -> None:
        cursors = self._ranges.divide(moves, children.node, self._channels.count(children.totals))
        work = self._pieces(moves.node, tuning.PARTITION_PIECE_ROWS) | self._moves(moves)
        self._launch.per_warp("move_rows", work["n_pieces"], cursors=self._device.upload(cursors), **work)

    def target_ranges(self, leaves: Array) -> tuple[Array, Array]:
        keys = self._device.download(self._range_keys(leaves))
        return _from_ordered_keys(~keys[:, 0]), _from_ordered_keys(keys[:, 1])

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        pieces = self._pieces(leaves, self._tuning.leaf_piece_rows)
        table, moments = (
            self._device.upload(np.column_stack(scales)),
            self._device.zeros((len(leaves), 2), SUM),
        )
        self._launch.per_warp("target_moments", pieces["n_pieces"], scales=table, moments=moments, **pieces)
        return self._device.download(moments)

    def keep_scores(self, objective: Objective) -> CudaScores:
        return CudaScores(self._device, objective, self._binned, self._bins, **self._amounts)

    def reserve(self, n_buffers: int) -> None:
        self._launch.stand(histograms=None)  # frees the old ones first
        self._launch.stand(histograms=self._empty_histograms(n_buffers))

    def read_histograms(self, buffers: Array) -> Array:
        copied = self._empty_histograms(len(buffers))
        work = {"buffers": self._device.upload(buffers), "n_copies": len(buffers), "copied": copied}
        self._launch.per_thread("copy_histograms", len(buffers) * self._n_entries, **work)
        return self._device.download(copied)

    def write_histograms(self, histograms: Array) -> None:
        self._launch.stand(histograms=self._device.upload(histograms))

    def read_rows(self, nodes: Array) -> Rows:
        device, channels = self._device, self._channels
        pieces = self._ranges.pieces(nodes, tuning.PARTITION_PIECE_ROWS)
        n_rows = int(pieces[:, PIECE_COUNT].sum())
        copied = {
            "copied_cells": device.empty((n_rows, self._binned.row_bytes), BIN),
            "copied_labels": device.empty((n_rows * (channels.n_classes > 0),), LABEL),
            "copied_weights": device.empty((n_rows * channels.weighted,), SUM),
            "copied_values": device.empty((n_rows * (not channels.n_classes),), SUM),
        }
        work = {"pieces": device.upload(pieces), "firsts": device.upload(starts(pieces[:, PIECE_COUNT]))}
        self._launch.per_warp("copy_rows", len(pieces), n_pieces=len(pieces), **work, **copied)
        return Rows(*map(device.download, copied.values()))

    def regroup(self, rows: Array, counts: Array) -> None:
        self._launch.stand(rows=self._device.upload(rows.astype(ROW)))
        self._ranges.regroup(counts)

    def _empty_histograms(self, n_buffers: int) -> DeviceArray:
        return self._device.empty((n_buffers, self._n_entries), self._channels.histogram_type)

    def _search(self, is_large: bool, **arguments: Any) -> None:
        n_nodes, n_drawn, first = arguments["n_nodes"], self._rules.max_features, arguments["first_position"]
        n_features = self._binned.n_features
        end = min(first + self._n_counted, n_features) if is_large else n_features
        for begin, stop in ((first, n_drawn), (max(first, n_drawn), end)):
            positions = arguments | {"launch_position": begin, "n_positions": (count := max(stop - begin, 0))}
            if is_large:
                self._launch.per_warp("search_histograms", n_nodes * count, **positions)
            else:
                self._launch.per_block("search_rows", n_nodes * -(-count // tuning.WARP_LANES), **positions)
        self._launch.per_warp("choose_splits", n_nodes, end_position=end, **arguments)

    def _range_keys(self, nodes: Array) -> DeviceArray:
        ranges = self._device.zeros((len(nodes), 2), KEY)
        if len(nodes):
            pieces = self._pieces(nodes, self._tuning.leaf_piece_rows)
            self._launch.per_warp("target_ranges", pieces["n_pieces"], ranges=ranges, **pieces)
        return ranges

    def _moves(self, moves: Moves) -> dict[str, Any]:
        table = move_table(moves, self._bins.n_bins)
        return {"moves": self._device.upload(table), "tables": self._device.upload(moves.tables)}

    def _pieces(self, nodes: Array, max_rows: int) -> dict[str, Any]:
        pieces = self._ranges.pieces(nodes, max_rows)
        return {"pieces": self._device.upload(pieces), "n_pieces": len(pieces)}


def _from_ordered_keys(keys: Array) -> Array:
    """The inverse of `ordered_key` in common.cuh."""
    sign_bit = KEY(1 << 63)
    return np.where(keys >= sign_bit, keys ^ sign_bit, ~keys).view(np.float64)
