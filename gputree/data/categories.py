"""How each categorical feature is split: by subsets of its levels, in their order, or by statistics."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputree.core.types import BIN, Array
from gputree.data.cuts import cut_column
from gputree.data.level_statistics import level_statistics
from gputree.data.level_sums import Amounts, level_sums
from gputree.data.schema import Feature, Schema
from gputree.data.statistic_columns import N_FOLDS, OutOfFold
from gputree.data.table import Table


class CategoryRules(NamedTuple):
    max_categories: int  # that are split by subsets
    max_bins: int
    is_monotonic: Array  # by feature


class Categories(NamedTuple):
    table: Table  # with bins in place of codes
    schema: Schema  # with the levels that the training rows hold
    out_of_fold: OutOfFold | None


def learn_categories(
    table: Table, schema: Schema, rules: CategoryRules, amounts_of_rows: Callable[[], Amounts], n_threads: int
) -> Categories:
    """Features that have bins already, as in a warm start, keep them and their statistics."""
    new, kept, most_levels = {}, {}, min(rules.max_categories, rules.max_bins)
    for index in np.flatnonzero(schema.is_categorical).tolist():
        if (feature := schema.features[index]).bins is None:
            new[index] = feature
        elif feature.statistics is not None:
            kept[index] = feature
    if not (new or kept):
        return Categories(table, schema, None)
    crowded = [
        index
        for index, feature in new.items()
        if len(np.asarray(feature.levels)) > most_levels and not rules.is_monotonic[index]
    ]
    amounts = dict.fromkeys([*crowded, *kept], amounts_of_rows()) if crowded or kept else {}
    features, by_slot, seen = list(schema.features), {}, {}
    for index, sums in level_sums(table, new | kept, amounts, n_threads).items():
        feature, counts = features[index], sums[0].sum(axis=1)
        if index in kept:
            by_slot[index] = _continued(feature, level_statistics(sums, amounts[index]))
            continue
        seen[index] = is_seen = counts[:-1] > 0
        feature = replace(feature, levels=np.asarray(feature.levels)[is_seen], has_gaps=bool(counts[-1]))
        if rules.is_monotonic[index]:
            features[index] = _in_order(feature, counts[:-1][is_seen], rules.max_bins)
        elif (n_levels := np.count_nonzero(is_seen)) <= most_levels:
            features[index] = replace(feature, bins=np.arange(n_levels, dtype=BIN), order=None)
        else:
            by_slot[index] = level_statistics(sums[:, np.append(is_seen, True)], amounts[index])
            of_all_rows = by_slot[index][:, :, N_FOLDS].T.copy()
            features[index] = replace(feature.with_a_bin_for_each_level(), statistics=of_all_rows, order=None)
    out_of_fold = None
    if by_slot:
        statistics = {index: own.reshape(len(own), -1) for index, own in by_slot.items()}
        out_of_fold = OutOfFold(_folds_in_source(table, next(iter(amounts.values())).folds), statistics)
    return Categories(_with_bins(table, features, seen), replace(schema, features=features), out_of_fold)


def _in_order(feature: Feature, counts: Array, max_bins: int) -> Feature:
    rank_of = {level: rank for rank, level in enumerate(feature.order or ())}
    ranks = np.array([rank_of[level] for level in np.asarray(feature.levels).tolist()], float)
    order = np.argsort(ranks)
    highest = cut_column(np.repeat(ranks[order], counts[order]), max_bins).highest
    return replace(feature, bins=np.searchsorted(highest, ranks).astype(BIN), is_ordered=True)


def _continued(feature: Feature, by_slot: Array) -> Array:
    """What a warm start's rows get, given the statistics that they would have on their own.

    If no level has fewer rows than before, the earlier rows may be among them, and the model's means would
    hold their labels. Otherwise they are taken for new rows.
    """
    earlier = np.asarray(feature.statistics).T
    n_own_means = len(earlier) - 1 if (by_slot[-1, :, 0] >= earlier[-1]).all() else 0
    by_slot[n_own_means:] = earlier[n_own_means:, :, None]
    by_slot[:, :, N_FOLDS] = earlier
    return by_slot


def _folds_in_source(table: Table, folds: Array) -> Array:
    if table.rows is None:
        return folds
    in_source = np.full(table.n_source_rows, N_FOLDS, folds.dtype)
    in_source[table.rows] = folds
    return in_source


def _with_bins(table: Table, features: list[Feature], seen: dict[int, Array]) -> Table:
    """`seen` tells, for each feature that still holds codes, which of them are levels now."""
    if not seen:
        return table
    sources = list(table.source.schema.features if table.in_parts else table.source)
    for index, is_seen in seen.items():
        position, feature = index if table.features is None else table.features[index], features[index]
        if table.in_parts:
            sources[position] = feature
        else:
            lookup = np.full(len(is_seen) + 1, np.nan, feature.cell_type)
            lookup[:-1][is_seen] = feature.bins
            sources[position] = sources[position]._replace(lookup=lookup)
    if table.in_parts:
        return replace(
            table, source=replace(table.source, schema=replace(table.source.schema, features=sources))
        )
    return replace(table, source=sources)
