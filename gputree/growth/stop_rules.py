"""Which nodes are searched, and which splits are accepted."""

from dataclasses import dataclass

import numpy as np

from gputree.core.criteria import KOLMOGOROV_SMIRNOV
from gputree.core.records import NO_FEATURE, Frontier, SearchRules, Splits
from gputree.core.targets import Targets
from gputree.core.types import Array

# A gain that equals `min_impurity_decrease` on paper must not fail by a rounding error.
GAIN_SLACK = 1 + 2.0**-40


@dataclass(frozen=True)
class Limits:
    search: SearchRules
    max_depth: int | None
    min_rows_to_split: int
    min_impurity_decrease: float
    max_leaves: int | None


def may_split(frontier: Frontier, targets: Targets, limits: Limits) -> Array:
    if frontier.depth == limits.max_depth:
        return np.zeros(len(frontier), bool)
    channels, search = targets.channels, limits.search
    weight = channels.weight(frontier.totals)
    enough_rows = channels.count(frontier.totals) >= max(limits.min_rows_to_split, 2 * search.min_rows)
    allowed = enough_rows & (weight >= 2 * search.min_weight)
    if channels.n_classes:
        allowed &= frontier.totals[:, : channels.n_classes].max(axis=1) < weight
    return allowed


def impurity_gain(splits: Splits, limits: Limits) -> Array:
    """The fall in impurity times the node's weight."""
    return splits.tie if limits.search.criterion == KOLMOGOROV_SMIRNOV else splits.score


def gains_enough(splits: Splits, targets: Targets, limits: Limits) -> Array:
    found = splits.feature != NO_FEATURE
    if not limits.min_impurity_decrease:
        return found
    with np.errstate(over="ignore"):
        per_weight = impurity_gain(splits, limits) / targets.channels.weight(targets.totals)
        decrease = np.ldexp(per_weight * GAIN_SLACK, -2 * targets.value_exponent)
    return found & (decrease >= limits.min_impurity_decrease)
