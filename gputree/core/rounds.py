"""A round of boosting: its settings, and the fixed-point scale of its derivatives.

The formulas of the scale serve Python and Numba. `kernels/boosting.cu` holds their CUDA twin.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gputree.core.bags import NO_GROUPS, Bags
from gputree.core.hashing import child_keys
from gputree.core.targets import SUM_BITS
from gputree.core.types import Array

# A typical row's derivatives get this many bits. A GPU then rarely has to add to a sum's high word.
TYPICAL_BITS = 24
MAX_PENALTY = 2.0**200
# A float that stores the exponent e is under 2^(e - FLOAT_BIAS).
FLOAT_BIAS, INFINITE_EXPONENT = 1022, 2047
MAX_SCALE_EXPONENT = 1000

# Statistics of the binary exponents of some numbers, as floats store them. Zeros are left out.
LARGEST_EXPONENT, EXPONENT_SUM, N_EXPONENTS, EXPONENT_STATISTICS = range(4)


class Schedule(NamedTuple):
    n_rounds: int
    learning_rate: float
    l2: float
    l1: float
    min_hessian: float  # each child's least sum
    key: Array  # of one element
    bag_steps: Array
    n_earlier_trees: int  # those of a warm start
    groups: Array = NO_GROUPS  # as in `Bags`
    n_groups: int = 0

    def bags(self, first_tree: int, n_trees: int) -> Bags:
        """Trees are numbered through all these rounds."""
        numbers = self.n_earlier_trees + first_tree + np.arange(n_trees)
        return Bags(child_keys(self.key, numbers), self.bag_steps, groups=self.groups, n_groups=self.n_groups)


class Scale(NamedTuple):
    """The powers of two that make a round's derivatives whole numbers, and its limits in those units."""

    weight_exponent: int
    gradient_exponent: int
    min_weight: int
    l2: float
    l1: float

    @property
    def value_exponent(self) -> int:
        """As in `Targets`."""
        return self.gradient_exponent - self.weight_exponent


def scale_of(
    statistics: Array, n_rows: int, has_hessians: bool, l2: float, l1: float, min_hessian: float
) -> Scale:
    check_finite(statistics[:, LARGEST_EXPONENT].max() < INFINITE_EXPONENT)
    of_hessians, of_gradients = statistics.tolist()
    weight_exponent = scale_exponent(of_hessians, n_rows.bit_length()) if has_hessians else 0
    gradient_exponent = scale_exponent(of_gradients, n_rows.bit_length())
    return Scale(
        weight_exponent,
        gradient_exponent,
        scaled_min_weight(min_hessian, weight_exponent),
        scaled_penalty(l2, weight_exponent),
        scaled_penalty(l1, gradient_exponent),
    )


def pooled_statistics(parts: list[Array] | Array) -> Array:
    is_maximum = np.arange(EXPONENT_STATISTICS) == LARGEST_EXPONENT
    return np.where(is_maximum, np.max(parts, axis=0), np.sum(parts, axis=0))


def check_finite(holds: bool | np.bool_) -> None:
    if not holds:
        raise ValueError(
            "The gradients have overflowed. Lower learning_rate, or scale y or the weights down."
        )


def scale_exponent(statistics: Any, row_bits: int) -> int:
    """The power of two that gives the geometric mean its bits, as far as any sum still fits."""
    if not statistics[N_EXPONENTS]:
        return 0
    typical = statistics[EXPONENT_SUM] // statistics[N_EXPONENTS] - FLOAT_BIAS
    largest_sum = statistics[LARGEST_EXPONENT] - FLOAT_BIAS + row_bits
    return min(min(TYPICAL_BITS - typical, SUM_BITS - largest_sum), MAX_SCALE_EXPONENT)


def scaled_min_weight(min_hessian: float, weight_exponent: int) -> int:
    return math.ceil(min(min_hessian * math.ldexp(1.0, weight_exponent), 2.0**SUM_BITS))


def scaled_penalty(penalty: float, exponent: int) -> float:
    return min(penalty * math.ldexp(1.0, exponent), MAX_PENALTY)
