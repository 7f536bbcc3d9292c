"""Rows of a sparse table in the forms that prediction reads, in time that follows their entries."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Int32s, Ints, Struct
from gputree.backends.cpu.table.cells import Cells, dense_cells
from gputree.data.table import Table, spans

# With a power of two, the columns would compete for the same places in the cache.
MAX_WINDOW_ROWS, MAX_WINDOW_CELLS = 120, 1 << 21


class SparseRows(Struct):
    n_rows: int
    row_starts: Ints
    source_features: Int32s
    values: Floats
    # The table's feature for each of its source's. One more takes the entries of those that it leaves out.
    n_features: int
    features: Int32s
    fills: Floats

    @classmethod
    def of(cls, table: Table, span: slice) -> Self:
        matrix, fills = table.source.matrix, table.source.fills
        if table.rows is not None:
            matrix, span = matrix[table.rows[span]], slice(0, span.stop - span.start)
        row_starts, chosen = matrix.indptr[span.start : span.stop + 1], table.features
        entries, features = (
            slice(row_starts[0], row_starts[-1]),
            np.full(len(fills), table.n_features, np.int32),
        )
        features[slice(None) if chosen is None else chosen] = np.arange(table.n_features)
        with np.errstate(over="ignore"):
            return cls(
                n_rows=span.stop - span.start,
                row_starts=row_starts.astype(np.int64) - row_starts[0],
                source_features=np.ascontiguousarray(matrix.indices[entries], np.int32),
                values=np.ascontiguousarray(matrix.data[entries], np.float64),
                n_features=table.n_features,
                features=features,
                fills=np.append((fills if chosen is None else fills[chosen]).astype(table.float_type), [0.0]),
            )


class SparseColumns(Struct):
    starts: Ints
    rows: Int32s
    values: Floats
    fills: Floats

    @classmethod
    def of(cls, rows: SparseRows) -> Self:
        columns = cls(
            starts=np.zeros(rows.n_features + 3, np.int64),
            rows=np.empty(len(rows.values), np.int32),
            values=np.empty(len(rows.values)),
            fills=rows.fills,
        )
        _transpose(rows, columns)
        return columns


def windows(rows: SparseRows) -> Iterator[tuple[slice, Cells]]:
    """Some rows at a time, at the top of one dense array in which only their entries are changed.

    It is stored by column, since most rows of such a table take the same path through a tree.
    """
    height = min(MAX_WINDOW_CELLS // rows.n_features + 1, MAX_WINDOW_ROWS, rows.n_rows)
    window = np.zeros((len(rows.fills), height))
    window[rows.fills != 0] = rows.fills[rows.fills != 0, None]
    cells, shown = dense_cells(window.T), slice(0, 0)
    for span in spans(rows.n_rows, height):
        _move_window(rows, shown.start, span.start, span.stop, cells)
        yield (shown := span), cells


@routine
def _move_window(rows: SparseRows, shown: int, first: int, end: int, window: Cells) -> None:
    """From the rows between `shown` and `first` to those from there to `end`."""
    for row in range(shown, end):
        is_new = row >= first
        place = row - (first if is_new else shown)
        for entry in range(rows.row_starts[row], rows.row_starts[row + 1]):
            feature = rows.features[rows.source_features[entry]]
            value = rows.values[entry] if is_new else rows.fills[feature]
            window.wide[feature * window.feature_step + place] = value


@routine
def _transpose(rows: SparseRows, columns: SparseColumns) -> None:
    """A counting sort. Each feature's start is found one place ahead, and moves on to the next one's."""
    starts = columns.starts
    for entry in range(rows.row_starts[rows.n_rows]):
        starts[rows.features[rows.source_features[entry]] + 2] += 1
    for feature in range(rows.n_features + 1):
        starts[feature + 2] += starts[feature + 1]
    for row in range(rows.n_rows):
        for entry in range(rows.row_starts[row], rows.row_starts[row + 1]):
            feature = rows.features[rows.source_features[entry]]
            place = starts[feature + 1]
            columns.rows[place], columns.values[place] = row, rows.values[entry]
            starts[feature + 1] = place + 1
