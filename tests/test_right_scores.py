"""Scores that do not flatter, reports that name no more than they need, and old files brought up to date."""

import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn import metrics
from sklearn.base import clone

import gputree
from gputree import (
    DecisionTreeClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
)
from gputree.core.hashing import mix
from tests.support import noisy_table, to_device
from tests.test_model_file import SAMPLES, rewrite

pytestmark = pytest.mark.filterwarnings("ignore:.*in every tree's bag", "ignore:No round raised")

RNG = np.random.default_rng(0)
X, SIGNAL = noisy_table(400, 3)
NOISE = RNG.integers(0, 2, 400)
FRAME = pd.DataFrame(X).add_prefix("x").assign(town=RNG.choice(["Ulm", "Bonn", "Kiel", None], 400))
QUICK = {"n_estimators": 2, "max_depth": 2, "warm_start": True, "random_state": 0, "backend": "numpy"}
SETTING_ASIDE = [RandomForestClassifier(oob_score=True), GradientBoostingClassifier(early_stopping=True)]


def digest(X, y, weights=None, **parameters):
    model = gputree.ExtraTreesClassifier(1, max_depth=1, **{"backend": "numpy"} | parameters)
    return model.fit(X, y, weights)._fitted().draws.digest


@pytest.mark.parametrize("model", SETTING_ASIDE, ids=["out of bag", "early stopping"])
def test_a_warm_start_scores_on_rows_set_aside_only_if_the_rows_are_the_same(model, tmp_path):
    clone(model).set_params(**QUICK).fit(FRAME, NOISE).save(tmp_path / "model")
    model, by_class = gputree.load(tmp_path / "model").set_params(n_estimators=4), np.argsort(NOISE)
    within_classes = np.arange(400)
    within_classes[NOISE == 0] = within_classes[NOISE == 0][::-1]
    before = model.fingerprint()
    for rows in (by_class, within_classes, np.arange(399)):
        with pytest.raises(ValueError, match="may have learned from rows"):
            model.fit(FRAME.iloc[rows], NOISE[rows])
    assert model.fingerprint() == before
    model.fit(FRAME[["town", "x2", "x1", "x0"]], NOISE)

    # Once it has learned from the rows in another order, the first order does not make up for that.
    flag = "oob_score" if hasattr(model, "oob_score") else "early_stopping"
    model.set_params(n_estimators=5, **{flag: False}).fit(FRAME.iloc[by_class], NOISE[by_class])
    for rows in (by_class, np.arange(400)):
        with pytest.raises(ValueError, match="may have learned from rows"):
            model.set_params(n_estimators=6, **{flag: True}).fit(FRAME.iloc[rows], NOISE[rows])


@pytest.mark.parametrize(
    ("name", "first", "same", "other"),
    [("monotonic_cst", [1, 0, 0], {0: 1}, [1, -1, 0]), ("interaction_cst", [[0]], [[0], [1, 2]], [[1]])],
)
def test_a_warm_start_takes_no_constraint_that_the_earlier_trees_may_break(name, first, same, other):
    model = GradientBoostingRegressor(**QUICK, **{name: first}).fit(X, SIGNAL)
    with pytest.raises(ValueError, match=f"cannot take this {name}"):
        model.set_params(n_estimators=3, **{name: other}).fit(X, SIGNAL)
    model.set_params(**{name: same}).fit(X, SIGNAL)
    model.set_params(n_estimators=4, **{name: None}).fit(X, SIGNAL)
    with pytest.raises(ValueError, match=f"cannot take this {name}"):
        model.set_params(n_estimators=5, **{name: first}).fit(X, SIGNAL)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("n_cells", [1 << 15, 64], ids=["whole", "sampled"])
def test_the_digest_is_the_same_wherever_the_rows_lie(n_cells, tmp_path, monkeypatch):
    monkeypatch.setattr("gputree.data.digest.MAX_CELLS", n_cells)
    weights, table = np.arange(400) % 5 * 1.0, X.astype(np.float32)
    expected = digest(table, NOISE, weights)
    assert digest(table[weights > 0].astype(float), NOISE[weights > 0]) == expected
    assert digest(csr_array(table), NOISE, weights) == expected
    assert digest(to_device(table), to_device(NOISE), weights, backend="cuda") == expected
    assert digest(to_device(table), NOISE, weights, backend="cuda") == expected
    assert digest(table[::-1], NOISE, weights) != expected != digest(table, NOISE[::-1], weights)
    for part in range(8):
        FRAME[50 * part : 50 * part + 50].to_parquet(tmp_path / f"{part}.parquet")
    assert digest(gputree.scan(tmp_path), NOISE, weights) == digest(FRAME, NOISE, weights)


