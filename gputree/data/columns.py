"""One column of a frame or array as numbers: quantities as they are, dates as counts, categories as codes."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array
from gputree.data.levels import (
    Unseen,
    Values,
    as_floats,
    as_periods,
    is_period,
    level_positions,
    plain_values,
    positions_in,
)
from gputree.data.schema import DAY, NUMBER, Feature, Kind, LevelType
from gputree.data.table import Column
from gputree.data.texts import ISO_8601, read_moments

LONG_INTEGER = pa.decimal256(76)
ARROW_FLOATS = pa.float32(), pa.float64()
MICROSECONDS_IN = {"s": 1_000_000, "ms": 1000, "us": 1}
# Each kind's values are also those of the other.
WIDER_KINDS = {Kind.BOOLEAN: Kind.NUMBER, Kind.DATE: Kind.DATETIME, Kind.DURATION: Kind.FINE_DURATION}

# A quicker way to a large_string column's distinct values and each row's index into them, -1 if missing.
# It may decline with None.
TextIndexer = Callable[[pa.Array], tuple[pa.Array, Array] | None]


class Examined(NamedTuple):
    """A training column. A category has no levels yet, since an identifier's would take long to sort."""

    column: Column  # of a category: indices into `distinct`, -1 if missing
    feature: Feature
    distinct: pa.Array | None = None  # only plain text is sure to have no nulls or repeats


def examine_column(
    raw: Any, name: object, categorical: bool | None, indexer: TextIndexer | None = None
) -> Examined:
    """`categorical` is None to go by the column's type. Plain text is still to be `judged`."""
    if not categorical and (plain := _plain_numbers(raw)):
        return Examined(plain, Feature(Kind.BOOLEAN) if plain.values.dtype == bool else NUMBER)
    with _naming(name):
        cells = _to_arrow(raw, name)
        kind = kind_of_type(cells.type, name)
        is_typed = pa.types.is_dictionary(cells.type)
        if not (categorical or (categorical is None and is_typed) or is_text(cells.type)):
            return Examined(*_learn_quantity(_as_quantities(cells), name))
        values, index = _distinct(raw, cells, name, indexer)
    is_ordered = getattr(cells.type, "ordered", False) or isinstance(getattr(raw, "dtype", None), nw.Enum)
    feature = Feature(
        Kind.CATEGORY,
        level_type=values.type,
        order=tuple(pc.unique(values.plain).drop_null().to_pylist()) if is_ordered else None,
        is_plain_text=kind == Kind.CATEGORY and not (categorical or is_typed),
    )
    return Examined(Column(index), feature, values.plain)


def learn_levels(column: Column, feature: Feature, distinct: pa.Array) -> tuple[Column, Feature]:
    """An examined category's values become codes into its sorted levels, -1 if missing."""
    levels = pc.unique(distinct).drop_null().sort()
    codes = np.append(positions_in(distinct, levels), -1).astype(np.min_scalar_type(-len(levels) - 1))
    coded = Column(codes.take(column.values), bounds=(-1, len(levels) - 1))
    return coded, replace(feature, levels=levels.to_numpy(zero_copy_only=False))


def _learn_quantity(cells: pa.Array, name: object) -> tuple[Column, Feature]:
    if (kind := kind_of_type(cells.type, name)) == Kind.CATEGORY:
        raise ValueError(f"Column {name!r} holds text, but is not among the categorical_features.")
    if kind == Kind.DURATION and cells.type.unit == "ns":
        counts = _counts(cells)
        if (counts.values % 1000).any():
            return counts, Feature(Kind.FINE_DURATION)
    column = quantities(cells)
    # pandas has no type for dates alone.
    if kind == Kind.DATETIME and not (column.values % DAY).any():
        kind = Kind.DATE
    return _in_days(column) if kind == Kind.DATE else column, Feature(kind)


def read_column(
    raw: Any, name: object, feature: Feature, unseen: Unseen, indexer: TextIndexer | None = None
) -> Column:
    """Read a column as the feature that a model learned."""
    if feature.is_left_out:
        return Column(np.full(len(raw), -1, np.int8), lookup=np.full(1, np.nan, np.float32), bounds=(-1, -1))
    if feature.kind in (Kind.NUMBER, Kind.BOOLEAN) and (plain := _plain_numbers(raw)):
        return without_markers(plain, feature.markers)
    with _naming(name):
        cells = _to_arrow(raw, name)
        if cells.null_count == len(cells):
            return _all_missing(len(cells))
        if feature.kind == Kind.CATEGORY:
            return _read_levels(*_distinct(raw, cells, name, indexer, feature), name, feature, unseen)
        cells = _as_quantities(cells)
        if is_text(cells.type) and feature.kind in ISO_8601:
            cells = read_moments(cells, name, feature.kind)
        kind = kind_of_type(cells.type, name)
        if WIDER_KINDS.get(kind, kind) != WIDER_KINDS.get(feature.kind, feature.kind):
            found = "text" if kind == Kind.CATEGORY else f"a {kind}"
            raise ValueError(
                f"Column {name!r} was a {feature.kind} in training, but is {found} here. "
                "Convert it, or read its file with gputree.scan."
            )
        column = _nanoseconds(cells) if feature.kind == Kind.FINE_DURATION else quantities(cells)
    return without_markers(_in_days(column) if feature.kind == Kind.DATE else column, feature.markers)


