"""Cuts and bins on the device, in the steps of `backends/binning.py`. Only the cut points come down."""

import itertools
from typing import NamedTuple

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import table_program
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.protocol import Misses
from gputree.backends.sparse_binning import bin_sparse
from gputree.core.hashing import largest_sampled_key, sample_capacity, sample_halvings
from gputree.core.types import BIN, BYTE_VALUES, KEY, ROW, Array
from gputree.data.cuts import Bins
from gputree.data.table import Table, spans


class CutPoints(NamedTuple):
    """As in `thresholds.cuh`."""

    edges: DeviceArray
    n_value_bins: DeviceArray
    lossless: DeviceArray
    run_ends: DeviceArray


class _Misses(NamedTuple):
    """As in `binning.cu`."""

    missed_rows: DeviceArray
    n_missed_rows: DeviceArray
    missed_features: DeviceArray


class _Sample(NamedTuple):
    table: Table
    listed: DeviceArray | None  # if given, only these of the table's rows
    length: int  # at most


def row_bytes_for(n_features: int) -> int:
    """Rows are read in words. Where it costs at most a quarter more, they also start on half a sector."""
    aligned = -(-n_features // 16) * 16
    return aligned if 4 * aligned <= 5 * n_features else -(-n_features // 4) * 4


class BinnedTable:
    """The byte matrix in device memory, row after row, and its cut points."""

    def __init__(self, device: Device, feed: TableFeed, n_rows: int, n_features: int) -> None:
        self._device, self._feed = device, feed
        self._launch = Launcher(device, table_program())
        self.n_rows, self.n_features, self.row_bytes = n_rows, n_features, row_bytes_for(n_features)
        self.cells = device.empty((n_rows, self.row_bytes), BIN)

    def bin_table(self, table: Table, max_bins: int, given_bins: Array) -> Bins:
        if table.is_sparse:
            return self._bin_on_host(table, max_bins, given_bins)
        device = self._device
        self._use_cuts(self._first_cuts(given_bins))
        sample = self._sample(table, table.n_rows, None, 0)
        self._cut(sample, np.flatnonzero(given_bins == 0), max_bins, 0)
        features, n_earlier = np.arange(table.n_features), max(sample.length, int(given_bins.max()))
        for attempt in itertools.count():
            misses = self._bin(table.take_features(features), features)
            [n_missed_rows] = device.download(misses.n_missed_rows).tolist()
            if not n_missed_rows:
                break
            features = features[device.download(misses.missed_features).view(bool)]
            sample = self._sample(table, n_missed_rows, misses.missed_rows, attempt)
            self._cut(sample, features, max_bins, n_earlier)
            n_earlier += sample.length
        edges, n_bins, lossless = map(device.download, self.cuts[:3])
        return Bins(edges, n_bins, lossless.view(bool))

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        """By cut points from elsewhere, as on a cluster."""

        def spread(values: Array) -> DeviceArray:
            of_all = np.zeros((self.n_features, *values.shape[1:]), values.dtype)
            of_all[features] = values
            return self._device.upload(of_all)

        lossless, no_runs = bins.lossless.view(np.uint8), self._device.empty((0,), ROW)
        self._use_cuts(CutPoints(spread(bins.edges), spread(bins.n_bins), spread(lossless), no_runs))
        row_bits, _, missed_features = map(self._device.download, self._bin(table, features))
        missed_rows = np.unpackbits(row_bits.view(np.uint8), count=table.n_rows, bitorder="little")
        return Misses(missed_rows.view(bool), missed_features.view(bool))

    def _bin_on_host(self, table: Table, max_bins: int, given_bins: Array) -> Bins:
        cells = np.zeros(self.cells.shape, BIN)
        bins = bin_sparse(table, max_bins, given_bins, cells)
        del self.cells  # frees its room first
        self.cells = self._device.upload(cells)
        arrays = bins.edges, bins.n_bins, bins.lossless.view(np.uint8), np.empty(0, ROW)
        self._use_cuts(CutPoints(*map(self._device.upload, arrays)))
        return bins

    def _use_cuts(self, cuts: CutPoints) -> None:
        self.cuts = cuts
        self._launch.stand(**cuts._asdict())

    def _first_cuts(self, given_bins: Array) -> CutPoints:
        """Those of the features that hold their bins already, and room for the others'."""
        device, shape = self._device, (self.n_features, BYTE_VALUES)
        if not given_bins.any():
            per_feature = device.empty(shape[:1], np.int64), device.empty(shape[:1], np.uint8)
            return CutPoints(device.empty(shape, np.float64), *per_feature, device.empty(shape, ROW))
        bins = np.broadcast_to(np.arange(BYTE_VALUES), shape)
        edges = np.where(bins < given_bins[:, None], bins, np.nan)
        arrays = (
            edges,
            given_bins.astype(np.int64),
            np.ones(self.n_features, np.uint8),
            (bins + 1).astype(ROW),
        )
        return CutPoints(*map(device.upload, arrays))

    def _sample(self, table: Table, n_rows: int, missed_rows: DeviceArray | None, attempt: int) -> _Sample:
        """Of all the table's rows, or of the `n_rows` missed ones."""
        if missed_rows is None and not sample_halvings(n_rows):
            return _Sample(table, None, n_rows)
        capacity = min(sample_capacity(n_rows), n_rows)
        listed = self._device.zeros((1 + capacity,), ROW)
        self._launch.over_threads(
            "list_sampled_rows",
            table.n_rows,
            n_rows=table.n_rows,
            largest_key=largest_sampled_key(n_rows),
            capacity=capacity,
            sampled=listed,
            missed_rows=missed_rows,
            attempt=attempt,
        )
        if table.on_device:
            return _Sample(table, listed, capacity)
        count, rows = np.split(self._device.download(listed), [1])
        return _Sample(table.take_rows(np.sort(rows[: count[0]])), None, int(count[0]))

    def _cut(self, sample: _Sample, features: Array, max_bins: int, n_earlier: int) -> None:
        """With `n_earlier`, each feature's earlier sample, of at most that length, joins the new one."""
        if not len(features):
            return
        device, launch, tune = self._device, self._launch, tuning.TUNING
        table, length = sample.table.take_features(features).in_memory(), n_earlier + sample.length
        budget = tune.budget(tune.sort_group_bytes, device.free_bytes())
        for group in spans(len(features), max(budget // (2 * 8 * length), 1)):
            n_columns = group.stop - group.start
            keys = device.empty((n_columns, length), KEY)
            device.fill(keys, 0xFF)  # the key of NaN
            fields = {
                "features": device.upload(features[group]),
                "n_columns": n_columns,
                "column_length": length,
                "n_earlier": n_earlier,
            }
            with device.stage("sample"):
                launch.over_threads("repeat_samples", n_columns * n_earlier, keys=keys, **fields)
                with self._feed.chunks(table.take_features(np.arange(group.start, group.stop))) as chunks:
                    for chunk in chunks:
                        n_cells = min(chunk["n_rows"], sample.length) * n_columns
                        launch.over_threads(
                            "gather_samples", n_cells, sampled=sample.listed, keys=keys, **chunk, **fields
                        )
            with device.stage("cuts"):
                keys = self._sorted(keys, fields)
                launch.per_block("cut_columns", n_columns, keys=keys, max_bins=max_bins, **fields)

    def _sorted(self, keys: DeviceArray, fields: dict[str, object]) -> DeviceArray:
        n_columns, length = keys.shape
        n_tiles, run = n_columns * -(-length // tuning.SORT_TILE_KEYS), tuning.SORT_TILE_KEYS
        self._launch.per_block("sort_tiles", n_tiles, 0, keys=keys, **fields)
        spare = self._device.empty(keys.shape if run < length else (0,), KEY)
        while run < length:
            self._launch.per_block("merge_runs", n_tiles, 0, keys=keys, merged=spare, run=run, **fields)
            keys, spare = spare, keys
            run *= 2
        return keys

    def _bin(self, table: Table, features: Array) -> _Misses:
        device, block_rows = self._device, tuning.TUNING.bin_block_rows
        misses = _Misses(
            device.zeros((-(-table.n_rows // 32),), np.uint32),
            device.zeros((1,), ROW),
            device.zeros(features.shape, np.uint8),
        )
        launch = Launcher(
            device,
            table_program(),
            **self.cuts._asdict(),
            **misses._asdict(),
            binned=self.cells,
            features=device.upload(features),
            row_bytes=self.row_bytes,
            block_rows=block_rows,
            n_columns=table.n_features,
        )
        n_tiles = -(-table.n_features // tuning.BIN_TILE_FEATURES)
        with device.stage("binning"), self._feed.chunks(table) as chunks:
            for chunk in chunks:
                launch.per_block("bin_cells", -(-chunk["n_rows"] // block_rows) * n_tiles, **chunk)
        return misses
