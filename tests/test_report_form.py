"""The report's form for one row, in headless Chromium."""

import re

import numpy as np
import pandas as pd
import pytest

import gputree
from tests.browser import FRAME, SIGNAL, leaves_by_form, texts


def table_of_all_kinds(n_rows, seed):
    """Each column has gaps, and each seed a few levels of its own."""
    rng = np.random.default_rng(seed)

    def counts(highest):
        return rng.integers(0, highest, n_rows)

    start, sizes = pd.Timestamp("1969-12-25"), ["S", "M", "L", "XL"]
    table = pd.DataFrame(
        {
            "number": np.where(counts(20), (counts(40) - 20) / (10 + 10 * seed), -999),
            "single": rng.normal(size=n_rows).astype(np.float32),
            "member": pd.array(counts(2) > 0),
            "day": start + pd.to_timedelta(counts(15), "D") + pd.to_timedelta(counts(24) * seed, "h"),
            "moment": start + pd.to_timedelta(counts(30), "us"),
            "instant": (start + pd.to_timedelta(counts(30) * 20, "min")).tz_localize("America/St_Johns"),
            "clock": (start + pd.to_timedelta(counts(86_400_000), "ms")).time,
            "wait": pd.to_timedelta(counts(100) - 50, "h") + pd.to_timedelta(counts(9), "ms"),
            "delay": pd.to_timedelta(counts(30) * 100 + 1, "ns"),
            "town": rng.choice(["Ulm", "Bonn", "Köln", "L'Aquila", "Kiel", "Jena", f"New {seed}"], n_rows),
            "size": pd.Categorical(rng.choice(sizes, n_rows), sizes, ordered=True),
            "code": pd.array(counts(12 + seed) + 2**60, "Int64").astype("category"),
            "shop": pd.Categorical([f"s{own}" for own in counts(90 + 9 * seed)]),
        }
    )
    return table.mask(rng.random(table.shape) < 0.08)


@pytest.mark.filterwarnings("ignore:Column .* never saw")
@pytest.mark.parametrize(
    ("model", "most_options", "n_columns"),
    [
        (gputree.DecisionTreeRegressor(max_leaf_nodes=150, max_categories=20), 300, 13),
        (gputree.DecisionTreeClassifier(max_depth=5, multiway=True), 300, 9),
        (gputree.RandomForestClassifier(2, max_depth=7, max_features=1, random_state=0), 3, 11),
        (gputree.GradientBoostingRegressor(n_estimators=2, max_depth=7, min_samples_leaf=2), 3, 13),
    ],
    ids=["statistics", "multiway", "forest", "boosting"],
)
def test_the_form_reaches_the_leaf_that_apply_gives(report, tmp_path, model, most_options, n_columns):
    table, later = table_of_all_kinds(1500, 0), table_of_all_kinds(60, 1)
    model.set_params(backend="numpy").fit(table, np.random.default_rng(0).integers(0, 3, 1500))
    page, path = report(model), tmp_path / "report.html"
    path.write_text(
        path.read_text("utf-8").replace("MAX_OPTIONS = 300", f"MAX_OPTIONS = {most_options}"), "utf-8"
    )
    page.reload()
    leaves, used = model.apply(later).reshape(len(later), -1), set()
    for index, expected in enumerate(leaves.T):
        if index:
            page.select_option("#member", str(index))
        page.click("#fold")
        assert leaves_by_form(page, later) == expected.tolist()
        used.update(texts(page, ".field .name"))
    assert len(used) >= n_columns
    assert bool(page.locator("datalist").count()) == (most_options == 3)


