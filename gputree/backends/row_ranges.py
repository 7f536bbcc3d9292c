"""Where each node's rows lie in a local back end's row list.

Each tree has a part of the list, with two halves of n entries. A node owns a range in one half, and
partitioning writes its children to the same range of the other. Nothing is copied back, and leaves stay
where they are:

    first half           second half
    [0 1 2 3 4 5]        [. . . . . .]     node 0
    [. . . . . .]        [1 4|0 2 3 5]     nodes 1 and 2
    [. . 2|0 3 5]        [1 4|. . . .]     node 1 is a leaf; nodes 3 and 4
"""

from typing import Any

import numpy as np

from gputree.core.bags import Bags
from gputree.core.records import Moves
from gputree.core.segments import owners, ranks_within, running_sums, starts
from gputree.core.types import Array

# Columns of a piece: a run of rows, and the index of its owner in some list of nodes.
PIECE_START, PIECE_COUNT, PIECE_OWNER, PIECE_WIDTH = range(4)


class RowRanges:
    def __init__(self, n_rows: int, root_counts: Array) -> None:
        self._n_rows = n_rows
        self.start, self.count = 2 * n_rows * np.arange(len(root_counts)), root_counts.copy()

    def divide(self, moves: Moves, children: Array, counts: Array) -> Array:
        """Give the children their ranges, and return a cursor at the start of each."""
        if children[-1] >= len(self.start):
            self.start, self.count = (
                np.resize(array, 2 * children[-1]) for array in (self.start, self.count)
            )
        first = other_half(self.start[moves.node], self._n_rows)
        cursors = np.repeat(first, moves.n_children) + running_sums(counts, moves.n_children) - counts
        self.start[children], self.count[children] = cursors, counts
        return cursors

    def pieces(self, nodes: Array, max_rows: int) -> Array:
        return run_pieces(self.start[nodes], self.count[nodes], max_rows)

    def regroup(self, counts: Array) -> None:
        """Node i gets the next `counts[i]` entries of the first tree's list."""
        self.start, self.count = starts(counts), counts


def other_half(start: Any, n_rows: int) -> Any:
    """The same place in the other half of its tree's part. Serves NumPy and Numba."""
    return start + n_rows - 2 * n_rows * (start // n_rows & 1)


def run_pieces(start: Array, count: Array, max_rows: int) -> Array:
    """Runs of rows, each cut into even pieces of at most `max_rows`. An empty run has none."""
    if count.all() and count.max(initial=0) <= max_rows:
        return np.column_stack([start, count, np.arange(len(count))])
    n_pieces = -(-count // max_rows)
    owner = owners(n_pieces)
    index, count, n_pieces = ranks_within(n_pieces), count[owner], n_pieces[owner]
    first = index * count // n_pieces
    return np.column_stack([start[owner] + first, (index + 1) * count // n_pieces - first, owner])


def left_missing_bins(moves: Moves, n_bins: Array) -> Array:
    """Without a table, a row goes left if its bin is at most the last left one, or is this one."""
    return np.where(moves.missing_branch == 0, n_bins[moves.feature], -1)


def bag_pieces(bags: Bags, max_rows: int) -> tuple[Array, Array]:
    """The rows at hand in pieces, once for each tree, and how much further on each lies in the table."""
    (firsts, lengths), n_trees = bags.runs.T, len(bags.keys)
    once = run_pieces(starts(lengths), lengths, max_rows)
    pieces, shifts = np.tile(once, (n_trees, 1)), (firsts - starts(lengths))[once[:, PIECE_OWNER]]
    pieces[:, PIECE_OWNER] = np.repeat(np.arange(n_trees), len(once))
    return pieces, np.tile(shifts, n_trees)
