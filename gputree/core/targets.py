"""Labels, targets and weights as integers, whose sums do not depend on the order of addition."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gputree.core.bags import COPY_BITS
from gputree.core.hashing import sample_halvings
from gputree.core.records import Channels
from gputree.core.types import LABEL, SUM, Array

# Magnitudes add up to under 2^61, which leaves room in an int64 for rounding every row up.
SUM_BITS = 61
# Whole weights that add up to more would leave a regression target under 29 bits.
MAX_WHOLE_WEIGHT_SUM = 2**32
LOWEST_EXPONENT = -1073  # of the smallest float, as `frexp` gives it
N_EXPONENT_SUMS = 1024 - LOWEST_EXPONENT + 1  # one for each exponent that a float can have


@dataclass(frozen=True)
class Targets:
    """What each row adds to a histogram. Arrays that the task does not use are empty.

    Those with an element for each row lie where `y` does, which may be on a device.
    """

    channels: Channels
    totals: Array  # the root's
    labels: Array
    weights: Array  # the given weights times 2^weight_exponent
    values: Array  # the centred target times the weight above, times 2^value_exponent
    exact: Array  # the target as given, float64
    whole_weights: bool
    weight_exponent: int
    value_exponent: int = 0
    centre: float = 0.0
    resampled: bool = False  # each tree multiplies the weights and values by its own copies of the rows
    derived: bool = False  # the back end derives each tree's weights and values from its running scores

    @property
    def has_exact(self) -> bool:
        return len(self.exact) > 0

    @property
    def per_tree(self) -> bool:
        return self.resampled or self.derived


def class_targets(
    labels: Array, n_classes: int, sample_weight: Array | None, resampled: bool = False, fine: bool = False
) -> Targets:
    """`fine` gives even whole weights all the bits there are, so that they can be scaled later."""
    weights, exponent, whole = _fixed_weights(sample_weight, len(labels), resampled, fine)
    channels = Channels(n_classes, weighted=len(weights) > 0)
    totals = np.zeros(channels.width, SUM)
    if channels.width == n_classes == 2:  # far quicker
        totals[:] = len(labels) - (n_second := np.count_nonzero(labels)), n_second
    else:
        np.add.at(totals, labels, weights if channels.weighted else 1)
    if channels.weighted:
        totals[-1] = len(labels)
    return Targets(
        channels, totals, labels, weights, np.empty(0, SUM), np.empty(0), whole, exponent, resampled=resampled
    )


def regression_targets(exact: Array, sample_weight: Array | None, resampled: bool = False) -> Targets:
    weights, weight_exponent, whole = _fixed_weights(sample_weight, len(exact), resampled, fine=False)
    channels = Channels(0, weighted=len(weights) > 0)
    # Scaling into [-1, 1] first keeps the differences of huge targets finite.
    magnitude = int(np.frexp(max(-exact.min(), exact.max()))[1])
    centred = _times_power_of_two(exact, -magnitude)
    middle = _middle_value(centred, weights)
    centred -= middle
    if whole:
        exponent = _exponent_to_fit(centred, weights if channels.weighted else None)
    else:
        exponent = _exponent_to_fit(centred * weights)
    exponent -= COPY_BITS * resampled
    values = weighted_units(_times_power_of_two(centred, exponent), weights if len(weights) else 1, whole)
    totals = [weights.sum(), values.sum(), len(exact)] if channels.weighted else [len(exact), values.sum()]
    return Targets(
        channels,
        np.array(totals, SUM),
        np.empty(0, LABEL),
        weights,
        values,
        exact,
        whole,
        weight_exponent,
        exponent - magnitude,
        float(np.ldexp(middle, magnitude)),
        resampled,
    )


def derived_targets(weighted: bool, weight_exponent: int = 0, value_exponent: int = 0) -> Targets:
    """Hessians and negative gradients, which only the back end holds."""
    none = np.empty(0, SUM)
    arrays = none, np.empty(0, LABEL), none, none, np.empty(0)
    return Targets(Channels(0, weighted), *arrays, False, weight_exponent, value_exponent, derived=True)


def weighted_units(value: Any, weight: Any, whole_weights: bool) -> Any:
    """`value * weight` as an integer. A whole weight multiplies after rounding, so 3 equals three copies.

    Serves NumPy and Numba; `kernels/fixed_point.cuh` holds the CUDA twin.
    """
    if whole_weights:
        return np.int64(np.rint(value)) * weight
    return np.int64(np.rint(value * weight))


def _fixed_weights(
    sample_weight: Array | None, n_rows: int, resampled: bool, fine: bool
) -> tuple[Array, int, bool]:
    """Positive weights as integers, the power of two that scaled them, and whether they were whole."""
    if not resampled and (sample_weight is None or (sample_weight == 1.0).all()):
        return np.empty(0, SUM), 0, True
    if sample_weight is None:
        sample_weight = np.ones(n_rows)
    if not fine and sample_weight.max() <= MAX_WHOLE_WEIGHT_SUM:
        weights = sample_weight.astype(SUM)
        if (weights == sample_weight).all() and weights.sum() <= MAX_WHOLE_WEIGHT_SUM:
            return weights, 0, True
    exponent = _exponent_to_fit(sample_weight) - COPY_BITS * resampled
    return np.maximum(np.rint(_times_power_of_two(sample_weight, exponent)).astype(SUM), 1), exponent, False


def _times_power_of_two(values: Array, exponent: int) -> Array:
    """A product rounds as `ldexp` does and is ten times quicker, but its factor must be a float."""
    return values * 2.0**exponent if abs(exponent) < 1000 else np.ldexp(values, exponent)


def _middle_value(values: Array, weights: Array) -> float:
    """The weighted median of evenly spaced rows. Centring on it keeps the sum of magnitudes small."""
    step = 1 << sample_halvings(len(values))
    values = values[::step]
    if not len(weights):
        middle = (len(values) - 1) // 2
        return np.partition(values, middle)[middle]
    order = np.argsort(values)
    running = np.cumsum(weights[::step][order])
    return values[order[np.searchsorted(running, (running[-1] + 1) // 2)]]


def _exponent_to_fit(values: Array, copies: Array | None = None) -> int:
    """The power of two that brings the sum of the values' magnitudes to between 2^59 and 2^61.

    The sum is bounded through counts of binary exponents, since a float sum depends on order.
    """
    mantissas, exponents = np.frexp(values)
    if (is_zero := mantissas == 0.0).all():
        return 0
    counts = np.bincount(np.subtract(exponents, LOWEST_EXPONENT, dtype=np.intp), copies, 1 - LOWEST_EXPONENT)
    counts[-LOWEST_EXPONENT] -= np.count_nonzero(is_zero) if copies is None else copies[is_zero].sum()
    bound = sum(int(counts[shift]) << shift for shift in np.flatnonzero(counts).tolist())
    return SUM_BITS - bound.bit_length() - LOWEST_EXPONENT
