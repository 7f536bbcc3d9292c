"""The HTML report, in headless Chromium."""

import shutil

import numpy as np
import pandas as pd
import pytest

import gputree
from tests.support import noisy_table, unavailable

X, SIGNAL = noisy_table(600, 3)
FRAME = pd.DataFrame({"age": X[:, 0], "debt": X[:, 1], "town": np.resize(["Bonn", "Ulm", "Kiel"], 600)})


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-quic"])


@pytest.fixture
def report(browser, tmp_path):
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", problems.append)
    page.on("console", problems.append)
    page.on("request", lambda request: request.url.endswith("report.html") or problems.append(request.url))

    def show(model, **options):
        (tmp_path / "report.html").write_text(gputree.export_html(model, **options), "utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    page.close()
    assert not problems


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_the_tree_folds_and_unfolds(report):
    model = gputree.DecisionTreeClassifier(max_depth=5).fit(FRAME, SIGNAL > 0)
    page = report(model)
    assert page.locator(".node:visible").count() == 15
    page.locator(".node").first.click()
    assert page.locator(".node:visible").count() == 1
    for _ in range(5):
        page.click("#deeper")
    lines = [
        line.split("|--- ")[1] for line in gputree.export_text(model).splitlines() if "class: " not in line
    ]
    assert texts(page, ".node:visible .condition") == ["All rows", *lines]
    page.click("#fold")
    assert page.locator(".node:visible").count() == 1


def test_the_rules_are_the_models_and_can_be_sorted_and_searched(report):
    model = gputree.DecisionTreeRegressor(max_depth=6).fit(FRAME, SIGNAL)
    page, rules = report(model), gputree.export_rules(model)
    while page.is_visible("#more"):
        page.click("#more")
    expected = [" and ".join(map(str, rule.conditions)) for rule in rules]
    assert sorted(texts(page, "#rules td:first-child")) == sorted(expected)
    assert list(map(int, texts(page, "#rules td:last-child"))) == sorted(
        (rule.support for rule in rules), reverse=True
    )
    for highest_first in (True, False):
        page.click("th[data-key=prediction]")
        shown = list(map(float, texts(page, "#rules td:nth-child(2)")))
        assert shown == sorted(shown, reverse=highest_first)
    page.fill("#search", "ULM debt")
    n_found = sum("Ulm" in text and "debt" in text for text in expected)
    assert page.text_content("#count") == f"{n_found} of {len(rules)} rules"
    assert (
        texts(page, "#columns td:first-child")
        == FRAME.columns[np.argsort(-model.feature_importances_)].tolist()
    )


def test_users_text_stays_text(report):
    hostile = [
        "</script><script>console.log(1)</script>",
        "<img src=x onerror=console.log(2)>",
        "{{ 7 * 7 }} &amp; <!--",
    ]
    table = pd.DataFrame({hostile[0]: hostile})
    model = gputree.DecisionTreeClassifier(class_weight={hostile[1]: 2}).fit(
        table, pd.Series(hostile, name=hostile[2])
    )
    page = report(model)
    assert sorted(texts(page, "#rules td:nth-child(2)")) == sorted(hostile)
    assert texts(page, "#columns td:first-child") == hostile[:1]
    assert page.title() == f"What predicts {hostile[2]}"
    assert page.locator("img").count() == 0


def test_a_large_tree_draws_only_what_is_asked_for(report):
    model = gputree.DecisionTreeRegressor().fit(*noisy_table(6000, 3, missing=0))
    page = report(model)
    assert model.tree_.node_count > 10_000
    assert page.text_content("#count") == f"{model.get_n_leaves():,} rules"
    assert page.locator("*").count() < 1000


def test_an_ensemble_offers_the_trees_that_fit(report, monkeypatch):
    monkeypatch.setattr("gputree.explain.report.MAX_NODES", 50)
    monkeypatch.setattr("gputree.explain.report.MAX_MEMBER_NODES", 10)
    model = gputree.GradientBoostingClassifier(n_estimators=4, max_depth=4).fit(
        FRAME, np.digitize(SIGNAL, [-1, 1])
    )
    page = report(model)
    assert f"This page holds the first {page.locator('option').count()}." in page.text_content(
        "#tree-section"
    )
    page.select_option("#member", label="Tree 4, for 1")
    assert texts(page, ".condition")[1] == gputree.export_text(model.estimators_[1, 1]).splitlines()[0][5:]
    assert "splits further" in page.text_content("#tree")
