"""A booster's defaults: the search for its settings, the refit, and "auto" beside a number of rounds."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import norm
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_pinball_loss

import gputree
from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.estimators import automatic, boosting_fit
from gputree.growth.boosting import Rounds
from tests.support import column, cut_searches_short, noisy_table, to_device

X, SIGNAL = noisy_table(1600, 4)
FRAME = pd.DataFrame(X).add_prefix("x").assign(town=(np.arange(len(X)) % 41).astype(str))
THREE, COUNTS = np.digitize(SIGNAL, [-1, 1]), SIGNAL.clip(0).round()
WEIGHTS, OFFSET = np.arange(len(X)) % 7 / 3, np.cos(np.arange(len(X)))
TRAIN, HELD = slice(1200), slice(1200, None)


def squared_error(y, scores):
    return scores - y, np.ones(len(y))


FITS = {
    "vector leaves": (GradientBoostingClassifier(class_weight="balanced"), (FRAME, THREE), {}),
    "constraints": (
        GradientBoostingClassifier(monotonic_cst={"x0": 1}, interaction_cst="pairwise"),
        (FRAME, SIGNAL > 0, WEIGHTS),
        {},
    ),
    "counts": (GradientBoostingRegressor(loss="poisson"), (FRAME, COUNTS, WEIGHTS), {"offset": OFFSET}),
    "huber": (GradientBoostingRegressor(loss="huber", max_leaf_nodes=6), (X, SIGNAL), {}),
    "sparse": (GradientBoostingRegressor(), (csr_array(np.where(np.abs(X) > 1, X, 0)), SIGNAL), {}),
    "several hold-outs": (GradientBoostingRegressor(loss="quantile"), (X[:200], SIGNAL[:200]), {}),
}


@pytest.mark.parametrize("name", FITS)
def test_the_refit_is_a_plain_fit_with_the_chosen_settings(name):
    model, arguments, more = FITS[name]
    model = clone(model).fit(*arguments, **more)
    plain = clone(model).set_params(**model.chosen_params_).fit(*arguments, **more)
    assert model.fingerprint() == plain.fingerprint()
    assert not hasattr(plain, "validation_score_")
    assert model.validation_score_.argmax() < model.n_estimators_ < len(model.validation_score_)
    assert model.get_params()["n_estimators"] == "auto"


@pytest.mark.parametrize("name", ["vector leaves", "counts", "several hold-outs"])
def test_every_back_end_finds_the_same(cuda, name, monkeypatch):
    cut_searches_short(monkeypatch)
    model, arguments, more = FITS[name]
    found = [clone(model).set_params(backend=own).fit(*arguments, **more) for own in ("numpy", "cpu", "cuda")]
    assert len({(own.fingerprint(), own.validation_score_.tobytes()) for own in found}) == 1


def test_a_table_on_the_card_or_in_files_gives_the_same(cuda, monkeypatch, tmp_path):
    cut_searches_short(monkeypatch)
    monkeypatch.setattr(automatic, "TRIAL_ROWS", 300)
    model = GradientBoostingRegressor()
    for own in (model, GradientBoostingRegressor(loss="quantile")):
        on_card = own.fit(to_device(X), to_device(SIGNAL), offset=to_device(OFFSET)).fingerprint()
        assert on_card == own.fit(X, SIGNAL, offset=OFFSET).fingerprint()
    for number, rows in enumerate((TRAIN, HELD)):
        FRAME.assign(town="t" + FRAME["town"], y=SIGNAL)[rows].to_parquet(tmp_path / f"{number}.parquet")
    expected = model.fit(FRAME.assign(town="t" + FRAME["town"]), SIGNAL).fingerprint()
    assert model.fit(gputree.scan(tmp_path, "y")).fingerprint() == expected


def test_the_seed_alone_decides_the_model():
    first, again, other = (
        GradientBoostingRegressor(**own).fit(X[:300], SIGNAL[:300]).fingerprint()
        for own in ({}, {}, {"random_state": 1})
    )
    assert first == again != other


def test_the_depth_follows_the_table():
    rng = np.random.default_rng(0)
    table = rng.integers(0, 2, (3000, 8))
    parity = (table[:, :6].sum(axis=1) % 2) + 0.2 * table[:, 0]
    additive = table.sum(axis=1) + 3 * rng.normal(size=3000)
    deep, shallow = (GradientBoostingRegressor().fit(table, y) for y in (parity, additive))
    assert shallow.chosen_params_["max_depth"] <= 4 < deep.chosen_params_["max_depth"]
    assert deep.score(table, parity) > 0.95


def test_it_beats_scikit_learns_defaults():
    table, signal = noisy_table(20_000, 4)
    ours, theirs = (
        own.fit(table[TRAIN], signal[TRAIN]).score(table[HELD], signal[HELD])
        for own in (GradientBoostingRegressor(), HistGradientBoostingRegressor())
    )
    assert ours > theirs


@pytest.mark.filterwarnings("error")
def test_noise_gives_a_model_near_the_constant_and_no_flattering_score():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=6000), "code": pd.Categorical(rng.integers(0, 300, 6000))})
    y = rng.integers(0, 2, 6000)
    model = GradientBoostingClassifier().fit(frame[:4000], y[:4000])
    assert -model.validation_score_.max() > np.log(2) - 0.004
    assert log_loss(y[4000:], model.predict_proba(frame[4000:])) < 1.01 * np.log(2)


def test_what_the_user_sets_is_obeyed():
    given = {"learning_rate": 0.4, "max_depth": 3, "min_samples_leaf": 50, "subsample": 1.0}
    model = GradientBoostingRegressor(max_features=None, n_iter_no_change=3, **given).fit(X, SIGNAL)
    assert not model.chosen_params_.keys() & given.keys()
    assert len(model.validation_score_) == 1 + model.validation_score_.argmax() + 3
    plain = GradientBoostingRegressor(n_estimators=model.n_estimators_, **given).fit(X, SIGNAL)
    assert model.fingerprint() == plain.fingerprint()


def test_given_validation_rows_take_the_place_of_a_hold_out_and_of_the_refit():
    heard, model = [], GradientBoostingRegressor(subsample=1.0)
    model.fit(
        X[TRAIN], SIGNAL[TRAIN], X_val=X[HELD], y_val=SIGNAL[HELD], callback=lambda n, _: heard.append(n)
    )
    assert model.estimators_[0, 0].tree_.n_node_samples[0] == 1200
    assert model.n_estimators_ == model.validation_score_.argmax()
    error = np.mean((model.predict(X[HELD]) - SIGNAL[HELD]) ** 2)
    assert model.validation_score_.max() == pytest.approx(-error / 2)
    assert heard == list(range(1, len(model.validation_score_)))
    plain = clone(model).set_params(**model.chosen_params_).fit(X[TRAIN], SIGNAL[TRAIN])
    assert plain.fingerprint() == model.fingerprint()


def test_a_huge_table_is_binned_once_after_trials_on_a_sample(monkeypatch):
    monkeypatch.setattr(automatic, "TRIAL_ROWS", 500)
    monkeypatch.setattr(automatic, "MAX_REFITTED_ROWS", 1000)
    monkeypatch.setattr("gputree.estimators.choices.MAX_HELD_OUT_ROWS", 100)
    with mock.patch.object(boosting_fit, "binned", wraps=boosting_fit.binned) as binned:
        model = GradientBoostingRegressor().fit(X, SIGNAL)
    assert [call.args[0].table.n_rows for call in binned.call_args_list] == [400, 1500]
    assert model.n_estimators_ == model.validation_score_.argmax()


def test_a_callback_follows_the_final_fit_with_the_searchs_scores():
    heard, model = [], GradientBoostingRegressor()
    model.fit(X, SIGNAL, callback=lambda number, scores: heard.append((number, scores["validation"])))
    assert heard == list(enumerate(model.validation_score_))[1 : model.n_estimators_ + 1]
    stopped = model.fit(X, SIGNAL, callback=lambda number, _: number == 5).fingerprint()
    assert model.chosen_params_["n_estimators"] == model.n_estimators_ == 5
    assert stopped == clone(model).set_params(**model.chosen_params_).fit(X, SIGNAL).fingerprint()


def test_ctrl_c_keeps_rounds_of_the_final_fit_only():
    def interrupt(number, _):
        if number == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stopped:
        GradientBoostingRegressor().fit(X, SIGNAL, callback=interrupt)
    assert stopped.value.finished_rounds.n_rounds == 3
    with (
        mock.patch.object(Rounds, "_goes_on", side_effect=[True, KeyboardInterrupt]),
        pytest.raises(KeyboardInterrupt) as stopped,
    ):
        GradientBoostingRegressor().fit(X, SIGNAL)
    assert not hasattr(stopped.value, "finished_rounds")


def test_the_progress_bar_names_each_step():
    with mock.patch("rich.progress.Progress.update") as update:
        model = GradientBoostingRegressor(verbose=True).fit(X, SIGNAL)
    shown = "\n".join(call.kwargs.get("description", "") for call in update.call_args_list)
    steps = "Trying settings", "Finding the rounds", f"Round 2 of {model.n_estimators_}"
    assert sorted(steps, key=shown.index) == list(steps)


def test_a_saved_model_goes_on_with_its_chosen_settings(tmp_path):
    model = GradientBoostingClassifier().fit(FRAME, THREE)
    model.save(tmp_path / "model.gtree")
    loaded, n_rounds = gputree.load(tmp_path / "model.gtree"), model.n_estimators_ + 4
    assert loaded.chosen_params_ == model.chosen_params_
    with pytest.raises(ValueError, match="n_estimators must be a number"):
        loaded.set_params(warm_start=True).fit(FRAME, THREE)
    with pytest.raises(ValueError, match="may have learned from rows"):
        loaded.set_params(n_estimators=n_rounds, early_stopping=True).fit(FRAME, THREE)
    longer = clone(model).set_params(**model.chosen_params_ | {"n_estimators": n_rounds}).fit(FRAME, THREE)
    assert loaded.set_params(early_stopping="auto").fit(FRAME, THREE).fingerprint() == longer.fingerprint()


@pytest.mark.parametrize("parameters", [{"early_stopping": False}, {"loss": squared_error}])
def test_with_nothing_to_stop_on_it_is_100_plain_rounds(parameters):
    former = {
        "learning_rate": 0.1,
        "max_depth": 6,
        "min_samples_leaf": 20,
        "subsample": 1,
        "max_features": None,
    }
    plain = GradientBoostingRegressor(n_estimators=100, **former, **parameters).fit(X, SIGNAL)
    assert GradientBoostingRegressor(**parameters).fit(X, SIGNAL).fingerprint() == plain.fingerprint()


def test_an_own_loss_is_searched_by_a_scorer_and_keeps_a_tree_for_each_class():
    def softmax_loss(y, scores):
        chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
        return chances - np.eye(3)[y], chances * (1 - chances)

    model = GradientBoostingClassifier(loss=softmax_loss, scoring="neg_log_loss").fit(X[:600], THREE[:600])
    assert not model.chosen_params_["vector_leaves"]
    assert model.score(X[HELD], THREE[HELD]) > 0.55


@pytest.mark.parametrize("n_estimators", ["auto", 100])
@pytest.mark.parametrize("n_rows", [4, 12, 39, 60])
def test_a_tiny_table_teaches_something(n_rows, n_estimators):
    x = np.arange(n_rows)
    model = GradientBoostingRegressor(n_estimators=n_estimators).fit(column(x), x)
    assert model.score(column(x), x) > 0.9
    model = GradientBoostingClassifier(n_estimators=n_estimators).fit(column(x), 2 * x < n_rows)
    assert model.score(column(x), 2 * x < n_rows) > 0.95


def test_a_lone_event_is_learned_from_wherever_the_hold_out_falls(monkeypatch):
    cut_searches_short(monkeypatch)
    for y in np.eye(50)[:12]:
        model = GradientBoostingRegressor(loss="poisson").fit(X[:50], y)
        assert model.predict(X[:50]).mean() == pytest.approx(1 / 50, rel=0.5)


def test_a_high_quantile_follows_a_steep_line():
    rng = np.random.default_rng(0)
    x = rng.random(10_000)
    y, learned, held = 100 * x + rng.normal(size=len(x)), slice(5000), slice(5000, None)
    model = GradientBoostingRegressor(loss="quantile", quantile=0.95).fit(column(x[learned]), y[learned])
    ours, best = (
        mean_pinball_loss(y[held], own, alpha=0.95)
        for own in (model.predict(column(x[held])), 100 * x[held] + norm.ppf(0.95))
    )
    assert ours < 1.5 * best


@pytest.mark.parametrize("has_validation", [False, True])
def test_quantiles_cover_their_shares_of_new_rows(has_validation):
    table, y = make_friedman1(6000, noise=0.5, random_state=0)
    shares = [0.1, 0.9]
    given = {"X_val": table[1500:2000], "y_val": y[1500:2000]} if has_validation else {}
    model = GradientBoostingRegressor(loss="quantile", quantile=shares, learning_rate=0.2, max_depth=4)
    predicted = model.fit(table[:1500], y[:1500], **given).predict(table[2000:])
    without_margins = predicted - model.chosen_params_["quantile_margin"]
    assert (y[2000:, None] <= predicted).mean(axis=0) == pytest.approx(shares, abs=0.035)
    assert (y[2000:, None] <= without_margins).mean(axis=0) != pytest.approx(shares, abs=0.07)


def test_a_margin_is_added_and_lasts_through_a_warm_start():
    model = GradientBoostingRegressor(loss="quantile", n_estimators=6)
    plain = model.fit(X, SIGNAL, offset=OFFSET).predict(X, OFFSET)
    model.set_params(quantile_margin=0.5).fit(X, SIGNAL, offset=OFFSET)
    assert np.median(model.predict(X, OFFSET) - plain) == pytest.approx(0.5, abs=0.02)
    resumed = clone(model).set_params(n_estimators=2).fit(X, SIGNAL, offset=OFFSET)
    resumed.set_params(n_estimators=6, warm_start=True).fit(X, SIGNAL, offset=OFFSET)
    assert resumed.fingerprint() == model.fingerprint()
    with pytest.raises(ValueError, match="has 2 numbers, but quantile has 1"):
        model.set_params(quantile_margin=[1, 2]).fit(X, SIGNAL)


def test_a_rate_that_diverges_is_named():
    with pytest.warns(UserWarning, match="lower learning_rate"):
        GradientBoostingRegressor(learning_rate=9).fit(X, SIGNAL)


def test_the_units_of_the_weights_and_of_the_target_do_not_matter():
    model = GradientBoostingRegressor()
    expected = model.fit(X, SIGNAL, WEIGHTS).predict(X)
    assert model.fit(X, SIGNAL * 2.0**40, WEIGHTS / 1024).predict(X) / 2.0**40 == pytest.approx(expected)


def shops(n_rows, seed, beside, together):
    """The noise has a deviation of 1."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 30))
    X, shop = pd.DataFrame(rng.uniform(-1, 1, (n_rows, 2)), columns=["a", "b"]), rng.integers(0, 30, n_rows)
    y = beside * (effects[0, shop] + 25 * X["a"]) + together * effects[1, shop] * X["b"]
    return X.assign(shop=pd.Categorical(shop)), X["a"] + y + rng.normal(size=n_rows)


