"""Sparse tables. A cell that is not stored holds its column's fill, which is a value like any other."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csc_array, csr_array

from gputree.core.segments import owners
from gputree.core.types import Array
from gputree.data.table import Column, Table


class SparseColumn(NamedTuple):
    """It stands in a table's list of columns until `as_sparse` joins them."""

    rows: Array
    entries: Array
    fill: float
    length: int

    def dense(self) -> Array:
        values = np.full(self.length, self.fill, float if self.fill else self.entries.dtype)
        values[self.rows] = self.entries
        return values


@dataclass(frozen=True, eq=False)
class SparseCells:
    """The source of a `Table`."""

    matrix: Any  # by rows, with no cell stored twice
    fills: Array

    @classmethod
    def of(cls, given: Any) -> Self:
        matrix = csr_array(given)
        matrix.check_format()  # SciPy's own loops trust the indices
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return cls(matrix, np.zeros(matrix.shape[1]))

    @cached_property
    def column_counts(self) -> Array:
        return np.bincount(self.matrix.indices, minlength=len(self.fills))

    def subset(self, rows: slice | Array | None, features: Array | None) -> "SparseCells":
        takes_all = rows is None or (isinstance(rows, slice) and rows == slice(0, self.matrix.shape[0]))
        matrix = self.matrix if takes_all else self.matrix[rows]
        if features is None:
            return SparseCells(matrix, self.fills)
        return SparseCells(matrix[:, features], self.fills[features])

    def dense(self, float_type: np.dtype) -> Array:
        cells = np.empty(self.matrix.shape, float_type)
        cells[:] = self.fills
        cells[owners(np.diff(self.matrix.indptr)), self.matrix.indices] = self.matrix.data
        return cells

    def columns(self) -> list[SparseColumn]:
        matrix = self.matrix.tocsc()
        rows, entries = (np.split(own, matrix.indptr[1:-1]) for own in (matrix.indices, matrix.data))
        return [SparseColumn(*own, matrix.shape[0]) for own in zip(rows, entries, self.fills, strict=True)]


def as_sparse(table: Table) -> Table:
    """A list of columns of which any is sparse becomes one matrix. Other tables stay as they are."""
    listed = table.source if isinstance(table.source, list) else []
    if not any(isinstance(column, SparseColumn) for column in listed):
        return table
    columns = [own if isinstance(own, SparseColumn) else _stored(own, table.float_type) for own in listed]
    rows, entries, fills, lengths = zip(*columns, strict=True)
    starts = np.cumsum([0, *map(len, rows)])
    layout = np.concatenate(entries, dtype=table.float_type), np.concatenate(rows), starts
    matrix = csc_array(layout, shape=(lengths[0], len(columns))).tocsr()
    return replace(table, source=SparseCells(matrix, np.array(fills, np.float64)))


def _stored(column: Column, float_type: np.dtype) -> SparseColumn:
    values = Table([column], len(column.values), 1, float_type).read(slice(None))[:, 0]
    rows = np.flatnonzero(values)
    return SparseColumn(rows, values[rows], 0.0, len(values))
