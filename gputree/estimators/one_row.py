"""The short way for one row of a float array, as a service sends it."""

from functools import cache
from typing import Any

import numpy as np

FLOAT_TYPES = np.dtype(np.float32), np.dtype(np.float64)


def is_plain_row(model: Any, X: Any) -> bool:
    return (
        type(X) is np.ndarray
        and X.shape == getattr(model, "_plain_row_shape", None)
        and X.dtype in FLOAT_TYPES
        and model.backend != "numpy"
    )


@cache
def kernels() -> Any:
    """Numba loads only when it is used."""
    from gputree.backends.cpu import one_row

    return one_row
