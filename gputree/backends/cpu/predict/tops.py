"""The top of each tree, its first 255 splits, as steps that compare bytes. Most boosted trees are all top.

A row's state in a tree is a byte, its slot. It starts as 0 and stays when the row goes left. Going right at
split i makes it i + 1. So the splits can be taken in their order, for all rows at once, each as the step

    slot = target if slot == source and cell & mask > limit else slot

Cells are bytes too. A column of numbers holds a value's rank among 127 of the model's thresholds, or 128 if
it is missing, which the mask drops where missing values go left. A column of categories has a bit for each of
8 levels, and a split takes a step for each column in which some go right.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gputree.core.segments import owners, ranges, ranks_within, starts
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import Ensemble
from gputree.model.tree import BY_CATEGORY

MAX_SPLITS = 255
# A step waits for the one before, so it needs several registers of rows to keep the processor busy.
BLOCK_ROWS = 512
RANKS_PER_COLUMN, MISSING_RANK = 127, 128
LEVELS_PER_COLUMN = 8
# Thresholds are searched in runs that `Bins` can hold. A run serves up to two columns.
RUN_LENGTH = 2 * RANKS_PER_COLUMN
_BIN_RANGE = 256


class Runs(NamedTuple):
    """What cells are binned by: a run of one feature's thresholds, or all of its categories."""

    features: Array
    is_category: Array
    bins: Bins


class Steps(NamedTuple):
    runs: Runs
    first_columns: Array  # per run, and last their number
    first_bins: Array  # per column: the first of its run's bins that it tells apart
    first_steps: Array  # per tree, and last their number
    columns: Array  # per step
    operands: Array  # (steps, 4): source, target, mask and limit


class _Tests(NamedTuple):
    """Steps whose columns have no numbers yet."""

    splits: Array
    runs: Array
    first_bins: Array
    masks: Array
    limits: Array


