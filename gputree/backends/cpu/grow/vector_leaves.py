"""Vector leaves on a CPU, in two passes over the rows. A row's scores lie side by side, in whole vectors.

The first adds the last tree, takes the softmax and keeps its odds. The second sums each leaf's derivatives.
"""

from typing import Any

import numpy as np

from gputree.backends.cpu.grow.derivatives import (
    EXP_LANES,
    MAX_TASK_SCORES,
    RUN_ROWS,
    STATISTICS_STEP,
    Scoring,
    exponentiate,
    keep_derivatives,
    scoring_of,
)
from gputree.backends.cpu.native.intrinsics import Pointer, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Int32s, Ints, Struct, aligned_zeros, as_argument
from gputree.backends.cpu.native.team import Team, share
from gputree.backends.cpu.native.vectors import float_bits, lane, load, store
from gputree.core.losses import LogLoss, Objective
from gputree.core.types import NODE, SUM, Array
from gputree.core.vector_leaves import newton_step

LANES = 4
# A run's odds stay in the first-level cache between loops.
RUN_SCORES = 2048
# Added to this, a number under 2^51 is rounded, and lies in the low bits of the float.
_WHOLE, _WHOLE_BITS = 1.5 * 2.0**52, 0x4338 << 48
_derivatives, _derivatives_along = LogLoss.derivatives, LogLoss.derivatives_along


class VectorScoring(Struct):
    scoring: Scoring
    n_outputs: int
    width: int  # of a row, in whole vectors
    run_rows: int
    scores: Floats  # (rows, width), padded with -inf
    powers: Floats  # (outputs, LANES): the direction's coordinates to the powers 0, 1 and 2
    # The softmax, as a quotient.
    odds: Floats  # (rows, width)
    totals: Floats
    # The last tree, which the next derivatives add to the scores.
    leaves: Int32s  # per row
    steps: Floats  # (nodes, width)
    lone_one: Floats  # amid zeros, so that any class's targets begin somewhere in it
    sums: Ints  # (threads, nodes, 2, width): hessians and negative gradients. Zero between trees.
    thread_sums: int
    sum_step: int  # the address of the step that fills them, which takes the state of the scoring's
    bounds: Floats  # (2, outputs): what they are counted in
    # As in `VectorLeaves`.
    unit: float
    leaf_l2: float
    leaf_l1: float
    least_curvature: float


