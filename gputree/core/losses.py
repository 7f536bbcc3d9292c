"""How summed scores become predictions, and what boosting derives from them.

As in `criteria`, the formulas serve NumPy and Numba, and their CUDA twin, `kernels/losses.cuh`, gives
the same bits. Each loss is the deviance that belongs to its link, so its negative gradient is the
target less the prediction.
"""

from typing import Any, NamedTuple

import numpy as np

from gputree.core.criteria import sum_in_order
from gputree.core.types import Array

# Links. A forest averages; the others belong to squared error, Poisson deviance and log loss.
AVERAGE, IDENTITY, EXPONENTIAL, SOFTMAX = range(4)

LOG2_E = 1.4426950408889634
# ln 2 in two parts, of which the first times a small whole number is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
EXP_SERIES_TERMS = 13  # the next term is under 2^-57
MAX_EXP_ARGUMENT = 700.0

# Statistics of the binary exponents of some numbers, as floats store them. Zeros are left out.
LARGEST_EXPONENT, EXPONENT_SUM, N_EXPONENTS, EXPONENT_STATISTICS = range(4)


def pooled_statistics(parts: list[Array]) -> Array:
    is_maximum = np.arange(EXPONENT_STATISTICS) == LARGEST_EXPONENT
    return np.where(is_maximum, np.max(parts, axis=0), np.sum(parts, axis=0))


class Objective(NamedTuple):
    """Arrays that the task does not use are empty.

    Two classes need one tree per round, for the second: the first one's score stays 0.
    """

    link: int
    labels: Array
    exact: Array
    weights: Array  # float64
    baseline: Array  # where each tree of a round starts its scores


def power_of_two(whole_number: Any) -> Any:
    return np.ldexp(1.0, np.int32(whole_number))


def exp(value: Any) -> Any:
    """By the Taylor series: libraries differ in the last bit."""
    value = np.minimum(np.maximum(value, -MAX_EXP_ARGUMENT), MAX_EXP_ARGUMENT)
    doublings = np.rint(value * LOG2_E)
    rest = (value - doublings * LN2_HIGH) - doublings * LN2_LOW
    series = 1.0
    for term in range(EXP_SERIES_TERMS, 0, -1):
        series = 1.0 + series * (rest * (1.0 / term))
    return series * power_of_two(doublings)


def logistic(score: Any) -> Any:
    return 1.0 / (1.0 + exp(-score))


def curvature(link: int, prediction: Any) -> Any:
    """The loss's second derivative by the score."""
    if link == SOFTMAX:
        return prediction * (1.0 - prediction)
    return prediction if link == EXPONENTIAL else 1.0


def linked(link: int, scores: Array) -> Array:
    """Predictions from scores of the shape (rows, columns)."""
    if link == SOFTMAX:
        odds = exp(scores - scores.max(axis=1, keepdims=True))
        return odds / sum_in_order(odds)[:, None]
    return exp(scores) if link == EXPONENTIAL else scores
