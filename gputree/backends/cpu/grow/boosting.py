"""Boosting's running scores and their derivatives.

Until they are rounded, the derivatives lie as floats in the trees' own weights and values.
"""

from functools import cache
from typing import Any

import numpy as np

from gputree.backends.byte_routes import BYTE_CHILD, BYTE_FEATURE, BYTE_MASK, BYTE_WIDTH, byte_routes
from gputree.backends.cpu.grow.counting import BLOCK_ROWS
from gputree.backends.cpu.grow.state import ROW_VISIT_CELLS, Sample, Scratch
from gputree.backends.cpu.grow.workspace import Workspace
from gputree.backends.cpu.native.intrinsics import Pointer, at, float_bits
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Int32s, Ints, Labels, Struct
from gputree.backends.custom_loss import host_derivatives
from gputree.backends.renewal import HostResiduals
from gputree.core.links import EXPONENTIAL, SOFTMAX, exp, logistic
from gputree.core.losses import LOSSES, Objective
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.rounds import (
    EXPONENT_STATISTICS,
    EXPONENT_SUM,
    LARGEST_EXPONENT,
    N_EXPONENTS,
    pooled_statistics,
)
from gputree.core.types import Array
from gputree.model.ensemble import Ensemble

# A run's bytes, scores and derivatives stay in the first-level cache between loops.
RUN_ROWS = BLOCK_ROWS // 2
TASK_ROWS = 8 * RUN_ROWS


class Scoring(Struct):
    table: Sample
    n_trees: int
    scores: Floats  # (trees, rows)
    # As in `Objective`.
    labels: Labels
    exact: Floats
    weights: Floats
    has_weights: bool
    setting: float  # the loss's
    # (trees, rows), from a user's function.
    hessians: Floats
    gradients: Floats
    statistics: Ints  # (tasks, 2, EXPONENT_STATISTICS)
    # A round's trees, as `byte_routes` gives them.
    roots: Ints
    depths: Ints
    routes: Int32s
    values: Floats
    notes_leaves: bool  # in place of adding their values
    leaves: Ints


class CpuScores(HostResiduals):
    def __init__(self, objective: Objective, workspace: Workspace) -> None:
        self._workspace, table = workspace, workspace.growth.table
        self._objective, loss = objective, objective.loss
        self._differentiate_step = (
            _differentiate_given if loss.function else _differentiator(loss.formulas.name)
        )
        self._n_tasks = -(-table.n_rows // TASK_ROWS)
        self.scores = objective.host_scores()
        self._scoring = Scoring(
            table=table,
            n_trees=len(self.scores),
            scores=self.scores,
            labels=objective.labels,
            exact=objective.exact,
            weights=objective.weights,
            has_weights=len(objective.weights) > 0,
            setting=loss.setting,
            statistics=np.empty((self._n_tasks, 2, EXPONENT_STATISTICS), np.int64),
        )

    def differentiate(self) -> Array:
        with self._workspace.team:
            return self.find_derivatives()

    def find_derivatives(self) -> Array:
        """`differentiate`, for a team that is at work."""
        if self._objective.loss.function:
            hessians, gradients = host_derivatives(self._objective, self.scores)
            self._scoring.update(hessians=hessians.copy(), gradients=gradients)  # weights change them
        self._scoring.statistics[:] = 0
        self._workspace.team.run(self._differentiate_step, self._scoring, self._n_tasks)
        return pooled_statistics(self._scoring.statistics)

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        """The pass that fills the bags does it."""
        self._weight_exponent = weight_exponent
        self._workspace.bagging.update(
            hessian_scale=2.0**weight_exponent, gradient_scale=2.0**gradient_exponent
        )

    def add(self, step: Ensemble) -> None:
        self._scoring.update(notes_leaves=False)
        self._route(step)

    def find_residuals(self, step: Ensemble) -> None:
        self._scoring.update(notes_leaves=True, leaves=np.empty(self._objective.n_rows, np.int64))
        self._route(step)
        self.keep_residuals(self._objective, self.scores[0], self._scoring.leaves, self._weight_exponent)

    def _route(self, step: Ensemble) -> None:
        roots, routes, values = byte_routes(step, self._workspace.bins)
        self._scoring.update(roots=roots, depths=step.depths, routes=routes.view(np.int32), values=values)
        self._workspace.run_alone(_add_step, self._scoring, self._n_tasks)


@cache
def _differentiator(loss_name: str) -> Any:
    """A step for one loss, whose formulas it inlines."""
    link, derivatives = LOSSES[loss_name].link, LOSSES[loss_name].derivatives

    def differentiate_step(scoring: Scoring, scratch: Scratch, task: int) -> int:
        n_trees, n_rows, setting = scoring.n_trees, scoring.table.n_rows, scoring.setting
        highest, total = scratch.run_floats, at(scratch.run_floats, RUN_ROWS)
        hessians, gradients = at(highest, 2 * RUN_ROWS), at(highest, 3 * RUN_ROWS)
        statistics = at(scoring.statistics, task * 2 * EXPONENT_STATISTICS)
        for first in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, n_rows), RUN_ROWS):
            count, labels, exact = (
                min(RUN_ROWS, n_rows - first),
                at(scoring.labels, first),
                at(scoring.exact, first),
            )
            if link == SOFTMAX and n_trees > 1:
                _softmax_terms(at(scoring.scores, first), n_trees, n_rows, count, highest, total)
            for tree in range(n_trees):
                # The derivatives take the place of what they are made from.
                scores, predictions = at(scoring.scores, tree * n_rows + first), hessians
                if link != SOFTMAX:
                    for row in range(count):
                        predictions[row] = exp(scores[row]) if link == EXPONENTIAL else scores[row]
                elif n_trees > 1:
                    for row in range(count):
                        predictions[row] = exp(scores[row] - highest[row]) / total[row]
                else:
                    for row in range(count):
                        predictions[row] = logistic(scores[row])
                own_label = 1 if n_trees == 1 else tree
                for row in range(count):
                    target = (1.0 if labels[row] == own_label else 0.0) if link == SOFTMAX else exact[row]
                    hessians[row], gradients[row] = derivatives(scores[row], hessians[row], target, setting)
                _keep_derivatives(scoring, tree, first, count, hessians, gradients, statistics)
        return TASK_ROWS * n_trees * ROW_VISIT_CELLS

    differentiate_step.__qualname__ = f"differentiate_{loss_name}"  # names its symbol and its cache files
    return routine(differentiate_step)


