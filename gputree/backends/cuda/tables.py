"""Raw tables as kernel arguments: device tables where they lie, host tables a chunk at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gputree.backends.cuda.device import Cells, Device, DeviceArray, Staging
from gputree.backends.cuda.program import CELL_TYPES
from gputree.core.threads import map_on_threads
from gputree.core.types import ROW
from gputree.data.table import Table, spans


class TableFeed:
    def __init__(self, device: Device, chunk_bytes: int, n_threads: int) -> None:
        self._device, self._chunk_bytes, self._n_threads = device, chunk_bytes, n_threads
        self._stagings: list[Staging] = []
        self._staging_bytes = 0

    def chunks(self, table: Table) -> Iterator[dict[str, Any]]:
        """The arguments of `CellTable` in `cells.cuh`, with `first_row` and `n_rows`, for each chunk.

        The kernel that reads a chunk must be launched before the next one is taken.
        """
        if table.on_device:
            cells = self._device.adopt(table.source)
            features = np.arange(table.n_features) if table.features is None else table.features
            rows = None if table.rows is None else self._device.upload(table.rows.astype(ROW))
            yield self._arguments(cells, features, rows) | {"first_row": 0, "n_rows": table.n_rows}
            return

        item_bytes = table.float_type.itemsize
        row_bytes = table.n_features * item_bytes
        chunk_rows = min(max(self._chunk_bytes // row_bytes, 1), table.n_rows)
        self._reserve(chunk_rows * row_bytes)
        on_device = self._device.empty((chunk_rows * row_bytes,), np.uint8)
        for span in spans(table.n_rows, chunk_rows):
            # The host fills one pinned buffer while the other is on its way.
            self._stagings.reverse()
            n_rows = span.stop - span.start
            steps = self._fill(self._stagings[0], table, span)
            self._stagings[0].send(on_device, n_rows * row_bytes)
            arguments = self._arguments(
                Cells(on_device, table.float_type, steps), np.arange(table.n_features), None
            )
            yield arguments | {"first_row": span.start, "n_rows": n_rows}

    def _reserve(self, n_bytes: int) -> None:
        if n_bytes > self._staging_bytes:
            self._stagings = [self._device.staging(n_bytes) for _ in range(2)]
            self._staging_bytes = n_bytes

    def _fill(self, staging: Staging, table: Table, span: slice) -> tuple[int, ...]:
        """Copy rows into pinned memory in the table's own layout, and return the steps of that layout."""
        shape = (span.stop - span.start, table.n_features)
        pinned = np.ndarray(
            shape, table.float_type, staging.wait().data, order="F" if table.by_column else "C"
        )

        def copy(part: slice) -> None:
            pinned[part] = table.read(slice(span.start + part.start, span.start + part.stop))

        map_on_threads(copy, spans(len(pinned), table.chunk_rows), self._n_threads)
        return pinned.strides

    def _arguments(self, cells: Cells, features: Any, rows: DeviceArray | None) -> dict[str, Any]:
        row_step, column_step = cells.byte_steps
        return {
            "cells": cells.first_byte,
            "cell_type": CELL_TYPES.index(cells.dtype.str[1:]),
            "row_step": row_step,
            "column_starts": self._device.upload(features.astype(np.int64) * column_step),
            "chosen_rows": rows or self._no_rows,
            "has_chosen_rows": rows is not None,
        }

    @cached_property
    def _no_rows(self) -> DeviceArray:
        return self._device.empty((0,), ROW)
