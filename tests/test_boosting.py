"""Gradient boosting."""

import math
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error, roc_auc_score

from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.core.links import exp
from tests.support import column, emulated_gpu, noisy_table, real_table

X, SIGNAL = noisy_table(1500, 4)
TASKS = {
    "two classes": (GradientBoostingClassifier, {}, SIGNAL > 0),
    "three classes": (GradientBoostingClassifier, {}, np.digitize(SIGNAL, [-1, 1])),
    "squared_error": (GradientBoostingRegressor, {}, SIGNAL),
    "poisson": (GradientBoostingRegressor, {"loss": "poisson"}, SIGNAL.clip(0).round()),
}


def expectations(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def test_exp_is_as_exact_as_the_librarys():
    values = np.append(np.random.default_rng(0).uniform(-700, 700, 5000), [0, 1e-300, -1e-9, 700])
    assert exp(values) == pytest.approx([math.exp(value) for value in values], rel=5e-16, abs=0)


@pytest.mark.parametrize("limits", [{"max_depth": 3}, {"max_depth": None, "max_leaf_nodes": 7}], ids=str)
@pytest.mark.parametrize("l2", [0, 5])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_few_valued_columns_give_scikit_learns_model(task, weighted, l2, limits):
    (estimator, own, y), table = TASKS[task], np.nan_to_num(2 * X).round()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y)) if weighted else None
    shared = {"max_leaf_nodes": None, "l2_regularization": l2, "min_samples_leaf": 40, **limits, **own}
    ours = estimator(n_estimators=8, **shared).fit(table, y, weights)
    theirs = getattr(ensemble, "Hist" + estimator.__name__)(max_iter=8, **shared).fit(table, y, weights)
    assert expectations(ours, table) == pytest.approx(expectations(theirs, table), abs=1e-5)


def test_a_leaf_budget_alone_has_no_limit_of_depth_as_in_scikit_learn(backend):
    table = column(np.arange(400) // 20)
    y, shared = 2.5 ** table[:, 0], {"max_leaf_nodes": 14, "min_samples_leaf": 4, "l2_regularization": 0}
    model = GradientBoostingRegressor(n_estimators=2, backend=backend, **shared).fit(table, y)
    theirs = ensemble.HistGradientBoostingRegressor(max_iter=2, **shared).fit(table, y)
    assert model.predict(table) == pytest.approx(theirs.predict(table), rel=1e-5)
    tree = model.estimators_[0, 0]
    assert (tree.get_n_leaves(), tree.get_depth() > 6) == (14, True)
    assert model.set_params(max_depth=6).fit(table, y).estimators_[0, 0].get_depth() == 6
    assert (
        model.set_params(max_depth="auto", max_leaf_nodes=None).fit(table, y).estimators_[0, 0].get_depth()
        == 6
    )


@pytest.mark.parametrize(("max_depth", "max_leaf_nodes"), [(3, 8), (3, 10**12), (None, 15), (None, 14)])
def test_a_leaf_budget_that_does_not_bind_changes_nothing(backend, max_depth, max_leaf_nodes):
    model = GradientBoostingRegressor(
        n_estimators=2, max_depth=max_depth, min_samples_leaf=100, backend=backend
    )
    free = model.fit(X, SIGNAL).fingerprint()
    assert model.set_params(max_leaf_nodes=max_leaf_nodes).fit(X, SIGNAL).fingerprint() == free


WIDE = np.random.default_rng(0).integers(0, 9, (600, 8))


def features_of(tree):
    return np.unique(tree.tree_.feature[tree.tree_.feature >= 0])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("amount", "n_drawn"), [(1, 1), (0.5, 4), ("log2", 3)])
def test_a_tree_is_that_of_the_columns_that_it_draws(backend, amount, n_drawn, seed):
    y, shared = np.sin(WIDE).sum(axis=1), {"n_estimators": 1, "min_samples_leaf": 2, "backend": backend}
    model = GradientBoostingRegressor(max_features_per_tree=amount, random_state=seed, **shared).fit(WIDE, y)
    drawn = features_of(model.estimators_[0, 0])
    alone = GradientBoostingRegressor(**shared).fit(WIDE[:, drawn], y)
    assert len(drawn) == n_drawn
    assert np.array_equal(model.predict(WIDE), alone.predict(WIDE[:, drawn]))


