"""Each recipe of docs/recipes.md runs by itself, and does what it says."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import unavailable
from tests.test_cpu_backend import run_python

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")
OPENING, *PARTS = re.split(r"^## (.*)\n", PAGE, flags=re.MULTILINE)
RECIPES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))


def blocks(text, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def code_of(title):
    code = blocks(OPENING + RECIPES[title], "python")
    for package in re.findall(r"^import (\w+)", code, re.MULTILINE):
        if not find_spec(package):
            unavailable(f"{package} is not installed")
    return code


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def names_after(title):
        exec(code_of(title), names := {})
        assert capsys.readouterr().out == blocks(RECIPES[title], "text")
        return SimpleNamespace(**names)

    return names_after


def test_every_recipe_is_run():
    source = Path(__file__).read_text("utf-8")
    assert [title for title in RECIPES if f'("{title}")' not in source] == []


def test_optuna_prunes_trials_and_the_best_is_fitted_again(run):
    own = run("Tune with Optuna")
    assert {trial.state.name for trial in own.study.trials} == {"COMPLETE", "PRUNED"}
    assert own.best.n_estimators_ == own.study.best_trial.user_attrs["n_estimators"] > 1


def test_mlflow_gives_the_model_back(tmp_path):
    """In a process of its own, since MLflow sets up logging and import hooks for good."""
    checks = """
from mlflow.telemetry import get_telemetry_client
assert get_telemetry_client() is None
assert logged.flavors["sklearn"]["serialization_format"] == "skops"
assert loaded.fingerprint() == mlflow.get_run(run.info.run_id).data.params["fingerprint"]
assert np.array_equal(mlflow.pyfunc.load_model(logged.model_uri).predict(X), model.predict(X))
"""
    run_python(f"import gputree, os; os.chdir({str(tmp_path)!r})\n" + code_of("Log with MLflow") + checks)
    assert (tmp_path / "mlflow.db").exists()


def test_a_fit_in_time_order_ends_on_all_the_rows(run):
    own = run("Validate in time order")
    assert min(own.scores) > 0.7
    assert (own.model.n_estimators_, hasattr(own.model, "validation_score_")) == (
        own.model.n_estimators,
        False,
    )


def test_intervals_cover_their_share_and_follow_the_spread(run):
    own = run("Give intervals")
    widths, ages = own.high - own.low, own.X["age"][own.latest]
    assert ((own.low <= own.median) & (own.median <= own.high)).all()
    assert own.covered == pytest.approx(0.9, abs=0.04)
    assert widths[ages < 26].mean() > 2 * widths[ages > 65].mean()
    assert (own.outside <= own.margin).mean() == pytest.approx(0.9, abs=0.002)


def test_prices_are_the_true_rates(run):
    own = run("Price with exposure")
    rates = 0.2 + 1.5 * (own.X["age"] < 26) + 0.3 * (own.X["region"] == "south")
    assert np.abs(own.claims_per_year - rates).mean() < 0.08
    assert (np.diff(own.by_age["average"][0]) <= 0).all()
    assert own.scores.min() > 0.2


def test_the_small_tree_prints_its_rules_and_writes_its_report(run):
    run("A small tree for a regulator")
    assert "25.5" in Path("report.html").read_text("utf-8")


def test_a_served_row_gets_its_frames_answer_on_any_thread(run):
    own = run("Serve one row")
    requests = own.X[:200].astype({"start": str}).to_json(orient="records", lines=True).splitlines()
    with ThreadPoolExecutor(4) as threads:
        risks = [json.loads(reply)["risk"] for reply in threads.map(own.answer, requests)]
    assert risks == own.model.predict_proba(own.X[:200])[:, 1].tolist()
    assert json.loads(own.reply)["risk"] > 0.4
    with pytest.raises(ValueError, match="'age'"):
        own.answer('{"start": null, "age": "young", "region": "south"}')


def test_a_moved_script_stops_early(run):
    own = run("Move from LightGBM or XGBoost")
    assert len(own.model.validation_score_) == own.model.n_estimators_ + 21
    assert own.model.validation_score_.max() > 0.65
