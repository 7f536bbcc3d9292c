"""A mostly empty column as a list of the rows outside its commonest bin.

Such a row's code is its bin, counted without that one. A sparse table is cut and binned straight into lists,
by the steps of backends/binning.py.
"""

import itertools
from typing import NamedTuple

import numpy as np

from gputree.backends.binning import capped
from gputree.backends.cpu.native.intrinsics import at, lowest_bit
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Bytes, Int32s, Ints, Struct
from gputree.backends.cpu.native.vectors import load, mask_bits
from gputree.backends.cpu.table.binning import BLOCK_ROWS, BinFinder, BinScratch, find_bins, is_missed
from gputree.backends.cpu.table.cells import Cells, dense_cells, read_column
from gputree.backends.cpu.table.cutting import cut_sorted, sampled_rows
from gputree.core.threads import map_on_threads
from gputree.core.types import BIN, ROW, Array
from gputree.data.cuts import Bins
from gputree.data.table import CHUNK_CELLS, Table


class ColumnLists(NamedTuple):
    n_rows: int
    starts: Array  # of each feature's list, and last their end
    rows: Array
    codes: Array
    common: Array  # each feature's commonest bin

    @classmethod
    def of(cls, n_rows: int, starts: Array, rows: Array, bins: Array, common: Array) -> "ColumnLists":
        """Rows that have their feature's `common` bin are dropped. The arrays are used up."""
        n_kept = _keep_rare(starts, rows, bins, common, len(common))
        return cls(n_rows, starts, rows[:n_kept], bins[:n_kept], common)

    @property
    def n_codes(self) -> Array:
        """Of each feature, up to the highest in use."""
        n_codes, is_listed = np.zeros(len(self.common), np.int64), np.diff(self.starts) > 0
        n_codes[is_listed] = np.maximum.reduceat(self.codes, self.starts[:-1][is_listed]).astype(np.int64) + 1
        return n_codes


@inline
def bin_of_code(code: int, common: int) -> int:
    return code + (code >= common)


def list_dense(cells: Array, flat: Array, is_listed: Array, common: Array) -> ColumnLists:
    """Some columns of binned rows, whose memory `flat` has a line to spare. The others get empty lists."""
    n_rows, n_features = len(cells), len(common)
    listing = Listing(
        cells=flat,
        row_bytes=cells.shape[1],
        n_features=n_features,
        common=np.append(common, np.zeros(LINE_BYTES, BIN)),
        is_listed=np.append(is_listed, np.zeros(LINE_BYTES, bool)).view(np.uint8),
        cursors=np.zeros(n_features, np.int64),
    )
    _list_cells(listing, n_rows, False)
    starts = np.append(0, np.cumsum(listing.cursors))
    listing.update(cursors=starts.copy(), rows=np.empty(starts[-1], ROW), bins=np.empty(starts[-1], BIN))
    _list_cells(listing, n_rows, True)
    return ColumnLists.of(n_rows, starts, listing.rows, listing.bins, common)


def bin_sparse(table: Table, max_bins: int, given_bins: Array, n_threads: int) -> tuple[Bins, ColumnLists]:
    columns = _SparseColumns(table.in_memory(), max_bins, n_threads)
    bins, features = Bins.of_codes(given_bins), np.arange(table.n_features)
    if len(unknown := np.flatnonzero(given_bins == 0)):
        bins = bins.with_columns(unknown, columns.cut(unknown))
    for attempt in itertools.count():
        if not len(features := columns.bin(features, bins[features], attempt)):
            break
        bins = bins.with_columns(features, columns.cut(features))
    return bins, ColumnLists.of(table.n_rows, columns.starts, columns.rows, columns.bins, columns.common)


