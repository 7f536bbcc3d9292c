"""SQL in three databases, ONNX in onnxruntime, and scikit-learn reach the leaves that `predict` reaches."""

import datetime
import pickle
import sqlite3
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest
from hypothesis import given, settings

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from tests import databases
from tests.problems import CRITERIA, ENSEMBLES, random_ensemble, random_problem, seeds
from tests.support import column, noisy_table, real_table


def assert_same(engine, models, table):
    with engine(table) as run:
        for model in models:
            leaves, predicted, *shares = run(model)
            applied = model.apply(table)
            if getattr(model, "vector_leaves", None) is True:
                applied = applied[..., 0]  # the others are the same trees' leaves
            assert np.array_equal(leaves, applied.reshape(len(table), -1))
            expected = model.predict(table)
            if shares:
                np.testing.assert_allclose(shares[0], model.predict_proba(table), rtol=1e-12, atol=1e-15)
                is_clear = (shares[0] > shares[0].max(axis=1, keepdims=True) - 1e-12).sum(axis=1) == 1
                is_clear |= hasattr(model, "tree_")  # without a sum, ties too must go the same way
                assert np.array_equal(predicted[is_clear], expected[is_clear])
            else:
                np.testing.assert_allclose(
                    predicted, expected, rtol=1e-12, atol=1e-13 * np.abs(expected).max()
                )


def as_table(X):
    return pa.table(list(X.T), [f"c{index}" for index in range(X.shape[1])])


def on_the_thresholds(model, X):
    """The training rows, and copies with a cell at or next to a threshold, missing, or never seen."""
    members = getattr(model, "estimators_", [model])
    trees = [tree.tree_ for part in members for tree in (part if hasattr(part, "shape") else [part])]
    rows = [X]
    for tree in trees:
        for node in np.flatnonzero(tree.children_left >= 0)[:25]:
            threshold = tree.threshold[node]
            rows.append(X[np.random.default_rng(node).integers(len(X), size=15)])
            values = [
                threshold,
                np.nextafter(threshold, np.inf),
                np.nextafter(threshold, -np.inf),
                np.nan,
                12345.5,
            ]
            rows[-1][:, tree.feature[node]] = values * 3
    return np.vstack(rows)


@pytest.mark.filterwarnings("ignore:.*every tree's bag", "ignore:.*training never saw")
@settings(max_examples=40)
@given(seed=seeds)
def test_rows_on_thresholds_and_with_missing_and_unseen_values(engine, seed):
    sizes, family = [(40, 3), (250, 6)], [None, None, *ENSEMBLES][seed % 5]
    if family:
        problem = random_ensemble(seed, family, bool(seed % 2), "none", sizes)
    else:
        problem = random_problem(seed, CRITERIA[seed % len(CRITERIA)], "none", sizes)
    model = problem._replace(X=as_table(problem.X)).fit()
    assert_same(engine, [model], as_table(on_the_thresholds(model, problem.X)))


@cache
def real_models(name, target):
    table = pyarrow.parquet.read_table(real_table(name))
    known = table.filter(pc.is_valid(table[target]))
    X, y = known.drop_columns(target), known[target]
    task = "Classifier" if name == "adult" else "Regressor"
    return table, [
        getattr(gputree, f"DecisionTree{task}")(max_depth=9, min_samples_leaf=5).fit(X, y),
        getattr(gputree, f"RandomForest{task}")(
            n_estimators=3, max_depth=5, max_features=3, random_state=0
        ).fit(X, y),
        getattr(gputree, f"GradientBoosting{task}")(n_estimators=4, max_depth=4).fit(X, y),
    ]


@pytest.mark.parametrize(
    ("name", "target"), [("adult", "income"), pytest.param("flights", "arr_delay", marks=pytest.mark.slow)]
)
def test_every_row_of_a_real_table(engine, name, target):
    table, models = real_models(name, target)
    assert_same(engine, models, table)


def test_every_kind_of_column(engine):
    rng, start = np.random.default_rng(0), datetime.datetime(1969, 12, 31, 23, 59, 59, 999_600)
    moments = [start + datetime.timedelta(microseconds=int(count)) for count in rng.integers(0, 900, 60)]
    columns = {
        "flag": pa.array(rng.random(60) < 0.5),
        "float32": pa.array((rng.integers(0, 9, 60) / 10).astype(np.float32)),
        "large": pa.array(1_800_000_000 + np.arange(60)),
        "day": pa.array([datetime.date(1969, 12, 1) + datetime.timedelta(days) for days in range(60)]),
        "moment": pa.array(moments),
        "instant": pa.array(moments).cast(pa.timestamp("us", "Asia/Kolkata")),
        "time": pa.array([moment.time() for moment in moments]),
    } | ({} if engine.name == "sqlite" else {"duration": pa.array([start - moment for moment in moments])})
    for name, cells in columns.items():
        table = pa.table({name: pa.concat_arrays([cells, pa.nulls(1, cells.type)])})
        assert_same(engine, [DecisionTreeRegressor().fit(table, rng.normal(size=61))], table)


def test_names_and_values_stay_text(engine):
    texts = [
        "debt, net [k]",
        'said "no"',
        "größe<5",
        "select",
        "'); DROP TABLE t; --",
        "a\\",
        "%s ? $1",
        "A\nb",
        "a",
    ]
    table = pa.table(
        {
            name: np.roll(np.repeat([*texts, "A", ""], 3), shift)
            for shift, name in enumerate([*texts, "kept_0"])
        }
    )
    models = [
        DecisionTreeClassifier(multiway=multiway, max_features=1, random_state=0).fit(
            table, np.resize(texts, 33)
        )
        for multiway in (False, True)
    ]
    assert_same(engine, models, table)