class Tops:
    """Its nodes are numbered tree after tree, as an ensemble's are."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._walk = walk = ensemble.walk
        self.node_count = np.minimum(ensemble.node_count, 2 * MAX_SPLITS + 1)
        self.n_slots = self.node_count // 2 + 1
        self.are_whole = bool((self.node_count == ensemble.node_count).all())
        self._place = ranks_within(self.node_count)  # in its tree
        nodes = np.repeat(walk.roots, self.node_count) + self._place
        routes = walk.routes if self.are_whole else walk.routes[nodes]
        self._is_split = (routes["feature"] >= 0) & (routes["child"] >> 1 < 2 * MAX_SPLITS)
        self._splits = np.flatnonzero(self._is_split)
        self._thresholds, features, self._children = (
            routes[name][self._splits] for name in ("threshold", "feature", "child")
        )
        self._features = features & ~BY_CATEGORY
        self._n_levels = np.zeros(len(features), np.int64)  # with missing as one; 0 for a number
        if (by_category := features >= BY_CATEGORY).any():
            first_splits = np.repeat(starts(ensemble.node_count // 2), self.node_count // 2)
            splits = first_splits + (self._children >> 2)
            self._n_levels[by_category] = ensemble.category_count[splits[by_category]]

    @cached_property
    def n_features(self) -> int:
        return int(np.count_nonzero(np.bincount(self._features)))

    @cached_property
    def most_steps(self) -> int:
        return int(np.maximum(-(-self._n_levels // LEVELS_PER_COLUMN), 1).sum())

    @cached_property
    def end_slots(self) -> Array:
        """The slot of each node at which a top ends."""
        return self._slots[~self._is_split]

    def end_nodes(self) -> Array:
        """For each slot of each tree, that node, counted from the tree's root."""
        n_slots = self.n_slots
        nodes = np.empty(n_slots.sum(), np.int32)
        nodes[np.repeat(starts(n_slots), n_slots) + self.end_slots] = self._place[~self._is_split]
        return nodes

    def steps(self) -> Steps:
        (number_runs, on_numbers), (level_runs, on_levels) = self._number_tests(), self._level_tests()
        runs = Runs(
            np.append(number_runs.features, level_runs.features).astype(np.int64),
            np.append(number_runs.is_category, level_runs.is_category),
            Bins.joined([number_runs.bins, level_runs.bins]),
        )
        on_levels = on_levels._replace(runs=on_levels.runs + len(number_runs.features))
        order = np.argsort(np.append(on_numbers.splits, on_levels.splits), kind="stable")
        tests = _Tests(*(np.append(*both)[order] for both in zip(on_numbers, on_levels, strict=True)))
        columns, column_of_step = _numbered(tests.runs * _BIN_RANGE + tests.first_bins)
        operands = np.empty((len(order), 4), np.uint8)
        operands[:, 0] = self._slots[self._splits[tests.splits]]
        operands[:, 1] = (self._children[tests.splits] >> 2) + 1
        operands[:, 2], operands[:, 3] = tests.masks, tests.limits
        return Steps(
            runs,
            np.searchsorted(columns // _BIN_RANGE, np.arange(len(runs.features) + 1)),
            (columns % _BIN_RANGE).astype(np.uint8),
            np.searchsorted(tests.splits, np.append(0, np.cumsum(self.node_count // 2))),
            column_of_step.astype(np.int32),
            operands,
        )

    @cached_property
    def _slots(self) -> Array:
        """A node has that of the nearest right child or root, itself or above it."""
        origin = np.arange(len(self._place))
        origin[np.flatnonzero(self._place & 1)] = self._splits
        while (self._place[origin] & 1).any():
            origin = origin[origin]
        return self._place[origin] // 2

    def _number_tests(self) -> tuple[Runs, _Tests]:
        splits = np.flatnonzero(self._n_levels == 0)
        values, value_of_split = np.unique(self._thresholds[splits], return_inverse=True)
        n_values = max(len(values), 1)
        pairs, pair_of_split = _numbered(self._features[splits].astype(np.int64) * n_values + value_of_split)
        features, thresholds = pairs // n_values, values[pairs % n_values]
        rank = ranks_within(np.unique(features, return_counts=True)[1]) % RUN_LENGTH
        run = np.cumsum(rank == 0) - 1
        # The last bin reaches to infinity, which may also be a threshold.
        is_bounded = thresholds < np.inf
        n_bins = np.bincount(run, is_bounded).astype(np.int64) + 1
        edges = _open_edges(n_bins)
        edges[starts(n_bins + 1)[run] + rank] = thresholds
        runs = Runs(features[rank == 0], np.zeros(len(n_bins), bool), _bins(edges, n_bins))
        rank, masks = rank[pair_of_split], np.where(self._children[splits] & 1, 255, MISSING_RANK - 1)
        limits = rank % RANKS_PER_COLUMN
        return runs, _Tests(splits, run[pair_of_split], rank - limits, masks, limits)

    def _level_tests(self) -> tuple[Runs, _Tests]:
        splits = np.flatnonzero(self._n_levels)
        n_levels = self._n_levels[splits]
        features, first, run = np.unique(self._features[splits], return_index=True, return_inverse=True)
        n_bins = n_levels[first] - 1
        edges = _open_edges(n_bins)
        edges[ranges(starts(n_bins + 1), n_bins - 1)] = ranks_within(n_bins - 1)
        goes_right = self._walk.category_branch[ranges(self._thresholds[splits].astype(np.int64), n_levels)]
        # A split's entry for missing values is its first, and their bin is the last.
        bin_ = (ranks_within(n_levels) - 1) % np.repeat(n_levels, n_levels)
        n_columns = -(-n_levels // LEVELS_PER_COLUMN)
        column = np.repeat(starts(n_columns), n_levels) + bin_ // LEVELS_PER_COLUMN
        masks = np.bincount(column, goes_right << bin_ % LEVELS_PER_COLUMN).astype(np.int64)
        owner, first_bins = owners(n_columns), ranks_within(n_columns) * LEVELS_PER_COLUMN
        tests = splits[owner], run[owner], first_bins, masks, np.zeros_like(masks)
        runs = Runs(features, np.ones(len(features), bool), _bins(edges, n_bins))
        return runs, _Tests(*(own[masks > 0] for own in tests))


def _numbered(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in order, and each key's place among them."""
    if keys.max(initial=0) > 16 * len(keys):
        return np.unique(keys, return_inverse=True)
    is_used = np.bincount(keys) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[keys]


def _open_edges(n_bins: Array) -> Array:
    edges = np.full((n_bins + 1).sum(), np.inf)
    edges[np.cumsum(n_bins + 1) - 1] = np.nan
    return edges


def _bins(edges: Array, n_bins: Array) -> Bins:
    return Bins(edges, n_bins, np.zeros(len(n_bins), bool))
