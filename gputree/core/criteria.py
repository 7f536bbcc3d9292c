"""How a split scores.

The functions take float64 arrays under NumPy and float64 scalars under Numba. They use only
+ - * / in a fixed order, so their CUDA twin, `kernels/criteria.cuh`, gives the same bits.

A gain is the fall in impurity times the node's weight. Class terms are added in class order, and
an absent class's term is exactly zero, so a back end may skip it. A split into several branches
scores the sum of the two-way splits that peel its branches off one by one, added in branch order.
"""

from functools import cache, reduce
from typing import Any

import numpy as np

from gputree.core.types import Array

# Each gives a split a score and a tie score. The first three have no tie score.
GINI, ENTROPY, SQUARED_ERROR = range(3)
GAIN_RATIO = 3  # the entropy gain, and the entropy of the branch sizes
MISCLASSIFICATION = 4  # the fall in the weight of errors, and the Gini gain
KOLMOGOROV_SMIRNOV = 5  # the spread of the classes' shares on the left, and the Gini gain

SQRT_HALF = 0.7071067811865476
TWO_LOG2_E = 2.8853900817779268
LOG_SERIES_TERMS = 11  # the next term is under 2^-60
XLOG2X_TABLE_SIZE = 1 << 16
SHORT_AXIS = 8


def mantissa_and_exponent(value: Any) -> Any:
    return np.frexp(value)


def log2(value: Any) -> Any:
    """The logarithm of a positive number, by the atanh series: libraries differ in the last bit."""
    mantissa, exponent = mantissa_and_exponent(value)
    low = (mantissa < SQRT_HALF) * 1.0
    mantissa = mantissa + mantissa * low
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = 0.0 * square  # which may be a vector
    for term in range(LOG_SERIES_TERMS - 1, -1, -1):
        series = series * square + 1.0 / (2 * term + 1)
    return (exponent - low) + TWO_LOG2_E * (ratio * series)


def xlog2x(whole_number: Any) -> Any:
    return whole_number * log2(np.maximum(whole_number, 1.0))


@cache
def xlog2x_table() -> Array:
    return xlog2x(np.arange(XLOG2X_TABLE_SIZE, dtype=np.float64))


def gini_term(left: Any, right: Any, left_weight: Any, right_weight: Any) -> Any:
    """One class's part. This form is exactly zero when both children hold the same share of it."""
    imbalance = left * right_weight - right * left_weight
    return imbalance * imbalance


def gini_gain(terms: Any, left_weight: Any, right_weight: Any) -> Any:
    return terms / ((left_weight * right_weight) * (left_weight + right_weight))


def entropy_term(left_xlog2x: Any, right_xlog2x: Any, total_xlog2x: Any) -> Any:
    return (left_xlog2x + right_xlog2x) - total_xlog2x


def entropy_gain(class_terms: Any, weight_term: Any) -> Any:
    """`weight_term` is `entropy_term` of the children's and the node's weights."""
    return np.maximum(class_terms - weight_term, 0.0)


def squared_error_gain(left_sum: Any, right_sum: Any, left_weight: Any, right_weight: Any) -> Any:
    step = left_sum / left_weight - right_sum / right_weight
    return (left_weight * right_weight) / (left_weight + right_weight) * (step * step)


def penalised_gain(score: Any, value: Any, weight: Any, l2: Any) -> Any:
    """A score compares the children with a parent that bears both their penalties. The real one bears one."""
    return score - value / (weight + l2) * (value / (weight + 2 * l2)) * l2


def shrunk_sum(value: Any, l1: Any) -> Any:
    """The L1 penalty moves a sum of gradients towards zero, and no further."""
    return np.maximum(value - l1, 0.0) + np.minimum(value + l1, 0.0)


def lasso_score(value: Any, weight: Any, l1: Any) -> Any:
    """A leaf's worth under the L1 penalty. A split scores its children's, and gains that less its own."""
    shrunk = shrunk_sum(value, l1)
    return shrunk * shrunk / weight


def leaning(left: Any, right: Any, total: Any) -> Any:
    """A class's share on the left, less a half. Swapping the sides changes only its sign."""
    return 0.5 * ((left - right) / total)


def gain_ratio(gain: Any, branch_entropy: Any) -> Any:
    # Two rows already give an entropy of 2; less can only be rounding.
    return gain / np.maximum(branch_entropy, 1.0)


def sum_in_order(terms: Array) -> Array:
    """Add along the last axis from first to last; `np.sum` regroups."""
    if terms.shape[-1] <= SHORT_AXIS:  # along which `cumsum` spends its time on starting again
        return reduce(np.add, np.moveaxis(terms, -1, 0))
    return np.cumsum(terms, axis=-1)[..., -1]


def class_impurity(shares: Array, criterion: int) -> Array:
    """The impurity of each row of class shares."""
    if criterion in (GINI, KOLMOGOROV_SMIRNOV):
        return sum_in_order(shares * (1.0 - shares))
    if criterion == MISCLASSIFICATION:
        return 1.0 - shares.max(axis=-1)
    return 0.0 - sum_in_order(shares * log2(np.where(shares > 0.0, shares, 1.0)))
