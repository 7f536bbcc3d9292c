"""The target of a table in parts, brought together."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array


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
