"""The integers by which the kernels order numbers, back as those numbers."""

import numpy as np

from gputree.core.types import KEY, Array

_SIGN = KEY(1 << 63)


def values_of_keys(keys: Array) -> Array:
    """The inverse of `ordered_key` in common.cuh."""
    return np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(np.float64)


def labels_of_keys(keys: Array, dtype: np.dtype) -> Array:
    """The inverse of `label_key` in outcomes.cu."""
    if dtype == np.uint64:
        return keys
    return (keys ^ _SIGN).view(np.int64) if dtype == np.int64 else values_of_keys(keys).astype(dtype)
