"""Values to bytes: a search in two steps of 16 edges, each one vector comparison."""

from collections.abc import Callable

import numpy as np

from gputree.backends.cpu.intrinsics import COMPARE_LANES, at, count_below, prefetch
from gputree.backends.cpu.jit import kernel
from gputree.backends.cpu.state import PREFETCH_ROWS, read_only
from gputree.backends.numpy import binning as reference
from gputree.backends.protocol import Misses
from gputree.core.hashing import largest_sampled_key, mix, sample_halvings
from gputree.core.threads import map_on_threads
from gputree.core.types import BIN, BYTE_VALUES, KEY, Array
from gputree.data.cuts import Bins
from gputree.data.table import Column, Table, spans

# A block's cells and bytes stay in the first-level cache while its features take turns.
BLOCK_ROWS = 128
SAMPLING_TASK_ROWS = 1 << 17
MIN_ROWS_FOR_LOOKUP, MAX_LOOKUP_LENGTH = 50_000, 1 << 15


def sampled_rows(n_rows: int, n_threads: int) -> Array:
    if not sample_halvings(n_rows):
        return np.arange(n_rows)

    def sample(span: slice) -> Array:
        rows = np.empty(span.stop - span.start, np.int64)
        return rows[: _list_sampled_rows(span.start, largest_sampled_key(n_rows), rows)].copy()

    return np.concatenate(map_on_threads(sample, spans(n_rows, SAMPLING_TASK_ROWS), n_threads))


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
    misses, looked_up = (
        Misses(np.zeros(table.n_rows, bool), np.zeros(table.n_features, bool)),
        _lookups(table, bins),
    )
    searched = np.array([index for index in range(table.n_features) if index not in looked_up], int)
    rest, found = table.take_features(searched), misses._replace(features=np.zeros(len(searched), bool))
    search = _searcher(rest, bins[searched], features[searched], binned, found)

    def bin_chunk(span: slice) -> None:
        if len(searched):
            search(span)
        for index, (values, lowest, bytes_, is_missed) in looked_up.items():
            own = read_only(np.ascontiguousarray(values[span if table.rows is None else table.rows[span]]))
            if _look_up(own, lowest, bytes_, is_missed, features[index], binned[span], misses.rows[span]):
                misses.features[index] = True

    map_on_threads(bin_chunk, table.chunks(), n_threads)
    misses.features[searched] = found.features
    return misses


def _lookups(table: Table, bins: Bins) -> dict[int, tuple[Array, int, Array, Array]]:
    """For a frame's columns of whole numbers in a short range: each number's byte, and if it has no bin."""
    found = {}
    for index in range(
        table.n_features * (isinstance(table.source, list) and table.n_rows >= MIN_ROWS_FOR_LOOKUP)
    ):
        column = table.source[index if table.features is None else table.features[index]]
        if not column.bounds or column.values.dtype.kind != "i" or column.missing is not None:
            continue
        lowest, highest = column.bounds
        if (length := highest - lowest + 1) <= min(MAX_LOOKUP_LENGTH, table.n_rows // 4):
            each = Table(
                [Column(lowest + np.arange(length), lookup=column.lookup)], length, 1, table.float_type
            )
            bytes_, misses = np.empty((length, 1), BIN), Misses(np.zeros(length, bool), np.zeros(1, bool))
            _searcher(each, bins[np.array([index])], np.zeros(1, int), bytes_, misses)(slice(0, length))
            found[index] = column.values, lowest, bytes_, misses.rows
    return found


def _searcher(
    table: Table, bins: Bins, features: Array, binned: Array, misses: Misses
) -> Callable[[slice], None]:
    edges = _rounded_down(bins.edges, table.float_type)
    pivots = np.ascontiguousarray(edges[:, COMPARE_LANES - 1 :: COMPARE_LANES])

    def search(span: slice) -> None:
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

    return search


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
def _list_sampled_rows(first_row: int, largest_key: np.uint64, rows: Array) -> int:
    n_found, listed = 0, at(rows, 0)
    for row in range(first_row, first_row + len(rows)):
        listed[n_found] = row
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


@kernel
def _look_up(
    values: Array,
    lowest: int,
    bytes_: Array,
    is_missed: Array,
    feature: int,
    binned: Array,
    missed_rows: Array,
) -> bool:
    output, row_bytes, any_missed = at(binned, feature), binned.shape[1], False
    for row in range(len(values)):
        entry = values[row] - lowest
        output[row * row_bytes] = at(bytes_, entry)[0]
        if is_missed[np.uint64(entry)]:
            missed_rows[row] = any_missed = True
    return any_missed
