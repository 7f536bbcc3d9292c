"""Values to bytes: a search in two steps of 16 edges, each one vector comparison."""

import numpy as np

from gputree.backends.cpu.intrinsics import COMPARE_LANES, at, count_below
from gputree.backends.cpu.jit import kernel
from gputree.backends.protocol import Misses
from gputree.core.hashing import largest_sampled_key, mix, sample_halvings
from gputree.core.threads import map_on_threads
from gputree.core.types import BYTE_VALUES, KEY, Array
from gputree.data.cuts import Bins
from gputree.data.table import Table

# A block's cells and bytes stay in the first-level cache while its features take turns.
BLOCK_ROWS = 128


def sampled_rows(n_rows: int) -> Array:
    if not sample_halvings(n_rows):
        return np.arange(n_rows)
    largest = largest_sampled_key(n_rows)
    rows = np.empty(_list_sampled_rows(n_rows, largest, np.empty(0, np.int64)), np.int64)
    _list_sampled_rows(n_rows, largest, rows)
    return rows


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
    """Count the sampled rows, and list as many as there is room for."""
    n_found = 0
    for row in range(n_rows):
        if mix(KEY(row)) <= largest_key:
            if n_found < len(rows):
                rows[n_found] = row
            n_found += 1
    return n_found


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
                found = count_below(pivots, value) * COMPARE_LANES
                found += count_below(at(edges, found), value)
                output[row * row_bytes] = found if value == value else missing_bin
                if check and (edges[found] != value) & (value == value):
                    missed_rows[row] = missed_features[index] = True
