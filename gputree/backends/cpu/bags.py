"""Put each tree's rows in its root."""

import numpy as np

from gputree.backends.cpu.intrinsics import Pointer, at, bits_float, fetch_add
from gputree.backends.cpu.jit import inline
from gputree.backends.cpu.routines import routine
from gputree.backends.cpu.state import ROW_VISIT_CELLS, Growth, Scratch
from gputree.backends.cpu.structs import Floats, Int32s, Ints, Keys, Struct
from gputree.backends.row_ranges import PIECE_COUNT, PIECE_OWNER, PIECE_START, PIECE_WIDTH
from gputree.core.bags import is_kept, scaled_weight
from gputree.core.hashing import draw
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.types import KEY


class Bagging(Struct):
    growth: Growth
    # As in `Bags`.
    keys: Keys
    steps: Keys
    n_steps: int
    class_factors: Floats
    has_class_factors: bool
    n_table_rows: int
    # As `bag_pieces` gives them.
    pieces: Ints
    shifts: Ints
    # If resampled, the targets that a row's copies multiply.
    resampled: bool
    given_weights: Ints
    given_values: Ints
    # If derived, the trees' weights and values are still floats, which these make whole.
    derived: bool
    hessian_scale: float
    gradient_scale: float
    # What is found.
    cursors: Ints  # per tree
    totals: Ints  # (trees, channels)
    weight_bits: Ints  # per piece: the bitwise or of its weights


@routine
def bag_step(bagging: Bagging, scratch: Scratch, index: int) -> int:
    """A piece of the table lists a tree's rows, and then claims room for them."""
    growth, piece = bagging.growth, at(bagging.pieces, index * PIECE_WIDTH)
    tree, first, n_rows = piece[PIECE_OWNER], piece[PIECE_START], piece[PIECE_COUNT]
    table, listed, copies = growth.table, scratch.piece_rows, at(scratch.piece_rows, growth.piece_rows)
    own, row_step = tree * table.tree_step, table.row_step
    weights, values = at(table.weights, own), at(table.values, own)
    if bagging.derived:
        for row in range(first, first + n_rows):
            weights[2 * row] = max(np.int64(np.rint(bits_float(weights[2 * row]) * bagging.hessian_scale)), 1)
            values[2 * row] = np.int64(np.rint(bits_float(values[2 * row]) * bagging.gradient_scale))

    n_listed = n_rows
    if bagging.n_steps:
        n_listed = _draw_rows(bagging, index, listed, copies)
    else:
        for position in range(n_rows):
            listed[position], copies[position] = first + position, 1
    if bagging.resampled:
        for position in range(n_listed):
            row = listed[position]
            weight = bagging.given_weights[row]
            if bagging.has_class_factors:
                weight = scaled_weight(
                    weight, bagging.class_factors[tree * growth.n_classes + table.labels[row]]
                )
            weights[row * row_step] = weight * copies[position]
            if not growth.n_classes:
                values[row * row_step] = bagging.given_values[row] * copies[position]
    destination = at(table.rows, fetch_add(at(bagging.cursors, tree), n_listed))
    for position in range(n_listed):
        destination[position] = listed[position]

    sums = scratch.piece_totals
    bagging.weight_bits[index] = add_up(growth, own, listed, n_listed, sums)
    for channel in range(growth.width):
        if sums[channel]:
            fetch_add(at(bagging.totals, tree * growth.width + channel), sums[channel])
            sums[channel] = 0
    return n_rows * ROW_VISIT_CELLS


@inline
def _draw_rows(bagging: Bagging, index: int, listed: Pointer, copies: Pointer) -> int:
    """List the piece's rows that have `copies` in the sense of core/bags.py, and return their number."""
    piece, shift = at(bagging.pieces, index * PIECE_WIDTH), bagging.shifts[index]
    key, n_listed = bagging.keys[piece[PIECE_OWNER]], 0
    for row in range(piece[PIECE_START], piece[PIECE_START] + piece[PIECE_COUNT]):
        drawn, count = draw(key, KEY(row + shift)), 0
        for step in range(bagging.n_steps):
            count += drawn >= bagging.steps[step]
        count = max(count, 1 if is_kept(key, KEY(row + shift), KEY(bagging.n_table_rows)) else 0)
        listed[n_listed], copies[n_listed] = row, count
        n_listed += count > 0
    return n_listed


@routine
def add_up(growth: Growth, own: int, rows: Int32s, n_rows: int, sums: Ints) -> int:
    """Add rows of the table to some totals. Returns the bitwise or of their weights."""
    table, weight_bits = growth.table, 0
    weights, values = at(table.weights, own), at(table.values, own)
    if growth.n_classes:
        for position in range(n_rows):
            sums[table.labels[rows[position]]] += weights[rows[position]] if growth.weighted else 1
    else:
        total_weight = total_value = 0
        for position in range(n_rows):
            weight = weights[rows[position] * table.row_step] if growth.weighted else 1
            weight_bits |= weight
            total_weight += weight
            total_value += values[rows[position] * table.row_step]
        sums[WEIGHT_CHANNEL] += total_weight
        sums[VALUE_CHANNEL] += total_value
    if growth.weighted:
        sums[growth.width - 1] += n_rows
    return weight_bits
