"""Cox's model, against plain loops, finite differences and a textbook's figures."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputree import GradientBoostingSurvival
from gputree.core.concordance import concordance
from gputree.core.risk_sets import RiskSets

FEW_ROUNDS = {"n_estimators": 4, "max_depth": 2, "backend": "numpy"}


def lives(n_rows=600, seed=0):
    """The logarithm of the risk is column 0. Many times are equal, and some are 0."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 2))
    life, watched = rng.exponential(np.exp(-X[:, 0])), rng.exponential(2, n_rows)
    return X, np.column_stack([life < watched, np.minimum(life, watched).round(2)])


def breslows_hazard(y, scores, weights, until):
    events, times = y.T
    return sum(
        weights[row] / (weights * np.exp(scores))[times >= times[row]].sum()
        for row in np.flatnonzero(events * (times <= until))
    )


def partial_likelihood(y, scores, weights):
    at_risk = (y[:, 1] >= y[:, 1, None]) @ (weights * np.exp(scores))
    return (weights * y[:, 0]) @ (scores - np.log(at_risk))


def test_the_derivatives_are_finite_differences_of_the_likelihoods():
    X, y = lives(40)
    y[:, 1], scores, weights = y[:, 1].round(1), X[:, 1], np.linspace(0.5, 3, 40)
    hessians, negative_gradients = RiskSets(*y.T, weights).derivatives(scores)
    up, down = (
        np.array([partial_likelihood(y, scores + step, weights) for step in size * np.eye(40)])
        for size in (1e-5, -1e-5)
    )
    np.testing.assert_allclose(weights * negative_gradients, (up - down) / 2e-5, atol=1e-7)
    hazard = np.array([breslows_hazard(y, scores, weights, time) for time in y[:, 1]])
    up, here, down = (hazard * np.exp(own) - y[:, 0] * own for own in (scores + 1e-3, scores, scores - 1e-3))
    np.testing.assert_allclose(hessians, (up - 2 * here + down) / 1e-6, atol=1e-5)


def test_the_curves_and_the_validation_score_are_those_of_plain_loops():
    (X, y), (X_val, y_val) = lives(), lives(300, seed=1)
    weights, offset, weights_val = np.arange(600) % 4, X[:, 1] / 3, np.arange(300) % 3
    validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": weights_val, "offset_val": 0.0}
    model = GradientBoostingSurvival(**FEW_ROUNDS).fit(X, y, weights, offset=offset, **validation)
    risks, times, kept = (
        model.predict(X, offset),
        [0, 0.005, 0.5, model.event_times_[40], np.inf],
        weights > 0,
    )
    hazard = [breslows_hazard(y[kept], risks[kept], weights[kept], time) for time in times]
    np.testing.assert_allclose(
        model.predict_survival_function(X, times, offset), np.exp(-np.outer(np.exp(risks), hazard))
    )
    assert model.event_times_.tolist() == sorted(set(y[kept & (y[:, 0] == 1), 1]))
    kept, shares = weights_val > 0, weights_val / 2
    likelihood = partial_likelihood(y_val[kept], model.predict(X_val, 0.0)[kept], shares[kept])
    assert model.validation_score_[-1] == pytest.approx(likelihood / (shares @ y_val[:, 0]))


def test_one_split_reaches_the_coefficient_of_gehans_leukaemia_trial():
    """Freireich and others, 1963. Cox's model with Breslow's ties has 1.509 for the placebo."""
    treated = [6, 6, 6, 7, 10, 13, 16, 22, 23, 6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
    placebo = [1, 1, 2, 2, 3, 4, 4, 5, 5, 8, 8, 8, 8, 11, 11, 12, 12, 15, 17, 22, 23]
    y = np.column_stack([np.repeat([1, 0, 1], [9, 12, 21]), treated + placebo])
    model = GradientBoostingSurvival(n_estimators=15, learning_rate=1.0, backend="numpy")
    model.fit(np.repeat([[0], [1]], 21, axis=0), y)
    assert np.diff(model.predict([[0], [1]])) == pytest.approx(1.509, abs=5e-4)


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(2, 60), st.booleans())
def test_the_concordance_is_that_of_all_pairs(seed, n_rows, is_weighted):
    rng = np.random.default_rng(seed)
    events, times, risks = rng.integers(2, size=n_rows), *rng.normal(size=(2, n_rows)).round(seed % 3)
    weights = rng.random(n_rows) if is_weighted else np.ones(n_rows)
    outlasts = (times > times[:, None]) | ((times == times[:, None]) & (events == 0))
    pairs = np.outer(weights * events, weights) * outlasts
    agreement = (np.sign(risks[:, None] - risks) + 1) / 2
    expected = (pairs * agreement).sum() / pairs.sum() if pairs.any() else np.nan
    np.testing.assert_allclose(concordance(events, times, risks, weights if is_weighted else None), expected)


