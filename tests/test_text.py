"""The tree as text, as rules, as paths and as DOT."""

import datetime
import re

import numpy as np
import pandas as pd
import pytest

from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    explain_rows,
    export_graphviz,
    export_rules,
    export_text,
)


def test_a_small_tree_in_full_and_cut_short():
    X = pd.DataFrame({"age": [20, 30, 40, 50, 60, np.nan]})
    model = DecisionTreeClassifier().fit(X, ["a", "a", "b", "b", "b", "c"])
    assert export_text(model).splitlines() == [
        "|--- age <= 35 or missing",
        "|   |--- age is not missing",
        "|   |   |--- class: a (100.0% of 2 rows)",
        "|   |--- age is missing",
        "|   |   |--- class: c (100.0% of 1 row)",
        "|--- age > 35",
        "|   |--- class: b (100.0% of 3 rows)",
    ]
    assert export_text(model, max_depth=1, feature_names=["x"]).splitlines()[:2] == [
        "|--- x <= 35 or missing",
        "|   |--- ... splits further, class: a (66.7% of 3 rows)",
    ]


def test_names_cannot_break_lines_or_steer_the_terminal():
    model = DecisionTreeClassifier().fit(pd.DataFrame({"a\nb\x1b[2J": [0, 1]}), ["x\ry", "z"])
    assert export_text(model).splitlines()[:2] == [
        "|--- a\\nb\\x1b[2J <= 0.5",
        "|   |--- class: x\\ry (100.0% of 1 row)",
    ]


def test_the_wrong_number_of_names_is_refused():
    with pytest.raises(ValueError, match="1 features, but 2 names"):
        export_text(DecisionTreeRegressor().fit([[0], [1]], [0, 1]), feature_names=["a", "b"])


def test_rules_merge_conditions_on_a_feature():
    X = pd.DataFrame({"age": [10, 10, 10, 20, 20, 30]})
    rules = export_rules(DecisionTreeClassifier().fit(X, list("aaabbc")))
    assert str(rules).splitlines() == [
        "IF age <= 15 THEN class: a (100.0% of 3 rows)",
        "IF 15 < age <= 25 or missing THEN class: b (100.0% of 2 rows)",
        "IF age > 25 THEN class: c (100.0% of 1 row)",
    ]
    [condition] = rules[1].conditions
    assert (rules[1].prediction, rules[1].support, rules[1].confidence) == ("b", 2, 1.0)
    assert (condition.feature, condition.above, condition.at_most, condition.missing) == ("age", 15, 25, True)


def test_explain_rows_gives_each_path_in_order():
    X = pd.DataFrame({"age": [20, 30, 40, 50, 60, np.nan]})
    assert explain_rows(DecisionTreeClassifier().fit(X, list("aabbbc")), X[4:]) == [
        "class: b (100.0% of 3 rows), because age > 35",
        "class: c (100.0% of 1 row), because (age <= 35 or missing) and (age is missing)",
    ]
    assert explain_rows(DecisionTreeRegressor().fit(X, [2] * 6), X[:1]) == [
        "value: 2 (6 rows), as for every row"
    ]


@pytest.mark.parametrize(
    ("values", "printed"),
    [
        ([0.1, 0.2], "0.15"),
        (np.float32([2.3, 2.6]), "2.45"),
        ([0, 24691], "12345.5"),
        ([1, 1 + 2**-51], "1.0000000000000002"),
        (pd.to_datetime(["2024-02-27", "2024-03-02"]), "2024-02-29"),
        (pd.to_datetime(["1969-12-31 08:00", "1969-12-31 09:00"]), "1969-12-31 08:30:00"),
        (pd.to_datetime(["2024-01-01 08:00+01:00", "2024-01-01 09:00+01:00"]), "2024-01-01 07:30:00 UTC"),
        (pd.to_timedelta(["1h", "2h"]), "1:30:00"),
        ([datetime.time(8), datetime.time(9)], "08:30:00"),
    ],
)
def test_thresholds_are_short_and_dates_are_dates(values, printed):
    text = export_text(DecisionTreeClassifier().fit(pd.DataFrame({"x": values}), [0, 1]))
    assert text.splitlines()[0] == f"|--- x <= {printed}"


def test_cut_points_of_many_valued_columns_are_short():
    x = np.random.default_rng(0).normal(size=(5000, 1))
    thresholds = DecisionTreeRegressor().fit(x, x[:, 0]).tree_.threshold
    assert np.median([len(repr(abs(value))) for value in thresholds[thresholds != -2].tolist()]) <= 7


def test_dot_keeps_names_as_text():
    model = DecisionTreeClassifier().fit(pd.DataFrame({'said "no" \\N &lt;': [0, 1, 2]}), ["a", "b", "c"])
    dot = export_graphviz(model, max_depth=1)
    assert '0 -> 1 [label="said \\"no\\" \\\\N &amp;lt; <= 0.5"];' in dot
    assert (dot.count("->"), dot.count("splits further")) == (2, 1)
    assert re.fullmatch(r'([^"]|"([^"\\]|\\.)*")*', dot)
