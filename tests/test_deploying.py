"""Exports run where they are pasted: around scikit-learn's calibration, and on tables loaded from CSV."""

import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from tests import databases
from tests.support import noisy_table

X, SIGNAL = noisy_table(900, 2)
# So many levels that each fold bins them in its own way.
TABLE = pa.table({"a": X[:, 0], "b": X[:, 1], "shop": [f"s{row % 70}" for row in range(900)]})
SIGNAL = SIGNAL + np.arange(900) % 70 % 3
TRAINING = TABLE[:600].to_pandas()
TWO, THREE = np.where(SIGNAL > 2, "bad", "good")[:600], np.digitize(SIGNAL, [0, 2])[:600]
ESTIMATORS = {
    "tree": DecisionTreeClassifier(max_depth=4, max_bins=30),
    "forest": gputree.RandomForestClassifier(5, max_depth=3, random_state=0),
    "boosting": gputree.GradientBoostingClassifier(n_estimators=5, max_depth=3),
}


@cache
def calibrated(family):
    estimator = ESTIMATORS[family]
    models = [
        CalibratedClassifierCV(estimator, method=method, cv=3, ensemble=ensemble).fit(TRAINING, y)
        for method in ("sigmoid", "isotonic")
        for y, ensemble in ((TWO, True), (THREE, True), (TWO, False))
    ]
    frozen = FrozenEstimator(estimator.fit(TRAINING[:300], THREE[:300]))
    return [*models, CalibratedClassifierCV(frozen, method="isotonic").fit(TRAINING[300:], THREE[300:])]


@cache
def thresholded():
    booster, tree = ESTIMATORS["boosting"], ESTIMATORS["tree"]
    models = [
        FixedThresholdClassifier(tree),
        FixedThresholdClassifier(tree, threshold=0.2, pos_label="bad"),
        FixedThresholdClassifier(booster, threshold=0.9, response_method="decision_function"),
        FixedThresholdClassifier(
            booster, threshold=-0.9, pos_label="bad", response_method="decision_function"
        ),
        TunedThresholdClassifierCV(booster, cv=2),
        TunedThresholdClassifierCV(CalibratedClassifierCV(tree, cv=2), cv=2),
    ]
    with_f1 = TunedThresholdClassifierCV(tree, scoring="f1", cv=2).fit(TRAINING, np.where(TWO == "bad", 1, 2))
    return [*(model.fit(TRAINING, TWO) for model in models), with_f1]


@pytest.mark.parametrize("family", [*ESTIMATORS, "thresholds"])
def test_calibrated_and_thresholded_models_equal_scikit_learns(engine, family):
    with engine(TABLE) as run:
        for model in thresholded() if family == "thresholds" else calibrated(family):
            _, predicted, probabilities = run(model)
            np.testing.assert_allclose(probabilities, model.predict_proba(TABLE.to_pandas()), 0, 1e-9)
            assert np.array_equal(predicted, model.predict(TABLE.to_pandas()))
            assert len(set(predicted if family == "thresholds" else probabilities[:, 0])) > 1