def without_markers(column: Column, markers: Sequence[float]) -> Column:
    if not markers:
        return column
    values = column.values
    with np.errstate(over="ignore"):  # as the column would round them
        rounded = np.array(markers).astype(values.dtype if values.dtype.kind == "f" else np.float64)
    is_marker = np.isin(values, rounded[np.isfinite(rounded)])
    return column._replace(missing=is_marker if column.missing is None else is_marker | column.missing)


@contextmanager
def _naming(name: object) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise ValueError(
            f"Column {name!r} is of a type that cannot be kept as it is ({error}). "
            "Convert it to numbers, dates or text."
        ) from error


def _plain_numbers(raw: Any) -> Column | None:
    """A column whose memory can be read where it lies."""
    if isinstance(raw, np.ndarray):
        mask = np.ma.getmaskarray(raw) if np.ma.is_masked(raw) else None
        return Column(np.asarray(raw), mask) if raw.dtype.kind in "biuf" else None
    if isinstance(raw, pa.Array | pa.ChunkedArray):
        is_plain = (pa.types.is_integer(raw.type) or raw.type in ARROW_FLOATS) and not raw.null_count
        return Column(np.asarray(raw)) if is_plain else None
    dtype = raw.dtype
    is_whole = (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)) or dtype == nw.Boolean
    if not (is_whole or dtype.is_float()):
        return None
    values = raw.to_numpy()  # whole numbers with nulls come out as another type
    return Column(values) if not is_whole or values.dtype.kind in "biu" else None


def _to_arrow(raw: Any, name: object) -> pa.Array:
    if isinstance(raw, pa.Array | pa.ChunkedArray):
        cells = raw
    elif _holds_intervals(raw):
        cells = _interval_texts(raw)
    elif isinstance(raw, np.ndarray) or (raw.dtype == nw.Object and raw.implementation.is_polars()):
        cells = _from_objects(raw if isinstance(raw, np.ndarray) else raw.to_numpy(), name)
    elif raw.dtype in (nw.Int128, nw.UInt128):
        cells = raw.cast(nw.String).to_arrow().cast(LONG_INTEGER)
    else:
        try:
            cells = raw.to_arrow()
        except (pa.ArrowException, OverflowError, TypeError):
            cells = _from_objects(raw.to_numpy(), name)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _from_objects(values: Array, name: object) -> pa.Array:
    values = values.astype(object) if values.dtype.kind in "UT" else values.copy()
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "h", "m"):
        values = values.astype(f"{values.dtype.kind}8[s]")  # Arrow lacks these units
    for type_ in (None, LONG_INTEGER):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            cells = pa.array(values, type_, from_pandas=True)
            if pa.types.is_duration(cells.type) and any(getattr(own, "nanoseconds", 0) > 0 for own in values):
                return pa.array(values, pa.duration("ns"), from_pandas=True)  # Arrow guesses microseconds
            return cells
    if any(type(value).__name__ == "Period" for value in values):
        with suppress(ValueError, TypeError):
            return pa.array(sys.modules["pandas"].PeriodIndex(values).array)
    kinds = ", ".join(sorted({type(value).__name__ for value in values}))
    raise TypeError(
        f"Column {name!r} holds {kinds}. Each cell of the X argument must be a string, a number "
        "or a date, with one kind to a column."
    )


def _holds_intervals(raw: Any) -> bool:
    """As `pandas.cut` gives them. Arrow has no text form for these."""
    if isinstance(raw, np.ndarray):
        return raw.dtype == object and hasattr(raw[0], "closed_left")
    dtype = getattr(raw.to_native(), "dtype", None) if isinstance(raw, nw.Series) else None
    return str(getattr(getattr(dtype, "categories", None), "dtype", dtype)).startswith("interval[")


