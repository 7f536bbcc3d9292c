"""The HTML report, in headless Chromium."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import gputree
from gputree.explain.report_charts import calibration_curve, lift_curve
from tests.browser import FRAME, SIGNAL, X, leaves_by_form, texts
from tests.support import noisy_table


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


def test_the_rules_are_the_models_and_can_be_sorted(report):
    model = gputree.DecisionTreeRegressor(max_depth=6).fit(FRAME, SIGNAL)
    page, rules = report(model), gputree.export_rules(model)
    while page.is_visible("#more"):
        page.click("#more")
    expected = [" and ".join(map(str, rule.conditions)) for rule in rules]
    assert sorted(texts(page, "#rules td:first-child")) == sorted(expected)
    assert [int(text.split()[2]) for text in texts(page, "#rules .training")] == sorted(
        (rule.support for rule in rules), reverse=True
    )
    for highest_first in (True, False):
        page.click("[data-key=prediction]")
        shown = list(map(float, texts(page, "#rules td:nth-child(2)")))
        assert shown == sorted(shown, reverse=highest_first)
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
    page = report(model, table, hostile)
    assert sorted(texts(page, "#confusion tbody th")) == sorted(hostile)
    assert sorted(texts(page, "#rules td:nth-child(2)")) == sorted(hostile)
    assert texts(page, "#columns td:first-child") == hostile[:1]
    assert page.title() == f"What predicts {hostile[2]}"
    for index, text in enumerate(hostile):
        page.get_by_label(hostile[0], exact=True).select_option(label=text)
        assert texts(page, "#answer b") == [model.predict(table)[index]]
    assert page.locator("img").count() == 0


def test_a_large_tree_draws_only_what_is_asked_for(report):
    model = gputree.DecisionTreeRegressor().fit(*noisy_table(6000, 3, missing=0))
    page = report(model)
    assert model.tree_.node_count > 10_000
    assert page.text_content("#count") == f"{model.get_n_leaves():,} rules"
    assert page.locator("*").count() < 1000


def test_an_ensemble_offers_the_trees_that_fit(report, monkeypatch):
    monkeypatch.setattr("gputree.explain.report_trees.MAX_NODES", 50)
    monkeypatch.setattr("gputree.explain.report_trees.MAX_MEMBER_NODES", 10)
    model = gputree.GradientBoostingClassifier(n_estimators=4, max_depth=4).fit(
        FRAME, np.digitize(SIGNAL, [-1, 1])
    )
    page = report(model, FRAME, np.digitize(SIGNAL, [-1, 1]))
    assert f"This page holds {page.locator('#member option').count()} of the 12 trees." in page.text_content(
        "#ensemble-section"
    )
    page.select_option("#member", label="Tree 4, for class = 1")
    assert (
        texts(page, ".node .condition")[1] == gputree.export_text(model.estimators_[1, 1]).splitlines()[0][5:]
    )
    cut_off = [int(count) for count in re.findall(r"into (\d+) nodes", page.text_content("#tree"))]
    size = model.estimators_[1, 1].tree_.node_count
    assert sum(cut_off) == size - page.locator(".node").count() > 0
    assert re.search(
        rf"has {size} nodes.* leaves out the {sum(cut_off)} below", page.text_content("#cut-off")
    )
    assert texts(page, ".node.cut-off .prediction") == ["no answer here"] * len(cut_off)
    assert not re.search(r"[%.]", "".join(texts(page, ".cut-off :is(.training, .given)")))
    assert page.inner_text("#count") == f"1 rule and {len(cut_off)} unfinished paths"
    for field in page.locator(".field").all():
        field.locator("[type=checkbox]").check()
    assert "The page has no answer for this row" in page.inner_text("#answer")
    assert report(model, tree=11).input_value("#member") == "11"


RISK = pd.Series((SIGNAL > 1).astype(int), name="default")
MODELS = {
    "tree": gputree.DecisionTreeClassifier(class_weight="balanced"),
    "forest": gputree.RandomForestRegressor(30, max_depth=4, oob_score=True, random_state=0),
    "boosting": gputree.GradientBoostingClassifier(n_estimators=5, early_stopping=True, random_state=0),
}


def scores(page, panel=0):
    rows = page.locator(".scores").nth(panel).locator("tbody tr").all()
    return {row.inner_text().split()[0]: row.locator(".number").all_text_contents() for row in rows}


def test_it_opens_with_the_task_and_the_scores_on_the_given_rows(report):
    model = gputree.DecisionTreeClassifier(max_depth=2).fit(FRAME[:400], RISK[:400])
    X, y = FRAME[400:], RISK[400:].to_numpy()
    page, predicted, leaves = report(model, X, y), model.predict(X), model.apply(X)
    assert re.search(
        r"predicts default \(default = 0 or default = 1\) from 2 columns, out of 3 in.* 400 training rows",
        page.inner_text("#lead"),
    )
    assert set(model.tree_.feature) == {-2, 0, 1}
    assert texts(page, "#columns .number")[2] == "not used"
    assert sorted(texts(page, ".field .name")) == ["age", "debt"]
    assert "as many rows" not in page.inner_text(".about")
    assert scores(page)["Accuracy"] == [f"{model.score(X, y):.1%}", f"{np.mean(y == 0):.1%}"]
    assert scores(page)["AUC"] == [f"{metrics.roc_auc_score(y, model.predict_proba(X)[:, 1]):.3f}", "0.500"]
    assert (
        list(map(int, texts(page, "#confusion tbody td")))
        == metrics.confusion_matrix(y, predicted).ravel().tolist()
    )
    assert texts(page, "figure h3") == ["Lift", "Calibration"]
    expected = [
        f"{(y == predicted)[leaves == leaf].mean():.0%} of {(leaves == leaf).sum()} rows"
        for leaf in set(leaves)
    ]
    assert sorted(texts(page, "#rules .given")) == sorted(expected)


def test_each_kind_of_score_stands_beside_its_baseline(report, gputree_command):
    tree = gputree.DecisionTreeClassifier(max_depth=2, class_weight="balanced").fit(FRAME, RISK)
    page = report(tree, class_names=["paid", "lost"])
    assert scores(page) == {"Accuracy": [f"{tree.score(FRAME, RISK):.1%}", f"{1 - RISK.mean():.1%}"]}
    assert "not been scored on rows that it did not learn from" in page.inner_text("#scores-section")
    assert set(texts(page, ".node .prediction")) == {"paid", "lost"}
    forest = gputree.RandomForestClassifier(40, max_depth=2, oob_score=True, random_state=0).fit(FRAME, RISK)
    forest.save("forest")
    assert scores(report(gputree.load("forest"))) == {
        "Accuracy": [f"{forest.oob_score_:.1%}", f"{1 - RISK.mean():.1%}"]
    }

    FRAME.assign(y=np.where(FRAME.index % 7, SIGNAL, np.nan), exposure=0.5).to_csv("a.csv", index=False)
    train = "train a.csv --target y --model boosting --offset exposure --holdout 0.3 -o model --json"
    train += " --n-estimators 100"
    held_out = json.loads(gputree_command(train).out)["holdout"]
    gputree_command("show model --data a.csv --tree 49 -o report.html")
    page.reload()
    given = json.loads(gputree_command("evaluate model a.csv --json").out)
    for panel, own in enumerate([held_out, given]):
        assert scores(page, panel)["RMSE"] == [f"{own['rmse']:.4g}", f"{own['baseline_rmse']:.4g}"]
    assert texts(page, ".panel h3") == ["On 154 held-out rows", "On 514 given rows"]
    assert [re.search("set aside before|as many rows", own)[0] for own in texts(page, ".about")] == [
        "set aside before",
        "as many rows",
    ]
    assert (texts(page, "figure h3"), page.input_value("#member")) == (["Predicted against actual"], "49")
    notice = gputree_command("show model --tree 49").err
    assert "Tree 49 is one of 100, and not the model. Its values are steps: a starting value and" in notice


def test_a_quantile_is_judged_by_its_own_loss(report):
    y = SIGNAL * 1e-5
    page = report(
        gputree.GradientBoostingRegressor(n_estimators=9, loss="quantile", quantile=0.9).fit(FRAME, y),
        FRAME,
        y,
    )
    constant = np.full(600, np.sort(y)[539])
    assert scores(page)["Pinball"][1] == f"{metrics.mean_pinball_loss(y, constant, alpha=0.9):.4g}"
    assert "lie at or below their prediction" in page.inner_text(".panel p")


def test_lift_and_calibration():
    is_class, probability = np.repeat([1, 0, 1, 0], [8, 2, 12, 78]), np.repeat([0.7, 0.1], [10, 90])
    shares, lift = lift_curve(is_class, probability)
    assert (shares[[1, 10, 19]].tolist(), lift[[1, 10, 19]]) == (
        [0.1, 0.55, 1],
        pytest.approx([4, 14 / 11, 1]),
    )
    assert np.ravel(calibration_curve(is_class, probability)) == pytest.approx([0.1, 0.7, 12 / 90, 0.8])


def test_a_boosters_prediction_can_be_added_up_from_the_page(report):
    model = gputree.GradientBoostingClassifier(n_estimators=3, max_depth=2).fit(FRAME, RISK)
    page = report(model)
    assert "The probability of default = 1 is 1 / (1 + exp(-sum))" in page.inner_text("#boosting")
    assert "baseline" not in page.inner_text("#ensemble-section").lower()
    total = float(page.locator("#boosting b").first.inner_text())
    for index, leaf in enumerate(model.apply(FRAME[:1]).ravel()):
        page.select_option("#member", str(index))
        assert leaves_by_form(page, FRAME[:1]) == [leaf]
        assert "one tree's part, and not the model's prediction" in page.inner_text("#answer")
        total += float(page.inner_text("#answer b"))
    assert 1 / (1 + np.exp(-total)) == pytest.approx(model.predict_proba(FRAME[:1])[0, 1], abs=1e-3)
    assert "one step of a boosted model" in report(model.estimators_[1, 0]).inner_text("#lead")


def test_a_step_towards_a_class_has_that_classs_colour_in_the_charts(report):
    page = report(
        gputree.GradientBoostingClassifier(n_estimators=1, max_depth=2).fit(FRAME, RISK), FRAME, RISK
    )

    def colours(selector):
        return page.eval_on_selector_all(selector, "all => all.map(own => own.style.background)")

    down, up = colours("#legend i")
    assert texts(page, "#legend span") == ["lowers the log odds of default = 1", "raises it"]
    assert (set(texts(page, "figure .legend span")), set(colours("figure i"))) == ({"default = 1"}, {up})
    steps = map(float, texts(page, ".node .prediction"))
    assert colours(".node .bar i:last-child") == [down if step < 0 else up for step in steps]


@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize("family", MODELS)
def test_nothing_is_squeezed_or_overflows(report, family, width):
    page = report(MODELS[family].fit(FRAME, RISK), FRAME, RISK)
    page.set_viewport_size({"width": width, "height": 800})
    leaves_by_form(page, FRAME[:1])
    page.evaluate("for (let level = 0; level < 40; level++) unfoldLevel()")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    boxes = page.eval_on_selector_all(
        ".node > *, .field > :is(input, select, label)",
        "all => all.map(own => own.getBoundingClientRect().toJSON())",
    )
    assert all(0 <= box["left"] < box["right"] <= width for box in boxes)
    assert min(page.eval_on_selector_all(".node .condition", "all => all.map(own => own.offsetWidth)")) > 280
    assert family != "tree" or page.locator(".continued .continued").count()
    assert page.is_visible("#headings") == (width > 390)


def test_printing_keeps_the_counts_the_bars_and_the_rules(report):
    model = gputree.DecisionTreeClassifier(max_depth=5).fit(FRAME, RISK)
    page = report(model)
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.locator(".node:visible").count() == page.locator(".node .training:visible").count() == 15
    assert page.locator(".node .bar:visible").count() == 15
    assert page.eval_on_selector(".node .bar i", "own => getComputedStyle(own).printColorAdjust") == "exact"
    assert page.evaluate("document.documentElement.scrollWidth") == 700
    page.pdf()
    assert page.locator("#rules tbody tr").count() == model.get_n_leaves() > 10


def test_a_rule_leads_to_its_leaf_and_back_keeps_menu_and_tree_together(report, tmp_path):
    model = gputree.RandomForestRegressor(3, max_depth=8, max_features=1, random_state=0).fit(FRAME, SIGNAL)
    page = report(model)

    def assert_shows(index):
        page.wait_for_function(
            f"() => document.querySelector('#rules-of').textContent === ' of tree {index}'"
        )
        assert page.input_value("#member") == str(index)
        assert (
            texts(page, ".node .condition")[1]
            == gputree.export_text(model.estimators_[index]).splitlines()[0][5:]
        )

    page.select_option("#member", "2")
    rule = page.locator("#rules tbody tr").nth(5)
    rule.locator("a").click()
    assert page.inner_text(".chosen .training") == rule.locator(".training").inner_text()
    assert 0 < page.locator(".chosen").bounding_box()["y"] < page.viewport_size["height"]
    page.select_option("#member", "1")
    page.goto("about:blank")
    for index in (1, 2, 2, 0):
        page.go_back()
        assert_shows(index)


def has_focus(locator):
    return locator.evaluate("own => own === document.activeElement")


@pytest.mark.parametrize("width", [390, 1280])
def test_back_returns_to_the_rule_with_the_focus(report, width):
    page = report(gputree.DecisionTreeRegressor(max_depth=9).fit(FRAME, SIGNAL))
    page.set_viewport_size({"width": width, "height": 800})
    page.click("#fold")
    page.click("#more")
    link, height = page.locator("#rules a").nth(10), page.evaluate("document.body.offsetHeight")
    assert has_focus(link)
    link.scroll_into_view_if_needed()
    top = link.bounding_box()["y"]
    page.keyboard.press("Enter")
    assert page.evaluate("document.body.offsetHeight") > height + 200
    for _ in range(2):
        page.wait_for_selector(".chosen:focus")
        assert 0 < page.locator(".chosen").bounding_box()["y"] < 800
        page.go_back()
        page.wait_for_selector("#rules a:focus")
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert (has_focus(link), link.bounding_box()["y"]) == (True, pytest.approx(top, abs=1))
        page.go_forward()


def test_the_focus_follows_a_link_at_the_top(report):
    page = report(gputree.DecisionTreeRegressor(max_depth=3).fit(FRAME, SIGNAL))
    for name, first in {"Try a row": ".field input", "Tree": "#deeper", "Rules": "#rules button"}.items():
        page.locator("nav").get_by_text(name).press("Enter")
        page.keyboard.press("Tab")
        assert has_focus(page.locator(first).first)
        page.go_back()
        assert page.wait_for_selector("nav a:focus").inner_text() == name


def test_an_automatic_fit_says_that_its_validation_rows_chose_it():
    model = gputree.GradientBoostingRegressor(learning_rate=0.5, max_depth=2).fit(X, SIGNAL)
    page = gputree.export_html(model)
    assert "validation rows that chose the model" in page
    assert f"to {-model.validation_score_.max():.4g}." in page
    assert "held-out validation" not in page
