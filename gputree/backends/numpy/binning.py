"""Values to bytes."""

import itertools
from collections.abc import Callable

import numpy as np

from gputree.backends.protocol import Misses
from gputree.core.hashing import largest_sampled_key, mix
from gputree.core.threads import map_on_threads
from gputree.core.types import KEY, Array
from gputree.data.cuts import Bins, ColumnCuts, cut_column
from gputree.data.table import CHUNK_CELLS, Table, spans

# Columns are sorted a few at a time, so that the sample is never copied whole. These fill a cache line.
SORT_GROUP_FEATURES = 16
TRANSPOSED_ROWS = 8192  # few enough to stay in cache


def sampled_rows(n_rows: int) -> Array:
    largest = largest_sampled_key(n_rows)
    chunks = (np.arange(span.start, span.stop) for span in spans(n_rows, CHUNK_CELLS))
    return np.concatenate([rows[mix(rows.astype(KEY)) <= largest] for rows in chunks])


def gather_columns(part: Table) -> Array:
    """A copy of shape (features, rows)."""
    columns = np.empty((part.n_features, part.n_rows), part.float_type)
    for span in spans(part.n_rows, part.n_rows if part.by_column else TRANSPOSED_ROWS):
        columns[:, span] = part.read(span).T
    return columns


def column_groups(sample: Table, n_threads: int) -> list[Table]:
    """Runs of columns to sort at once."""
    # Columns that lie apart gain nothing from being read together.
    fewest, n_cells = (1, CHUNK_CELLS // 4) if sample.by_column else (SORT_GROUP_FEATURES, CHUNK_CELLS)
    n_groups = -(-sample.n_features // max(fewest, n_cells // sample.n_rows))
    if sample.n_rows * sample.n_features > n_cells:
        n_groups += -n_groups % n_threads
    groups = spans(sample.n_features, -(-sample.n_features // n_groups))
    return [sample.take_features(np.arange(group.start, group.stop)) for group in groups]


def map_sorted_columns(sample: Table, rule: Callable[[int, Array], ColumnCuts]) -> list[ColumnCuts]:
    """The rule takes a column's index and its sorted values, NaN last."""
    columns = (column for group in column_groups(sample, 1) for column in np.sort(gather_columns(group)))
    return list(itertools.starmap(rule, enumerate(columns)))


def cut_columns(sample: Table, max_bins: int, n_threads: int = 1) -> Bins:
    def cut_group(group: Table) -> Bins:
        return Bins.of([cut_column(column, max_bins) for column in np.sort(gather_columns(group))])

    return Bins.joined(map_on_threads(cut_group, column_groups(sample, n_threads), n_threads))


def bin_columns(table: Table, bins: Bins, features: Array, binned: Array) -> Misses:
    misses = Misses(np.zeros(table.n_rows, bool), np.zeros(table.n_features, bool))
    for span in table.chunks():
        for index, values in enumerate(table.read(span).astype(np.float64).T):
            edges, missing_bin = bins.edges[bins.offsets[index] :], bins.n_bins[index]
            # NaN sorts last, so it finds the missing bin.
            found = np.searchsorted(edges[:missing_bin], values)
            binned[span, features[index]] = found
            if bins.lossless[index]:
                missed = (edges[found] != values) & ~np.isnan(values)
                misses.rows[span] |= missed
                misses.features[index] |= missed.any()
    return misses
