"""Put each tree's rows in its root."""

from gputree.backends.cpu.intrinsics import Pointer, at, fetch_add
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.cpu.state import TrainingData
from gputree.backends.row_ranges import PIECE_COUNT, PIECE_OWNER, PIECE_START
from gputree.core.bags import Bags, copies, scaled_weight
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.types import KEY, Array


@kernel
def fill_bags(
    data: TrainingData,
    bags: Bags,
    resampled: bool,
    given_weights: Array,
    given_values: Array,
    pieces: Array,
    shifts: Array,
    cursors: Array,
    scratch: Array,
    totals: Array,
) -> int:
    """A piece of the table lists its rows in `scratch`, of shape (2, rows), then claims room for them.

    Returns the bitwise or of their weights.
    """
    listed, counts, weight_bits = at(scratch, 0), at(scratch, scratch.shape[1]), 0
    for piece in range(len(pieces)):
        tree, first, n_listed = (
            pieces[piece, PIECE_OWNER],
            pieces[piece, PIECE_START],
            pieces[piece, PIECE_COUNT],
        )
        weights, values = at(data.weights, tree * data.tree_step), at(data.values, tree * data.tree_step)
        if len(bags.steps):
            key, shift, n_listed = bags.keys[tree], shifts[piece], 0
            for row in range(first, first + pieces[piece, PIECE_COUNT]):
                listed[n_listed] = row
                counts[n_listed] = copies(key, KEY(row + shift), KEY(bags.n_table_rows), bags.steps)
                n_listed += counts[n_listed] > 0
        else:
            for position in range(n_listed):
                listed[position], counts[position] = first + position, 1
        for position in range(n_listed * resampled):
            row, weight = listed[position], at(given_weights, listed[position])[0]
            if len(bags.class_factors):
                weight = scaled_weight(weight, bags.class_factors[tree, at(data.labels, row)[0]])
            weights[row * data.row_step] = weight * counts[position]
            if not data.n_classes:
                values[row * data.row_step] = at(given_values, row)[0] * counts[position]
        destination = at(data.rows, fetch_add(at(cursors, tree), n_listed))
        for position in range(n_listed):
            destination[position] = listed[position]
        add_up(data, weights, values, listed, n_listed, at(totals, tree * data.width))
        for position in range(n_listed * data.weighted):
            weight_bits |= weights[listed[position] * data.row_step]
    return weight_bits


@inline
def add_up(
    data: TrainingData, weights: Pointer, values: Pointer, rows: Pointer, n_rows: int, sums: Pointer
) -> None:
    if data.n_classes:
        labels = at(data.labels, 0)
        for position in range(n_rows):
            sums[labels[rows[position]]] += weights[rows[position]] if data.weighted else 1
    else:
        weight = value = 0
        for position in range(n_rows):
            weight += weights[rows[position] * data.row_step] if data.weighted else 1
            value += values[rows[position] * data.row_step]
        sums[WEIGHT_CHANNEL] += weight
        sums[VALUE_CHANNEL] += value
    if data.weighted:
        sums[data.width - 1] += n_rows
