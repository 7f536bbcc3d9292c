"""Raw cells as routines read them, so that one compiled form serves both float types and every layout."""

import numpy as np

from gputree.backends.cpu.native.intrinsics import at, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Float32s, Floats, Int32s, Ints, Struct
from gputree.core.types import Array
from gputree.data.table import Table


class Cells(Struct):
    is_narrow: bool
    narrow: Float32s
    wide: Floats
    row_step: int
    feature_step: int
    # Of a sparse table, whose entries the floats are.
    is_sparse: bool
    row_starts: Ints
    features: Int32s
    fills: Floats


def dense_cells(chunk: Array) -> Cells:
    """Of floats that are contiguous by rows or by columns."""
    row_step, feature_step = (chunk.shape[1], 1) if chunk.flags.c_contiguous else (1, chunk.shape[0])
    return Cells(**_floats(chunk.ravel("K")), row_step=row_step, feature_step=feature_step)


def cells_of(table: Table, span: slice) -> Cells:
    """Some rows of a host table. A sparse one stays so."""
    if not table.is_sparse:
        return dense_cells(table.read(span))
    sparse = table.source.subset(span if table.rows is None else table.rows[span], table.features)
    matrix = sparse.matrix if sparse.matrix.has_sorted_indices else sparse.matrix.sorted_indices()
    with np.errstate(over="ignore"):
        entries, fills = (np.ascontiguousarray(own, table.float_type) for own in (matrix.data, sparse.fills))
    return Cells(
        **_floats(entries),
        is_sparse=True,
        row_starts=matrix.indptr.astype(np.int64),
        features=np.ascontiguousarray(matrix.indices, np.int32),
        fills=fills.astype(np.float64),
    )


def _floats(flat: Array) -> dict[str, object]:
    return {"is_narrow": True, "narrow": flat} if flat.dtype == np.float32 else {"wide": flat}


@inline
def float_at(cells: Cells, place: int) -> float:
    return np.float64(cells.narrow[place]) if cells.is_narrow else cells.wide[place]


@inline
def cell_at(cells: Cells, row: int, feature: int) -> float:
    if cells.is_sparse:
        return _sparse_cell(cells, row, feature)
    return float_at(cells, row * cells.row_step + feature * cells.feature_step)


@routine
def _sparse_cell(cells: Cells, row: int, feature: int) -> float:
    end = cells.row_starts[row + 1]
    place = first_at_least(cells.features, cells.row_starts[row], end, feature)
    return (
        float_at(cells, place) if place < end and cells.features[place] == feature else cells.fills[feature]
    )


@inline
def first_at_least(ascending: Int32s, first: int, end: int, wanted: int) -> int:
    """A binary search without jumps that could be mispredicted."""
    length = end - first
    while length > 1:
        half = length >> 1
        first += half & (ascending[first + half - 1] - wanted) >> 63
        length -= half
    return first + (length == 1 and ascending[first] < wanted)


@routine
def read_column(cells: Cells, first: int, count: int, values: Floats) -> None:
    """So many floats, `row_step` apart. Those that a later call will want are asked for."""
    step = cells.row_step
    # The same row's next ones if it is long, and otherwise the next rows'.
    ahead = LINE_BYTES // 4 if step > LINE_BYTES else count * step
    if cells.is_narrow:
        for row in range(count):
            prefetch(at(cells.narrow, first + row * step + ahead))
            values[row] = cells.narrow[first + row * step]
    else:
        for row in range(count):
            prefetch(at(cells.wide, first + row * step + ahead))
            values[row] = cells.wide[first + row * step]
