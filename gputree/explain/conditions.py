"""What a branch, or a path of branches, asks of each feature."""

import datetime
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gputree.core.types import MAX_BINS, Array
from gputree.data.schema import Feature, Kind
from gputree.explain.level_sets import Bound, commonest_first

# So many stand for a set that is too long to list, if it is known which levels are the commonest.
N_COMMONEST = 10


class Wording(NamedTuple):
    spell_level: Callable[[Any], str] = repr
    max_levels: int = MAX_BINS  # a longer set is shortened
    at_most: str = "<= "
    above: str = "> "
    or_missing: str = " or missing"
    or_unseen: str = " or unseen"

    def listed(self, first: Array, n_levels: int, are_commonest: bool = False) -> str:
        """Given the first `max_levels` of so many levels."""
        first = first[:N_COMMONEST] if are_commonest and n_levels > len(first) else first
        text = ", ".join(map(self.spell_level, first.tolist()))
        return f"{text} and {n_levels - len(first):,} more" if n_levels > len(first) else text


class Demand(NamedTuple):
    """A condition in the tree's own numbers."""

    missing: bool
    above: float | None = None
    at_most: float = math.inf
    bins: Array | None = None  # a mask, for categories
    bounds: tuple[Bound, ...] = ()  # in its place, for those that are split by their statistics

    def both(self, other: "Demand") -> "Demand":
        above = max((bound for bound in (self.above, other.above) if bound is not None), default=None)
        bins = None if self.bins is None or other.bins is None else self.bins & other.bins
        at_most = min(self.at_most, other.at_most)
        return Demand(self.missing and other.missing, above, at_most, bins, self.bounds + other.bounds)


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
        if self._described.levels is not None:
            return not self._levels()[1].any()
        return demand.above is not None and demand.above >= demand.at_most

    @property
    def above(self) -> Any:
        return None if self.only_missing else decoded(self._demand.above, self._described.kind)

    @property
    def at_most(self) -> Any:
        return None if self.only_missing else decoded(self._demand.at_most, self._described.kind)

    @cached_property
    def categories(self) -> tuple[Any, ...] | None:
        if self._described.levels is None:
            return None
        levels, is_admitted = self._levels()
        return tuple(sorted(levels[is_admitted].tolist()))

    @cached_property
    def _text(self) -> str:
        return self.words(Wording())

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Condition({self._text})"

    def words(self, wording: Wording, with_name: bool = True) -> str:
        name = f"{printable(self.feature)} " if with_name else ""
        if self._described.levels is not None:
            return name + self._set_in_words(wording)
        if self.only_missing:
            return f"{name}is missing"
        or_missing = wording.or_missing if self.missing else ""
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

    def named_levels(self) -> tuple[Array, Array, bool]:
        """All levels, a mask of those that its words name, and whether it excludes those."""
        levels, is_admitted = self._levels()
        is_negated = self.missing and 2 * int(np.count_nonzero(is_admitted)) > len(levels)
        return levels, ~is_admitted if is_negated else is_admitted, is_negated

    def _set_in_words(self, wording: Wording) -> str:
        levels, is_named, is_negated = self.named_levels()
        named = np.flatnonzero(is_named)
        listed = wording.listed(levels[named[: wording.max_levels]], len(named), bool(self._demand.bounds))
        if is_negated:
            return f"not in {{{listed}}}{wording.or_missing}"
        if self.missing and not len(named):
            return "is missing or unseen"
        test = f"= {listed}" if len(named) == 1 else f"in {{{listed}}}"
        return test + (wording.or_missing + wording.or_unseen if self.missing else "")

    def _levels(self) -> tuple[Array, Array]:
        """All of them, in the order in which they are listed, and a mask of those that meet it."""
        feature, demand = self._described, self._demand
        if demand.bins is not None:
            return np.asarray(feature.levels), demand.bins[feature.bins]
        ordered = commonest_first(feature)
        return ordered.levels, ordered.within(demand.bounds)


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
