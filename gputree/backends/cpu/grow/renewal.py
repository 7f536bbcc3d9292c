"""Each leaf's quantile of its rows' residuals. It equals that of `backends/renewal.py`.

On a small table that one would take nearly three times as long as the whole fit does with this.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.routing import Routing, route_rows
from gputree.backends.cpu.native.intrinsics import Pointer, address, at, copy_bytes
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Ints, Struct
from gputree.backends.cpu.native.team import is_cancelled, share
from gputree.core.hashing import draw, scale_below
from gputree.core.losses import Objective
from gputree.core.quantiles import deviation_unit, deviation_units, huber_step, quantile_rank
from gputree.core.types import KEY


class Renewal(Struct):
    routing: Routing  # which notes leaves
    # As in `Loss`.
    leaf_quantile: float
    huber_delta: float
    exact: Floats
    ends: Ints  # per node: where its rows end in the next
    # The rows' residuals and weights, leaf after leaf, and room to select from them.
    residuals: Floats
    weights: Ints
    spare_residuals: Floats
    spare_weights: Ints

    @classmethod
    def allocate(cls, routing: Routing, objective: Objective, n_nodes: int) -> Self:
        n_rows, loss = objective.n_rows, objective.loss
        routing.update(notes_leaves=True, leaves=np.empty(n_rows, np.int32))
        return cls.scratch(
            routing=routing,
            leaf_quantile=loss.leaf_quantile,
            huber_delta=loss.huber_delta,
            exact=objective.exact,
            ends=n_nodes + 1,
            **dict.fromkeys(["residuals", "weights"], n_rows),
            **dict.fromkeys(["spare_residuals", "spare_weights"], n_rows if loss.huber_delta else 0),
        )


@routine
def renew_steps(renewal: Renewal, n_nodes: int, unused: int) -> None:
    """Into the routing's `steps`. All rows count, also those out of the bag."""
    routing, growth, ends = renewal.routing, renewal.routing.growth, renewal.ends
    route_rows(routing, 0, 0)
    if is_cancelled(growth.crew):
        return
    for index in range(n_nodes + 1):
        ends[index] = 0
    for row in range(growth.table.n_rows):
        ends[routing.leaves[row] + 1] += 1
    for index in range(n_nodes):
        ends[index + 1] += ends[index]
    for row in range(growth.table.n_rows):
        place = ends[routing.leaves[row]]
        ends[routing.leaves[row]] = place + 1
        renewal.residuals[place] = renewal.exact[row] - routing.scores[row] + 0.0
        renewal.weights[place] = growth.table.weights[2 * row] if growth.weighted else 1
    crew = growth.crew if growth.table.n_rows > growth.piece_rows else growth.loner
    share(crew, address(_renew_step), address(renewal), n_nodes)


@routine
def _renew_step(renewal: Renewal, thread: int, index: int) -> None:
    first = renewal.ends[index - 1] if index else 0
    count, weight, delta = renewal.ends[index] - first, 0, renewal.huber_delta
    if not count:
        return
    residuals, weights = at(renewal.residuals, first), at(renewal.weights, first)
    for place in range(count):
        weight += weights[place]
    selected, selected_weights = residuals, weights
    if delta:
        selected, selected_weights = at(renewal.spare_residuals, first), at(renewal.spare_weights, first)
        copy_bytes(selected, residuals, 8 * count)
        copy_bytes(selected_weights, weights, 8 * count)
    step = _select(selected, selected_weights, count, quantile_rank(renewal.leaf_quantile, weight))
    if delta:
        unit, total = deviation_unit(float(weight)), 0
        for place in range(count):
            total += deviation_units(residuals[place] - step, delta, unit, weights[place])
        step = huber_step(step, total, float(weight), delta)
    renewal.routing.steps[index] = step


@inline
def _select(values: Pointer, weights: Pointer, count: int, rank: int) -> float:
    """The value at which the running weight reaches the rank. Quickselect, in loops without jumps."""
    while True:
        pivot = values[np.int64(scale_below(draw(KEY(count), KEY(0)), KEY(count)))]
        below = up_to = 0
        for place in range(count):
            below += weights[place] * (values[place] < pivot)
            up_to += weights[place] * (values[place] <= pivot)
        if below < rank <= up_to:
            return pivot
        side = 1.0 if rank > up_to else -1.0
        rank -= up_to if rank > up_to else 0
        n_kept = 0
        for place in range(count):
            value = values[place]
            values[n_kept], weights[n_kept] = value, weights[place]
            n_kept += side * value > side * pivot
        count = n_kept
