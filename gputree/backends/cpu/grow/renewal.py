"""A leaf's quantile of residuals, selected from its row list. It equals that of `backends/renewal.py`."""

import numpy as np

from gputree.backends.cpu.grow.state import Node, Sample
from gputree.backends.cpu.native.intrinsics import Pointer, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Ints, Struct
from gputree.core.hashing import draw, scale_below
from gputree.core.quantiles import deviation_unit, deviation_units, huber_step, quantile_rank
from gputree.core.types import KEY


class Renewal(Struct):
    # As in `Loss`.
    leaf_quantile: float
    huber_delta: float
    is_weighted: bool
    # For each row of the table.
    exact: Floats
    scores: Floats
    # Room for as many, of which each leaf claims its part.
    residuals: Floats
    weights: Ints


@routine
def renewed_step(renewal: Renewal, sample: Sample, node: Node, weight: int, room: int) -> float:
    residuals, weights = at(renewal.residuals, room), at(renewal.weights, room)
    _list_residuals(renewal, sample, node, residuals, weights)
    centre = _select(residuals, weights, node.count, quantile_rank(renewal.leaf_quantile, weight))
    if not renewal.huber_delta:
        return centre
    _list_residuals(renewal, sample, node, residuals, weights)
    unit, total = deviation_unit(float(weight)), 0
    for place in range(node.count):
        total += deviation_units(residuals[place] - centre, renewal.huber_delta, unit, weights[place])
    return huber_step(centre, total, float(weight), renewal.huber_delta)


@routine
def _list_residuals(renewal: Renewal, sample: Sample, node: Node, residuals: Floats, weights: Ints) -> None:
    rows = at(sample.rows, node.start)
    for place in range(node.count):
        row = sample.table_rows[rows[place]] if sample.is_compact else rows[place]
        residuals[place] = renewal.exact[row] - renewal.scores[row] + 0.0
        weights[place] = sample.weights[2 * np.int64(rows[place])] if renewal.is_weighted else 1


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
