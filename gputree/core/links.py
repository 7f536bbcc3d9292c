"""Links: how a model's summed scores become predictions. A fitted model keeps its link, not its loss.

As in `criteria`, the formulas serve NumPy and Numba, and their CUDA twin, `kernels/links.cuh`, gives
the same bits.
"""

from typing import Any

import numpy as np

from gputree.core.criteria import sum_in_order
from gputree.core.types import Array

# A forest averages. The others are those of boosting. Several labels each have their own log odds, and
# sorting keeps several quantiles from crossing.
AVERAGE, IDENTITY, EXPONENTIAL, SOFTMAX, LOGISTIC, SORTED, N_LINKS = range(7)

LOG2_E = 1.4426950408889634
# ln 2 in two parts, of which the first times a small whole number is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
EXP_SERIES_TERMS = 13  # the next term is under 2^-57
MAX_EXP_ARGUMENT = 700.0


def power_of_two(whole_number: Any) -> Any:
    return np.ldexp(1.0, np.int32(whole_number))


def exp(value: Any) -> Any:
    """By the Taylor series: libraries differ in the last bit."""
    value = np.minimum(np.maximum(value, -MAX_EXP_ARGUMENT), MAX_EXP_ARGUMENT)
    doublings = np.rint(value * LOG2_E)
    rest = (value - doublings * LN2_HIGH) - doublings * LN2_LOW
    series = 1.0 + 0.0 * rest  # which may be a vector
    for term in range(EXP_SERIES_TERMS, 0, -1):
        series = 1.0 + series * (rest * (1.0 / term))
    return series * power_of_two(doublings)


def logistic(score: Any) -> Any:
    return 1.0 / (1.0 + exp(-score))


def linked(link: int, scores: Array) -> Array:
    """Predictions from scores of the shape (rows, columns)."""
    if link == SOFTMAX:
        odds = exp(scores - scores.max(axis=1, keepdims=True))
        return odds / sum_in_order(odds)[:, None]
    if link == SORTED:
        return np.sort(scores, axis=1, kind="stable")
    if link == LOGISTIC:
        return logistic(scores)
    return exp(scores) if link == EXPONENTIAL else scores


def winners(link: int, predictions: Array) -> Array:
    """Each row's highest column or, for each of several labels, 1 if it is likelier than not."""
    return (predictions > 0.5).view(np.uint8) if link == LOGISTIC else predictions.argmax(axis=1)
