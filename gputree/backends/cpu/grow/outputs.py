"""Several targets, labels or quantiles on a CPU, as in core/several_losses.py.

The two passes are those of `vector_leaves.py`. Here an output's scores lie side by side, since no formula
needs a row's other scores, and loops over a run of rows then fill the processor's vectors.
"""

from functools import cache
from typing import Any

import numpy as np

from gputree.backends.cpu.grow.derivatives import (
    MAX_TASK_SCORES,
    RUN_ROWS,
    STATISTICS_STEP,
    exponentiate,
    keep_derivatives,
    scoring_of,
)
from gputree.backends.cpu.grow.vector_leaves import VectorScores, VectorScoring, rounded
from gputree.backends.cpu.native.intrinsics import Pointer, address, at, call_step
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Struct, as_argument
from gputree.backends.cpu.native.team import Team
from gputree.backends.cpu.native.vectors import load, store
from gputree.core.links import IDENTITY, SOFTMAX
from gputree.core.losses import LOSSES, Objective
from gputree.core.several_losses import SeveralLosses, bounded
from gputree.core.types import NODE, Array

LANES = 4
# A thread has a run each for an output's hessians and negative gradients, and for those in the direction.
THREAD_FLOATS = 4 * RUN_ROWS


class OutputScoring(Struct):
    vectors: VectorScoring  # whose scores are (outputs, rows)
    derive: int  # the address of the loss's `_deriver`
    has_unit_hessians: bool
    targets: Floats
    target_step: int  # from an output's to the next one's
    settings: Floats
    direction: Floats
    run_floats: Floats  # (threads, THREAD_FLOATS)


