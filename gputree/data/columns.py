"""One column of a frame or array as numbers: quantities as they are, dates as counts, categories as codes."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array
from gputree.data.schema import NUMBER, Feature, Kind
from gputree.data.table import Column

DAY = 86_400_000_000
MICROSECONDS_IN = {"s": 1_000_000, "ms": 1000, "us": 1}
FEW_AMONG_LEVELS = 16
ARROW_MOMENT = r"(?=\d)(\d{4}-\d\d-\d\d ?)?(\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d{4})?)?"
_INTERCHANGEABLE = ({Kind.NUMBER, Kind.BOOLEAN}, {Kind.DATE, Kind.DATETIME})

# A quicker way to a large_string column's distinct values and each row's index into them, -1 if missing.
# It may decline with None.
TextIndexer = Callable[[pa.Array], tuple[pa.Array, Array] | None]


def learn_column(
    raw: Any, name: object, categorical: bool | None, indexer: TextIndexer | None = None
) -> tuple[Column, Feature]:
    """Read a training column. A category's values become codes into its sorted levels, -1 if missing.

    `categorical` is None to go by the column's type.
    """
    if not categorical and (plain := _plain_numbers(raw)):
        return plain, Feature(Kind.BOOLEAN) if plain.values.dtype == bool else NUMBER
    cells = _to_arrow(raw, name)
    kind = _kind(cells, name)
    if categorical or (categorical is None and kind == Kind.CATEGORY):
        distinct, index = _distinct(cells, indexer)
        levels = pc.unique(distinct).drop_null().sort()
        codes = np.append(_positions(distinct, levels), -1).astype(np.min_scalar_type(-len(levels) - 1))
        column = Column(codes.take(index), bounds=(-1, len(levels) - 1))
        return column, Feature(Kind.CATEGORY, levels.to_numpy(zero_copy_only=False))
    if kind == Kind.CATEGORY:
        cells = _undone_dictionary(cells)
        if (kind := _kind(cells, name)) == Kind.CATEGORY:
            raise ValueError(f"Column {name!r} holds text, but is not among the categorical_features.")
    column = _quantities(cells)
    # pandas has no type for dates alone.
    if kind == Kind.DATETIME and not (column.values % DAY).any():
        kind = Kind.DATE
    return _in_days(column) if kind == Kind.DATE else column, Feature(kind)


def read_column(
    raw: Any, name: object, feature: Feature, refuse_unknown: bool, indexer: TextIndexer | None = None
) -> Column:
    """Read a column as the feature that a model learned."""
    if feature.kind in _INTERCHANGEABLE[0] and (plain := _plain_numbers(raw)):
        return plain
    cells = _to_arrow(raw, name)
    if cells.null_count == len(cells):
        return _all_missing(len(cells))
    if feature.kind == Kind.CATEGORY:
        return _matched_categories(*_distinct(cells, indexer, feature.levels), name, feature, refuse_unknown)
    cells = _undone_dictionary(cells)
    kind = _kind(cells, name)
    if kind != feature.kind and {kind, feature.kind} not in _INTERCHANGEABLE:
        found = "text" if kind == Kind.CATEGORY else f"a {kind}"
        raise ValueError(f"Column {name!r} was a {feature.kind} in training, but is {found} here.")
    return _in_days(_quantities(cells)) if feature.kind == Kind.DATE else _quantities(cells)


def unseen_categories(raw: Any, name: object, feature: Feature) -> list[Any]:
    """Those of some cells that are none of a feature's levels, and not missing."""
    column, cells = read_column(raw, name, feature, False), _to_arrow(raw, name)
    if column.lookup is None:
        return []
    unseen = _undone_dictionary(cells.filter(np.isnan(column.lookup[column.values])))
    return unseen.filter(pc.invert(unseen.is_null(nan_is_null=True))).to_pylist()


def as_floats(numbers: pa.Array) -> pa.Array:
    """A decimal goes through text, since its direct cast is not always the nearest float."""
    exact = numbers.cast(pa.string()) if pa.types.is_decimal(numbers.type) else numbers
    return exact.cast(pa.float64(), safe=False)


