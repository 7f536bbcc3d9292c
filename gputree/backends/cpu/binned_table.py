"""Where the binned table's bytes lie."""

from typing import NamedTuple, Self

import numpy as np

from gputree.backends.cpu.intrinsics import LINE_BYTES
from gputree.core.types import BIN, Array

# Deep nodes wait for each cache line that a row touches. Rows grow by up to this share to fill whole lines.
MAX_PADDING_SHARE = 0.2


class BinnedTable(NamedTuple):
    flat: Array  # begins on a cache line, and has a spare one at the end for wide loads
    rows: Array  # the same bytes as (rows, features and padding)
    n_features: int
    columns: Array = np.empty(0, BIN)  # if not empty, the cells once more, column after column
    # As in entries.py, if `entry_starts` is not empty.
    entries: Array = np.empty(0, np.uint16)
    entry_starts: Array = np.empty(0, np.int64)  # for each band and row, and last their number

    @classmethod
    def allocate(cls, n_rows: int, n_features: int) -> Self:
        padding = -n_features % LINE_BYTES
        row_bytes = n_features + padding * (padding <= MAX_PADDING_SHARE * n_features)
        memory = np.zeros(n_rows * row_bytes + 2 * LINE_BYTES, BIN)
        flat = memory[-memory.ctypes.data % LINE_BYTES :][: n_rows * row_bytes + LINE_BYTES]
        return cls(flat, flat[:-LINE_BYTES].reshape(n_rows, row_bytes), n_features)
