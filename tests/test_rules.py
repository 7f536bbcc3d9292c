"""What you read is what it predicts: the printed rules and tree, applied by a reader of their own."""

import ast
import re

import numpy as np
import pandas as pd
from hypothesis import given, settings

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, explain_rows, export_rules, export_text
from tests.problems import AWKWARD_VALUES, seeds

START = pd.Timestamp("2024-01-01")
LEVELS = ["a", "b", "it's", "c, d", "", "e", "f"]


def random_rows(rng, n_rows, levels):
    columns = {
        "number": rng.normal(size=n_rows),
        "tenths": rng.integers(0, 9, n_rows) / 10,
        "awkward": rng.choice(AWKWARD_VALUES, n_rows),
        "flag": pd.array(rng.random(n_rows) < 0.4, "boolean"),
        "day": START + pd.to_timedelta(rng.integers(-30, 30, n_rows), "D"),
        "moment": START + pd.to_timedelta(rng.integers(0, 10**10, n_rows), "us"),
        "word": rng.choice(levels, n_rows),
        "code": rng.geometric(0.05, n_rows).astype(str),
    }
    return pd.DataFrame(columns).mask(rng.random((n_rows, len(columns))) < rng.choice([0, 0.2], len(columns)))


def holds(condition, rows, training):
    """A mask of the rows that meet a printed condition."""
    condition = condition.removeprefix("(").removesuffix(")")
    if condition == "TRUE":
        return np.ones(len(rows), bool)
    low, name, test, missing, unseen = re.fullmatch(
        r"(?:(.+) < )?([a-z]+) (.*?)( or missing)?( or unseen)?", condition
    ).groups()
    x = rows[name]

    def value(text):
        return pd.Timestamp(text) if name in ("day", "moment") else float(text)

    if test.startswith("is "):
        met = {
            "is missing": False,
            "is not missing": True,
            "is true": x,
            "is false": ~x if name == "flag" else None,
        }[test]
    elif test.startswith(("in ", "not in ", "= ")):
        listed = ast.literal_eval(test.split("in ", 1)[1] if test[0] != "=" else "{" + test[2:] + "}")
        met = x.isin(listed) != test.startswith("not")
    else:
        sign, bound = test.split(" ", 1)
        met = (x <= value(bound) if sign == "<=" else x > value(bound)) & (x > value(low) if low else True)
    met = pd.Series(met, rows.index).fillna(False).to_numpy(bool) | (
        bool(unseen) & ~x.isin(training[name].dropna())
    )
    return np.where(x.isna(), bool(missing) or test == "is missing", met)


def outcome(text):
    kind, prediction = re.match(r"(class|value): (\S+)", text).groups()
    return prediction if kind == "class" else float(prediction)


@settings(max_examples=40)
@given(seed=seeds)
def test_the_printed_rules_text_and_paths_give_the_predictions(seed):
    rng = np.random.default_rng(seed)
    training = random_rows(rng, 400, LEVELS)
    training = training[list(rng.choice(training.columns, rng.integers(1, 5), replace=False))]
    estimator, y = (
        (DecisionTreeRegressor, rng.normal(size=400))
        if seed % 2
        else (DecisionTreeClassifier, rng.choice(list("pqr"), 400))
    )
    model = estimator(
        max_leaf_nodes=rng.integers(2, 50), multiway=rng.random() < 0.4, max_bins=rng.choice([20, 255])
    ).fit(training, y)

    # New rows, and rows on each threshold and just past it.
    rows = pd.concat([training, random_rows(rng, 300, [*LEVELS, "new"])[training.columns]], ignore_index=True)
    for position, (name, threshold) in enumerate(
        re.findall(r"(number|tenths|awkward|day|moment) <= (\S+(?: \d\S+)?)", export_text(model))
    ):
        if name in ("day", "moment"):
            pair = [
                pd.Timestamp(threshold),
                pd.Timestamp(threshold) + pd.Timedelta(1, "D" if name == "day" else "us"),
            ]
        else:
            pair = [float(threshold), np.nextafter(float(threshold), np.inf)]
        rows.loc[400 + 6 * position : 405 + 6 * position, name] = pair * 3
    predictions = model.predict(rows)

    n_met = np.zeros(len(rows), int)
    for line in str(export_rules(model)).splitlines():
        conditions, result = line.removeprefix("IF ").split(" THEN ")
        met = np.all([holds(condition, rows, training) for condition in conditions.split(" AND ")], axis=0)
        assert (predictions[met] == outcome(result)).all()
        n_met += met
    assert (n_met == 1).all()

    reached, n_met = [np.ones(len(rows), bool)], np.zeros(len(rows), int)
    for line in export_text(model).splitlines():
        indent, content = line.split("|--- ")
        del reached[len(indent) // 4 + 1 :]
        if content.startswith(("class: ", "value: ")):
            assert (predictions[reached[-1]] == outcome(content)).all()
            n_met += reached[-1]
        else:
            reached.append(reached[-1] & holds(content, rows, training))
    assert (n_met == 1).all()

    assert [outcome(text) for text in explain_rows(model, rows)] == predictions.tolist()
