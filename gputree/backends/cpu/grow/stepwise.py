"""Stepwise growth on a CPU: the scheduler's lists, as tasks for the steps that resident growth takes."""

from typing import Any

import numpy as np

from gputree.backends.cpu.grow.histogram import Counting, count_piece, list_count_tasks
from gputree.backends.cpu.grow.leaves import LeafPass, moments_step, range_step
from gputree.backends.cpu.grow.partition import (
    Moving,
    copy_pieces,
    list_pieces,
    most_pieces,
    move_step,
    sum_branches_step,
)
from gputree.backends.cpu.grow.search import search_node
from gputree.backends.cpu.grow.sources import SearchScratch
from gputree.backends.cpu.grow.state import FOR_COPIES, NO_NODE, Node, Piece, Sample, record_words
from gputree.backends.cpu.grow.stepwise_scores import CpuScores
from gputree.backends.cpu.grow.varying import column_varies, forget_columns
from gputree.backends.cpu.grow.workspace import Workspace
from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Int16s, Ints, Struct
from gputree.backends.row_ranges import RowRanges
from gputree.core.bags import Bags
from gputree.core.losses import Objective
from gputree.core.records import (
    NO_BUFFER,
    VARIES,
    Frontier,
    HistogramJobs,
    LeafScales,
    Moves,
    Rows,
    SearchRules,
    Splits,
)
from gputree.core.types import BIN, LABEL, SUM, Array


class StepwiseWork(Struct):
    counting: Counting
    scratches: SearchScratch
    records: Ints  # of `Splits`
    constant_bins: Int16s


@routine
def _constant_step(work: StepwiseWork, thread: int, index: int) -> None:
    """Column i is feature i, since a packed table has no histograms of drawn features."""
    growth, scratch = work.counting.growth, work.scratches[thread].draws.varying
    table, node, constant = (
        growth.table,
        growth.nodes[index],
        at(work.constant_bins, index * growth.n_features),
    )
    first_row = at(table.cells, np.int64(table.rows[node.start]) * table.row_bytes)
    forget_columns(growth, scratch)
    for feature in range(growth.n_features):
        constant[feature] = VARIES if column_varies(scratch, table, node, feature) else first_row[feature]


@routine
def _count_step(work: StepwiseWork, thread: int, index: int) -> None:
    counting, scratch, task = work.counting, work.scratches[thread], work.counting.tasks[index]
    stripe, is_locked = counting.stripes[task.stripe], at(counting.locks, task.stripe)
    count_piece(counting, scratch.counting, counting.growth.table, task, stripe, is_locked)


@routine
def _find_step(work: StepwiseWork, thread: int, index: int) -> None:
    growth = work.counting.growth
    record = at(work.records, index * record_words(growth))
    search_node(growth, work.scratches[thread], growth.table, index, record)


