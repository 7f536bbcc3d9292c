"""A model reads a later frame as it read its training frame, whatever library and types each has."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import ensemble

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor

pl = pytest.importorskip("polars")

N_ROWS = 80
LONG_CODES = [18441000301234567890, 18441000301234567891]
# For each column, its values and the types that can hold them.
COLUMNS = {
    "town": (
        ["Ulm", "Köln", "NA"],
        [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())],
    ),
    "shop": ([3, 17, 120], [pa.int8(), pa.uint64(), pa.float32(), pa.float64(), pa.decimal128(9, 2)]),
    "dose": ([0.1, 0.2, 2.5], [pa.float32(), pa.float64(), pa.decimal128(3, 1)]),
    "member": ([True, False], [pa.bool_(), pa.string(), pa.int8()]),
    "card": (LONG_CODES, [pa.uint64(), pa.decimal128(20, 0), pa.string()]),
    "day": (
        [datetime.date(2024, 1, 2), datetime.date(2024, 2, 1)],
        [pa.date32(), pa.timestamp("ms"), pa.timestamp("ns"), pa.string()],
    ),
    "wait": ([datetime.timedelta(1), datetime.timedelta(2)], [pa.duration("ms"), pa.duration("ns")]),
}
LIBRARIES = [
    lambda table: table,
    pl.from_arrow,
    lambda table: table.to_pandas(),
    lambda table: table.to_pandas(
        types_mapper=lambda own: None if own == pa.string_view() else pd.ArrowDtype(own)
    ),
]


def typed_frame(indices, rng):
    columns = {}
    for name in rng.permutation(list(COLUMNS)).tolist():
        values, types = COLUMNS[name]
        type_ = types[rng.integers(len(types))]
        if name == "member" and type_ != pa.bool_() and "is_boolean" not in indices:
            type_ = pa.bool_()
        cells = pa.array(values, pa.uint64() if name == "card" else None).take(indices[name])
        columns[name] = (cells.cast(pa.string()) if pa.types.is_decimal(type_) else cells).cast(type_)
    return LIBRARIES[rng.integers(len(LIBRARIES))](pa.table(columns))


def reloaded(model, tmp_path):
    model.save(tmp_path / "model")
    return gputree.load(tmp_path / "model")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_a_table_in_two_libraries_and_types_gets_the_clean_predictions(tmp_path, seed):
    rng = np.random.default_rng(seed)
    indices = {name: rng.integers(len(values), size=N_ROWS) for name, (values, _) in COLUMNS.items()}
    y = sum(own * 3**power for power, own in enumerate(indices.values()))
    # One of the two holds real booleans, since nothing says that 1 and "true" are the same.
    frames = [typed_frame(indices, rng), typed_frame(indices | {"is_boolean": None}, rng)][:: (-1) ** seed]
    model = DecisionTreeRegressor(categorical_features=list(COLUMNS), handle_unknown="error").fit(
        frames[0], y
    )
    assert reloaded(model, tmp_path).predict(frames[1]).tolist() == y.tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "labels",
    [
        [2024, 2023],
        [1, 0],
        [("a", 1), ("a", np.int64(2))],
        [0.5, 1.5],
        list(pd.to_datetime(["2024", "2023"])),
        ["a", 0],
    ],
)
def test_columns_are_matched_by_labels_of_any_type(tmp_path, labels):
    X, y = pd.DataFrame(dict(zip(labels, ([0, 0, 1, 1], [0, 1, 0, 1]), strict=True))), [0, 0, 9, 9]
    model = reloaded(DecisionTreeRegressor().fit(X, y), tmp_path)
    assert model.predict(X.iloc[:, ::-1]).tolist() == y
    assert model.predict(X.iloc[2, ::-1]).tolist() == [9]
    if not isinstance(labels[0], tuple):
        X.iloc[:, ::-1].to_csv(tmp_path / "a.csv", index=False, date_format="%Y-%m-%d %H:%M:%S")
        assert model.predict(gputree.scan(tmp_path / "a.csv")).tolist() == y


def test_a_frame_of_an_array_is_taken_by_position_with_a_warning():
    X = pd.DataFrame({2024: [0, 0, 1, 1], 2023: [0, 1, 0, 1]})
    model = DecisionTreeRegressor().fit(X, [0, 0, 9, 9])
    with pytest.warns(UserWarning, match="lacks the labels 2024, 2023"):
        assert model.predict(X.set_axis([0, 1], axis=1)).tolist() == [0, 0, 9, 9]


@pytest.mark.filterwarnings("ignore:monotonic_cst takes")
@pytest.mark.parametrize(
    ("labels", "constraint"),
    [
        ([1, 2], {1: 1}),
        (["a", "b"], pd.Series({"b": 0, "a": 1})),
        ([("a", 1), ("a", 2)], {("a", 1): 1}),
        ([5, 6], {0: 1}),
    ],
)
def test_monotonic_constraints_go_by_label(tmp_path, labels, constraint):
    X, y = pd.DataFrame(dict(zip(labels, ([0, 1, 0, 1], [0, 0, 1, 1]), strict=True))), [3, 2, 1, 0]
    expected = DecisionTreeRegressor(monotonic_cst=[1, 0]).fit(X, y).fingerprint()
    model = DecisionTreeRegressor(monotonic_cst=constraint).fit(X, y)
    assert model.fingerprint() == reloaded(model, tmp_path).fit(X, y).fingerprint() == expected


def test_a_label_that_is_another_position_gets_a_warning_and_categorical_features_stay_positions():
    X = pd.DataFrame({1: [0, 1], 2: [0, 1]})
    with pytest.warns(UserWarning, match="takes 1 by label"):
        model = DecisionTreeRegressor(monotonic_cst={1: 1}, categorical_features=[1]).fit(X, [0, 1])
    assert model._schema.is_categorical.tolist() == [False, True]


X_TO_CUT = pd.Series([5, 15, 25, 35])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pd.cut(X_TO_CUT, [0, 10, 20, 30, 40]), pd.cut(X_TO_CUT, [0.0, 10.0, 20.0, 30.0, 40.0])),
        (pd.cut(X_TO_CUT, [0.0, 10.0, 20.0, 30.0, 40.0]), pd.cut(X_TO_CUT, [0, 10, 20, 30, 40]).astype(str)),
        (["True", "False"], [True, False]),
        ([True, False], ["TRUE", "FALSE"]),
        (np.float16([0.1, 0.2]), [0.1, 0.2]),
        ([10**30, 10**30 + 1], list(map(Decimal, [10**30, 10**30 + 1]))),
        (list(map(Decimal, [10**17, 10**17 + 1])), [10**17, 10**17 + 1]),
    ],
)
def test_levels_survive_a_change_of_type(first, second):
    y = list(range(len(first)))
    model = DecisionTreeRegressor(categorical_features=["c"]).fit(pd.DataFrame({"c": first}), y)
    assert model.predict(pd.DataFrame({"c": second})).tolist() == y
    assert model.predict(pd.DataFrame({"c": first, "more": "a"}).iloc[1]).tolist() == [1]


@pytest.mark.parametrize(
    ("first", "second", "types"),
    [
        (["yes", "no"], [True, False], "text .* booleans"),
        ([2**24, 2**24 + 1], np.float32([2**24]), "whole numbers .* float32"),
        (LONG_CODES, [float(LONG_CODES[0])], "whole numbers .* float64"),
        (["Mon", "Tue"], pd.to_datetime(["2024-01-01"]), "text .* dates"),
        (
            pd.to_datetime(["2024", "2025"]),
            pd.to_datetime(["2024"], utc=True),
            "dates .* dates with a time zone",
        ),
    ],
)
def test_levels_that_cannot_be_matched_name_both_types(first, second, types):
    model = DecisionTreeRegressor(categorical_features=["c"]).fit(pd.DataFrame({"c": first}), [0, 1])
    with pytest.raises(ValueError, match=f"Column 'c' held {types}"):
        model.predict(pd.DataFrame({"c": second}))


@pytest.mark.parametrize("categorical", ["from_dtype", ["c"]])
@pytest.mark.parametrize(
    "frame",
    [
        *(
            pd.DataFrame({"c": cells})
            for cells in (
                [1j, 2j],
                [b"\xff", b"\xfe"],
                [[1], [2]],
                [{"a": 1}, {"a": 2}],
                [object(), object()],
                [1, "a"],
                pd.Categorical([1, "a"]),
                pd.Categorical([b"\xff", b"\xfe"]),
                pd.period_range("2024", periods=2, freq="M"),
                pd.interval_range(0, 2),
                np.longdouble([1, 2]),
                [Decimal("0.1"), Decimal("NaN")],
                [10**90, 1],
            )
        ),
        *(
            pl.DataFrame({"c": cells})
            for cells in (pl.Series(LONG_CODES, dtype=pl.Int128), pl.Series([object(), object()]), [[1], [2]])
        ),
        pa.table({"c": pa.array(np.float16([1, 2]))}),
        pa.table({"c": pa.RunEndEncodedArray.from_arrays([1, 2], [1, 2])}),
        pa.table({"c": pa.array([(1, 0, 0), (2, 0, 0)], pa.month_day_nano_interval())}),
    ],
)
def test_an_odd_type_is_learned_or_refused_by_name(frame, categorical):
    try:
        outcome = (
            DecisionTreeRegressor(categorical_features=categorical).fit(frame, [0, 1]).predict(frame).tolist()
        )
    except (ValueError, TypeError) as error:
        outcome = str(error)[:10]
    is_rounded = categorical == "from_dtype" and str(frame["c"][0]) == str(LONG_CODES[0])
    assert outcome in ([0.5, 0.5] if is_rounded else [0, 1], "Column 'c'")


@pytest.mark.parametrize(
    "y",
    [
        LONG_CODES,
        [-LONG_CODES[0], -LONG_CODES[1]],
        [-1, *LONG_CODES],
        list(map(Decimal, LONG_CODES)),
        pl.Series(LONG_CODES, dtype=pl.Int128),
        pa.chunked_array([LONG_CODES], pa.decimal128(20)),
    ],
)
def test_long_classes_stay_apart(gputree_command, tmp_path, y):
    X, codes = pd.DataFrame({"x": range(len(y))}), [int(str(code)) for code in y]
    assert reloaded(DecisionTreeClassifier().fit(X, y), tmp_path).predict(X).tolist() == codes
    X.assign(y=list(map(str, codes))).to_csv("a.csv", index=False)
    assert "Accuracy  1.0000" in gputree_command("evaluate model a.csv --target y").out
    assert gputree_command("predict model a.csv").out.replace('"', "").split()[1:] == list(map(str, codes))


@pytest.mark.parametrize("max_bins", [3, 255])
@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(),
        DecisionTreeRegressor(multiway=True),
        gputree.GradientBoostingRegressor(n_estimators=3),
    ],
)
def test_an_ordered_categorical_is_monotonic_in_its_order(backend, tmp_path, model, max_bins):
    order, ranks = ["poor", "fair", "unused", "good", "best"], np.resize([4, 0, 1, 3], 200)
    X = pd.DataFrame({"grade": pd.Categorical.from_codes(ranks, order, ordered=True)})
    y = np.array([0, 5, 0, 3, 9])[ranks]
    model.set_params(monotonic_cst={"grade": 1}, backend=backend, max_bins=max_bins)
    expected = model.fit(pd.DataFrame({"grade": ranks}), y).predict(pd.DataFrame({"grade": ranks})).tolist()
    X.to_parquet(tmp_path / "a.parquet")
    for table in (
        X,
        pl.DataFrame({"grade": pl.Series(X["grade"].tolist(), dtype=pl.Enum(order))}),
        gputree.scan(tmp_path / "a.parquet"),
    ):
        assert reloaded(model.fit(table, y), tmp_path).predict(X.astype(str)).tolist() == expected
    assert len(set(expected)) > 2 - (max_bins == 3)


def test_decimal_targets_and_weights_are_the_nearest_floats():
    X, y, weights = [[0], [0], [1]], ["0.1", "0.7", "19.99"], ["0.3", "1.1", "2"]
    models = [
        DecisionTreeRegressor().fit(X, list(map(own, y)), pd.Series(map(own, weights)))
        for own in (float, Decimal)
    ]
    assert models[0].fingerprint() == models[1].fingerprint()
    with pytest.raises(ValueError, match="missing value"):
        DecisionTreeRegressor().fit(X, [Decimal(1), None, Decimal("NaN")])


def test_a_dict_or_a_series_is_one_row():
    X = pd.DataFrame({"town": ["a", "b", None, "a"], "age": [1, 1, 1, 2], "day": pd.Timestamp("2024-01-01")})
    model = DecisionTreeRegressor().fit(X, [0, 1, 2, 3])
    for index, row in X.iloc[:, ::-1].iterrows():
        assert model.predict(row).tolist() == model.predict(row.to_dict() | {"more": 1}).tolist() == [index]
    with pytest.raises(ValueError, match="lacks: 'age', 'day'"):
        model.predict({"town": "a"})


def test_a_forest_balances_weights_as_scikit_learn_does(backend):
    data, settings = ([[0], [0]], [0, 1], [1, 9]), {"class_weight": "balanced", "bootstrap": False}
    ours = gputree.RandomForestClassifier(2, backend=backend, **settings).fit(*data).predict_proba([[0]])
    assert ours == pytest.approx(
        ensemble.RandomForestClassifier(2, **settings).fit(*data).predict_proba([[0]])
    )
    assert ours[0] == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *(("y_val", own) for own in (["a", "b"], [np.inf, 1], [np.nan, 1], [1])),
        *(("sample_weight_val", own) for own in ([-1, 1], [1], ["a", "b"])),
    ],
)
@pytest.mark.parametrize("estimator", [gputree.GradientBoostingRegressor, gputree.GradientBoostingClassifier])
def test_bad_validation_values_are_called_by_their_name(estimator, name, values):
    with pytest.raises(ValueError, match=name):
        estimator(n_estimators=1).fit([[0], [1]], [0, 1], X_val=[[0], [1]], **{"y_val": [0, 1], name: values})


def test_validation_rows_without_names_get_a_warning():
    X = pd.DataFrame({"a": [0, 1]})
    with pytest.warns(UserWarning, match="X_val does not have valid feature names"):
        gputree.GradientBoostingRegressor(n_estimators=1).fit(X, [0, 1], X_val=X.to_numpy(), y_val=[0, 1])
