"""The ranker and the survival model on every back end, and saved, explained and exported."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone

import gputree
from benchmarks.device_traffic import traffic_of_a_round
from gputree.explain.joint_scores import survival_curve
from gputree.explain.scores import scores_in_words, scores_of
from tests.support import emulated_gpu, to_device
from tests.test_identical_models import stepwise_engine


class Job(NamedTuple):
    model: Any
    X: Any
    y: Any
    given: dict[str, Any]

    def fit(self, weights=None, **parameters):
        return clone(self.model).set_params(**parameters).fit(self.X, self.y, weights, **self.given)


def job_of(task, n_rows=400, seed=0):
    """Queries from one row to a third of all, and times with ties. Columns of many levels and few."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n_rows), "town": rng.integers(20, size=n_rows).astype(str)})
    X["kind"] = rng.choice(["a", "b", "c"], n_rows)
    signal = X.x + X.town.astype(int) % 2 + (X.kind == "b") + rng.normal(size=n_rows)
    X.loc[::9, "x"] = np.nan
    shape = {"n_estimators": 4, "max_depth": 3, "min_samples_leaf": 5, "backend": "numpy"}
    if task == "ranking":
        groups = (60 * rng.random(n_rows) ** 4).astype(int)
        return Job(
            gputree.GradientBoostingRanker(**shape), X, np.digitize(signal, [1, 2, 3]), {"groups": groups}
        )
    y = np.column_stack([rng.random(n_rows) < 0.7, np.exp(-signal).round(3)])
    return Job(gputree.GradientBoostingSurvival(**shape), X, y, {})


@pytest.fixture(params=["ranking", "survival"])
def task(request):
    return request.param


def learned(model):
    return model.fingerprint(), model.train_score_.tolist(), model.validation_score_.tolist()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_every_engine_gives_the_reference_model_and_history(task, is_weighted, backend):
    job = job_of(task, 900 if backend == "cuda" else 7000, seed=is_weighted)
    weights, stopped = None, {"early_stopping": True, "validation_fraction": 0.35, "subsample": 0.7}
    if is_weighted:
        weights, job.given["offset"] = np.arange(len(job.y)) % 7 / 3, np.cos(np.arange(len(job.y)))
    expected = learned(job.fit(weights, **stopped))
    assert expected[2][-1] > expected[2][0]
    for engine in [nullcontext(), stepwise_engine()] * (backend != "numpy"):
        with engine:
            assert (
                learned(job.fit(weights, backend=backend, n_jobs=1 + 2 * is_weighted, **stopped)) == expected
            )


def test_threads_share_the_queries_and_the_risk_sets(task):
    job = job_of(task, 30_000)
    models = [job.fit(backend="cpu", n_jobs=own, n_estimators=30, early_stopping=True) for own in (1, 3)]
    assert learned(models[0]) == learned(models[1])


def test_device_arrays_give_the_same_model_and_a_round_stays_on_the_card(task):
    model, X, y, given = job_of(task, 200)
    X = X[["x"]].to_numpy()
    model.set_params(max_depth=1, early_stopping=True, n_iter_no_change=40, subsample=0.8)
    expected = learned(model.fit(X, y, **given))
    with emulated_gpu():
        on_device = {name: to_device(own) for name, own in given.items()}
        assert (
            learned(model.set_params(backend="cuda").fit(to_device(X), to_device(y), **on_device)) == expected
        )
        counted = traffic_of_a_round(model, X, y, (2, 12), **given)
    assert counted.uploads == 0
    assert counted.reads <= 0.5


def test_a_saved_model_predicts_the_same_and_goes_on_as_one_fit_would(task, tmp_path):
    job = job_of(task)
    model = job.fit(warm_start=True, subsample=0.8)
    model.save(tmp_path / "m.gtree")
    loaded = gputree.load(tmp_path / "m.gtree")
    assert (type(loaded), loaded.fingerprint()) == (type(model), model.fingerprint())
    assert loaded.score(job.X, job.y, **job.given) == model.score(job.X, job.y, **job.given) > 0.7
    assert loaded.set_params(backend="cpu").predict(job.X.iloc[1].to_dict()) == model.predict(job.X)[1]
    loaded.set_params(n_estimators=6, backend="numpy").fit(job.X, job.y, **job.given)
    assert loaded.fingerprint() == job.fit(n_estimators=6, subsample=0.8).fingerprint()


def test_shap_values_add_up_to_the_scores(task):
    job = job_of(task)
    values, base = gputree.shap_values(model := job.fit(), job.X)
    np.testing.assert_allclose(values.sum(axis=1) + base, model.predict(job.X), atol=1e-12)
    assert np.abs(values).sum(axis=0).all()


def test_an_export_gives_the_scores(task, engine):
    job = job_of(task)
    with engine(pa.Table.from_pandas(job.X)) as run:
        _, scores = run(model := job.fit())
    np.testing.assert_allclose(scores.ravel(), model.predict(job.X), atol=1e-12)


def test_the_scores_and_the_report_are_the_tasks_own(task):
    job, (_, X, y, given) = job_of(task), job_of(task, seed=1)
    model, weights = job.fit(early_stopping=True), np.arange(400) % 3
    _, scores = scores_of(model, y, model.predict(X), weights, None, print, **given)
    key, words, chart = {
        "ranking": ("ndcg", "a random order: 0.", "Relevance by rank"),
        "survival": ("concordance", "C-index", "Survival by predicted risk"),
    }[task]
    assert scores[key] == model.score(X, y, weights, **given) > scores[f"baseline_{key}"] + 0.05
    assert words in scores_in_words(scores, False)
    page = gputree.export_html(model, X, y, **given)
    assert chart in page
    assert f"{model.score(X, y, **given):.3f}" in page
    assert "RMSE" not in page
    # The baseline has the offset.
    _, scores = scores_of(model, y, model.predict(X), None, model.predict(X), print, **given)
    assert scores[key] == scores[f"baseline_{key}"]


def test_the_reports_curve_is_kaplan_and_meiers():
    times, shares = survival_curve(np.array([1.0, 0, 1, 1, 0]), np.array([1.0, 2, 2, 3, 4]))
    assert np.interp([0.5, 1.5, 2.5, 4], times, shares) == pytest.approx([1, 0.8, 0.6, 0.3])
