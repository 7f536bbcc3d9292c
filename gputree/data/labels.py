"""Targets and weights as users hold them, checked and turned into plain arrays."""

from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from sklearn.utils.validation import column_or_1d

from gputree.core.threads import map_spans
from gputree.core.types import LABEL, MAX_CLASSES, Array

# Integer labels within this range are encoded through a table, which is ten times faster than sorting.
MAX_LOOKUP_RANGE = 1 << 16
MIN_SHARING_ROWS = 2000


def as_vector(values: Any, name: str, n_rows: int) -> Array:
    """One value for each row, in a host array."""
    if np.ma.is_masked(values):
        _refuse_missing(name, np.ravel(values.mask))
    series = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(series, nw.Series):
        if series.null_count():
            _refuse_missing(name, series.is_null().to_numpy())
        is_wide = series.dtype in (nw.Decimal, nw.Int128, nw.UInt128)
        values = np.array(series.to_list(), object) if is_wide else series.to_numpy()
    vector = np.asarray(values)
    if (
        vector.dtype.kind == "f"
        and isinstance(values, list | tuple)
        and np.abs(vector).max(initial=0) >= 2**53
    ):
        vector = np.array(values, object)  # NumPy rounds long integers
    if vector.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy has turned any number or NaN among the text into text.
        _check_text(np.array(values, object).ravel(), name)
    if name in ("y", "y_val") and vector.ndim == 2 and vector.shape[1] == 1:
        vector = column_or_1d(vector, warn=True)
    if vector.ndim != 1:
        takers = (
            " Only GradientBoostingRegressor and GradientBoostingClassifier take several targets."
            " For survival, a scan names the time as target= and the event as event=."
        )
        raise ValueError(
            f"{name} should be a 1d array with one value per row, but has shape {vector.shape}."
            + (takers if name == "y" and vector.ndim == 2 else "")
        )
    if len(vector) != n_rows:
        table = "X_val" if name.endswith("_val") else "X"
        raise ValueError(f"{table} has {n_rows:,} rows, but {name} has {len(vector):,} values.")
    if vector.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must not hold complex numbers.")
    if vector.dtype.kind == "T":
        vector = vector.astype(object)
    if vector.dtype == object:
        kinds = set(map(type, _shared_objects(vector)[0]))
        if all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds):
            vector = _from_numbers(vector)
        elif not all(issubclass(kind, str) for kind in kinds):
            _check_text(vector, name)
    if vector.dtype.kind in "fmM":
        _refuse_missing(name, np.isnan(vector))
    return vector


def _shared_objects(objects: Array) -> tuple[Array, Array | slice]:
    """Some objects, and the index into them that gives each row's.

    The labels of a file or a categorical are a few objects, which their addresses tell apart without Python.
    """
    if (
        len(objects) < MIN_SHARING_ROWS
        or len(set(map(id, objects[:MIN_SHARING_ROWS]))) > MIN_SHARING_ROWS // 10
    ):
        return objects, slice(None)
    encoded = pa.array(np.frombuffer(objects.tobytes(), np.intp)).dictionary_encode()
    of_row, shared = encoded.indices.to_numpy(), np.empty(len(encoded.dictionary), np.intp)
    shared[of_row] = np.arange(len(objects))
    return objects[shared], of_row


def _from_numbers(objects: Array) -> Array:
    """Whole numbers that float64 would round stay Python's integers, so that as classes they stay apart."""
    numbers = np.array(objects.tolist())
    if numbers.dtype.kind in "biu":
        return numbers
    floats = objects.astype(np.float64) if numbers.dtype == object else numbers
    is_long = np.isfinite(floats).all() and np.abs(floats).max(initial=0) >= 2**53
    if is_long and all(isinstance(value, Integral | Decimal) and value == int(value) for value in objects):
        return np.array(list(map(int, objects)), object)
    return floats


def finite_numbers(vector: Array, name: str) -> Array:
    if vector.dtype == object and isinstance(vector[0], int):
        vector = vector.astype(np.float64)
    if vector.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, but has values such as {str(vector[0])[:40]!r}.")
    with np.errstate(over="ignore"):
        numbers = np.require(vector, np.float64, ["C", "ALIGNED"])
    if np.isinf(numbers).any():
        raise ValueError(f"{name} contains infinity, first at position {np.isinf(numbers).argmax():,}.")
    return numbers


