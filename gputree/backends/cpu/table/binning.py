"""Values to bytes.

A column's range is divided into equal buckets, and a table gives the first bin in each. Most buckets hold
at most one edge, so one comparison finds the bin. Otherwise the edges are searched in two steps of 16.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from gputree.backends.cpu.native.intrinsics import Pointer, at, count_bits
from gputree.backends.cpu.native.jit import inline, kernel
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Int32s, Ints, Struct, read_only
from gputree.backends.cpu.native.vectors import load, mask_bits
from gputree.backends.cpu.table.cells import Cells, dense_cells, read_column
from gputree.backends.cpu.table.cutting import is_readable_in_place
from gputree.backends.cpu.tuning import TUNING
from gputree.backends.protocol import Misses
from gputree.core.threads import map_on_threads
from gputree.core.types import BIN, BYTE_VALUES, Array
from gputree.data.cuts import Bins
from gputree.data.table import Column, Table, spans

# A block's cells and bytes stay in the first-level cache while its features take turns.
BLOCK_ROWS = 256
COMPARE_LANES = 16
# Enough to part the 255 quantiles of a bell curve. Columns of few bins take fewer.
BUCKETS_PER_BIN = 4
MAX_TASK_CELLS = 1 << 22
# A table of fewer rows is shared out by columns, since a finder costs as much to make as this many cells.
MIN_ROWS_TO_SHARE_FINDER, TASK_COLUMNS = 4096, 256
MIN_ROWS_FOR_LOOKUP, MAX_LOOKUP_LENGTH = 50_000, 1 << 15


class BinFinder(Struct):
    # As in `Bins`.
    edges: Floats
    offsets: Ints
    lossless: Bytes
    # A value's bucket is `(value - origin) * scale`, rounded down and clipped.
    origins: Floats
    scales: Floats
    first_bins: Bytes  # for each bucket, the number of edges in earlier ones; last, the missing bin
    pivots: Floats  # (features, COMPARE_LANES): the last edge of each run of so many

    @classmethod
    def of(cls, bins: Bins) -> Self:
        finder = cls(
            edges=np.append(bins.edges, np.zeros(COMPARE_LANES)),
            offsets=bins.offsets,
            lossless=bins.lossless.astype(np.uint8),
            origins=np.empty(len(bins)),
            scales=np.empty(len(bins)),
            first_bins=np.empty(BUCKETS_PER_BIN * len(bins.edges), BIN),
            pivots=np.empty((len(bins), COMPARE_LANES)),
        )
        _prepare(finder, len(bins))
        return finder


class BinScratch(Struct):
    """One feature's cells in a block of rows."""

    values: Floats
    near_edges: Floats
    buckets: Int32s

    @classmethod
    def allocate(cls) -> Self:
        return cls.scratch(**dict.fromkeys(cls.kinds, BLOCK_ROWS))


class Binning(Struct):
    finder: BinFinder
    scratch_space: BinScratch
    cells: Cells
    positions: Ints  # of each of the finder's features among the cells',
    columns: Ints  # and among the binned table's
    n_features: int
    binned: Bytes
    row_bytes: int
    missed_rows: Bytes
    missed_features: Bytes


