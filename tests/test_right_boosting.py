"""Boosting is right by default: units, offsets, own losses, hold-outs, SHAP and other libraries' names."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.inspection import partial_dependence
from sklearn.metrics import get_scorer

import gputree
from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from tests.support import noisy_table, to_device

X, SIGNAL = noisy_table(600, 3)
PRICES = 200_000 * np.exp(SIGNAL / 4)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, len(X))
OFFSET = np.cos(np.arange(len(X)))
QUICK = {"n_estimators": 3, "max_depth": 3, "random_state": 0, "backend": "numpy"}


def regressor(**parameters):
    return GradientBoostingRegressor(**QUICK | parameters)


def classifier(**parameters):
    return GradientBoostingClassifier(**QUICK | parameters)


def test_weights_that_sum_to_one_give_the_unweighted_model():
    weighted = regressor().fit(X, SIGNAL, np.full(len(X), 1 / len(X)))
    assert weighted.predict(X) == pytest.approx(regressor().fit(X, SIGNAL).predict(X), abs=1e-6)


@pytest.mark.parametrize("l2", ["auto", 0])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_the_weights_does_not_change_a_classifier(backend, unit, l2):
    """Without a penalty, only the least hessian sum could."""
    expected = classifier(l2_regularization=l2).fit(X, SIGNAL > 0, WEIGHTS).predict_proba(X)
    model = classifier(l2_regularization=l2, backend=backend).fit(X, SIGNAL > 0, unit * WEIGHTS)
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("unit", [1e-100, 1e-5, 100])
@pytest.mark.parametrize("loss", ["huber", "poisson", "tweedie", "gamma", "quantile"])
def test_the_units_of_targets_and_weights_do_not_change_a_regressor(loss, unit):
    y = PRICES * (SIGNAL > -1) if loss in ("poisson", "tweedie") else PRICES
    expected = regressor(loss=loss).fit(X, y, WEIGHTS).predict(X)
    found = regressor(loss=loss).fit(X, unit * y, WEIGHTS / WEIGHTS.sum()).predict(X)
    assert found / unit == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("unit", [2.0**-700, 2.0**700])
def test_hubers_loss_stops_early_where_its_square_is_no_float(backend, unit):
    model = regressor(loss="huber", early_stopping=True)
    expected = model.fit(X, PRICES).predict(X)
    assert model.set_params(backend=backend).fit(X, unit * PRICES).predict(X) / unit == pytest.approx(
        expected
    )


def test_hubers_loss_on_prices_lies_between_the_median_and_the_mean():
    model = regressor(loss="huber").fit(np.zeros((5, 1)), [100_000, 110_000, 120_000, 160_000, 900_000])
    assert 125_000 < model.predict([[0]])[0] < 130_000
    assert model.huber_delta_ == 30_000  # of the distances 10, 20, 40 and 780 thousand


def test_a_number_keeps_its_meaning():
    table, y = np.repeat([[0], [1]], 20, axis=0), np.repeat([-1.0, 1.0], 20)
    model = regressor(n_estimators=1, learning_rate=1, l2_regularization=6)
    assert model.fit(table, y, np.full(40, 0.1)).predict([[1]]) == pytest.approx([2 / (2 + 6)])
    assert regressor(loss="huber", huber_delta=7).fit(X, PRICES).huber_delta_ == 7


def test_rare_counts_are_penalised_by_one_event():
    counts = np.random.default_rng(0).poisson(0.2 * np.exp(SIGNAL / 4))
    auto, one = (regressor(loss="poisson", l2_regularization=own).fit(X, counts) for own in ("auto", 1))
    assert auto.fingerprint() == one.fingerprint()


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("loss", ["huber", "tweedie"])
def test_a_large_tables_units_are_the_same_on_the_device(loss, monkeypatch):
    monkeypatch.setattr("gputree.estimators.units.sample_halvings", lambda n_rows: 4)
    expected = regressor(loss=loss).fit(X, PRICES, WEIGHTS, offset=OFFSET).fingerprint()
    model = regressor(loss=loss, backend="cuda")
    model.fit(*map(to_device, (X, PRICES, WEIGHTS)), offset=to_device(OFFSET))
    assert model.fingerprint() == expected


def test_units_last_through_saving_and_a_warm_start(tmp_path):
    weights, model = WEIGHTS / WEIGHTS.sum(), regressor(loss="huber")
    model.fit(X, PRICES, weights).save(tmp_path / "model.gtree")
    loaded = gputree.load(tmp_path / "model.gtree").set_params(warm_start=True, n_estimators=5)
    expected = regressor(loss="huber", n_estimators=5).fit(X, PRICES, weights).fingerprint()
    assert loaded.fit(X, PRICES, weights).fingerprint() == expected
    assert loaded.set_params(n_estimators=6).fit(X[:99], PRICES[:99]).huber_delta_ == model.huber_delta_


FRAME = pd.DataFrame(np.nan_to_num(X), columns=list("abc"))
NEEDING_OFFSETS = {
    "table": lambda model: model.predict(FRAME),
    "dict": lambda model: model.predict({"a": 0.0, "b": 1.0, "c": 2.0}),
    "stages": lambda model: next(model.staged_predict(FRAME)),
    "score": lambda model: model.score(FRAME, SIGNAL > 0),
    "scorer": lambda model: get_scorer("neg_mean_absolute_error")(model, FRAME, 1 * (SIGNAL > 0)),
    "partial dependence": lambda model: partial_dependence(model, FRAME, ["a"], grid_resolution=2),
}


@pytest.mark.parametrize("make", [regressor, classifier])
@pytest.mark.parametrize("use", NEEDING_OFFSETS)
def test_a_prediction_without_the_fits_offset_is_refused(make, use):
    model = make().fit(FRAME, 1 * (SIGNAL > 0), offset=OFFSET).set_params(backend="auto")
    with pytest.raises(ValueError, match=r"offset=.*without_offset\(\)"):
        NEEDING_OFFSETS[use](model)
    NEEDING_OFFSETS[use](model.without_offset())


def test_without_its_offset_a_model_predicts_with_zero(tmp_path):
    model = regressor(loss="poisson").fit(X, PRICES, offset=OFFSET).set_params(backend="auto")
    model.without_offset().save(tmp_path / "rate.gtree")
    for rows in (X, X[:1]):
        assert np.array_equal(gputree.load(tmp_path / "rate.gtree").predict(rows), model.predict(rows, 0))
        with pytest.raises(ValueError, match="without_offset"):
            model.predict(rows)
    assert np.array_equal(model.apply(X), model.without_offset().apply(X))


SOME_WEIGHTLESS = WEIGHTS * (np.arange(len(X)) % 7 > 0)
STOPPING = {"early_stopping": True, "scoring": "neg_mean_squared_error"}


@pytest.mark.parametrize("table", [X, csr_array(np.nan_to_num(X))], ids=["dense", "sparse"])
@pytest.mark.parametrize(("weights", "more"), [(SOME_WEIGHTLESS, {}), (np.ones(len(X)), STOPPING)])
def test_an_own_loss_gets_every_row_in_order(backend, table, weights, more):
    seen = []

    def costly(y, scores):
        seen.append(scores)
        assert y.tolist() == SIGNAL.tolist()
        return np.where(weights > 0, WEIGHTS * (scores - y), np.nan), WEIGHTS

    more = more | {"l2_regularization": 1, "backend": backend}
    model = regressor(loss=costly, **more).fit(table, SIGNAL, weights, offset=OFFSET)
    stages = list(model.staged_predict(table, OFFSET))
    assert np.array_equal(seen[-2:], stages[:2])
    assert np.ptp(seen[:-2] - OFFSET, axis=1).max() < 1e-12
    built_in = regressor(**more).fit(table, SIGNAL, weights * WEIGHTS, offset=OFFSET)
    assert stages[-1] == pytest.approx(built_in.predict(table, OFFSET), abs=1e-5)


def test_an_own_loss_gets_no_class_for_one_that_has_no_weight():
    codes, seen = np.where(SOME_WEIGHTLESS > 0, np.digitize(SIGNAL, [-1, 1]), -1), []

    def log_loss(y, scores):
        seen.append(y.tolist())
        shares = softmax(scores, axis=1)
        return shares - np.eye(3)[y], shares * (1 - shares)

    labels = np.array(list("bcda"))[codes]
    own, built_in = (classifier(loss=own).fit(X, labels, SOME_WEIGHTLESS) for own in (log_loss, "log_loss"))
    assert seen[-1] == codes.tolist()
    assert own.predict_proba(X) == pytest.approx(built_in.predict_proba(X), abs=1e-5)


@pytest.mark.usefixtures("cuda")
def test_an_own_loss_gets_every_row_on_the_device():
    def on_host(y, scores):
        return WEIGHTS * (scores - y), WEIGHTS

    def on_device(y, scores):
        return tuple(map(to_device, on_host(y.get(), scores.get())))

    expected = regressor(loss=on_host, **STOPPING).fit(X, SIGNAL, SOME_WEIGHTLESS, offset=OFFSET)
    model = regressor(loss=on_device, backend="cuda", **STOPPING)
    model.fit(*map(to_device, (X, SIGNAL, SOME_WEIGHTLESS)), offset=to_device(OFFSET))
    assert model.fingerprint() == expected.fingerprint()


@pytest.mark.parametrize("n_rare", [2, 4])
def test_a_rare_class_is_on_both_sides_of_early_stopping(n_rare):
    table = np.arange(1000.0)[:, None]
    model = classifier(early_stopping=True, scoring="roc_auc").fit(table, table[:, 0] < n_rare)
    assert model.estimators_[0, 0].tree_.n_node_samples[0] == 1000 - 100 - 1
    assert model.validation_score_[1:].min() > 0.9


@pytest.mark.parametrize("stops", [False, True])
def test_an_undefined_score_is_an_error(backend, stops):
    model = classifier(early_stopping=stops, scoring="roc_auc", backend=backend)
    for label in (False, True):
        with pytest.raises(ValueError, match=r"validation score is undefined.*one class"):
            model.fit(X, SIGNAL > 0, X_val=X[:9], y_val=[label] * 9)


def test_a_score_need_not_be_defined_before_any_tree():
    def correlation(model, rows, y):
        predicted = model.predict(rows)
        return np.corrcoef(predicted, y)[0, 1] if np.ptp(predicted) else np.nan

    model = regressor(early_stopping=True, scoring=correlation).fit(X, SIGNAL)
    assert np.isnan(model.validation_score_).tolist() == [True, False, False, False]


@pytest.mark.parametrize("y", [SIGNAL > 1.5, np.digitize(SIGNAL, [-2, 2])], ids=["two", "three"])
def test_shaps_base_value_is_the_mean_training_score(y):
    model = classifier(n_estimators=8, learning_rate=0.5).fit(X, y)
    (values, base), scores = gputree.shap_values(model, X), model.decision_function(X)
    assert base[0] == pytest.approx(scores.mean(axis=0))
    assert values.sum(axis=1) + base == pytest.approx(scores)


@pytest.mark.parametrize(
    ("call", "error"), [(GradientBoostingClassifier, TypeError), (classifier().set_params, ValueError)]
)
def test_one_error_names_all_foreign_parameters_and_how_ours_differ(call, error):
    with pytest.raises(error) as refusal:
        call(colsample_bytree=1, max_depth=3, min_child_weight=5, alpha=1, booster="dart")
    by_tree, child_weight, alpha, booster = str(refusal.value).splitlines()[1:]
    assert "'colsample_bytree': pass 'max_features_per_tree'" in by_tree
    assert "as a float" in by_tree
    assert "rows, not hessians" in child_weight
    assert "'l1_regularization'" in alpha
    assert "'booster': this estimator has nothing like it" in booster


@pytest.mark.parametrize("model", [regressor(), gputree.DecisionTreeRegressor(max_depth=1)])
def test_a_negative_verbose_is_silent(model, capfd):
    model.set_params(verbose=-1, backend="numpy").fit(X, SIGNAL)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["GradientBoostingRanker", "GradientBoostingSurvival"])
def test_a_hint_offers_no_loss_that_would_be_refused(name):
    with pytest.raises(TypeError, match=r"'objective': leave it out.*\n.*'metric': leave it out"):
        getattr(gputree, name)(objective="lambdarank", metric="ndcg")