def as_weights(sample_weight: Any, n_rows: int, name: str = "sample_weight") -> Array:
    if isinstance(sample_weight, Real | Decimal):
        sample_weight = np.full(n_rows, sample_weight)
    weights = finite_numbers(as_vector(sample_weight, name, n_rows), name)
    if weights.min() < 0:
        first = (weights < 0).argmax()
        raise ValueError(
            f"Negative values in {name} are not allowed: {weights[first]} at position {first:,}."
        )
    return weights


def as_matrix(values: Any, name: str, n_rows: int, n_columns: int) -> Array:
    """Finite numbers of the shape (rows, columns). A single number stands for all."""
    if isinstance(values, Real):
        values = np.full((n_rows, n_columns), values)
    check_matrix_shape(np.shape(values), name, n_rows, n_columns)
    flat = values if np.ndim(values) == 1 else np.asarray(values).ravel()
    return finite_numbers(as_vector(flat, name, n_rows * n_columns), name).reshape(n_rows, n_columns)


def check_matrix_shape(shape: tuple[int, ...], name: str, n_rows: int, n_columns: int) -> None:
    wanted = (n_rows,) if n_columns == 1 else (n_rows, n_columns)
    if shape not in (wanted, (n_rows, n_columns)):
        each = "row" if n_columns == 1 else "row and class or output"
        raise ValueError(f"The shape of {name} must be {wanted}, with a value for each {each}; got {shape}.")


def encode_classes(y: Array, n_threads: int = 1, name: str = "y") -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them."""
    if y.dtype == object:
        objects, of_row = _shared_objects(y)
        classes = _within_limit(np.array(sorted(set(objects)), object))
        index_of = {label: index for index, label in enumerate(classes)}
        return classes, np.fromiter(map(index_of.__getitem__, objects), LABEL, len(objects))[of_row]
    if y.dtype.kind in "biu":
        bounds = map_spans(lambda span: (y[span].min(), y[span].max()), len(y), n_threads)
        lowest, highest = int(np.min(bounds)), int(np.max(bounds))
        if highest - lowest < MAX_LOOKUP_RANGE and highest < 2**63:
            return _encode_by_lookup(y, lowest, highest, n_threads)
    classes = np.unique(np.concatenate(map_spans(lambda span: np.unique(y[span]), len(y), n_threads)))
    if y.dtype.kind == "f":
        finite_numbers(y, name)
        if (fractions := classes[classes != np.rint(classes)]).size:
            raise ValueError(
                f"Unknown label type: continuous. {name} holds values such as {fractions[0]}, but classes "
                "must be whole numbers, booleans or text. To predict a quantity, use a regressor."
            )
        classes = classes + y.dtype.type(0)  # no -0.0
    classes, labels = _within_limit(classes), np.empty(len(y), LABEL)

    def search_span(span: slice) -> None:
        labels[span] = np.searchsorted(classes, y[span])

    map_spans(search_span, len(y), n_threads)
    return classes, labels


def _encode_by_lookup(y: Array, lowest: int, highest: int, n_threads: int) -> tuple[Array, Array]:
    labels, is_present = np.empty(len(y), LABEL), np.zeros(highest - lowest + 1, bool)
    is_present[[0, -1]] = True

    def shift_span(span: slice) -> None:
        np.subtract(y[span], lowest, out=labels[span], dtype=np.int64, casting="unsafe")
        if not is_present.all():
            is_present[labels[span]] = True

    map_spans(shift_span, len(y), n_threads)
    classes = _within_limit((np.flatnonzero(is_present) + lowest).astype(y.dtype))
    if not is_present.all():
        ranks = (np.cumsum(is_present) - 1).astype(LABEL)
        map_spans(lambda span: ranks.take(labels[span], out=labels[span]), len(y), n_threads)
    return classes, labels


def _within_limit(classes: Array) -> Array:
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "To predict a quantity, use a regressor."
        )
    return classes


def _check_text(objects: Array, name: str) -> None:
    kinds = set(map(type, objects))
    if not all(issubclass(kind, str) for kind in kinds):
        _refuse_missing(name, np.array([_is_missing(value) for value in objects]))
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise ValueError(f"Unknown label type: {name} must be all numbers or all text, but holds: {found}.")


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def _refuse_missing(name: str, missing: Array) -> None:
    if missing.any():
        raise ValueError(
            f"{name} contains NaN or another missing value in {np.count_nonzero(missing):,} of its rows, "
            f"first at position {missing.argmax():,}. Leave those rows out."
        )
