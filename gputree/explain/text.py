"""A tree as indented text, as rules, and as each row's path."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from gputree.core.docstrings import documented
from gputree.estimators.access import leaves_of, table_for
from gputree.estimators.base import BaseModel
from gputree.explain.conditions import Condition, merged
from gputree.explain.describer import Describer
from gputree.model.tree import paths_to

INDENT, BRANCH = "|   ", "|--- "


@dataclass(frozen=True)
class Rule:
    """One leaf. A row reaches it exactly if it meets all the conditions, one per feature."""

    leaf: int
    conditions: tuple[Condition, ...]
    prediction: Any
    support: int  # training rows
    confidence: float | None  # the predicted class's share of their weight; None for regression
    n_correct: int | None = None  # the training rows of that class, if they are known
    _outcome: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return f"IF {_all_of(self.conditions, ' AND ') or 'TRUE'} THEN {self._outcome}"


class Rules(list[Rule]):
    """A list that prints a rule on each line."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self))


@documented
def export_text(
    model: BaseModel,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Any = None,
    max_depth: int | None = None,
) -> str:
    """The tree as indented text, with a line for each branch and leaf.

    Thresholds are exact, so the text routes every row as `predict` does. Counts and shares are those of the
    training rows. A set of over 255 levels is shortened; a rule's `categories` has them all.

    Parameters
    ----------
    model : estimator
        A fitted tree, or one of an ensemble's `estimators_`.

    Returns
    -------
    str
        The lines.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> print(gputree.export_text(model), end="")
    |--- age <= 36
    |   |--- class: left (100.0% of 2 rows)
    |--- age > 36 or missing
    |   |--- class: stayed (100.0% of 2 rows)
    """
    describer, lines = Describer(model, feature_names, class_names), []
    check_max_depth(max_depth)
    waiting = [(0, 0, "")]  # a stack, since trees can be deeper than Python's recursion limit
    while waiting:
        node, depth, condition = waiting.pop()
        if depth:
            lines.append(INDENT * (depth - 1) + BRANCH + condition)
        children = describer.children(node)
        if not children or depth == max_depth:
            goes_on = "... splits further, " if children else ""
            lines.append(INDENT * depth + BRANCH + goes_on + describer.outcome(node))
        else:
            branches = zip(children, describer.branches(node), strict=True)
            waiting += reversed([(child, depth + 1, str(condition)) for child, condition in branches])
    return "\n".join(lines) + "\n"


@documented
def export_rules(
    model: BaseModel, *, feature_names: Sequence[str] | None = None, class_names: Any = None
) -> Rules:
    """A rule for each leaf, with repeated conditions on a feature merged.

    Parameters
    ----------
    model : estimator
        A fitted tree, or one of an ensemble's `estimators_`.

    Returns
    -------
    list of Rule
        It prints as IF ... THEN. A rule has `leaf`, `conditions`, `prediction`, `support` (its training
        rows), `confidence` (the class's share of their weight) and `n_correct` (those of that class). A
        condition has `feature`, `above`, `at_most`, `categories`, `missing` and `only_missing`.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> rules = gputree.export_rules(model)
    >>> print(rules[0])
    IF age <= 36 THEN class: left (100.0% of 2 rows)
    >>> rules[0].conditions[0].at_most
    36.0
    """
    describer, rules = Describer(model, feature_names, class_names), Rules()
    waiting: list[tuple[int, dict[int, Condition]]] = [(0, {})]
    while waiting:
        node, so_far = waiting.pop()
        if not (children := describer.children(node)):
            rules.append(_rule(describer, node, tuple(so_far.values())))
        feature = int(describer.tree.feature[node])
        for child, condition in zip(reversed(children), reversed(describer.branches(node)), strict=True):
            with_earlier = merged(so_far[feature], condition) if feature in so_far else condition
            waiting.append((child, so_far | {feature: with_earlier}))
    return rules


@documented
def explain_rows(
    model: BaseModel, X: Any, *, feature_names: Sequence[str] | None = None, class_names: Any = None
) -> list[str]:
    """For each row, its outcome and the branches that lead to it, from the root down.

    For a whole ensemble, see `shap_values`.

    Parameters
    ----------
    model : estimator
        A fitted tree, or one of an ensemble's `estimators_`.

    Returns
    -------
    list of str
        A sentence for each row.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> gputree.explain_rows(model, X[:1])
    ['class: left (100.0% of 2 rows), because age <= 36']
    """
    describer = Describer(model, feature_names, class_names)
    branches_of, first_child = cache(describer.branches), describer.tree.children_left
    leaves, leaf_of_row = np.unique(leaves_of(model, table_for(model, X)), return_inverse=True)
    nodes, lengths = paths_to(describer.tree, leaves)
    texts = []
    for path in np.split(nodes, np.cumsum(lengths)[:-1]):
        steps = [branches_of(node)[child - first_child[node]] for node, child in pairwise(path)]
        reason = f"because {_all_of(steps, ' and ')}" if steps else "as for every row"
        texts.append(f"{describer.outcome(path[-1])}, {reason}")
    return np.array(texts, object)[leaf_of_row].tolist()


def check_max_depth(max_depth: int | None) -> None:
    if max_depth is not None and max_depth < 0:
        raise ValueError(f"max_depth must not be negative; got {max_depth}.")


def _rule(describer: Describer, leaf: int, conditions: tuple[Condition, ...]) -> Rule:
    support, n_correct = int(describer.tree.n_node_samples[leaf]), None
    if describer.model.classes is not None:
        basis = describer.basis(leaf, describer.label(leaf))
        n_correct = basis.n_of_class if basis.origin else round(basis.share * support)
    outcome = describer.prediction(leaf), support, describer.confidence(leaf), n_correct
    return Rule(leaf, conditions, *outcome, describer.outcome(leaf))


def _all_of(conditions: Sequence[Condition], conjunction: str) -> str:
    bracket = len(conditions) > 1
    return conjunction.join(
        f"({condition})" if bracket and condition.missing else str(condition) for condition in conditions
    )
