"""Exports equal the model in other programs' releases, and hold nothing that they do not need."""

import re
import shutil
import subprocess
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, GradientBoostingClassifier
from tests import databases
from tests.support import noisy_table
from tests.test_exports import as_table, assert_same

X, SIGNAL = noisy_table(300, 3)


def as_sql(model, **options):
    return gputree.export_sql(model, "t", **options)


def as_onnx(model, **options):
    pytest.importorskip("onnx")
    return gputree.export_onnx(model, **options).SerializeToString().decode("latin-1")


each_export = pytest.mark.parametrize("export", [as_sql, as_onnx])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "inner",
    [
        DecisionTreeClassifier(max_depth=6),
        GradientBoostingClassifier(n_estimators=2, max_depth=3, learning_rate=9),
    ],
    ids=["tree", "booster"],
)
def test_a_calibration_of_certain_answers(engine, inner, n_classes):
    """The probabilities reach 0 and 1, whose logits are infinite."""
    table, y = as_table(X), np.digitize(SIGNAL, [0, 2][: n_classes - 1])
    model = CalibratedClassifierCV(inner, cv=2).fit(table.to_pandas(), y)
    with engine(table) as run:
        np.testing.assert_allclose(run(model)[2], model.predict_proba(table.to_pandas()), 0, 1e-9)


class Sharpened(CalibratedClassifierCV):
    def predict_proba(self, X):
        squares = super().predict_proba(X) ** 2
        return squares / squares.sum(axis=1, keepdims=True)


class Cautious(FixedThresholdClassifier):
    def predict(self, X):
        return self.predict_proba(X)[:, 1] > 0.9


@each_export
@pytest.mark.parametrize(("wrapper", "what"), [(Sharpened, "probabilities"), (Cautious, "other classes")])
def test_a_wrapper_that_computes_something_else_is_refused(export, wrapper, what):
    model = wrapper(DecisionTreeClassifier(max_depth=3)).fit(X, SIGNAL > 0)
    with pytest.raises(ValueError, match=f"would not equal this {wrapper.__name__}.*predicts {what}"):
        export(model)


def test_a_root_with_one_leaf_and_lone_leaves(engine):
    iris, species = load_iris(return_X_y=True)
    table = as_table(iris)
    forest = gputree.RandomForestClassifier(12, random_state=0).fit(table, np.arange(150) == 0)
    assert 0 < sum(tree.get_n_leaves() == 1 for tree in forest.estimators_[1:]) < 11
    assert_same(engine, [DecisionTreeClassifier().fit(table, species), forest], table)


@each_export
def test_a_model_with_an_offset_is_not_exported_without_one(export):
    model = GradientBoostingClassifier(n_estimators=2).fit(X, SIGNAL > 0, offset=np.arange(300) % 2)
    for whole in (model, FixedThresholdClassifier(FrozenEstimator(model))):
        with pytest.raises(ValueError, match=r"offset=.*without_offset\(\)"):
            export(whole)
        assert "exposure" in export(whole, offset="exposure")
    assert "exposure" not in export(model.without_offset())


@pytest.mark.parametrize("n_named", [3, 60])
def test_an_export_holds_only_the_levels_that_a_split_names(engine, n_named):
    rows = np.arange(800) % 200
    table = pa.table({"shop": [f"shop-{own}" for own in rows], "name": [f"name-{own % 7}" for own in rows]})
    model = DecisionTreeRegressor(max_depth=1).fit(table, rows < n_named)
    text = as_onnx(model) if engine.name == "onnx" else as_sql(model, dialect=engine.name)
    assert len(set(re.findall(r"shop-\d+", text))) == n_named
    assert "name-" not in text
    assert_same(engine, [model], table)


@pytest.mark.parametrize("n_more", [0, 60], ids=["listed", "looked up"])
def test_text_is_matched_as_predict_matches_it(engine, n_more):
    levels = [
        "Ulm",
        "Ulm ",
        " Köln",
        "true",
        "Bad Ems",
        "1.5",
        "3",
        *(f"shop {own}" for own in range(n_more)),
    ]
    table = pa.table({"town": pa.array([*levels, None]).dictionary_encode()})
    model = DecisionTreeRegressor().fit(table, [*range(len(levels)), -1])
    matched = {" Ulm": 0, "Ulm  ": 0, "Ulm ": 1, "Ko\N{COMBINING DIAERESIS}ln": 2, "TRUE ": 3, " Bad Ems": 4}
    unseen = dict.fromkeys([" ", "Ulm\t", "tRue", "Bad  Ems", "Bad\N{NO-BREAK SPACE}Ems", "1,5", "3.0"], -1)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for expected in (matched | unseen, {" ": -1}):
            later = pa.table({"town": list(expected)})
            assert model.predict(later).tolist() == list(expected.values())
            assert_same(engine, [model], later)


