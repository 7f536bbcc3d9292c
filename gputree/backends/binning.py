"""Bin a table: cut on a sample, then make sure that no few-valued column has lost a rare value."""

import itertools

import numpy as np

from gputree.backends.numpy.binning import map_sorted_columns
from gputree.backends.protocol import Binner
from gputree.core.hashing import largest_sampled_key, mix
from gputree.core.types import KEY, Array
from gputree.data.cuts import Bins, ColumnCuts, cut_again, cut_column
from gputree.data.table import Table


def bin_in_steps(backend: Binner, table: Table, max_bins: int, given_bins: Array) -> Bins:
    """`Backend.bin_table`. The CUDA back end takes the same steps on the device."""
    sampled_rows = backend.start_binning(table.n_rows, table.n_features)
    sample = table if len(sampled_rows) == table.n_rows else table.take_rows(sampled_rows)
    bins = Bins.of_codes(given_bins)
    if len(unknown := np.flatnonzero(given_bins == 0)):
        sample = sample.take_features(unknown).in_memory()
        bins = bins.with_columns(unknown, backend.cut_columns(sample, max_bins))

    features, cuts = np.arange(table.n_features), dict[int, ColumnCuts]()
    for attempt in itertools.count():
        misses = backend.bin_columns(table.take_features(features), bins[features], features)
        features = features[misses.features]
        if not len(features):
            break
        if not cuts:  # only now are the sample's counts needed
            first_sample = sample.take_features(unknown.searchsorted(features))
            first_cuts = map_sorted_columns(first_sample, lambda _, values: cut_column(values, max_bins))
            cuts = dict(zip(features.tolist(), first_cuts, strict=True))
        missed = table.take_rows(capped(np.flatnonzero(misses.rows), attempt)).take_features(features)
        new_cuts = _cut_again([cuts[feature] for feature in features.tolist()], missed.in_memory(), max_bins)
        cuts |= zip(features.tolist(), new_cuts, strict=True)
        bins = bins.with_columns(features, Bins.of(new_cuts))
    return bins


def capped(rows: Array, attempt: int) -> Array:
    """A sample of missed rows, by fresh keys: their earlier ones are what kept them out so far."""
    return rows[mix(mix(rows.astype(KEY)) + KEY(attempt)) <= largest_sampled_key(len(rows))]


def _cut_again(columns: list[ColumnCuts], missed: Table, max_bins: int) -> list[ColumnCuts]:
    return map_sorted_columns(missed, lambda index, values: cut_again(columns[index], values, max_bins))
