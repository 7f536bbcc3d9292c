"""A sparse table gives the model of its dense twin, and is never made dense."""

import sys
import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import gputree
from benchmarks.tables import scattered
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, GradientBoostingClassifier
from tests.problems import CRITERIA, ENSEMBLES, WEIGHTS, Problem, random_ensemble, random_problem
from tests.test_identical_models import BUDGETS, assert_same_as_reference, variants_of

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(600, 30)).round(1) * (
    RNG.random((600, 30)) < np.geomspace(0.9, 0.002, 30)[RNG.permutation(30)]
)
Y = DENSE.sum(axis=1) > 0


@pytest.mark.parametrize("seed", range(6))
def test_a_sparse_column_is_cut_as_the_whole_one_is(backend, seed):
    """With a bin for each leaf, the thresholds show every cut."""
    rng = np.random.default_rng(seed)
    for max_bins in (2, 9, 255):
        entries = (rng.normal(size=rng.integers(1, 400)) * rng.choice([1, 50])).round() + rng.choice([0, 300])
        fill = [0, 2.5, np.nan][seed % 3]
        x = rng.permutation(np.append(entries, np.full(rng.choice([0, 1, 30, 5000]), fill)))
        sparse, dense = (pd.DataFrame({"x": own}) for own in (pd.arrays.SparseArray(x, fill_value=fill), x))
        model, y = DecisionTreeRegressor(max_bins=max_bins), np.nan_to_num(x)
        expected = model.set_params(backend="numpy").fit(dense, y).fingerprint()
        assert model.set_params(backend=backend).fit(sparse, y).fingerprint() == expected


@pytest.mark.filterwarnings("ignore:.*in every tree's bag")
@pytest.mark.parametrize("seed", range(16))
def test_random_problems(backend, seed):
    sizes, weight_kind = [(40, 3), (700, 9)], list(WEIGHTS)[seed % 4]
    if seed < 6:
        problem = random_problem(seed, CRITERIA[seed], weight_kind, sizes)
    else:
        problem = random_ensemble(seed, [*ENSEMBLES, "boosting"][seed % 4], seed % 3 == 0, weight_kind, sizes)
    rng = np.random.default_rng(seed)
    kept = rng.random(problem.X.shape) < rng.choice([0, 0.01, 0.3, 0.99], problem.X.shape[1])
    dense = problem._replace(X=np.where(kept, problem.X, 0.0))
    matrix = scipy.sparse.csr_array(dense.X)
    # So small a sample misses values, and even a column's zero.
    with mock.patch("gputree.core.hashing.MAX_SAMPLE_ROWS", 100):
        model, twin = dense._replace(X=matrix).fit(backend=backend), dense.fit(backend="numpy")
    assert model.fingerprint() == twin.fingerprint()
    assert np.array_equal(model.predict(matrix), twin.predict(dense.X))
    assert np.array_equal(model.apply(matrix), twin.apply(dense.X))


@pytest.mark.parametrize(
    "form", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dok_array", "bsr_array"]
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_every_format(form, dtype):
    table, model = (3 * DENSE).astype(dtype), GradientBoostingClassifier(n_estimators=3)
    assert model.fit(getattr(scipy.sparse, form)(table), Y).fingerprint() == model.fit(table, Y).fingerprint()


def test_repeated_entries_add_up_and_stay_as_they_were():
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 0.0, 2.5], [0, 0, 0, 0], [0, 2, 3, 4, 4]), shape=(4, 1))
    model = DecisionTreeRegressor().fit(matrix, [3, 0, 2.5, 0])
    assert model.predict([[3], [0], [2.5]]).tolist() == [3, 0, 2.5]
    assert matrix.nnz == 4


@pytest.mark.parametrize("parameters", [{}, {"pruning": "cv"}, {"pruning": "significance"}], ids=str)
def test_a_frame_may_mix_sparse_columns_with_others(parameters):
    frame = pd.DataFrame(DENSE[:, :9]).add_prefix("x").assign(town=np.resize(["a", "b", None], len(Y)))
    frame = frame.assign(flag=DENSE[:, 9] > 0, gaps=np.where(DENSE[:, 10], DENSE[:, 10].round(), np.nan))
    fills = dict.fromkeys(["x0", "x1", "x2", "x5"], 0.0) | {"flag": False, "gaps": np.nan, "x3": 0.1}
    sparse = frame.astype({name: pd.SparseDtype(frame[name].dtype, fill) for name, fill in fills.items()})
    model, twin = (
        DecisionTreeClassifier(min_samples_leaf=5, **parameters).fit(own, Y) for own in (sparse, frame)
    )
    assert model.fingerprint() == twin.fingerprint()
    assert np.array_equal(twin.predict_proba(sparse[sparse.columns[::-1]]), twin.predict_proba(frame))


def test_validation_warm_starts_and_explanations_take_it_too(backend):
    found = []
    for table in (scipy.sparse.csr_array(DENSE), DENSE):
        model = GradientBoostingClassifier(n_estimators=2, max_depth=3, warm_start=True, backend=backend)
        model.fit(table, Y).set_params(n_estimators=4).fit(table, Y, X_val=table[:99], y_val=Y[:99])
        ranked = gputree.rank_splits(table, Y)
        found.append(
            (model.fingerprint(), model.validation_score_, gputree.shap_values(model, table[:5]), ranked)
        )
    np.testing.assert_equal(*found)


