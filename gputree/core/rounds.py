"""A round of boosting: its settings, and the fixed-point scale of its derivatives.

`kernels/boosting.cu` holds the CUDA twin of `scale_of`.
"""

import math
from typing import NamedTuple

import numpy as np

from gputree.core.bags import Bags
from gputree.core.hashing import child_keys
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.targets import SUM_BITS
from gputree.core.types import Array

# A typical row's derivatives get this many bits. A GPU then rarely has to add to a sum's high word.
TYPICAL_BITS = 24
MIN_HESSIAN = 1e-3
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
    key: Array  # of one element
    bag_steps: Array
    is_watched: bool  # each round is wanted as soon as it is grown
    n_earlier_trees: int  # those of a warm start

    def bags(self, first_tree: int, n_trees: int) -> Bags:
        """Trees are numbered through all these rounds."""
        numbers = self.n_earlier_trees + first_tree + np.arange(n_trees)
        return Bags(child_keys(self.key, numbers), self.bag_steps)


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


def scale_of(statistics: Array, n_rows: int, has_hessians: bool, l2: float, l1: float) -> Scale:
    check_finite(statistics[:, LARGEST_EXPONENT].max() < INFINITE_EXPONENT)
    weight_exponent = _scale_exponent(statistics[WEIGHT_CHANNEL], n_rows) if has_hessians else 0
    gradient_exponent = _scale_exponent(statistics[VALUE_CHANNEL], n_rows)
    return Scale(
        weight_exponent,
        gradient_exponent,
        math.ceil(min(MIN_HESSIAN * 2.0**weight_exponent, 2.0**SUM_BITS)),
        min(l2 * 2.0**weight_exponent, MAX_PENALTY),
        min(l1 * 2.0**gradient_exponent, MAX_PENALTY),
    )


def pooled_statistics(parts: list[Array] | Array) -> Array:
    is_maximum = np.arange(EXPONENT_STATISTICS) == LARGEST_EXPONENT
    return np.where(is_maximum, np.max(parts, axis=0), np.sum(parts, axis=0))


def check_finite(holds: bool | np.bool_) -> None:
    if not holds:
        raise ValueError(
            "The gradients have overflowed. Lower learning_rate, or scale y or the weights down."
        )


def _scale_exponent(statistics: Array, n_rows: int) -> int:
    """The power of two that gives the geometric mean its bits, as far as any sum still fits."""
    if not statistics[N_EXPONENTS]:
        return 0
    typical = int(statistics[EXPONENT_SUM] // statistics[N_EXPONENTS]) - FLOAT_BIAS
    largest_sum = int(statistics[LARGEST_EXPONENT]) - FLOAT_BIAS + n_rows.bit_length()
    return min(TYPICAL_BITS - typical, SUM_BITS - largest_sum, MAX_SCALE_EXPONENT)
