"""The engines' own metrics are scikit-learn's, and give one history on every back end."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn import metrics

from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from tests.support import noisy_table

X, SIGNAL = noisy_table(1500, 4)
TRAIN, HELD = slice(500), slice(500, None)
WEIGHTS = np.random.default_rng(0).lognormal(0, 2, len(X)) * (np.arange(len(X)) % 9 > 0)
TASKS = {
    "two classes": (GradientBoostingClassifier, {}, SIGNAL > 1),
    "three classes": (GradientBoostingClassifier, {}, np.digitize(SIGNAL, [-1, 1])),
    "quantity": (GradientBoostingRegressor, {}, 1e6 * SIGNAL),
    "counts": (GradientBoostingRegressor, {"loss": "poisson"}, SIGNAL.clip(0).round()),
    "median": (GradientBoostingRegressor, {"loss": "absolute_error"}, SIGNAL),
}
OWN_METRICS = [
    ("two classes", "roc_auc"),
    ("two classes", "accuracy"),
    ("two classes", "neg_log_loss"),
    ("three classes", "accuracy"),
    ("three classes", "neg_log_loss"),
    ("quantity", "neg_mean_absolute_error"),
    ("quantity", "neg_mean_squared_error"),
    ("quantity", "neg_root_mean_squared_error"),
    ("counts", "neg_mean_absolute_error"),
    ("counts", "neg_root_mean_squared_error"),
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("task", "scoring"), OWN_METRICS)
def test_an_own_metric_is_scikit_learns(backend, task, scoring, weighted):
    """So few leaves give many rows the same score. A scorer's object is called, and only its name is not."""
    estimator, own, y = TASKS[task]
    model = estimator(n_estimators=3, max_depth=2, learning_rate=0.7, backend=backend, **own)
    weights = (WEIGHTS[TRAIN], WEIGHTS[HELD]) if weighted else (None, None)

    def histories(scoring):
        model.set_params(scoring=scoring)
        model.fit(X[TRAIN], y[TRAIN], weights[0], X_val=X[HELD], y_val=y[HELD], sample_weight_val=weights[1])
        return np.array([model.train_score_, model.validation_score_])

    scorer = metrics.get_scorer(scoring)
    expected = histories(scorer)
    with mock.patch.object(type(scorer), "__call__", side_effect=AssertionError):
        found = histories(scoring)
    assert found == pytest.approx(expected, rel=1e-9)
    assert found[1, -1] == pytest.approx(scorer(model, X[HELD], y[HELD], sample_weight=weights[1]), rel=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_root_of_the_squared_error_is_found_where_the_square_is_no_float(backend, scale):
    model = GradientBoostingRegressor(n_estimators=2, scoring="neg_root_mean_squared_error", backend=backend)
    model.fit(X[TRAIN], scale * SIGNAL[TRAIN], X_val=X[HELD], y_val=scale * SIGNAL[HELD])
    expected = metrics.root_mean_squared_error(SIGNAL[HELD], model.predict(X[HELD]) / scale)
    assert -model.validation_score_[-1] / scale == pytest.approx(expected)


TABLES = {
    "array": X,
    "frame": pd.DataFrame(X).add_prefix("x").assign(town=(np.arange(len(X)) // 7 % 90).astype(str)),
    # With columns that cannot split, which the binned table leaves out.
    "sparse": csr_array(np.column_stack([np.eye(len(X), 3), np.where(np.abs(X) > 0.7, X, 0)])),
}
STOPS = [
    ("two classes", "roc_auc", "array", {"max_leaf_nodes": 9}),
    ("two classes", "roc_auc", "sparse", {"class_weight": "balanced"}),
    ("two classes", "loss", "frame", {"subsample": 0.8}),
    ("two classes", "f1", "array", {}),
    ("three classes", "accuracy", "frame", {"max_features_per_tree": 3}),
    ("three classes", "loss", "sparse", {"max_leaf_nodes": 5}),
    ("quantity", "neg_root_mean_squared_error", "frame", {}),
    ("counts", "loss", "array", {}),
    ("median", "neg_mean_absolute_error", "sparse", {}),
]


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize(("task", "scoring", "kind", "more"), STOPS, ids=lambda own: str(own)[:20])
def test_early_stopping_has_the_references_history_and_model(backend, task, scoring, kind, more):
    """The frame's validation rows hold levels that its training rows lack."""
    (estimator, own, y), table = TASKS[task], TABLES[kind]
    settings = {"learning_rate": 0.5, "max_depth": 4, "min_samples_leaf": 4, "random_state": 0} | own | more
    given = {"X_val": table[HELD], "y_val": y[HELD], "sample_weight_val": WEIGHTS[HELD]}
    if task == "counts":
        given |= {"offset": np.cos(np.arange(500)), "offset_val": np.sin(np.arange(1000))}
    for arguments in (given, {}):
        reference, model = (
            estimator(n_estimators=100, n_iter_no_change=3, scoring=scoring, backend=name, **settings).fit(
                table[TRAIN], y[TRAIN], **arguments
            )
            for name in ("numpy", backend)
        )
        assert len(model.validation_score_) == 1 + model.n_estimators_ + 3
        assert model.validation_score_.tolist() == reference.validation_score_.tolist()
        assert model.train_score_.tolist() == reference.train_score_.tolist()
        assert model.fingerprint() == reference.fingerprint()


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("scoring", ["roc_auc", "loss"])
def test_many_validation_rows_give_the_same_bits_on_any_threads(backend, scoring, weighted):
    X_val, signal = noisy_table(70_001, 4, seed=1)
    given = {"X_val": X_val, "y_val": signal > 0, "sample_weight_val": np.abs(signal) if weighted else None}
    model = GradientBoostingClassifier(n_estimators=3, scoring=scoring, n_jobs=3)
    reference, found = (
        model.set_params(backend=name).fit(X, SIGNAL > 0, **given).validation_score_.tolist()
        for name in ("numpy", backend)
    )
    assert found == reference
