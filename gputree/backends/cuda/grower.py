"""Stepwise growth: the host writes the work lists of `kernels/work.cuh` from the scheduler's calls."""

from typing import Any

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.binned import BinnedTable
from gputree.backends.cuda.boosting import CudaScores
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.stages import Stages
from gputree.backends.row_ranges import RowRanges, left_missing_bins
from gputree.backends.sizing import histogram_room
from gputree.core.bags import Bags
from gputree.core.losses import Objective
from gputree.core.quantiles import values_of_keys
from gputree.core.records import (
    NO_BUFFER,
    NO_FEATURE,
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
from gputree.core.types import BIN, LABEL, NODE, ROW, SUM, Array
from gputree.data.cuts import Bins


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
        self._device, self._binned, self._bins, self._channels = device, binned, bins, targets.channels
        self._stages = stages = Stages(device, binned, bins, targets, rules, n_trees)
        self._launch = stages.launch
        self.room = histogram_room(
            stages.histogram_budget(),
            stages.histogram_bytes,
            stages.n_places,
            stages.medium_rows,
            subtracts=not stages.counts_drawn,
        )
        self.reserve(self.room.n_buffers)

    def start_trees(self, bags: Bags, rules: SearchRules) -> Array:
        self._stages.use_rules(rules)
        self._stages.use_bags(bags)
        self._stages.fill_bags()
        totals = np.ascontiguousarray(self._device.download(self._launch["root_sums"]).T, SUM)
        self._ranges = RowRanges(self._binned.n_rows, self._channels.count(totals))
        return totals

    def constant_bins(self, nodes: Array) -> Array:
        items, size = self._runs("Job", nodes, buffer=np.arange(len(nodes)))
        self._launch.stand(jobs=items, tally=self._tally(jobs=size))
        self._stages.make_draw_room(len(nodes))
        self._stages.mark_varying(len(nodes))
        constant = self._device.empty((len(nodes), self._binned.n_features), np.int16)
        self._launch.over_threads(
            "list_constant_bins", len(nodes) * constant.shape[1], constant_bins=constant
        )
        return self._device.download(constant)

    def build_histograms(self, jobs: HistogramJobs, drawn: Array) -> None:
        # The sibling's histogram takes the place of the parent's.
        fields = jobs._asdict() | {"sibling_buffer": jobs.parent_buffer}
        items, size = self._runs("Job", fields.pop("node"), **fields)
        self._launch.stand(jobs=items, tally=self._tally(jobs=size), drawn=self._device.upload(drawn))
        self._stages.make_job_room(len(items))
        self._stages.clear(len(items))
        self._stages.count(int(self._ranges.count[jobs.node].sum()))

    def find_splits(self, frontier: Frontier, buffers: Array, drawn: Array) -> Splits:
        device, n_nodes = self._device, len(frontier)
        # The count is that of the totals, since a histogram may hold other shards' rows too.
        counts, is_small = self._channels.count(frontier.totals), buffers == NO_BUFFER
        is_tiny = is_small & (counts <= tuning.WARP_LANES)
        large, medium, tiny = (
            device.upload(np.flatnonzero(own).astype(NODE))
            for own in (~is_small, is_small & ~is_tiny, is_tiny)
        )
        nodes = self._records(
            "Node",
            n_nodes,
            start=self._ranges.start[frontier.node],
            count=counts,
            key=frontier.key,
            tree_key=frontier.tree_key,
            lowest=frontier.bounds[:, 0],
            highest=frontier.bounds[:, 1],
            buffer=buffers,
        )
        self._launch.stand(
            nodes=nodes,
            totals=device.upload(frontier.totals),
            node_groups=device.upload(frontier.groups),
            splits=self._records("Split", n_nodes, feature=NO_FEATURE),
            left_totals=device.zeros(frontier.totals.shape, SUM),
            split_masks=device.zeros((n_nodes, self._stages.mask_halves), np.uint32),
            large=large,
            medium=medium,
            tiny=tiny,
            tally=self._tally(n_large=len(large), n_medium=len(medium), n_tiny=len(tiny)),
            drawn=device.upload(drawn),
        )
        self._stages.make_candidate_room(len(large), len(medium) + len(tiny))
        self._stages.search(len(large), len(medium), len(tiny))

        splits, found = Splits.none(n_nodes, self._channels), device.download(self._launch["splits"])
        for name in found.dtype.names or ():
            getattr(splits, name)[:] = found[name]
        splits.left[:] = device.download(self._launch["left_totals"])
        if self._stages.mask_halves:
            splits.masks[:] = device.download(self._launch["split_masks"]).view(np.uint8)
        return splits

    def branch_totals(self, moves: Moves) -> Array:
        n_children = int(moves.n_children.sum())
        sums = self._device.zeros((self._channels.width, n_children), self._channels.histogram_type)
        self._list_moves(moves)
        n_pieces = self._stages.most_pieces(len(moves.node))
        self._launch.over_warps("sum_branches", n_pieces, n_children=n_children, branch_sums=sums)
        return np.ascontiguousarray(self._device.download(sums).T, SUM)

    def partition(self, moves: Moves, children: Frontier) -> None:
        cursors = self._ranges.divide(moves, children.node, self._channels.count(children.totals))
        self._list_moves(moves)
        self._launch.stand(cursors=self._device.upload(cursors))
        self._stages.move(len(moves.node))

    def target_ranges(self, leaves: Array) -> tuple[Array, Array]:
        found = self._pass_over_leaves("target_ranges", leaves)
        return values_of_keys(~found["inverted_lowest"]), values_of_keys(found["highest"])

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        found = self._pass_over_leaves("target_moments", leaves, **scales._asdict())
        return np.column_stack([found["total"], found["total_square"]])

    def keep_scores(self, objective: Objective) -> CudaScores:
        return CudaScores(objective, self._binned, self._bins, self._stages)

    def reserve(self, n_buffers: int) -> None:
        self._launch.stand(histograms=None)  # frees the old ones first
        self._launch.stand(histograms=self._stages.empty_histograms(n_buffers))

    def read_histograms(self, buffers: Array) -> Array:
        copied = self._stages.empty_histograms(len(buffers))
        work = {"buffers": self._device.upload(buffers), "n_copies": len(buffers), "copied": copied}
        self._launch.over_threads("copy_histograms", len(buffers) * self._stages.histogram_entries, **work)
        return self._device.download(copied)

    def write_histograms(self, histograms: Array) -> None:
        self._launch.stand(histograms=self._device.upload(histograms))

    def read_rows(self, nodes: Array) -> Rows:
        device, channels, counts = self._device, self._channels, self._ranges.count[nodes]
        n_rows = int(counts.sum())
        copied = {
            "copied_cells": device.empty((n_rows, self._binned.row_bytes), BIN),
            "copied_labels": device.empty((n_rows if channels.has_classes else 0,), LABEL),
            "copied_weights": device.empty((n_rows if channels.weighted else 0,), SUM),
            "copied_values": device.empty((0 if channels.has_classes else n_rows,), SUM),
        }
        copies, size = self._runs("Copy", nodes, first_copied=starts(counts))
        n_pieces = n_rows // tuning.PIECE_ROWS + len(nodes)
        self._launch.over_warps("copy_rows", n_pieces, copies=copies, list_size=size, **copied)
        return Rows(*map(device.download, copied.values()))

    def regroup(self, rows: Array, counts: Array) -> None:
        self._launch.stand(rows=self._device.upload(rows.astype(ROW)))
        self._ranges.regroup(counts)

    def _list_moves(self, moves: Moves) -> None:
        items, size = self._runs(
            "Move",
            moves.node,
            feature=moves.feature,
            last_left_bin=moves.last_left_bin,
            left_missing_bin=left_missing_bins(moves, self._bins.n_bins),
            table=moves.table,
            first_child=moves.first_children,
            n_children=moves.n_children,
        )
        self._launch.stand(
            moves=items, tables=self._device.upload(moves.tables), tally=self._tally(moves=size)
        )

    def _pass_over_leaves(self, kernel: str, nodes: Array, **fields: Array) -> Array:
        leaves, size = self._runs("Leaf", nodes, **fields)
        self._launch.stand(tally=self._tally(leaves=size))
        self._launch.over_warps(kernel, self._stages.most_pieces(len(nodes)), leaves=leaves)
        return self._device.download(leaves)

    def _runs(self, record: str, nodes: Array, **fields: Any) -> tuple[DeviceArray, int]:
        """A list of records that each begin with a node's run of rows, and its size as a tally has it."""
        runs = np.zeros(len(nodes), self._stages.dtype("Run"))
        runs["start"], runs["count"] = self._ranges.start[nodes], self._ranges.count[nodes]
        n_pieces = -(-runs["count"] // tuning.PIECE_ROWS)
        runs["first_piece"] = starts(n_pieces)
        return self._records(record, len(nodes), run=runs, **fields), len(nodes) << 32 | int(n_pieces.sum())

    def _tally(self, **lengths: int) -> DeviceArray:
        return self._records("Tally", 1, **lengths)

    def _records(self, record: str, length: int, **fields: Any) -> DeviceArray:
        """Fields that are not given are zero."""
        records = np.zeros(length, self._stages.dtype(record))
        for name, values in fields.items():
            records[name] = values
        return self._device.upload(records)
