"""Values to bytes: a search in two steps of 16 edges, each one vector comparison."""

import numpy as np

from gputree.backends.cpu.intrinsics import COMPARE_LANES, at, count_below, prefetch
from gputree.backends.cpu.jit import kernel
from gputree.backends.cpu.state import PREFETCH_ROWS
from gputree.backends.numpy import binning as reference
from gputree.backends.protocol import Misses
from gputree.core.hashing import largest_sampled_key, mix, sample_capacity, sample_halvings
from gputree.core.threads import map_on_threads
from gputree.core.types import BYTE_VALUES, KEY, Array
from gputree.data.cuts import Bins
from gputree.data.table import Table

# A block's cells and bytes stay in the first-level cache while its features take turns.
BLOCK_ROWS = 128


def sampled_rows(n_rows: int) -> Array:
    if not sample_halvings(n_rows):
        return np.arange(n_rows)
    rows = np.empty(sample_capacity(n_rows), np.int64)
    return rows[: _list_sampled_rows(n_rows, largest_sampled_key(n_rows), rows)]


def gather_columns(part: Table) -> Array:
    """A copy of shape (features, rows). The rows of a float array lie far apart, and are prefetched."""
    source = part.source
    if (
        part.by_column
        or source.dtype != part.float_type
        or not (source.flags.c_contiguous and source.flags.aligned)
    ):
        return reference.gather_columns(part)
    rows = np.arange(part.n_rows) if part.rows is None else part.rows
    features = np.arange(part.n_features) if part.features is None else part.features
    columns = np.empty((part.n_features, part.n_rows), part.float_type)
    _gather(flat_cells(source)[0], source.shape[1], rows, features, columns)
    return columns


def bin_columns(table: Table, bins: Bins, features: Array, binned: Array, n_threads: int) -> Misses:
    edges = _rounded_down(bins.edges, table.float_type)
    pivots = np.ascontiguousarray(edges[:, COMPARE_LANES - 1 :: COMPARE_LANES])
    misses = Misses(np.zeros(table.n_rows, bool), np.zeros(table.n_features, bool))

    def bin_chunk(span: slice) -> None:
        cells, row_step, feature_step = flat_cells(table.read(span))
        _bin_cells(
            cells,
            row_step,
            feature_step,
            pivots,
            edges,
            bins.n_bins,
            bins.lossless,
            features,
            binned[span],
            misses.rows[span],
            misses.features,
        )

    map_on_threads(bin_chunk, table.chunks(), n_threads)
    return misses


def flat_cells(chunk: Array) -> tuple[Array, int, int]:
    """A chunk in the one form that kernels are compiled for: flat and read-only, with its steps."""
    cells = chunk.ravel("K")
    cells.flags.writeable = False
    return (cells, chunk.shape[1], 1) if chunk.flags.c_contiguous else (cells, 1, chunk.shape[0])


def _rounded_down(edges: Array, float_type: np.dtype) -> Array:
    """Edges in the cells' own type that every cell compares to in the same way."""
    nearest = edges.astype(float_type)
    return np.nextafter(nearest, -np.inf, out=nearest, where=nearest > edges)


@kernel
def _list_sampled_rows(n_rows: int, largest_key: np.uint64, rows: Array) -> int:
    n_found, listed = 0, at(rows, 0)
    for row in range(n_rows):
        listed[min(n_found, len(rows) - 1)] = row
        n_found += mix(KEY(row)) <= largest_key
    return n_found


@kernel
def _gather(cells: Array, row_step: int, rows: Array, features: Array, columns: Array) -> None:
    n_features, n_rows = columns.shape
    for position in range(n_rows):
        coming = at(cells, rows[min(position + PREFETCH_ROWS, n_rows - 1)] * row_step)
        prefetch(at(coming, features[0]))
        prefetch(at(coming, features[n_features - 1]))
        values, output = at(cells, rows[position] * row_step), at(columns, position)
        for index in range(n_features):
            output[index * n_rows] = values[at(features, index)[0]]


@kernel
def _bin_cells(
    cells: Array,
    row_step: int,
    feature_step: int,
    all_pivots: Array,
    all_edges: Array,
    n_bins: Array,
    lossless: Array,
    features: Array,
    binned: Array,
    missed_rows: Array,
    missed_features: Array,
) -> None:
    n_rows, row_bytes = binned.shape
    for first in range(0, n_rows, BLOCK_ROWS):
        for index in range(len(features)):
            values, output = at(cells, index * feature_step), at(binned, features[index])
            pivots, edges = at(all_pivots, index * COMPARE_LANES), at(all_edges, index * BYTE_VALUES)
            missing_bin, check = n_bins[index], lossless[index]
            for row in range(first, min(first + BLOCK_ROWS, n_rows)):
                value = values[row * row_step]
                found = count_below(pivots, value) * COMPARE_LANES if missing_bin >= COMPARE_LANES else 0
                found += count_below(at(edges, found), value)
                output[row * row_bytes] = found if value == value else missing_bin
                if check and (edges[found] != value) & (value == value):
                    missed_rows[row] = missed_features[index] = True
