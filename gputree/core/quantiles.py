"""The steps of leaves that take a quantile of their residuals, in place of a Newton step.

The formulas serve NumPy and Numba, and `kernels/renewal.cu` holds their CUDA twin. Weights are the trees'
integers, so no result depends on the order of the rows.
"""

from typing import Any

import numpy as np

from gputree.core.leaf_statistics import power_of_two_to_fit
from gputree.core.targets import SUM_BITS
from gputree.core.types import KEY, Array

KEY_BITS = 64
SIGN_BIT = KEY(1 << 63)
_SUM_ROOM = 2.0**SUM_BITS


def ordered_keys(values: Array) -> Array:
    """Integers that order as the floats do."""
    bits = (values + 0.0).view(KEY)
    return np.where(bits >= SIGN_BIT, ~bits, bits | SIGN_BIT)


def values_of_keys(keys: Array) -> Array:
    return np.where(keys >= SIGN_BIT, keys ^ SIGN_BIT, ~keys).view(np.float64)


def digit_bits(n_nodes: int, n_rows: int) -> int:
    """A key is selected by counting its digits. Many nodes take short ones, whose counts need less room."""
    return 8 if n_nodes << 8 <= max(n_rows, 1 << 16) else 4


def quantile_rank(share: Any, weight: Any) -> Any:
    """A quantile is the lowest value at which the running weight reaches this."""
    return np.minimum(np.maximum(np.int64(np.ceil(share * weight)), 1), weight)


def deviation_unit(leaf_weight: Any) -> Any:
    return power_of_two_to_fit(leaf_weight) * _SUM_ROOM


def deviation_units(deviation: Any, delta: Any, unit: Any, weight: Any) -> Any:
    return np.int64(np.rint(np.minimum(np.maximum(deviation / delta, -1.0), 1.0) * unit * weight))


def huber_step(median: Any, total_units: Any, leaf_weight: Any, delta: Any) -> Any:
    """The median plus the mean of the clipped deviations from it (Friedman, 2001)."""
    return median + delta * (total_units / (leaf_weight * deviation_unit(leaf_weight)))
