"""Values to bytes.

A column's range is divided into equal buckets, and a table gives the first bin in each. Most buckets hold
at most one edge, so one comparison finds the bin. Otherwise the edges are searched in two steps of 16.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputree.backends.cpu.intrinsics import COMPARE_LANES, LINE_BYTES, at, count_below, prefetch
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.cpu.state import PREFETCH_ROWS, read_only
from gputree.backends.cpu.tuning import TUNING
from gputree.backends.numpy import binning as reference
from gputree.backends.protocol import Misses
from gputree.core.hashing import largest_sampled_key, mix, sample_halvings
from gputree.core.threads import map_on_threads
from gputree.core.types import BIN, BYTE_VALUES, KEY, Array
from gputree.data.cuts import Bins
from gputree.data.table import Column, Table, spans

# A block's cells and bytes stay in the first-level cache while its features take turns.
BLOCK_ROWS = 256
# Enough to part the 255 quantiles of a bell curve. Short tables take fewer.
MAX_BUCKETS, ROWS_PER_BUCKET = 1024, 4
SAMPLING_TASK_ROWS = 1 << 17
MAX_TASK_CELLS = 1 << 22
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
    if not _is_readable_in_place(part):
        return reference.gather_columns(part)
    rows = np.arange(part.n_rows) if part.rows is None else part.rows
    features = np.arange(part.n_features) if part.features is None else part.features
    columns = np.empty((part.n_features, part.n_rows), part.float_type)
    _gather(flat_cells(part.source)[0], part.source.shape[1], rows, features, columns)
    return columns


def _is_readable_in_place(table: Table) -> bool:
    """Whether its source is an array of its float type, row after row."""
    if table.by_column or table.source.dtype != table.float_type:
        return False
    return table.source.flags.c_contiguous and table.source.flags.aligned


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

    chunk_rows = table.chunk_rows
    if table.rows is None and _is_readable_in_place(table):  # no copy must stay in cache
        fair_rows = table.n_rows // (TUNING.tasks_per_thread * n_threads)
        chunk_rows = max(chunk_rows, min(fair_rows, MAX_TASK_CELLS // table.n_features))
    map_on_threads(bin_chunk, spans(table.n_rows, chunk_rows), n_threads)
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
    buckets = _buckets(edges, min(MAX_BUCKETS, table.n_rows // ROWS_PER_BUCKET + 1))
    positions = np.arange(table.n_features)
    if table.features is not None and table.rows is None and _is_readable_in_place(table):
        positions = table.features.astype(np.int64)
        table = replace(table, n_features=table.source.shape[1], features=None)

    def search(span: slice) -> None:
        cells, row_step, feature_step = flat_cells(table.read(span))
        values, near_edges = np.empty((2, BLOCK_ROWS), table.float_type)
        _bin_cells(
            cells,
            row_step,
            positions * feature_step,
            buckets,
            pivots,
            edges,
            _Block(values, near_edges, np.empty(BLOCK_ROWS, np.int32)),
            bins.lossless,
            features,
            binned[span],
            misses.rows[span],
            misses.features,
        )

    return search


class _Block(NamedTuple):
    """One feature's cells in a block of rows."""

    values: Array
    near_edges: Array
    places: Array


class _Buckets(NamedTuple):
    """A value's bucket is `(value - origin) * scale`, rounded down and clipped."""

    origins: Array
    scales: Array
    first_bins: Array  # (features, buckets): the number of edges in earlier buckets; last, the missing bin


def _buckets(edges: Array, n_buckets: int) -> _Buckets:
    """The edges find their buckets by the operations that cells do, so that rounding keeps their order."""
    is_finite = np.isfinite(edges)
    origins = np.min(edges, axis=1, where=is_finite, initial=np.inf)
    highest = np.max(edges, axis=1, where=is_finite, initial=-np.inf)
    with np.errstate(all="ignore"):
        scales = (n_buckets - 1) / (highest - origins)
        is_usable = np.isfinite(scales) & (scales > 0)
        origins, scales = np.where(is_usable, origins, 0), np.where(is_usable, scales, 1)
        places = np.clip((edges - origins[:, None]) * scales[:, None], 0, n_buckets - 1)
    places[np.isnan(edges)] = n_buckets
    lengths = np.diff(places.astype(np.int16), prepend=np.int16(-1))
    first_bins = np.repeat(np.tile(np.arange(BYTE_VALUES, dtype=BIN), len(edges)), lengths.ravel())
    return _Buckets(origins, scales, first_bins.reshape(len(edges), n_buckets + 1))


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
    feature_starts: Array,
    buckets: _Buckets,
    all_pivots: Array,
    all_edges: Array,
    block: _Block,
    lossless: Array,
    features: Array,
    binned: Array,
    missed_rows: Array,
    missed_features: Array,
) -> None:
    n_rows, row_bytes = binned.shape
    n_entries, zero = buckets.first_bins.shape[1], cells.dtype.type(0)
    last_bucket, missing_bucket = cells.dtype.type(n_entries - 2), cells.dtype.type(n_entries - 1)
    values, near_edges, places = at(block.values, 0), at(block.near_edges, 0), at(block.places, 0)
    # The cells to ask for: the same row's next ones if it is long, and otherwise the next block's.
    ahead = LINE_BYTES // cells.itemsize if row_step > LINE_BYTES else BLOCK_ROWS * row_step
    for first in range(0, n_rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, n_rows - first)
        for index in range(len(features)):
            # In one loop, a cell's chain of steps would be too long for the processor to overlap many.
            source = at(cells, first * row_step + feature_starts[index])
            for row in range(count):
                prefetch(at(source, row * row_step + ahead))
                values[row] = source[row * row_step]
            origin, scale = buckets.origins[index], buckets.scales[index]
            for row in range(count):
                place = (values[row] - origin) * scale
                place = place if place > zero else zero
                place = place if place < last_bucket else last_bucket
                places[row] = np.int32(place if values[row] == values[row] else missing_bucket)
            first_bins, edges = at(buckets.first_bins, index * n_entries), at(all_edges, index * BYTE_VALUES)
            output = at(binned, first * row_bytes + features[index])
            for row in range(count):
                found = np.int64(first_bins[places[row]])
                found += edges[found] < values[row]
                output[row * row_bytes], near_edges[row] = found, edges[found]
            is_lossless, any_astray = lossless[index], False
            for row in range(count):
                any_astray |= _is_astray(values[row], near_edges[row], is_lossless)
            if not any_astray:
                continue
            for row in range(count):
                if _is_astray(values[row], near_edges[row], is_lossless):
                    found = count_below(at(all_pivots, index * COMPARE_LANES), values[row]) * COMPARE_LANES
                    found += count_below(at(edges, found), values[row])
                    output[row * row_bytes] = found
                    if is_lossless and edges[found] != values[row]:
                        missed_rows[first + row] = missed_features[index] = True


@inline
def _is_astray(value: float, edge: float, is_lossless: bool) -> bool:
    return (value > edge) | (is_lossless & (value != edge) & (value == value))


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
