"""The target, weights and offsets of a table in parts, brought together."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array
from gputree.data.labels import as_vector, finite_numbers
from gputree.data.schema import Feature, Kind, LevelType
from gputree.files.columns import Wanted


def plain_target(column: pa.ChunkedArray) -> pa.Table:
    """A copy, so that the rest of the part can go."""
    if column.null_count == len(column):
        return pa.table({"y": pa.nulls(len(column))})
    column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    return pa.table({"y": pa.concat_arrays(column.chunks)})


def joined_targets(
    chunks: list[pa.Table], target: str, tell: Callable[[str], None], long_as_text: bool = False
) -> tuple[pa.ChunkedArray, Array | None]:
    """The targets that are present and, unless all are, their rows."""
    try:
        y = pa.concat_tables(chunks, promote_options="permissive")["y"]
    except pa.ArrowException as error:
        raise ValueError(
            f"Column {target!r} is not of one kind in all parts of the table: {error}. "
            "If its values are classes, pass --task classification."
        ) from error
    if long_as_text and _are_long_codes(y):
        y = y.cast(pa.string())
    if not (n_missing := len(y) - pc.sum(present := is_present(y)).as_py()):
        return y, None
    if n_missing == len(y):
        raise ValueError(f"Column {target!r} has no values.")
    tell(f"Leaving out {n_missing:,} of {len(y):,} rows, which have no {target!r}.")
    return y.filter(present), np.flatnonzero(present)


def is_present(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.invert(pc.is_null(column, nan_is_null=True))


def _are_long_codes(y: pa.ChunkedArray) -> bool:
    is_decimal = pa.types.is_decimal(y.type) and not y.type.scale
    ends = pc.min_max(y).as_py().values() if is_decimal or pa.types.is_uint64(y.type) else ()
    return any(abs(end or 0) >= 2 ** (53 if is_decimal else 63) for end in ends)


class KnownValues:
    """Gathers a target and some columns of numbers, part by part."""

    def __init__(self, target: str, classes: Array | None, *numbers: str | None) -> None:
        self._targets, self._numbers = list[pa.Table](), {name: list[Array]() for name in numbers if name}
        self._date_type = classes.dtype if classes is not None and classes.dtype.kind == "M" else None
        wanted = Wanted(target, Kind.NUMBER if self._date_type is None else Kind.DATETIME)
        is_whole = classes is not None and type(classes[:1].tolist()[0]) is int
        self._are_long = is_whole and np.abs(np.asarray(classes, float)).max() >= 2**53
        if classes is not None and (classes.dtype.kind in "OU" or self._are_long):
            levels = classes.astype(str).astype(object)
            wanted = Wanted.like(target, Feature(Kind.CATEGORY, levels, level_type=LevelType.TEXT))
        self.columns = [wanted, *(Wanted(name, Kind.NUMBER) for name in self._numbers)]

    def add(self, table: pa.Table) -> None:
        self._targets.append(plain_target(table.column(0)))
        for parts, column in zip(self._numbers.values(), table.columns[1:], strict=True):
            parts.append(numbers_with_gaps(column))

    def joined(self, tell: Callable[[str], None]) -> tuple[Array, Array, dict[str | None, Array]]:
        """The targets, a mask of the rows that have one, and the numbers of all rows."""
        name = self.columns[0].name
        labels, rows = joined_targets(self._targets, name, tell)
        has_target = np.zeros(sum(map(len, self._targets)), bool)
        has_target[slice(None) if rows is None else rows] = True
        labels = labels.cast(pa.decimal256(76)) if self._are_long else labels
        numbers: dict[Any, Array] = {
            own: joined_numbers(parts, own, rows) for own, parts in self._numbers.items()
        }
        y = as_vector(labels, f"Column {name!r}", len(labels))
        return y if self._date_type is None else y.astype(self._date_type), has_target, numbers


def numbers_with_gaps(cells: pa.ChunkedArray) -> Array:
    return np.array(cells.cast(pa.float64(), safe=False))


def joined_numbers(parts: list[Array], name: str | None, rows: Array | None = None) -> Array:
    """For all rows. If `rows` are given, only those need a value, and the others get 0."""
    numbers, column = np.concatenate(parts), f"Column {name!r}"
    if rows is not None:
        numbers = np.where(np.isin(np.arange(len(numbers)), rows), numbers, 0.0)
    return finite_numbers(as_vector(numbers, column, len(numbers)), column)
