"""A categorical column's values as levels, and new values matched to the levels that a model learned."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array
from gputree.data.names import listing
from gputree.data.schema import Feature, LevelType, as_arrow

FEW_AMONG_LEVELS = 16
# Arrow hashes the levels anew for each search. Beyond so many, they are sought among the values instead.
MAX_HASHED_LEVELS = 2000
ARROW_MOMENT = r"(?=\d)(\d{4}-\d\d-\d\d ?)?(\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d{4})?)?"
FLOAT_TYPES = {LevelType.FLOAT16: np.float16, LevelType.FLOAT32: np.float32, LevelType.FLOAT64: np.float64}
NUMBERS = {LevelType.INTEGER, *FLOAT_TYPES}
MOMENTS = {LevelType.DATETIME, LevelType.INSTANT, LevelType.TIME}
TEXT = pa.large_string()

# Gives values that stand for the same level the same key.
Key = Callable[[pa.Array], pa.Array]


class Values(NamedTuple):
    """A column's distinct values."""

    plain: pa.Array  # text, int64 or float64
    type: LevelType


class Unseen(NamedTuple):
    """What becomes of values that are none of their feature's levels."""

    is_refused: bool
    found: dict[Any, list[Any]]  # otherwise they are gathered here, by column

    def notices(self) -> dict[Any, str]:
        return {
            name: f"Column {name!r} holds {listing(values)}, which training never saw: routed as missing."
            for name, values in sorted(self.found.items(), key=lambda item: str(item[0]))
        }


def is_period(type_: pa.DataType) -> bool:
    return getattr(type_, "extension_name", None) == "pandas.period"


def as_periods(cells: pa.Array) -> Any:
    """pandas has defined their type, and so is there."""
    return cells.type.to_pandas_dtype().__from_arrow__(cells)


def as_floats(numbers: pa.Array) -> pa.Array:
    """A decimal goes through text, since its direct cast is not always the nearest float."""
    exact = numbers.cast(pa.string()) if pa.types.is_decimal(numbers.type) else numbers
    return exact.cast(pa.float64(), safe=False)


def plain_values(values: pa.Array, name: object, learned: Feature | None = None) -> Values:
    is_, type_ = pa.types, values.type
    if is_.is_integer(type_) or is_.is_decimal(type_):
        return _exact_numbers(values, name)
    if is_.is_floating(type_) or is_.is_null(type_):
        by_type = {pa.float16(): LevelType.FLOAT16, pa.float32(): LevelType.FLOAT32}
        return Values(_whole_if_possible(as_floats(values)), by_type.get(type_, LevelType.FLOAT64))
    if is_.is_duration(type_):
        return _durations(values, learned.level_type if learned else LevelType.DURATION)
    if is_period(type_):
        return _periods(values, learned)
    level_type = LevelType.BOOLEAN if is_.is_boolean(type_) else LevelType.TEXT
    if is_.is_temporal(type_):
        level_type = LevelType.INSTANT if getattr(type_, "tz", None) else LevelType.DATETIME
    return Values(values.cast(TEXT), LevelType.TIME if is_.is_time(type_) else level_type)


def level_positions(values: Values, feature: Feature, name: object) -> Array:
    """Each value's position among the feature's levels, or -1."""
    assert feature.levels is not None
    level_type = LevelType.TEXT if feature.holds_text else feature.level_type
    levels, plain, types = feature.levels, values.plain, {values.type, level_type}
    if not len(levels):
        return np.full(len(plain), -1)
    is_like_levels = (plain.type == TEXT) == (levels.dtype == object)
    if values.type in MOMENTS and len(types & MOMENTS) == 1 and _are_moments(levels):
        return _exact_positions(moments_as_levels(plain, levels), feature)
    if is_like_levels and len(types) == 1 and values.type != LevelType.INTERVAL:
        return _text_positions(plain, feature) if feature.holds_text else _exact_positions(plain, feature)
    mismatch = f"Column {name!r} held {level_type} in training, but holds {values.type} here"
    known = pa.array(levels)
    if values.type == LevelType.TEXT:
        values = values._replace(plain=(plain := pc.utf8_trim_whitespace(plain)))
    if not (key := _common_key(values, known, level_type)):
        raise ValueError(f"{mismatch}. Convert it to the type that it had.")
    positions, is_unclear = positions_by_key(key(plain), key(known))
    if is_unclear.any():
        value = plain[int(is_unclear.argmax())].as_py()
        raise ValueError(f"{mismatch}, so {value!r} might be one of several levels.")
    return positions


