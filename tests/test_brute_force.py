"""Every node of a tree against an exhaustive search on the raw values, which shares no code with it."""

import math
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.problems import CRITERIA, FEW_VALUED, random_problem, seeds

SIZES = [(5, 2), (40, 4), (120, 3), (600, 2)]


class Split(NamedTuple):
    feature: int
    branches: frozenset  # of sets of rows
    score: float
    fall: float  # in impurity


def entropy(shares):
    return -sum(share * math.log2(share) for share in shares if share)


def impurity(y, w, criterion):
    if criterion == "squared_error":
        y = y - y[0]
        return np.average((y - np.average(y, weights=w)) ** 2, weights=w)
    shares = np.bincount(y, w) / w.sum()
    if criterion in ("entropy", "gain_ratio"):
        return entropy(shares)
    return 1 - (shares.max() if criterion == "misclassification" else (shares**2).sum())


def ways_to_split(x, is_categorical, multiway):
    """Each as a list of masks, one for each branch."""
    values, missing = np.unique(x[~np.isnan(x)]), np.isnan(x)
    if not is_categorical:
        lefts = [(x <= value) | (missing & side) for value, _ in pairwise(values) for side in (False, True)]
        return [[left, ~left] for left in (*lefts, ~missing) if 0 < left.sum() < len(x)]
    groups = [x == value for value in values] + [missing] * int(missing.any())
    if multiway:
        return [groups] * (len(groups) > 1)
    subsets = [
        np.any(chosen, axis=0) for size in range(1, len(groups)) for chosen in combinations(groups[1:], size)
    ]
    return [[left, ~left] for left in subsets]


class Oracle:
    def __init__(self, X, y, w, parameters):
        self.X, self.y, self.w, self.parameters, self.criterion = X, y, w, parameters, parameters["criterion"]

    def in_rows(self, name, default):
        limit = self.parameters.get(name, default)
        return limit if isinstance(limit, int) else math.ceil(limit * len(self.y))

    def impurity(self, rows):
        return impurity(self.y[rows], self.w[rows], self.criterion)

    def is_enough(self, rows):
        min_weight = self.parameters.get("min_weight_fraction_leaf", 0) * self.w.sum()
        return len(rows) >= self.in_rows("min_samples_leaf", 1) and self.w[rows].sum() >= min_weight

    def splits(self, rows, depth):
        y, w, parameters = self.y, self.w, self.parameters
        if (
            depth == parameters.get("max_depth")
            or len(rows) < self.in_rows("min_samples_split", 2)
            or len(set(y[rows])) == 1
        ):
            return
        is_categorical = parameters.get("categorical_features", [False] * self.X.shape[1])
        for feature, x in enumerate(self.X[rows].T):
            for masks in ways_to_split(x, is_categorical[feature], parameters.get("multiway")):
                sides = [rows[mask] for mask in masks]
                if sum(map(self.is_enough, sides)) >= 2:
                    fall = (
                        self.impurity(rows)
                        - sum(self.impurity(side) * w[side].sum() for side in sides) / w[rows].sum()
                    )
                    score = fall = max(fall, 0)
                    if self.criterion == "ks":
                        score = np.ptp(
                            [
                                w[sides[0]][y[sides[0]] == c].sum() / w[rows][y[rows] == c].sum()
                                for c in set(y[rows])
                            ]
                        )
                    yield Split(feature, frozenset(map(frozenset, sides)), score, fall)

    def winners(self, splits, slack):
        """The splits that may win, given that rounding can order equal scores either way."""
        features = dict.fromkeys(split.feature for split in splits)
        best_of = {feature: max(s.score for s in splits if s.feature == feature) for feature in features}
        if self.criterion != "gain_ratio":
            best = [split for split in splits if split.score >= max(best_of.values()) - slack]
            if self.criterion == "misclassification" and (self.w == self.w.round()).all():
                return self.best_by(best, lambda split: -self.gini_after(split))
            return best
        average = np.mean(list(best_of.values()))
        own_best = [split for split in splits if split.score >= max(best_of[split.feature], average) - slack]
        ratio = {split: split.score / entropy(self.shares(split)) for split in own_best}
        surely_in = [
            min(ratio[s] for s in own_best if s.feature == f)
            for f, score in best_of.items()
            if score > average + slack
        ]
        return [split for split in own_best if ratio[split] >= max(surely_in, default=0) - 1e-7]

    def shares(self, split):
        weights = np.array([self.w[list(side)].sum() for side in split.branches])
        return weights / weights.sum()

    def gini_after(self, split):
        return self.shares(split) @ [
            impurity(self.y[list(side)], self.w[list(side)], "gini") for side in split.branches
        ]

    @staticmethod
    def best_by(splits, key):
        keys = list(map(key, splits))
        return [split for split, own in zip(splits, keys, strict=True) if own >= max(keys) - 1e-9]


