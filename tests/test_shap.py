"""SHAP values and their interactions against the shap package and against Shapley's definition."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.ensemble
from hypothesis import given, settings

import gputree
from gputree.backends import selection
from gputree.backends.cpu.predict import shap as cpu_shap
from tests.problems import CRITERIA, ENSEMBLES, random_ensemble, random_problem, seeds
from tests.shapley import sums_over_subsets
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
    explainer = pytest.importorskip("shap").TreeExplainer(gputree.to_sklearn(model))
    expected = explainer(X[:60])
    assert values == pytest.approx(expected.values, abs=1e-10)
    assert base == pytest.approx(expected.base_values)
    pairs = gputree.shap_interaction_values(model, X[:60])
    assert pairs == pytest.approx(explainer.shap_interaction_values(X[:60]), abs=1e-10)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_boosting_has_the_shap_packages_shapes(n_classes):
    X, signal = noisy_table(200, 4)
    y = np.digitize(signal, [-1, 1][: n_classes - 1])
    theirs = sklearn.ensemble.HistGradientBoostingClassifier(max_iter=2).fit(X, y)
    explainer = pytest.importorskip("shap").TreeExplainer(theirs)
    expected, model = explainer(X[:5]), gputree.GradientBoostingClassifier(n_estimators=2).fit(X, y)
    values, base = gputree.shap_values(model, X[:5])
    assert (values.shape, base.shape) == (expected.values.shape, expected.base_values.shape)
    assert (
        gputree.shap_interaction_values(model, X[:5]).shape == explainer.shap_interaction_values(X[:5]).shape
    )


def shapley_sums(model, rows):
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

    records = rows.to_dict("records")
    return sums_over_subsets(
        lambda known: np.array([expectation(row, set(rows.columns[list(known)])) for row in records]),
        n_features,
    )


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
    values, pairs = shapley_sums(model, rows)
    assert gputree.shap_values(model, rows)[0] == pytest.approx(values, abs=1e-12)
    assert gputree.shap_interaction_values(model, rows) == pytest.approx(pairs, abs=1e-12)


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
    tolerance = 1e-11 * max(np.abs(expected).max(), 1)
    assert values.sum(axis=1) + base == pytest.approx(expected, abs=tolerance)
    pairs = gputree.shap_interaction_values(model, rows[:20])
    assert np.array_equal(pairs, pairs.swapaxes(1, 2))
    np.testing.assert_allclose(pairs.sum(axis=2), values[:20], rtol=0, atol=tolerance)
    if seed % 3 == 0:
        model.set_params(backend="numpy")
        assert gputree.shap_values(model, rows)[0].tobytes() == values.tobytes()
        assert gputree.shap_interaction_values(model, rows[:20]).tobytes() == pairs.tobytes()


def test_a_path_of_hundreds_of_features_loses_no_digits():
    X, y = np.eye(400), np.arange(400.0)
    values, base = gputree.shap_values(gputree.DecisionTreeRegressor().fit(X, y), X[::40])
    assert values.sum(axis=1) + base == pytest.approx(y[::40], abs=1e-7)


def test_features_that_share_no_path_do_not_interact():
    X, signal = noisy_table(300, 4)
    model = gputree.GradientBoostingRegressor(n_estimators=9, interaction_cst=[[0, 3], [1, 2]])
    interact = gputree.shap_interaction_values(model.fit(X, signal), X).any(axis=0)
    assert interact.astype(int).tolist() == [[1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1]]


def test_groups_of_trees_threads_and_sparse_rows_change_no_bit(monkeypatch):
    X, signal = noisy_table(150, 12)
    X, y = np.maximum(X, 0), np.digitize(signal, [-1, 1])
    model = gputree.GradientBoostingClassifier(n_estimators=4, max_depth=3, max_features=2, backend="numpy")
    expected = gputree.shap_interaction_values(model.fit(X, y), X)
    monkeypatch.setattr(cpu_shap, "GROUP_VALUES", 20)
    monkeypatch.setattr("gputree.backends.cpu.predict.predictor.SHAP_NODES_PER_TASK", (1, 30_000))
    pairs = gputree.shap_interaction_values(
        model.set_params(backend="cpu", n_jobs=3), scipy.sparse.csr_array(X)
    )
    assert pairs.tobytes() == expected.tobytes()


def test_a_result_that_cannot_fit_is_refused_before_it_takes_memory(monkeypatch):
    X = np.random.default_rng(0).random((50, 1000))
    model = gputree.DecisionTreeRegressor(max_depth=2).fit(X, X[:, 0])
    monkeypatch.setattr(selection, "free_host_bytes", lambda: 30e6)
    tracemalloc.start()
    with pytest.raises(MemoryError, match=r"need 0.40 GB of memory, and 0.03 GB are free.* at most 3 fit"):
        gputree.shap_interaction_values(model, X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2e6
    assert gputree.shap_interaction_values(model, X[:3]).shape == (3, 1000, 1000)
