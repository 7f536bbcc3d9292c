"""Give each level of a categorical feature a bin."""

from dataclasses import replace

import numpy as np

from gputree.core.targets import Targets
from gputree.core.types import BIN, SUM, Array
from gputree.data.cuts import cut_column
from gputree.data.schema import Feature, Kind, Schema
from gputree.data.table import Table

# Among more levels than bins, those with fewer rows share one bin, so that identifiers teach nothing.
MIN_ROWS_FOR_OWN_MEAN = 10
# Bins that mix more levels than this have little in common but their means. Subsets of them fit noise.
MAX_MIXED_LEVELS = 2


def bin_categories(
    table: Table, schema: Schema, targets: Targets, max_bins: int
) -> tuple[Table, Schema, Array]:
    """The table with bins in place of codes, the schema of the levels that its rows hold, and a mask of the
    features whose bins are to be split in their order."""
    in_order = np.zeros(table.n_features, bool)
    if not schema.is_categorical.any():
        return table, schema, in_order
    columns, features = list(table.source), list(schema.features)
    for index in np.flatnonzero(schema.is_categorical):
        position = index if table.features is None else table.features[index]
        levels, codes = features[index].levels, columns[position].values
        assert levels is not None
        codes = codes if table.rows is None else codes[table.rows]
        counts = _sum_by_level(codes, 1, len(levels))
        seen = counts > 0
        bins, frequent = np.arange(np.count_nonzero(seen)), counts[seen] >= MIN_ROWS_FOR_OWN_MEAN
        if len(bins) > max_bins:
            bins = np.where(frequent, np.cumsum(frequent) - 1, np.count_nonzero(frequent))
        if (n_groups := bins.max(initial=0) + 1) > max_bins:
            means = _group_means(codes, seen, bins, targets)
            order = np.argsort(means)
            edges = cut_column(np.repeat(means[order], counts[seen][order]), max_bins).highest
            bins = np.searchsorted(edges, means)
            in_order[index] = n_groups > MAX_MIXED_LEVELS * max_bins and targets.channels.n_classes <= 2
        lookup = np.full(len(levels) + 1, np.nan, np.float32)
        lookup[:-1][seen] = bins
        columns[position] = columns[position]._replace(lookup=lookup)
        features[index] = Feature(Kind.CATEGORY, levels[seen], bins.astype(BIN))
    return replace(table, source=columns), replace(schema, features=features), in_order


def _group_means(codes: Array, seen: Array, group: Array, targets: Targets) -> Array:
    """For each seen level, its group's mean target or share of the heaviest class, from integer sums."""
    channels = targets.channels
    weights = targets.weights if channels.weighted else 1
    values = targets.values
    if channels.n_classes:
        values = (targets.labels == targets.totals[: channels.n_classes].argmax()) * weights
    by_level = (_sum_by_level(codes, amounts, len(seen))[seen] for amounts in (values, weights))
    value, weight = (_sum_by_level(group, sums, len(group))[group] for sums in by_level)
    return value / weight


def _sum_by_level(codes: Array, amounts: Array | int, n_levels: int) -> Array:
    sums = np.zeros(n_levels + 1, SUM)  # the code of missing values, -1, finds the last
    np.add.at(sums, codes, amounts)
    return sums[:-1]
