"""Weights, offsets, validation files, warm starts and Ctrl-C on the command line."""

import io
import json
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import gputree
from benchmarks.tables import claims
from gputree import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.estimators.boosting_fit import BoostingFit
from gputree.growth.boosting import Rounds

FEATURES = ["age", "power", "density", "region"]
BOOST = "--model boosting --n-estimators 8 --max-depth 2"
SAME = {"n_estimators": 8, "max_depth": 2}


@pytest.fixture
def policies(tmp_path):
    frame, costs = claims(3000)
    frame = frame.assign(cost=costs, years=np.log(frame.pop("exposure")), share=np.arange(3000) % 3)
    frame = frame.drop(columns="exposure", errors="ignore").round(3)
    frame.loc[::100, ["cost", "share", "years"]] = np.nan
    frame[:2000].to_csv(tmp_path / "train.csv", index=False)
    frame[2000:].iloc[:, ::-1].to_csv(tmp_path / "later.csv", index=False)
    frame[2000:].dropna().to_csv(tmp_path / "whole.csv", index=False)
    return frame[:2000].dropna(), frame[2000:].dropna()


def test_weights_offsets_and_a_validation_file_reach_every_command(gputree_command, policies, tmp_path):
    (train, later), flags = policies, "--loss tweedie --tweedie-power 1.2 --weight share --offset years"
    run = gputree_command(
        f"train train.csv --target cost {BOOST} {flags} --validation later.csv -o m.gtree --json"
    )
    twin = GradientBoostingRegressor(loss="tweedie", tweedie_power=1.2, **SAME)
    validation = {"y_val": later["cost"], "sample_weight_val": later["share"], "offset_val": later["years"]}
    twin.fit(train[FEATURES], train["cost"], train["share"], offset=train["years"], X_val=later, **validation)
    summary, expected = json.loads(run.out), twin.predict(later, later["years"])
    assert summary["fingerprint"] == twin.fingerprint()
    assert summary["validation_score"] == pytest.approx(twin.validation_score_[-1])
    assert not summary["validation_chose_model"]

    assert pd.read_csv(io.StringIO(gputree_command("predict m.gtree whole.csv").out))[
        "prediction"
    ].tolist() == pytest.approx(expected)
    assert "'years' contains NaN" in gputree_command("predict m.gtree later.csv").err
    scores = json.loads(gputree_command("evaluate m.gtree later.csv --weight share --json").out)
    deviance = metrics.mean_tweedie_deviance(later["cost"], expected, sample_weight=later["share"], power=1.2)
    assert scores["deviance"] == pytest.approx(deviance)
    assert (
        f"lead to {np.log(expected[3]):.2f}"[:-1] in gputree_command("explain m.gtree whole.csv --row 3").out
    )
    gputree_command("export m.gtree -o m.sql")
    assert 't."years"' in (tmp_path / "m.sql").read_text()


def test_a_holdout_gets_every_score_and_the_losss_own(gputree_command, policies):
    command = f"train train.csv --target power --drop cost {BOOST} --holdout 0.3"
    out = gputree_command(command, "--loss quantile --quantile 0.8").out
    scores = dict(line.split() for line in out.split("On the held-out rows:\n")[1].splitlines())
    assert list(scores) == ["Rows", "RMSE", "MAE", "R2", "Pinball", "Coverage"]
    assert float(scores["Coverage"]) == pytest.approx(0.8, abs=0.06)
    summary = json.loads(
        gputree_command("train train.csv --target region --max-depth 3 --holdout 0.3 --json").out
    )
    held_out = summary["holdout"]
    assert held_out["rows"] == pytest.approx(600, abs=3)
    assert np.trace(held_out["confusion_matrix"]) == pytest.approx(held_out["rows"] * held_out["accuracy"])


def test_regularisers_and_a_scorer_have_flags(gputree_command, policies, tmp_path):
    train, later = (own[FEATURES].assign(claimed=np.where(own["cost"], "yes", "no")) for own in policies)
    train.to_csv(tmp_path / "a.csv", index=False)
    later.to_parquet(tmp_path / "b.parquet")
    flags = "--l1-regularization 0.5 --min-split-gain 0.1 --interaction-cst age,power --scoring roc_auc"
    run = gputree_command(
        f"train a.csv --target claimed {BOOST} {flags} --early-stopping --validation b.parquet --json"
    )
    twin = GradientBoostingClassifier(l1_regularization=0.5, min_split_gain=0.1, early_stopping=True, **SAME)
    twin.set_params(interaction_cst=[["age", "power"]], scoring="roc_auc")
    twin.fit(train[FEATURES], train["claimed"], X_val=later, y_val=later["claimed"])
    assert json.loads(run.out)["fingerprint"] == twin.fingerprint()


def test_a_leaf_budget_and_columns_for_each_tree_stay_in_the_resident_engine(gputree_command, policies):
    train, _ = policies
    train[FEATURES].to_csv("a.csv", index=False)
    command = "train a.csv --target power --model boosting --n-estimators 4 --backend cpu --json"
    flags = "--max-leaf-nodes 60 --max-features-per-tree 2 --early-stopping --random-state 3"
    words = [sys.executable, "-m", "gputree", *command.split(), *flags.split(), "--verbose"]
    assert (
        "on the cpu back end, with the resident engine.\n"
        in subprocess.run(words, capture_output=True, text=True).stderr
    )
    run = gputree_command(command, flags)
    twin = GradientBoostingRegressor(n_estimators=4, max_depth=None, early_stopping=True, random_state=3)
    twin.set_params(max_leaf_nodes=60, max_features_per_tree=2, backend="numpy")
    twin.fit(train[["age", "density", "region"]], train["power"])
    assert json.loads(run.out)["fingerprint"] == twin.fingerprint()
    assert json.loads(run.out)["depth"] > 6
    assert "engine" not in run.err


