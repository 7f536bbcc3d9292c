"""The binned table in device memory."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.program import table_program
from gputree.core.types import BIN, Array
from gputree.data.cuts import Bins


class CutPoints(NamedTuple):
    """As in `thresholds.cuh`."""

    edges: DeviceArray
    edge_starts: DeviceArray
    n_value_bins: DeviceArray
    lossless: DeviceArray
    run_ends: DeviceArray | None = None

    @classmethod
    def of(cls, device: Device, bins: Bins) -> Self:
        arrays = bins.edges, bins.offsets[:-1], bins.n_bins, bins.lossless.view(np.uint8)
        return cls(*map(device.upload, arrays))


@dataclass(frozen=True)
class BinnedTable:
    cells: DeviceArray  # (rows, columns and padding)
    n_features: int
    cuts: CutPoints | None = None  # a cluster's workers do not need them
    places: Array | None = None  # as in backends/sharing.py; None if column i is feature i
    feature_places: DeviceArray | None = None  # the same, for the kernels

    @classmethod
    def allocate(cls, device: Device, n_rows: int, n_features: int) -> Self:
        return cls(device.empty((n_rows, row_bytes_for(n_features)), BIN), n_features)

    @classmethod
    def allocate_shared(cls, device: Device, n_rows: int, cuts: CutPoints | None, places: Array) -> Self:
        """With bytes that are zero."""
        cells = device.zeros((n_rows, row_bytes_for(places["column"].max() + 1)), BIN)
        on_device = device.upload(places.astype(table_program().dtype("FeaturePlace")))
        return cls(cells, len(places), cuts, places, on_device)

    @property
    def n_rows(self) -> int:
        return len(self.cells)

    @property
    def row_bytes(self) -> int:
        return self.cells.shape[1]


def row_bytes_for(n_columns: int) -> int:
    """Rows are read in words. Where it costs at most a quarter more, they also start on half a sector."""
    aligned = -(-n_columns // 16) * 16
    return aligned if 4 * aligned <= 5 * n_columns else -(-n_columns // 4) * 4
