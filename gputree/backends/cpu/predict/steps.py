"""Splits as steps that compare bytes. A piece's are taken in their order, for many rows at once:

    slot = target if slot == source and cell & mask > limit else slot

A column of numbers holds a value's rank among 127 of the model's thresholds, or 128 if it is missing, which
the mask drops where missing values go left. A column of categories has a bit for each of 8 levels, and a
split takes a step for each column in which some go right.
"""

from typing import NamedTuple

import numpy as np

from gputree.backends.cpu.predict.pieces import Pieces
from gputree.core.segments import owners, ranges, ranks_within, starts
from gputree.core.types import BYTE_VALUES, Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import Ensemble
from gputree.model.tree import UNDEFINED

RANKS_PER_COLUMN, MISSING_RANK = 127, 128
LEVELS_PER_COLUMN = 8
# Thresholds are searched in runs that `Bins` can hold. A run serves up to two columns.
RUN_LENGTH = 2 * RANKS_PER_COLUMN


class Steps(NamedTuple):
    # Cells are binned by runs: some of one feature's thresholds, or all of its categories.
    features: Array
    is_category: Array
    bins: Bins
    first_columns: Array  # per run, and last their number
    first_bins: Array  # per column: the first of its run's bins that it tells apart
    first_steps: Array  # per piece, and last their number
    columns: Array  # per step
    operands: Array  # (steps, 4): source, target, mask and limit


class _Tests(NamedTuple):
    """Steps whose columns have no numbers yet."""

    splits: Array
    runs: Array
    first_bins: Array
    masks: Array
    limits: Array


def steps_of(ensemble: Ensemble, pieces: Pieces) -> Steps:
    features, by_category = ensemble.feature[ensemble.feature != UNDEFINED], ensemble.category_count > 0
    listed = by_category[pieces.splits]
    on_numbers, on_levels = np.flatnonzero(~listed), np.flatnonzero(listed)
    number_features, number_bins, number_tests = _number_tests(ensemble, features, pieces.splits[on_numbers])
    level_features, level_bins, level_tests = _level_tests(ensemble, features, pieces.splits[on_levels])
    splits = np.append(on_numbers[number_tests.splits], on_levels[level_tests.splits])
    level_tests = level_tests._replace(runs=level_tests.runs + len(number_features))
    order = np.argsort(splits, kind="stable")
    tests = _Tests(*(np.append(*both)[order] for both in zip(number_tests, level_tests, strict=True)))
    splits, n_runs = splits[order], len(number_features) + len(level_features)
    columns, column_of_step = _numbered(tests.runs * BYTE_VALUES + tests.first_bins)
    operands = pieces.slots[splits], ranks_within(pieces.n_splits)[splits] + 1, tests.masks, tests.limits
    return Steps(
        features=np.append(number_features, level_features).astype(np.int64),
        is_category=np.arange(n_runs) >= len(number_features),
        bins=Bins.joined([number_bins, level_bins]),
        first_columns=np.searchsorted(columns // BYTE_VALUES, np.arange(n_runs + 1)),
        first_bins=(columns % BYTE_VALUES).astype(np.uint8),
        first_steps=np.searchsorted(splits, np.append(0, np.cumsum(pieces.n_splits))),
        columns=column_of_step.astype(np.int32),
        operands=np.column_stack([own.astype(np.uint8) for own in operands]),
    )


def most_steps(ensemble: Ensemble) -> Array:
    """For each split."""
    return np.maximum(-(-ensemble.category_count // LEVELS_PER_COLUMN), 1)


def _number_tests(ensemble: Ensemble, all_features: Array, splits: Array) -> tuple[Array, Bins, _Tests]:
    """The runs' features and bins, and tests that count their splits among the given ones."""
    values, value_of_split = np.unique(ensemble.threshold[splits], return_inverse=True)
    n_values = max(len(values), 1)
    pairs, pair_of_split = _numbered(all_features[splits].astype(np.int64) * n_values + value_of_split)
    features, thresholds = pairs // n_values, values[pairs % n_values]
    rank = ranks_within(np.unique(features, return_counts=True)[1]) % RUN_LENGTH
    run, is_bounded = np.cumsum(rank == 0) - 1, thresholds < np.inf
    bins = _bins(thresholds[is_bounded], np.bincount(run, is_bounded).astype(np.int64))
    masks = np.where(ensemble.missing_branch[splits], 2 * MISSING_RANK - 1, MISSING_RANK - 1)
    limits = rank[pair_of_split] % RANKS_PER_COLUMN
    tests = _Tests(np.arange(len(splits)), run[pair_of_split], rank[pair_of_split] - limits, masks, limits)
    return features[rank == 0], bins, tests


def _level_tests(ensemble: Ensemble, all_features: Array, splits: Array) -> tuple[Array, Bins, _Tests]:
    """The same for splits on categories."""
    n_entries = ensemble.category_count[splits].astype(np.int64)
    features, first, run = np.unique(all_features[splits], return_index=True, return_inverse=True)
    n_edges = np.maximum(n_entries[first] - 2, 0)
    goes_right = ensemble.category_branch[ranges(starts(ensemble.category_count)[splits], n_entries)]
    # A split's entry for missing values is its first, and their bin is the last.
    bin_ = (ranks_within(n_entries) - 1) % np.repeat(n_entries, n_entries)
    n_columns = -(-n_entries // LEVELS_PER_COLUMN)
    column = np.repeat(starts(n_columns), n_entries) + bin_ // LEVELS_PER_COLUMN
    masks = np.bincount(column, goes_right << bin_ % LEVELS_PER_COLUMN).astype(np.int64)
    owner, first_bins = owners(n_columns), ranks_within(n_columns) * LEVELS_PER_COLUMN
    tests = owner, run[owner], first_bins, masks, np.zeros_like(masks)
    return features, _bins(ranks_within(n_edges), n_edges), _Tests(*(own[masks > 0] for own in tests))


def _numbered(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in order, and each key's place among them."""
    if keys.max(initial=0) > 16 * len(keys):
        return np.unique(keys, return_inverse=True)
    is_used = np.bincount(keys) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[keys]


def _bins(inner_edges: Array, counts: Array) -> Bins:
    """With so many of the edges for each run, and a last bin that reaches to infinity."""
    edges = np.full((counts + 2).sum(), np.inf)
    edges[ranges(starts(counts + 2), counts)] = inner_edges
    edges[np.cumsum(counts + 2) - 1] = np.nan
    return Bins(edges, counts + 1, np.zeros(len(counts), bool))
