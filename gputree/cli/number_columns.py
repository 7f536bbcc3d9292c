"""A file's columns of weights and offsets."""

import numpy as np
import pyarrow as pa

from gputree.core.types import Array
from gputree.data.labels import as_vector, finite_numbers


def numbers_with_gaps(cells: pa.ChunkedArray) -> Array:
    return np.array(cells.cast(pa.float64(), safe=False))


def joined_numbers(parts: list[Array], name: str, rows: Array | None = None) -> Array:
    """For all rows. If `rows` are given, only those need a value, and the others get 0."""
    numbers, column = np.concatenate(parts), f"Column {name!r}"
    if rows is not None:
        numbers = np.where(np.isin(np.arange(len(numbers)), rows), numbers, 0.0)
    return finite_numbers(as_vector(numbers, column, len(numbers)), column)
