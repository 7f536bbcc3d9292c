"""Raw tables as kernel arguments: device tables where they lie, host tables whole or a chunk at a time."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import Cells, Device, DeviceArray, Staging
from gputree.backends.cuda.program import CELL_TYPES
from gputree.backends.cuda.workspace import ALIGNMENT
from gputree.core.threads import map_ahead
from gputree.core.types import ROW, Array
from gputree.data.table import Table, spans

# One on its way to the card, and the others being filled, each by a thread.
FEWEST_STAGINGS = 4

Upload = Callable[[Array], DeviceArray]


class DeviceTable(NamedTuple):
    """A raw table in device memory. A vector is a table of one column."""

    cells: Cells
    n_rows: int
    columns: Array  # each feature's
    chosen_rows: DeviceArray | None = None
    # For a sparse table, whose cells are its entries.
    entry_starts: DeviceArray | None = None
    entry_columns: DeviceArray | None = None
    fills: DeviceArray | None = None

    def fields(
        self, device: Device, features: Array | None = None, upload: Upload | None = None
    ) -> dict[str, Any]:
        """Those of `CellTable` in `cells.cuh`, for all the features or for some."""
        cells, columns = self.cells, self.columns if features is None else self.columns[features]
        column_step = cells.byte_steps[1] if len(cells.byte_steps) > 1 else 0
        return self._asdict() | {
            "cells": cells.span,
            "cell_type": CELL_TYPES.index(cells.dtype.str[1:]),
            "row_step": cells.byte_steps[0],
            "column_starts": (upload or device.upload)(cells.origin + columns.astype(np.int64) * column_step),
            "first_row": 0,
        }


class TableFeed:
    def __init__(self, device: Device, n_threads: int) -> None:
        self.device, self.n_threads = device, n_threads

    def chunks(
        self, table: Table, upload: Upload | None = None
    ) -> AbstractContextManager[Iterable[dict[str, Any]]]:
        """A context that gives the `DeviceTable.fields` of each chunk.

        The kernel that reads a chunk must be launched before the next one is taken. `upload` gets where
        the columns of a table in one piece begin.
        """
        if table.on_device or table.is_sparse:
            return nullcontext([self.whole(table).fields(self.device, upload=upload)])
        return closing(self._read_in_turn(table))

    def whole(self, table: Table) -> DeviceTable:
        """For rows that are read again and again. A sparse table goes up by its entries."""
        if table.on_device:
            return self._in_place(table)
        if table.is_sparse:
            return self._entries(table.in_memory())
        cells = self.device.empty((table.n_rows, table.n_features), table.float_type)
        with closing(self._staged(table, "C")) as staged:
            for rows, staging in staged:
                self.device.send(staging, cells.rows(rows.start, rows.stop))
        steps = table.n_features * cells.dtype.itemsize, cells.dtype.itemsize
        return DeviceTable(
            Cells(cells.as_bytes(), 0, cells.dtype, steps), table.n_rows, np.arange(table.n_features)
        )

    def _in_place(self, table: Table) -> DeviceTable:
        features = np.arange(table.n_features) if table.features is None else table.features
        rows: Any = table.rows
        if isinstance(rows, np.ndarray):
            rows = self.device.upload(rows.astype(ROW))
        return DeviceTable(self.device.adopt(table.source), table.n_rows, features, rows)

    def _entries(self, table: Table) -> DeviceTable:
        device, matrix = self.device, table.source.matrix
        if not matrix.has_sorted_indices:
            matrix = matrix.sorted_indices()
        with np.errstate(over="ignore"):  # long doubles beyond float64 become infinite
            values = device.upload(matrix.data.astype(table.float_type, copy=False))
            fills = table.source.fills.astype(table.float_type).astype(np.float64)
        return DeviceTable(
            Cells(values.as_bytes(), 0, table.float_type, (1, 1)),
            table.n_rows,
            np.arange(table.n_features),
            entry_starts=device.upload(matrix.indptr.astype(np.int64, copy=False)),
            entry_columns=device.upload(matrix.indices.astype(np.int32, copy=False)),
            fills=device.upload(fills),
        )

    def _read_in_turn(self, table: Table) -> Generator[dict[str, Any], None, None]:
        """Every chunk takes the place of the last."""
        device, chunk_rows, cell_bytes = self.device, upload_rows(table), table.float_type.itemsize
        row_bytes = table.n_features * cell_bytes
        room = device.empty((chunk_rows * row_bytes,), np.uint8)
        # Columns lie `chunk_rows` apart also in the last chunk, so that all chunks have one layout.
        steps = (cell_bytes, chunk_rows * cell_bytes) if table.by_column else (row_bytes, cell_bytes)
        cells = Cells(room, 0, table.float_type, steps)
        fields = DeviceTable(cells, chunk_rows, np.arange(table.n_features)).fields(device)
        with closing(self._staged(table, "F" if table.by_column else "C")) as staged:
            for rows, staging in staged:
                n_rows = rows.stop - rows.start
                device.send(staging, room if table.by_column else room.rows(0, n_rows * row_bytes))
                yield fields | {"first_row": rows.start, "n_rows": n_rows}

    def _staged(self, table: Table, order: Literal["C", "F"]) -> Generator[tuple[slice, Staging], None, None]:
        """Threads fill the coming chunks' pinned buffers while the card takes and reads the earlier ones."""
        device, tune = self.device, tuning.TUNING
        row_bytes = table.n_features * table.float_type.itemsize
        chunk_rows = upload_rows(table)
        chunks = spans(table.n_rows, chunk_rows)
        chunk_bytes = -(-chunk_rows * row_bytes // ALIGNMENT) * ALIGNMENT
        n_stagings = min(max(tune.pinned_bytes // chunk_bytes, 2), self.n_threads + 2, len(chunks))
        stagings, shape = device.stagings(n_stagings, chunk_bytes), (chunk_rows, table.n_features)
        views: list[Array] = [
            np.ndarray(shape, table.float_type, staging.bytes.data, order=order) for staging in stagings
        ]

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
        with closing(map_ahead(fill, free_chunks(), min(max(n_stagings - 1, 1), self.n_threads))) as filled:
            for index in filled:
                yield chunks[index], stagings[index % n_stagings]


def row_groups(device: Device, table: Table, row_bytes: int) -> Iterator[tuple[slice, Table]]:
    """The table whole or, if so many bytes for each row do not fit the card, in parts that do."""
    if table.is_sparse:  # its entries go up all at once, each with its column
        matrix = table.source.matrix
        row_bytes += 8 + (4 + table.float_type.itemsize) * matrix.nnz // matrix.shape[0]
    fitting = max(int(tuning.TUNING.budget_share * device.free_bytes()) // row_bytes, tuning.WARP_LANES)
    for span in spans(table.n_rows, fitting):
        rows: Any = table.rows
        if fitting >= table.n_rows:
            yield span, table
        elif isinstance(rows, DeviceArray):
            rows = rows.rows(span.start, span.stop)
            yield span, replace(table, n_rows=len(rows), rows=rows)
        else:
            yield span, table.take_rows(np.arange(span.start, span.stop))


def upload_rows(table: Table) -> int:
    """The rows of a host table's chunks. Short runs of each column would be slow to gather."""
    tune, row_bytes = tuning.TUNING, table.n_features * table.float_type.itemsize
    wanted = max(tune.upload_chunk_bytes // row_bytes, table.chunk_rows if table.by_column else 1)
    most = max(min(wanted, tune.pinned_bytes // (FEWEST_STAGINGS * row_bytes)), 1)
    return -(-table.n_rows // -(-table.n_rows // most))
