"""Where each node's rows lie in a local back end's row list.

The list has two halves of n entries. A node owns a range in one half, and partitioning writes its
children to the same range of the other half. Nothing is copied back, and leaves stay where they are:

    first half           second half
    [0 1 2 3 4 5]        [. . . . . .]     node 0
    [. . . . . .]        [1 4|0 2 3 5]     nodes 1 and 2
    [. . 2|0 3 5]        [1 4|. . . .]     node 1 is a leaf; nodes 3 and 4
"""

import numpy as np

from gputree.core.records import Frontier, Moves
from gputree.core.types import Array

# Columns of a piece: a run of rows, and the index of its owner in some list of nodes.
PIECE_START, PIECE_COUNT, PIECE_OWNER, PIECE_WIDTH = range(4)
# Columns of a node to search.
NODE_START, NODE_COUNT, NODE_BUFFER, NODE_KEY, NODE_TOTALS = range(5)
# Columns of a move. The last two are where the next left and right rows go.
MOVE_FEATURE, MOVE_LAST_LEFT_BIN, MOVE_LEFT_MISSING_BIN, MOVE_LEFT, MOVE_RIGHT, MOVE_WIDTH = range(6)


class RowRanges:
    def __init__(self, n_rows: int) -> None:
        self._n_rows = n_rows
        self.start = np.zeros(1, np.int64)
        self.count = np.full(1, n_rows, np.int64)

    def divide(self, moves: Moves) -> None:
        """Give the children their ranges."""
        n_nodes = moves.first_child[-1] + 2
        if n_nodes > len(self.start):
            self.start, self.count = np.resize(self.start, 2 * n_nodes), np.resize(self.count, 2 * n_nodes)
        left, right = moves.first_child, moves.first_child + 1
        self.start[left] = (self.start[moves.node] + self._n_rows) % (2 * self._n_rows)
        self.start[right] = self.start[left] + moves.left_count
        self.count[left] = moves.left_count
        self.count[right] = self.count[moves.node] - moves.left_count

    def pieces(self, nodes: Array, max_rows: int) -> Array:
        """The nodes' ranges, each cut into even pieces of at most `max_rows`."""
        start, count = self.start[nodes], self.count[nodes]
        n_pieces = -(-count // max_rows)
        owner = np.repeat(np.arange(len(nodes)), n_pieces)
        index, count, n_pieces = ranks_within(n_pieces), count[owner], n_pieces[owner]
        first = index * count // n_pieces
        return np.column_stack([start[owner] + first, (index + 1) * count // n_pieces - first, owner])

    def search_table(self, frontier: Frontier, buffers: Array) -> Array:
        start, count = self.start[frontier.node], self.count[frontier.node]
        return np.column_stack([start, count, buffers, frontier.key.view(np.int64), frontier.totals])

    def move_table(self, moves: Moves, n_bins: Array) -> Array:
        """A row goes left if its bin is at most the last left bin, or equals the left missing bin."""
        left_missing_bin = np.where(moves.missing_left, n_bins[moves.feature], -1)
        left, right = self.start[moves.first_child], self.start[moves.first_child + 1]
        return np.column_stack([moves.feature, moves.last_left_bin, left_missing_bin, left, right])


def ranks_within(lengths: Array) -> Array:
    """0 to length - 1 for each length, joined."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
