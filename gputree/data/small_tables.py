"""Tables as a service gets them: dicts, and small frames.

Plain numbers, text and ISO dates are encoded here, since a column's way through Arrow costs as much as
hundreds of cells do. Anything else takes that way, which also raises every error.
"""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from types import NoneType
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gputree.core.types import Array
from gputree.data.columns import read_column
from gputree.data.levels import Unseen
from gputree.data.names import match_keys
from gputree.data.schema import Feature, Kind, Schema
from gputree.data.table import Table
from gputree.data.texts import ISO_8601

MAX_FRAME_CELLS = 1 << 19
MAX_MIXED_ROWS = 128  # of a frame that is not all numbers

_FLOATS = frozenset({float, np.float64, NoneType})
_NUMBERS = _FLOATS | {int, np.int64}
_BOOLEANS = frozenset({bool, NoneType})
_SCALARS = _NUMBERS | _BOOLEANS | {str}
_POLARS_NUMBER = re.compile(r"Float(32|64)|U?Int(8|16|32|64)")
_QUANTITIES = Kind.NUMBER, Kind.BOOLEAN
_CALENDAR_UNITS = {Kind.DATE: "M8[D]", Kind.DATETIME: "M8[us]"}
# Spellings that Python and Arrow read alike.
_PLAIN_INSTANT = re.compile(r"[0-9-]{10}[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:[0-5]\d)", re.ASCII)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def read_small_table(X: Any, schema: Schema, unseen: Unseen) -> Array | None:
    """(rows, features) of a dict, a Series, a list of dicts or a small frame. None if `X` is for others."""
    if not schema.keys or issparse(X):  # some sparse matrices are dicts
        return None
    if dicts := _as_dicts(X):
        return _read_dicts(dicts, schema, unseen)
    is_pandas = _is_frame_of("pandas", X)
    if not (is_pandas or _is_frame_of("polars", X)) or not 0 < math.prod(X.shape) <= MAX_FRAME_CELLS:
        return None
    may_be_numbers = schema.is_numeric and not schema.has_markers
    if not (may_be_numbers or len(X) <= MAX_MIXED_ROWS) or (X := _named_columns(X, schema)) is None:
        return None
    if may_be_numbers and all(map(_is_number_type, set(X.dtypes))):
        if is_pandas:
            return X.to_numpy(np.float64)
        return np.asarray((X if len(set(X.dtypes)) == 1 else X.cast(float)).to_numpy(), np.float64)
    return _read_mixed(X, is_pandas, schema, unseen) if len(X) <= MAX_MIXED_ROWS else None


def _as_dicts(X: Any) -> Sequence[Mapping[Any, Any]]:
    if isinstance(X, Mapping):
        dicts: Sequence[Any] = [X]
    elif isinstance(X, list | tuple):
        dicts = X if all(isinstance(row, Mapping) for row in X) else []
    else:
        is_series = getattr(X, "ndim", None) == 1 and hasattr(X, "to_dict") and X.index.is_unique
        dicts = [dict(X.items())] if is_series else []
    for row in dicts:
        if not _SCALARS.issuperset(map(type, row.values())) and any(map(np.ndim, row.values())):
            raise ValueError(
                "A dict or a Series is one row, with one value for each name. "
                "For more, pass a list of dicts or a frame."
            )
    return dicts


def _read_dicts(dicts: Sequence[Mapping[Any, Any]], schema: Schema, unseen: Unseen) -> Array | None:
    """As in a frame of them, a name that only some have is missing in the others."""
    keys, wanted = list(dicts[0]), schema.keys or []
    if keys != wanted:
        keys = match_keys(list({key: None for row in dicts for key in row}), wanted) or []
    if not keys:
        return None
    cells = []
    for key, feature in zip(keys, schema.features, strict=True):
        values = [row.get(key) for row in dicts]
        cells.append(
            _plain_cells(values, key, feature, unseen)
            or _plain_cells(_without_nan(values), key, feature, unseen)
            or _other_cells(values, key, feature, unseen)
        )
    return np.array(cells, np.float64).T