def moments_as_levels(texts: pa.Array, levels: Array) -> pa.Array:
    """Dates and times, as the levels of the same values spell them. Arrow's text shows the unit and zone."""
    if not (len(levels) and isinstance(levels[0], str) and re.fullmatch(ARROW_MOMENT, levels[0])):
        return texts
    known = pa.array(levels, texts.type)
    respelled = known.take(pc.index_in(_shortest_moments(texts), _shortest_moments(known)))
    return pc.if_else(pc.is_in(texts, known), texts, pc.coalesce(respelled, texts))


def _shortest_moments(texts: pa.Array) -> pa.Array:
    with suppress(pa.ArrowInvalid):  # unless they have zones
        texts = texts.cast(pa.timestamp("ns", "UTC")).cast(texts.type)
    texts = pc.replace_substring_regex(texts, r"(:\d\d)(?:\.0+|(\.\d*[1-9])0+)$", r"\1\2")
    return pc.replace_substring_regex(texts, " 00:00:00$", "")


def _plain_numbers(raw: Any) -> Column | None:
    """A column whose memory can be read where it lies."""
    if isinstance(raw, np.ndarray):
        mask = np.ma.getmaskarray(raw) if np.ma.is_masked(raw) else None
        return Column(np.asarray(raw), mask) if raw.dtype.kind in "biuf" else None
    if isinstance(raw, pa.Array | pa.ChunkedArray):  # only text comes so
        return None
    dtype = raw.dtype
    is_whole = (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean
    if not (is_whole or dtype.is_float()):
        return None
    values = raw.to_numpy()  # whole numbers with nulls come out as another type
    return Column(values) if not is_whole or values.dtype.kind in "biu" else None


def _to_arrow(raw: Any, name: object) -> pa.Array:
    try:
        if isinstance(raw, np.ndarray):
            values = raw.astype(object) if raw.dtype.kind in "UT" else raw
            cells = pa.array(values.copy(), from_pandas=True)
        elif isinstance(raw, pa.Array | pa.ChunkedArray):
            cells = raw
        elif raw.dtype in (nw.Int128, nw.UInt128):
            cells = raw.cast(nw.Float64).to_arrow()
        elif _holds_intervals(raw):
            cells = pa.array(raw.to_native().cat.rename_categories(str))
        else:
            cells = raw.to_arrow()
    except (pa.ArrowException, OverflowError) as error:
        kinds = ", ".join(
            sorted(
                {type(value).__name__ for value in (raw if isinstance(raw, np.ndarray) else raw.to_numpy())}
            )
        )
        raise TypeError(
            f"Column {name!r} holds {kinds}. Each cell of the X argument must be a string, a number "
            "or a date, with one kind to a column."
        ) from error
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _holds_intervals(series: nw.Series[Any]) -> bool:
    """As `pandas.cut` gives them. Arrow has no text form for these."""
    categories = getattr(getattr(series.to_native(), "dtype", None), "categories", None)
    return str(getattr(categories, "dtype", "")).startswith("interval")


def _kind(cells: pa.Array, name: object) -> Kind:
    is_, type_ = pa.types, cells.type
    if is_.is_integer(type_) or is_.is_floating(type_) or is_.is_decimal(type_) or is_.is_null(type_):
        return Kind.NUMBER
    if is_.is_timestamp(type_):
        return Kind.INSTANT if type_.tz else Kind.DATETIME
    if _is_text(type_) or is_.is_dictionary(type_):
        return Kind.CATEGORY
    tests = {
        Kind.BOOLEAN: is_.is_boolean,
        Kind.DATE: is_.is_date,
        Kind.TIME: is_.is_time,
        Kind.DURATION: is_.is_duration,
    }
    for kind, test in tests.items():
        if test(type_):
            return kind
    raise ValueError(
        f"Column {name!r} is of type {type_}, which a tree cannot split. Leave it out or convert it."
    )


def _is_text(type_: pa.DataType) -> bool:
    return pa.types.is_string(type_) or pa.types.is_large_string(type_) or pa.types.is_string_view(type_)


def _undone_dictionary(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _quantities(cells: pa.Array) -> Column:
    """Numbers as they are, and anything on a calendar or clock in whole microseconds."""
    if cells.null_count == len(cells):
        return _all_missing(len(cells))
    if pa.types.is_decimal(cells.type):
        cells = as_floats(cells)
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    unit = getattr(cells.type, "unit", None)
    if unit:
        cells = cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32()).cast(pa.int64())
    missing = cells.is_null().to_numpy(zero_copy_only=False) if cells.null_count else None
    values = cells.fill_null(pa.scalar(0).cast(cells.type)).to_numpy(zero_copy_only=False)
    if unit:
        values = values // 1000 if unit == "ns" else values * MICROSECONDS_IN[unit]
    return Column(values, missing)


def _in_days(microseconds: Column) -> Column:
    return microseconds._replace(values=microseconds.values // DAY)


def _all_missing(n_rows: int) -> Column:
    return Column(np.broadcast_to(np.int64(0), n_rows), np.broadcast_to(True, n_rows))


def _distinct(
    cells: pa.Array, indexer: TextIndexer | None, levels: Array | None = None
) -> tuple[pa.Array, Array]:
    """Some values, as text, int64 or float64, and each row's index into them, -1 if it is missing.

    A value that has several forms takes the one that is among `levels`.
    """
    if _is_text(cells.type):
        cells = cells.cast(pa.large_string())
        if indexer and (found := indexer(cells)):
            return found
    if not pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_encode()
    values = cells.dictionary
    if (
        pa.types.is_integer(values.type)
        or pa.types.is_floating(values.type)
        or pa.types.is_decimal(values.type)
    ):
        if not pa.types.is_integer(values.type):
            floats = as_floats(values)
            if levels is not None and levels.dtype != object and pa.types.is_decimal(values.type):
                direct = values.cast(pa.float64())  # saved models may hold these
                floats = pc.if_else(pc.is_in(direct, pa.array(levels.astype(float))), direct, floats)
            values = pc.add(floats, 0.0)  # no -0.0
            values = pc.if_else(pc.is_nan(values), None, values)
        try:
            values = values.cast(pa.int64())
        except pa.ArrowInvalid:
            values = values.cast(pa.float64(), safe=False)
    elif levels is not None and pa.types.is_temporal(values.type):
        values = moments_as_levels(values.cast(pa.large_string()), levels)
    else:
        values = values.cast(pa.large_string())
    return values, cells.indices.cast(pa.int32()).fill_null(-1).to_numpy()


def _positions(values: pa.Array, levels: pa.Array) -> Array:
    return pc.index_in(values, levels).fill_null(-1).to_numpy()


def _matched_categories(
    distinct: pa.Array, index: Array, name: object, feature: Feature, refuse_unknown: bool
) -> Column:
    assert feature.levels is not None
    assert feature.bins is not None
    is_text = pa.types.is_large_string(distinct.type)
    if len(feature.levels) and is_text != (feature.levels.dtype == object):
        then, now = ("numbers", "text") if is_text else ("text", "numbers")
        raise ValueError(f"Column {name!r} held {then} in training, but holds {now} here.")
    known = np.arange(len(feature.levels))
    if len(distinct) * FEW_AMONG_LEVELS < len(known):  # only the levels that these values would sort beside
        known = feature.levels.searchsorted(distinct.drop_null().to_numpy(zero_copy_only=False)).clip(
            max=known[-1]
        )
    levels = pa.array(feature.levels[known], distinct.type if is_text or not len(known) else None)
    common_type = distinct.type if levels.type == distinct.type else pa.float64()
    position = _positions(distinct.cast(common_type, safe=False), levels.cast(common_type, safe=False))
    if refuse_unknown:
        is_unknown = np.append((position < 0) & distinct.is_valid().to_numpy(zero_copy_only=False), False)[
            index
        ]
        if is_unknown.any():
            row = int(is_unknown.argmax())
            raise ValueError(
                f"Column {name!r} holds {distinct[index[row]].as_py()!r}, first at position {row:,}, "
                "which training never saw. With handle_unknown='missing' it is routed as a missing value."
            )
    return Column(
        index,
        lookup=np.append(feature.bins[known].astype(np.float32), np.float32("nan"))[np.append(position, -1)],
    )
