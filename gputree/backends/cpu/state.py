"""What the kernels read during one tree's growth."""

from typing import NamedTuple

from gputree.core.types import Array

# Rows of a deep node lie far apart. This many rows ahead covers a trip to memory.
PREFETCH_ROWS = 24


class TrainingData(NamedTuple):
    binned: Array  # row after row, flat, with LINE_BYTES of padding at the end
    n_features: int
    offsets: Array  # each feature's first histogram slot
    rows: Array  # the row list of `RowRanges`, padded at the end for prefetching
    labels: Array
    weights: Array
    values: Array
    exact: Array
    n_classes: int
    weighted: bool
    width: int
