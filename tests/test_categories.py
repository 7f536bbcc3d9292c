"""Text, category and date columns, in every library's tables."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, export_rules
from tests.support import real_table, to_device

RNG = np.random.default_rng(0)
WORDS = RNG.choice(np.array(["red", "green", "", "größe", None]), 300)
DAYS = RNG.integers(-400, 400, 300)
Y = RNG.normal(size=300)


def polars():
    return pytest.importorskip("polars")


def leaf_sizes(model):
    return sorted(rule.support for rule in export_rules(model))


def assert_one_model(tables, backend):
    models = [DecisionTreeRegressor(max_depth=4, backend=backend).fit(table, Y) for table in tables]
    assert len({model.fingerprint() for model in models}) == 1
    assert len({tuple(models[0].predict(table)) for table in tables}) == 1


def test_text_in_any_container_gives_one_model(backend):
    pl, text, levels = polars(), pa.array(WORDS), ["unused", "red", "größe", "green", ""]
    halves = pa.chunked_array([text[:100].dictionary_encode(), text[100:].dictionary_encode()])
    tables = [
        pd.DataFrame({"x": pd.Series(WORDS, dtype=dtype)})
        for dtype in (object, "string", "category", pd.CategoricalDtype(levels, True))
    ]
    tables += [
        pa.table({"x": column})
        for column in (text, text.cast(pa.large_string()), text.cast(pa.string_view()), halves)
    ]
    tables += [
        pl.DataFrame({"x": pl.Series(WORDS.tolist(), dtype=dtype)})
        for dtype in (pl.String, pl.Categorical, pl.Enum(levels))
    ]
    assert_one_model(tables, backend)


def test_dates_in_any_container_give_one_model(backend):
    dates = pa.array(DAYS.astype("datetime64[D]"), mask=DAYS % 7 == 0)
    tables = [
        pa.table({"x": dates.cast(type_)})
        for type_ in (pa.date32(), pa.date64(), pa.timestamp("s"), pa.timestamp("ns"))
    ]
    assert_one_model(
        [*tables, tables[0].to_pandas(), tables[3].to_pandas(), polars().from_arrow(tables[0])], backend
    )


@pytest.mark.parametrize(
    "types",
    [
        [pa.time32("s"), pa.time64("ns")],
        [pa.duration("s"), pa.duration("ns")],
        [pa.timestamp("s", "UTC"), pa.timestamp("ms", "Asia/Tokyo")],
    ],
)
def test_units_and_zones_do_not_matter(types):
    seconds = pa.array(DAYS + 400, pa.int32() if pa.types.is_time(types[0]) else pa.int64()).cast(types[0])
    tables = [pa.table({"x": seconds.cast(type_)}) for type_ in types]
    assert_one_model([*tables, tables[1].to_pandas(), polars().from_arrow(tables[1])], "cpu")


def test_arrays_and_lists_can_hold_text():
    rows = [[word, int(day)] for word, day in zip(WORDS, DAYS, strict=True)]
    assert_one_model([np.array(rows, object), rows, pd.DataFrame(rows)], "cpu")
    assert_one_model(
        [[[str(word), day] for word, day in rows], pd.DataFrame({0: WORDS.astype(str), 1: DAYS})], "cpu"
    )


@pytest.mark.parametrize("chosen", [["code"], [1], [False, True], pd.Index(["code"])])
def test_numbers_can_be_categories(chosen):
    X = pd.DataFrame({"other": 0.5, "code": [10, 20, 30, 40] * 5})
    model = DecisionTreeClassifier(max_depth=1, categorical_features=chosen).fit(X, X["code"] % 20)
    assert model.predict(X.astype(float)).tolist() == (X["code"] % 20).tolist()
    assert {rule.conditions[0].categories for rule in export_rules(model)} == {(10, 30), (20, 40)}


def test_intervals_from_pandas_cut_are_named():
    X = pd.DataFrame({"band": pd.cut([1, 7], [0, 5, 10])})
    assert {
        rule.conditions[0].categories for rule in export_rules(DecisionTreeClassifier().fit(X, [0, 1]))
    } == {("(0, 5]",), ("(5, 10]",)}


def test_categories_are_matched_by_value(backend):
    X = pd.DataFrame({"x": pd.Categorical(list("abcd") * 3)})
    model = DecisionTreeClassifier(backend=backend).fit(X, list("ABCD") * 3)
    for levels in (list("dcba"), ["d", "b"], ["z", "d", "b"]):
        assert model.predict(pd.DataFrame({"x": pd.Categorical(["d", "b"], levels)})).tolist() == ["D", "B"]


@pytest.mark.parametrize("multiway", [False, True])
def test_an_unseen_category_is_missing_or_an_error(backend, multiway):
    X = pd.DataFrame({"colour": ["red"] * 3 + ["blue"] * 2 + [None, "grey"]})
    model = DecisionTreeClassifier(multiway=multiway, backend=backend).fit(X, list("rrrbbmx"), [1] * 6 + [0])
    new = pd.DataFrame({"colour": ["red", None, "teal", "grey"]})
    assert model.predict(new).tolist() == list("rmmm")
    assert model.set_params(handle_unknown="error").predict(new[:2]).tolist() == list("rm")
    with pytest.raises(ValueError, match="Column 'colour' holds 'teal', first at position 2"):
        model.predict(new)


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (["a", "b"], [1, 2], "held text in training, but holds whole numbers"),
        ([1, 2], ["a", "b"], "was a number in training, but is text"),
        (
            [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
            [1, 2],
            "was a date in training, but is a number",
        ),
        (
            pd.to_datetime(["2020-01-01 08:00Z", "2021-01-01 08:00Z"]),
            pd.to_datetime(["2020", "2021"]),
            "with a time zone",
        ),
    ],
)
def test_a_column_of_another_kind_is_refused(trained, given, message):
    model = DecisionTreeClassifier().fit(pd.DataFrame({"x": trained}), [0, 1])
    with pytest.raises(ValueError, match=message):
        model.predict(pd.DataFrame({"x": given}))
    assert (
        model.predict(pd.DataFrame({"x": [None]})).tolist()
        == model.predict(pd.DataFrame({"x": [np.nan]})).tolist()
    )


def test_text_outside_categorical_features_is_refused():
    with pytest.raises(ValueError, match="Column 'x' holds text"):
        DecisionTreeClassifier(categorical_features=None).fit(pd.DataFrame({"x": ["a", "b"]}), [0, 1])


@pytest.mark.usefixtures("cuda")
def test_cuda_arrays_cannot_hold_categories():
    with pytest.raises(ValueError, match="device array cannot hold categories"):
        DecisionTreeClassifier(categorical_features=[0]).fit(to_device(np.eye(2)), [0, 1])


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_a_thousand_levels(backend, estimator):
    level = np.repeat(np.arange(1000), 20)
    X, y = pd.DataFrame({"x": level.astype(str)}), level % 3 == 0
    assert np.array_equal(estimator(max_depth=1, backend=backend).fit(X, y).predict(X), y)


def test_an_identifier_teaches_nothing(backend):
    X = pd.DataFrame({"id": [f"row {index}" for index in range(300)]})
    assert DecisionTreeRegressor(backend=backend).fit(X, Y).get_n_leaves() == 1


def test_titanics_names_teach_nothing():
    table = pd.read_parquet(real_table("titanic"))
    model = DecisionTreeClassifier().fit(table[["Name", "Sex", "Pclass"]], table["Survived"])
    assert (model.feature_importances_[0], model.get_n_leaves()) == (0, 6)


def test_with_many_classes_and_categories_the_heaviest_class_orders_them(backend):
    level = np.repeat(np.arange(30), 4)
    y = np.where(level % 2, 0, 1 + level % 3)
    model = DecisionTreeClassifier(max_depth=1, categorical_features=[0], backend=backend).fit(
        level[:, None], y
    )
    assert np.array_equal(model.predict(level[:, None]) == 0, y == 0)


def test_multiway_leaves(backend):
    """Under 'left', 'c' and 'd' have no rows, and 'b' cannot be split further."""
    X = pd.DataFrame({"side": ["left"] * 5 + ["right"] * 8, "x": list("aabbb") + list("aabbccdd")})
    model = DecisionTreeClassifier(criterion="entropy", multiway=True, backend=backend).fit(
        X, list("ppqqp") + ["r"] * 8
    )
    assert leaf_sizes(model) == [0, 2, 3, 8]
    rows = pd.DataFrame({"side": "left", "x": ["b", "c", "d", None, "new"]})
    assert model.predict(rows).tolist() == list("qpppp")
    assert model.predict_proba(rows)[1:].tolist() == [[0.6, 0.4, 0]] * 4


def test_two_branches_of_a_multiway_split_must_be_large_enough(backend):
    model = DecisionTreeClassifier(multiway=True, min_samples_leaf=3, backend=backend)
    assert leaf_sizes(model.fit(pd.DataFrame({"x": list("aaabbbc")}), list("aaabbbc"))) == [1, 3, 3]
    assert leaf_sizes(model.fit(pd.DataFrame({"x": list("aaabbcc")}), list("aaabbcc"))) == [7]


def test_in_a_two_way_split_absent_categories_follow_the_missing_values(backend):
    X = pd.DataFrame({"side": [0] * 4 + [1] * 6, "x": ["a", "a", "a", None, "c", "c", "a", "a", None, None]})
    model = DecisionTreeClassifier(backend=backend).fit(X, list("pppm") + ["r"] * 6)
    assert model.predict(pd.DataFrame({"side": 0, "x": ["a", "c", None]})).tolist() == list("pmm")


@pytest.mark.parametrize(("max_leaf_nodes", "n_leaves"), [(2, 1), (3, 3), (4, 4), (5, 5), (6, 6)])
def test_max_leaf_nodes_counts_every_branch(max_leaf_nodes, n_leaves):
    X = pd.DataFrame({"x": list("aabbcc"), "z": [0, 1] * 3})
    model = DecisionTreeRegressor(multiway=True, max_leaf_nodes=max_leaf_nodes).fit(X, [0, 1, 10, 12, 20, 23])
    assert model.get_n_leaves() == n_leaves


@pytest.mark.parametrize(
    ("counts", "types"),
    [
        (np.arange(40) * 86_400, [*map(pa.timestamp, ("s", "us", "ns")), pa.date32(), pa.date64()]),
        (np.arange(40) * 10, [pa.timestamp("ms"), pa.timestamp("ns")]),
        (np.arange(40) * 1800, [pa.timestamp("s", "UTC"), pa.timestamp("ns", "+01:00")]),
        (np.arange(40) * 10, [pa.time32("s"), pa.time64("us")]),
    ],
)
def test_dates_as_categories_match_in_any_unit(counts, types):
    tables = [pa.table({"day": pa.array(counts, pa.timestamp("s")).cast(type_)}) for type_ in types]
    for trained in tables:
        model = DecisionTreeRegressor(categorical_features=["day"], handle_unknown="error").fit(
            trained, counts
        )
        for table in tables:
            assert model.predict(table).tolist() == counts.tolist()
            assert model.predict(table[7:8]).tolist() == [counts[7]]
    with pytest.raises(ValueError, match="never saw"):
        model.fit(tables[0][1:], counts[1:]).predict(tables[-1])


def test_decimals_as_categories_are_the_nearest_floats():
    text, y = pa.array([f"{cents / 100:.2f}" for cents in range(200)]), np.arange(200)
    decimals = text.cast(pa.decimal128(20, 12))
    model = DecisionTreeRegressor(categorical_features=["x"], handle_unknown="error")
    assert model.fit(pa.table({"x": decimals}), y).predict(pa.table({"x": y / 100})).tolist() == y.tolist()
