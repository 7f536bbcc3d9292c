"""Pruning against plain recursive statements of each method, and monotonic constraints."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.core.hashing import mix
from gputree.growth.pruning import _error_bound, _p_values
from tests.problems import random_problem, seeds
from tests.support import column, noisy_table

ESTIMATORS = [DecisionTreeClassifier, DecisionTreeRegressor]


def children(tree, node):
    return (
        range(tree.children_left[node], tree.children_right[node] + 1)
        if tree.children_left[node] >= 0
        else []
    )


def cheapest(tree, cost, node=0):
    """The cost and the leaves of the smallest subtree of least cost."""
    below = [cheapest(tree, cost, child) for child in children(tree, node)]
    if not below or cost[node] <= sum(total for total, _ in below) * (1 + 1e-12):
        return cost[node], 1
    return tuple(map(sum, zip(*below, strict=True)))


def target_for(estimator, signal):
    return signal if estimator is DecisionTreeRegressor else (signal > 0) * 1


@settings(max_examples=30)
@given(
    seed=seeds,
    criterion=st.sampled_from(["gini", "gain_ratio", "squared_error"]),
    alpha=st.floats(1e-4, 0.02),
)
def test_ccp_alpha_gives_the_subtree_of_least_cost(seed, criterion, alpha):
    problem = random_problem(seed, criterion, "fractional", [(300, 4)])
    whole = problem.fit(ccp_alpha=0)
    assume(not whole._schema.has_statistics)  # or it shows other counts than it was pruned by
    tree = whole.tree_
    risk = tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0]
    assert problem.fit(ccp_alpha=alpha).get_n_leaves() == cheapest(tree, risk + alpha)[1]


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("multiway", [False, True])
def test_prune_gives_the_smallest_subtree_of_least_error(backend, estimator, multiway):
    X, signal = noisy_table(900, 4)
    y, weights = target_for(estimator, signal), np.arange(300) % 3
    model = estimator(multiway=multiway, categorical_features=[1], pruning_loss="error", backend=backend)
    model.fit(X[:600], y[:600])
    fingerprint, tree = model.fingerprint(), model.tree_
    pruned = model.prune(X[600:], y[600:], weights)

    def losses(predictions):
        return weights * (y[600:] - predictions) ** 2  # for classes 0 and 1, the errors

    as_leaf = tree.value[:, 0, 0] if estimator is DecisionTreeRegressor else tree.value[:, 0].argmax(axis=1)
    cost = (model.decision_path(X[600:]).toarray().T * losses(as_leaf[:, None])).sum(axis=1)
    assert (losses(pruned.predict(X[600:])).sum(), pruned.get_n_leaves()) == pytest.approx(
        cheapest(tree, cost)
    )
    assert model.fingerprint() == fingerprint


def test_prune_counts_an_unseen_class_as_an_error_and_refuses_foreign_labels():
    model = DecisionTreeClassifier(pruning_loss="error").fit(column(0, 0, 1), ["a", "a", "b"])
    assert model.prune(column(0, 1), ["a", "c"]).get_n_leaves() == 1
    assert model.prune(column(0, 1), ["c", "b"]).get_n_leaves() == 2
    with pytest.raises(ValueError, match="the model's classes are 'a', 'b'"):
        model.prune(column(0, 1), [0, 1])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_cv_takes_the_smallest_tree_within_one_standard_error(estimator):
    X, signal = noisy_table(400, 4, seed=3)
    signal += 2 * np.nan_to_num(X[:, 2])
    y, model = (
        target_for(estimator, signal),
        estimator(min_samples_leaf=8, categorical_features=[1], max_bins=6, pruning_loss="error"),
    )
    alphas = np.unique(model.cost_complexity_pruning_path(X, y).ccp_alphas)
    fold = np.argsort(np.argsort(mix(np.arange(400, dtype=np.uint64) ^ mix(np.zeros(1, np.uint64))))) % 10
    losses = np.empty((len(alphas), 400))
    for loss, alpha in zip(losses, [*np.sqrt(alphas[:-1] * alphas[1:]), 1e9], strict=True):
        for held_out in fold == np.arange(10)[:, None]:
            fitted = clone(model).set_params(ccp_alpha=max(alpha, 1e-300)).fit(X[~held_out], y[~held_out])
            loss[held_out] = (fitted.predict(X[held_out]) - y[held_out]) ** 2
    best = losses[losses.mean(axis=1).argmin()]
    chosen = alphas[losses.mean(axis=1) <= best.mean() + best.std() / 20][-1]
    expected = clone(model).set_params(ccp_alpha=chosen).fit(X, y)
    assert 1 < expected.get_n_leaves() < model.fit(X, y).get_n_leaves()
    assert model.set_params(pruning="cv").fit(X, y).fingerprint() == expected.fingerprint()


def test_cv_is_not_fooled_by_categories_binned_on_their_own_labels():
    rng = np.random.default_rng(0)
    model = DecisionTreeClassifier(categorical_features=[0], pruning="cv")
    assert model.fit(column(np.repeat(np.arange(500), 12)), rng.random(6000) < 0.4).get_n_leaves() == 1


def test_p_values_equal_scipys():
    rng = np.random.default_rng(0)
    group, y = rng.integers(0, 4, 200), rng.normal(size=200)
    labels, parameters = np.digitize(y + group / 5, [0, 1]), {"multiway": True, "categorical_features": [0]}
    tree = DecisionTreeRegressor(**parameters).fit(column(group), y).tree_
    assert _p_values(tree, np.array([0]), True) == pytest.approx(
        scipy.stats.f_oneway(*(y[group == g] for g in range(4))).pvalue
    )
    tree = DecisionTreeClassifier(**parameters).fit(column(group), labels).tree_
    counts = scipy.stats.contingency.crosstab(group, labels).count
    assert _p_values(tree, np.array([0]), False) == pytest.approx(
        scipy.stats.chi2_contingency(counts, lambda_="log-likelihood").pvalue
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_significance_removes_noise_and_keeps_xor(estimator):
    rng = np.random.default_rng(0)
    model, X = estimator(pruning="significance"), rng.normal(size=(1000, 8))
    stumps = [
        model.fit(X, target_for(estimator, rng.normal(size=1000))).get_n_leaves() == 1 for _ in range(20)
    ]
    assert sum(stumps) >= 18
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (50, 1))
    assert model.fit(X, X[:, 0] ^ X[:, 1]).get_n_leaves() == 4


def test_the_significance_level_decides_a_doubtful_split():
    X, y = (
        column(np.repeat([0, 0, 1, 1], [30, 20, 20, 30])),
        np.repeat([1, 0, 1, 0], [30, 20, 20, 30]),
    )  # p = 0.045
    models = [
        DecisionTreeClassifier(pruning="significance", significance_level=level) for level in (0.2, 0.04)
    ]
    assert [model.fit(X, y).get_n_leaves() for model in models] == [2, 1]


def test_quinlans_example_of_pessimistic_pruning():
    """Pure leaves of 6, 9 and 1 rows are bounded by 0.206, 0.143 and 0.750, and give way to one leaf."""
    rows = np.array([6.0, 9, 1])
    assert _error_bound(rows, np.zeros(3), 0.25) / rows == pytest.approx([0.206, 0.143, 0.750], abs=5e-4)
    X, y = column(np.repeat([0, 1, 2], [6, 9, 1])), [0] * 15 + [1]
    model = DecisionTreeClassifier(multiway=True, categorical_features=[0])
    assert [
        model.set_params(pruning=method).fit(X, y).get_n_leaves() for method in (None, "pessimistic")
    ] == [3, 1]


@pytest.mark.parametrize("pruning", ["cv", "significance", "pessimistic"])
@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_tiny_tables_are_pruned_too(pruning, n_rows):
    model = DecisionTreeClassifier(pruning=pruning).fit(column(np.arange(n_rows)), np.arange(n_rows) % 2)
    assert model.get_n_leaves() <= n_rows
    assert model.predict_proba(column([0])).sum() == 1


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    "more", [{}, {"multiway": True}, {"ccp_alpha": 1e-4}, {"max_leaf_nodes": 30, "max_bins": 9}]
)
def test_monotonic_constraints_hold_for_every_input(backend, estimator, more):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.uniform(0, 10, (1200, 3)), rng.integers(0, 4, 1200)])
    wavy = (
        X[:, 0] / 2
        + 2 * np.sin(3 * X[:, 0])
        - X[:, 1] / 2
        + np.cos(X[:, 1] * X[:, 3])
        + np.sin(X[:, 2])
        + rng.normal(size=1200)
    )
    X[rng.random(X.shape) < 0.1] = np.nan
    model = estimator(monotonic_cst=[1, -1, 0, 0], categorical_features=[3], backend=backend, **more)
    model.fit(X, target_for(estimator, wavy), rng.random(1200))
    predict = (
        model.predict if estimator is DecisionTreeRegressor else lambda rows: model.predict_proba(rows)[:, 1]
    )
    for feature, direction in ((0, 1), (1, -1)):
        grid = np.repeat(X[:150, None], 200, axis=1)
        grid[:, :, feature] = np.linspace(-1, 11, 200)
        steps = direction * np.diff(predict(grid.reshape(-1, 4)).reshape(150, 200))
        assert steps.min() == 0 < steps.max()


def test_missing_values_may_break_the_order_of_a_constrained_feature(backend):
    X, y = column(1, 1, 2, 2, np.nan, np.nan), [5, 5, 6, 6, 0, 0]
    assert DecisionTreeRegressor(monotonic_cst=[1], backend=backend).fit(X, y).predict(X).tolist() == y


def test_monotonic_constraints_need_two_classes():
    with pytest.raises(ValueError, match="two classes"):
        DecisionTreeClassifier(monotonic_cst=[1]).fit(column(0, 1, 2), [0, 1, 2])
