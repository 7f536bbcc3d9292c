"""Put each tree's rows in its root."""

import math
from typing import Self

import numpy as np

from gputree.backends.cpu.grow.state import (
    Growth,
    Scale,
)
from gputree.backends.cpu.native.intrinsics import (
    Pointer,
    address,
    at,
    copy_bytes,
    fetch_add,
)
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import (
    Floats,
    Int32s,
    Ints,
    Keys,
    Struct,
)
from gputree.backends.cpu.native.team import share
from gputree.backends.row_ranges import PIECE_COUNT, PIECE_OWNER, PIECE_START, PIECE_WIDTH
from gputree.core.bags import is_kept, scaled_weight
from gputree.core.hashing import draw
from gputree.core.records import (
    VALUE_CHANNEL,
    WEIGHT_CHANNEL,
)
from gputree.core.types import KEY


class BagScratch(Struct):
    # For a piece: the rows that the tree takes, how often it takes each, and their totals.
    rows: Int32s
    copies: Int32s
    totals: Ints

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        return cls.scratch(rows=growth.piece_rows, copies=growth.piece_rows, totals=growth.width)


class Bagging(Struct):
    growth: Growth
    scratches: BagScratch
    # As in `Bags`.
    keys: Keys
    steps: Keys
    n_steps: int
    class_factors: Floats
    has_class_factors: bool
    groups: Int32s
    has_groups: bool
    n_units: int
    # As `bag_pieces` gives them.
    pieces: Ints
    n_pieces: int
    shifts: Ints
    # If resampled, the targets that a row's copies multiply.
    resampled: bool
    given_weights: Ints
    given_values: Ints
    # If derived: (trees, rows, 2) of hessians and negative gradients, which become the weights and values.
    derived: bool
    derivatives: Floats
    first_tree: Ints  # one word: the first of those that is being grown
    # What is found.
    cursors: Ints  # per tree
    totals: Ints  # (trees, channels)
    weight_bits: Ints  # per piece: the bitwise or of its weights


@routine
def fill_bags(bagging: Bagging, n_trees: int) -> bool:
    """Put each tree's rows at the start of its part of the row list, and find their totals."""
    growth, weight_bits = bagging.growth, 0
    for tree in range(n_trees):
        bagging.cursors[tree] = 2 * growth.table.n_rows * tree
    for entry in range(n_trees * growth.width):
        bagging.totals[entry] = 0
    if not share(growth.crew, address(_bag_step), address(bagging), bagging.n_pieces):
        return False
    for piece in range(bagging.n_pieces):
        weight_bits |= bagging.weight_bits[piece]
    growth.histograms.weight_bits[0] = weight_bits
    return True


@routine
def _bag_step(bagging: Bagging, thread: int, index: int) -> None:
    """A piece of the table lists a tree's rows, and then claims room for them."""
    growth, piece, scratch = (
        bagging.growth,
        at(bagging.pieces, index * PIECE_WIDTH),
        bagging.scratches[thread],
    )
    tree, first, n_rows = piece[PIECE_OWNER], piece[PIECE_START], piece[PIECE_COUNT]
    table, sums, amounts_start = growth.table, scratch.totals, tree * growth.table.tree_step
    if bagging.derived:
        source = at(bagging.derivatives, 2 * ((bagging.first_tree[0] + tree) * table.n_rows + first))
        _round_derivatives(growth.rules.scale, source, at(table.weights, amounts_start + 2 * first), n_rows)

    if bagging.n_steps:
        n_listed = _draw_rows(bagging, index, scratch.rows, scratch.copies)
        listed = at(table.rows, fetch_add(at(bagging.cursors, tree), n_listed))
        copy_bytes(listed, scratch.rows, 4 * n_listed)
    else:
        n_listed, listed = n_rows, at(table.rows, 2 * table.n_rows * tree + first)
        for position in range(n_rows):
            listed[position] = first + position
    weights, values, row_step = (
        at(table.weights, amounts_start),
        at(table.values, amounts_start),
        table.row_step,
    )
    for position in range(n_listed if bagging.resampled else 0):
        row, n_copies = listed[position], scratch.copies[position] if bagging.n_steps else 1
        weight = bagging.given_weights[row]
        if bagging.has_class_factors:
            weight = scaled_weight(weight, bagging.class_factors[tree * growth.n_classes + table.labels[row]])
        weights[row * row_step] = weight * n_copies
        if not growth.has_classes:
            values[row * row_step] = bagging.given_values[row] * n_copies

    bagging.weight_bits[index] = add_up(growth, amounts_start, listed, n_listed, sums)
    for channel in range(growth.width):
        if sums[channel]:
            fetch_add(at(bagging.totals, tree * growth.width + channel), sums[channel])
            sums[channel] = 0


@inline
def _round_derivatives(scale: Scale, derivatives: Pointer, pairs: Pointer, n_rows: int) -> None:
    """The two may be the same memory. A hessian is at least one unit."""
    hessian_scale = math.ldexp(1.0, scale.weight_exponent)
    gradient_scale = math.ldexp(1.0, scale.weight_exponent + scale.value_exponent)
    for row in range(n_rows):
        hessian, gradient = derivatives[2 * row] * hessian_scale, derivatives[2 * row + 1] * gradient_scale
        pairs[2 * row], pairs[2 * row + 1] = max(np.int64(np.rint(hessian)), 1), np.int64(np.rint(gradient))


@inline
def copies_of(bagging: Bagging, key: int, unit: int) -> int:
    """As `copies` in core/bags.py, for a bag with steps."""
    drawn, count = draw(key, KEY(unit)), 0
    for step in range(bagging.n_steps):
        count += drawn >= bagging.steps[step]
    return max(count, 1 if is_kept(key, KEY(unit), KEY(bagging.n_units)) else 0)


@inline
def _draw_rows(bagging: Bagging, index: int, listed: Pointer, copies: Pointer) -> int:
    """List the piece's rows that have `copies` in the sense of core/bags.py, and return their number."""
    piece, shift = at(bagging.pieces, index * PIECE_WIDTH), bagging.shifts[index]
    key, n_listed = bagging.keys[piece[PIECE_OWNER]], 0
    for row in range(piece[PIECE_START], piece[PIECE_START] + piece[PIECE_COUNT]):
        count = copies_of(bagging, key, bagging.groups[row] if bagging.has_groups else row + shift)
        listed[n_listed], copies[n_listed] = row, count
        n_listed += count > 0
    return n_listed


@routine
def add_up(growth: Growth, amounts_start: int, rows: Int32s, n_rows: int, sums: Ints) -> int:
    """Add rows of the table to some totals. Returns the bitwise or of their weights."""
    table, weight_bits = growth.table, 0
    weights, values = at(table.weights, amounts_start), at(table.values, amounts_start)
    if growth.has_classes:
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