KINDS = ["one-hot", "exclusive values", "real values"]


def mostly_empty(rng, kind, n_rows):
    if kind == "one-hot":  # with a level that most rows have, and more levels than a byte has values
        levels = np.minimum(rng.geometric([0.9, 0.3, 0.004], (n_rows, 3)), 300)
        return OneHotEncoder(sparse_output=False).fit_transform(levels)
    if kind == "exclusive values":  # a few bins each, on both sides of zero, and gaps
        values = rng.choice([-2, -1, 1, 2, 3, np.nan], (n_rows, 1))
        return np.where(rng.integers(0, 90, (n_rows, 1)) == np.arange(80), values, 0)
    shares = np.geomspace(0.2, 0.002, 120)[rng.permutation(120)]
    return np.where(rng.random((n_rows, 120)) < shares, rng.normal(0.5, 1, (n_rows, 120)), 0)


SHARING = {
    "tree": (DecisionTreeClassifier, {"max_depth": 7}),
    "regression tree": (DecisionTreeRegressor, {"max_leaf_nodes": 12}),
    "forest": (gputree.RandomForestClassifier, {"n_estimators": 2, "max_depth": 6}),
    "extra trees": (gputree.ExtraTreesRegressor, {"n_estimators": 2, "max_depth": 4, "max_features": 0.5}),
    "boosting": (GradientBoostingClassifier, {"n_estimators": 2, "max_depth": 4, "subsample": 0.7}),
    "leaf budget": (
        gputree.GradientBoostingRegressor,
        {"n_estimators": 3, "max_leaf_nodes": 9, "max_features_per_tree": 0.6},
    ),
}


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("name", SHARING)
@pytest.mark.parametrize("kind", KINDS)
def test_columns_that_share_bytes_or_lie_by_entries_give_the_dense_model(backend, kind, name):
    seed = list(SHARING).index(name) + KINDS.index(kind)
    rng, (estimator, parameters) = np.random.default_rng(seed), SHARING[name]
    X = np.column_stack([mostly_empty(rng, kind, 900), rng.normal(size=900)])
    signal = np.nan_to_num(X, nan=4) @ rng.normal(size=X.shape[1])
    y = np.digitize(signal, np.quantile(signal, [0.3, 0.7])) if "Class" in estimator.__name__ else signal
    parameters = parameters | {"min_samples_leaf": 2, "max_bins": 40, "random_state": 0}
    problem = Problem(estimator, parameters, X, y, WEIGHTS[["none", "fractional"][seed % 2]](rng, 900))
    forms = np.roll([scipy.sparse.csr_array, scipy.sparse.csc_array, np.asarray], seed)
    variants = [own | {"form": form} for own, form in zip(variants_of(backend, seed), forms, strict=False)]
    assert_same_as_reference(problem, list(BUDGETS)[seed % len(BUDGETS)], 500, variants)


def test_a_pipeline_follows_a_one_hot_encoder():
    towns = RNG.integers(0, 40, (2000, 2))
    pipeline = make_pipeline(OneHotEncoder(), GradientBoostingClassifier(n_estimators=30))
    assert pipeline.fit(towns, towns[:, 0] < 4).score(towns, towns[:, 0] < 4) == 1


def peak_bytes(model, X, y):
    model.fit(X[:, :9], y)  # which loads the kernels
    tracemalloc.start()
    try:
        return model.fit(X, y).score(X, y), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_the_table_is_never_dense(backend):
    n_rows, n_features = 4000, 200_000
    columns = np.where(np.arange(n_rows) % 2, RNG.integers(1, n_features, n_rows), 0)
    matrix = scipy.sparse.csr_array(
        (np.ones(n_rows), (np.arange(n_rows), columns)), shape=(n_rows, n_features)
    )
    model = GradientBoostingClassifier(n_estimators=9, learning_rate=1, backend=backend)
    score, peak = peak_bytes(model, matrix, columns == 0)
    assert score == 1
    assert peak < n_rows * n_features / 10


@pytest.mark.parametrize("is_real", [False, True])
@pytest.mark.parametrize("name", ["tree", "forest", "boosting"])
def test_memory_follows_the_entries_also_where_every_column_can_split(name, is_real):
    (X, y), (estimator, parameters) = scattered(100_000, 8000, 3, is_real), SHARING[name]
    _, peak = peak_bytes(estimator(backend="cpu", n_jobs=2, **parameters), X, y)
    assert peak < X.shape[0] * X.shape[1] / 8


def test_a_column_of_a_short_table_costs_what_its_bins_need():
    X = np.random.default_rng(0).integers(0, 3, (60, 30_000), np.int8)
    model = GradientBoostingClassifier(n_estimators=2, min_samples_leaf=5, backend="cpu", n_jobs=2)
    _, peak = peak_bytes(model, X, X[:, 0] > 0)
    assert peak < X.shape[1] * 2000  # 255 edges alone would take more


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how much memory is free")
def test_a_table_that_would_not_fit_as_dense_bins_is_refused_by_numpy_alone():
    matrix, y = scipy.sparse.eye_array(5_000_000, 200_000, format="csr"), np.arange(5_000_000) == 7
    with pytest.raises(MemoryError, match=r"at least 1,00\d\.\d\d GB"):
        DecisionTreeClassifier(backend="numpy").fit(matrix, y)
    assert DecisionTreeClassifier(max_depth=1, backend="cpu").fit(matrix, y).tree_.feature[0] == 7