def positions_by_key(keys: pa.Array, level_keys: pa.Array) -> tuple[Array, Array]:
    """The first level with each key, or -1, and whether there are more."""
    first = positions_in(keys, level_keys)
    last = len(level_keys) - 1 - positions_in(keys, level_keys[::-1])
    return first, (first >= 0) & (first != last)


def positions_in(values: pa.Array, levels: pa.Array) -> Array:
    """Each value's first position among the levels, or -1."""
    if len(levels) <= max(len(values), MAX_HASHED_LEVELS) or values.type != levels.type:
        return pc.index_in(values, levels, skip_nulls=True).fill_null(-1).to_numpy()
    positions = _sought_among(values, levels)
    if len(others := np.flatnonzero(positions < 0)):  # they may repeat an earlier value
        encoded = values.take(others).dictionary_encode()
        found = np.append(_sought_among(encoded.dictionary, levels), -1)
        positions[others] = found[encoded.indices.fill_null(-1).to_numpy()]
    return positions


def _sought_among(values: pa.Array, levels: pa.Array) -> Array:
    """As `positions_in`, but a value that recurs has its position only the first time."""
    of_level, positions = positions_in(levels, values), np.full(len(values), -1, np.int32)
    last_to_first = np.flatnonzero(of_level >= 0)[::-1]
    positions[of_level[last_to_first]] = last_to_first
    return positions


def moments_as_levels(texts: pa.Array, levels: Array) -> pa.Array:
    """Dates and times, as the levels of the same values spell them. Arrow's text shows the unit and zone."""
    if not _are_moments(levels):
        return texts
    known = pa.array(levels, texts.type)
    alike = known.take(pc.index_in(_moment_keys(texts), _moment_keys(known)))
    return pc.if_else(pc.is_in(texts, known), texts, pc.coalesce(alike, texts))


def _are_moments(levels: Array) -> bool:
    return bool(len(levels) and isinstance(levels[0], str) and re.fullmatch(ARROW_MOMENT, levels[0]))


def _durations(values: pa.Array, learned: LevelType) -> Values:
    """Counted as the levels of that type are."""
    if learned == LevelType.DIGITS:
        return Values(values.cast(TEXT), LevelType.TEXT)
    if learned == LevelType.WHOLE_MICROSECONDS:
        return Values(values.cast(pa.duration("us"), safe=False).cast(TEXT), learned)
    if values.type.unit != "ns":
        return Values(values.cast(pa.duration("us")).cast(TEXT), LevelType.DURATION)
    thousandths = values.cast(pa.int64()).cast(pa.decimal128(19)).view(pa.decimal128(19, 3))
    return Values(pc.replace_substring_regex(thousandths.cast(TEXT), r"\.0+$", ""), LevelType.DURATION)


def _periods(values: pa.Array, learned: Feature | None) -> Values:
    """As text like 2021-01, unless the levels are the ordinals that pandas stores."""
    texts = pa.array(list(map(str, as_periods(values))), TEXT, mask=np.asarray(values.is_null()))
    if learned is not None and np.asarray(learned.levels).dtype == object:
        ordinals = values.storage.cast(TEXT)
        texts = pc.if_else(pc.is_in(ordinals, pa.array(learned.levels, TEXT)), ordinals, texts)
    return Values(texts, LevelType.TEXT)