class CpuGrower:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._growth, self.room = workspace, workspace.growth, workspace.room
        self._channels = workspace.targets.channels

    def start_trees(self, bags: Bags, rules: SearchRules) -> Array:
        self._workspace.use_rules(rules)
        with self._workspace.team:
            totals = self._workspace.fill_bags(bags)
        self._ranges = RowRanges(self._growth.table.n_rows, self._channels.count(totals))
        return totals

    def constant_bins(self, nodes: Array) -> Array:
        self._use_nodes(nodes)
        work = StepwiseWork(
            counting=Counting(growth=self._growth),
            scratches=self._workspace.search_scratches,
            constant_bins=np.empty((len(nodes), self._growth.n_features), np.int16),
        )
        self._workspace.run_alone(_constant_step, work, len(nodes))
        return work.constant_bins

    def build_histograms(self, jobs: HistogramJobs, drawn: Array) -> None:
        workspace, n_jobs = self._workspace, len(jobs.node)
        # The heirs follow the counted nodes. Other shards may have other classes, so all count as present.
        totals = np.ones((2 * n_jobs, self._channels.width), SUM)
        nodes = self._use_nodes(np.tile(jobs.node, 2), totals=totals)
        nodes["buffer"] = np.concatenate([jobs.buffer, jobs.parent_buffer])
        nodes["heir"][:n_jobs] = np.where(
            jobs.parent_buffer == NO_BUFFER, NO_NODE, n_jobs + np.arange(n_jobs)
        )
        self._growth.histograms.update(drawn=drawn)
        counting = workspace.counting(n_jobs)
        n_tasks = list_count_tasks(counting, np.argsort(-nodes["count"][:n_jobs]), n_jobs)
        workspace.run_alone(
            _count_step, StepwiseWork(counting=counting, scratches=workspace.search_scratches), n_tasks
        )

    def find_splits(self, frontier: Frontier, buffers: Array, drawn: Array) -> Splits:
        nodes = self._use_nodes(frontier.node, totals=np.ascontiguousarray(frontier.totals))
        # The count is that of the totals, since a histogram may hold other shards' rows too.
        nodes["count"], nodes["key"], nodes["buffer"] = (
            self._channels.count(frontier.totals),
            frontier.key,
            buffers,
        )
        self._growth.update(node_groups=np.ascontiguousarray(frontier.groups))
        nodes["tree_key"] = frontier.tree_key
        nodes["lowest"], nodes["highest"] = frontier.bounds.T
        splits = Splits.none(len(frontier), self._channels)
        self._growth.histograms.update(drawn=drawn)
        counting = Counting(growth=self._growth)
        work = StepwiseWork(
            counting=counting, scratches=self._workspace.search_scratches, records=splits.records
        )
        self._workspace.run_alone(_find_step, work, len(frontier))
        return splits

    def branch_totals(self, moves: Moves) -> Array:
        totals = np.zeros((moves.n_children.sum(), self._channels.width), SUM)
        self._take_moves(sum_branches_step, moves, totals=totals)
        return totals

    def partition(self, moves: Moves, children: Frontier) -> None:
        cursors = self._ranges.divide(moves, children.node, self._channels.count(children.totals))
        self._take_moves(move_step, moves, cursors=cursors)

    def target_ranges(self, leaves: Array) -> tuple[Array, Array]:
        pieces, firsts = self._pieces(leaves)
        ranges = np.empty((len(pieces), 2))
        self._workspace.run_alone(
            range_step, LeafPass(growth=self._growth, pieces=pieces, ranges=ranges), len(pieces)
        )
        return np.minimum.reduceat(ranges[:, 0], firsts), np.maximum.reduceat(ranges[:, 1], firsts)

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        pieces, firsts = self._pieces(leaves)
        moments = np.empty((len(pieces), 2), SUM)
        leaf_pass = LeafPass(
            growth=self._growth, pieces=pieces, scales=np.column_stack(scales), moments=moments
        )
        self._workspace.run_alone(moments_step, leaf_pass, len(pieces))
        return np.add.reduceat(moments, firsts)

    def keep_scores(self, objective: Objective) -> CpuScores:
        return CpuScores(objective, self._workspace)

    def reserve(self, n_buffers: int) -> None:
        buffers = self._workspace.buffers
        self._workspace.use_buffers(np.empty((n_buffers, buffers.shape[1]), buffers.dtype))

    def read_histograms(self, buffers: Array) -> Array:
        return self._workspace.buffers.take(buffers, axis=0)

    def write_histograms(self, histograms: Array) -> None:
        self._workspace.use_buffers(histograms)

    def read_rows(self, nodes: Array) -> Rows:
        growth, (pieces, _) = self._growth, self._pieces(nodes)
        n_rows = int(pieces["count"].sum())
        # Copying spills over a row's end, so the last is followed by some room.
        cells = np.empty(n_rows * growth.n_features + LINE_BYTES, BIN)
        labels = np.empty(n_rows if growth.has_classes else 0, LABEL)
        weights = np.empty(n_rows if growth.weighted else 0, SUM)
        values = np.empty(0 if growth.has_classes else n_rows, SUM)
        copy = Sample(
            cells=cells,
            row_bytes=growth.n_features,
            labels=labels,
            weights=weights,
            values=values,
            row_step=1,
        )
        FOR_COPIES.link_if(True)
        copy_pieces(growth, pieces, len(pieces), copy)
        return Rows(cells[:-LINE_BYTES].reshape(n_rows, growth.n_features), labels, weights, values)

    def regroup(self, rows: Array, counts: Array) -> None:
        self._growth.table.rows[: len(rows)] = rows
        self._ranges.regroup(counts)

    def _use_nodes(self, nodes: Array, **arrays: Array) -> Any:
        """The records that the next step works on, with these nodes' rows."""
        records = Node.zeros(len(nodes))
        records["start"], records["count"] = self._ranges.start[nodes], self._ranges.count[nodes]
        self._growth.update(nodes=records, **arrays)
        return records

    def _take_moves(self, step: Any, moves: Moves, **arrays: Array) -> None:
        nodes = self._use_nodes(moves.node, tables=np.ascontiguousarray(moves.tables), **arrays)
        for name in ("feature", "last_left_bin", "missing_branch", "table", "n_children"):
            nodes[name] = getattr(moves, name)
        nodes["first_child"] = moves.first_children
        pieces = Piece.empty(most_pieces(self._growth, len(nodes), int(nodes["count"].sum())))
        n_pieces = list_pieces(self._growth, np.arange(len(nodes)), len(nodes), pieces)
        moving = Moving(growth=self._growth, scratches=self._workspace.move_scratches, pieces=pieces)
        self._workspace.run_alone(step, moving, n_pieces)

    def _pieces(self, nodes: Array) -> tuple[Any, Array]:
        """The nodes' pieces, node after node, and each node's first."""
        listed = self._ranges.pieces(nodes, self._growth.piece_rows)
        pieces = Piece.empty(len(listed))
        pieces["start"], pieces["count"], pieces["node"] = listed.T
        return pieces, np.searchsorted(pieces["node"], np.arange(len(nodes)))
