"""Which nodes are searched, and which splits are accepted.

`backends/cpu/grow/books.py` and `kernels/books.cu` hold the twins that resident growth uses.
"""

import numpy as np

from gputree.core.criteria import KOLMOGOROV_SMIRNOV, lasso_score, penalised_gain
from gputree.core.records import (
    GAIN_SLACK,
    NO_FEATURE,
    VALUE_CHANNEL,
    WEIGHT_CHANNEL,
    Frontier,
    Limits,
    SearchRules,
    Splits,
)
from gputree.core.targets import Targets
from gputree.core.types import Array


def may_split(frontier: Frontier, targets: Targets, limits: Limits) -> Array:
    if frontier.depth == limits.max_depth:
        return np.zeros(len(frontier), bool)
    channels, search = targets.channels, limits.search
    weight = channels.weight(frontier.totals)
    enough_rows = channels.count(frontier.totals) >= max(limits.min_rows_to_split, 2 * search.min_rows)
    allowed = enough_rows & (weight >= 2 * search.min_weight)
    if channels.has_classes:
        allowed &= channels.weight(np.sign(frontier.totals)) > 1  # the classes present
    return allowed


def impurity_gain(splits: Splits, frontier: Frontier, rules: SearchRules) -> Array:
    """The fall in impurity times the node's weight."""
    if not rules.l2 and not rules.l1:
        return splits.tie if rules.criterion == KOLMOGOROV_SMIRNOV else splits.score
    weight, value = frontier.totals[:, WEIGHT_CHANNEL], frontier.totals[:, VALUE_CHANNEL]
    if rules.l1:
        return splits.score - lasso_score(value, weight + rules.l2, rules.l1)
    return penalised_gain(splits.score, value, weight, rules.l2)


def gains_enough(splits: Splits, gain: Array, tree_weight: Array, targets: Targets, limits: Limits) -> Array:
    found = splits.feature != NO_FEATURE
    if targets.derived:
        with np.errstate(over="ignore"):
            least = np.ldexp(
                limits.min_impurity_decrease, targets.weight_exponent + 2 * targets.value_exponent
            )
        return found & (gain > least)
    if not limits.min_impurity_decrease:
        return found
    with np.errstate(over="ignore"):
        decrease = np.ldexp(gain / tree_weight * GAIN_SLACK, -2 * targets.value_exponent)
    return found & (decrease >= limits.min_impurity_decrease)
