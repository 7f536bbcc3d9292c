"""Launches `kernels/binning.cu`."""

from typing import Any

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import Device
from gputree.backends.cuda.program import Launcher, table_program
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.protocol import CutRule, Misses
from gputree.core.hashing import largest_sampled_key, sample_capacity, sample_halvings
from gputree.core.threads import map_on_threads
from gputree.core.types import BIN, ROW, Array
from gputree.data.cuts import Bins, ColumnCuts
from gputree.data.table import Table, spans


class BinnedTable:
    """The byte matrix in device memory, row after row."""

    def __init__(self, device: Device, feed: TableFeed, n_rows: int, n_features: int, n_threads: int) -> None:
        self._device, self._feed, self._n_threads = device, feed, n_threads
        self._launch = Launcher(device, table_program())
        self.n_rows, self.n_features = n_rows, n_features
        # Rows are read in words. Where it costs at most a quarter more, they also start on half a sector.
        aligned = -(-n_features // 16) * 16
        self.row_bytes = aligned if 4 * aligned <= 5 * n_features else -(-n_features // 4) * 4
        self.cells = device.empty((n_rows, self.row_bytes), BIN)

    def sampled_rows(self) -> Array:
        if not sample_halvings(self.n_rows):
            return np.arange(self.n_rows)
        capacity = sample_capacity(self.n_rows)
        found = self._device.zeros((1 + capacity,), ROW)
        arguments = {
            "n_rows": self.n_rows,
            "largest_key": largest_sampled_key(self.n_rows),
            "capacity": capacity,
        }
        self._launch.per_thread("list_sampled_rows", self.n_rows, found=found, **arguments)
        listed = self._device.download(found)
        return np.sort(listed[1 : 1 + listed[0]])

    def cut_columns(self, sample: Table, rule: CutRule) -> list[ColumnCuts]:
        cuts: list[ColumnCuts] = []
        for group in spans(sample.n_features, max(tuning.TUNING.sort_group_bytes // (8 * sample.n_rows), 1)):
            columns = self._sorted_columns(sample.take_features(np.arange(group.start, group.stop)))
            cuts += map_on_threads(
                lambda pair: rule(*pair), list(enumerate(columns, group.start)), self._n_threads
            )
        return cuts

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        device, block_rows = self._device, tuning.TUNING.bin_block_rows
        missed_rows, missed_features = (
            device.zeros((table.n_rows,), np.uint8),
            device.zeros(features.shape, np.uint8),
        )
        arguments: dict[str, Any] = {
            "n_features": table.n_features,
            "block_rows": block_rows,
            "edges": device.upload(bins.edges),
            "n_bins": device.upload(bins.n_bins),
            "lossless": device.upload(bins.lossless.view(np.uint8)),
            "features": device.upload(features),
            "row_bytes": self.row_bytes,
            "binned": self.cells,
            "missed_rows": missed_rows,
            "missed_features": missed_features,
        }
        n_tiles = -(-table.n_features // tuning.BIN_TILE_FEATURES)
        for chunk in self._feed.chunks(table):
            self._launch.per_block(
                "bin_cells", -(-chunk["n_rows"] // block_rows) * n_tiles, **chunk, **arguments
            )
        missed = device.download(missed_features).view(bool)
        return Misses(
            device.download(missed_rows).view(bool) if missed.any() else np.zeros(table.n_rows, bool), missed
        )

    def _sorted_columns(self, sample: Table) -> Array:
        columns = self._device.empty((sample.n_features, sample.n_rows), np.float64)
        sizes = {"n_features": sample.n_features, "column_length": sample.n_rows}
        for chunk in self._feed.chunks(sample):
            self._launch.per_thread(
                "gather_columns", chunk["n_rows"] * sample.n_features, columns=columns, **chunk, **sizes
            )
        self._device.sort_rows(columns)
        return self._device.download(columns)
