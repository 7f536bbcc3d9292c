"""Arrays and frames as users hold them, checked and wrapped as a `Table` without a copy."""

from collections import Counter
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from scipy.sparse import issparse

from gputree.core.threads import map_on_threads
from gputree.data.columns import TextIndexer, examine_column, learn_levels, read_column
from gputree.data.levels import Unseen
from gputree.data.names import categorical_mask, labels_of_keys, listing, match_keys, names_of_keys
from gputree.data.schema import NUMBER, Feature, Kind, Schema
from gputree.data.small_tables import read_small_table
from gputree.data.sparse import SparseCells, SparseColumn, as_sparse
from gputree.data.table import Column, Table, exact_float_type, narrowest_float_type
from gputree.data.texts import counts_to_judge, judged

NUMERIC_KINDS = "biuf"
# Below this, waking threads costs more than encoding a column does.
MIN_ROWS_FOR_THREADS = 20_000


class _Input(NamedTuple):
    source: Any  # a narwhals frame, a host array, a device array or `SparseCells`
    shape: tuple[int, ...]
    keys: Sequence[Any]  # the columns to read
    numeric_type: np.dtype | None  # of an array that can be read as it is
    is_matched: bool = False  # the keys are those that were wanted

    @property
    def labels(self) -> list[Any] | None:
        return list(self.keys) if isinstance(self.source, nw.DataFrame) else None

    def as_table(self) -> Table:
        assert self.numeric_type is not None
        return Table(self.source, self.shape[0], self.shape[1], exact_float_type(self.numeric_type))

    def columns(self) -> list[Any]:
        if is_device_array(self.source):
            raise ValueError(
                "A device array cannot hold categories or dates. Pass a data frame or a host array."
            )
        if isinstance(self.source, SparseCells):
            return self.source.columns()
        if isinstance(self.source, np.ndarray):
            return list(self.source.T)
        if not self.source.implementation.is_pandas():
            return [self.source.get_column(key) for key in self.keys]
        return [_pandas_column(self.source.to_native()[key]) for key in self.keys]


def is_device_array(data: Any) -> bool:
    if hasattr(type(data), "__cuda_array_interface__") and "bfloat16" in str(getattr(data, "dtype", "")):
        raise ValueError(
            "An array of bfloat16 cannot be read. Convert it to float32, which holds it exactly."
        )
    try:
        return hasattr(data, "__cuda_array_interface__")
    except (TypeError, NotImplementedError):  # how cuDF says so of categories and text
        return False