def test_a_warm_start_notices_rows_that_moved_within_one_class_of_a_large_table():
    table, y = np.random.default_rng(0).normal(size=(20_000, 40)), np.arange(20_000) // 200
    model = RandomForestClassifier(**QUICK, oob_score=True).fit(table, y % 2)
    table[y == 15] = table[y == 15][::-1]
    with pytest.raises(ValueError, match="may have learned from rows"):
        model.set_params(n_estimators=3).fit(table, y % 2)


def test_a_warm_start_keeps_its_holdout_only_on_the_same_file(gputree_command):
    table = FRAME.assign(y=NOISE)
    table.to_csv("a.csv", index=False)
    table.to_parquet("a.parquet")
    table.sort_values("x0").to_csv("sorted.csv", index=False)
    flags = "--target y --backend numpy --max-depth 2"
    gputree_command("train a.csv", flags, "--model forest --n-estimators 2 --holdout 0.2 -o m.gtree")
    flags += " --warm-start m.gtree --n-estimators 3"
    assert "Held-out accuracy" in gputree_command("train a.parquet", flags).out
    refused = gputree_command("train sorted.csv", flags)
    assert (refused.status, "Pass --holdout 0" in refused.err) == (2, True)
    assert "Training accuracy" in gputree_command("train sorted.csv", flags, "--holdout 0").out


def test_a_holdout_has_every_class_on_both_sides(gputree_command):
    FRAME.assign(y=np.repeat(["common", "rare", "rarer"], [394, 4, 2])).to_csv("a.csv", index=False)
    for seed in range(3):
        flags = f"--target y --max-depth 1 --backend numpy --holdout 0.2 --json --random-state {seed}"
        held_out = json.loads(gputree_command("train a.csv", flags).out)["holdout"]
        assert np.sum(held_out["confusion_matrix"], axis=1).tolist() == [79, 1, 1]
    assert "sets aside none" in gputree_command("train a.csv --target x0 --holdout 0.001").err


EXPOSURE = np.exp(RNG.normal(size=400))
CLAIMS = RNG.poisson(EXPOSURE)
BOOST = "--model boosting --n-estimators 2 --max-depth 1 --backend numpy --offset years"


def test_a_model_gets_no_credit_for_its_exposure(gputree_command):
    pd.DataFrame({"x": X[:, 0], "years": np.log(EXPOSURE), "y": CLAIMS}).to_csv("a.csv", index=False)
    run = gputree_command("train a.csv --target y --loss poisson --holdout 0.5 -o m.gtree --json", BOOST)
    for scores in (json.loads(run.out)[part] for part in ("train", "holdout")):
        assert 0.3 < scores["baseline_r2"] == pytest.approx(scores["r2"], abs=0.02)

    flat_rate = EXPOSURE * CLAIMS.sum() / EXPOSURE.sum()
    r2, deviance = metrics.r2_score(CLAIMS, flat_rate), metrics.mean_poisson_deviance(CLAIMS, flat_rate)
    scores = json.loads(gputree_command("evaluate m.gtree a.csv --json").out)
    assert (scores["baseline_r2"], scores["baseline_deviance"]) == pytest.approx((r2, deviance))
    assert f"(the offset alone: {r2:.4f})" in gputree_command("evaluate m.gtree a.csv").out
    gputree_command("show m.gtree --data a.csv -o report.html")
    page = Path("report.html").read_text("utf-8")
    assert f'<td class="number">{r2:.3f}</td>' in page
    assert "the mean alone" not in page


def test_the_baseline_of_classes_has_the_offset(gputree_command):
    offset = 3 * np.log(EXPOSURE)
    y = np.random.default_rng(1).random(400) < expit(offset - 1)
    pd.DataFrame({"x": X[:, 0], "years": offset, "y": y}).to_csv("a.csv", index=False)
    trained = json.loads(gputree_command("train a.csv --target y -o m.gtree --json", BOOST).out)["train"]
    shares = expit(offset + brentq(lambda constant: expit(offset + constant).sum() - y.sum(), -9, 9))
    scores = json.loads(gputree_command("evaluate m.gtree a.csv --json").out)
    assert [scores[f"baseline_{name}"] for name in ("accuracy", "auc", "log_loss")] == pytest.approx(
        [np.mean(y == (shares > 0.5)), metrics.roc_auc_score(y, offset), metrics.log_loss(y, shares)]
    )
    assert trained["baseline_accuracy"] == scores["baseline_accuracy"]


def test_a_report_needs_the_offset_only_for_scores():
    model = GradientBoostingRegressor(loss="quantile", quantile=0.9, **QUICK).fit(X, SIGNAL, offset=EXPOSURE)
    assert "plus its offset" in gputree.export_html(model)
    with pytest.raises(ValueError, match="offset="):
        gputree.export_html(model, X, SIGNAL)
    best = EXPOSURE + np.sort(SIGNAL - EXPOSURE)[359]
    pinball = metrics.mean_pinball_loss(SIGNAL, best, alpha=0.9)
    assert f'<td class="number">{pinball:.4g}</td>' in gputree.export_html(model, X, SIGNAL, offset=EXPOSURE)


