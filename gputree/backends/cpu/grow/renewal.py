"""Each leaf's quantile of its rows' residuals, for each output. It equals that of `backends/renewal.py`.

On a small table that one would take nearly three times as long as the whole fit does with this.
"""

from typing import Any, Self

import numpy as np

from gputree.backends.cpu.grow.state import Growth
from gputree.backends.cpu.native.intrinsics import Pointer, address, at, copy_bytes
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Int32s, Ints, Struct
from gputree.backends.cpu.native.team import is_cancelled, share
from gputree.core.hashing import draw, scale_below
from gputree.core.losses import Objective
from gputree.core.quantiles import deviation_unit, deviation_units, huber_step, quantile_rank
from gputree.core.types import KEY

TASK_ROWS = 8192
MAX_PIVOT_DRAWS = 16


class Renewal(Struct):
    growth: Growth
    n_outputs: int
    # For each output, as in `Loss`.
    leaf_quantiles: Floats
    huber_deltas: Floats
    targets: Floats
    target_step: int  # from an output's to the next one's
    scores: Floats  # (outputs, rows)
    leaves: Int32s  # per row
    steps: Floats  # (nodes, outputs): what is found
    # The rows, leaf after leaf.
    ends: Ints  # per node: where its rows end
    places: Int32s  # per row
    weights: Ints
    # (outputs, rows) in that order, and room to select from them.
    residuals: Floats
    spare_residuals: Floats
    spare_weights: Ints

    @classmethod
    def allocate(cls, growth: Growth, objective: Objective, n_nodes: int, **arrays: Any) -> Self:
        """Given the scores, the leaves and the steps."""
        n_rows, losses = objective.n_rows, objective.loss.members
        return cls.scratch(
            growth=growth,
            n_outputs=len(losses),
            leaf_quantiles=np.array([own.leaf_quantile for own in losses]),
            huber_deltas=np.array([own.huber_delta for own in losses]),
            targets=np.ascontiguousarray(objective.exact.T),
            target_step=n_rows if objective.exact.ndim > 1 else 0,
            ends=n_nodes + 1,
            places=n_rows,
            weights=n_rows * objective.has_hessians,
            residuals=n_rows * len(losses),
            spare_residuals=n_rows * len(losses) * bool(objective.loss.huber_delta),
            spare_weights=n_rows * len(losses) * objective.has_hessians,
            **arrays,
        )


@routine
def renew_steps(renewal: Renewal, n_nodes: int, unused: int) -> None:
    """Once the rows' leaves are noted. All rows count, also those out of the bag."""
    growth, ends, n_rows = renewal.growth, renewal.ends, renewal.growth.table.n_rows
    if is_cancelled(growth.crew):
        return
    for index in range(n_nodes + 1):
        ends[index] = 0
    for row in range(n_rows):
        ends[renewal.leaves[row] + 1] += 1
    for index in range(n_nodes):
        ends[index + 1] += ends[index]
    for row in range(n_rows):
        renewal.places[row] = place = ends[renewal.leaves[row]]
        ends[renewal.leaves[row]] = place + 1
    for row in range(n_rows if growth.weighted else 0):
        renewal.weights[renewal.places[row]] = growth.table.weights[2 * row]
    crew = growth.crew if n_rows * renewal.n_outputs > growth.piece_rows else growth.loner
    if share(crew, address(_residual_step), address(renewal), renewal.n_outputs * -(-n_rows // TASK_ROWS)):
        share(crew, address(_renew_step), address(renewal), renewal.n_outputs * n_nodes)


@routine
def _residual_step(renewal: Renewal, thread: int, task: int) -> None:
    n_rows = renewal.growth.table.n_rows
    output, first = task % renewal.n_outputs, task // renewal.n_outputs * TASK_ROWS
    targets, scores = at(renewal.targets, output * renewal.target_step), at(renewal.scores, output * n_rows)
    residuals = at(renewal.residuals, output * n_rows)
    for row in range(first, min(first + TASK_ROWS, n_rows)):
        residuals[renewal.places[row]] = targets[row] - scores[row] + 0.0


@routine
def _renew_step(renewal: Renewal, thread: int, task: int) -> None:
    node, output, is_weighted = task // renewal.n_outputs, task % renewal.n_outputs, renewal.growth.weighted
    first = renewal.ends[node - 1] if node else 0
    count, delta = renewal.ends[node] - first, renewal.huber_deltas[output]
    if not count:
        return
    start = output * renewal.growth.table.n_rows + first
    residuals, weights = at(renewal.residuals, start), at(renewal.weights, first)
    selected, selected_weights, weight = (
        residuals,
        at(renewal.spare_weights, start),
        0 if is_weighted else count,
    )
    for place in range(count if is_weighted else 0):
        selected_weights[place] = weights[place]
        weight += weights[place]
    if delta:
        selected = at(renewal.spare_residuals, start)
        copy_bytes(selected, residuals, 8 * count)
    rank = quantile_rank(renewal.leaf_quantiles[output], weight)
    if is_weighted:
        step = _select(selected, selected_weights, True, count, weight, rank)
    else:
        step = _select(selected, selected_weights, False, count, weight, rank)
    if delta:
        unit, total = deviation_unit(float(weight)), 0
        for place in range(count):
            total += deviation_units(
                residuals[place] - step, delta, unit, weights[place] if is_weighted else 1
            )
        step = huber_step(step, total, float(weight), delta)
    renewal.steps[task] = step


@inline
def _select(
    values: Pointer, weights: Pointer, is_weighted: bool, count: int, weight: int, rank: int
) -> float:
    """The value at which the running weight reaches the rank. Quickselect, in loops without jumps."""
    while True:
        pivot = _pivot(values, count, rank / weight)
        below = up_to = 0
        for place in range(count):
            own = weights[place] if is_weighted else 1
            below += own * (values[place] < pivot)
            up_to += own * (values[place] <= pivot)
        if below < rank <= up_to:
            return pivot
        side = 1.0 if rank > up_to else -1.0
        rank, weight = (rank - up_to, weight - up_to) if rank > up_to else (rank, below)
        n_kept = 0
        for place in range(count):
            values[n_kept] = value = values[place]
            if is_weighted:
                weights[n_kept] = weights[place]
            n_kept += side * value > side * pivot
        count = n_kept


@inline
def _pivot(values: Pointer, count: int, share: float) -> float:
    """For a rank near one end, the outermost of a few draws, which mostly leaves little but that end."""
    side, pivot = 1.0 if share > 0.5 else -1.0, -np.inf
    for number in range(int(min(0.5 / (min(share, 1.0 - share) + 1.0 / count) + 1.0, MAX_PIVOT_DRAWS))):
        pivot = max(pivot, side * values[np.int64(scale_below(draw(KEY(count), KEY(number)), KEY(count)))])
    return side * pivot
