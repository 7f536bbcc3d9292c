"""What each feature of a model is, and how its values become numbers."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from gputree.core.segments import ranks_within, starts
from gputree.core.types import MAX_BINS, Array
from gputree.data.outputs import Outputs

DAY = 86_400_000_000  # in microseconds


class Kind(StrEnum):
    NUMBER = "number"
    BOOLEAN = "boolean"
    DATE = "date"  # days since 1970
    DATETIME = "datetime"  # microseconds since 1970, on a clock without a time zone
    INSTANT = "datetime with a time zone"  # microseconds since 1970 in UTC
    TIME = "time"  # microseconds since midnight
    DURATION = "duration"  # microseconds
    FINE_DURATION = "duration in nanoseconds"
    CATEGORY = "category"  # the bin of its level


class LevelType(StrEnum):
    """What a categorical column held, before its levels became text, int64 or float64."""

    TEXT = "text"
    BOOLEAN = "booleans"
    INTEGER = "whole numbers"
    FLOAT64 = "float64 numbers"
    FLOAT32 = "float32 numbers"
    FLOAT16 = "float16 numbers"
    INTERVAL = "intervals"
    DATETIME = "dates"
    INSTANT = "dates with a time zone"
    TIME = "times"
    DURATION = "durations to the nanosecond"  # in microseconds, with any fraction
    WHOLE_MICROSECONDS = "durations"
    DIGITS = "digits"  # text, or durations counted in their column's own unit


@dataclass(frozen=True, eq=False)
class Feature:
    kind: Kind
    levels: Array | None = None  # sorted: strings as objects, or int64, or float64
    bins: Array | None = None  # each level's bin, which only ordered levels share
    is_ordered: bool = False  # its bins are split in their order
    level_type: LevelType = LevelType.TEXT
    order: tuple[Any, ...] | None = None  # the levels of an ordered categorical, from lowest to highest
    has_gaps: bool = False  # some training rows had no level
    markers: tuple[float, ...] = ()  # values of a quantity that stand for missing
    is_plain_text: bool = False  # during a fit: nothing says yet that its levels are categories
    is_left_out: bool = False  # as an identifier is: it has no levels, and every cell counts as missing
    # What trees see in place of many levels: float32 (levels + 1, statistics), with missing values last.
    statistics: Array | None = None

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Without the cached properties."""
        return Feature, tuple(getattr(self, own.name) for own in fields(self))

    @property
    def lacks_levels(self) -> bool:
        """During a fit: it is a category whose levels are still to be learned."""
        return self.kind == Kind.CATEGORY and self.levels is None

    @cached_property
    def arrow_levels(self) -> pa.Array:
        """Each part of a table looks its values up in them."""
        return as_arrow(np.asarray(self.levels))

    @cached_property
    def n_bins(self) -> int:
        return 0 if self.bins is None or not len(self.bins) else int(self.bins.max()) + 1

    @property
    def cell_type(self) -> np.dtype:
        """The narrowest float that holds each of its bins."""
        return np.dtype(np.float32 if self.n_bins <= 1 << 24 else np.float64)

    def with_a_bin_for_each_level(self) -> "Feature":
        return replace(self, bins=np.arange(len(np.asarray(self.levels)), dtype=np.int32))

    @cached_property
    def plain_level_type(self) -> type | None:
        """The Python type whose values match the levels as they stand, if there is one."""
        if self.levels is None:
            return None
        is_short = self.level_type == LevelType.INTEGER and self.levels.dtype.kind == "i"
        return str if self.holds_text else int if is_short else None

    @property
    def holds_text(self) -> bool:
        return self.level_type in (LevelType.TEXT, LevelType.DIGITS)

    @property
    def is_kept_only_if_used(self) -> bool:
        """A long list of texts may be names or addresses, which a model should not hold for nothing."""
        return (
            self.statistics is not None and self.holds_text and (self.n_bins > MAX_BINS or self.is_left_out)
        )

    @cached_property
    def bin_of_level(self) -> dict[Any, int]:
        return dict(zip(np.asarray(self.levels).tolist(), np.asarray(self.bins).tolist(), strict=True))

    def level_like(self, text: str) -> str | None:
        """The level that a text stands for. SQL and ONNX must be able to follow this rule."""
        return self.level_of_spelling.get(text, self.level_of_spelling.get(text.strip(" ")))

    @cached_property
    def level_of_spelling(self) -> dict[str, str]:
        levels = np.asarray(self.levels).tolist()
        others = {text: level for level in reversed(levels) for text in _spellings(level.strip(" "))}
        return others | {level: level for level in levels}


def as_arrow(levels: Array) -> pa.Array:
    return pa.array(levels, pa.large_string() if levels.dtype == object else None)


