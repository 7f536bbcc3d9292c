"""Labels, targets and weights as integers, whose sums do not depend on the order of addition."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gputree.core.bags import COPY_BITS
from gputree.core.hashing import sample_halvings
from gputree.core.records import CLASSES, DERIVATIVES, QUANTITY, Channels
from gputree.core.threads import map_spans
from gputree.core.types import LABEL, SUM, Array

# Magnitudes add up to under 2^61, which leaves room in an int64 for rounding every row up.
SUM_BITS = 61
# Whole weights that add up to more would leave a regression target under 29 bits.
MAX_WHOLE_WEIGHT_SUM = 2**32
# So many are counted one by one, which is quicker than `bincount` and releases the GIL.
FEW_CLASSES = 12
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

    @property
    def derived(self) -> bool:
        """Whether the back end derives each tree's weights and values from its running scores."""
        return self.channels.task == DERIVATIVES

    @property
    def has_exact(self) -> bool:
        return len(self.exact) > 0

    @property
    def per_tree(self) -> bool:
        return self.resampled or self.derived


def class_targets(
    labels: Array,
    n_classes: int,
    sample_weight: Array | None,
    resampled: bool = False,
    fine: bool = False,
    n_threads: int = 1,
) -> Targets:
    """`fine` gives even whole weights all the bits there are, so that they can be scaled later."""
    weights, exponent, whole = _fixed_weights(sample_weight, len(labels), resampled, fine, n_threads)
    channels = Channels(CLASSES, len(weights) > 0, n_classes)

    def sum_span(span: slice) -> Array:
        own, totals = labels[span], np.zeros(channels.width, SUM)
        if channels.weighted:
            np.add.at(totals, own, weights[span])
            totals[-1] = len(own)
        elif n_classes <= FEW_CLASSES:
            totals[:] = [np.count_nonzero(own == label) for label in range(n_classes)]
        else:
            totals[:] = np.bincount(own, minlength=n_classes)
        return totals

    totals = np.sum(map_spans(sum_span, len(labels), n_threads), axis=0)
    return Targets(
        channels, totals, labels, weights, np.empty(0, SUM), np.empty(0), whole, exponent, resampled=resampled
    )


def regression_targets(
    exact: Array, sample_weight: Array | None, resampled: bool = False, n_threads: int = 1
) -> Targets:
    n_rows = len(exact)
    weights, weight_exponent, whole = _fixed_weights(sample_weight, n_rows, resampled, False, n_threads)
    channels = Channels(QUANTITY, len(weights) > 0)
    # Scaling into [-1, 1] first keeps the differences of huge targets finite.
    largest = max(map_spans(lambda span: np.abs(exact[span]).max(), n_rows, n_threads))
    magnitude, step = int(np.frexp(largest)[1]), 1 << sample_halvings(n_rows)
    middle = _middle_value(_times_power_of_two(exact[::step], -magnitude), weights[::step])

    def centred(span: slice) -> Array:
        return _times_power_of_two(exact[span], -magnitude) - middle

    def bound_span(span: slice) -> int:
        if whole:
            return _magnitude_bound(centred(span), weights[span] if channels.weighted else None)
        return _magnitude_bound(centred(span) * weights[span])

    exponent = _exponent_to_fit(sum(map_spans(bound_span, n_rows, n_threads))) - COPY_BITS * resampled
    values = np.empty(n_rows, SUM)

    def fill_span(span: slice) -> tuple[int, int]:
        own_weights = weights[span] if channels.weighted else 1
        values[span] = weighted_units(_times_power_of_two(centred(span), exponent), own_weights, whole)
        return weights[span].sum(), values[span].sum()

    weight_sum, value_sum = np.sum(map_spans(fill_span, n_rows, n_threads), axis=0)
    return Targets(
        channels,
        np.array([weight_sum, value_sum, n_rows] if channels.weighted else [n_rows, value_sum], SUM),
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
    return Targets(Channels(DERIVATIVES, weighted), *arrays, False, weight_exponent, value_exponent)


def weighted_units(value: Any, weight: Any, whole_weights: bool) -> Any:
    """`value * weight` as an integer. A whole weight multiplies after rounding, so 3 equals three copies.

    Serves NumPy and Numba; `kernels/fixed_point.cuh` holds the CUDA twin.
    """
    if whole_weights:
        return np.int64(np.rint(value)) * weight
    return np.int64(np.rint(value * weight))


def _fixed_weights(
    sample_weight: Array | None, n_rows: int, resampled: bool, fine: bool, n_threads: int
) -> tuple[Array, int, bool]:
    """Positive weights as integers, the power of two that scaled them, and whether they were whole."""
    if not resampled and (sample_weight is None or (sample_weight == 1.0).all()):
        return np.empty(0, SUM), 0, True
    given = np.broadcast_to(1.0, n_rows) if sample_weight is None else sample_weight
    weights = np.empty(n_rows, SUM)

    def sum_if_whole(span: slice) -> float:
        if given[span].max() > MAX_WHOLE_WEIGHT_SUM:
            return np.inf
        weights[span] = given[span]
        return int(weights[span].sum()) if (weights[span] == given[span]).all() else np.inf

    if not fine and sum(map_spans(sum_if_whole, n_rows, n_threads)) <= MAX_WHOLE_WEIGHT_SUM:
        return weights, 0, True
    bound = sum(map_spans(lambda span: _magnitude_bound(given[span]), n_rows, n_threads))
    exponent = _exponent_to_fit(bound) - COPY_BITS * resampled

    def fill_span(span: slice) -> None:
        weights[span] = np.maximum(np.rint(_times_power_of_two(given[span], exponent)), 1)

    map_spans(fill_span, n_rows, n_threads)
    return weights, exponent, False


def _times_power_of_two(values: Array, exponent: int) -> Array:
    """A product rounds as `ldexp` does and is ten times quicker, but its factor must be a float."""
    return values * 2.0**exponent if abs(exponent) < 1000 else np.ldexp(values, exponent)


def _middle_value(values: Array, weights: Array) -> float:
    """The weighted median. Centring on it keeps the sum of magnitudes small."""
    if not len(weights):
        middle = (len(values) - 1) // 2
        return np.partition(values, middle)[middle]
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    return values[order[np.searchsorted(running, (running[-1] + 1) // 2)]]


def _magnitude_bound(values: Array, copies: Array | None = None) -> int:
    """At most twice the sum of the values' magnitudes, in units of 2^LOWEST_EXPONENT.

    It comes from counts of binary exponents, since a float sum depends on order.
    """
    mantissas, exponents = np.frexp(values)
    is_zero = mantissas == 0.0
    counts = np.bincount(np.subtract(exponents, LOWEST_EXPONENT, dtype=np.intp), copies, 1 - LOWEST_EXPONENT)
    counts[-LOWEST_EXPONENT] -= np.count_nonzero(is_zero) if copies is None else copies[is_zero].sum()
    return sum(int(counts[shift]) << shift for shift in np.flatnonzero(counts).tolist())


def _exponent_to_fit(magnitude_bound: int) -> int:
    """The power of two that brings the sum of the magnitudes to between 2^59 and 2^61."""
    return SUM_BITS - magnitude_bound.bit_length() - LOWEST_EXPONENT if magnitude_bound else 0