def test_each_tree_draws_evenly_and_its_nodes_draw_from_its_columns(backend):
    y = np.digitize(np.sin(WIDE).sum(axis=1), [0, 2])
    model = GradientBoostingClassifier(n_estimators=20, max_depth=4, random_state=0, backend=backend)
    model.set_params(max_features_per_tree=3, max_features=1).fit(WIDE, y)
    used = [features_of(tree) for round_ in model.estimators_ for tree in round_]
    assert max(map(len, used)) == 3
    assert len(set(map(tuple, used))) > 30  # of 56, which rules out one draw for a round or for a class
    assert np.bincount(np.concatenate(used)) == pytest.approx([60 * 3 / 8] * 8, abs=11)


def test_drawing_every_column_changes_nothing():
    model = GradientBoostingRegressor(n_estimators=3, max_features=2, random_state=0)
    usual = model.fit(X, SIGNAL).fingerprint()
    assert model.set_params(max_features_per_tree=1.0).fit(X, SIGNAL).fingerprint() == usual


@pytest.mark.parametrize("task", TASKS)
def test_the_members_add_up_to_the_scores(backend, task):
    estimator, own, y = TASKS[task]
    model = estimator(n_estimators=3, max_depth=3, categorical_features=[1], backend=backend, **own).fit(X, y)
    steps = np.array([[tree.predict(X) for tree in round_] for round_ in model.estimators_]).sum(axis=0).T
    scores = getattr(model, "decision_function", model.predict)(X).reshape(len(X), -1)
    baseline = (np.log(scores) if task == "poisson" else scores) - steps
    assert np.ptp(baseline, axis=0).max() < 1e-12
    assert model.apply(X).shape == (len(X), *model.estimators_.shape) == (len(X), 3, steps.shape[1])


def test_rows_out_of_the_bag_get_their_steps_too(backend):
    """Otherwise later rounds would take the same step again, and overshoot."""
    table = pd.DataFrame({"x": np.tile([0, 1, np.nan], 200), "c": np.repeat(["a", "b", None], 200)})
    y = (table["x"] != 1) * 5.0 + (table["c"] == "b")
    parameters = {"n_estimators": 6, "learning_rate": 1, "l2_regularization": 0, "subsample": 0.5}
    model = GradientBoostingRegressor(random_state=0, backend=backend, **parameters).fit(table, y)
    assert model.predict(table) == pytest.approx(y, abs=1e-9)
    assert [tree.tree_.n_node_samples[0] for [tree] in model.estimators_] == pytest.approx([300] * 6, abs=45)


@pytest.mark.parametrize("l2", [0, 1])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_very_rare_class_keeps_scores_finite(n_classes, l2):
    table = np.random.default_rng(0).normal(size=(100_000, 2)).round(1)
    y = (table[:, 0] > 0) * (n_classes - 2)
    y[:3], table[:3, 1] = 9, 50
    parameters = {"n_estimators": 60, "learning_rate": 1, "l2_regularization": l2, "min_samples_leaf": 1}
    model = GradientBoostingClassifier(max_depth=3, **parameters).fit(table, y)
    assert np.abs(model.decision_function(table)).max() < 700
    assert model.score(table, y) > 0.999


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_scale_of_the_target_does_not_matter(scale):
    model = GradientBoostingRegressor(n_estimators=5)
    assert model.fit(X, SIGNAL * scale).predict(X) / scale == pytest.approx(
        model.fit(X, SIGNAL).predict(X), abs=1e-5
    )