@pytest.mark.parametrize(("beside", "together", "chosen"), [(2, 0, 30), (0, 3, 30), (0, 0, 16)])
def test_levels_go_by_subsets_where_their_statistics_miss_them(beside, together, chosen):
    (X, y), (X_new, y_new) = (shops(3000, seed, beside, together) for seed in (1, 2))
    model = GradientBoostingRegressor(backend="cpu").fit(X, y)
    assert model.chosen_params_["max_categories"] == chosen
    assert np.std(model.predict(X_new) - y_new) < 1.35
    assert GradientBoostingRegressor(**model.chosen_params_).fit(X, y).fingerprint() == model.fingerprint()
    assert (
        "max_categories"
        not in GradientBoostingRegressor(max_categories=5).fit(X[:700], y[:700]).chosen_params_
    )


@pytest.mark.parametrize("n_rows", [35, 70])
def test_intervals_from_a_small_table_cover_about_their_share(n_rows):
    X, y = make_friedman1(3000, noise=1, random_state=0)
    model, covered = GradientBoostingRegressor(loss="quantile", quantile=[0.1, 0.9], backend="cpu"), []
    for rows in np.arange(280).reshape(-1, n_rows):
        low, high = model.fit(X[rows], y[rows]).predict(X[1000:]).T
        covered.append(np.mean((low <= y[1000:]) & (y[1000:] <= high)))
    assert np.mean(covered) == pytest.approx(0.8, abs=0.08)
    plain = clone(model).set_params(**model.chosen_params_).fit(X[rows], y[rows])
    assert plain.fingerprint() == model.fingerprint()