class OutputScores(VectorScores):
    def __init__(self, objective: Objective, team: Team, room: Array) -> None:
        loss, n_rows, n_outputs = objective.loss, objective.n_rows, objective.leaf_outputs
        assert objective.vector_leaves
        assert isinstance(loss, SeveralLosses)
        self._n_threads, self.scoring = team.n_threads, scoring_of(objective, team, room)
        self.vectors = VectorScoring(
            scoring=self.scoring,
            n_outputs=n_outputs,
            width=n_outputs,
            scores=objective.host_scores(),
            leaves=np.zeros(n_rows, NODE),
            bounds=loss.bounds,
            sum_step=0 if loss.leaf_quantile else _sum_step.address,
            **objective.vector_leaves._asdict(),
        )
        self._outputs = OutputScoring.scratch(
            vectors=self.vectors,
            derive=_deriver(loss.formulas.name).address,
            has_unit_hessians=loss.has_unit_hessians,
            targets=np.ascontiguousarray(objective.exact.T),
            target_step=n_rows if objective.exact.ndim > 1 else 0,
            settings=loss.settings,
            direction=n_outputs,
            run_floats=team.n_threads * THREAD_FLOATS,
        )
        self.scoring.update(
            step=_differentiate_step.address,
            step_state=as_argument(self._outputs, None),
            task_rows=max(2 * MAX_TASK_SCORES // n_outputs // RUN_ROWS, 1) * RUN_ROWS,
        )
        self.make_room(1)

    def aim(self, direction: Array) -> None:
        self._outputs.direction[:] = direction


@cache
def _deriver(loss_name: str) -> Any:
    """For the run of one output that begins at a place in the scores. It fills the thread's first two."""
    link, derivatives = LOSSES[loss_name].link, LOSSES[loss_name].derivatives

    def derive(outputs: OutputScoring, thread: int, place: int) -> None:
        n_rows, scores = outputs.vectors.scoring.n_rows, at(outputs.vectors.scores, place)
        output, first = place // n_rows, place % n_rows
        count, setting = min(RUN_ROWS, n_rows - first), outputs.settings[output]
        targets = at(outputs.targets, output * outputs.target_step + first)
        hessians = at(outputs.run_floats, thread * THREAD_FLOATS)
        gradients = at(hessians, RUN_ROWS)
        if link != IDENTITY:
            for row in range(count):
                hessians[row] = -scores[row] if link == SOFTMAX else scores[row]
            exponentiate(hessians, count)
        for row in range(count):
            prediction = scores[row] if link == IDENTITY else hessians[row]
            prediction = 1.0 / (1.0 + prediction) if link == SOFTMAX else prediction
            hessians[row], gradients[row] = derivatives(scores[row], prediction, targets[row], setting)

    derive.__qualname__ = f"derive_{loss_name}"  # names its symbol and its cache files
    return routine(derive)


@routine
def _differentiate_step(outputs: OutputScoring, thread: int, task: int) -> None:
    vectors, scoring = outputs.vectors, outputs.vectors.scoring
    hessians, n_rows = at(outputs.run_floats, thread * THREAD_FLOATS), scoring.n_rows
    gradients, curvatures, slopes = (
        at(hessians, RUN_ROWS),
        at(hessians, 2 * RUN_ROWS),
        at(hessians, 3 * RUN_ROWS),
    )
    for first in range(task * scoring.task_rows, min((task + 1) * scoring.task_rows, n_rows), RUN_ROWS):
        count, leaves = min(RUN_ROWS, n_rows - first), at(vectors.leaves, first)
        for row in range(count):
            curvatures[row], slopes[row] = 1.0 if outputs.has_unit_hessians else 0.0, 0.0
        for output in range(vectors.n_outputs):
            scores, steps = at(vectors.scores, output * n_rows + first), at(vectors.steps, output)
            for row in range(count):
                scores[row] += steps[leaves[row] * vectors.width]
            call_step(outputs.derive, address(outputs), thread, output * n_rows + first)
            coordinate = outputs.direction[output]
            _add_multiple(slopes, gradients, coordinate, count)
            _add_multiple(
                curvatures, hessians, coordinate * coordinate, 0 if outputs.has_unit_hessians else count
            )
        keep_derivatives(
            scoring, 0, first, count, curvatures, slopes, at(scoring.statistics, thread * STATISTICS_STEP)
        )


@inline
def _add_multiple(sums: Pointer, terms: Pointer, factor: float, count: int) -> None:
    for row in range(0, count, LANES):
        store(at(sums, row), load(at(sums, row), LANES) + load(at(terms, row), LANES) * factor)


@routine
def _sum_step(outputs: OutputScoring, thread: int, task: int) -> None:
    vectors, scoring, width = outputs.vectors, outputs.vectors.scoring, outputs.vectors.width
    hessians, n_rows = at(outputs.run_floats, thread * THREAD_FLOATS), scoring.n_rows
    gradients, units = at(hessians, RUN_ROWS), at(hessians, 2 * RUN_ROWS)
    for first in range(task * scoring.task_rows, min((task + 1) * scoring.task_rows, n_rows), RUN_ROWS):
        count, leaves = min(RUN_ROWS, n_rows - first), at(vectors.leaves, first)
        for row in range(count):
            units[row] = scoring.weights[first + row] * vectors.unit if scoring.has_weights else vectors.unit
        for output in range(width):
            call_step(outputs.derive, address(outputs), thread, output * n_rows + first)
            _scale(hessians, vectors.bounds[output], units, count)
            _scale(gradients, vectors.bounds[width + output], units, count)
            sums = at(vectors.sums, thread * vectors.thread_sums + output)
            for row in range(count):
                of_leaf = at(sums, leaves[row] * 2 * width)
                of_leaf[0] += rounded(hessians[row])
                of_leaf[width] += rounded(gradients[row])


@inline
def _scale(derivatives: Pointer, bound: float, units: Pointer, count: int) -> None:
    for row in range(0, count, LANES):
        store(
            at(derivatives, row),
            bounded(load(at(derivatives, row), LANES), bound) * load(at(units, row), LANES),
        )
