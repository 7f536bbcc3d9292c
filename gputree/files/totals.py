"""Notice a last row that holds the sums of those above, also in a file that is read in parts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.inputs import listing
from gputree.files.layout import TOTALS_REMEDY

MIN_ROWS_TO_TOTAL = 5


class Footing(NamedTuple):
    """Of one part."""

    n_rows: int
    sums: dict[str, tuple[float, int]]  # of each number column, with the count of its nonzero cells
    last_row: dict[str, float | None]  # of those
    ends_with_gap: bool


def footing_of(columns: pa.Table) -> Footing:
    sums, last_row = {}, {}
    for name, column in zip(columns.column_names, columns.columns, strict=True):
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            numbers = column.cast(pa.float64(), safe=False)
            sums[name] = tuple(
                pc.sum(own, min_count=0).as_py() for own in (numbers, pc.not_equal(numbers, 0))
            )
            last_row[name] = numbers[-1].as_py()
    return Footing(len(columns), sums, last_row, any(not column[-1].is_valid for column in columns.columns))


def refuse_totals(file: str, parts: Sequence[Footing]) -> None:
    summed = []
    for name, last in parts[-1].last_row.items():
        total, n_nonzero = (sum(part.sums.get(name, (0, 0))[which] for part in parts) for which in range(2))
        if last and n_nonzero > MIN_ROWS_TO_TOTAL and np.isclose(last, total - last, 1e-4, 0):
            summed.append(name)
    if len(summed) > 1 or (summed and parts[-1].ends_with_gap):
        raise ValueError(
            f"Row {sum(part.n_rows for part in parts):,}, the last of {file}, looks like a totals row: "
            f"it holds the sum of column {listing(summed)}. {TOTALS_REMEDY}"
        )
