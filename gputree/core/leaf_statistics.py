"""A leaf's mean and variance, from integer sums at its own scale, which no other leaf can blur.

The formulas serve NumPy and Numba.
"""

from typing import Any

import numpy as np

from gputree.core.criteria import mantissa_and_exponent
from gputree.core.links import power_of_two
from gputree.core.records import MAX_LEAF_EXPONENT, LeafScales
from gputree.core.targets import SUM_BITS

_SUM_ROOM = 2.0**SUM_BITS


def leaf_scales(lowest: Any, highest: Any, weight: Any) -> LeafScales:
    shrink = power_of_two_to_fit(np.maximum(-lowest, highest))
    origin = lowest * shrink
    stretch = power_of_two_to_fit(highest * shrink - origin)
    return LeafScales(shrink, origin, stretch, power_of_two_to_fit(weight) * _SUM_ROOM)


def mean_and_variance(
    total: Any, total_square: Any, weight: Any, scales: LeafScales, lowest: Any, highest: Any
) -> tuple[Any, Any]:
    shrink, origin, stretch, unit = scales
    mean, mean_square = total / (weight * unit), total_square / (weight * unit)
    variance = np.maximum(mean_square - mean * mean, 0.0) / stretch / stretch / shrink / shrink
    return np.minimum(np.maximum((origin + mean / stretch) / shrink, lowest), highest) + 0.0, variance


def power_of_two_to_fit(magnitude: Any) -> Any:
    """The factor that brings a magnitude into [0.5, 1), as far as floats allow."""
    exponent = -mantissa_and_exponent(magnitude)[1]
    return power_of_two(np.minimum(np.maximum(exponent, -MAX_LEAF_EXPONENT), MAX_LEAF_EXPONENT))