def _interval_texts(raw: Any) -> pa.Array:
    if isinstance(raw, np.ndarray):
        return pa.array([str(cell) if hasattr(cell, "closed_left") else None for cell in raw])
    return pa.array(raw.to_native().astype("category").cat.rename_categories(str))


def kind_of_type(type_: pa.DataType, name: object) -> Kind:
    is_ = pa.types
    if is_.is_integer(type_) or is_.is_floating(type_) or is_.is_decimal(type_) or is_.is_null(type_):
        return Kind.NUMBER
    if is_period(type_):
        return Kind.DATETIME
    if is_.is_timestamp(type_):
        return Kind.INSTANT if type_.tz else Kind.DATETIME
    if is_text(type_) or is_.is_dictionary(type_):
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


def is_text(type_: pa.DataType) -> bool:
    return pa.types.is_string(type_) or pa.types.is_large_string(type_) or pa.types.is_string_view(type_)


def _as_quantities(cells: pa.Array) -> pa.Array:
    """Without a dictionary. A period stands for its first moment."""
    if pa.types.is_dictionary(cells.type):
        values = cells.dictionary
        cells = (values.cast(pa.large_string()) if is_text(values.type) else values).take(cells.indices)
    return period_starts(cells) if is_period(cells.type) else cells


def period_starts(cells: pa.Array) -> pa.Array:
    return pa.array(as_periods(cells).to_timestamp().to_numpy(), from_pandas=True)


def quantities(cells: pa.Array) -> Column:
    """Numbers as they are, and anything on a calendar or clock in whole microseconds."""
    if cells.null_count == len(cells):
        return _all_missing(len(cells))
    if pa.types.is_decimal(cells.type):
        cells = as_floats(cells)
    if pa.types.is_float16(cells.type):
        cells = cells.cast(pa.float32())
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    (values, missing, *_), unit = _counts(cells), getattr(cells.type, "unit", None)
    if unit:
        values = values // 1000 if unit == "ns" else values * MICROSECONDS_IN[unit]
    return Column(values, missing)


def _counts(cells: pa.Array) -> Column:
    """Numbers as they are, and anything else in its own unit."""
    if hasattr(cells.type, "unit"):
        cells = cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32()).cast(pa.int64())
    missing = cells.is_null().to_numpy(zero_copy_only=False) if cells.null_count else None
    return Column(cells.fill_null(pa.scalar(0).cast(cells.type)).to_numpy(zero_copy_only=False), missing)


def _nanoseconds(durations: pa.Array) -> Column:
    counts, unit = _counts(durations), durations.type.unit
    return (
        counts if unit == "ns" else counts._replace(values=counts.values * (1000.0 * MICROSECONDS_IN[unit]))
    )


def _in_days(microseconds: Column) -> Column:
    return microseconds._replace(values=microseconds.values // DAY)


def _all_missing(n_rows: int) -> Column:
    return Column(np.broadcast_to(np.int64(0), n_rows), np.broadcast_to(True, n_rows))


def _distinct(
    raw: Any, cells: pa.Array, name: object, indexer: TextIndexer | None, learned: Feature | None = None
) -> tuple[Values, Array]:
    """Some values, and each row's index into them, -1 if it is missing."""
    found = None
    if is_text(cells.type):
        cells = cells.cast(pa.large_string())
        found = indexer and indexer(cells)
    elif is_period(cells.type):  # Arrow encodes only the ordinals
        encoded = cells.storage.dictionary_encode()
        cells = pa.DictionaryArray.from_arrays(encoded.indices, cells.type.wrap_array(encoded.dictionary))
    if not found:
        cells = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
        found = cells.dictionary, cells.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    values = plain_values(found[0], name, learned)
    return values._replace(type=LevelType.INTERVAL) if _holds_intervals(raw) else values, found[1]


def _read_levels(values: Values, index: Array, name: object, feature: Feature, unseen: Unseen) -> Column:
    assert feature.bins is not None
    position = level_positions(values, feature, name)
    is_unseen = np.append((position < 0) & values.plain.is_valid().to_numpy(zero_copy_only=False), False)
    if is_unseen.any() and len(rows := np.flatnonzero(is_unseen[index])):
        if unseen.is_refused:
            raise ValueError(
                f"Column {name!r} holds {values.plain[index[rows[0]]].as_py()!r}, first at position "
                f"{rows[0]:,}, which training never saw. With handle_unknown='missing' it is routed as a "
                "missing value."
            )
        unseen.found[name] = values.plain.take(pc.unique(index[rows])).to_pylist()
    is_known, lookup = position >= 0, np.full(len(position) + 1, np.nan, feature.cell_type)
    lookup[:-1][is_known] = feature.bins[position[is_known]]
    return Column(index, lookup=lookup)
