"""Notice a last row that holds the sums of those above, also in a file that is read in parts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.names import listing
from gputree.files.layout import TOTALS_REMEDY

MIN_ROWS_TO_TOTAL = 5


class Sums(NamedTuple):
    """Of one part."""

    n_rows: int
    columns: dict[str, tuple[float, int, float]]  # of numbers: the sum, the nonzero cells, the last cell
    ends_with_gap: bool


def sums_of(table: pa.Table) -> Sums:
    sums = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            numbers = column.cast(pa.float64(), safe=False)
            total, n_nonzero = (
                pc.sum(own, min_count=0).as_py() for own in (numbers, pc.not_equal(numbers, 0))
            )
            sums[name] = total, n_nonzero, numbers[-1].as_py() or 0.0
    return Sums(len(table), sums, any(not column[-1].is_valid for column in table.columns))


def refuse_totals(file: str, parts: Sequence[Sums]) -> None:
    summed = []
    for name, (_, _, last) in parts[-1].columns.items():
        total, n_nonzero, _ = np.sum([part.columns[name] for part in parts if name in part.columns], axis=0)
        if last and n_nonzero > MIN_ROWS_TO_TOTAL and np.isclose(last, total - last, 1e-4, 0):
            summed.append(name)
    if len(summed) > 1 or (summed and parts[-1].ends_with_gap):
        raise ValueError(
            f"Row {sum(part.n_rows for part in parts):,}, the last of {file}, looks like a totals row: "
            f"it holds the sum of column {listing(summed)}. {TOTALS_REMEDY}"
        )
