"""A numeric table, read in pieces where it lies."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gputree.core.types import Array

# Pieces this small stay in cache between conversion and use.
CHUNK_CELLS = 1 << 19
# A table stored by column costs a call and a seek per column and piece, so its pieces must not be short.
MIN_COLUMN_RUN = 2048


class Column(NamedTuple):
    values: Array
    missing: Array | None = None  # a mask, for types that have no NaN
    lookup: Array | None = None  # if given, the values are indices into this


@dataclass(frozen=True)
class Table:
    """Some rows and features of a 2-D host array, a list of columns or a device array."""

    source: Any
    n_rows: int
    n_features: int
    float_type: np.dtype  # float32 if that holds every value exactly, else float64
    rows: Array | None = None  # None: all of the source's
    features: Array | None = None

    @property
    def on_device(self) -> bool:
        return not isinstance(self.source, np.ndarray | list)

    @property
    def by_column(self) -> bool:
        """Whether a host table's columns, rather than its rows, are runs in memory."""
        return isinstance(self.source, list) or abs(self.source.strides[0]) < abs(self.source.strides[1])

    @property
    def chunk_rows(self) -> int:
        return max(CHUNK_CELLS // self.n_features, MIN_COLUMN_RUN if self.by_column else 1)

    def take_rows(self, rows: Array) -> "Table":
        return replace(self, n_rows=len(rows), rows=rows if self.rows is None else self.rows[rows])

    def take_features(self, features: Array) -> "Table":
        if np.array_equal(features, np.arange(self.n_features)):
            return self
        chosen = features if self.features is None else self.features[features]
        return replace(self, n_features=len(features), features=chosen)

    def chunks(self) -> list[slice]:
        return spans(self.n_rows, self.chunk_rows)

    def read(self, span: slice) -> Array:
        """Rows of a host table as an aligned, C- or F-contiguous array of `float_type`."""
        rows = span if self.rows is None else self.rows[span]
        with np.errstate(over="ignore"):  # long doubles beyond float64 become infinite
            cells = self._read_columns(rows) if isinstance(self.source, list) else self._read_array(rows)
            return np.require(cells, self.float_type, ["ALIGNED", "F" if self.by_column else "C"])

    def _read_array(self, rows: slice | Array) -> Array:
        if self.features is None:
            return self.source[rows]
        if (np.diff(self.features) == 1).all():
            return self.source[rows, self.features[0] : self.features[-1] + 1]
        return self.source[rows if isinstance(rows, slice) else rows[:, None], self.features]

    def _read_columns(self, rows: slice | Array) -> Array:
        columns = self.source if self.features is None else [self.source[f] for f in self.features]
        cells = np.empty((len(columns), len(columns[0].values[rows])), self.float_type)
        for destination, column in zip(cells, columns, strict=True):
            values = column.values[rows]
            destination[:] = values if column.lookup is None else column.lookup.take(values)
            if column.missing is not None:
                destination[column.missing[rows]] = np.nan
        return cells.T


def spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def exact_float_type(*dtypes: np.dtype) -> np.dtype:
    narrow = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    return np.dtype(np.float32 if narrow else np.float64)
