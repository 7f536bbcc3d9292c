"""A sparse table gives the model of its dense twin, and is never made dense."""

import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, GradientBoostingClassifier
from gputree.data.cuts import SparseSample, cut_column
from tests.problems import CRITERIA, ENSEMBLES, WEIGHTS, random_ensemble, random_problem, seeds

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(600, 30)).round(1) * (
    RNG.random((600, 30)) < np.geomspace(0.9, 0.002, 30)[RNG.permutation(30)]
)
Y = DENSE.sum(axis=1) > 0


@settings(max_examples=200)
@given(seeds)
def test_a_sparse_sample_is_cut_as_the_whole_one_is(seed):
    rng = np.random.default_rng(seed)
    entries = (rng.normal(size=rng.integers(0, 400)) * rng.choice([1, 50])).round() + rng.choice([0, 300])
    fill, n_fills, max_bins = (
        rng.choice([0, 0, 2.5, np.nan]),
        rng.choice([0, 1, 30, 5000]),
        rng.choice([2, 9, 255]),
    )
    whole = np.sort(np.append(entries, np.full(n_fills, fill)))
    np.testing.assert_equal(
        cut_column(SparseSample(entries, fill, n_fills), max_bins), cut_column(whole, max_bins)
    )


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


@pytest.mark.parametrize("limits", [{}, {"max_leaf_nodes": 9}, {"subsample": 0.7}], ids=str)
@pytest.mark.parametrize("n_classes", [0, 3])
def test_counting_by_entries_over_several_bands_gives_the_reference_model(n_classes, limits):
    matrix = scipy.sparse.random(3000, 600, 0.02, "csr", random_state=0)
    signal = matrix @ RNG.normal(size=600)
    estimator = GradientBoostingClassifier if n_classes else gputree.GradientBoostingRegressor
    model = estimator(n_estimators=2, min_samples_leaf=3, max_bins=9, random_state=0, n_jobs=2, **limits)
    y = np.digitize(signal, [-1, 1]) if n_classes else signal
    assert len({model.set_params(backend=own).fit(matrix, y).fingerprint() for own in ("cpu", "numpy")}) == 1


def test_a_pipeline_follows_a_one_hot_encoder():
    towns = RNG.integers(0, 40, (2000, 2))
    pipeline = make_pipeline(OneHotEncoder(), GradientBoostingClassifier(n_estimators=30))
    assert pipeline.fit(towns, towns[:, 0] < 4).score(towns, towns[:, 0] < 4) == 1


def test_the_table_is_never_dense():
    n_rows, n_features = 4000, 200_000
    columns = np.where(np.arange(n_rows) % 2, RNG.integers(1, n_features, n_rows), 0)
    matrix = scipy.sparse.csr_array(
        (np.ones(n_rows), (np.arange(n_rows), columns)), shape=(n_rows, n_features)
    )
    model = GradientBoostingClassifier(n_estimators=9, learning_rate=1, backend="numpy")
    tracemalloc.start()
    score, peak = (
        model.fit(matrix, columns == 0).score(matrix, columns == 0),
        tracemalloc.get_traced_memory()[1],
    )
    tracemalloc.stop()
    assert score == 1
    assert peak < n_rows * n_features / 10


def test_bins_that_cannot_fit_are_refused():
    n_rows = 2_000_000
    matrix = scipy.sparse.eye_array(n_rows, 500_000, format="csr")
    with pytest.raises(MemoryError, match=r"at least 1,00\d\.\d\d GB"):
        DecisionTreeClassifier(backend="cpu").fit(matrix, np.arange(n_rows) % 2)
