"""Textbook scores, and trees that Weka 3.6.14's J48 and rpart 4.1.19 grew."""

import numpy as np
import pandas as pd
import pytest

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, export_rules, rank_splits
from tests.support import real_table

SCORES = ["entropy", "gini", "misclassification", "ks", "half_sum_squares"]
J48 = {"criterion": "gain_ratio", "multiway": True, "pruning": "pessimistic", "min_samples_leaf": 2}


def table_of(*branches):
    """A category for each branch, given as its counts of positive and negative rows."""
    counts = np.ravel(branches)
    return pd.DataFrame({"x": np.repeat(list("aabbcc")[: len(counts)], counts)}), np.repeat(
        [1, 0] * len(branches), counts
    )


def leaves_of(model):
    """{conditions: (prediction, rows, wrong rows)}"""
    return {
        tuple((c.feature, *(c.categories or (c.above, c.at_most))) for c in rule.conditions): (
            rule.prediction,
            rule.support,
            round(rule.support * (1 - rule.confidence)),
        )
        for rule in export_rules(model)
    }


def j48(name, target, backend):
    table = pd.read_parquet(real_table(name))
    return DecisionTreeClassifier(backend=backend, **J48).fit(
        table.drop(columns=target), table[target]
    ), table


@pytest.mark.parametrize(
    ("branches", "scores"),
    [
        ([(4, 1), (1, 4)], [0.2781, 0.1800, 0.3, 0.6000, 0.9000]),  # spam: keywords
        ([(3, 1), (2, 4)], [0.1245, 0.0833, 0.2, 0.4000, 0.4167]),  # unknown domain
        ([(4, 3), (1, 2)], [0.0349, 0.0238, 0.1, 0.2000, 0.1190]),  # external links
        ([(3, 4), (1, 8)], [0.0972, 0.0496, 0, 0.4167, 0.3968]),  # shoppers: married
        ([(1, 5), (2, 5), (1, 2)], [0.0177, 0.0089, 0]),  # income
        ([(0, 3), (4, 9)], [0.0878, 0.0288, 0, 0.2500, 0.2308]),  # age under 25
        ([(1, 5), (3, 7)], [0.0167, 0.0083, 0, 0.1667, 0.0667]),  # under 30
        ([(1, 7), (3, 5)], [0.0623, 0.0312, 0, 0.3333, 0.2500]),  # under 35
        ([(80, 120), (1400, 400)], [0.0419, 0.0257, 0.02, 0.1767, 25.689]),  # loans: with parents
        ([(1000, 200), (480, 320)], [0.0484, 0.0261, 0, 0.2911, 26.133]),  # owner
    ],
)
def test_textbook_scores(backend, branches, scores):
    X, y = table_of(*branches)
    options = {"multiway": len(branches) > 2, "backend": backend}
    for criterion, score in zip(SCORES, scores, strict=False):
        assert rank_splits(X, y, criterion=criterion, **options)[0].gain == pytest.approx(
            score, abs=5e-4 if score > 1 else 1e-4
        )
    falls = {
        "entropy": scores[0],
        "gain_ratio": scores[0],
        "gini": scores[1],
        "half_sum_squares": scores[1],
        "misclassification": scores[2],
    }
    for criterion, fall in (falls if options["multiway"] else falls | {"ks": scores[1]}).items():
        for required, splits in ((max(fall - 1e-4, 0), True), (fall + 1e-4, False)):
            model = DecisionTreeClassifier(criterion=criterion, min_impurity_decrease=required, **options)
            assert (model.fit(X, y).get_depth() == 1) == splits


@pytest.mark.parametrize("criterion", SCORES)
def test_only_misclassification_sets_apart_borrowers_who_live_with_their_parents(backend, criterion):
    X, y = table_of((1000, 200), (400, 200), (80, 120))
    rules = export_rules(DecisionTreeClassifier(criterion=criterion, max_depth=1, backend=backend).fit(X, y))
    alone = ("c",) if criterion == "misclassification" else ("a",)
    assert alone in [rule.conditions[0].categories for rule in rules]


def test_contact_lenses(backend):
    normal, astigmatic = ("tear-prod-rate", "normal"), ("astigmatism", "yes")
    assert leaves_of(j48("contact_lenses", "contact-lenses", backend)[0]) == {
        (("tear-prod-rate", "reduced"),): ("none", 12, 0),
        (normal, ("astigmatism", "no")): ("soft", 6, 1),
        (normal, astigmatic, ("spectacle-prescrip", "myope")): ("hard", 3, 0),
        (normal, astigmatic, ("spectacle-prescrip", "hypermetrope")): ("none", 3, 1),
    }


@pytest.mark.parametrize(
    ("name", "humid", "dry"),
    [("weather_nominal", ["high"], ["normal"]), ("weather_numeric", [77.5, None], [None, 77.5])],
)
def test_weather(backend, name, humid, dry):
    assert leaves_of(j48(name, "play", backend)[0]) == {
        (("outlook", "overcast"),): ("yes", 4, 0),
        (("outlook", "sunny"), ("humidity", *humid)): ("no", 3, 0),
        (("outlook", "sunny"), ("humidity", *dry)): ("yes", 2, 0),
        (("outlook", "rainy"), ("windy", "TRUE")): ("no", 2, 0),
        (("outlook", "rainy"), ("windy", "FALSE")): ("yes", 3, 0),
    }


def test_mushroom(backend):
    model, table = j48("mushroom", "class", backend)
    paths = list(leaves_of(model))
    assert {path[0][0] for path in paths} == {"odor"}
    assert {(path[0][1], path[1][0]) for path in paths if len(path) > 1} == {("n", "spore-print-color")}
    assert model.score(table, table["class"]) == 1


def test_diamonds(backend):
    table = pd.read_parquet(real_table("diamonds"))
    model = DecisionTreeRegressor(max_depth=2, backend=backend).fit(
        table[["cut", "color", "clarity"]], table["price"]
    )
    found = [
        (*(" ".join(c.categories) for c in rule.conditions), rule.support, round(rule.prediction, 6))
        for rule in export_rules(model)
    ]
    assert found == [
        ("D E F G", "I1 IF SI1 VS1 VS2 VVS1 VVS2", 31_166, 3363.123115),
        ("D E F G", "SI2", 6_240, 4407.915705),
        ("H I J", "IF VVS1 VVS2", 2_611, 2531.296055),
        ("H I J", "I1 SI1 SI2 VS1 VS2", 13_923, 5257.883646),
    ]


@pytest.mark.parametrize("criterion", [*SCORES, "gain_ratio", "squared_error"])
@pytest.mark.parametrize("seed", range(4))
def test_the_first_ranked_split_is_the_root(criterion, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "constant": 1,
            "rare": rng.random(200) < 0.02,
            "n": rng.integers(0, 9, 200),
            "c": rng.choice(list("abcde"), 200),
        }
    )
    y = (X["rare"] | (rng.random(200) < 0.1 + X["n"] / 50)) * 1
    estimator = DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier
    ranked = rank_splits(X, y, criterion=criterion)
    assert ranked[0].condition == str(
        export_rules(estimator(criterion=criterion, max_depth=1).fit(X, y))[0].conditions[0]
    )
    assert (ranked[-1].feature, ranked[-1].gain, ranked[-1].condition) == ("constant", 0, None)
