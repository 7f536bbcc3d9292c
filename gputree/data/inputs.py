"""Arrays and frames as users hold them, checked and wrapped as a `Table` without a copy."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gputree.data.table import Column, Table, exact_float_type

NUMERIC_KINDS = "biuf"
MAX_NAMES_SHOWN = 5


def is_device_array(data: Any) -> bool:
    return hasattr(data, "__cuda_array_interface__")


def as_table(X: Any, names: Sequence[str] | None = None) -> Table:
    """If `X` has column names and `names` are given, take those columns in that order."""
    if issparse(X):
        raise TypeError("Sparse input is not supported. Pass a dense array, such as X.toarray().")
    if is_device_array(X):
        interface = X.__cuda_array_interface__
        return _array_table(X, tuple(interface["shape"]), np.dtype(interface["typestr"]))
    if not isinstance(X, np.ndarray):
        _check_unique(list(getattr(X, "column_names", getattr(X, "columns", []))))
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError("X is a lazy frame. Collect it into memory first.")
        if isinstance(frame, nw.DataFrame):
            return _frame_table(frame, names)
    array = np.asarray(X)
    if array.dtype == object:
        array = array.astype(np.float64)
    table = _array_table(array, array.shape, array.dtype)
    if np.ma.is_masked(X):
        columns = [Column(values, mask) for values, mask in zip(array.T, X.mask.T, strict=True)]
        return Table(columns, table.n_rows, table.n_features, table.float_type)
    return table


def listing(names: Sequence[object]) -> str:
    """Names for a message of bounded length."""
    shown = ", ".join(repr(name) for name in names[:MAX_NAMES_SHOWN])
    return shown if len(names) <= MAX_NAMES_SHOWN else f"{shown} and {len(names) - MAX_NAMES_SHOWN:,} more"


def _array_table(source: Any, shape: tuple[int, ...], dtype: np.dtype) -> Table:
    if dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers.")
    if dtype.kind not in NUMERIC_KINDS:
        raise ValueError(f"X must hold numbers, but its type is {dtype}.")
    if len(shape) != 2:
        raise ValueError(
            f"X must have 2 dimensions, rows and features, but has shape {shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
        )
    _check_not_empty(shape)
    return Table(source, shape[0], shape[1], exact_float_type(dtype))


def _frame_table(frame: nw.DataFrame[Any], wanted: Sequence[str] | None) -> Table:
    names = frame.columns
    is_named = all(isinstance(name, str) for name in names)
    if is_named and wanted is not None:
        present = set(names)
        if absent := [name for name in wanted if name not in present]:
            raise ValueError(f"The model needs columns that the table lacks: {listing(absent)}.")
        names = list(wanted)
    _check_not_empty((len(frame), len(names)))
    columns = [_numeric_column(frame.get_column(name)) for name in names]
    float_type = exact_float_type(*{column.values.dtype for column in columns})
    return Table(columns, len(frame), len(columns), float_type, names if is_named else None)


def _numeric_column(series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype.is_float():
        return Column(series.to_numpy())
    if dtype == nw.Decimal or dtype == nw.Int128 or dtype == nw.UInt128:
        return Column(series.cast(nw.Float64).to_numpy())
    n_missing = series.null_count()
    if dtype.is_integer() or dtype == nw.Boolean:
        if not n_missing:
            return Column(series.to_numpy())
        filler = False if dtype == nw.Boolean else 0
        return Column(series.fill_null(filler).to_numpy(), series.is_null().to_numpy())
    if n_missing == len(series):
        return Column(np.broadcast_to(np.float32(np.nan), len(series)))
    if dtype == nw.Object or dtype == nw.Unknown:
        return _object_column(series)
    raise _not_numeric(series)


def _object_column(series: nw.Series[Any]) -> Column:
    """pandas keeps numbers as objects when they are decimals, or booleans with gaps."""
    missing = series.is_null().to_numpy()
    objects = np.where(missing, 0, series.to_numpy())
    if not all(issubclass(kind, Real | Decimal | np.bool_) for kind in set(map(type, objects))):
        raise _not_numeric(series)
    return Column(objects.astype(np.float64), missing)


def _not_numeric(series: nw.Series[Any]) -> ValueError:
    example = str(series.drop_nulls()[0])[:40]
    return ValueError(
        f"Column {series.name!r} is of type {series.dtype.base_type()}, with values such as {example!r}, "
        "and only numeric columns are supported. Leave it out, or encode it as numbers."
    )


def _check_unique(names: list[Any]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Column names must be unique, but these occur more than once: {listing(repeated)}.")


def _check_not_empty(shape: tuple[int, ...]) -> None:
    if shape[0] == 0:
        raise ValueError(f"X has no rows: 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] == 0:
        raise ValueError(f"X has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