class VectorScores:
    """Takes the place of `RunningScores`."""

    def __init__(self, objective: Objective, team: Team, room: Array) -> None:
        assert objective.vector_leaves
        n_rows, n_outputs = objective.n_rows, objective.leaf_outputs
        self._n_threads, width = team.n_threads, n_outputs + -n_outputs % LANES
        # Runs begin on whole vectors of `exponentiate`, so that none writes to another's odds.
        run_step = EXP_LANES // LANES
        run_rows = min(max(RUN_SCORES // width // run_step, 1) * run_step, RUN_ROWS)
        scores = aligned_zeros(n_rows * width, np.float64).reshape(n_rows, width)
        scores[:, :n_outputs], scores[:, n_outputs:] = objective.host_scores().T, -np.inf
        self.scoring = scoring_of(objective, team, room)
        self.vectors = VectorScoring.scratch(
            scoring=self.scoring,
            n_outputs=n_outputs,
            width=width,
            run_rows=run_rows,
            scores=scores,
            powers=np.ones((n_outputs, LANES)),
            odds=n_rows * width + EXP_LANES,
            totals=n_rows,
            leaves=np.zeros(n_rows, NODE),
            sum_step=_sum_step.address,
            bounds=np.ones((2, n_outputs)),
            lone_one=(np.arange(2 * width) == width) * 1.0,
            **objective.vector_leaves._asdict(),
        )
        self.scoring.update(
            step=_differentiate_step.address,
            step_state=as_argument(self.vectors, None),
            task_rows=max(2 * MAX_TASK_SCORES // (run_rows * width), 1) * run_rows,
        )
        self.make_room(1)

    def make_room(self, n_nodes: int) -> None:
        """For a tree. Its steps are zero, so the last one must have been added."""
        width = self.vectors.width
        self.vectors.update(
            steps=aligned_zeros(n_nodes * width, np.float64).reshape(n_nodes, width),
            sums=aligned_zeros(self._n_threads * n_nodes * 2 * width, SUM).reshape(-1, n_nodes, 2, width),
            thread_sums=n_nodes * 2 * width,
        )

    def aim(self, direction: Array) -> None:
        self.vectors.powers[:, 1], self.vectors.powers[:, 2] = direction, direction * direction


@routine
def _differentiate_step(vectors: VectorScoring, thread: int, task: int) -> None:
    scoring, width, powers = vectors.scoring, vectors.width, vectors.powers
    hessians = at(scoring.run_floats, 3 * RUN_ROWS * thread)
    gradients, statistics = at(hessians, RUN_ROWS), at(scoring.statistics, thread * STATISTICS_STEP)
    end = min((task + 1) * scoring.task_rows, scoring.n_rows)
    for first in range(task * scoring.task_rows, end, vectors.run_rows):
        count = min(vectors.run_rows, end - first)
        for row in range(first, first + count):
            _add_step(vectors, row)
        exponentiate(at(vectors.odds, first * width), count * width)
        for row in range(first, first + count):
            odds = at(vectors.odds, row * width)
            moments = odds[0] * load(powers, LANES)
            for output in range(1, vectors.n_outputs):
                moments += odds[output] * load(at(powers, output * LANES), LANES)
            vectors.totals[row] = total = lane(moments, 0)
            moments = moments / total
            hessians[row - first], gradients[row - first] = _derivatives_along(
                powers[scoring.labels[row] * LANES + 1], lane(moments, 1), lane(moments, 2)
            )
        keep_derivatives(scoring, 0, first, count, hessians, gradients, statistics)


@inline
def _add_step(vectors: VectorScoring, row: int) -> None:
    """It leaves each score's distance from the highest in place of its odds."""
    width = vectors.width
    scores, odds = at(vectors.scores, row * width), at(vectors.odds, row * width)
    steps = at(vectors.steps, vectors.leaves[row] * width)
    highs = load(scores, LANES) + load(steps, LANES)
    for output in range(0, width, LANES):
        added = load(at(scores, output), LANES) + load(at(steps, output), LANES)
        store(at(scores, output), added)
        highs = np.maximum(highs, added)
    highest = max(max(lane(highs, 0), lane(highs, 1)), max(lane(highs, 2), lane(highs, 3)))
    for output in range(0, width, LANES):
        store(at(odds, output), load(at(scores, output), LANES) - highest)


@routine
def sum_leaves(vectors: VectorScoring) -> bool:
    """Once the rows' leaves are noted. False if it was cancelled."""
    scoring = vectors.scoring
    return share(scoring.crew, vectors.sum_step, scoring.step_state, -(-scoring.n_rows // scoring.task_rows))


@routine
def _sum_step(vectors: VectorScoring, thread: int, task: int) -> None:
    scoring, width, sums = vectors.scoring, vectors.width, at(vectors.sums, thread * vectors.thread_sums)
    for row in range(task * scoring.task_rows, min((task + 1) * scoring.task_rows, scoring.n_rows)):
        odds, total = at(vectors.odds, row * width), vectors.totals[row]
        targets = at(vectors.lone_one, width - scoring.labels[row])
        unit = scoring.weights[row] * vectors.unit if scoring.has_weights else vectors.unit
        leaf_sums = at(sums, vectors.leaves[row] * 2 * width)
        for output in range(0, width, LANES):
            prediction = load(at(odds, output), LANES) / total
            hessians, gradients = _derivatives(0.0, prediction, load(at(targets, output), LANES), 0.0)
            _add_rounded(at(leaf_sums, output), hessians * unit)
            _add_rounded(at(leaf_sums, width + output), gradients * unit)


@inline
def _add_rounded(sums: Pointer, amounts: Pointer) -> None:
    store(sums, load(sums, LANES) + rounded(amounts))


@inline
def rounded(amounts: Any) -> Any:
    """A float or a vector of them, as integers."""
    return float_bits(amounts + _WHOLE) - _WHOLE_BITS


@routine
def take_newton_steps(vectors: VectorScoring, node: int) -> None:
    """Into a leaf's `steps`, from the threads' sums, which it empties."""
    width = vectors.width
    pooled, steps = at(vectors.sums, node * 2 * width), at(vectors.steps, node * width)
    for thread in range(1, vectors.scoring.crew.n_threads):
        sums = at(pooled, thread * vectors.thread_sums)
        for entry in range(2 * width):
            pooled[entry] += sums[entry]
            sums[entry] = 0
    for output in range(vectors.n_outputs):
        hessian = float(pooled[output]) * vectors.bounds[output]
        gradient = float(pooled[width + output]) * vectors.bounds[vectors.n_outputs + output]
        steps[output] = newton_step(
            hessian, gradient, vectors.leaf_l2, vectors.leaf_l1, vectors.least_curvature
        )
    for entry in range(2 * width):
        pooled[entry] = 0