def test_ctrl_c_keeps_the_finished_rounds_and_a_warm_start_goes_on(
    gputree_command, policies, monkeypatch, tmp_path
):
    def interrupt(*arguments):
        if arguments[-1] == 3:
            raise KeyboardInterrupt

    command = "train train.csv --target region --holdout 0.2 --backend numpy --json"
    whole = json.loads(gputree_command(command, BOOST, "--random-state 5").out)
    with monkeypatch.context() as patch:
        patch.setattr(BoostingFit, "_report", interrupt)
        run = gputree_command(command, BOOST, "--random-state 5 -o m.gtree")
    assert (run.status, (tmp_path / "m.gtree").exists()) == (130, False)
    assert "3 rounds so far are in m.partial.gtree" in run.err
    assert gputree.load(tmp_path / "m.partial.gtree").classes_[0] == "A"
    assert (
        json.loads(gputree_command(command, "--warm-start m.partial.gtree").out)["fingerprint"]
        == whole["fingerprint"]
    )


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_in_the_middle_of_an_engines_work_saves_whole_rounds(
    gputree_command, policies, monkeypatch, backend
):
    run_rounds, ended = Rounds.run, threading.Event()

    def watch(booster):
        while not ended.wait(0.001):
            if booster.n_finished >= 3:
                return os.kill(os.getpid(), signal.SIGINT)
        return None

    def run_watched(rounds, booster, *arguments):
        threading.Thread(target=watch, args=[booster]).start()
        try:
            return run_rounds(rounds, booster, *arguments)
        finally:
            ended.set()

    command = f"train whole.csv --target power --model boosting --max-leaf-nodes 4 --backend {backend} --json"
    with monkeypatch.context() as patch:
        patch.setattr(Rounds, "run", run_watched)
        assert gputree_command(command, "--n-estimators 100000 -o m.gtree").status == 130
    saved = gputree.load("m.partial.gtree")
    assert 3 <= saved.n_estimators_ < 100_000
    whole = gputree_command(command, f"--n-estimators {saved.n_estimators_}")
    assert saved.fingerprint() == json.loads(whole.out)["fingerprint"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target cost --offset years", "--offset needs --model boosting"),
        ("--target cost --validation later.csv", "--validation needs --model boosting"),
        ("--target cost --weight cost", "cannot also be the --weight"),
        ("--target power --weight share", "'share' contains NaN"),
        ("--target power --weight region", "region"),
        ("--target region --model boosting --quantile 0.9", "--quantile needs a quantity"),
        ("--target cost --model boosting --loss gamma", "holds 0.0, first at position"),
    ],
)
def test_a_mistake_gets_one_message(gputree_command, policies, flags, message):
    run = gputree_command("train train.csv", flags)
    assert run.status == 2
    assert message in run.err.split("Error: ")[1]


def test_a_warm_start_keeps_the_weights_and_the_holdout(gputree_command, policies):
    command, flags = "train whole.csv --target age --json", f"{BOOST} --weight share --holdout 0.2"
    gputree_command(command, flags, "-o m.gtree")
    warm, whole = (
        gputree_command(command, own, "--n-estimators 12") for own in ("--warm-start m.gtree", flags)
    )
    assert json.loads(warm.out)["holdout"] == json.loads(whole.out)["holdout"]
    assert "may have learned" in gputree_command(command, "--warm-start m.gtree --holdout 0.3").err
    assert "the model's target" in gputree_command("train whole.csv --target power --warm-start m.gtree").err


def test_boosting_is_automatic_and_prints_flags_that_fit_its_model_again(gputree_command, policies, tmp_path):
    train, _ = policies
    train[FEATURES][:300].to_csv("a.csv", index=False)
    command = "train a.csv --target power --model boosting"
    out = gputree_command(command, "--learning-rate auto --max-categories 5 -o m.gtree").out
    twin = GradientBoostingRegressor(max_categories=5)
    twin.fit(train[["age", "density", "region"]][:300], train["power"][:300])
    assert gputree.load("m.gtree").fingerprint() == twin.fingerprint()
    assert f"Validation score: {twin.validation_score_.max():.6g}" in out
    assert "on rows that chose the model" in out
    gputree_command("show m.gtree -o m.html")
    assert "that chose the model" in (tmp_path / "m.html").read_text()

    chosen = out.split("Chosen: ")[1].splitlines()[0]
    again = json.loads(gputree_command(command, chosen, "--max-categories 5 --json").out)
    assert again["fingerprint"] == twin.fingerprint()
    assert "needs --n-estimators" in gputree_command(command, "--warm-start m.gtree").err
    assert "not a whole number or auto" in gputree_command(command, "--n-estimators many").err


def test_a_regression_loss_makes_few_counts_a_quantity(gputree_command, policies):
    assert "Task: regression" in gputree_command(f"train whole.csv --target share {BOOST} --loss poisson").out
