"""The memory and the threads with which some trees grow, stepwise or resident."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputree.backends.cpu import tuning
from gputree.backends.cpu.binned_table import BinnedTable
from gputree.backends.cpu.grow.bags import Bagging, bag_step
from gputree.backends.cpu.grow.counting import PLANE_SLOTS
from gputree.backends.cpu.grow.lanes import MAX_LANE_CLASSES
from gputree.backends.cpu.grow.state import LOOK_AHEAD_ROWS, Growth, Histograms, Rules, Sample
from gputree.backends.cpu.native.intrinsics import N_LANES
from gputree.backends.cpu.native.team import Team
from gputree.backends.cpu.scratch import allocate_scratch
from gputree.backends.row_ranges import bag_pieces
from gputree.backends.sizing import histogram_layout, histogram_room
from gputree.core.bags import Bags
from gputree.core.criteria import ENTROPY, GAIN_RATIO, GINI, xlog2x_table
from gputree.core.records import CATEGORICAL, SearchRules
from gputree.core.targets import Targets
from gputree.core.types import BYTE_VALUES, ROW, SUM, Array
from gputree.data.cuts import Bins


class Workspace:
    def __init__(
        self,
        table: BinnedTable,
        bins: Bins,
        targets: Targets,
        rules: SearchRules,
        n_trees: int,
        n_threads: int,
    ) -> None:
        self.tuning = tune = tuning.TUNING
        self.bins, self.targets, self.n_trees = bins, targets, n_trees
        channels, n_rows = targets.channels, len(table.rows)
        n_threads = min(n_threads, max(n_trees * n_rows * table.n_features // tune.min_task_cells, 1))
        self.growth = Growth(
            table=_table_sample(table, targets, n_trees),
            n_features=table.n_features,
            offsets=bins.offsets,
            n_classes=channels.n_classes,
            weighted=channels.weighted,
            width=channels.width,
            is_plain=channels.histogram_type == np.int32,
            has_exact=targets.has_exact,
            whole_weights=targets.whole_weights,
            rules=Rules(),
            xlog2x=xlog2x_table() if rules.criterion in (ENTROPY, GAIN_RATIO) else np.empty(0),
            histograms=self._plan_histograms(table, rules, n_threads),
            piece_rows=tune.piece_rows,
        )
        self.use_rules(rules)
        self.use_buffers(
            np.empty((self.room.n_buffers, self.growth.histograms.n_entries), channels.histogram_type)
        )

        row_bytes = table.rows.shape[1] + (2 if self.growth.is_plain else 16)
        is_cached = n_rows * row_bytes <= tune.compact_bytes
        compact_rows = 0 if is_cached else tune.compact_bytes // row_bytes
        first_buffers = np.arange(n_threads) * self.room.n_buffers // n_threads
        scratches = [allocate_scratch(self.growth, compact_rows, int(first)) for first in first_buffers]
        self.team = Team(scratches, tune.max_task_cells)
        self.bagging = Bagging(
            growth=self.growth,
            resampled=targets.resampled,
            given_weights=targets.weights,
            given_values=targets.values,
            derived=targets.derived,
            cursors=np.empty(n_trees, np.int64),
            totals=np.empty((n_trees, channels.width), SUM),
        )
        self._bags: Bags | None = None

    @property
    def min_task_cells(self) -> int:
        """A task of counting also empties its tile."""
        histograms = self.growth.histograms
        tile_entries = histograms.n_entries * histograms.tile_columns // histograms.n_columns
        return max(self.tuning.min_task_cells, int(self.tuning.task_cells_per_entry * tile_entries))

    @property
    def max_task_rows(self) -> int:
        return max(self.tuning.max_task_rows, 16 * BYTE_VALUES * self.growth.n_classes)

    @property
    def n_tasks(self) -> int:
        n_threads = len(self.team.scratches)
        return 1 if n_threads == 1 else n_threads * self.tuning.tasks_per_thread

    def most_count_tasks(self, n_nodes: int) -> int:
        """That `list_count_tasks` can cut so many nodes into."""
        histograms, n_rows = self.growth.histograms, self.n_trees * self.growth.table.n_rows
        least_cells = min(self.min_task_cells, self.tuning.max_task_cells)
        least_rows = min(max(least_cells // histograms.tile_columns, 1), self.max_task_rows)
        return (n_nodes + n_rows // least_rows) * -(-histograms.n_columns // histograms.tile_columns)

    def use_rules(self, rules: SearchRules) -> None:
        fields = rules._asdict() | {"roles": rules.roles.astype(np.int64)}
        self.growth.rules.update(**fields, n_group_words=rules.groups.shape[1])

    def use_buffers(self, buffers: Array) -> None:
        self.buffers = np.ascontiguousarray(buffers)
        flat = self.buffers.reshape(-1)
        sums = np.empty(0, SUM) if self.growth.is_plain else flat
        locks = np.zeros(len(buffers), np.int64)
        self.growth.histograms.update(counts=flat.view(np.int32), sums=sums, locks=locks)

    def fill_bags(self, bags: Bags, on_break: Callable[[], None] | None = None) -> Array:
        """Put each tree's rows at the start of its part of the row list, and return their totals.

        The team must be at work.
        """
        bagging, n_rows, n_trees = self.bagging, self.growth.table.n_rows, len(bags.keys)
        if self._bags is None or bags.runs is not self._bags.runs or n_trees != len(self._bags.keys):
            placed = bags.placed(n_rows)
            pieces, shifts = bag_pieces(placed, self.tuning.piece_rows)
            weight_bits = np.empty(len(pieces), np.int64)
            bagging.update(
                pieces=pieces, shifts=shifts, weight_bits=weight_bits, n_table_rows=placed.n_table_rows
            )
        self._bags = bags
        bagging.update(
            keys=np.ascontiguousarray(bags.keys),
            steps=bags.steps,
            n_steps=len(bags.steps),
            class_factors=np.ascontiguousarray(bags.class_factors),
            has_class_factors=len(bags.class_factors) > 0,
        )
        bagging.cursors[:], bagging.totals[:] = 2 * n_rows * np.arange(self.n_trees), 0
        self.team.run(bag_step, bagging, len(bagging.pieces), on_break)
        self.growth.histograms.update(weight_bits=int(bagging.weight_bits.max(initial=0)).bit_length())
        return bagging.totals[:n_trees].copy()

    def run_alone(self, step: Any, state: Any, n_tasks: int) -> None:
        """A step that no other follows at once."""
        with self.team:
            self.team.run(step, state, n_tasks)

    def _plan_histograms(self, table: BinnedTable, rules: SearchRules, n_threads: int) -> Histograms:
        tune, channels, n_rows = self.tuning, self.targets.channels, len(table.rows)
        slot_starts, counts_drawn = histogram_layout(self.bins, rules.max_features)
        n_columns, n_entries = len(slot_starts) - 1, int(slot_starts[-1]) * channels.width
        budget = max(tune.histogram_budget_bytes, int(tune.histogram_budget_share * len(table.flat)))
        buffer_bytes = n_entries * channels.histogram_type.itemsize
        if self.targets.derived:
            budget = max(2 * budget, min(tune.boosting_buffers * buffer_bytes, 2 * len(table.flat)))
        if counts_drawn:  # nothing is kept for subtraction, so few buffers do, and they stay in cache
            budget = tune.drawn_budget_bytes * n_threads
        small_rows = min(int(tune.small_cells_per_entry * n_entries / n_columns), n_rows)
        lane_slots = self._lane_slots(rules)
        if (
            2 * np.count_nonzero(lane_slots) > len(lane_slots)
            and budget < tune.buffers_to_subtract * buffer_bytes
        ):
            small_rows = min(max(small_rows, tune.lane_rows[1]), n_rows)
        self.room = histogram_room(budget, buffer_bytes, self.n_trees * n_rows, small_rows, counts_drawn)

        slot_bytes = 4 if channels.histogram_type == np.int32 else 16
        column_bytes = slot_bytes * max(channels.n_classes, 1) * PLANE_SLOTS
        tile_columns = min(max(tune.tile_bytes // column_bytes, 1), tune.max_tile_columns)
        if tile_columns > tune.tile_column_step:
            tile_columns -= tile_columns % tune.tile_column_step
        return Histograms(
            n_entries=n_entries,
            slot_starts=slot_starts,
            counts_drawn=counts_drawn,
            counts_entries=self.targets.derived and len(table.entry_starts) > 0 and not counts_drawn,
            n_columns=n_columns,
            tile_columns=min(tile_columns, n_columns),
            small_rows=small_rows,
            lane_slots=lane_slots,
            min_lane_rows=tune.lane_rows[0],
        )

    def _lane_slots(self, rules: SearchRules) -> Array:
        """Features are screened together if all are numbers with many bins."""
        channels, n_features = self.targets.channels, len(self.bins.n_bins)
        n_slots = np.zeros(-(-n_features // N_LANES) * N_LANES, np.int64)
        is_plain_gini = rules.criterion == GINI and not channels.weighted
        is_wide = (
            np.count_nonzero(self.bins.n_bins > self.tuning.min_lane_bins) >= self.tuning.min_lane_features
        )
        is_wide &= rules.max_features == n_features
        if is_plain_gini and is_wide and channels.n_classes <= MAX_LANE_CLASSES:
            n_slots[:n_features] = np.where(rules.roles == CATEGORICAL, 0, self.bins.n_bins + 1)
        groups = n_slots.reshape(-1, N_LANES)
        return np.where(groups.min(axis=1) > self.tuning.min_lane_bins, groups.max(axis=1), 0)


def _table_sample(table: BinnedTable, targets: Targets, n_trees: int) -> Sample:
    n_rows, row_bytes = table.rows.shape
    weights, values, row_step = targets.weights, targets.values, 1
    if targets.per_tree:
        row_step = 1 if targets.channels.n_classes else 2
        weights = np.empty(n_trees * n_rows * row_step, SUM)
        values = weights[1:]
    return Sample(
        columns=table.columns,
        has_columns=len(table.columns) > 0,
        entries=table.entries,
        entry_starts=table.entry_starts,
        cells=table.flat,
        row_bytes=row_bytes,
        n_rows=n_rows,
        rows=np.zeros(2 * n_trees * n_rows + LOOK_AHEAD_ROWS, ROW),
        labels=targets.labels,
        weights=weights,
        values=values,
        exact=targets.exact,
        row_step=row_step,
        tree_step=n_rows * row_step if targets.per_tree else 0,
    )
