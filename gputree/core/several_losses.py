"""Several targets, labels or quantiles: a loss for each output, all of one kind, with vector leaves.

Each output's derivatives depend on its own score alone. `kernels/vector_leaves.cu` holds the CUDA twin.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gputree.core.criteria import sum_in_order
from gputree.core.links import LOGISTIC, SOFTMAX, SORTED, linked
from gputree.core.losses import Loss
from gputree.core.types import Array

# A leaf's sums clip a derivative at so many times the largest of the first round.
HEADROOM = 16.0
# Targets whose spreads differ by more are not scaled alike, since their losses would overflow.
MAX_SPREAD_RATIO = 2.0**200
MAX_BOUND_EXPONENT = 1000


class Spread(NamedTuple):
    """How one target's rows lie about its first score."""

    gradient: float  # the standard deviation
    hessian: float  # the mean
    root_of_loss: float  # of the part of the mean loss that a model could remove
    bound: float  # on any of its derivatives


class SeveralLosses(Loss):
    """Without `spreads` the outputs count alike, as labels and the quantiles of one target do."""

    def __init__(self, members: list[Loss], spreads: list[Spread] | None = None) -> None:
        self._members, first = members, members[0]
        for name in ("name", "setting", "max_step", "has_unit_hessians", "hessian_power", "leaf_quantile"):
            setattr(self, name, getattr(first, name))
        self.huber_delta, self.largest_derivative = first.huber_delta, 1.0  # over its bound
        is_sorted = first.leaf_quantile != members[-1].leaf_quantile
        self.link = SORTED if is_sorted else LOGISTIC if first.link == SOFTMAX else first.link
        self.settings: Any = np.array([member.setting for member in members])
        # They give a drawn direction a length of about 1, at which unit hessians can count as 1 along it.
        self.scales = np.full(len(members), math.sqrt(3 / len(members)))
        self.factors = np.full(len(members), 1 / len(members))  # of the outputs' losses in a row's
        self.bounds = np.ones((2, len(members)))  # powers of two, for the hessians and the gradients
        if spreads:
            self._scale_alike(Spread(*np.array(spreads).T))

    @property
    def members(self) -> list[Loss]:
        return self._members

    @property
    def formulas(self) -> type[Loss]:
        return type(self._members[0])

    def values(self, scores: Array, y: Array, magnitude: int) -> Array:
        each = self.formulas.value(scores, y.reshape(len(y), -1), self.settings, magnitude)
        return sum_in_order(each * self.factors)

    def value_exponent(self, magnitude: int) -> int:
        return self._members[0].value_exponent(magnitude)

    def adjusted_direction(self, drawn: Array) -> Array:
        return drawn * self.scales

    def differentiate_along(self, direction: Array, scores: Array, y: Array) -> tuple[Any, Array]:
        hessians, gradients = self.differentiate(scores, y)
        along = 1.0 if self.has_unit_hessians else sum_in_order(hessians * (direction * direction))
        return along, sum_in_order(gradients * direction)

    def differentiate(self, scores: Array, y: Array) -> tuple[Array, ...]:
        """The hessians and the negative gradients. They and the scores have the shape (rows, outputs)."""
        predictions = scores if self.link == SORTED else linked(self.link, scores)
        both = self.formulas.derivatives(scores, predictions, y.reshape(len(y), -1), self.settings)
        return np.broadcast_arrays(*both)

    def _scale_alike(self, spreads: Any) -> None:
        """Losses get the unit of the widest target, and the hessian in a direction that of the lowest."""
        widening = _widening(spreads.root_of_loss)
        self.factors = self.factors * (widening * widening)
        if (varies := spreads.gradient > 0).any():
            scales = _widening(spreads.gradient) * varies
            hessian = sum_in_order(scales * scales * spreads.hessian) / np.count_nonzero(varies)
            self.scales = self.scales * scales * math.sqrt(spreads.hessian[varies].min() / hessian)
        exponents = np.frexp(spreads.bound)[1].clip(-MAX_BOUND_EXPONENT, MAX_BOUND_EXPONENT)
        self.bounds[int(self.has_unit_hessians) :] = np.ldexp(HEADROOM, exponents)


def bounded(derivative: Any, bound: Any) -> Any:
    """What a leaf sums, from -1 to 1. It serves NumPy and Numba."""
    return np.minimum(np.maximum(derivative * (1.0 / bound), -1.0), 1.0)


def spread_of(loss: Loss, scores: Any, y: Array, weights: Array | None) -> Spread:
    """Given the first scores, of each row or of all."""
    shares = None if weights is None else weights / weights.max()
    total = len(y) if shares is None else sum_in_order(shares)

    def mean(values: Any) -> float:
        if not np.ndim(values):
            return float(values)
        return float(sum_in_order(values if shares is None else values * shares) / total)

    with np.errstate(over="ignore", invalid="ignore"):  # the first round tells
        hessians, gradients = loss.derivatives(scores, linked(loss.link, scores), y, loss.setting)
        lowest, highest, hessian = gradients.min(), gradients.max(), mean(hessians)
        largest = max(-lowest, highest)
        bound = largest if loss.has_unit_hessians else max(largest, np.max(hessians))
        if loss.leaf_quantile and not loss.huber_delta:  # its gradients have no unit, and it has no curvature
            return Spread(1.0, 1.0, math.sqrt(mean(loss.value(scores, y, loss.setting, 0))), bound)
        if lowest == highest:
            return Spread(0.0, hessian, 0.0, bound)
        scaled = gradients / largest
        deviation = largest * math.sqrt(mean(np.square(scaled - mean(scaled))))
        return Spread(deviation, hessian, deviation / math.sqrt(hessian), bound)


def _widening(spreads: Array) -> Array:
    """The factors that give each the largest spread. One that has none keeps its size."""
    with np.errstate(all="ignore"):
        return np.where(spreads > 0, np.minimum(spreads.max() / spreads, MAX_SPREAD_RATIO), 1.0)