class _SparseColumns:
    """The entries, column after column, and which of them and how many fills the cut-point sample holds."""

    def __init__(self, table: Table, max_bins: int, n_threads: int) -> None:
        self._n_rows, self._max_bins, self._n_threads = table.n_rows, max_bins, n_threads
        matrix = table.source.matrix.tocsc()
        self.starts, self.rows = matrix.indptr.astype(np.int64), matrix.indices.astype(ROW, copy=False)
        with np.errstate(over="ignore"):
            self._values = matrix.data.astype(table.float_type, copy=False)
            self._fills = table.source.fills.astype(table.float_type).astype(np.float64)
        self.bins, self.common = np.empty(len(self.rows), BIN), np.empty(table.n_features, BIN)
        sampled = sampled_rows(table.n_rows, n_threads)
        self._is_sampled = self._lie_in(sampled)
        self._n_fills = len(sampled) - self._count(self._is_sampled)

    def cut(self, features: Array) -> Bins:
        def cut_group(group: Array) -> Bins:
            spans = (
                slice(*own)
                for own in zip(self.starts[group].tolist(), self.starts[group + 1].tolist(), strict=True)
            )
            columns = [np.sort(self._values[span][self._is_sampled[span]]) for span in spans]
            starts = np.cumsum([0, *map(len, columns)])
            return cut_sorted(
                np.concatenate(columns), starts, self._fills[group], self._n_fills[group], self._max_bins
            )

        return Bins.joined(map_on_threads(cut_group, self._groups(features), self._n_threads))

    def bin(self, features: Array, bins: Bins, attempt: int) -> Array:
        """Returns the features that had a value without a bin. Their samples then hold such values too."""
        finder = BinFinder.of(bins)
        missed_entries, missed_fills = np.zeros(len(self.rows), bool), np.zeros(len(self.common), bool)

        def bin_group(group: Array) -> None:
            binning = EntryBinning(
                finder=finder,
                scratch_space=BinScratch.allocate(),
                features=features,
                starts=self.starts,
                values=dense_cells(self._values[:, None]),
                fills=dense_cells(self._fills[:, None]),
                bins=self.bins,
                common=self.common,
                missed_entries=missed_entries.view(np.uint8),
                missed_fills=missed_fills.view(np.uint8),
            )
            _bin_entries(binning, *features.searchsorted([group[0], group[-1] + 1]).tolist())

        map_on_threads(bin_group, self._groups(features), self._n_threads)
        missed_fills &= np.diff(self.starts) < self._n_rows
        if not missed_entries.any() and not missed_fills.any():
            return features[:0]
        # A row is missed for an entry, or for lacking one in a column whose fill has no bin.
        n_entries = np.bincount(
            self.rows[np.repeat(missed_fills, np.diff(self.starts))], minlength=self._n_rows
        )
        missed_rows = n_entries < np.count_nonzero(missed_fills)
        missed_rows[self.rows[missed_entries]] = True
        is_taken = self._lie_in(taken := capped(np.flatnonzero(missed_rows), attempt))
        self._is_sampled |= missed_entries & is_taken
        self._n_fills += missed_fills * (len(taken) - self._count(is_taken))
        return np.flatnonzero(missed_fills | (self._count(missed_entries) > 0))

    def _groups(self, features: Array) -> list[Array]:
        """Of about equal work."""
        work = np.cumsum(np.diff(self.starts)[features] + BLOCK_ROWS) // CHUNK_CELLS
        return np.split(features, np.flatnonzero(np.diff(work)) + 1)

    def _lie_in(self, rows: Array) -> Array:
        """A mask of the entries."""
        if len(rows) == self._n_rows:
            return np.ones(len(self.rows), bool)
        is_among = np.zeros(self._n_rows, bool)
        is_among[rows] = True
        return is_among[self.rows]

    def _count(self, mask: Array) -> Array:
        """Of each column's entries."""
        return np.diff(self.starts if mask.all() else np.flatnonzero(mask).searchsorted(self.starts))


class EntryBinning(Struct):
    finder: BinFinder
    scratch_space: BinScratch
    features: Ints  # the finder's
    starts: Ints
    values: Cells
    fills: Cells
    bins: Bytes
    common: Bytes
    missed_entries: Bytes
    missed_fills: Bytes


@routine
def _bin_entries(binning: EntryBinning, first_index: int, end_index: int) -> None:
    finder, scratch = binning.finder, binning.scratch_space
    for index in range(first_index, end_index):
        feature = binning.features[index]
        read_column(binning.fills, feature, 1, scratch.values)
        binning.missed_fills[feature] = find_bins(finder, scratch, index, 1, at(binning.common, feature), 1)
        for first in range(binning.starts[feature], binning.starts[feature + 1], BLOCK_ROWS):
            count = min(BLOCK_ROWS, binning.starts[feature + 1] - first)
            read_column(binning.values, first, count, scratch.values)
            if find_bins(finder, scratch, index, count, at(binning.bins, first), 1):
                for entry in range(count):
                    binning.missed_entries[first + entry] = is_missed(scratch, entry)


@routine
def _keep_rare(starts: Ints, rows: Int32s, bins: Bytes, common: Bytes, n_features: int) -> int:
    n_kept = first = 0
    for feature in range(n_features):
        for entry in range(first, starts[feature + 1]):
            bin_ = bins[entry]
            rows[n_kept], bins[n_kept] = rows[entry], bin_ - (bin_ > common[feature])
            n_kept += bin_ != common[feature]
        first, starts[feature + 1] = starts[feature + 1], n_kept
    return n_kept


class Listing(Struct):
    cells: Bytes
    row_bytes: int
    n_features: int
    common: Bytes
    is_listed: Bytes
    cursors: Ints
    rows: Int32s
    bins: Bytes


@routine
def _list_cells(listing: Listing, n_rows: int, writes: bool) -> None:
    """Unless it writes, the cursors only count."""
    for row in range(n_rows):
        cells = at(listing.cells, row * listing.row_bytes)
        for first in range(0, listing.n_features, LINE_BYTES):
            differs = load(at(cells, first), LINE_BYTES) != load(at(listing.common, first), LINE_BYTES)
            rare = mask_bits(differs & (load(at(listing.is_listed, first), LINE_BYTES) != 0))
            while rare:
                feature = first + lowest_bit(rare)
                rare &= rare - np.uint64(1)
                if writes:
                    listing.rows[listing.cursors[feature]] = row
                    listing.bins[listing.cursors[feature]] = cells[feature]
                listing.cursors[feature] += 1
