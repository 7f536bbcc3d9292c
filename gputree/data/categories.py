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


def bin_categories(table: Table, schema: Schema, targets: Targets, max_bins: int) -> tuple[Table, Schema]:
    """The table with bins in place of codes, and the schema of the levels that its rows hold."""
    if not schema.is_categorical.any():
        return table, schema
    columns, features = list(table.source), list(schema.features)
    for index in np.flatnonzero(schema.is_categorical):
        position = index if table.features is None else table.features[index]
        levels, codes = features[index].levels, columns[position].values
        assert levels is not None
        codes = codes if table.rows is None else codes[table.rows]
        counts = _sum_by_level(codes, 1, len(levels))
        seen = counts > 0
        bins = np.arange(np.count_nonzero(seen))
        if len(bins) > max_bins:
            bins = _shared_bins(counts[seen], _level_means(codes, seen, targets), max_bins)
        lookup = np.full(len(levels) + 1, np.nan, np.float32)
        lookup[:-1][seen] = bins
        columns[position] = columns[position]._replace(lookup=lookup)
        features[index] = Feature(Kind.CATEGORY, levels[seen], bins.astype(BIN))
    return replace(table, source=columns), Schema(features, schema.names)


def _shared_bins(counts: Array, means: Array, max_bins: int) -> Array:
    """Rare levels get the last bin, and the others are cut by their means as a number would be."""
    frequent = counts >= MIN_ROWS_FOR_OWN_MEAN
    room = max_bins - (not frequent.all())
    own = np.arange(np.count_nonzero(frequent))
    if len(own) > room:
        order = np.argsort(means[frequent])
        edges = cut_column(np.repeat(means[frequent][order], counts[frequent][order]), room).highest
        own = np.searchsorted(edges, means[frequent])
    bins = np.full(len(counts), own.max(initial=-1) + 1)
    bins[frequent] = own
    return bins


def _level_means(codes: Array, seen: Array, targets: Targets) -> Array:
    """The mean target, or the share of the heaviest class. From integer sums, so row order cannot matter."""
    channels = targets.channels
    weights = targets.weights if channels.weighted else 1
    values = targets.values
    if channels.n_classes:
        values = (targets.labels == targets.totals[: channels.n_classes].argmax()) * weights
    return _sum_by_level(codes, values, len(seen))[seen] / _sum_by_level(codes, weights, len(seen))[seen]


def _sum_by_level(codes: Array, amounts: Array | int, n_levels: int) -> Array:
    sums = np.zeros(n_levels + 1, SUM)  # the code of missing values, -1, finds the last
    np.add.at(sums, codes, amounts)
    return sums[:-1]
