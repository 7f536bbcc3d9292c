"""The levels that a report holds, and its conditions in a form that the page's script can test."""

from typing import Any

import numpy as np

from gputree.core.types import Array
from gputree.data.schema import Feature
from gputree.explain.conditions import Condition, Wording, printable
from gputree.explain.level_sets import commonest_first

WORDING = Wording(max_levels=60)


class PageLevels:
    """Only the levels that a condition names: a report gets passed on, and the others may be private."""

    def __init__(self, features: list[Feature], names: list[str]) -> None:
        self._features, self._names = features, names
        self._is_named: dict[int, Array] = {}
        # By feature and statistic: its distinct values. The page gets only their ranks.
        self._values: dict[int, dict[int, Array]] = {}

    def words(self, condition: Condition, index: int) -> list[Any]:
        """Its text and, for categories, what `admits` in search.js takes, and whether the text is negated."""
        text, demand = condition.words(WORDING), condition._demand
        if self._features[index].levels is None:
            return [text]
        _, is_named, is_negated = condition.named_levels()
        self._is_named[index] = self._is_named.get(index, False) | is_named
        if demand.bins is not None:
            return [text, np.packbits(demand.bins).tobytes().hex(), is_negated]
        bounds = [
            [statistic, int(self._distinct(index, statistic).searchsorted(threshold, "right")), int(is_upper)]
            for statistic, threshold, is_upper in demand.bounds
        ]
        return [text, bounds, is_negated]

    def by_feature(self) -> dict[int, dict[str, Any]]:
        found = {}
        for index, is_named in self._is_named.items():
            feature, places = self._features[index], dict[str, Any]()
            if feature.statistics is None:
                levels, places["bins"] = (
                    np.asarray(feature.levels),
                    np.asarray(feature.bins)[is_named].tolist(),
                )
            else:
                levels, statistics = commonest_first(feature)
                places["ranks"] = {
                    statistic: values.searchsorted(statistics[statistic, is_named]).tolist()
                    for statistic, values in self._values[index].items()
                }
            name = printable(self._names[index])
            found[index] = {"name": name, "levels": list(map(repr, levels[is_named].tolist())), **places}
        return found

    def _distinct(self, index: int, statistic: int) -> Array:
        values = self._values.setdefault(index, {})
        if statistic not in values:
            values[statistic] = np.unique(commonest_first(self._features[index]).statistics[statistic])
        return values[statistic]
