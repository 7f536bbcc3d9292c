"""The memory with which some trees grow, stepwise or resident."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputree.backends.cpu import tuning
from gputree.backends.cpu.grow.bags import Bagging, BagScratch, fill_bags
from gputree.backends.cpu.grow.counting import PLANE_SLOTS
from gputree.backends.cpu.grow.histogram import Counting, counting_for
from gputree.backends.cpu.grow.lanes import MAX_LANE_CLASSES, N_LANES
from gputree.backends.cpu.grow.partition import MoveScratch
from gputree.backends.cpu.grow.routing import RouteScratch, Routing, Target
from gputree.backends.cpu.grow.sources import SearchScratch
from gputree.backends.cpu.grow.state import (
    FOR_CONSTRAINTS,
    FOR_DRAWS,
    FOR_LANES,
    FOR_LASSO,
    FOR_MULTIWAY,
    FOR_OTHER_CRITERIA,
    FOR_PACKED_DRAWS,
    FOR_PACKED_TABLES,
    FOR_WIDE_TABLES,
    LOOK_AHEAD_ROWS,
    Growth,
    Histograms,
    Rules,
    Sample,
    Scale,
)
from gputree.backends.cpu.native.structs import LINE_BYTES, Struct
from gputree.backends.cpu.native.team import Team
from gputree.backends.cpu.table.binned import BinnedTable, Layout
from gputree.backends.row_ranges import bag_pieces
from gputree.backends.sizing import histogram_layout, histogram_room
from gputree.core.bags import Bags
from gputree.core.criteria import ENTROPY, GAIN_RATIO, GINI, SQUARED_ERROR, xlog2x_table
from gputree.core.records import CATEGORICAL, SearchRules
from gputree.core.targets import Targets
from gputree.core.types import BYTE_VALUES, MAX_ROWS, ROW, SUM, Array
from gputree.data.cuts import Bins

# Finding a drawn feature among a sparse node's rows costs as much as counting so many by their entries.
FEATURES_PER_DRAWN = 20
# A band may have a slot for each entry, and subtraction needs two histograms.
BUFFER_BYTES_PER_ENTRY = 56


def draws_few(rules: SearchRules) -> bool:
    """So few that a packed table's nodes had better take only those."""
    return FEATURES_PER_DRAWN * rules.max_features <= rules.tree_features


