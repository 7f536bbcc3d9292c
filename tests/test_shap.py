"""SHAP values against the shap package and against Shapley's definition."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from hypothesis import given, settings

import gputree
from tests.problems import CRITERIA, ENSEMBLES, random_ensemble, random_problem, seeds
from tests.support import noisy_table


def outputs(model, X):
    """What the values add up to."""
    if getattr(model, "loss", None) in ("poisson", "gamma", "tweedie"):
        return np.log(model.predict(X))
    return next(
        getattr(model, name)
        for name in ("decision_function", "predict_proba", "predict")
        if hasattr(model, name)
    )(X)


@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest"])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_numeric_trees_equal_the_shap_packages(family, task):
    X, signal = noisy_table(500, 6)
    X, y = X.astype(np.float32), np.digitize(signal, [-1, 1]) if task == "Classifier" else signal
    model = getattr(gputree, family + task)(
        **{"n_estimators": 3} if family != "DecisionTree" else {}, random_state=0
    )
    values, base = gputree.shap_values(model.fit(X, y), X[:60])
    expected = pytest.importorskip("shap").TreeExplainer(gputree.to_sklearn(model))(X[:60])
    assert values == pytest.approx(expected.values, abs=1e-10)
    assert base == pytest.approx(expected.base_values)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_boosting_has_the_shap_packages_shapes(n_classes):
    X, signal = noisy_table(200, 4)
    y = np.digitize(signal, [-1, 1][: n_classes - 1])
    theirs = sklearn.ensemble.HistGradientBoostingClassifier(max_iter=2).fit(X, y)
    expected = pytest.importorskip("shap").TreeExplainer(theirs)(X[:5])
    values, base = gputree.shap_values(gputree.GradientBoostingClassifier(n_estimators=2).fit(X, y), X[:5])
    assert (values.shape, base.shape) == (expected.values.shape, expected.base_values.shape)


def shapley_sum(model, rows):
    """A known feature's splits are decided by the printed rules; an unknown one's by the training weights."""
    tree, n_features = model.tree_, rows.shape[1]
    rules = {rule.leaf: rule for rule in gputree.export_rules(model)}
    parent = {child: node for node in range(tree.node_count) if tree.children_left[node] >= 0
              for child in range(tree.children_left[node], tree.children_right[node] + 1)}  # fmt: skip

    def meets(condition, value):
        if condition.categories is not None:
            return value in condition.categories or (condition.missing and value not in list("abcd"))
        if value != value or condition.only_missing:
            return condition.missing and value != value
        return (condition.above is None or value > condition.above) and (
            condition.at_most is None or value <= condition.at_most
        )

    def expectation(row, known):
        total = 0
        for leaf, rule in rules.items():
            chance, node = (
                all(meets(own, row[own.feature]) for own in rule.conditions if own.feature in known),
                leaf,
            )
            while node:
                if rows.columns[tree.feature[parent[node]]] not in known:
                    chance *= tree.weighted_n_node_samples[node] / tree.weighted_n_node_samples[parent[node]]
                node = parent[node]
            total = total + chance * tree.value[leaf, 0]
        return total

    values = np.zeros((len(rows), n_features, tree.value.shape[2]))
    for (index, (_, row)), (feature, name) in itertools.product(
        enumerate(rows.iterrows()), enumerate(rows.columns)
    ):
        for size in range(n_features):
            for known in itertools.combinations(rows.columns.drop(name), size):
                gain = expectation(row, {*known, name}) - expectation(row, known)
                values[index, feature] += gain / (n_features * math.comb(n_features - 1, size))
    return values


@pytest.mark.parametrize("multiway", [False, True])
def test_categorical_trees_equal_the_shapley_sum(multiway):
    rng = np.random.default_rng(0)

    def table(n_rows, levels):
        numbers = rng.choice([0, 1, 2, 3, np.nan], n_rows)
        return pd.DataFrame({name: rng.choice([*levels, None], n_rows) for name in "pqr"} | {"x": numbers})

    model = gputree.DecisionTreeClassifier(multiway=multiway).fit(
        table(40, "abcd"), rng.integers(0, 3, 40), rng.random(40)
    )
    rows = table(25, "abcde")
    assert (model.tree_.n_node_samples[model.apply(rows)] == 0).any() == multiway
    assert gputree.shap_values(model, rows)[0] == pytest.approx(shapley_sum(model, rows), abs=1e-12)


@pytest.mark.filterwarnings("ignore:.*every tree's bag")
@settings(max_examples=60)
@given(seed=seeds)
def test_the_values_add_up_to_the_prediction(seed):
    sizes, weights = [(60, 12), (300, 4)], ["none", "fractional"][seed // 4 % 2]
    if seed % 4:
        problem = random_ensemble(seed, ENSEMBLES[seed % 4 - 1], bool(seed // 8 % 2), weights, sizes)
    else:
        problem = random_problem(seed, CRITERIA[seed // 8 % len(CRITERIA)], weights, sizes)
    model, rows = problem.fit(n_jobs=3), np.random.default_rng(seed).permuted(problem.X, axis=0)
    (values, base), expected = gputree.shap_values(model, rows), outputs(model, rows)
    assert values.sum(axis=1) + base == pytest.approx(expected, abs=1e-11 * max(np.abs(expected).max(), 1))


def test_a_path_of_hundreds_of_features_loses_no_digits():
    X, y = np.eye(400), np.arange(400.0)
    values, base = gputree.shap_values(gputree.DecisionTreeRegressor().fit(X, y), X[::40])
    assert values.sum(axis=1) + base == pytest.approx(y[::40], abs=1e-7)