def _exact_numbers(values: pa.Array, name: object) -> Values:
    digits = pc.replace_substring_regex(values.cast(TEXT), r"\.0*$", "") if _is_wide(values) else values
    with suppress(pa.ArrowInvalid):
        return Values(digits.cast(pa.int64()), LevelType.INTEGER)
    floats = as_floats(values)
    if pc.all(pc.match_substring_regex(digits, r"^-?\d+$")).as_py():
        return Values(digits, LevelType.INTEGER)
    if len(floats.unique()) < len(values.unique()):
        raise ValueError(f"Column {name!r} has decimals that float64 cannot tell apart. Convert it to text.")
    return Values(_whole_if_possible(floats), LevelType.FLOAT64)


def _is_wide(values: pa.Array) -> bool:
    return pa.types.is_decimal(values.type) or pa.types.is_uint64(values.type)


def _whole_if_possible(floats: pa.Array) -> pa.Array:
    floats = pc.if_else(pc.is_nan(floats), None, pc.add(floats, 0.0))  # no -0.0
    with suppress(pa.ArrowInvalid):
        return floats.cast(pa.int64())
    return floats


def _text_positions(texts: pa.Array, feature: Feature) -> Array:
    positions = _exact_positions(texts, feature)
    if len(others := np.flatnonzero(positions < 0)):
        alike = [None if own is None else feature.level_like(own) for own in texts.take(others).to_pylist()]
        positions[others] = _exact_positions(pa.array(alike, TEXT), feature)
    return positions


def _exact_positions(values: pa.Array, feature: Feature) -> Array:
    levels = np.asarray(feature.levels)
    if len(values) * FEW_AMONG_LEVELS < len(levels):  # only the levels that these values would sort beside
        near = levels.searchsorted(values.drop_null().to_numpy(zero_copy_only=False))
        near = near.clip(max=len(levels) - 1)
        known = as_arrow(levels[near])
    else:
        near, known = np.arange(len(levels)), feature.arrow_levels
    common_type = values.type if known.type == values.type else pa.float64()
    found = positions_in(values.cast(common_type, safe=False), known.cast(common_type, safe=False))
    return np.append(near, -1)[found]


def _common_key(values: Values, levels: pa.Array, level_type: LevelType) -> Key | None:
    """None if values of one type cannot be compared with levels of the other."""
    types = {values.type, level_type}
    if types == {LevelType.INTEGER}:
        return lambda numbers: numbers.cast(TEXT)
    if types <= NUMBERS:
        return partial(_rounded, next(dtype for own, dtype in FLOAT_TYPES.items() if own in types))
    if LevelType.BOOLEAN in types:
        other = levels if values.type == LevelType.BOOLEAN else values.plain
        return _boolean_keys if _boolean_keys(other).null_count < len(other) else None
    if types <= {LevelType.INTERVAL, LevelType.TEXT}:
        return _interval_keys
    if values.type == LevelType.TEXT and level_type in MOMENTS:
        return (
            _moment_keys
            if pc.all(pc.match_substring_regex(values.plain, r"^\d{4}-|^\d\d:")).as_py()
            else None
        )
    if (
        types == {LevelType.INTEGER, LevelType.TEXT}
        and values.plain.type == TEXT
        and levels.type == pa.string()
    ):
        return lambda digits: digits.cast(TEXT)
    return None


def _rounded(dtype: type, numbers: pa.Array) -> pa.Array:
    floats = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore"):
        return pa.array(floats.astype(dtype).astype(np.float64) + 0.0, from_pandas=True)


def _boolean_keys(values: pa.Array) -> pa.Array:
    words = pc.utf8_lower(pc.utf8_trim_whitespace(values.cast(TEXT)))
    return pc.bit_wise_and(pc.index_in(words, pa.array(["false", "true", "0", "1"], TEXT)), 1)


def _interval_keys(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts.cast(TEXT), r"\.0+([,\])])", r"\1")


def _moment_keys(texts: pa.Array) -> pa.Array:
    texts = texts.cast(TEXT)
    with suppress(pa.ArrowInvalid):  # unless they have zones
        texts = texts.cast(pa.timestamp("ns", "UTC")).cast(TEXT)
    texts = pc.replace_substring_regex(texts, r"(:\d\d)(?:\.0+|(\.\d*[1-9])0+)$", r"\1\2")
    return pc.replace_substring_regex(pc.replace_substring(texts, "T", " "), " 00:00:00$", "")
