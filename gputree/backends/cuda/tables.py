"""Raw tables as kernel arguments: device tables where they lie, host tables a chunk at a time."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import Cells, Device, DeviceArray
from gputree.backends.cuda.program import CELL_TYPES
from gputree.backends.cuda.workspace import ALIGNMENT
from gputree.core.threads import map_ahead
from gputree.core.types import ROW, Array
from gputree.data.table import Table, spans

# One on its way to the card, and the others being filled, each by a thread.
FEWEST_STAGINGS = 4


class TableFeed:
    def __init__(self, device: Device, n_threads: int) -> None:
        self.device, self._n_threads = device, n_threads

    def chunks(self, table: Table) -> closing[Any]:
        """A context that gives the fields of `CellTable` in `cells.cuh` for each chunk.

        The kernel that reads a chunk must be launched before the next one is taken.
        """
        chunks: Any = self._in_place(table) if table.on_device else self._uploaded(table)
        return closing(chunks)

    def _in_place(self, table: Table) -> Iterator[dict[str, Any]]:
        features = np.arange(table.n_features) if table.features is None else table.features
        rows: Any = table.rows
        if isinstance(rows, np.ndarray):
            rows = self.device.upload(rows.astype(ROW))
        cells = self.device.adopt(table.source)
        yield cell_table(self.device, cells, features, rows) | {"n_rows": table.n_rows}

    def _uploaded(self, table: Table) -> Iterator[dict[str, Any]]:
        """Threads fill the coming chunks' pinned buffers while the card takes and reads the earlier ones."""
        device, tune = self.device, tuning.TUNING
        row_bytes = table.n_features * table.float_type.itemsize
        chunk_rows = upload_rows(table)
        chunks, chunk_bytes = (
            spans(table.n_rows, chunk_rows),
            -(-chunk_rows * row_bytes // ALIGNMENT) * ALIGNMENT,
        )
        n_stagings = min(max(tune.pinned_bytes // chunk_bytes, 2), self._n_threads + 2, len(chunks))
        stagings, on_device = device.stagings(n_stagings, chunk_bytes), device.empty((chunk_bytes,), np.uint8)
        # Columns lie `chunk_rows` apart also in the last chunk, so that all chunks have one layout.
        order: Any = "F" if table.by_column else "C"
        shape = chunk_rows, table.n_features
        views: list[Array] = [
            np.ndarray(shape, table.float_type, own.bytes.data, order=order) for own in stagings
        ]
        cells = Cells(on_device, 0, table.float_type, views[0].strides)
        fields = cell_table(device, cells, np.arange(table.n_features), None)

        def free_chunks() -> Iterator[int]:
            for index in range(len(chunks)):
                device.await_staging(stagings[index % n_stagings])
                yield index

        def fill(index: int) -> int:
            first = chunks[index].start
            for part in spans(chunks[index].stop - first, table.chunk_rows):
                views[index % n_stagings][part] = table.read(slice(first + part.start, first + part.stop))
            return index

        # One buffer is left out of the work ahead, so that the card always has an upload queued.
        with closing(map_ahead(fill, free_chunks(), min(max(n_stagings - 1, 1), self._n_threads))) as filled:
            for index in filled:
                n_rows = chunks[index].stop - chunks[index].start
                n_bytes = (chunk_rows if table.by_column else n_rows) * row_bytes
                device.send(stagings[index % n_stagings], on_device.rows(0, n_bytes))
                yield fields | {"first_row": chunks[index].start, "n_rows": n_rows}


def upload_rows(table: Table) -> int:
    """The rows of a host table's chunks. Short runs of each column would be slow to gather."""
    tune, row_bytes = tuning.TUNING, table.n_features * table.float_type.itemsize
    wanted = max(tune.upload_chunk_bytes // row_bytes, table.chunk_rows if table.by_column else 1)
    most = max(min(wanted, tune.pinned_bytes // (FEWEST_STAGINGS * row_bytes)), 1)
    return -(-table.n_rows // -(-table.n_rows // most))


def cell_table(device: Device, cells: Cells, features: Array, rows: DeviceArray | None) -> dict[str, Any]:
    """All fields but `n_rows`. A vector is a table of one column."""
    column_step = cells.byte_steps[1] if len(cells.byte_steps) > 1 else 0
    return {
        "cells": cells.span,
        "cell_type": CELL_TYPES.index(cells.dtype.str[1:]),
        "row_step": cells.byte_steps[0],
        "column_starts": device.upload(cells.origin + features.astype(np.int64) * column_step),
        "chosen_rows": rows,
        "first_row": 0,
    }
