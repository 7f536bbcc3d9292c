"""The levels that meet a condition on a feature that is split by its statistics.

Such a feature may have far more levels than its tree has nodes, so a condition keeps only bounds.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gputree.core.types import Array
from gputree.data.schema import Feature


class Bound(NamedTuple):
    statistic: int
    threshold: float
    is_upper: bool  # it admits the values up to the threshold, and otherwise those above it


class CommonestFirst(NamedTuple):
    """A feature's levels in the order in which they are listed, and their (statistics, levels)."""

    levels: Array
    statistics: Array

    def within(self, bounds: tuple[Bound, ...]) -> Array:
        mask = np.ones(len(self.levels), bool)
        for statistic, threshold, is_upper in bounds:
            mask &= (np.less_equal if is_upper else np.greater)(self.statistics[statistic], threshold)
        return mask


_KEPT: WeakKeyDictionary[Feature, CommonestFirst] = WeakKeyDictionary()


def commonest_first(feature: Feature) -> CommonestFirst:
    if feature not in _KEPT:
        order = by_rows(feature)
        statistics = np.array(np.asarray(feature.statistics)[order].T, np.float64, order="C")
        _KEPT[feature] = CommonestFirst(np.asarray(feature.levels)[order], statistics)
    return _KEPT[feature]


def by_rows(feature: Feature) -> Array:
    """The positions of its levels, from the commonest down. The last statistic counts their rows."""
    return np.argsort(-np.asarray(feature.statistics)[:-1, -1], kind="stable")
