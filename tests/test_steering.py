"""Scores round by round, callbacks, staged predictions and warm starts."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, metrics

import gputree
from gputree import GradientBoostingClassifier, GradientBoostingRegressor, RandomForestClassifier
from tests.support import noisy_table, to_device

X, SIGNAL = noisy_table(1200, 4)
LABELS, OFFSET = np.where(SIGNAL > 0, "yes", "no"), np.cos(np.arange(len(X)))
TRAIN, HELD = slice(400), slice(400, None)
QUICK = {"n_estimators": 6, "max_depth": 3, "random_state": 0}


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "log_loss"])
def test_the_histories_are_scikit_learns(loss):
    table, task = np.nan_to_num(2 * X).round(), "Classifier" if loss == "log_loss" else "Regressor"
    y = LABELS if loss == "log_loss" else np.exp(SIGNAL / 4)
    shared = {"loss": loss, "max_depth": 2, "l2_regularization": 1, "early_stopping": True}
    ours = getattr(gputree, f"GradientBoosting{task}")(n_estimators=5, **shared)
    theirs = getattr(ensemble, f"HistGradientBoosting{task}")(max_iter=5, **shared)
    for model in (ours, theirs):
        model.fit(
            table[TRAIN], y[TRAIN], X_val=table[HELD], y_val=y[HELD], sample_weight_val=np.abs(SIGNAL[HELD])
        )
    assert ours.train_score_ == pytest.approx(theirs.train_score_, rel=1e-5)
    assert ours.validation_score_ == pytest.approx(theirs.validation_score_, rel=1e-5)


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss", "accuracy"])
def test_early_stopping_follows_a_scorer(backend, scoring):
    shared = {"learning_rate": 0.8, "max_depth": 3, "min_samples_leaf": 3}
    model = GradientBoostingClassifier(
        n_estimators=100, n_iter_no_change=3, scoring=scoring, backend=backend, **shared
    )
    model.fit(X[TRAIN], LABELS[TRAIN], X_val=X[HELD], y_val=LABELS[HELD])
    shorter = [
        GradientBoostingClassifier(n_estimators=count, **shared).fit(X[TRAIN], LABELS[TRAIN])
        for count in range(1, model.n_estimators_ + 4)
    ]
    for history, rows in ((model.train_score_, TRAIN), (model.validation_score_, HELD)):
        expected = [metrics.get_scorer(scoring)(own, X[rows], LABELS[rows]) for own in shorter]
        assert history[1:] == pytest.approx(expected, rel=1e-12)
    assert model.fingerprint() == shorter[model.validation_score_[1:].argmax()].fingerprint()


def test_a_scorers_function_sees_its_own_rows():
    frame = pd.DataFrame({"x": X[:, 0], "y": SIGNAL})

    def scorer(model, rows, y):
        assert rows["y"].tolist() == y.tolist()
        return -np.abs(model.predict(rows) - y).mean()

    own, named = (
        GradientBoostingRegressor(early_stopping=True, scoring=scoring, **QUICK).fit(frame, SIGNAL)
        for scoring in (scorer, "neg_mean_absolute_error")
    )
    assert own.validation_score_ == pytest.approx(named.validation_score_)
    with pytest.raises(ValueError, match="only the X that it is given"):
        own.set_params(scoring=lambda model, rows, y: model.predict(frame).sum()).fit(frame, SIGNAL)
    with pytest.raises(ValueError, match="scoring='auc' is neither"):
        own.set_params(scoring="auc").fit(frame, SIGNAL)


def test_the_training_score_of_a_large_table_is_a_samples(backend, monkeypatch):
    model = GradientBoostingClassifier(backend=backend, **QUICK)
    whole = model.fit(X, LABELS, X_val=X, y_val=LABELS).train_score_
    assert whole.tolist() == model.validation_score_.tolist()
    monkeypatch.setattr("gputree.estimators.boosting_fit.MAX_SCORED_TRAINING_ROWS", 600)
    sampled = model.fit(X, LABELS, X_val=X, y_val=LABELS).train_score_
    assert 0 < np.abs(sampled - whole).max() < 0.02
    assert not hasattr(model.fit(X, LABELS), "train_score_")


def test_a_callback_hears_of_each_round_and_can_stop(backend):
    heard, model = [], GradientBoostingRegressor(backend=backend, **QUICK)
    model.fit(X, SIGNAL, X_val=X[HELD], y_val=SIGNAL[HELD], callback=lambda *told: heard.append(told))
    scores = zip(model.train_score_, model.validation_score_, strict=True)
    assert heard == list(enumerate({"train": train, "validation": held} for train, held in scores))[1:]
    stopped = model.fit(X, SIGNAL, callback=lambda number, scores: number == 2).fingerprint()
    assert stopped == model.set_params(n_estimators=2).fit(X, SIGNAL).fingerprint()


def test_the_progress_bar_shows_the_validation_score():
    with mock.patch("rich.progress.Progress.update") as update:
        model = GradientBoostingRegressor(verbose=True, early_stopping=True, **QUICK).fit(X, SIGNAL)
    shown = [call.kwargs.get("description", "") for call in update.call_args_list]
    assert any(f"validation {model.validation_score_[3]:.5g}" in own for own in shown)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_iter_no_change": 5, "early_stopping": False}, "with early_stopping=False"),
        ({"scoring": "r2"}, "without early_stopping=True or X_val"),
        ({"quantile": 0.9}, "without loss='quantile'"),
        ({"early_stopping": True, "scoring": lambda model, rows, y: 0.5}, "No round raised"),
    ],
)
def test_a_setting_that_comes_to_nothing_warns(parameters, message):
    with pytest.warns(UserWarning, match=message):
        GradientBoostingRegressor(**QUICK, **parameters).fit(X, SIGNAL)


def test_only_true_stops_a_fit():
    assert GradientBoostingRegressor(**QUICK).fit(X, SIGNAL, callback=lambda *told: 7).n_estimators_ == 6


def test_validation_rows_of_no_weight_do_not_count_towards_balanced_classes():
    model, weights = GradientBoostingClassifier(class_weight="balanced", **QUICK), np.abs(X[:, 2]) < 1
    weights |= LABELS == "yes"
    alone = model.fit(X, LABELS, X_val=X[weights], y_val=LABELS[weights]).validation_score_
    model.fit(X, LABELS, X_val=X, y_val=LABELS, sample_weight_val=weights)
    assert model.validation_score_ == pytest.approx(alone)
    model.set_params(scoring=lambda own, rows, y: len(y)).fit(X, LABELS, X_val=X[:9], y_val=LABELS[:9])
    assert model.validation_score_[0] == 9


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_stages_are_the_predictions_of_shorter_models(backend, n_classes, method):
    y, model = np.digitize(SIGNAL, [0, 1][: n_classes - 1]), GradientBoostingClassifier(max_depth=2)
    expected = [getattr(model.set_params(n_estimators=count).fit(X, y), method)(X) for count in (1, 2, 3)]
    staged = getattr(model.set_params(backend=backend), f"staged_{method}")
    assert np.array_equal(list(staged(X)), expected)
    if backend == "cuda" and method != "decision_function":
        assert np.array_equal([own.get() for own in staged(to_device(X))], expected)


def test_the_last_stage_with_an_offset_is_the_prediction():
    model = GradientBoostingRegressor(loss="poisson", **QUICK).fit(X, np.abs(SIGNAL), offset=OFFSET)
    stages = list(model.staged_predict(X, offset=OFFSET))
    assert len(stages) == 6
    assert np.array_equal(stages[-1], model.predict(X, OFFSET))


# The town has so many levels that its bins are split in their order.
FRAME = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "town": (SIGNAL.argsort().argsort() // 30).astype(str)})
WARM_STARTS = {
    "three classes": (
        GradientBoostingClassifier(subsample=0.7, max_features=2),
        np.digitize(SIGNAL, [0, 1]),
        {},
    ),
    "quantile": (GradientBoostingRegressor(loss="quantile"), SIGNAL, {"offset": OFFSET}),
    "validated": (GradientBoostingClassifier(early_stopping=True), LABELS, {"offset": OFFSET}),
    "forest": (RandomForestClassifier(oob_score=True), LABELS, {}),
    "extra trees": (gputree.ExtraTreesRegressor(), SIGNAL, {}),
}


@pytest.mark.filterwarnings("ignore:.*in every tree's bag")
@pytest.mark.parametrize("name", WARM_STARTS)
def test_five_and_seven_more_after_loading_equal_twelve(backend, name, tmp_path):
    model, y, more = WARM_STARTS[name]
    model.set_params(max_depth=3, max_bins=16, random_state=0, backend=backend)
    model.set_params(n_estimators=5).fit(FRAME, y, **more).save(tmp_path / "model.gtree")
    warm = (
        gputree.load(tmp_path / "model.gtree")
        .set_params(warm_start=True, n_estimators=12)
        .fit(FRAME, y, **more)
    )
    assert warm.fingerprint() == model.set_params(n_estimators=12).fit(FRAME, y, **more).fingerprint()
    for attribute in ("validation_score_", "train_score_", "oob_score_"):
        assert np.array_equal(getattr(warm, attribute, 0), getattr(model, attribute, 0))


@pytest.mark.parametrize("as_scan", [False, True])
def test_a_warm_start_reads_other_rows_as_the_model_does(as_scan, tmp_path):
    first = pd.DataFrame({"town": np.repeat(["b", "c"], 50), "x": 0.0})
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1, l2_regularization=0, warm_start=True)
    model.fit(first, np.repeat([1.0, 2.0], 50))
    later = pd.DataFrame({"x": np.tile([0.0, 1.0], 50), "town": np.repeat(["c", "b"], 50)})
    later.to_parquet(tmp_path / "later.parquet")
    y = np.repeat([2.0, 1.0], 50) + 10 * later["x"].to_numpy()
    model.set_params(n_estimators=2).fit(gputree.scan(tmp_path) if as_scan else later, y)
    assert model.predict(later) == pytest.approx(y)


def test_a_warm_start_that_cannot_go_on_says_why_and_loses_nothing():
    model = GradientBoostingClassifier(warm_start=True, **QUICK).fit(X, LABELS)
    before = model.fingerprint()
    with pytest.warns(UserWarning, match="raise n_estimators"):
        model.fit(X, LABELS)
    with pytest.raises(ValueError, match="the model's classes"):
        model.fit(X, SIGNAL > 0)
    with pytest.raises(ValueError, match="has 6 already"):
        model.set_params(n_estimators=3).fit(X, LABELS)
    assert model.fingerprint() == before
    regressor = GradientBoostingRegressor(warm_start=True, **QUICK).fit(X, np.abs(SIGNAL), offset=OFFSET)
    with pytest.raises(ValueError, match="needs one too"):
        regressor.set_params(n_estimators=9).fit(X, np.abs(SIGNAL))
    with pytest.raises(ValueError, match="another scale"):
        regressor.set_params(loss="poisson").fit(X, np.abs(SIGNAL), offset=OFFSET)


@pytest.mark.filterwarnings("ignore:.*in every tree's bag", "ignore:No round raised")
def test_unseen_rows_stay_unseen_without_a_seed(tmp_path):
    noise = np.arange(len(X)) % 2
    RandomForestClassifier(15, warm_start=True).fit(X, noise).save(tmp_path / "forest.gtree")
    forest = gputree.load(tmp_path / "forest.gtree").set_params(n_estimators=16, oob_score=True)
    assert forest.fit(X, noise).oob_score_ < 0.6
    with pytest.raises(ValueError, match="same rows, bootstrap and max_samples"):
        forest.set_params(n_estimators=17, max_samples=0.5).fit(X, noise)

    booster = GradientBoostingRegressor(n_estimators=3, early_stopping=True, warm_start=True).fit(X, SIGNAL)
    history = booster.validation_score_[: booster.n_estimators_ + 1].tolist()
    assert (
        booster.set_params(n_estimators=5).fit(X, SIGNAL).validation_score_[: len(history)].tolist()
        == history
    )
    with pytest.raises(ValueError, match="same share set aside"):
        booster.set_params(n_estimators=9, validation_fraction=0.3).fit(X, SIGNAL)
