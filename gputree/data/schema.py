"""What each feature of a model is, and how its values become numbers."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from gputree.core.types import Array


class Kind(StrEnum):
    NUMBER = "number"
    BOOLEAN = "boolean"
    DATE = "date"  # days since 1970
    DATETIME = "datetime"  # microseconds since 1970, on a clock without a time zone
    INSTANT = "datetime with a time zone"  # microseconds since 1970 in UTC
    TIME = "time"  # microseconds since midnight
    DURATION = "duration"  # microseconds
    CATEGORY = "category"  # the bin of its level


@dataclass(frozen=True, eq=False)
class Feature:
    kind: Kind
    levels: Array | None = None  # sorted: strings as objects, or int64, or float64
    bins: Array | None = None  # each level's bin; levels share bins only if they outnumber `max_bins`
    is_ordered: bool = False  # its bins are split in their order

    @cached_property
    def n_bins(self) -> int:
        return 0 if self.bins is None or not len(self.bins) else int(self.bins.max()) + 1


NUMBER = Feature(Kind.NUMBER)


@dataclass(frozen=True, eq=False)
class Schema:
    features: list[Feature]
    names: list[str] | None
    target: str | None = None  # the name of `y`, if it had one
    na_values: tuple[str, ...] = ()  # cells that were read as missing in the training file
    has_offset: bool = False
    # What the command line was told: two of the training file's columns, and the share that it held out.
    offset: str | None = None
    weight: str | None = None
    holdout: float = 0.0

    @cached_property
    def is_categorical(self) -> Array:
        return np.array([feature.kind == Kind.CATEGORY for feature in self.features])

    @cached_property
    def is_numeric(self) -> bool:
        """Whether a plain numeric array can be read as it is."""
        return all(feature.kind in (Kind.NUMBER, Kind.BOOLEAN) for feature in self.features)

    @property
    def display_names(self) -> list[str]:
        return self.names or [f"feature_{index}" for index in range(len(self.features))]
