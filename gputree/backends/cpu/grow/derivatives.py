"""Boosting's running scores, and their derivatives as floats."""

from functools import cache
from typing import Any

import numpy as np

from gputree.backends.cpu.native.intrinsics import Pointer, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Ints, Labels, Struct, as_argument
from gputree.backends.cpu.native.team import Crew, Team, share
from gputree.backends.cpu.native.vectors import float_bits, load, store
from gputree.backends.custom_loss import host_derivatives
from gputree.core.links import IDENTITY, SOFTMAX, exp
from gputree.core.losses import LOSSES, Objective
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.rounds import EXPONENT_STATISTICS, EXPONENT_SUM, LARGEST_EXPONENT, N_EXPONENTS
from gputree.core.types import Array

# A run's scores and derivatives stay in the first-level cache between loops.
RUN_ROWS = 512
# The series of `exp` is one long chain of steps. So many side by side fill the processor.
EXP_LANES = 32
MAX_TASK_SCORES = 8 * RUN_ROWS
# Words from a thread's statistics to the next one's, on another cache line.
STATISTICS_STEP = 16


class Scoring(Struct):
    crew: Crew
    step: int  # the address of the loss's
    step_state: int  # and of what it takes
    n_trees: int
    n_rows: int
    task_rows: int
    scores: Floats  # (trees, rows)
    # As in `Objective`.
    labels: Labels
    exact: Floats
    weights: Floats
    has_weights: bool
    setting: float  # the loss's
    # (trees, rows), from a user's function or a joint loss.
    hessians: Floats
    gradients: Floats
    run_floats: Floats  # (threads, trees + 2, RUN_ROWS)
    # What is found.
    derivatives: Floats  # as in `Bagging`
    statistics: Ints  # each thread's part of the next
    pooled: Ints  # (2, EXPONENT_STATISTICS)


def scoring_of(objective: Objective, team: Team, room: Array) -> Scoring:
    """Without its step and scores. `room` has two words for each row in each tree of a round."""
    return Scoring.scratch(
        crew=team.crew,
        n_trees=objective.trees_per_round,
        n_rows=objective.n_rows,
        scores=0,
        labels=objective.labels,
        exact=objective.exact,
        weights=objective.weights,
        has_weights=len(objective.weights) > 0,
        setting=objective.loss.setting,
        run_floats=team.n_threads * (objective.trees_per_round + 2) * RUN_ROWS,
        derivatives=room.view(np.float64),
        statistics=team.n_threads * STATISTICS_STEP,
        pooled=np.zeros((2, EXPONENT_STATISTICS), np.int64),
    )