def test_a_lone_leaf_a_deep_chain_and_a_thousand_trees(engine):
    table, y = pa.table({"x": np.arange(255.0)}), np.arange(255) % 2
    models = [
        DecisionTreeClassifier().fit(table, np.ones(255, bool)),
        DecisionTreeClassifier().fit(table, y),
        gputree.ExtraTreesRegressor(n_estimators=1100, max_depth=1, random_state=0).fit(table[:30], y[:30]),
    ]
    assert models[1].get_depth() > 200
    assert_same(engine, models, table)


def test_sqlite_reads_a_table_imported_as_text():
    table = pa.table({"age": [1.5, None, 30.0, 0.0], "member": [True, False, None, True]})
    model = DecisionTreeRegressor().fit(table, [1, 2, 3, 4])
    with databases.in_sqlite(
        pa.table({"age": ["1.5", "NA", "30", "0"], "member": ["TRUE", "false", "", "1"]})
    ) as run:
        assert run(gputree.export_sql(model, databases.TABLE, "sqlite"))["prediction"] == (1, 2, 3, 4)


@pytest.mark.parametrize(
    ("trained", "text"),
    [([1.5, 2.5], "1,5"), ([True, False], "yes"), (np.arange(2).astype("M8[D]"), "31.12.2024")],
)
def test_sqlite_fails_on_text_that_it_would_misread(trained, text):
    model = DecisionTreeRegressor().fit(pa.table({"x": trained}), [1, 2])
    with (
        databases.in_sqlite(pa.table({"x": [text]})) as run,
        pytest.raises(sqlite3.OperationalError, match=f"Not a .*: {text}"),
    ):
        run(gputree.export_sql(model, databases.TABLE, "sqlite"))


@pytest.mark.parametrize("cells", [["Yes", "No", None], [True, False, None]])
def test_duckdb_may_have_read_yes_and_no_as_booleans(cells):
    model = DecisionTreeRegressor().fit(pa.table({"member": ["Yes", "No", None]}), [1, 2, 3])
    with databases.in_duckdb(pa.table({"member": cells})) as run:
        assert run(gputree.export_sql(model, databases.TABLE))["prediction"] == (1, 2, 3)


@pytest.mark.parametrize(
    ("columns", "parameters", "arguments", "message"),
    [
        ({"x": ["a", "b"]}, {"handle_unknown": "error"}, {}, "cannot refuse an unseen"),
        ({"x": ["a\0", "b"]}, {}, {}, "NUL"),
        ({"x" * 64: [0, 1]}, {}, {"dialect": "postgres"}, "cannot have a name"),
        ({"x": pa.array([0, 1], pa.duration("s"))}, {}, {"dialect": "sqlite"}, "no type for the duration"),
        ({"x": [0, 1]}, {}, {"keep": ["Prediction"]}, "would all be named 'prediction'"),
    ],
)
def test_what_sql_cannot_express_is_refused(columns, parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        gputree.export_sql(
            DecisionTreeRegressor(**parameters).fit(pa.table(columns), [0, 1]), "t", **arguments
        )


def test_a_model_too_large_for_sql_is_refused():
    rows = np.arange(1000)
    model = DecisionTreeClassifier().fit(column(rows % 260), rows)
    with pytest.raises(ValueError, match="SQLite can compare 100 classes"):
        gputree.export_sql(model, "t", "sqlite")
    with pytest.raises(ValueError, match="the limit is 500,000"):
        gputree.export_sql(model, "t")


@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_scikit_learns_twin(family, task):
    X, signal = noisy_table(400, 4)
    y = np.array(["go", "stay", "wait"])[np.digitize(signal, [-1, 1])] if task == "Classifier" else signal
    model = getattr(gputree, family + task)(max_depth=6, random_state=0)
    model.set_params(**{"n_estimators": 4} if family != "DecisionTree" else {}).fit(
        as_table(X).to_pandas(), y
    )
    twin = pickle.loads(pickle.dumps(gputree.to_sklearn(model)))
    rows = as_table(on_the_thresholds(model, X).clip(-9, 9).astype(np.float32)).to_pandas()
    assert (type(twin).__module__.split(".")[0], type(twin).__name__) == ("sklearn", family + task)
    assert np.array_equal(twin.apply(rows), model.apply(rows))
    method = "predict_proba" if task == "Classifier" else "predict"
    assert getattr(twin, method)(rows) == pytest.approx(getattr(model, method)(rows))
    assert twin.feature_importances_ == pytest.approx(model.feature_importances_)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (DecisionTreeRegressor(), column(1_800_000_000 + np.arange(4)), "rounds to float32"),
        (DecisionTreeRegressor(), column(1 + np.arange(4) * 1e-12), "rounds to float32"),
        (DecisionTreeRegressor(), column(1e300 * np.arange(4)), "rounds to float32"),
        (DecisionTreeRegressor(), pa.table({"town": list("abcd")}), "unlike 'town'"),
        (gputree.GradientBoostingRegressor(n_estimators=1), column(np.arange(4)), "trees and forests"),
    ],
)
def test_what_scikit_learn_cannot_express_is_refused(model, X, message):
    with pytest.raises(ValueError, match=message):
        gputree.to_sklearn(model.fit(X, np.arange(4)))


def test_booleans_may_be_categories(engine):
    table = pa.table({"member": [True, False, None]})
    model = DecisionTreeRegressor(categorical_features=["member"]).fit(table, [1, 2, 3])
    if engine.name == "onnx":  # which takes every category of text as strings
        table = pa.table({"member": table["member"].cast(pa.string())})
    assert_same(engine, [model], table)
