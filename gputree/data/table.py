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
    bounds: tuple[int, int] | None = None  # if given, the values are whole numbers within these

    def with_bounds(self) -> "Column":
        if self.bounds or self.values.dtype.kind not in "iu":
            return self
        return self._replace(bounds=(int(self.values.min()), int(self.values.max())))


@dataclass(frozen=True)
class Table:
    """Some rows and features of a host or device array, a list of columns, `SparseCells` or `Parts`."""

    source: Any
    n_rows: int
    n_features: int
    float_type: np.dtype  # float32 if that holds every value exactly, else float64
    rows: Array | None = None  # None: all of the source's. Those of a device array may lie on the device.
    features: Array | None = None

    @property
    def on_device(self) -> bool:
        return hasattr(self.source, "__cuda_array_interface__")

    @property
    def in_parts(self) -> bool:
        return hasattr(self.source, "partitions")

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.source, "fills")

    @property
    def on_cluster(self) -> bool:
        return self.in_parts and self.source.partitions.on_cluster

    @property
    def by_column(self) -> bool:
        """Whether a host table's columns, rather than its rows, are runs in memory."""
        if not isinstance(self.source, np.ndarray):
            return not self.is_sparse
        return abs(self.source.strides[0]) < abs(self.source.strides[1])

    @property
    def n_source_rows(self) -> int:
        """Of a table on the host or in parts."""
        if self.in_parts:
            return int(self.source.starts[-1])
        if isinstance(self.source, list):
            return max(len(own.values) if isinstance(own, Column) else own.length for own in self.source)
        return (self.source.matrix if self.is_sparse else self.source).shape[0]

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

    def in_memory(self) -> "Table":
        """For a few rows that are read more than once. A sparse table stays so."""
        if self.is_sparse:
            return replace(
                self, source=self.source.subset(self.rows, self.features), rows=None, features=None
            )
        if not self.in_parts:
            return self
        return Table(self.read(slice(0, self.n_rows)), self.n_rows, self.n_features, self.float_type)

    def chunks(self) -> list[slice]:
        return spans(self.n_rows, self.chunk_rows)

    def read(self, span: slice) -> Array:
        """Rows of a host table as an aligned, C- or F-contiguous array of `float_type`."""
        rows = span if self.rows is None else self.rows[span]
        if self.in_parts:
            return self.source.read(rows, self.features, self.float_type)
        with np.errstate(over="ignore"):  # long doubles beyond float64 become infinite
            if self.is_sparse:
                return self.source.subset(rows, self.features).dense(self.float_type)
            cells = self._read_columns(rows) if isinstance(self.source, list) else self._read_array(rows)
            return np.require(cells, self.float_type, ["ALIGNED", "F" if self.by_column else "C"])

    def _read_array(self, rows: slice | Array) -> Array:
        if self.features is None:
            return self.source[rows]
        if (np.diff(self.features) == 1).all():
            return self.source[rows, self.features[0] : self.features[-1] + 1]
        return self.source[rows if isinstance(rows, slice) else rows[:, None], self.features]

    def _read_columns(self, rows: slice | Array) -> Array:
        positions = range(len(self.source)) if self.features is None else self.features.tolist()
        if isinstance(rows, slice):
            rows = slice(*rows.indices(self.n_rows)[:2])
        n_rows = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        cells = np.empty((len(positions), n_rows), self.float_type)
        for destination, position in zip(cells, positions, strict=True):
            _fill(destination, self.source[position], rows)
        return cells.T


def _fill(destination: Array, column: Column, rows: slice | Array) -> None:
    values = column.values[rows]
    destination[:] = values if column.lookup is None else column.lookup.take(values, mode="wrap")
    if column.missing is not None:
        destination[column.missing[rows]] = np.nan


def spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def exact_float_type(*dtypes: np.dtype) -> np.dtype:
    narrow = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    return np.dtype(np.float32 if narrow else np.float64)


def narrowest_float_type(column: Column) -> np.dtype:
    """Frames hold small whole numbers in 64 bits, and float32 is sorted and binned twice as fast."""
    values = column.values
    if column.bounds:
        fits = max(map(abs, column.bounds)) <= 1 << 24
    else:
        with np.errstate(over="ignore"):
            fits = np.can_cast(values.dtype, np.float32) or not any(
                _changes_in_float32(values[span]) for span in spans(len(values), 1 << 15)
            )
    return np.dtype(np.float32 if fits else np.float64)


def _changes_in_float32(values: Array) -> bool:
    return bool(((values.astype(np.float32) != values) & (values == values)).any())
