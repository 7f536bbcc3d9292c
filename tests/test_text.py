"""The printed tree is the model."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, export_text
from tests.problems import random_problem, seeds


def holds(condition, row):
    feature, test = re.fullmatch(r"feature_(\d+) (.*)", condition).groups()
    value = row[int(feature)]
    if test.startswith("is "):
        return np.isnan(value) == (test == "is missing")
    if np.isnan(value):
        return test.endswith(" or missing")
    operator, threshold = test.split()[:2]
    return (value <= float(threshold)) == (operator == "<=")


def follow(text, row):
    depth = 0
    for line in text.splitlines():
        indent, content = line.split("|--- ")
        if len(indent) // 4 == depth:
            if content.startswith("value: "):
                return float(content.split()[1])
            depth += holds(content, row)
    raise AssertionError("the row reached no leaf")


@settings(max_examples=40)
@given(seed=seeds)
def test_following_the_text_gives_the_prediction(seed):
    problem = random_problem(seed, "squared_error", "none", [(60, 3), (400, 2)])
    model = problem.fit(max_depth=6)
    on_thresholds = np.random.default_rng(seed).choice(
        [*model.tree_.threshold, np.nan], (40, problem.X.shape[1])
    )
    X, text = (
        np.vstack([problem.X[:40], on_thresholds, np.nextafter(on_thresholds, np.inf)]),
        export_text(model),
    )
    assert [follow(text, row) for row in X] == model.predict(X).tolist()


def test_a_small_tree_in_full_and_cut_short():
    X = pd.DataFrame({"age": [20, 30, 40, 50, 60, np.nan]})
    model = DecisionTreeClassifier().fit(X, ["a", "a", "b", "b", "b", "c"])
    assert export_text(model).splitlines() == [
        "|--- age <= 35 or missing",
        "|   |--- age is not missing",
        "|   |   |--- class: a (100.0% of 2 rows)",
        "|   |--- age is missing",
        "|   |   |--- class: c (100.0% of 1 row)",
        "|--- age >  35",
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
