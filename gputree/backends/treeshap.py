"""Path-dependent TreeSHAP (Lundberg, Erion and Lee, 2018) as an integral: what all back ends share.

The players are the user's features, so the statistics of a feature of many levels are one. For each player j
on a leaf's path, let `one_j` be 1 if the row follows all its splits there, and `zero_j` the share of the
training data that does. With

    factor_j = one_j t + zero_j (1 - t)        ratio_j = (one_j - zero_j) / factor_j

the leaf gives player i the integral from 0 to 1 of `value * (the product of all factors) * ratio_i`, and the
pair of i and j half that of `value * (the product of all factors) * ratio_i * ratio_j`.

Those are polynomials, so Gauss-Legendre points give them exactly, and all factors are positive, so deep trees
lose no digits. One walk carries the product down and the leaves' sums up. An edge earns the sums below it
times the change that it makes to its player's ratio. What a split's edges earn, times the ratio of another
player above it, goes to that pair. So all pairs take one walk too.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from gputree.core.types import Array
from gputree.model.additive import Additive
from gputree.model.tree import Tree


class Factors(NamedTuple):
    """Of an edge at a point, for a row that has followed its player so far, and now follows it or leaves."""

    if_followed: float  # on the product
    if_left: float
    credit_if_followed: float  # on the sums below
    credit_if_left: float
    half_ratio_if_followed: float
    half_ratio_if_left: float  # also for a row that had left before


def factors_of(old_zero: float, share: float, t: float, point_weight: float) -> Factors:
    """`old_zero` is the player's `zero` above the edge, and `share` the edge's own part of the weight."""
    zero = old_zero * share
    rest = 1.0 - t
    old = t + old_zero * rest
    followed = t + zero * rest
    old_ratio, ratio_if_followed, ratio_if_left = (1.0 - old_zero) / old, (1.0 - zero) / followed, -1.0 / rest
    return Factors(
        followed / old,
        zero * rest / old,
        point_weight * (ratio_if_followed - old_ratio),
        point_weight * (ratio_if_left - old_ratio),
        0.5 * ratio_if_followed,
        0.5 * ratio_if_left,
    )


def values_shape(model: Additive, n_rows: int, has_pairs: bool) -> tuple[int, ...]:
    """Rows, features once or twice, and the scores that trees add to."""
    return n_rows, *[len(model.schema.features)] * (1 + has_pairs), model.n_learned_scores


def learned_column(model: Additive, column: int) -> int:
    """The place of one of the model's scores among those that trees add to."""
    return column - (len(model.baseline) - model.n_learned_scores)


def quadrature_for(tree: Tree) -> tuple[Array, Array]:
    """Points between 0 and 1 and their weights. Each serves two of the players that a path can have."""
    most_players = min(tree.max_depth, len(np.unique(tree.feature)) - 1)
    return _gauss_legendre(max((most_players + 1) // 2, 1))


@cache
def _gauss_legendre(n_points: int) -> tuple[Array, Array]:
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return (points + 1) / 2, weights / 2