@pytest.mark.filterwarnings("error")
def test_cv_keeps_a_higher_and_a_lower_risk_apart():
    rows = np.arange(2000)
    groups = np.column_stack([rows // 1000, rows % 7])
    y = np.where(rows < 1000, 1, 30) > rows % 100
    model = DecisionTreeClassifier(pruning="cv", backend="numpy").fit(groups, y)
    assert model.tree_.value[1:, 0, 1].tolist() == [0.01, 0.3]


def test_cv_of_probabilities_takes_the_paired_standard_error():
    table, signal = noisy_table(400, 3, seed=8)
    y, model = signal > 0, DecisionTreeClassifier(max_depth=3, pruning_loss="brier", backend="numpy")
    alphas = np.unique(model.cost_complexity_pruning_path(table, y).ccp_alphas)
    fold = np.argsort(np.argsort(mix(np.arange(400, dtype=np.uint64) ^ mix(np.zeros(1, np.uint64))))) % 10
    losses = np.empty((len(alphas), 400))
    for loss, alpha in zip(losses, [*np.sqrt(alphas[:-1] * alphas[1:]), 1e9], strict=True):
        for held_out in fold == np.arange(10)[:, None]:
            fitted = clone(model).set_params(ccp_alpha=max(alpha, 1e-300)).fit(table[~held_out], y[~held_out])
            loss[held_out] = (fitted.predict_proba(table[held_out])[:, 1] - y[held_out]) ** 2
    best = losses[losses.mean(axis=1).argmin()]
    excess = losses - best
    paired, unpaired = (
        alphas[excess.mean(axis=1) <= own / 20][-1] for own in (excess.std(axis=1), best.std())
    )
    assert alphas[losses.mean(axis=1).argmin()] < paired < unpaired
    expected = clone(model).set_params(ccp_alpha=paired).fit(table, y)
    assert model.set_params(pruning="cv").fit(table, y).fingerprint() == expected.fingerprint()


def test_a_report_names_only_the_levels_that_a_split_names():
    table = pd.DataFrame(
        {
            "doctor": np.resize(["Adler", "Brandt", "Conrad", "Dietz"], 40),
            "ward": np.repeat(["Nord", "Sued"], 20),
        }
    )
    model = DecisionTreeClassifier(backend="numpy").fit(table, table["doctor"] == "Brandt")
    page = gputree.export_html(model, table, table["doctor"] == "Brandt")
    assert [level for level in np.unique(table) if level in page] == ["Brandt"]
    assert "4 categories, of which the rules name" in page


def test_a_quoted_glob_reaches_the_command_on_windows(gputree_command):
    for part in range(2):
        FRAME.assign(y=NOISE)[part::2].to_csv(f"{part}.csv", index=False)
    with mock.patch("typer.core.os", wraps=os) as system:
        system.name = "nt"
        run = gputree_command("train *.csv --target y --max-depth 1 --backend numpy")
    assert "Trained on 400 rows" in run.out


def test_an_old_model_keeps_the_meaning_of_its_parameters():
    assert gputree.load(SAMPLES / "v1-classifier.gtree").pruning_loss == "error"
    assert gputree.load(SAMPLES / "v1-poisson.gtree").l2_regularization == 1
    assert gputree.load(SAMPLES / "v2-tweedie.gtree").huber_delta == 1


@pytest.mark.parametrize(("sample", "flag"), [("v1-forest", "oob_score"), ("v2-tweedie", "early_stopping")])
def test_an_old_model_goes_on_but_knows_no_rows(sample, flag):
    model = gputree.load(SAMPLES / f"{sample}.gtree")
    table = pd.DataFrame({"x": X[:, 0], "c": None})
    y = np.resize(getattr(model, "classes_", [1.0, 2.0]), 400)
    offset = {"offset": np.zeros(400)} if model._fitted().schema.has_offset else {}
    model.set_params(warm_start=True, n_estimators=model.n_estimators + 1, backend="numpy")
    with pytest.raises(ValueError, match="may have learned from rows"):
        model.fit(table, y, **offset)
    assert len(model.set_params(**{flag: False}).fit(table, y, **offset).estimators_) == model.n_estimators


def test_an_old_report_shows_no_baseline_that_lacks_the_offset(tmp_path):
    path = tmp_path / "model.gtree"
    path.write_bytes((SAMPLES / "v2-tweedie.gtree").read_bytes())
    scores = {"rows": 9, "rmse": 1.234, "r2": 0.059, "baseline_rmse": 5.678}
    rewrite(path, version=2, has_offset=True, holdout_scores=scores)
    page = gputree.export_html(gputree.load(path))
    assert [text in page for text in ("1.234", "5.678", "explains 5.9%")] == [True, False, False]