def test_onnx_refuses_folds_that_count_a_column_in_different_units():
    hours = np.append(1, 24 * np.arange(1, 40)).astype("M8[h]").astype("M8[us]")
    model = CalibratedClassifierCV(DecisionTreeClassifier(), cv=2).fit(
        pd.DataFrame({"t": hours}), np.arange(40) % 2
    )
    with pytest.raises(ValueError, match="ensemble=False"):
        as_onnx(model)


@pytest.mark.parametrize("stored_as", [int, str])
def test_sqlite_reads_integers_that_a_double_rounds(stored_as):
    numbers = [2**60 + 1025 * step + 1 for step in range(6)]
    model = DecisionTreeRegressor().fit(pa.table({"x": numbers}), np.arange(6))
    with databases.in_sqlite(pa.table({"x": list(map(stored_as, numbers))})) as run:
        assert run(gputree.export_sql(model, databases.TABLE, "sqlite"))["prediction"] == tuple(range(6))


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite", "postgres"])
def test_a_marker_beyond_ascii_is_missing_in_any_case(request, tmp_path, dialect):
    markers = ["Н/Д", "ΑΓΝΩΣΤΟΣ", "BİLİNMİYOR", "[É?]"]  # noqa: RUF001
    cells = ["1", "2", *markers, markers[0].lower(), markers[1].capitalize().replace("ς", "Σ"), "[é?]"]
    path = tmp_path / "a.csv"
    path.write_text("x;y\n" + "".join(f"{cell};{min(row, 2)}\n" for row, cell in enumerate(cells)), "utf-8")
    model = DecisionTreeRegressor().fit(gputree.scan(path, "y", na_value=markers))
    server = [request.getfixturevalue("postgres")] if dialect == "postgres" else []
    with getattr(databases, f"in_{dialect}")(pa.table({"x": cells}), *server) as run:
        found = run(gputree.export_sql(model, databases.TABLE, dialect))["prediction"]
    assert list(found) == model.predict(gputree.scan(path)).tolist() == [0, 1] + [2] * 7


def test_graphviz_gets_a_long_label_in_pieces():
    levels = [f'"{index}" & {"ü" * 300}\\' for index in range(200)]
    model = DecisionTreeRegressor().fit(pa.table({"x": levels * 3}), np.arange(600) % 2)
    source = gputree.export_graphviz(model)
    string = r'"((?:[^"\\]|\\.)*)"'
    assert max(len(own.encode()) for own in re.findall(string, source)) < 16_000
    edge = next(line for line in source.splitlines() if "0 -> 1" in line)
    label = re.sub(r"\\(.)", lambda found: found[1].strip("n"), "".join(re.findall(string, edge)))
    assert label.replace("&amp;", "&") == str(gputree.export_rules(model)[0].conditions[0])
    if shutil.which("dot"):
        subprocess.run(["dot", "-Tsvg"], input=source.encode(), capture_output=True, check=True)


@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest", "GradientBoosting"])
def test_skops_stores_a_model_also_after_it_has_predicted(family):
    skops = pytest.importorskip("skops.io")
    frame = pd.DataFrame(
        {
            "x": X[:, 0],
            "town": np.array(["Ulm", "Bonn"])[(X[:, 1] > 0) * 1],
            "day": np.arange(300).astype("M8[D]"),
        }
    )
    model = getattr(gputree, f"{family}Classifier")(max_depth=3)
    model.set_params(**{} if family == "DecisionTree" else {"n_estimators": 3})
    model.fit(frame, np.where(SIGNAL > 0, "yes", "no"))
    trusted = skops.get_untrusted_types(data=skops.dumps(model))
    row = frame.iloc[0].to_dict()
    expected = model.predict_proba(frame), model.predict(row)
    stored = skops.loads(skops.dumps(model), trusted=trusted)
    assert np.array_equal(stored.predict_proba(frame), expected[0])
    assert stored.predict(row) == expected[1]
    assert stored.fingerprint() == model.fingerprint()
    assert as_sql(stored) == as_sql(model)


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite", "postgres"])
@pytest.mark.parametrize("other", ["2024-06-15", "2024-06-15 12:00:00"])
def test_a_month_as_text_is_its_first_day(request, dialect, other):
    table = pa.table({"when": ["2024-01", "2024-06", "2024-06-02", other, "2024-12", None], "y": range(6)})
    model = DecisionTreeRegressor().fit(table.select(["when"]), table["y"])
    server = [request.getfixturevalue("postgres")] if dialect == "postgres" else []
    with getattr(databases, f"in_{dialect}")(table, *server) as run:
        found = run(gputree.export_sql(model, databases.TABLE, dialect, keep=["y"]))
    assert sorted(found["y"]) == [*range(6)]
    assert list(found["prediction"]) == list(found["y"])
