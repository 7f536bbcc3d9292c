"""Bin a table: cut on a sample, then make sure that no few-valued column has lost a rare value."""

import itertools
from functools import partial

import numpy as np

from gputree.backends.protocol import Binner
from gputree.core.hashing import largest_sampled_key, mix
from gputree.core.types import KEY, Array
from gputree.data.cuts import Bins, ColumnCuts, Sample, cut_again, cut_column
from gputree.data.table import Table


def bin_in_steps(backend: Binner, table: Table, max_bins: int, given_bins: Array) -> Bins:
    """`Backend.bin_table`. The CUDA back end takes the same steps on the device."""
    sampled_rows = backend.start_binning(table.n_rows, table.n_features)
    sample = table if len(sampled_rows) == table.n_rows else table.take_rows(sampled_rows)
    cuts = {
        index: cut_column(np.arange(float(count)), max_bins)
        for index, count in enumerate(given_bins)
        if count
    }
    if len(unknown := np.flatnonzero(given_bins == 0)):
        sample = sample.take_features(unknown).in_memory()
        cuts |= zip(
            unknown.tolist(),
            backend.cut_columns(sample, lambda _, values: cut_column(values, max_bins)),
            strict=True,
        )
    columns = [cuts[index] for index in range(table.n_features)]

    def with_missed_values(features: Array, index: int, values: Sample) -> ColumnCuts:
        return cut_again(columns[features[index]], values, max_bins)

    features = np.arange(table.n_features)
    for attempt in itertools.count():
        bins = Bins.of(columns)
        misses = backend.bin_columns(table.take_features(features), bins[features], features)
        features = features[misses.features]
        if not len(features):
            break
        missed = (
            table.take_rows(_capped(np.flatnonzero(misses.rows), attempt)).take_features(features).in_memory()
        )
        new_cuts = backend.cut_columns(missed, partial(with_missed_values, features))
        for feature, column in zip(features, new_cuts, strict=True):
            columns[feature] = column
    return bins


def _capped(rows: Array, attempt: int) -> Array:
    """A sample of the rows, by fresh keys: their earlier ones are what kept them out so far."""
    return rows[mix(mix(rows.astype(KEY)) + KEY(attempt)) <= largest_sampled_key(len(rows))]
