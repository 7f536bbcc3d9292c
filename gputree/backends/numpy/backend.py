"""The reference back end. Every node gets a stored histogram, and each row simply notes its node."""

import numpy as np

from gputree.backends.numpy import binning, histogram, predict, split
from gputree.backends.protocol import CutRule, HistogramRoom, Misses
from gputree.backends.sizing import histogram_room
from gputree.core.records import (
    NO_BUFFER,
    NO_FEATURE,
    NO_TABLE,
    Frontier,
    HistogramJobs,
    LeafScales,
    Moves,
    SearchRules,
    Splits,
)
from gputree.core.targets import Targets, weighted_units
from gputree.core.types import BIN, NODE, SUM, Array
from gputree.data.cuts import Bins, ColumnCuts
from gputree.data.table import Table
from gputree.model.tree import Tree

HISTOGRAM_BUDGET_BYTES = 32 << 20


class NumpyBackend:
    def start_binning(self, n_rows: int, n_features: int) -> Array:
        self._binned = np.empty((n_rows, n_features), BIN)
        return binning.sampled_rows(n_rows)

    def cut_columns(self, sample: Table, rule: CutRule) -> list[ColumnCuts]:
        return binning.cut_columns(sample, rule)

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        return binning.bin_columns(table, bins, features, self._binned)

    def start_tree(self, bins: Bins, targets: Targets, rules: SearchRules) -> HistogramRoom:
        self._bins, self._targets, self._rules = bins, targets, rules
        self._node_of_row = np.zeros(len(self._binned), NODE)
        self._n_nodes = 1
        n_slots, width = int(bins.offsets[-1]), targets.channels.width
        room = histogram_room(HISTOGRAM_BUDGET_BYTES, n_slots * width * 8, len(self._binned), small_rows=0)
        self._histograms = np.empty((room.n_buffers, n_slots, width), SUM)
        return room

    def build_histograms(self, jobs: HistogramJobs) -> None:
        rows, job = self._rows_of(jobs.node)
        self._histograms[jobs.buffer] = 0
        histogram.add_rows(
            self._histograms, jobs.buffer[job], rows, self._binned, self._bins.offsets, self._targets
        )
        derived = jobs.parent_buffer != NO_BUFFER
        self._histograms[jobs.parent_buffer[derived]] -= self._histograms[jobs.buffer[derived]]

    def find_splits(self, frontier: Frontier, buffers: Array) -> Splits:
        channels = self._targets.channels
        splits = split.find_splits(self._histograms[buffers], frontier, self._bins, channels, self._rules)
        if not channels.n_classes:
            lowest, highest = self.target_ranges(frontier.node)
            splits.feature[lowest == highest] = NO_FEATURE
        return splits

    def branch_totals(self, moves: Moves) -> Array:
        rows, child = self._route(moves)
        totals = np.zeros((moves.n_children.sum(), self._targets.channels.width), SUM)
        for channel, amount in histogram.amounts(self._targets, rows):
            np.add.at(totals.reshape(-1), child * totals.shape[1] + channel, amount)
        return totals

    def partition(self, moves: Moves, children: Frontier) -> None:
        rows, child = self._route(moves)
        self._node_of_row[rows] = children.node[child]
        self._n_nodes = children.node[-1] + 1

    def target_ranges(self, leaves: Array) -> tuple[Array, Array]:
        rows, leaf = self._rows_of(leaves)
        lowest, highest = np.full(len(leaves), np.inf), np.full(len(leaves), -np.inf)
        np.minimum.at(lowest, leaf, self._targets.exact[rows])
        np.maximum.at(highest, leaf, self._targets.exact[rows])
        return lowest, highest

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        targets = self._targets
        rows, leaf = self._rows_of(leaves)
        scaled = (targets.exact[rows] * scales.shrink[leaf] - scales.origin[leaf]) * scales.stretch[leaf]
        weight = targets.weights[rows] if targets.channels.weighted else 1
        moments = np.zeros((len(leaves), 2), SUM)
        for moment, power in zip(moments.T, (scaled, scaled * scaled), strict=True):
            np.add.at(moment, leaf, weighted_units(power * scales.unit[leaf], weight, targets.whole_weights))
        return moments

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Array:
        leaves = np.concatenate([predict.find_leaves(tree, table.read(span)) for span in table.chunks()])
        return leaves if answers is None else answers[leaves]

    def _route(self, moves: Moves) -> tuple[Array, Array]:
        """The rows that move, and for each its position among the moves' children."""
        rows, move = self._rows_of(moves.node)
        feature, table = moves.feature[move], moves.table[move]
        bin_ = self._binned[rows, feature]
        is_missing = bin_ == self._bins.n_bins[feature]
        branch = np.where(is_missing, moves.missing_branch[move], bin_ > moves.last_left_bin[move])
        by_table = table != NO_TABLE
        branch[by_table] = moves.tables[table[by_table], bin_[by_table]]
        return rows, moves.first_children[move] + branch

    def _rows_of(self, nodes: Array) -> tuple[Array, Array]:
        """The rows in these nodes, and for each its node's position in `nodes`."""
        position_of_node = np.full(self._n_nodes, -1)
        position_of_node[nodes] = np.arange(len(nodes))
        position = position_of_node[self._node_of_row]
        rows = np.flatnonzero(position >= 0)
        return rows, position[rows]
