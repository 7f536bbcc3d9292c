"""A node tries the first `max_features` of its order that vary in it."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import gputree
from gputree.core.hashing import child_keys, drawn_feature
from gputree.estimators.parameters import resolve_key
from tests.problems import Problem
from tests.support import noisy_table
from tests.test_identical_models import assert_same_as_reference


def mostly_constant_table(n_rows, n_rare, seed):
    """Two numbers, a one-hot encoding, constant columns, and rare counts, in a random order."""
    rng = np.random.default_rng(seed)
    numbers, one_hot = rng.integers(0, 9, (n_rows, 2)), np.eye(8)[rng.integers(0, 8, n_rows)]
    rare = rng.integers(1, 4, (n_rows, n_rare)) * (rng.random((n_rows, n_rare)) < 0.03)
    X = rng.permutation(np.column_stack([numbers, one_hot, np.ones((n_rows, 3)), rare]), axis=1)
    return X, X @ rng.normal(size=X.shape[1]) + rng.normal(size=n_rows)


def least_squares_after_a_cut(values, y):
    sides = [values <= cut for cut in np.unique(values)[:-1]]
    return min(y[left].var() * left.sum() + y[~left].var() * (~left).sum() for left in sides)


@pytest.mark.parametrize(("max_features", "seed"), [(1, 0), (3, 1), (5, 2), (14, 3)])
def test_each_split_is_the_best_of_the_first_features_that_vary(max_features, seed):
    X, y = mostly_constant_table(150, 20, seed)
    model = gputree.DecisionTreeRegressor(max_features=max_features, random_state=seed, backend="numpy")
    tree, paths = model.fit(X, y).tree_, model.decision_path(X).toarray().astype(bool)
    keys, n_features = {0: resolve_key(seed)}, np.uint64(X.shape[1])
    for node, left in enumerate(tree.children_left):
        cells, targets = X[paths[:, node]], y[paths[:, node]]
        order = drawn_feature(keys[node], np.arange(n_features, dtype=np.uint64), n_features)
        drawn = [feature for feature in order if len(set(cells[:, feature])) > 1][:max_features]
        assert (left >= 0) == bool(drawn)
        if drawn:
            keys[left], keys[left + 1] = child_keys(keys[node], np.arange(2))[:, None]
            squares = {feature: least_squares_after_a_cut(cells[:, feature], targets) for feature in drawn}
            assert squares[tree.feature[node]] == pytest.approx(min(squares.values()), abs=1e-9)


@pytest.mark.parametrize("criterion", ["gini", "gain_ratio"])
def test_constant_columns_use_up_no_draws(backend, criterion):
    X, signal = noisy_table(5000, n_features=3)
    X = np.column_stack([np.zeros((len(X), 40)), X, np.full((len(X), 30), np.nan)])
    model = gputree.RandomForestClassifier(2, max_depth=3, criterion=criterion, random_state=0)
    trying_all = model.set_params(max_features=None, backend="numpy").fit(X, signal > 0).fingerprint()
    assert model.set_params(max_features=3, backend=backend).fit(X, signal > 0).fingerprint() == trying_all


FEW = {"n_estimators": 2, "max_depth": 6, "random_state": 0}
MODELS = {
    "few of many": (gputree.RandomForestClassifier, FEW | {"max_features": 4}),
    "gain ratio": (gputree.ExtraTreesClassifier, FEW | {"max_features": 12, "criterion": "gain_ratio"}),
    "half": (gputree.RandomForestRegressor, FEW | {"max_features": 0.5}),
    "of a tree's": (
        gputree.GradientBoostingRegressor,
        FEW
        | {"max_features": 3, "max_features_per_tree": 0.8, "min_samples_leaf": 2}
        | {"interaction_cst": [list(range(60)), list(range(40, 93))]},
    ),
}


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize(("name", "budget"), [*zip(MODELS, ["in pieces", "few buffers"] * 2, strict=True)])
def test_every_layout_and_engine_draws_alike(backend, name, budget):
    X, signal = mostly_constant_table(400, 80, 0)
    estimator, parameters = MODELS[name]
    y = signal if "Regressor" in estimator.__name__ else np.digitize(signal, np.quantile(signal, [0.3, 0.6]))
    variants = [{}, {"form": csr_array}, {"stepwise": True}, {"form": csr_array, "stepwise": True}]
    variants = [own | {"backend": backend} for own in variants[:: 1 if backend == "cpu" else 3]]
    assert_same_as_reference(Problem(estimator, parameters, X, y, None), budget, 1000, variants)
