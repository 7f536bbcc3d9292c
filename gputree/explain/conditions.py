"""What a branch, or a path of branches, asks of each feature."""

import datetime
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gputree.core.types import Array
from gputree.data.schema import Feature, Kind


class Wording(NamedTuple):
    list_levels: Callable[[Sequence[Any]], str] = lambda levels: ", ".join(map(repr, levels))
    at_most: str = "<= "
    above: str = "> "
    or_missing: str = " or missing"
    or_unseen: str = " or unseen"


class Demand(NamedTuple):
    """A condition in the tree's own numbers."""

    missing: bool
    above: float | None = None
    at_most: float = math.inf
    bins: Array | None = None  # a mask, for categories

    def both(self, other: "Demand") -> "Demand":
        above = max((bound for bound in (self.above, other.above) if bound is not None), default=None)
        bins = None if self.bins is None or other.bins is None else self.bins & other.bins
        return Demand(self.missing and other.missing, above, min(self.at_most, other.at_most), bins)


@dataclass(frozen=True, repr=False, eq=False)
class Condition:
    """A value meets it if `above < value <= at_most`, or if it is among `categories`; None sets no limit.

    A missing value, and a category that training never saw, meets it if `missing` is true.
    """

    feature: str
    _described: Feature = field(repr=False)
    _demand: Demand = field(repr=False)

    @property
    def missing(self) -> bool:
        return self._demand.missing

    @property
    def only_missing(self) -> bool:
        """Whether no value that is present meets it."""
        demand = self._demand
        if demand.bins is not None:
            return not demand.bins.any()
        return demand.above is not None and demand.above >= demand.at_most

    @property
    def above(self) -> Any:
        return None if self.only_missing else decoded(self._demand.above, self._described.kind)

    @property
    def at_most(self) -> Any:
        return None if self.only_missing else decoded(self._demand.at_most, self._described.kind)

    @cached_property
    def categories(self) -> tuple[Any, ...] | None:
        return None if self._demand.bins is None else self._levels(self._demand.bins)

    @cached_property
    def _text(self) -> str:
        return self.words(Wording())

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Condition({self._text})"

    def words(self, wording: Wording, with_name: bool = True) -> str:
        name = f"{printable(self.feature)} " if with_name else ""
        bins = self._demand.bins
        or_missing = wording.or_missing if self.missing else ""
        if self.only_missing:
            return f"{name}is missing" if bins is None else f"{name}is missing or unseen"
        if bins is not None:
            listed, others = self._levels(bins), self._levels(~bins)
            if self.missing and 0 < len(others) < len(listed):
                return f"{name}not in {{{wording.list_levels(others)}}}{or_missing}"
            levels = wording.list_levels(listed)
            test = f"= {levels}" if len(listed) == 1 else f"in {{{levels}}}"
            return name + test + (or_missing + wording.or_unseen if self.missing else "")
        low, high = (spelled(bound, self._described.kind) for bound in (self.above, self.at_most))
        if low is None and high is None:
            return f"{name}is not missing"
        if self._described.kind == Kind.BOOLEAN:
            return f"{name}is {'false' if low is None else 'true'}{or_missing}"
        if low is None or high is None:
            return (
                name + (f"{wording.at_most}{high}" if low is None else f"{wording.above}{low}") + or_missing
            )
        return f"{low} < {name}{wording.at_most}{high}{or_missing}"

    def _levels(self, bins: Array) -> tuple[Any, ...]:
        assert self._described.levels is not None
        return tuple(self._described.levels[bins[self._described.bins]].tolist())


def merged(earlier: Condition, later: Condition) -> Condition:
    """Two conditions on one feature as one."""
    return Condition(later.feature, later._described, earlier._demand.both(later._demand))


def printable(value: object) -> str:
    """Text with line breaks and terminal codes escaped, so that a name cannot pose as something else."""
    text = str(value)
    return (
        text
        if text.isprintable()
        else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    )


def spelled(value: Any, kind: Kind) -> str | None:
    """A threshold in as few characters as keep it exact."""
    if value is None:
        return None
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, np.datetime64):
        text = str(value).replace("T", " ").removesuffix(".000000")
        return f"{text} UTC" if kind == Kind.INSTANT else text
    return f"-{-value}" if kind == Kind.DURATION and value.days < 0 else str(value)


def decoded(threshold: float | None, kind: Kind) -> Any:
    """A threshold as a value of its feature. Days and microseconds are whole, so rounding down is exact."""
    if threshold is None or threshold == math.inf:
        return None
    if kind in (Kind.NUMBER, Kind.BOOLEAN):
        return threshold
    count = math.floor(threshold)
    if kind == Kind.DURATION:
        return datetime.timedelta(microseconds=count)
    if kind == Kind.FINE_DURATION:
        return np.timedelta64(count, "ns")
    if kind == Kind.TIME:
        return (datetime.datetime.min + datetime.timedelta(microseconds=max(count, 0))).time()
    return np.datetime64(count, "D") if kind == Kind.DATE else np.datetime64(count, "us")