class Problem(NamedTuple):
    table: BinnedTable
    bins: Bins
    targets: Targets
    rules: SearchRules

    def team(self, n_threads: int, n_trees_at_once: int, max_depth: int | None, n_turns: int = 1) -> Team:
        """For calls of compiled code that each grow so many trees so deep."""
        tune, n_cells = tuning.TUNING, n_trees_at_once * self.table.n_cells
        if histogram_layout(self.bins, self.rules)[1]:  # only drawn features are counted
            n_cells = n_cells * self.rules.max_features // len(self.bins)
        n_levels = min(max_depth or MAX_ROWS, 2 * len(self.table.rows).bit_length())
        n_threads = min(n_threads, max(n_turns * n_cells // tune.min_thread_cells, 1))
        return Team(
            n_threads, n_cells * n_levels * self.targets.channels.n_leaf_values > tune.max_waited_cells
        )


class Workspace:
    def __init__(self, problem: Problem, n_trees: int, team: Team, is_lone: bool = False) -> None:
        """A lone one belongs to one of the team's threads."""
        table, bins, targets, rules = problem
        self.tuning, self.team, self.n_threads = tuning.TUNING, team, 1 if is_lone else team.n_threads
        self.bins, self.targets, self.n_trees = bins, targets, n_trees
        channels, layout = targets.channels, table.layout(bins)
        self.growth = growth = Growth(
            crew=team.loner if is_lone else team.crew,
            loner=team.loner,
            table=_table_sample(table, targets, n_trees),
            layout=layout,
            n_features=table.n_features,
            offsets=bins.offsets,
            has_classes=channels.has_classes,
            n_classes=channels.n_classes,
            n_leaf_values=channels.n_leaf_values,
            weighted=channels.weighted,
            width=channels.width,
            is_plain=channels.histogram_type == np.int32,
            has_exact=targets.has_exact,
            whole_weights=targets.whole_weights,
            rules=Rules(scale=Scale.zeros(1)),
            xlog2x=xlog2x_table() if rules.criterion in (ENTROPY, GAIN_RATIO) else np.empty(0),
            histograms=self._plan_histograms(table, layout, rules),
            piece_rows=self.tuning.piece_rows,
        )
        FOR_PACKED_TABLES.link_if(layout.is_packed)
        FOR_DRAWS.link_if(rules.max_features < len(bins))
        FOR_PACKED_DRAWS.link_if(rules.max_features < rules.tree_features and layout.is_packed)
        FOR_LANES.link_if(growth.histograms.lane_slots.any())
        FOR_WIDE_TABLES.link_if(growth.histograms.lane_slots.any() or growth.table.row_bytes > LINE_BYTES)
        FOR_MULTIWAY.link_if(rules.multiway)
        FOR_OTHER_CRITERIA.link_if(rules.criterion not in (GINI, SQUARED_ERROR))
        FOR_CONSTRAINTS.link_if(
            rules.bounded or rules.groups.size or rules.random_cuts or rules.tree_features < len(bins)
        )
        self.use_rules(rules)
        self.use_exponents(targets.weight_exponent, targets.value_exponent)
        self.use_buffers(
            np.empty((self.room.n_buffers, growth.histograms.n_entries), channels.histogram_type)
        )
        threads = range(self.n_threads)
        self.search_scratches = SearchScratch.several(SearchScratch.allocate(growth) for _ in threads)
        self.move_scratches = MoveScratch.several(MoveScratch.allocate(growth) for _ in threads)
        self.bagging = Bagging(
            growth=growth,
            scratches=BagScratch.several(BagScratch.allocate(growth) for _ in threads),
            resampled=targets.resampled,
            given_weights=targets.weights,
            given_values=targets.values,
            derived=targets.derived,
            first_tree=np.zeros(1, np.int64),
            cursors=np.empty(n_trees, np.int64),
            totals=np.empty((n_trees, channels.width), SUM),
        )
        self._bags: Bags | None = None

    def counting(self, n_nodes: int) -> Counting:
        tune = self.tuning
        return counting_for(
            self.growth,
            n_nodes,
            self.n_trees * self.growth.table.n_rows,
            n_tasks=1 if self.n_threads == 1 else self.n_threads * tune.count_tasks_per_thread,
            min_task_cells=tune.min_task_cells,
            max_task_cells=tune.max_task_cells,
            max_task_rows=max(tune.max_task_rows, 16 * BYTE_VALUES * self.growth.n_classes),
        )

    def routing(self, **fields: Any) -> Routing:
        scratches = (RouteScratch.allocate(self.growth, moves) for moves in self.move_scratches)
        return Routing(
            growth=self.growth, scratches=RouteScratch.several(scratches), target=Target.zeros(1), **fields
        )

    def use_rules(self, rules: SearchRules) -> None:
        FOR_LASSO.link_if(rules.l1)
        fields = rules._asdict() | {"roles": rules.roles.astype(np.int64)}
        scale: Any = self.growth.rules.scale
        for name in ("min_weight", "l2", "l1"):
            scale[name] = fields.pop(name)
        self.growth.rules.update(**fields, n_group_words=rules.groups.shape[1])

    def use_exponents(self, weight_exponent: int, value_exponent: int) -> None:
        scale: Any = self.growth.rules.scale
        scale["weight_exponent"], scale["value_exponent"] = weight_exponent, value_exponent

    def use_buffers(self, buffers: Array) -> None:
        self.buffers = np.ascontiguousarray(buffers)
        flat = self.buffers.reshape(-1)
        sums = np.empty(0, SUM) if self.growth.is_plain else flat
        self.growth.histograms.update(counts=flat.view(np.int32), sums=sums)

    def use_bags(self, bags: Bags) -> None:
        if self._bags is None or bags.runs is not self._bags.runs or len(bags.keys) != len(self._bags.keys):
            placed = bags.placed(self.growth.table.n_rows)
            pieces, shifts = bag_pieces(placed, self.tuning.piece_rows)
            self.bagging.update(
                pieces=pieces,
                n_pieces=len(pieces),
                shifts=shifts,
                weight_bits=np.empty(len(pieces), np.int64),
            )
        self._bags = bags
        self.bagging.update(
            keys=bags.keys.copy(),
            groups=bags.groups,
            has_groups=bags.n_groups > 0,
            n_units=bags.n_units or self.growth.table.n_rows,
            steps=bags.steps,
            n_steps=len(bags.steps),
            class_factors=np.ascontiguousarray(bags.class_factors),
            has_class_factors=len(bags.class_factors) > 0,
        )

    def fill_bags(self, bags: Bags) -> Array:
        """Put each tree's rows in its root, and return their totals. The team must be at work."""
        self.use_bags(bags)
        self.team.lead(partial(fill_bags, self.bagging, len(bags.keys)))
        return self.bagging.totals[: len(bags.keys)].copy()

    def run_alone(self, step: Any, state: Struct, n_tasks: int) -> None:
        """A step that no other follows at once."""
        with self.team:
            self.team.run(step, state, n_tasks)

    def _plan_histograms(self, table: BinnedTable, layout: Layout, rules: SearchRules) -> Histograms:
        tune, channels, n_rows = self.tuning, self.targets.channels, len(table.rows)
        slot_starts, counts_drawn = histogram_layout(self.bins, rules)
        if layout.is_packed:
            counts_drawn = draws_few(rules)
        if not counts_drawn:
            slot_starts = layout.slot_starts
        n_columns, n_entries = len(slot_starts) - 1, int(slot_starts[-1]) * channels.width
        row_cells = n_columns if counts_drawn else max(table.n_cells // n_rows, 1)
        budget = max(tune.histogram_budget_bytes, int(tune.histogram_budget_share * len(table.flat)))
        buffer_bytes = n_entries * channels.histogram_type.itemsize
        if self.targets.derived:
            most_bytes = 2 * len(table.flat) + BUFFER_BYTES_PER_ENTRY * len(layout.entries)
            budget = max(2 * budget, min(tune.boosting_buffers * buffer_bytes, most_bytes))
        if counts_drawn:  # nothing is kept for subtraction, so few buffers do, and they stay in cache
            budget = tune.drawn_budget_bytes * self.n_threads

        small_rows = min(int(tune.small_cells_per_entry * n_entries / row_cells), n_rows)
        lane_slots = self._lane_slots(layout, rules)
        has_lanes = 2 * np.count_nonzero(lane_slots) > len(lane_slots)
        if has_lanes and budget < tune.buffers_to_subtract * buffer_bytes:
            small_rows = min(max(small_rows, tune.lane_rows[1]), n_rows)
        few_rows = small_rows if channels.has_classes else min(small_rows, tune.max_unscreened_rows)
        if layout.is_packed and counts_drawn:  # their lists serve better than any histogram
            small_rows = n_rows
        self.room = histogram_room(
            budget, buffer_bytes, self.n_trees * n_rows, small_rows, subtracts=not counts_drawn
        )

        slot_bytes = 4 if channels.histogram_type == np.int32 else 16
        column_bytes = slot_bytes * channels.n_leaf_values * PLANE_SLOTS
        tile_columns = min(max(tune.tile_bytes // column_bytes, 1), tune.max_tile_columns)
        if tile_columns > tune.tile_column_step:
            tile_columns -= tile_columns % tune.tile_column_step
        return Histograms(
            n_entries=n_entries,
            slot_starts=slot_starts,
            counts_drawn=counts_drawn,
            drawn=np.empty((self.room.n_buffers * counts_drawn, rules.max_features), np.int64),
            subtracts=self.room.subtracts,
            n_columns=n_columns,
            is_counted=np.ones(n_columns, np.uint8),
            row_cells=row_cells,
            tile_columns=min(tile_columns, n_columns),
            small_rows=small_rows,
            few_rows=few_rows,
            lane_slots=lane_slots,
            min_lane_rows=tune.lane_rows[0],
            weight_bits=np.zeros(1, np.int64),
        )

    def _lane_slots(self, layout: Layout, rules: SearchRules) -> Array:
        """Features are screened together if all are numbers with many bins."""
        channels, n_features = self.targets.channels, len(self.bins.n_bins)
        n_slots = np.zeros(-(-n_features // N_LANES) * N_LANES, np.int64)
        is_plain_gini = rules.criterion == GINI and not channels.weighted
        is_wide = (
            np.count_nonzero(self.bins.n_bins > self.tuning.min_lane_bins) >= self.tuning.min_lane_features
        )
        is_wide &= rules.max_features == n_features and not layout.is_packed
        if is_plain_gini and is_wide and channels.n_classes <= MAX_LANE_CLASSES:
            n_slots[:n_features] = np.where(rules.roles == CATEGORICAL, 0, self.bins.n_bins + 1)
        groups = n_slots.reshape(-1, N_LANES)
        return np.where(groups.min(axis=1) > self.tuning.min_lane_bins, groups.max(axis=1), 0)


def _table_sample(table: BinnedTable, targets: Targets, n_trees: int) -> Sample:
    n_rows, row_bytes = table.rows.shape
    weights, values, row_step = targets.weights, targets.values, 1
    if targets.per_tree:
        row_step = 1 if targets.channels.has_classes else 2
        weights = np.empty(n_trees * n_rows * row_step, SUM)
        values = weights[1:]
    return Sample(
        columns=table.columns,
        has_columns=len(table.columns) > 0,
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