def test_the_default_model_finds_the_risks_and_the_curves():
    (X, y), (X_new, y_new) = lives(1600), lives(seed=1)
    model = GradientBoostingSurvival().fit(X, y)
    assert model.score(X_new, y_new) > concordance(*y_new.T, X_new[:, 0], None) - 0.015
    truth = np.exp(-np.outer(np.exp(X_new[:, 0]), [0.3, 1]))
    assert np.abs(model.predict_survival_function(X_new, [0.3, 1]) - truth).mean() < 0.05
    assert GradientBoostingSurvival(**model.chosen_params_).fit(X, y).fingerprint() == model.fingerprint()


def test_a_column_of_many_levels_is_judged_by_its_events_for_the_time_observed():
    """Every row has an event, so a mean of the events would tell nothing."""
    rng = np.random.default_rng(0)
    level = rng.integers(60, size=1200)
    X, y = (
        pd.DataFrame({"clinic": level.astype(str)}),
        np.column_stack([np.ones(1200), rng.exponential(1 + 9 * (level % 2))]),
    )
    risks = GradientBoostingSurvival(**FEW_ROUNDS).fit(X, y).predict(X)
    assert risks[level % 2 == 0].min() > risks[level % 2 == 1].max()


def test_records_frames_and_another_clock_give_the_same_risks():
    X, y = lives(200)
    model = GradientBoostingSurvival(**FEW_ROUNDS)
    expected = model.fit(X, y).predict(X)
    columns = {"dead": y[:, 0] == 1, "days": np.rint(100 * y[:, 1]).astype(int) ** 2}
    records = pd.DataFrame(columns).to_records(index=False)
    for other in records, np.asarray(records), pd.DataFrame(columns), pa.table(columns), y.tolist():
        assert np.array_equal(model.fit(X, other).predict(X), expected)


def test_a_lone_event_is_learned_from():
    X, y = lives(80)
    y[:, 0] = np.arange(80) == y[:, 1].argmin()
    assert GradientBoostingSurvival().fit(X, y).score(X, y) > 0.9


X, Y = lives(60)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"y": Y * [1, -1]}, "y holds a negative time"),
        ({"y": Y * [0, 1]}, "y holds no event"),
        ({"sample_weight": 1 - Y[:, 0]}, "y holds no event"),
        ({"y": Y[:, ::-1]}, "The first column of y must be 1 or True .* The time is second"),
        ({"y": Y * [1, np.nan]}, "y's time contains NaN"),
        ({"y": pd.DataFrame(Y).astype({0: "boolean"}).shift()}, "y's event contains NaN"),
        ({"y": Y + np.array([0, np.inf])}, "y's time contains infinity"),
        ({"y": pd.DataFrame({0: Y[:, 0], 1: pd.to_timedelta(Y[:, 1], "D")})}, "y's time must be a number"),
        ({"y": Y[:, 1]}, "y must have two columns or two fields"),
        ({"y": Y[1:]}, "X has 60 rows, but y has 59"),
        ({"y": None}, "requires y to be passed"),
        ({"X_val": X, "y_val": Y * [0, 1]}, "The validation rows hold no event"),
        ({"offset": np.full(60, 2020)}, "offset is the logarithm of a relative risk"),
    ],
)
def test_what_is_no_survival_data_is_refused_by_name(changed, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingSurvival(**FEW_ROUNDS).fit(**{"X": X, "y": Y} | changed)


def test_bad_questions_are_refused_by_name():
    model = GradientBoostingSurvival(**FEW_ROUNDS).fit(X, Y)
    with pytest.raises(ValueError, match="needs an event that another row outlasts"):
        model.score(X, Y * [0, 1])
    for times in -1, [np.nan], ["a"], [[1, 2]]:
        with pytest.raises(ValueError, match=r"^times"):
            model.predict_survival_function(X, times)
