"""Each feature's best root split."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gputree.core import criteria
from gputree.core.docstrings import documented
from gputree.data.schema import Schema
from gputree.estimators.training import Examples, grow
from gputree.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.explain.describer import Describer
from gputree.model.fitted import FittedModel
from gputree.model.tree import Tree

DECIMALS = 12  # beyond this, class scores that are equal on paper differ by rounding


@dataclass(frozen=True)
class RankedSplit:
    feature: str
    gain: float
    condition: str | None  # of the first branch or, for a multiway split, of all; None if there is no split


@documented
def rank_splits(
    X: Any,
    y: Any,
    *,
    criterion: str = "gini",
    multiway: bool = False,
    sample_weight: Any = None,
    **parameters: Any,
) -> list[RankedSplit]:
    """Each feature's best root split, in the order in which a tree would prefer them.

    Parameters
    ----------
    y : array of shape (rows,)
        The classes or the values to predict.
    criterion : str
        One of `DecisionTreeClassifier`, or "squared_error" to take `y` as a quantity.
    multiway : bool
        Gives each category a branch of its own.
    parameters : keywords
        Other parameters of a tree, such as `min_samples_leaf`.

    Returns
    -------
    list of RankedSplit
        Each has `feature`, `gain` and `condition`, which is None if there is no split.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> gputree.rank_splits(X, y, criterion="entropy")[0]
    RankedSplit(feature='age', gain=1.0, condition='age <= 36')
    """
    estimator = DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier
    stump = estimator(criterion=criterion, multiway=multiway, max_depth=1, **parameters)
    if stump.monotonic_cst is not None:
        raise ValueError("rank_splits takes no monotonic_cst.")
    found = []
    for name, model in stump._learn(X, y, sample_weight, _stumps):
        if model.tree.node_count == 1:
            found.append((RankedSplit(name, 0.0, None), 0.0))
            continue
        branches = [str(condition) for condition in Describer(model).branches(0)]
        condition = " | ".join(branches) if multiway and model.tree.category_count[0] else branches[0]
        score, second = _scores(model.tree, criterion)
        found.append((RankedSplit(name, score, condition), second))

    gains = [second for split, second in found if split.condition]
    least_gain = round(sum(gains) / len(gains), DECIMALS) if gains and criterion == "gain_ratio" else None

    def preference(entry: tuple[RankedSplit, float]) -> tuple[Any, ...]:
        split, second = entry
        if least_gain is not None:
            return split.condition is None, second < least_gain, -split.gain
        return split.condition is None, -split.gain, -second

    return [split for split, _ in sorted(found, key=preference)]


def _stumps(examples: Examples, parameters: dict[str, Any]) -> list[tuple[str, FittedModel]]:
    """Each feature's name, and the tree that it grows alone."""
    stumps = []
    for index, name in enumerate(examples.schema.display_names):
        alone = examples._replace(
            table=examples.table.take_features(np.array([index])),
            schema=Schema([examples.schema.features[index]], [name]),
        )
        stumps.append((name, grow(alone, parameters).model))
    return stumps


def _scores(stump: Tree, criterion: str) -> tuple[float, float]:
    """The split's score, and what else ranks it: its information gain or its Gini gain."""
    share, values = stump.weighted_n_node_samples[1:] / stump.weighted_n_node_samples[0], stump.value[:, 0]
    if criterion == "squared_error":
        return float(share @ np.square(values[1:, 0] - values[0, 0])), 0.0

    def fall(impurity: Any) -> float:
        return max(impurity[0] - share @ impurity[1:], 0.0)

    score = fall(stump.impurity)
    second = (
        fall(criteria.class_impurity(values, criteria.GINI))
        if criterion in ("misclassification", "ks")
        else 0.0
    )
    if criterion == "gain_ratio":
        score, second = score / float(criteria.class_impurity(share, criteria.ENTROPY)), score
    elif criterion == "ks":
        present = values[0] > 0
        score = np.ptp(share[0] * values[1, present] / values[0, present])
    elif criterion == "half_sum_squares":
        score = round(score, DECIMALS) * stump.weighted_n_node_samples[0] / 2
    return round(float(score), DECIMALS), round(float(second), DECIMALS)