class RunningScores:
    """With a tree for each score."""

    def __init__(self, objective: Objective, team: Team, room: Array) -> None:
        self._objective, loss = objective, objective.loss
        self.scoring = scoring_of(objective, team, room)
        is_given = loss.function or objective.joint
        self.scoring.update(
            step=(_differentiate_given if is_given else _differentiator(loss.formulas.name)).address,
            step_state=as_argument(self.scoring, None),
            task_rows=max(MAX_TASK_SCORES // objective.trees_per_round // RUN_ROWS, 1) * RUN_ROWS,
            scores=objective.host_scores(),
        )

    def ask_loss(self) -> None:
        """Before each `differentiate`, for the derivatives that it does not find row by row."""
        if self._objective.loss.function:
            hessians, gradients = host_derivatives(self._objective, self.scoring.scores)
            self.scoring.update(hessians=hessians.copy(), gradients=gradients)  # weights change them


@routine
def differentiate(scoring: Scoring) -> bool:
    """False if it was cancelled."""
    if not share(scoring.crew, scoring.step, scoring.step_state, -(-scoring.n_rows // scoring.task_rows)):
        return False
    for entry in range(2 * EXPONENT_STATISTICS):
        pooled = 0
        for thread in range(scoring.crew.n_threads):
            own = at(scoring.statistics, thread * STATISTICS_STEP + entry)
            pooled = (
                max(pooled, own[0]) if entry % EXPONENT_STATISTICS == LARGEST_EXPONENT else pooled + own[0]
            )
            own[0] = 0
        scoring.pooled[entry] = pooled
    return True


@cache
def _differentiator(loss_name: str) -> Any:
    """A step for one loss, whose formulas it inlines."""
    link, derivatives = LOSSES[loss_name].link, LOSSES[loss_name].derivatives

    def differentiate_step(scoring: Scoring, thread: int, task: int) -> None:
        n_trees, n_rows, setting = scoring.n_trees, scoring.n_rows, scoring.setting
        gradients = at(scoring.run_floats, (n_trees + 2) * RUN_ROWS * thread)
        statistics = at(scoring.statistics, thread * STATISTICS_STEP)
        for first in range(task * scoring.task_rows, min((task + 1) * scoring.task_rows, n_rows), RUN_ROWS):
            count, labels, exact = (
                min(RUN_ROWS, n_rows - first),
                at(scoring.labels, first),
                at(scoring.exact, first),
            )
            _predict(scoring, link, first, count, at(gradients, 2 * RUN_ROWS), gradients)
            for tree in range(n_trees):
                # The hessians take the place of the predictions.
                scores, hessians = (
                    at(scoring.scores, tree * n_rows + first),
                    at(gradients, (tree + 2) * RUN_ROWS),
                )
                own_label = 1 if n_trees == 1 else tree
                for row in range(count):
                    target = (1.0 if labels[row] == own_label else 0.0) if link == SOFTMAX else exact[row]
                    hessians[row], gradients[row] = derivatives(scores[row], hessians[row], target, setting)
                keep_derivatives(scoring, tree, first, count, hessians, gradients, statistics)

    differentiate_step.__qualname__ = f"differentiate_{loss_name}"  # names its symbol and its cache files
    return routine(differentiate_step)


@routine
def _differentiate_given(scoring: Scoring, thread: int, task: int) -> None:
    n_rows, first = scoring.n_rows, task * scoring.task_rows
    statistics = at(scoring.statistics, thread * STATISTICS_STEP)
    for tree in range(scoring.n_trees):
        hessians = at(scoring.hessians, tree * n_rows + first)
        gradients = at(scoring.gradients, tree * n_rows + first)
        keep_derivatives(
            scoring, tree, first, min(scoring.task_rows, n_rows - first), hessians, gradients, statistics
        )


@routine
def keep_derivatives(
    scoring: Scoring, tree: int, first: int, count: int, hessians: Floats, gradients: Floats, statistics: Ints
) -> None:
    if scoring.has_weights:
        weights = at(scoring.weights, first)
        for row in range(count):
            hessians[row] *= weights[row]
            gradients[row] *= weights[row]
    pairs = at(scoring.derivatives, 2 * (tree * scoring.n_rows + first))
    for row in range(count):
        pairs[2 * row], pairs[2 * row + 1] = hessians[row], gradients[row]
    _note_exponents(hessians, count, at(statistics, WEIGHT_CHANNEL * EXPONENT_STATISTICS))
    _note_exponents(gradients, count, at(statistics, VALUE_CHANNEL * EXPONENT_STATISTICS))


@routine
def _predict(scoring: Scoring, link: int, first: int, count: int, predictions: Floats, room: Floats) -> None:
    """(trees, RUN_ROWS) for a run of rows, as in core/links.py. The room holds two runs."""
    scores, highest, total = at(scoring.scores, first), room, at(room, RUN_ROWS)
    if scoring.n_trees == 1:
        for row in range(count):
            predictions[row] = -scores[row] if link == SOFTMAX else scores[row]
        exponentiate(predictions, 0 if link == IDENTITY else count)
        for row in range(count if link == SOFTMAX else 0):
            predictions[row] = 1.0 / (1.0 + predictions[row])
        return
    for row in range(count):
        highest[row], total[row] = scores[row], 0.0
    for tree in range(1, scoring.n_trees):
        for row in range(count):
            highest[row] = max(highest[row], scores[tree * scoring.n_rows + row])
    for tree in range(scoring.n_trees):
        odds = at(predictions, tree * RUN_ROWS)
        for row in range(count):
            odds[row] = scores[tree * scoring.n_rows + row] - highest[row]
        exponentiate(odds, count)
        for row in range(count):
            total[row] += odds[row]
    for tree in range(scoring.n_trees):
        for row in range(count):
            predictions[tree * RUN_ROWS + row] /= total[row]


@routine
def exponentiate(values: Floats, count: int) -> None:
    """In place, up to a multiple of EXP_LANES."""
    for first in range(0, count, EXP_LANES):
        store(at(values, first), exp(load(at(values, first), EXP_LANES)))


@inline
def _note_exponents(numbers: Pointer, count: int, statistics: Pointer) -> None:
    largest, total, n_nonzero = statistics[LARGEST_EXPONENT], 0, 0
    for index in range(count):
        exponent = float_bits(numbers[index]) >> 52 & 0x7FF
        largest, total, n_nonzero = max(largest, exponent), total + exponent, n_nonzero + (exponent > 0)
    statistics[LARGEST_EXPONENT] = largest
    statistics[EXPONENT_SUM] += total
    statistics[N_EXPONENTS] += n_nonzero
