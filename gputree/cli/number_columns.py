"""A file's columns of weights and offsets."""

import numpy as np
import pyarrow as pa

from gputree.core.types import Array
from gputree.data.labels import as_vector, finite_numbers
from gputree.data.schema import Kind
from gputree.files.file_table import FileTable


class NumberColumns:
    """They are read part by part. A name that is None stands for a column that is not wanted."""

    def __init__(self, *names: str | None) -> None:
        self.parts = {name: list[Array]() for name in names if name}

    def read(self, file: FileTable) -> None:
        for own_name, parts in zip(file.find(list(self.parts)), self.parts.values(), strict=True):
            parts.append(numbers_with_gaps(file.read(own_name, Kind.NUMBER)))

    def joined(self, name: str, rows: Array | None = None) -> Array:
        return joined_numbers(self.parts[name], name, rows)


def numbers_with_gaps(cells: pa.ChunkedArray) -> Array:
    return np.array(cells.cast(pa.float64(), safe=False))


def joined_numbers(parts: list[Array], name: str, rows: Array | None = None) -> Array:
    """For all rows. If `rows` are given, only those need a value, and the others get 0."""
    numbers, column = np.concatenate(parts), f"Column {name!r}"
    if rows is not None:
        numbers = np.where(np.isin(np.arange(len(numbers)), rows), numbers, 0.0)
    return finite_numbers(as_vector(numbers, column, len(numbers)), column)