def test_a_wrapper_around_another_librarys_model_is_refused():
    with pytest.raises(TypeError, match="Expected a gputree model"):
        gputree.export_sql(CalibratedClassifierCV(DummyClassifier()).fit(X[:600, :1] * 0 == 0, TWO), "t")


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite", "postgres"])
@pytest.mark.parametrize(
    ("cells", "options", "later"),
    [
        ("yes|no||", {}, None),
        ("yes|no|unknown|", {}, "no|yes"),
        ("true|FALSE|NA", {}, None),
        ("1.5|NA|30|-2", {}, None),
        ("1.5|#DIV/0!|30|unknown", {"na_value": "Unknown"}, None),
        ("1|-999|2|-5000|", {"na_value": "-999"}, None),
        ("1,5|-99,9|1.250|-500|0,125", {"na_value": "-99,9"}, None),
        ("2024-01-01|NA|2024-02-01|1900-01-01|1800-01-01", {"na_value": "1900-01-01"}, None),
        ("2024-01-01 10:00:00|n/a|2024-01-01 11:00:00", {}, None),
        ("3.0|17.0|250.0|9.0|", {"categorical": True}, None),
        ("3|17|NA", {"categorical": True}, None),
        (" Ulm|Bonn |Kiel", {}, None),
        ("007|7|12", {}, None),
        ("True|False|maybe|w\xa0", {}, "TRUE|false|w\xa0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_loaded_from_a_csv_file(request, tmp_path, dialect, cells, options, later):
    for name, own in (("first.csv", cells), ("later.csv", later or cells)):
        rows = [f"{row};{cell}\n" for row, cell in enumerate(own.split("|"))]
        (tmp_path / name).write_text("row;x\n" + "".join(rows))
    model = DecisionTreeRegressor(categorical_features=["x"] if "categorical" in options else "from_dtype")
    model.fit(gputree.scan(tmp_path / "first.csv", "row", na_value=options.get("na_value", ())))
    path = tmp_path / "later.csv"
    if dialect == "duckdb":
        loaded = databases.csv_in_duckdb(path)
    else:
        server = [request.getfixturevalue("postgres")] if dialect == "postgres" else []
        loaded = getattr(databases, f"in_{dialect}")(databases.text_table(path, ";"), *server)
    query, expected = (
        gputree.export_sql(model, databases.TABLE, dialect),
        model.predict(gputree.scan(path)).tolist(),
    )
    with loaded as run:
        assert list(run(query)["prediction"]) == expected
    assert len(set(expected)) > 1
    if dialect == "sqlite" and shutil.which("sqlite3"):
        script = f".separator ;\n.import {path} '{databases.TABLE}'\n{query};"
        shell = subprocess.run(["sqlite3"], input=script, capture_output=True, text=True, check=True)
        assert list(map(float, shell.stdout.split())) == expected


@pytest.mark.parametrize("cells", [("1.50", "2.50"), ("13/01/2024", "02/03/2024")])
def test_levels_that_duckdb_has_respelled_make_the_query_fail(tmp_path, cells):
    (tmp_path / "a.csv").write_text("x,y\n{},0\n{},1\n".format(*cells))
    model = DecisionTreeRegressor(categorical_features=["x"]).fit(gputree.scan(tmp_path / "a.csv", "y"))
    query = gputree.export_sql(model, databases.TABLE)
    with databases.csv_in_duckdb(tmp_path / "a.csv") as run, pytest.raises(Exception, match="Load as text"):
        run(query)
    with databases.in_duckdb(databases.text_table(tmp_path / "a.csv", ",")) as run:
        assert run(query)["prediction"] == (0, 1)


def test_a_query_says_how_the_training_file_was_spelled(tmp_path):
    (tmp_path / "a.csv").write_text("x;d;y\n1,5;01/13/2024;0\n2;01/14/2024;1\n")
    query = gputree.export_sql(DecisionTreeRegressor().fit(gputree.scan(tmp_path / "a.csv", "y")), "t")
    assert query.startswith("-- The training file had decimal commas and months before days.")


def test_postgres_guesses_no_order_of_day_and_month(postgres):
    model = DecisionTreeRegressor().fit(pa.table({"x": np.arange(2).astype("M8[D]")}), [1, 2])
    with (
        databases.in_postgres(pa.table({"x": ["01.02.2024"]}), postgres) as run,
        pytest.raises(Exception, match="Not a date"),
    ):
        run(gputree.export_sql(model, databases.TABLE, "postgres"))


@pytest.mark.parametrize("others", ["", ",a"])
def test_a_marker_is_missing_in_every_export(engine, tmp_path, others):
    rows = ["-99.9,3", "-500,1", "1,2", ",3"]
    (tmp_path / "a.csv").write_text("".join(f"{row}{others}\n" for row in ["x,y", *rows]))
    model = DecisionTreeRegressor().fit(gputree.scan(tmp_path / "a.csv", "y", na_value="-99.9"))
    for type_ in (np.float64, np.float32):
        table = pa.table({"x": np.array([-99.9, -500, 1, np.nan], type_), "a": ["a"] * 4})
        with engine(table) as run:
            assert run(model)[1].tolist() == model.predict(table).tolist() == [3, 1, 2, 3]


def test_classes_that_differ_in_case_get_distinct_columns(engine):
    table, y = pa.table({"x": [0, 1, 2]}), ["h", "H", "h_2"]
    with engine(table) as run:
        _, predicted, probabilities = run(DecisionTreeClassifier().fit(table, y))
    assert (predicted.tolist(), probabilities.argmax(axis=1).tolist()) == (y, [1, 0, 2])


def test_a_large_query_tells_postgres_not_to_compile_it():
    model = gputree.GradientBoostingRegressor(n_estimators=9).fit(X, SIGNAL)
    assert "SET jit = off;" in "".join(gputree.export_sql(model, "t", "postgres").splitlines()[:2])
    assert gputree.export_sql(model, "t", "duckdb").startswith("SELECT")


def test_a_large_tree_on_sqlite_has_no_arithmetic_in_its_leaves():
    table = pa.table({name: np.random.default_rng(seed).normal(size=5000) for seed, name in enumerate("abc")})
    model = DecisionTreeRegressor().fit(table, np.random.default_rng(9).normal(size=5000))
    query = gputree.export_sql(model, databases.TABLE, "sqlite")
    assert "THEN (" not in query
    with databases.in_sqlite(table) as run:
        np.testing.assert_allclose(run(query)["prediction"], model.predict(table), rtol=1e-15)


def test_an_onnx_output_gives_way_to_an_input_of_its_name():
    pytest.importorskip("onnx")
    model = DecisionTreeRegressor().fit(pa.table({"prediction": ["a", "b"]}), [0, 1])
    assert [own.name for own in gputree.export_onnx(model).graph.output] == ["prediction_", "leaves"]


def test_an_onnx_input_names_its_unit():
    pytest.importorskip("onnx")
    table = pa.table(
        {name: np.array([0, hours], "M8[h]").astype("M8[us]") for name, hours in (("a", 24), ("b", 25))}
    )
    inputs = gputree.export_onnx(DecisionTreeRegressor().fit(table, [0, 1])).graph.input
    assert [own.doc_string for own in inputs] == ["days since 1970", "microseconds since 1970"]


def test_a_search_or_a_pipeline_is_told_where_its_model_is():
    tree = DecisionTreeClassifier(max_depth=1)
    for wrapper, hint in (
        (GridSearchCV(tree, {}), "model.best_estimator_"),
        (make_pipeline(tree), "model[-1]"),
    ):
        with pytest.raises(TypeError, match=re.escape(hint)):
            gputree.export_rules(wrapper.fit(TRAINING, TWO))
