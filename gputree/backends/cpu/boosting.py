"""Boosting's running scores and their derivatives.

Until they are rounded, the derivatives lie as floats in the trees' own weights and values.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from gputree.backends.byte_routes import BYTE_CHILD, BYTE_FEATURE, BYTE_MASK, BYTE_WIDTH, byte_routes
from gputree.backends.cpu.intrinsics import Pointer, at, bits_float, float_bits
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.cpu.state import TrainingData, read_only
from gputree.backends.cpu.tasks import ROW_VISIT_CELLS, Dealer
from gputree.backends.row_ranges import PIECE_COUNT, PIECE_START, run_pieces
from gputree.core.links import EXPONENTIAL, SOFTMAX, exp, logistic
from gputree.core.losses import Loss, Objective
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.rounds import (
    EXPONENT_STATISTICS,
    EXPONENT_SUM,
    LARGEST_EXPONENT,
    N_EXPONENTS,
    pooled_statistics,
)
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import Ensemble

# A piece's bytes, scores and derivatives stay in the first-level cache between loops.
PIECE_ROWS = 512


class _RowTargets(NamedTuple):
    labels: Array
    exact: Array
    weights: Array


class CpuScores:
    def __init__(self, objective: Objective, data: TrainingData, bins: Bins, dealer: Dealer) -> None:
        self._rows = _RowTargets(objective.labels, read_only(objective.exact), read_only(objective.weights))
        self._differentiate = _differentiator(type(objective.loss))
        self._data, self._bins, self._dealer = data, bins, dealer
        self._scores = np.repeat(objective.baseline[:, None], data.n_rows, axis=1)
        self._pieces = run_pieces(np.array([0]), np.array([data.n_rows]), PIECE_ROWS)
        self._cells = self._pieces[:, PIECE_COUNT] * len(self._scores) * ROW_VISIT_CELLS

    def differentiate(self) -> Array:
        def work(span: slice) -> Array:
            statistics, scratch = np.zeros((2, EXPONENT_STATISTICS), np.int64), np.empty((4, PIECE_ROWS))
            self._differentiate(
                self._rows, self._scores, self._pieces[span], scratch, self._data.weights, statistics
            )
            return statistics

        return pooled_statistics(self._dealer.run(work, self._cells))

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        scales = 2.0**weight_exponent, 2.0**gradient_exponent
        self._dealer.run(
            lambda span: _round_derivatives(self._data, self._pieces[span], *scales), self._cells
        )

    def add(self, step: Ensemble) -> None:
        roots, routes, values = byte_routes(step, self._bins)
        depths = step.depths
        work = self._data, roots, depths, routes, values
        self._dealer.run(
            lambda span: _add_steps(*work, self._pieces[span], np.empty(PIECE_ROWS, np.int64), self._scores),
            self._cells,
        )


@cache
def _differentiator(loss_type: type[Loss]) -> Callable[..., None]:
    """A kernel for one loss, whose formulas it inlines."""
    link, derivatives = loss_type.link, loss_type.derivatives

    def differentiate(
        rows: _RowTargets, all_scores: Array, pieces: Array, scratch: Array, pairs: Array, statistics: Array
    ) -> None:
        n_trees, n_rows = all_scores.shape
        highest, total = at(scratch, 0), at(scratch, PIECE_ROWS)
        hessians, gradients = at(scratch, 2 * PIECE_ROWS), at(scratch, 3 * PIECE_ROWS)
        for piece in range(len(pieces)):
            first, count = pieces[piece, PIECE_START], pieces[piece, PIECE_COUNT]
            labels, exact = at(rows.labels, first), at(rows.exact, first)
            if n_trees > 1:
                _softmax_terms(at(all_scores, first), n_trees, n_rows, count, highest, total)
            for tree in range(n_trees):
                # The derivatives take the place of what they are made from.
                scores, predictions = at(all_scores, tree * n_rows + first), hessians
                if n_trees > 1:
                    for row in range(count):
                        predictions[row] = exp(scores[row] - highest[row]) / total[row]
                elif link == SOFTMAX:
                    for row in range(count):
                        predictions[row] = logistic(scores[row])
                else:
                    for row in range(count):
                        predictions[row] = exp(scores[row]) if link == EXPONENTIAL else scores[row]
                own_label = 1 if n_trees == 1 else tree
                for row in range(count):
                    target = (1.0 if labels[row] == own_label else 0.0) if link == SOFTMAX else exact[row]
                    hessians[row], gradients[row] = derivatives(hessians[row], target)
                if len(rows.weights):
                    weights = at(rows.weights, first)
                    for row in range(count):
                        hessians[row] *= weights[row]
                        gradients[row] *= weights[row]
                own = at(pairs, 2 * (tree * n_rows + first))
                for row in range(count):
                    own[2 * row], own[2 * row + 1] = float_bits(hessians[row]), float_bits(gradients[row])
                _note_exponents(hessians, count, at(statistics, WEIGHT_CHANNEL * EXPONENT_STATISTICS))
                _note_exponents(gradients, count, at(statistics, VALUE_CHANNEL * EXPONENT_STATISTICS))

    differentiate.__qualname__ = f"differentiate_{loss_type.name}"  # names its cache files
    return kernel(differentiate)


@inline
def _softmax_terms(
    scores: Pointer, n_trees: int, tree_step: int, count: int, highest: Pointer, total: Pointer
) -> None:
    for row in range(count):
        highest[row], total[row] = scores[row], 0.0
    for tree in range(1, n_trees):
        for row in range(count):
            highest[row] = max(highest[row], scores[tree * tree_step + row])
    for tree in range(n_trees):
        for row in range(count):
            total[row] += exp(scores[tree * tree_step + row] - highest[row])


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
def _round_derivatives(
    data: TrainingData, pieces: Array, hessian_scale: float, gradient_scale: float
) -> None:
    for piece in range(len(pieces)):
        for start in range(2 * pieces[piece, PIECE_START], len(data.weights), data.tree_step):
            pairs = at(data.weights, start)
            for row in range(pieces[piece, PIECE_COUNT]):
                pairs[2 * row] = max(np.int64(np.rint(bits_float(pairs[2 * row]) * hessian_scale)), 1)
                pairs[2 * row + 1] = np.int64(np.rint(bits_float(pairs[2 * row + 1]) * gradient_scale))


@kernel
def _add_steps(
    data: TrainingData,
    roots: Array,
    depths: Array,
    routes: Array,
    values: Array,
    pieces: Array,
    scratch: Array,
    all_scores: Array,
) -> None:
    """A piece's rows take each step together. A leaf leads to itself, so all take as many."""
    nodes = at(scratch, 0)
    for piece in range(len(pieces)):
        first, count = pieces[piece, PIECE_START], pieces[piece, PIECE_COUNT]
        for tree in range(len(roots)):
            for row in range(count):
                nodes[row] = roots[tree]
            for _ in range(depths[tree]):
                for row in range(count):
                    nodes[row] = _child(routes, nodes[row], at(data.binned, (first + row) * data.row_bytes))
            scores = at(all_scores, tree * data.n_rows + first)
            for row in range(count):
                scores[row] += at(values, nodes[row])[0]


@inline
def _child(routes: Array, node: int, cells: Pointer) -> int:
    route = at(routes, node * BYTE_WIDTH)
    bin_ = np.int64(cells[route[BYTE_FEATURE]])
    return route[BYTE_CHILD] + (np.int64(route[BYTE_MASK + (bin_ >> 5)]) >> (bin_ & 31) & 1)