def test_the_rules_that_admit_the_given_values_remain(report):
    model = gputree.DecisionTreeRegressor(max_depth=6).fit(FRAME, SIGNAL)
    page, rules = report(model), gputree.export_rules(model)

    def assert_remain(**row):
        def admits(own):
            value = row[own.feature]
            if value is None or own.only_missing:
                return own.missing and value is None
            if own.categories is not None:
                return value in own.categories
            return (own.above is None or own.above < value) and (own.at_most is None or value <= own.at_most)

        expected = [
            rule.leaf for rule in rules if all(admits(own) for own in rule.conditions if own.feature in row)
        ]
        while page.is_visible("#more"):
            page.click("#more")
        assert sorted(map(int, re.findall(r"node=(\d+)", page.inner_html("#rules")))) == sorted(expected)
        assert page.inner_text("#count") == f"{len(expected)} of " * bool(row) + f"{len(rules)} rules"

    root = FRAME.columns[model.tree_.feature[0]]
    page.click("#fold")
    page.get_by_label("town", exact=True).select_option("Ulm")
    assert_remain(town="Ulm")
    page.locator("#answer").get_by_role("button", name=root).click()
    page.keyboard.type(repr(threshold := float(model.tree_.threshold[0])))
    assert_remain(town="Ulm", **{root: threshold})
    assert texts(page, ".reached:visible .condition")[1].startswith(f"{root} <= ")
    assert texts(page, ".ruled-out:visible .condition")[-1].startswith(f"{root} > ")
    page.keyboard.type(",5")
    assert_remain(town="Ulm")
    assert "Write it like 1234.5" in page.inner_text("#fields")
    page.locator(".field [type=checkbox]").first.check()
    assert_remain(town="Ulm", **{root: None})
    page.get_by_text("Show all").click()
    assert_remain()
    assert (page.locator(".reached, .ruled-out").count(), page.locator(".node:visible").count()) == (0, 1)


def test_a_marker_of_the_training_file_is_missing_in_the_form(report, gputree_command):
    pd.DataFrame({"age": [-999, 20, 40, 60] * 9, "y": [5.5, 1, 2, 3] * 9}).to_csv("a.csv", index=False)
    gputree_command("train a.csv --target y --na-value -999 --pruning none --backend numpy -o model")
    model, table = gputree.load("model"), pd.DataFrame({"age": [-999, -998, None, 70]})
    assert model.predict(table).tolist() == [5.5, 1, 5.5, 3]
    assert leaves_by_form(report(model), table) == model.apply(table).tolist()


def test_every_level_can_be_reached(report):
    shops = [f"s{number:03}" for number in range(200)]
    table = pd.DataFrame({"shop": shops}, dtype="category")
    page = report(gputree.DecisionTreeRegressor().fit(table, np.arange(200) % 2))
    page.get_by_label("shop", exact=True).select_option("s199")
    assert texts(page, "#rules .prediction") == ["1"]
    for place, expected in (("#rules", shops[1::2]), ("#tree", shops), ("#columns", shops)):
        while page.locator(f"{place} .link").count():
            page.locator(f"{place} .link").first.click()
        assert sorted(re.findall(r"s\d+", page.inner_text(place))) == expected


def test_levels_that_go_by_statistics_are_suggested_and_listed(report):
    rng = np.random.default_rng(0)
    number = (400 * rng.random(6000) ** 1.5).astype(int)
    table = pd.DataFrame({"shop": [f"s{own:03}" for own in number]})
    model = gputree.DecisionTreeClassifier(max_depth=2, max_categories=8).fit(table, number % 3)
    page, rules = report(model, table, number % 3), gputree.export_rules(model)
    for rule in rules:
        if not (condition := rule.conditions[0]).missing:
            page.get_by_label("shop", exact=True).fill(f" {condition.categories[-1]}")
            assert page.locator("datalist option").first.get_attribute("value") == condition.categories[-1]
            assert texts(page, "#rules .prediction") == [f"class = {rule.prediction}"]
            page.locator("#rules .test .link").click()
            assert sorted(re.findall(r"s\d+", page.inner_text("#rules"))) == list(condition.categories)
    assert len(rules) >= 3


def test_the_form_follows_the_output_that_a_tree_is_shown_for(report):
    labels = pd.DataFrame({"late": SIGNAL > 0, "lost": SIGNAL > 1})
    model = gputree.GradientBoostingClassifier(n_estimators=1, max_depth=2, backend="numpy").fit(
        FRAME, labels
    )
    page, leaves = report(model, FRAME, labels, tree=1), model.apply(FRAME)[:, 0, 1]
    assert leaves_by_form(page, FRAME[:1]) == [leaves[0]]
    assert "to the log odds of lost" in page.inner_text("#answer")
    total = float(texts(page, "#boosting b")[1]) + float(page.inner_text("#answer b"))
    assert 1 / (1 + np.exp(-total)) == pytest.approx(model.predict_proba(FRAME[:1])[0, 1], abs=1e-3)
    lost = labels["lost"][leaves == leaves[0]]
    assert texts(page, "#rules .given") == [f"{lost.mean():.0%} of {len(lost)} rows have True for lost"]