def check_tree(model, X, y, w, parameters):
    tree, oracle, paths = model.tree_, Oracle(X, y, w, parameters), model.decision_path(X).tocsc()
    min_decrease = parameters.get("min_impurity_decrease", 0)
    waiting = [(0, 0)]
    while waiting:
        node, depth = waiting.pop()
        rows = paths[:, node].indices
        assert tree.n_node_samples[node] == len(rows)
        assert tree.weighted_n_node_samples[node] == pytest.approx(w[rows].sum())
        assert tree.impurity[node] == pytest.approx(oracle.impurity(rows), rel=1e-5, abs=1e-12)
        if oracle.criterion == "squared_error":
            assert tree.value[node, 0, 0] == pytest.approx(
                np.average(y[rows], weights=w[rows]), rel=1e-12, abs=1e-12
            )
        else:
            assert tree.value[node, 0] == pytest.approx(
                [w[rows][y[rows] == c].sum() / w[rows].sum() for c in np.unique(y)]
            )

        slack, share = 1e-9 * oracle.impurity(rows), w[rows].sum() / w.sum()
        winners = oracle.winners(splits, slack) if (splits := list(oracle.splits(rows, depth))) else []
        if tree.children_left[node] == -1:
            assert not winners or (
                min_decrease and min(split.fall - slack for split in winners) * share < min_decrease
            )
            continue
        children = range(tree.children_left[node], tree.children_right[node] + 1)
        branches = frozenset(
            frozenset(paths[:, child].indices) for child in children if tree.n_node_samples[child]
        )
        # Of features that split the rows alike, the first wins. Only with three branches can rounding differ.
        alike = [split for split in winners if split.branches == branches]
        assert tree.feature[node] in [split.feature for split in (alike[:1] if len(branches) == 2 else alike)]
        assert (alike[0].fall + slack) * share >= min_decrease
        for child in children:
            if tree.n_node_samples[child]:
                waiting.append((child, depth + 1))
            else:
                assert np.array_equal(tree.value[child], tree.value[node])


@pytest.mark.parametrize("weights", ["none", "whole", "fractional"])
@pytest.mark.parametrize("criterion", CRITERIA)
@settings(max_examples=8)
@given(seed=seeds)
def test_each_split_is_the_best_one(backend, criterion, weights, seed):
    problem = random_problem(seed, criterion, weights, SIZES, FEW_VALUED)
    w = np.ones(len(problem.y)) if problem.weights is None else problem.weights
    check_tree(problem.fit(backend=backend), problem.X[w > 0], problem.y[w > 0], w[w > 0], problem.parameters)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_an_ordering_finds_the_best_subset_of_many_categories(backend, criterion):
    rng = np.random.default_rng(0)
    X, w = rng.integers(0, 12, (700, 1)).astype(float), rng.random(700) + 0.1
    y = np.sin(X[:, 0]) + rng.normal(size=700)
    estimator, y = (
        (DecisionTreeRegressor, y) if criterion == "squared_error" else (DecisionTreeClassifier, (y > 0) * 1)
    )
    parameters = {"criterion": criterion, "categorical_features": [True], "max_depth": 1}
    check_tree(estimator(backend=backend, **parameters).fit(X, y, w), X, y, w, parameters)