def is_dask_collection(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def learn_table(
    X: Any, categorical_features: Any, n_threads: int, indexer: TextIndexer | None
) -> tuple[Table, Schema]:
    """A training table and what its columns are. Categories still hold codes, and have no bins yet."""
    given = _open(X, None)
    categorical = categorical_mask(categorical_features, given.labels, given.shape[1])
    if given.numeric_type is not None and not any(categorical):
        return given.as_table(), Schema([NUMBER] * given.shape[1], None)

    def learn(raw: Any, key: Any, is_categorical: bool | None) -> tuple[Any, Feature, np.dtype]:
        if isinstance(raw, SparseColumn) and not is_categorical:
            return raw, Feature(Kind.BOOLEAN) if raw.entries.dtype == bool else NUMBER, _value_type(raw)
        column, feature, distinct = examine_column(_dense(raw), key, is_categorical, indexer)
        if feature.is_plain_text:
            counts = counts_to_judge(column.values, distinct)
            feature = judged(key, feature, distinct, counts, is_categorical is None, is_parsed=False)
        if distinct is not None and feature.lacks_levels:
            column, feature = learn_levels(column, feature, distinct)
        elif distinct is not None:  # dates, or an identifier
            column = read_column(_dense(raw), key, feature, Unseen(False, {}))
        return (column := column.with_bounds()), feature, narrowest_float_type(column)

    columns, features, types = zip(*_for_each_column(learn, given, categorical, n_threads), strict=True)
    schema = Schema(list(features), names_of_keys(given.labels), labels_of_keys(given.labels))
    return Table(list(columns), given.shape[0], given.shape[1], exact_float_type(*set(types))), schema


def read_table(
    X: Any, schema: Schema, unseen: Unseen, n_threads: int, indexer: TextIndexer | None, reader: str
) -> tuple[Table, str | None]:
    """A table in a model's terms, and a warning if names or labels went unused. `reader` names the model."""
    if (cells := read_small_table(X, schema, unseen)) is not None:
        return Table(cells, len(cells), len(schema.features), cells.dtype), None
    given, warning = _open(X, schema.keys), None
    if schema.names and not given.is_matched and not is_device_array(X):
        warning = "does not have valid feature names, so columns are taken in the order of training."
    elif schema.labels and given.labels and not given.is_matched:
        warning = f"lacks the labels {listing(schema.labels)}, so columns are taken in the order of training."
    if len(given.keys) != len(schema.features):
        raise ValueError(
            f"X has {len(given.keys)} features, but {reader} is expecting "
            f"{len(schema.features)} features as input."
        )
    if given.numeric_type is not None and schema.is_numeric and not schema.has_markers:
        return given.as_table(), warning

    def read(raw: Any, key: Any, feature: Feature) -> Any:
        if (
            isinstance(raw, SparseColumn)
            and feature.kind in (Kind.NUMBER, Kind.BOOLEAN)
            and not feature.markers
        ):
            return raw
        return read_column(_dense(raw), key, feature, unseen, indexer)

    columns = _for_each_column(read, given, schema.features, n_threads)
    return as_sparse(_table_of(columns, given.shape[0])), warning


def read_features(X: Any, schema: Schema, positions: Sequence[int], refuse_unknown: bool) -> Table:
    """Some features of a part of a table that is known to have them."""
    features = [schema.features[position] for position in positions]
    if isinstance(X, np.ndarray) and X.dtype.kind in NUMERIC_KINDS and Schema(features, None).is_numeric:
        return _open(X, None).as_table().take_features(np.array(positions))
    columns = pick_columns(X, schema.keys, positions)
    unseen = Unseen(refuse_unknown, {})
    read = [read_column(*own, feature, unseen) for own, feature in zip(columns, features, strict=True)]
    return _table_of(read, len(read[0].values))


def pick_columns(X: Any, keys: list[Any] | None, positions: Sequence[int]) -> list[tuple[Any, Any]]:
    """Some columns, each with its key. A frame needs to have only those."""
    given = _open(X, keys and [keys[position] for position in positions])
    columns = list(zip(map(_dense, given.columns()), given.keys, strict=True))
    return columns if given.is_matched else [columns[position] for position in positions]


def column_keys(X: Any) -> tuple[list[Any] | None, int]:
    """A frame's names or labels, and the number of columns."""
    given = _open(X, None)
    return given.labels, given.shape[1]


def _open(X: Any, wanted: list[Any] | None) -> _Input:
    """If `X` has the `wanted` names or labels, take those in that order."""
    if issparse(X):
        return _open_array(X, X.shape, X.dtype)._replace(source=SparseCells.of(X))
    if is_device_array(X):
        interface = X.__cuda_array_interface__
        return _open_array(X, tuple(interface["shape"]), np.dtype(interface["typestr"]))
    if np.ma.is_masked(X):
        return _open_array(X, X.shape, X.dtype)._replace(numeric_type=None)
    if not isinstance(X, np.ndarray):
        frame = _as_frame(X)
        if frame is not None:
            return _open_frame(frame, wanted)
    array = np.asarray(X)
    if array.dtype.kind == "U" and isinstance(X, list | tuple):  # NumPy has turned any numbers into text
        array = np.array(X, object)
    return _open_array(array, array.shape, array.dtype)


def _as_frame(X: Any) -> nw.DataFrame[Any] | None:
    names = map(str, getattr(X, "column_names", getattr(X, "columns", [])))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Column names must be unique, but these occur more than once: {listing(repeated)}.")
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it into memory first.")
    return frame if isinstance(frame, nw.DataFrame) else None


def _pandas_column(series: Any) -> Any:
    """Wrapping a column takes longer than predicting from it, and plain numbers and text need no wrapper."""
    if isinstance(dtype := series.dtype, np.dtype) and dtype.kind in NUMERIC_KINDS:
        return series.to_numpy()
    if hasattr(dtype, "fill_value"):
        cells = series.array
        if dtype.subtype.kind not in NUMERIC_KINDS or not isinstance(dtype.fill_value, Real | np.bool_):
            return _pandas_column(series.sparse.to_dense())
        return SparseColumn(cells.sp_index.indices, cells.sp_values, float(dtype.fill_value), len(cells))
    if getattr(dtype, "storage", None) == "pyarrow" and dtype.type is str:
        return pa.array(series.array)
    return nw.from_native(series, series_only=True)


def _open_array(source: Any, shape: tuple[int, ...], dtype: np.dtype) -> _Input:
    if dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers.")
    if len(shape) != 2:
        raise ValueError(
            f"X must have 2 dimensions, rows and features, but has shape {shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
        )
    _check_not_empty(shape)
    return _Input(source, shape, range(shape[1]), dtype if dtype.kind in NUMERIC_KINDS else None)


def _open_frame(frame: nw.DataFrame[Any], wanted: list[Any] | None) -> _Input:
    matched = wanted and match_keys(frame.columns, wanted)
    keys = matched or frame.columns
    _check_not_empty((len(frame), len(keys)))
    return _Input(frame, (len(frame), len(keys)), keys, None, bool(matched))


def _table_of(columns: list[Any], n_rows: int) -> Table:
    return Table(columns, n_rows, len(columns), exact_float_type(*set(map(_value_type, columns))))


def _value_type(column: Column | SparseColumn) -> np.dtype:
    if isinstance(column, SparseColumn):
        return column.entries.dtype
    return (column.values if column.lookup is None else column.lookup).dtype


def _dense(raw: Any) -> Any:
    return raw.dense() if isinstance(raw, SparseColumn) else raw


def _for_each_column(
    work: Callable[..., Any], given: _Input, facts: Sequence[Any], n_threads: int
) -> list[Any]:
    """`work` takes a column, its key and its fact."""
    tasks = list(zip(given.columns(), given.keys, facts, strict=True))
    if given.shape[0] < MIN_ROWS_FOR_THREADS:
        return [work(*task) for task in tasks]
    # Plain arrays are quickest. They come last, so that the threads finish together.
    order = sorted(range(len(tasks)), key=lambda index: isinstance(tasks[index][0], np.ndarray))
    results = dict(
        zip(order, map_on_threads(lambda index: work(*tasks[index]), order, n_threads), strict=True)
    )
    return [results[index] for index in range(len(tasks))]


def _check_not_empty(shape: tuple[int, ...]) -> None:
    if shape[0] == 0:
        raise ValueError(f"X has no rows: 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] == 0:
        raise ValueError(f"X has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
