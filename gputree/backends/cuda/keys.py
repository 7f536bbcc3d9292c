"""The integers by which the kernels order numbers, back as those numbers."""

import numpy as np

from gputree.core.quantiles import SIGN_BIT, values_of_keys
from gputree.core.types import Array


def labels_of_keys(keys: Array, dtype: np.dtype) -> Array:
    """The inverse of `label_key` in outcomes.cu."""
    if dtype == np.uint64:
        return keys
    return (keys ^ SIGN_BIT).view(np.int64) if dtype == np.int64 else values_of_keys(keys).astype(dtype)
