"""Every public name is documented in full, and the examples in docstrings and pages do what they say."""

import doctest
import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import gputree
from gputree.cli.commands import PARAMETER_FLAGS

ROOT = Path(__file__).parent.parent
ESTIMATORS = [name for name in gputree.__all__ if name[0].isupper()]


def entries(public, title):
    """The names in a section that have a type and a description."""
    section = re.search(rf"^{title}\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(public), re.MULTILINE | re.DOTALL)
    return re.findall(r"^(\w+) : .+\n    \S", section[1] if section else "", re.MULTILINE)


def assert_parameters_described(public):
    assert public.__doc__, public
    assert entries(public, "Parameters") == [
        name for name in inspect.signature(public).parameters if name != "self"
    ], public


@pytest.mark.parametrize("name", gputree.__all__)
def test_a_public_name_has_its_parameters_and_an_example_that_runs(name, tmp_path, monkeypatch):
    public = getattr(gputree, name)
    assert_parameters_described(public)
    assert name in ESTIMATORS or "Returns\n---" in inspect.getdoc(public)
    assert f"::: gputree.{name}\n" in (ROOT / "docs" / "api.md").read_text()
    for package in re.findall(r">>> import (\w+)", public.__doc__):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    outcome = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(public.__doc__, {}, name, None, 0)
    )
    plt.close("all")
    assert (outcome.failed, outcome.attempted > 1) == (0, True)


@pytest.mark.filterwarnings("ignore:.*every tree's bag")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimators_methods_and_attributes_are_documented(name):
    model = getattr(gputree, name)()
    for method_name, method in inspect.getmembers(type(model), inspect.isfunction):
        if method.__module__.startswith("gputree.") and not method_name.startswith("_"):
            assert_parameters_described(method)
    wanted = {"n_estimators": 2, "bootstrap": True, "oob_score": True, "early_stopping": True}
    if name == "GradientBoostingRegressor":
        wanted["loss"] = "huber"
    model.set_params(**{key: value for key, value in wanted.items() if key in model.get_params()})
    X, y = pd.DataFrame({"x": np.arange(40)}), np.arange(40) % 2
    y = np.column_stack([y, X.x]) if name == "GradientBoostingSurvival" else y
    model.fit(X, y, **{"groups": X.x // 4} if name == "GradientBoostingRanker" else {})
    fitted = {own for own in dir(model) if own.endswith("_") and not own.startswith("_")}
    assert set(entries(type(model), "Attributes")) == fitted


def test_every_parameter_has_a_flag():
    parameters = {key for name in ESTIMATORS for key in getattr(gputree, name)().get_params()}
    by_other_flags = {"categorical_features", "monotonic_cst", "warm_start", "verbose"}
    assert set(PARAMETER_FLAGS) == parameters - by_other_flags


RUNNABLE_PAGES = (
    "tutorial",
    "trees",
    "ensembles",
    "estimators",
    "deploying",
    "explaining",
    "boosting",
    "outputs",
    "ranking",
    "survival",
)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in RUNNABLE_PAGES)])
def test_a_pages_examples_print_what_it_shows(page, tmp_path, monkeypatch, capsys):
    text = (ROOT / page).read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    plt.close("all")
    assert capsys.readouterr().out == "".join(re.findall(r"```text\n(.*?)```", text, re.DOTALL))


def test_the_changelog_begins_with_this_version():
    assert (
        re.search(r"^## (.*)", (ROOT / "docs" / "changelog.md").read_text("utf-8"), re.MULTILINE)[1]
        == gputree.__version__
    )
