"""What the kernels read while trees grow."""

from typing import NamedTuple

from gputree.backends.cpu.jit import inline
from gputree.core.types import Array

# Rows of a deep node lie far apart. This many rows ahead covers a trip to memory.
PREFETCH_ROWS = 24


class TrainingData(NamedTuple):
    binned: Array  # row after row, flat, with LINE_BYTES of padding at the end
    n_rows: int
    n_features: int
    row_bytes: int  # from a row to the next
    offsets: Array  # as in `Bins`
    slot_starts: Array  # with the next, the `histogram_layout`
    counts_drawn: bool
    rows: Array  # the row list of `RowRanges`, padded at the end for prefetching
    labels: Array
    weights: Array
    values: Array
    row_step: int  # from a row's weight or value to the next; 2 where they alternate, to share a cache line
    tree_step: int  # from a tree's to the next one's; 0 if trees share them
    exact: Array
    n_classes: int
    weighted: bool
    width: int


@inline
def tree_start(data: TrainingData, place: int) -> int:
    """Where the weights and values begin of the tree that owns a place in the row list."""
    return place // (2 * data.n_rows) * data.tree_step


def read_only(array: Array) -> Array:
    """Users' arrays may be, and each form would compile a kernel again."""
    view = array.view()
    view.flags.writeable = False
    return view
