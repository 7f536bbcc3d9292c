"""A second copy of the binned table, column after column.

Moving rows reads one byte of each, which in the binned table costs a trip to memory. A column by itself
stays in cache. Only boosting's many shallow trees repay the copying.
"""

from gputree.backends.cpu.intrinsics import at
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.state import Growth, Scratch

COPY_ROWS = 512


@routine
def copy_columns_step(growth: Growth, scratch: Scratch, task: int) -> int:
    table, first = growth.table, task * COPY_ROWS
    for feature in range(growth.n_features):
        cells, column = at(table.cells, feature), at(table.columns, feature * table.n_rows)
        for row in range(first, min(first + COPY_ROWS, table.n_rows)):
            column[row] = cells[row * table.row_bytes]
    return COPY_ROWS * growth.n_features