def bin_columns(table: Table, bins: Bins, features: Array, binned: Array, n_threads: int) -> Misses:
    misses = Misses(np.zeros(table.n_rows, bool), np.zeros(table.n_features, bool))
    looked_up = _lookups(table, bins)
    searched = np.setdiff1d(np.arange(table.n_features), list(looked_up), assume_unique=True)

    def search(indices: Array, finder: BinFinder, span: slice) -> None:
        missed = _search(table.take_features(indices), span, finder, features[indices], binned, misses.rows)
        misses.features[indices[missed]] = True

    if table.n_rows < MIN_ROWS_TO_SHARE_FINDER and not table.in_parts:
        groups = [searched[span] for span in spans(len(searched), TASK_COLUMNS)]
        map_on_threads(
            lambda own: search(own, BinFinder.of(bins[own]), slice(0, table.n_rows)), groups, n_threads
        )
        searched = searched[:0]
    finder = BinFinder.of(bins[searched])

    def bin_chunk(span: slice) -> None:
        if len(searched):
            search(searched, finder, span)
        for index, (values, lowest, bytes_, is_missed) in looked_up.items():
            own = read_only(np.ascontiguousarray(values[span if table.rows is None else table.rows[span]]))
            if _look_up(own, lowest, bytes_, is_missed, features[index], binned[span], misses.rows[span]):
                misses.features[index] = True

    chunk_rows = table.chunk_rows
    if table.rows is None and is_readable_in_place(table):  # no copy must stay in cache
        fair_rows = table.n_rows // (TUNING.tasks_per_thread * n_threads)
        chunk_rows = max(chunk_rows, BLOCK_ROWS, min(fair_rows, MAX_TASK_CELLS // table.n_features))
    if len(searched) or looked_up:
        map_on_threads(bin_chunk, spans(table.n_rows, chunk_rows), n_threads)
    return misses


def _search(
    table: Table, span: slice, finder: BinFinder, columns: Array, binned: Array, missed_rows: Array
) -> Array:
    """Bin some rows, and return a mask of the features that had a value without a bin."""
    positions = np.arange(table.n_features)
    if table.features is not None and table.rows is None and is_readable_in_place(table):
        positions = table.features.astype(np.int64)
        table = replace(table, n_features=table.source.shape[1], features=None)
    binning = Binning(
        finder=finder,
        scratch_space=BinScratch.allocate(),
        cells=dense_cells(table.read(span)),
        positions=positions,
        columns=columns.astype(np.int64),
        n_features=len(columns),
        binned=binned[span],
        row_bytes=binned.shape[1],
        missed_rows=missed_rows[span].view(np.uint8),
        missed_features=np.zeros(len(columns), np.uint8),
    )
    _bin_cells(binning, span.stop - span.start)
    return binning.missed_features.view(bool)


def _lookups(table: Table, bins: Bins) -> dict[int, tuple[Array, int, Array, Array]]:
    """For a frame's columns of whole numbers in a short range: each number's byte, and if it has no bin."""
    found: dict[int, tuple[Array, int, Array, Array]] = {}
    if not isinstance(table.source, list) or table.n_rows < MIN_ROWS_FOR_LOOKUP:
        return found
    for index in range(table.n_features):
        column = table.source[index if table.features is None else table.features[index]]
        if not column.bounds or column.values.dtype.kind != "i" or column.missing is not None:
            continue
        lowest, highest = column.bounds
        if (length := highest - lowest + 1) <= min(MAX_LOOKUP_LENGTH, table.n_rows // 4):
            each = Table(
                [Column(lowest + np.arange(length), lookup=column.lookup)], length, 1, table.float_type
            )
            bytes_, is_missed = np.empty((length, 1), BIN), np.zeros(length, bool)
            _search(
                each, slice(0, length), BinFinder.of(bins[np.array([index])]), np.zeros(1), bytes_, is_missed
            )
            found[index] = column.values, lowest, bytes_, is_missed
    return found


@inline
def _bucket_of(value: float, origin: float, scale: float, last_bucket: float) -> np.int32:
    """Edges find theirs by the operations that cells do, so that rounding keeps their order."""
    place = (value - origin) * scale
    place = place if place > 0.0 else 0.0
    place = place if place < last_bucket else last_bucket
    return np.int32(place if value == value else last_bucket + 1.0)


@routine
def _prepare(finder: BinFinder, n_features: int) -> None:
    for feature in range(n_features):
        first, n_slots = finder.offsets[feature], finder.offsets[feature + 1] - finder.offsets[feature]
        edges, first_bins = at(finder.edges, first), at(finder.first_bins, BUCKETS_PER_BIN * first)
        last_bucket = float(BUCKETS_PER_BIN * n_slots - 2)
        origin = edges[1 if edges[0] == -np.inf else 0]
        highest = edges[max(n_slots - 2, 0)]
        scale = last_bucket / ((edges[max(n_slots - 3, 0)] if highest == np.inf else highest) - origin)
        if not 0.0 < scale < np.inf:
            origin, scale = 0.0, 1.0
        finder.origins[feature], finder.scales[feature] = origin, scale
        # Count each bucket's edges in the next one's entry, and add up.
        for bucket in range(BUCKETS_PER_BIN * n_slots):
            first_bins[bucket] = 0
        for bin_ in range(n_slots - 1):
            first_bins[_bucket_of(edges[bin_], origin, scale, last_bucket) + 1] += 1
        n_before = 0
        for bucket in range(BUCKETS_PER_BIN * n_slots):
            n_before += first_bins[bucket]
            first_bins[bucket] = n_before
        for run in range(BYTE_VALUES // COMPARE_LANES):
            finder.pivots[feature * COMPARE_LANES + run] = edges[min((run + 1) * COMPARE_LANES, n_slots) - 1]


@routine
def find_bins(
    finder: BinFinder, scratch: BinScratch, feature: int, count: int, found: Bytes, step: int
) -> bool:
    """Of so many `values`. Returns whether any is missed: then its `near_edges` entry differs from it.

    In one loop, a cell's chain of steps would be too long for the processor to overlap many.
    """
    values, near_edges, buckets = scratch.values, scratch.near_edges, scratch.buckets
    first, n_slots = finder.offsets[feature], finder.offsets[feature + 1] - finder.offsets[feature]
    edges, first_bins = at(finder.edges, first), at(finder.first_bins, BUCKETS_PER_BIN * first)
    origin, scale, last_bucket = (
        finder.origins[feature],
        finder.scales[feature],
        float(BUCKETS_PER_BIN * n_slots - 2),
    )
    for row in range(count):
        buckets[row] = _bucket_of(values[row], origin, scale, last_bucket)
    for row in range(count):
        bin_ = np.int64(first_bins[buckets[row]])
        bin_ += edges[bin_] < values[row]
        found[row * step], near_edges[row] = bin_, edges[bin_]
    is_lossless, any_astray, any_missed = finder.lossless[feature] != 0, False, False
    for row in range(count):
        any_astray |= _is_astray(values[row], near_edges[row], is_lossless)
    for row in range(count if any_astray else 0):
        if _is_astray(values[row], near_edges[row], is_lossless):
            bin_ = _search_edges(finder, feature, edges, values[row])
            found[row * step], near_edges[row] = bin_, edges[bin_]
            any_missed |= is_lossless & (edges[bin_] != values[row])
    return any_missed


@inline
def _is_astray(value: float, edge: float, is_lossless: bool) -> bool:
    return (value > edge) | (is_lossless & (value != edge) & (value == value))


@inline
def _search_edges(finder: BinFinder, feature: int, edges: Pointer, value: float) -> int:
    """The last run goes on into the next feature's edges, so only the first of its lanes that pass count."""
    bin_ = COMPARE_LANES * count_bits(
        mask_bits(load(at(finder.pivots, feature * COMPARE_LANES), COMPARE_LANES) < value)
    )
    below = mask_bits(load(at(edges, bin_), COMPARE_LANES) < value)
    return bin_ + count_bits(below & ~(below + np.uint64(1)))


@inline
def is_missed(scratch: BinScratch, row: int) -> bool:
    """After `find_bins` has said that some value is."""
    return scratch.values[row] == scratch.values[row] and scratch.values[row] != scratch.near_edges[row]


@routine
def _bin_cells(binning: Binning, n_rows: int) -> None:
    cells, scratch = binning.cells, binning.scratch_space
    for first in range(0, n_rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, n_rows - first)
        for index in range(binning.n_features):
            read_column(
                cells,
                first * cells.row_step + binning.positions[index] * cells.feature_step,
                count,
                scratch.values,
            )
            found = at(binning.binned, first * binning.row_bytes + binning.columns[index])
            if find_bins(binning.finder, scratch, index, count, found, binning.row_bytes):
                binning.missed_features[index] = True
                for row in range(count):
                    if is_missed(scratch, row):
                        binning.missed_rows[first + row] = True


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
