"""Copies of the columns that most rows are moved by.

Partitioning reads one byte of each row, which in the binned table costs a trip to memory. A column by
itself stays in cache. Only boosting's many shallow trees repay the copying.
"""

import numpy as np

from gputree.backends.cpu.intrinsics import at
from gputree.backends.cpu.jit import kernel
from gputree.backends.cpu.tasks import ROW_VISIT_CELLS, Dealer
from gputree.backends.row_ranges import PIECE_COUNT, PIECE_START, run_pieces
from gputree.core.types import BIN, Array

NO_COPY = -1
PIECE_ROWS = 512
# A pass over the table makes copies once rows have been moved this many times over without them,
MOVES_PER_PASS = 2.0
# of the columns that have moved this share of the rows.
LEAST_SHARE = 0.25


class ColumnCopies:
    def __init__(self, binned: Array, n_copies: int, dealer: Dealer) -> None:
        self._binned, self._dealer, self._n_made, self._since_pass = binned, dealer, 0, 0.0
        self._cells = np.empty((min(n_copies, binned.shape[1]), len(binned)), BIN)
        self._copy_of, self._n_moved = np.full(binned.shape[1], NO_COPY), np.zeros(binned.shape[1])

    def find(self, features: Array, n_rows: Array) -> tuple[Array, Array]:
        """The copies, and which one or NO_COPY serves to move so many rows by each of these features."""
        if self._n_made < len(self._cells):
            moved = np.bincount(features, n_rows, len(self._copy_of)) * (self._copy_of == NO_COPY)
            self._n_moved += moved
            self._since_pass += moved.sum()
            if self._since_pass > MOVES_PER_PASS * len(self._binned):
                self._copy_busiest()
        return self._cells, self._copy_of[features]

    def _copy_busiest(self) -> None:
        busiest = np.argsort(-self._n_moved)[: len(self._cells) - self._n_made]
        busiest = busiest[self._n_moved[busiest] >= LEAST_SHARE * len(self._binned)]
        if len(busiest):
            pieces = run_pieces(np.array([0]), np.array([len(self._binned)]), PIECE_ROWS)
            self._dealer.run(
                lambda span: _copy_columns(self._binned, pieces[span], busiest, self._cells[self._n_made :]),
                pieces[:, PIECE_COUNT] * ROW_VISIT_CELLS,
            )
        self._copy_of[busiest], self._n_moved[busiest] = self._n_made + np.arange(len(busiest)), 0
        self._n_made, self._since_pass = self._n_made + len(busiest), 0.0


@kernel
def _copy_columns(binned: Array, pieces: Array, features: Array, copies: Array) -> None:
    n_rows, row_bytes = binned.shape
    for piece in range(len(pieces)):
        first = pieces[piece, PIECE_START]
        for index in range(len(features)):
            cells, copy = at(binned, first * row_bytes + features[index]), at(copies, index * n_rows + first)
            for row in range(pieces[piece, PIECE_COUNT]):
                copy[row] = cells[row * row_bytes]
