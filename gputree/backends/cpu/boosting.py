"""Boosting's running scores and their derivatives.

Until they are rounded, the derivatives lie as floats in the trees' own weights and values.
"""

import numpy as np

from gputree.backends.byte_routes import BYTE_CHILD, BYTE_FEATURE, BYTE_MASK, BYTE_WIDTH, byte_routes
from gputree.backends.cpu.intrinsics import Pointer, at, bits_float, float_bits
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.cpu.state import TrainingData, read_only
from gputree.backends.cpu.tasks import ROW_VISIT_CELLS, Dealer
from gputree.backends.row_ranges import PIECE_COUNT, PIECE_START, table_pieces
from gputree.core.losses import (
    EXPONENT_STATISTICS,
    EXPONENT_SUM,
    EXPONENTIAL,
    LARGEST_EXPONENT,
    N_EXPONENTS,
    SOFTMAX,
    Objective,
    curvature,
    exp,
    logistic,
)
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import Ensemble

# A piece's bytes, scores and derivatives stay in the first-level cache between loops.
PIECE_ROWS = 512


class CpuScores:
    def __init__(self, objective: Objective, data: TrainingData, bins: Bins, dealer: Dealer) -> None:
        self._objective = objective._replace(
            exact=read_only(objective.exact), weights=read_only(objective.weights)
        )
        self._data, self._bins, self._dealer = data, bins, dealer
        self._scores = np.repeat(objective.baseline[:, None], data.n_rows, axis=1)
        self._floats = data.weights.view(np.float64), data.values.view(np.float64)
        self._pieces = table_pieces(data.n_rows, 1, PIECE_ROWS)
        self._cells = self._pieces[:, PIECE_COUNT] * len(self._scores) * ROW_VISIT_CELLS

    def differentiate(self) -> Array:
        def work(span: slice) -> Array:
            statistics, scratch = np.zeros((2, EXPONENT_STATISTICS), np.int64), np.empty((2, PIECE_ROWS))
            _differentiate(
                self._objective, self._scores, self._pieces[span], scratch, *self._floats, statistics
            )
            return statistics

        parts = np.array(self._dealer.run(work, self._cells))
        return np.where(
            np.arange(EXPONENT_STATISTICS) == LARGEST_EXPONENT, parts.max(axis=0), parts.sum(axis=0)
        )

    def round_derivatives(self, hessian_scale: float, gradient_scale: float) -> None:
        scales = hessian_scale, gradient_scale
        self._dealer.run(lambda span: _round(self._data, self._pieces[span], *scales), self._cells)

    def add(self, step: Ensemble) -> None:
        routes = byte_routes(step, self._bins)

        def work(span: slice) -> None:
            _add(self._data, *routes, self._pieces[span], np.empty(PIECE_ROWS, np.uint32), self._scores)

        self._dealer.run(work, self._cells)


@kernel
def _differentiate(
    objective: Objective,
    all_scores: Array,
    pieces: Array,
    scratch: Array,
    all_hessians: Array,
    all_gradients: Array,
    statistics: Array,
) -> None:
    (n_trees, n_rows), link = all_scores.shape, objective.link
    highest, total = at(scratch, 0), at(scratch, PIECE_ROWS)
    for piece in range(len(pieces)):
        first, count = pieces[piece, PIECE_START], pieces[piece, PIECE_COUNT]
        labels, exact, weights = (
            at(objective.labels, first),
            at(objective.exact, first),
            at(objective.weights, first),
        )
        if n_trees > 1:
            _odds(at(all_scores, first), n_trees, n_rows, count, highest, total, at(all_hessians, first))
        for tree in range(n_trees):
            start = tree * n_rows + first
            scores, hessians, gradients = (
                at(all_scores, start),
                at(all_hessians, start),
                at(all_gradients, start),
            )
            # The predictions, for now in place of the hessians.
            if n_trees > 1:
                for row in range(count):
                    hessians[row] /= total[row]
            elif link == SOFTMAX:
                for row in range(count):
                    hessians[row] = logistic(scores[row])
            else:
                for row in range(count):
                    hessians[row] = exp(scores[row]) if link == EXPONENTIAL else scores[row]
            own_class = tree + (n_trees == 1)
            for row in range(count):
                target = 1.0 * (labels[row] == own_class) if link == SOFTMAX else exact[row]
                gradients[row], hessians[row] = target - hessians[row], curvature(link, hessians[row])
            for row in range(count * (len(objective.weights) > 0)):
                gradients[row], hessians[row] = gradients[row] * weights[row], hessians[row] * weights[row]
            _note_exponents(hessians, count, at(statistics, WEIGHT_CHANNEL * EXPONENT_STATISTICS))
            _note_exponents(gradients, count, at(statistics, VALUE_CHANNEL * EXPONENT_STATISTICS))


@inline
def _odds(
    scores: Pointer, n_trees: int, tree_step: int, count: int, highest: Pointer, total: Pointer, odds: Pointer
) -> None:
    for row in range(count):
        highest[row], total[row] = scores[row], 0.0
    for start in range(tree_step, n_trees * tree_step, tree_step):
        for row in range(count):
            highest[row] = max(highest[row], scores[start + row])
    for start in range(0, n_trees * tree_step, tree_step):
        for row in range(count):
            odds[start + row] = exp(scores[start + row] - highest[row])
            total[row] += odds[start + row]


@inline
def _note_exponents(numbers: Pointer, count: int, statistics: Pointer) -> None:
    largest, total, n_nonzero = statistics[LARGEST_EXPONENT], 0, 0
    for index in range(count):
        exponent = float_bits(numbers[index]) >> 52 & 0x7FF
        largest, total, n_nonzero = max(largest, exponent), total + exponent, n_nonzero + (exponent > 0)
    statistics[LARGEST_EXPONENT] = largest
    statistics[EXPONENT_SUM] += total
    statistics[N_EXPONENTS] += n_nonzero


@kernel
def _round(data: TrainingData, pieces: Array, hessian_scale: float, gradient_scale: float) -> None:
    for piece in range(len(pieces)):
        for start in range(pieces[piece, PIECE_START], len(data.values), data.n_rows):
            weights, values = at(data.weights, start), at(data.values, start)
            for row in range(pieces[piece, PIECE_COUNT]):
                weights[row] = max(np.int64(np.rint(bits_float(weights[row]) * hessian_scale)), 1)
                values[row] = np.int64(np.rint(bits_float(values[row]) * gradient_scale))


@kernel
def _add(
    data: TrainingData,
    roots: Array,
    routes: Array,
    values: Array,
    pieces: Array,
    scratch: Array,
    all_scores: Array,
) -> None:
    node_of_row = at(scratch, 0)
    for piece in range(len(pieces)):
        first, count = pieces[piece, PIECE_START], pieces[piece, PIECE_COUNT]
        cells = at(data.binned, first * data.n_features)
        for tree in range(len(roots)):
            for row in range(count):
                node_of_row[row] = roots[tree]
            has_moved = True
            while has_moved:
                has_moved = False
                for row in range(count):
                    route = at(routes, node_of_row[row] * BYTE_WIDTH)
                    bin_ = np.int64(cells[row * data.n_features + route[BYTE_FEATURE]])
                    child = route[BYTE_CHILD] + (route[BYTE_MASK + (bin_ >> 5)] >> (bin_ & 31) & 1)
                    has_moved |= child != node_of_row[row]
                    node_of_row[row] = child
            scores = at(all_scores, tree * data.n_rows + first)
            for row in range(count):
                scores[row] += at(values, node_of_row[row])[0]