def _named_columns(frame: Any, schema: Schema) -> Any:
    """The model's columns in their order, or None unless they can be found by their plain names."""
    given, names = frame.columns.tolist() if hasattr(frame, "iloc") else frame.columns, schema.names
    if schema.labels or not names:
        return None
    if given == names:
        return frame
    distinct = {name for name in given if type(name) is str}
    return frame[names] if len(distinct) == len(given) and distinct.issuperset(names) else None


def _is_number_type(dtype: Any) -> bool:
    """Of NumPy's or of Polars'."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "biuf" and dtype.itemsize <= 8
    return type(dtype).__module__.startswith("polars") and _POLARS_NUMBER.fullmatch(str(dtype)) is not None


def _read_mixed(frame: Any, is_pandas: bool, schema: Schema, unseen: Unseen) -> Array | None:
    columns = frame.to_numpy(object).T.tolist() if is_pandas else frame.to_dict(as_series=False).values()
    cells = []
    for values, key, feature in zip(columns, schema.display_names, schema.features, strict=True):
        has_nan_for_none = is_pandas and feature.kind not in _QUANTITIES
        cells.append(_plain_cells(_without_nan(values) if has_nan_for_none else values, key, feature, unseen))
    return None if None in cells else np.array(cells, np.float64).T


def _is_frame_of(library: str, X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get(library), "DataFrame", ()))


def _plain_cells(values: list[Any], key: Any, feature: Feature, unseen: Unseen) -> list[Any] | None:
    """Numbers, or None for a missing one. It gives None itself unless all are plainly the feature's kind."""
    types = set(map(type, values))
    if feature.kind in _QUANTITIES:
        fits = types <= _FLOATS or types <= _BOOLEANS or (types <= _NUMBERS and _are_short(values))
        return values if fits and not feature.markers else None
    types.discard(NoneType)
    if not types or feature.is_left_out:
        return [None] * len(values)
    if types == {str} and feature.kind in _CALENDAR_UNITS and not feature.markers:
        return _iso_cells(values, feature.kind)
    if types == {str} and feature.kind == Kind.INSTANT and not feature.markers:
        return _iso_instants(values)
    if types != {feature.plain_level_type} or (int in types and not _are_short(values)):
        return None
    cells = list(map(feature.bin_of_level.get, values))
    if cells.count(None) == values.count(None):
        return cells
    if str in types:
        cells = [
            None if text is None else feature.bin_of_level.get(feature.level_like(text)) for text in values
        ]
    if others := {
        value: None for value, cell in zip(values, cells, strict=True) if cell is None and value is not None
    }:
        if unseen.is_refused:
            return None
        unseen.found[key] = list(others)
    return cells


def _iso_cells(texts: list[Any], kind: Kind) -> list[Any] | None:
    if all(text is None or re.fullmatch(ISO_8601[kind][0], text) for text in texts):
        with suppress(ValueError):
            counts = np.array(texts, "M8[us]").astype(_CALENDAR_UNITS[kind]).view(np.int64).tolist()
            return [None if text is None else count for text, count in zip(texts, counts, strict=True)]
    return None


def _iso_instants(texts: list[Any]) -> list[Any] | None:
    if all(text is None or _is_plain_instant(text) for text in texts):
        with suppress(ValueError, OverflowError):
            return [text and (datetime.fromisoformat(text) - _EPOCH) // _MICROSECOND for text in texts]
    return None


def _is_plain_instant(text: str) -> bool:
    return bool(_PLAIN_INSTANT.fullmatch(text) and re.fullmatch(ISO_8601[Kind.INSTANT][0], text))


def _are_short(numbers: list[Any]) -> bool:
    return all(type(number) is not int or number.bit_length() < 64 for number in numbers)


def _without_nan(values: list[Any]) -> list[Any]:
    return [None if type(value) is float and math.isnan(value) else value for value in values]


def _other_cells(values: list[Any], key: Any, feature: Feature, unseen: Unseen) -> list[float]:
    is_typed = isinstance(values[0], np.generic) and len(set(map(type, values))) == 1
    column = read_column(np.array(values, None if is_typed else object), key, feature, unseen)
    return Table([column], len(values), 1, np.dtype(np.float64)).read(slice(None))[:, 0].tolist()
