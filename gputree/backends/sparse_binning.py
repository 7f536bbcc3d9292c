"""Cut and bin a sparse table by its stored entries, on the host, for every local back end."""

import numpy as np

from gputree.backends.binning import bin_in_steps
from gputree.backends.numpy.binning import sampled_rows
from gputree.backends.protocol import CutRule, Misses
from gputree.core.segments import owners
from gputree.core.types import BYTE_VALUES, Array
from gputree.data.cuts import Bins, ColumnCuts, SparseSample
from gputree.data.table import Table, spans

# Temporary arrays of this many entries stay in cache.
CHUNK_ENTRIES = 1 << 15


def bin_sparse(table: Table, max_bins: int, given_bins: Array, binned: Array) -> Bins:
    """`Backend.bin_table`, into an array of the shape (rows, features and padding)."""
    return bin_in_steps(_SparseBinner(binned), table.in_memory(), max_bins, given_bins)


class _SparseBinner:
    def __init__(self, binned: Array) -> None:
        self._binned = binned

    def start_binning(self, n_rows: int, n_features: int) -> Array:
        return sampled_rows(n_rows)

    def cut_columns(self, sample: Table, rule: CutRule) -> list[ColumnCuts]:
        return [
            rule(index, SparseSample(own.entries.astype(np.float64), own.fill, own.length - len(own.rows)))
            for index, own in enumerate(sample.source.columns())
        ]

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        cells = table.in_memory().source
        matrix, is_all = cells.matrix, features[-1] == len(features) - 1
        misses = Misses(np.zeros(table.n_rows, bool), np.zeros(table.n_features, bool))
        fill_bins, is_fill_missed = _search(bins, np.arange(table.n_features), cells.fills)
        self._binned[:, slice(len(features)) if is_all else features] = fill_bins.astype(self._binned.dtype)

        # A sample that lacks its column's fill is mostly entries, so a pass over the rows costs no more.
        lacking = np.flatnonzero(is_fill_missed & (cells.column_counts < table.n_rows))
        if len(lacking):
            misses.rows[:] = np.diff(matrix[:, lacking].indptr) < len(lacking)
            misses.features[lacking] = True

        chunk_rows = max(CHUNK_ENTRIES * table.n_rows // max(matrix.nnz, 1), 1)
        for span in spans(table.n_rows, chunk_rows):
            bounds = matrix.indptr[span.start : span.stop + 1]
            rows, columns = span.start + owners(np.diff(bounds)), matrix.indices[bounds[0] : bounds[-1]]
            found, is_missed = _search(bins, columns, matrix.data[bounds[0] : bounds[-1]].astype(np.float64))
            self._binned[rows, features[columns]] = found
            misses.rows[rows[is_missed]] = misses.features[columns[is_missed]] = True
        return misses


def _search(bins: Bins, columns: Array, values: Array) -> tuple[Array, Array]:
    """Each value's bin, and whether a lossless column has none for it."""
    edges, first = bins.edges.ravel(), columns.astype(np.int64) * BYTE_VALUES
    place, is_missing = first.copy(), np.isnan(values)
    for step in (128, 64, 32, 16, 8, 4, 2, 1):
        place += step * (edges[place + (step - 1)] < values)
    is_missed = bins.lossless[columns] & (edges[place] != values) & ~is_missing
    return np.where(is_missing, bins.n_bins[columns], place - first), is_missed