def _spellings(text: str) -> tuple[str, ...]:
    """As other programs write it: with either encoding of accents, and a boolean in any usual case."""
    if text.lower() in ("true", "false"):
        return text, text.lower(), text.title(), text.upper()
    return (text,) if text.isascii() else (text, normalize("NFC", text), normalize("NFD", text))


NUMBER = Feature(Kind.NUMBER)


class AllStatistics(NamedTuple):
    """Those of a schema in one array, where a row of cells finds its own in one step."""

    columns: Array
    first_rows: Array  # where each column's first level lies; its missing values lie just before
    values: Array


class Reading(NamedTuple):
    """How a column of the training files was read."""

    spelling: str | None  # a decimal mark or an order like "dmy", if the files showed or were given one
    date_shape: str | None  # such as "9.9.9999"
    markers: Mapping[str, list[float]]  # by `Kind`: the missing markers, as numbers or microseconds


@dataclass(frozen=True)
class Source:
    """How the training table was read. It is empty for a frame or an array."""

    form: str | None = None  # a text file's separator, or "document" or "typed"; None if files differed
    flags: Mapping[str, Any] = field(default_factory=dict)  # the `FileOptions` that were given
    readings: Mapping[str, Reading] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Schema:
    features: list[Feature]
    names: list[str] | None
    labels: list[Hashable] | None = None  # a frame's own, if any of them is not text
    target: str | None = None  # the name of `y`, if it had one
    na_values: tuple[str, ...] = ()  # cells that were read as missing in the training file
    source: Source = Source()
    has_offset: bool = False
    # Columns of the training file, and the share that the command line held out.
    offset: str | None = None
    weight: str | None = None
    groups: str | None = None
    event: str | None = None
    holdout: float = 0.0
    holdout_scores: Mapping[str, float | None] | None = None
    outputs: Outputs | None = None  # of a booster that has several

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Schema, tuple(getattr(self, own.name) for own in fields(self))

    @cached_property
    def is_categorical(self) -> Array:
        return np.array([feature.kind == Kind.CATEGORY for feature in self.features])

    @cached_property
    def is_numeric(self) -> bool:
        return all(feature.kind in (Kind.NUMBER, Kind.BOOLEAN) for feature in self.features)

    @cached_property
    def has_markers(self) -> bool:
        return any(feature.markers for feature in self.features)

    @cached_property
    def has_statistics(self) -> bool:
        return any(feature.statistics is not None for feature in self.features)

    @cached_property
    def owners(self) -> Array:
        """The feature of each column that trees split on. Statistics after a feature's first come last."""
        features = np.arange(len(self.features))
        return np.append(features, np.repeat(features, self._n_later_statistics))

    @cached_property
    def statistic_numbers(self) -> Array:
        """Which of its owner's statistics each column is, if that has any."""
        return np.append(np.zeros(len(self.features), np.int64), ranks_within(self._n_later_statistics) + 1)

    @cached_property
    def _n_later_statistics(self) -> Array:
        return np.array(
            [0 if own.statistics is None else own.statistics.shape[1] - 1 for own in self.features]
        )

    @cached_property
    def has_subsets(self) -> Array:
        """For each column, whether its splits are sets of bins."""
        return self.is_categorical[self.owners] & ~self.is_statistic

    @property
    def is_statistic(self) -> Array:
        return self._n_later_statistics[self.owners] > 0

    @property
    def n_columns(self) -> int:
        return len(self.owners)

    def statistic_of(self, column: int) -> Array | None:
        """Its value for each level, and last for missing values. None if the column is no statistic."""
        statistics = self.features[self.owners[column]].statistics
        return None if statistics is None else statistics[:, self.statistic_numbers[column]]

    @cached_property
    def all_statistics(self) -> "AllStatistics":
        found = {column: self.statistic_of(column) for column in range(self.n_columns)}
        rolled = {column: np.roll(own, 1) for column, own in found.items() if own is not None}
        first_rows = starts(np.array(list(map(len, rolled.values())))) + 1
        return AllStatistics(np.array(list(rolled)), first_rows, np.concatenate(list(rolled.values())))

    @property
    def keys(self) -> list[Any] | None:
        """What a new table's columns are matched by."""
        return self.labels or self.names

    @property
    def display_names(self) -> list[str]:
        return self.names or [f"feature_{index}" for index in range(len(self.features))]

    def with_source(self, source: Source) -> "Schema":
        """Each feature takes its column's markers."""
        readings = source.readings
        features = [
            replace(feature, markers=_markers(readings[name], feature.kind)) if name in readings else feature
            for name, feature in zip(self.display_names, self.features, strict=True)
        ]
        return replace(self, features=features, source=source)


def _markers(reading: Reading, kind: Kind) -> tuple[float, ...]:
    if kind == Kind.DATE:
        return tuple(marker // DAY for marker in reading.markers.get(Kind.DATETIME, ()) if not marker % DAY)
    return tuple(reading.markers.get(kind, ()))
