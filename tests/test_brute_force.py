"""Every node of a tree against an exhaustive search on the raw values, which shares no code with it."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings

from tests.problems import CRITERIA, FEW_VALUED, random_problem, seeds

SIZES = [(5, 2), (40, 4), (120, 3), (700, 2)]


def impurity(y, w, criterion):
    if criterion == "squared_error":
        y = y - y[0]
        return np.average((y - np.average(y, weights=w)) ** 2, weights=w)
    shares = np.array([w[y == label].sum() for label in set(y)]) / w.sum()
    return 1 - (shares**2).sum() if criterion == "gini" else -(shares * np.log2(shares)).sum()


def all_splits(X):
    """(feature, goes_left) in the order that breaks ties."""
    for feature, x in enumerate(X.T):
        values, missing = np.unique(x[~np.isnan(x)]), np.isnan(x)
        for value, _ in pairwise(values):
            yield feature, x <= value
            if missing.any():
                yield feature, (x <= value) | missing
        if missing.any() and not missing.all():
            yield feature, ~missing


def check_tree(tree, X, y, w, parameters):
    def in_rows(name, default):
        limit = parameters.get(name, default)
        return limit if isinstance(limit, int) else math.ceil(limit * len(y))

    criterion, min_rows = parameters["criterion"], in_rows("min_samples_leaf", 1)
    min_weight = parameters.get("min_weight_fraction_leaf", 0) * w.sum()
    min_decrease = parameters.get("min_impurity_decrease", 0)
    waiting = [(0, 0, np.arange(len(y)))]
    while waiting:
        node, depth, rows = waiting.pop()
        own = impurity(y[rows], w[rows], criterion)
        assert tree.n_node_samples[node] == len(rows)
        assert tree.weighted_n_node_samples[node] == pytest.approx(w[rows].sum())
        assert tree.impurity[node] == pytest.approx(own, rel=1e-5, abs=1e-12)
        if criterion == "squared_error":
            assert tree.value[node, 0, 0] == pytest.approx(
                np.average(y[rows], weights=w[rows]), rel=1e-12, abs=1e-12
            )
        else:
            shares = [w[rows][y[rows] == label].sum() / w[rows].sum() for label in np.unique(y)]
            assert tree.value[node, 0] == pytest.approx(shares)

        candidates = []
        if (
            depth != parameters.get("max_depth")
            and len(rows) >= in_rows("min_samples_split", 2)
            and len(set(y[rows])) > 1
        ):
            for feature, left in all_splits(X[rows]):
                sides = rows[left], rows[~left]
                if all(len(side) >= min_rows and w[side].sum() >= min_weight for side in sides):
                    gain = own * w[rows].sum() - sum(
                        impurity(y[s], w[s], criterion) * w[s].sum() for s in sides
                    )
                    candidates.append((max(gain, 0) / w.sum(), feature, left))
        best = max((gain for gain, _, _ in candidates), default=-1)
        slack = 1e-9 * own * w[rows].sum() / w.sum()
        if tree.children_left[node] == -1:
            assert best < min_decrease + (slack if min_decrease else 0)
            continue

        assert best >= min_decrease - slack
        x = X[rows, tree.feature[node]]
        left = np.where(
            np.isnan(x), tree.missing_child[node] == tree.children_left[node], x <= tree.threshold[node]
        )
        winners = [(feature, side.tolist()) for gain, feature, side in candidates if gain >= best - slack]
        chosen = (tree.feature[node], left.tolist())
        assert chosen in winners
        # Rounding may order equal gains of different splits either way, but never those of the same split.
        assert chosen == next(winner for winner in winners if winner[1] == chosen[1])
        waiting += [
            (tree.children_left[node], depth + 1, rows[left]),
            (tree.children_right[node], depth + 1, rows[~left]),
        ]


@pytest.mark.parametrize("weights", ["none", "whole", "fractional"])
@pytest.mark.parametrize("criterion", CRITERIA)
@settings(max_examples=10)
@given(seed=seeds)
def test_each_split_is_the_best_one(backend, criterion, weights, seed):
    problem = random_problem(seed, criterion, weights, SIZES, FEW_VALUED)
    w = np.ones(len(problem.y)) if problem.weights is None else problem.weights
    check_tree(
        problem.fit(backend=backend).tree_, problem.X[w > 0], problem.y[w > 0], w[w > 0], problem.parameters
    )
