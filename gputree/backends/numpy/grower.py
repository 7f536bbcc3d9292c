"""Every node gets a stored histogram of all features, and each row simply notes its node in each tree."""

import numpy as np

from gputree.backends.numpy import split
from gputree.backends.numpy.boosting import NumpyScores
from gputree.backends.sizing import histogram_room
from gputree.core.bags import Bags, scaled_weight
from gputree.core.losses import Objective
from gputree.core.records import (
    NO_BUFFER,
    NO_FEATURE,
    NO_TABLE,
    VALUE_CHANNEL,
    VARIES,
    WEIGHT_CHANNEL,
    Channels,
    Frontier,
    HistogramJobs,
    LeafScales,
    Moves,
    Rows,
    SearchRules,
    Splits,
)
from gputree.core.segments import owners
from gputree.core.targets import Targets, weighted_units
from gputree.core.types import SUM, Array
from gputree.data.cuts import Bins
from gputree.data.table import CHUNK_CELLS, spans

HISTOGRAM_BUDGET_BYTES = 32 << 20
OUT_OF_BAG = -1

# Indices into arrays of the shape (trees, rows).
Places = tuple[Array, ...]

# Pairs of each row's channel and what the row adds to it.
Amounts = list[tuple[Array, Array]]


class NumpyGrower:
    def __init__(self, binned: Array, bins: Bins, targets: Targets, n_trees: int) -> None:
        self._binned, self._bins, self._targets = binned, bins, targets
        self._weights, self._values = np.ones((2, n_trees, len(binned)), SUM)
        shape = int(bins.offsets[-1]), targets.channels.width
        self.room = histogram_room(
            HISTOGRAM_BUDGET_BYTES, 8 * shape[0] * shape[1], self._weights.size, 0, subtracts=True
        )
        self._histograms = np.empty((self.room.n_buffers, *shape), SUM)

    def start_trees(self, bags: Bags, rules: SearchRules) -> Array:
        targets, (n_trees, n_rows) = self._targets, self._weights.shape
        counts = bags.placed(n_rows).counts(slice(None))
        weights = targets.weights
        if len(bags.class_factors):
            # The factors keep only the weights of the rows in the bag within range.
            weights = scaled_weight(weights * (counts > 0), bags.class_factors[:, targets.labels])
        for own, given in ((self._weights, weights), (self._values, targets.values)):
            if len(given):
                own[:] = given * counts
        self._rules, self._n_nodes = rules, n_trees
        self._node_of_row = np.where(counts > 0, np.arange(n_trees)[:, None], OUT_OF_BAG)
        return self._totals(*self._rows_of(np.arange(n_trees)), n_trees)

    def constant_bins(self, nodes: Array) -> Array:
        (_, rows), node = self._rows_of(nodes)
        constant = np.empty((len(nodes), self._binned.shape[1]), np.int16)
        constant[node] = self._binned[rows]
        row, feature = np.nonzero(constant[node] != self._binned[rows])
        constant[node[row], feature] = VARIES
        return constant

    def build_histograms(self, jobs: HistogramJobs, drawn: Array) -> None:
        places, job = self._rows_of(jobs.node)
        self._histograms[jobs.buffer] = 0
        _add_rows(
            self._histograms,
            jobs.buffer[job],
            places[1],
            self._binned,
            self._bins.offsets,
            self._amounts(places),
        )
        derived = jobs.parent_buffer != NO_BUFFER
        self._histograms[jobs.parent_buffer[derived]] -= self._histograms[jobs.buffer[derived]]

    def find_splits(self, frontier: Frontier, buffers: Array, drawn: Array) -> Splits:
        channels = self._targets.channels
        splits = split.find_splits(self._histograms[buffers], frontier, self._bins, channels, self._rules)
        if self._targets.has_exact:
            lowest, highest = self.target_ranges(frontier.node)
            splits.feature[lowest == highest] = NO_FEATURE
        return splits

    def branch_totals(self, moves: Moves) -> Array:
        return self._totals(*self._route(moves), moves.n_children.sum())

    def partition(self, moves: Moves, children: Frontier) -> None:
        places, child = self._route(moves)
        self._node_of_row[places] = children.node[child]
        self._n_nodes = children.node[-1] + 1

    def target_ranges(self, leaves: Array) -> tuple[Array, Array]:
        (_, rows), leaf = self._rows_of(leaves)
        lowest, highest = np.full(len(leaves), np.inf), np.full(len(leaves), -np.inf)
        np.minimum.at(lowest, leaf, self._targets.exact[rows])
        np.maximum.at(highest, leaf, self._targets.exact[rows])
        return lowest, highest

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        targets = self._targets
        places, leaf = self._rows_of(leaves)
        scaled = (targets.exact[places[1]] * scales.shrink[leaf] - scales.origin[leaf]) * scales.stretch[leaf]
        weight, moments = self._weights[places], np.zeros((len(leaves), 2), SUM)
        for moment, power in zip(moments.T, (scaled, scaled * scaled), strict=True):
            np.add.at(moment, leaf, weighted_units(power * scales.unit[leaf], weight, targets.whole_weights))
        return moments

    def keep_scores(self, objective: Objective) -> NumpyScores:
        return NumpyScores(objective, self._binned, self._bins, self._weights, self._values)

    def reserve(self, n_buffers: int) -> None:
        self._histograms = np.empty((n_buffers, *self._histograms.shape[1:]), SUM)

    def read_histograms(self, buffers: Array) -> Array:
        return self._histograms[buffers]

    def write_histograms(self, histograms: Array) -> None:
        self._histograms = histograms

    def read_rows(self, nodes: Array) -> Rows:
        (places, node), channels = self._rows_of(nodes), self._targets.channels
        trees, rows = np.array(places)[:, np.argsort(node)]
        return Rows(
            self._binned[rows],
            self._targets.labels[rows if channels.has_classes else slice(0)],
            self._weights[trees, rows][: len(rows) * channels.weighted],
            self._values[trees, rows][: len(rows) * (not channels.has_classes)],
        )

    def regroup(self, rows: Array, counts: Array) -> None:
        self._node_of_row[:], self._n_nodes = OUT_OF_BAG, len(counts)
        self._node_of_row[0, rows] = owners(counts)

    def _amounts(self, places: Places) -> Amounts:
        channels = self._targets.channels
        labels = self._targets.labels[places[1]] if channels.has_classes else self._targets.labels
        return _channel_amounts(channels, labels, self._weights[places], self._values[places])

    def _totals(self, places: Places, owner: Array, n_owners: int) -> Array:
        totals = np.zeros((n_owners, self._targets.channels.width), SUM)
        for channel, amount in self._amounts(places):
            np.add.at(totals.reshape(-1), owner * totals.shape[1] + channel, amount)
        return totals

    def _route(self, moves: Moves) -> tuple[Places, Array]:
        """The rows that move, and for each its position among the moves' children."""
        places, move = self._rows_of(moves.node)
        feature, table = moves.feature[move], moves.table[move]
        bin_ = self._binned[places[1], feature]
        is_missing = bin_ == self._bins.n_bins[feature]
        branch = np.where(is_missing, moves.missing_branch[move], bin_ > moves.last_left_bin[move])
        by_table = table != NO_TABLE
        branch[by_table] = moves.tables[table[by_table], bin_[by_table]]
        return places, moves.first_children[move] + branch

    def _rows_of(self, nodes: Array) -> tuple[Places, Array]:
        """The rows in these nodes, and for each its node's position in `nodes`."""
        position_of_node = np.full(self._n_nodes + 1, -1)  # OUT_OF_BAG finds the last
        position_of_node[nodes] = np.arange(len(nodes))
        position = position_of_node[self._node_of_row]
        places = np.nonzero(position >= 0)
        return places, position[places]


def _add_rows(
    histograms: Array, buffer_of_row: Array, rows: Array, binned: Array, offsets: Array, added: Amounts
) -> None:
    """`histograms` has the shape (buffers, slots, channels)."""
    _, n_slots, width = histograms.shape
    for span in spans(len(rows), max(CHUNK_CELLS // binned.shape[1], 1)):
        slots = buffer_of_row[span, None] * n_slots + offsets[:-1] + binned[rows[span]]
        for channel, amount in added:
            cells = slots * width + channel[span, None]
            np.add.at(histograms.reshape(-1), cells.ravel(), np.repeat(amount[span], binned.shape[1]))


def _channel_amounts(channels: Channels, labels: Array, weights: Array, values: Array) -> Amounts:
    one = np.ones_like(weights)
    weight = weights if channels.weighted else one
    if channels.has_classes:
        added = [(labels, weight)]
    else:
        added = [(WEIGHT_CHANNEL * one, weight), (VALUE_CHANNEL * one, values)]
    return [*added, ((channels.width - 1) * one, one)] if channels.weighted else added
