"""Tables as users hold them give one model, and bad input an error that names the cause."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.support import noisy_table, to_device

RNG = np.random.default_rng(0)
WHOLE = RNG.integers(0, 100, (300, 5))
LABELS = (WHOLE[:, 0] + WHOLE[:, 3] + RNG.integers(0, 50, 300)) // 80
DEVICE_TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


def assert_same_model(X, clean, backend, y=LABELS):
    model = DecisionTreeClassifier(max_depth=5, backend=backend).fit(X, y)
    expected = DecisionTreeClassifier(max_depth=5, backend="numpy").fit(np.array(clean, float), LABELS)
    assert model.fingerprint() == expected.fingerprint()
    leaves = model.apply(X)
    assert np.array_equal(
        leaves if isinstance(leaves, np.ndarray) else leaves.get(), expected.apply(np.array(clean, float))
    )


def unaligned(X):
    records = np.zeros(X.shape, [("pad", "u1"), ("value", "f8")])
    records["value"] = X
    return records["value"]


def read_only(X):
    X = X.astype(float)
    X.flags.writeable = False
    return X


@pytest.mark.parametrize("dtype", [*DEVICE_TYPES, "g", ">f4", ">i8", object])
def test_any_numeric_type(backend, dtype):
    assert_same_model(WHOLE.astype(dtype), WHOLE, backend)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda X: np.asfortranarray(X, np.float32),
        lambda X: X.astype(float).repeat(2, axis=1).repeat(3, axis=0)[::3, ::2],
        lambda X: X[::-1, ::-1].astype(np.float32, order="C")[::-1, ::-1],
        lambda X: X.tolist(),
        unaligned,
        read_only,
        pd.DataFrame,
    ],
)
def test_any_layout(backend, arrange):
    assert_same_model(arrange(WHOLE), WHOLE, backend)


def test_masked_cells_are_missing(backend):
    assert_same_model(np.ma.masked_less(WHOLE, 20), np.where(WHOLE < 20, np.nan, WHOLE), backend)


@pytest.mark.parametrize("library", ["pandas", "pandas with objects", "pandas with arrow", "arrow", "polars"])
def test_frames_with_nulls_booleans_and_decimals(backend, library):
    gaps = WHOLE[:, 4] < 15
    table = pa.table(
        {
            "whole": pa.array(WHOLE[:, 0], mask=gaps),
            "float": pa.array(WHOLE[:, 1], pa.float32(), mask=gaps[::-1]),
            "flag": pa.array(WHOLE[:, 2] > 50, mask=gaps),
            "money": pa.array(
                [Decimal(int(cents)) / 4 for cents in WHOLE[:, 3]], pa.decimal128(9, 2), mask=gaps[::-1]
            ),
            "empty": pa.nulls(300),
        }
    )
    clean = np.column_stack(
        [[np.nan if v is None else float(v) for v in c.to_pylist()] for c in table.columns]
    )
    frame = {
        "pandas": lambda: table.to_pandas().astype(
            {"whole": "Int64", "float": "Float32", "flag": "boolean", "money": float}
        ),
        "pandas with objects": table.to_pandas,
        "pandas with arrow": lambda: table.to_pandas(types_mapper=pd.ArrowDtype),
        "arrow": lambda: pa.concat_tables([table[:100], table[100:]]),
        "polars": lambda: pytest.importorskip("polars").from_arrow(table),
    }[library]()
    assert_same_model(frame, clean, backend)


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        pd.Series,
        lambda y: pd.Series(y, dtype="category"),
        lambda y: pd.Series(y, dtype="Int8"),
        pa.array,
        lambda y: y.astype(object),
    ],
)
def test_labels_in_any_container(wrap):
    assert_same_model(WHOLE, WHOLE, "cpu", wrap(LABELS))


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("dtype", [*DEVICE_TYPES, bool])
def test_cuda_arrays_of_any_type(dtype):
    X = (WHOLE - 50 * (np.dtype(dtype).kind != "u")).astype(dtype)
    assert_same_model(to_device(X), X, "cuda", to_device(LABELS))


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_cuda_arrays_keep_subnormals_and_infinities(dtype):
    tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    X = np.array([-np.inf, -huge, -3 * tiny, -tiny, -0.0, 0, tiny, huge, np.inf, -np.nan], dtype)[WHOLE // 10]
    assert_same_model(to_device(X), X, "cuda")


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("backend_name", ["auto", "cuda", "cpu"])
def test_cuda_arrays_of_any_layout(backend_name):
    assert_same_model(to_device(np.asfortranarray(WHOLE)), WHOLE, backend_name)
    assert_same_model(to_device(WHOLE[::-1].repeat(2, axis=1))[::-1, ::2], WHOLE, backend_name)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("labels", [LABELS, LABELS.astype(np.int16), LABELS > 0])
def test_cuda_input_gives_cuda_output(labels):
    X, weights = to_device(WHOLE), np.arange(300) % 3
    model = DecisionTreeClassifier(max_depth=3).fit(X, to_device(labels), to_device(weights))
    expected = DecisionTreeClassifier(max_depth=3).fit(WHOLE, labels, weights)
    assert (model.backend_, expected.backend_) == ("cuda", "cpu")
    for method in ("predict", "predict_proba", "apply"):
        assert np.array_equal(getattr(model, method)(X).get(), getattr(expected, method)(WHOLE))
    assert model.score(X, to_device(labels)) == expected.score(WHOLE, labels)


@pytest.mark.usefixtures("cuda")
def test_text_labels_for_cuda_input_come_back_on_the_host():
    names = np.array(["a", "b", "c", "d"])[LABELS]
    assert np.array_equal(
        DecisionTreeClassifier().fit(to_device(WHOLE), names).predict(to_device(WHOLE)), names
    )


@pytest.mark.parametrize("form", ["int32", "float32", "column-major", "frame", "with zero weights"])
def test_the_input_is_never_copied_whole(form):
    X = np.random.default_rng(0).integers(0, 1000, (600_000, 64), np.int32)
    y, weights = X[:, 0] > 500, np.arange(len(X)) > 0 if form == "with zero weights" else None
    table = {
        "float32": lambda: X.astype(np.float32),
        "column-major": lambda: np.asfortranarray(X),
        "frame": lambda: pd.DataFrame(X),
    }.get(form, lambda: X)()
    model = DecisionTreeClassifier(max_depth=2, n_jobs=1).fit(X[:5000], y[:5000])
    model.predict(X[:10])
    tracemalloc.start()
    try:
        model.fit(table, y, weights).predict(table)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert X.size < peak < X.nbytes * 0.6


X4, Y4 = np.arange(8.0).reshape(4, 2), np.array([0, 1, 0, 1])


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((scipy.sparse.csr_array(X4 * 1j), Y4), "Complex data"),
        ((X4, [0, 1, np.nan, 1]), "y contains NaN.*position 2"),
        ((X4, [0, None, 0, 1]), "y contains NaN.*position 1"),
        ((X4, ["a", "b", np.nan, "b"]), "y contains NaN.*position 2"),
        ((X4, pd.Series(["a", "b", "a", None])), "y contains NaN.*position 3"),
        ((X4, np.ma.masked_equal(Y4, 1)), "y contains NaN.*position 1"),
        ((X4, [0, 1, np.inf, 1]), "y contains infinity"),
        ((X4, ["a", 1, "a", 1]), "all numbers or all text"),
        ((X4, Y4, [1, 1, -2, 1]), "Negative values in sample_weight.*position 2"),
        ((X4, Y4, [1, np.nan, 1, 1]), "sample_weight contains NaN"),
        ((X4, Y4, [0, 0, 0, 0]), "weight of zero"),
        ((X4, Y4, [1, 1]), "4 rows, but sample_weight has 2"),
        ((X4, Y4[:3]), "4 rows, but y has 3"),
        ((X4, X4), "one value per row"),
        ((X4[:0], Y4[:0]), "no rows"),
        ((X4[:, :0], Y4), "no columns"),
        ((X4[:, 0], Y4), "Reshape"),
        ((pd.DataFrame({"a": [1, "two", 3, 4]}), Y4), "Column 'a' holds int, str"),
        ((pa.table({"a": [[1], [2], [3], [4]]}), Y4), "Column 'a' is of type list"),
        ((pd.DataFrame(X4, columns=["a", "a"]), Y4), "more than once: 'a'"),
        ((np.broadcast_to(np.uint8(0), (2**31, 1)), Y4), "limit is 2,147,483,647"),
    ],
)
def test_bad_data_is_refused_with_its_cause(estimator, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator().fit(*arguments)


def test_targets_that_do_not_suit_the_task():
    with pytest.raises(ValueError, match=r"such as 0\.5.*use a regressor"):
        DecisionTreeClassifier().fit(X4, Y4 / 2)
    with pytest.raises(ValueError, match="must hold numbers"):
        DecisionTreeRegressor().fit(X4, list("abab"))
    for y in (np.arange(4097), np.arange(4097) * 1e6, np.arange(4097).astype(str).astype(object)):
        with pytest.raises(ValueError, match="4,097 classes, and the limit is 4,096"):
            DecisionTreeClassifier().fit(np.zeros((4097, 1)), y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("criterion", "squared_error"),
        ("max_depth", 0),
        ("max_depth", 2.5),
        ("min_samples_split", 1),
        ("min_samples_leaf", 1.0),
        ("min_weight_fraction_leaf", 0.6),
        ("max_features", "all"),
        ("max_leaf_nodes", 1),
        ("min_impurity_decrease", np.nan),
        ("class_weight", {"cat": 2}),
        ("class_weight", {0: -1}),
        ("categorical_features", "all"),
        ("categorical_features", ["a"]),
        ("categorical_features", [2]),
        ("categorical_features", [True]),
        ("handle_unknown", "ignore"),
        ("monotonic_cst", [1]),
        ("monotonic_cst", [2, 0]),
        ("monotonic_cst", {"a": 1}),
        ("ccp_alpha", -1),
        ("pruning", "yes"),
        ("significance_level", 5),
        ("confidence", 0.9),
        ("max_bins", 256),
        ("backend", "gpu"),
        ("n_jobs", 0),
        ("random_state", -1),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        DecisionTreeClassifier(**{name: value}).fit(X4, Y4)


def test_a_failed_fit_keeps_the_previous_model():
    X, y = noisy_table(100, 2)
    model = DecisionTreeRegressor().fit(pd.DataFrame(X, columns=["a", "b"]), y)
    before = model.fingerprint()
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X[:, :1], y * np.nan)
    assert (model.fingerprint(), model.feature_names_in_.tolist()) == (before, ["a", "b"])
    with pytest.warns(UserWarning, match="in the order of training"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


def test_names_of_mixed_types_are_matched_as_text():
    frame = pd.DataFrame({"age": [0, 0, 1, 1], 2024: [0, 1, 0, 1]})
    model = DecisionTreeRegressor().fit(frame, [0, 1, 2, 3])
    assert model.feature_names_in_.tolist() == ["age", "2024"]
    assert model.predict(frame[[2024, "age"]]).tolist() == [0, 1, 2, 3]
