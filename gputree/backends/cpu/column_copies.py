"""A second copy of the binned table, column after column.

Moving rows reads one byte of each, and a forest's node counts a few. In the binned table each row then
costs a trip to memory, where a column by itself stays in cache. Only an ensemble repays the copying.
"""

import numpy as np

from gputree.backends.cpu.binned_table import BinnedTable
from gputree.backends.cpu.intrinsics import at
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.structs import Bytes
from gputree.backends.cpu.tuning import Tuning
from gputree.backends.host_memory import free_host_bytes
from gputree.core.threads import map_on_threads
from gputree.core.types import BIN
from gputree.data.table import CHUNK_CELLS, spans

BLOCK_ROWS = 512


def with_columns(table: BinnedTable, tuning: Tuning, n_threads: int) -> BinnedTable:
    """Where there is room for them."""
    (n_rows, row_bytes), n_features = table.rows.shape, table.n_features
    has_room = n_rows * n_features <= tuning.column_copy_share * free_host_bytes()
    if n_features > tuning.max_copied_columns or not has_room:
        return table
    columns = np.empty(n_rows * n_features, BIN)

    def copy(span: slice) -> None:
        _copy(table.rows[span], span.stop - span.start, row_bytes, n_features, columns[span.start :], n_rows)

    map_on_threads(copy, spans(n_rows, max(CHUNK_CELLS // n_features, BLOCK_ROWS)), n_threads)
    return table._replace(columns=columns)


@routine
def _copy(
    rows: Bytes, n_rows: int, row_bytes: int, n_features: int, columns: Bytes, column_step: int
) -> None:
    for first in range(0, n_rows, BLOCK_ROWS):
        for feature in range(n_features):
            cells, column = at(rows, feature), at(columns, feature * column_step)
            for row in range(first, min(first + BLOCK_ROWS, n_rows)):
                column[row] = cells[row * row_bytes]
