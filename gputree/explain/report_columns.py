"""The columns that a report's trees split on, and their conditions in a form that its script can test."""

import json
import math
from typing import Any

import numpy as np

from gputree.core.types import Array
from gputree.data.schema import Feature
from gputree.explain.conditions import Condition, Wording, printable
from gputree.explain.level_sets import commonest_first

WORDING = Wording(max_levels=60)


class PageColumns:
    """Only the levels that a condition names: a report gets passed on, and the others may be private.

    A condition leaves levels unnamed only on the side of the missing values, so the page can route them too.
    """

    def __init__(self, features: list[Feature], names: list[str]) -> None:
        self._features, self._names = features, names
        self._used: set[int] = set()
        self._is_named: dict[int, Array] = {}
        # By feature and statistic: its distinct values. The page gets only their ranks.
        self._values: dict[int, dict[int, Array]] = {}

    def condition(self, condition: Condition, index: int) -> list[Any]:
        """The list that `readCondition` in report.js names. `admits` in form.js explains its test."""
        self._used.add(index)
        found: list[Any] = [condition.words(WORDING), int(condition.missing)]
        demand = condition._demand
        if self._features[index].levels is None:
            at_most = None if demand.at_most == math.inf else demand.at_most
            return [*found, [_in_json(demand.above), _in_json(at_most)]]
        _, is_named, is_negated = condition.named_levels()
        self._is_named[index] = self._is_named.get(index, False) | is_named
        if demand.bins is not None:
            found.append(np.packbits(demand.bins).tobytes().hex())
        else:
            found.append([[own, self._rank(index, own, at), int(upper)] for own, at, upper in demand.bounds])
        is_shortened = np.count_nonzero(is_named) > WORDING.max_levels
        return [*found, not is_negated] if is_shortened else found

    def by_feature(self) -> dict[int, dict[str, Any]]:
        return {
            index: {
                "name": printable(self._names[index]),
                "kind": self._features[index].kind.name.lower(),
                "markers": list(map(_in_json, self._features[index].markers)),
                **(self._levels(index) if index in self._is_named else {}),
            }
            for index in sorted(self._used)
        }

    def _levels(self, index: int) -> dict[str, Any]:
        """As conditions spell them and as they are typed, with their bins or their statistics' ranks."""
        feature, is_named, places = self._features[index], self._is_named[index], dict[str, Any]()
        if feature.statistics is None:
            levels, places["bins"] = np.asarray(feature.levels), np.asarray(feature.bins)[is_named].tolist()
        else:
            levels, statistics = commonest_first(feature)
            places["ranks"] = {
                statistic: values.searchsorted(statistics[statistic, is_named]).tolist()
                for statistic, values in self._values[index].items()
            }
        named = levels[is_named].tolist()
        return {
            "levels": list(map(repr, named)),
            "texts": list(map(str, named)),
            "levelType": feature.level_type.name.lower(),
            **places,
        }

    def _rank(self, index: int, statistic: int, threshold: float) -> int:
        """How many of the statistic's distinct values are at most the threshold."""
        values = self._values.setdefault(index, {})
        if statistic not in values:
            values[statistic] = np.unique(commonest_first(self._features[index]).statistics[statistic])
        return int(values[statistic].searchsorted(threshold, "right"))


def _in_json(number: float | None) -> float | str | None:
    """JSON has no infinity, but the script's `Number` reads it from text."""
    return number if number is None or math.isfinite(number) else json.dumps(number)