@routine
def _differentiate_given(scoring: Scoring, scratch: Scratch, task: int) -> int:
    n_rows, first = scoring.table.n_rows, task * TASK_ROWS
    statistics = at(scoring.statistics, task * 2 * EXPONENT_STATISTICS)
    for tree in range(scoring.n_trees):
        hessians = at(scoring.hessians, tree * n_rows + first)
        gradients = at(scoring.gradients, tree * n_rows + first)
        _keep_derivatives(
            scoring, tree, first, min(TASK_ROWS, n_rows - first), hessians, gradients, statistics
        )
    return TASK_ROWS * scoring.n_trees * ROW_VISIT_CELLS


@routine
def _keep_derivatives(
    scoring: Scoring, tree: int, first: int, count: int, hessians: Floats, gradients: Floats, statistics: Ints
) -> None:
    if scoring.has_weights:
        weights = at(scoring.weights, first)
        for row in range(count):
            hessians[row] *= weights[row]
            gradients[row] *= weights[row]
    pairs = at(scoring.table.weights, tree * scoring.table.tree_step + 2 * first)
    for row in range(count):
        pairs[2 * row], pairs[2 * row + 1] = float_bits(hessians[row]), float_bits(gradients[row])
    _note_exponents(hessians, count, at(statistics, WEIGHT_CHANNEL * EXPONENT_STATISTICS))
    _note_exponents(gradients, count, at(statistics, VALUE_CHANNEL * EXPONENT_STATISTICS))


@routine
def _softmax_terms(
    scores: Floats, n_trees: int, tree_step: int, count: int, highest: Floats, total: Floats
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


@routine
def _add_step(scoring: Scoring, scratch: Scratch, task: int) -> int:
    """A run's rows go down a tree together. A leaf leads to itself, so all take as many steps."""
    table, nodes = scoring.table, scratch.row_starts
    for first in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, table.n_rows), RUN_ROWS):
        count = min(RUN_ROWS, table.n_rows - first)
        for tree in range(scoring.n_trees):
            for row in range(count):
                nodes[row] = scoring.roots[tree]
            for _ in range(scoring.depths[tree]):
                for row in range(count):
                    route = at(scoring.routes, nodes[row] * BYTE_WIDTH)
                    bin_ = np.int64(table.cells[(first + row) * table.row_bytes + route[BYTE_FEATURE]])
                    nodes[row] = route[BYTE_CHILD] + (
                        np.int64(route[BYTE_MASK + (bin_ >> 5)]) >> (bin_ & 31) & 1
                    )
            scores = at(scoring.scores, tree * table.n_rows + first)
            for row in range(count):
                if scoring.notes_leaves:
                    scoring.leaves[first + row] = nodes[row]
                else:
                    scores[row] += scoring.values[nodes[row]]
    return TASK_ROWS * scoring.n_trees * ROW_VISIT_CELLS