def test_one_outlier_does_not_erase_the_signal():
    x = np.arange(200)
    y = np.append((x[:-1] >= 100) * 1.0, 1e13)
    parameters = {"learning_rate": 1, "l2_regularization": 0, "min_samples_leaf": 1, "max_depth": 2}
    model = GradientBoostingRegressor(n_estimators=4, **parameters).fit(column(x), y)
    assert model.predict(column(x))[:-1] == pytest.approx(y[:-1], abs=1e-3)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_early_stopping_keeps_the_round_of_the_least_loss(task, weighted):
    (estimator, own, y), train, held = TASKS[task], slice(300), slice(300, None)
    weights = np.abs(SIGNAL[held]) if weighted else None
    metric = {"squared_error": mean_squared_error, "poisson": mean_poisson_deviance}.get(task, log_loss)
    model = estimator(learning_rate=0.5, max_depth=3, min_samples_leaf=5, n_iter_no_change=4, **own)
    validation = {"X_val": X[held], "y_val": y[held], "sample_weight_val": weights}
    model.set_params(n_estimators=100).fit(X[train], y[train], **validation)
    n_kept, fingerprint, losses = model.n_estimators_, model.fingerprint(), {}
    for n_rounds in range(1, n_kept + 5):
        model.set_params(n_iter_no_change="auto", n_estimators=n_rounds).fit(X[train], y[train])
        losses[model.fingerprint()] = metric(y[held], expectations(model, X[held]), sample_weight=weights)
    assert min(losses, key=losses.get) == fingerprint


def test_rows_set_aside_teach_nothing_and_take_no_class_away():
    y = np.append(np.arange(1499) % 2, 7)
    model = GradientBoostingClassifier(n_estimators=100, early_stopping=True, validation_fraction=0.6).fit(
        X, y
    )
    assert model.estimators_[0, 0].tree_.n_node_samples[0] == 601
    assert model.classes_.tolist() == [0, 1, 7]
    assert model.n_estimators_ < 20


def test_scores_stay_on_the_device_between_rounds():
    with emulated_gpu() as devices:
        for n_rounds in (1, 4):
            GradientBoostingClassifier(n_estimators=n_rounds, max_depth=2, backend="cuda").fit(X, SIGNAL > 0)
    once, later = (device.bytes_up + device.bytes_down for device in devices)
    assert (later - once) / 3 < len(X) * 2  # a quarter of one array of scores


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (GradientBoostingRegressor(loss="poisson"), {"y": SIGNAL}, "at least 0"),
        (GradientBoostingRegressor(loss="poisson"), {"y": 0 * SIGNAL}, "somewhere above"),
        (GradientBoostingRegressor(loss="log_loss"), {"y": SIGNAL}, "'squared_error' or 'poisson'"),
        (
            GradientBoostingRegressor(learning_rate=1e30, n_estimators=99),
            {"y": SIGNAL},
            "Lower learning_rate",
        ),
        (GradientBoostingRegressor(early_stopping=True), {"y": SIGNAL, "X_val": X}, "go together"),
        (
            GradientBoostingRegressor(early_stopping=True, validation_fraction=1e-9),
            {"y": SIGNAL},
            "none of the",
        ),
        (GradientBoostingRegressor(max_depth="deep"), {"y": SIGNAL}, "'max_depth' .*'auto'"),
        (GradientBoostingRegressor(max_features_per_tree=0), {"y": SIGNAL}, "max_features_per_tree"),
        (GradientBoostingClassifier(), {"y": SIGNAL > 99}, "one class"),
        (
            GradientBoostingClassifier(early_stopping=True),
            {"y": (SIGNAL > 0) * 1, "X_val": X[:2], "y_val": [1, 5]},
            "y_val holds 5",
        ),
    ],
)
def test_a_mistake_is_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, **arguments)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how much memory is free")
def test_scores_that_cannot_fit_the_memory_are_refused_at_once():
    rows = np.arange(20_000_000, dtype=np.int32)
    with pytest.raises(MemoryError, match=r"at least 2,621\.46 GB .* fewer classes"):
        GradientBoostingClassifier(n_estimators=9, backend="cpu").fit(column(rows), rows % 4096)


def test_adult_with_default_settings():
    table = pd.read_parquet(real_table("adult"))
    y, n_train = table.pop("income") == ">50K", 32_561
    model = GradientBoostingClassifier().fit(table[:n_train], y[:n_train])
    assert roc_auc_score(y[n_train:], model.decision_function(table[n_train:])) >= 0.925
