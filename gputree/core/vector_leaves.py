"""Vector leaves: a round grows one tree, and each of its leaves has an output for every score.

The tree splits on the loss's derivatives along one direction among the scores, so it needs no search of its
own. Each leaf then takes a Newton step for every output, from integer sums over all of its rows.
`kernels/vector_leaves.cu` holds the CUDA twin.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gputree.core.criteria import shrunk_sum
from gputree.core.hashing import draw, mix
from gputree.core.rounds import MAX_SCALE_EXPONENT, Schedule, scaled_min_weight, scaled_penalty
from gputree.core.targets import SUM_BITS
from gputree.core.types import KEY, Array

# A float of up to so many bits is rounded to an integer by one addition, in any processor's vectors.
MAX_DERIVATIVE_BITS = 50


class VectorLeaves(NamedTuple):
    """The fixed point of the leaves' sums, and their limits in it. They hold for a whole fit."""

    unit: float
    leaf_l2: float
    leaf_l1: float
    least_curvature: float


def vector_leaves_of(schedule: Schedule, n_rows: int, largest_derivative: float) -> VectorLeaves:
    """Given a bound on the weighted derivatives of any row."""
    bits = min(SUM_BITS - n_rows.bit_length(), MAX_DERIVATIVE_BITS)
    exponent = min(bits - math.frexp(largest_derivative)[1], MAX_SCALE_EXPONENT)
    return VectorLeaves(
        math.ldexp(1.0, exponent),
        scaled_penalty(schedule.l2, exponent),
        scaled_penalty(schedule.l1, exponent),
        float(max(scaled_min_weight(schedule.min_hessian, exponent), 1)),
    )


def drawn_direction(schedule: Schedule, tree: int, n_outputs: int) -> Array:
    """Coordinates from -1 to 1.

    With signs alone, a node of two classes would see no gradient in half the rounds. On 45,000 rows of
    Covertype, 200 rounds then reach a held-out loss of 0.433 in place of 0.405.
    """
    draws = draw(mix(schedule.bags(tree, 1).keys), np.arange(n_outputs, dtype=KEY))
    return (draws >> KEY(11)) * 2.0**-52 - 1.0


def newton_step(hessian: Any, gradient: Any, l2: float, l1: float, least_curvature: float) -> Any:
    """Of one output. The limits of the splits do not keep its sum of hessians away from 0."""
    return shrunk_sum(gradient, l1) / np.maximum(hessian + l2, least_curvature)
