"""A threshold between two values that people can read.

The formulas serve NumPy and Numba. `kernels/thresholds.cuh` holds their CUDA twin.
"""

from typing import Any

import numpy as np

MAX_DECIMALS = 22  # 1e22 is the largest exact power of ten
POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(-MAX_DECIMALS, MAX_DECIMALS + 1)])


def choose(holds: Any, if_so: Any, if_not: Any) -> Any:
    return np.where(holds, if_so, if_not)


def powers_of_ten_below(value: Any) -> Any:
    return np.searchsorted(POWERS_OF_TEN, value)


def between(low: Any, high: Any, leeway: Any) -> Any:
    """A short decimal within `leeway` of the midpoint, or the midpoint. It lies in [low, high), or is low."""
    middle = low / 2 + high / 2
    # Whole powers of ten are exact, so a product or quotient with one rounds to the nearest decimal.
    exponent = np.minimum(np.maximum(powers_of_ten_below(leeway), 1), 2 * MAX_DECIMALS) - MAX_DECIMALS
    chosen = middle
    for places in (1 - exponent, -exponent):
        power = POWERS_OF_TEN[MAX_DECIMALS + abs(places)]
        decimal = choose(places > 0, np.rint(middle * power) / power, np.rint(middle / power) * power)
        chosen = choose(abs(decimal - middle) <= leeway, decimal, chosen)
    return choose((low <= chosen) & (chosen < high), chosen, low) + 0.0  # the sum turns -0.0 into 0.0


def cut_leeway(low: Any, high: Any) -> Any:
    """A cut point lies in the middle half of its gap."""
    return high / 4 - low / 4


def rounding_noise(low: Any, high: Any) -> Any:
    """How far the midpoint of two decimals may stray, as 0.15000000000000002 does between 0.1 and 0.2."""
    fit_float32 = (np.float32(low) == low) & (np.float32(high) == high)
    are_short = (np.rint(low * 64) == low * 64) & (np.rint(high * 64) == high * 64)
    precision = choose(fit_float32 & ~are_short, 2.0**-23, 2.0**-52)
    return np.minimum(np.maximum(abs(low), abs(high)) * precision, (high - low) / 100)
