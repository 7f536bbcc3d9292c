"""The CPU's shortcuts change no result, even on tables that are made to lie at their margins."""

import cProfile
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingRegressor,
    RandomForestClassifier,
)
from gputree.backends.cpu import tuning
from gputree.backends.cpu.grow.resident import ResidentGrower
from gputree.backends.cpu.table import binning
from gputree.core.targets import regression_targets
from gputree.core.types import BIN
from gputree.data.cuts import Bins, cut_column
from gputree.data.labels import encode_classes
from gputree.data.table import Table
from tests.problems import AWKWARD_VALUES, COLUMNS, WEIGHTS, seeds
from tests.support import noisy_table

SPREADS = COLUMNS | {
    "skewed": lambda rng, n: rng.lognormal(0, 9, n),
    "one outlier": lambda rng, n: np.append(rng.random(n - 1), 1e30),
    "a few steps apart": lambda rng, n: 1e6 + rng.integers(0, 600, n) / 16,
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-41,
    "every float": lambda rng, n: rng.uniform(-1, 1, n) * 3.4e38,
}


@pytest.mark.parametrize("float_type", [np.float32, np.float64])
@pytest.mark.parametrize("spread", SPREADS)
@settings(max_examples=10)
@given(seed=seeds, max_bins=st.sampled_from([2, 17, 255]), n_rows=st.sampled_from([3, 300, 5000]))
def test_buckets_find_the_bin_of_a_binary_search(float_type, spread, seed, max_bins, n_rows):
    with np.errstate(over="ignore"):
        sample = SPREADS[spread](np.random.default_rng(seed), n_rows).astype(float_type)
        bins = Bins.of([cut_column(np.sort(sample), max_bins)])
        edges = bins.edges[:-1]
        near = np.append(edges, AWKWARD_VALUES).astype(float_type)
        values = np.concatenate([sample, near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)])
    values = np.append(values, float_type(np.nan))
    table = Table(values[:, None], len(values), 1, np.dtype(float_type))
    found = np.empty((len(values), 1), BIN)
    misses = binning.bin_columns(table, bins, np.arange(1), found, 1)
    assert found[:, 0].tolist() == np.searchsorted(edges, values).tolist()
    assert np.array_equal(misses.rows, bins.lossless[0] & ~np.isin(values, edges) & ~np.isnan(values))


def near_twins(rng, n_rows):
    """Columns that differ in a row or two, so that their best splits are tied, or nearly so."""
    signal = rng.integers(0, 200, n_rows).astype(float)
    X = np.tile(signal[:, None], 32)
    X[rng.integers(n_rows, size=48), rng.integers(32, size=48)] = rng.choice([0, 100, 199, np.nan], 48)
    return X, signal + rng.normal(size=n_rows) * rng.choice([1, 50, 5000])


@settings(max_examples=25)
@given(seed=seeds, n_rows=st.sampled_from([60, 900, 8000]), kind=st.integers(0, 4))
def test_screening_drops_no_feature_that_wins_by_a_hair(seed, n_rows, kind):
    rng = np.random.default_rng(seed)
    X, y = near_twins(rng, n_rows)
    model, y = [
        (DecisionTreeClassifier(), y > 100),
        (DecisionTreeClassifier(), y.argsort().argsort() * 9 // n_rows),
        (DecisionTreeRegressor(), y),
        (DecisionTreeRegressor(), (y > 100) + 1e-11 * rng.random(n_rows)),
        (GradientBoostingRegressor(n_estimators=2, min_samples_leaf=1), y),
    ][kind]
    with mock.patch.object(tuning, "TUNING", tuning.Tuning(histogram_budget_bytes=0)):
        fits = {
            model.set_params(max_depth=4, backend=name).fit(X, y).fingerprint() for name in ("cpu", "numpy")
        }
    assert len(fits) == 1


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_tree_that_outgrows_its_room_starts_again_with_more(monkeypatch, n_jobs):
    X, y = noisy_table(20_000, 8)
    model = DecisionTreeRegressor(backend="cpu", n_jobs=n_jobs)
    expected = model.fit(X, y).fingerprint()
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(node_budget_bytes=3000))
    make_room = ResidentGrower._make_room
    with mock.patch.object(ResidentGrower, "_make_room", autospec=True, side_effect=make_room) as starts:
        assert model.fit(X, y).fingerprint() == expected
    assert starts.call_count > 2


def test_python_handles_no_node_of_a_forest():
    X, y = noisy_table(20_000, 8)

    def calls(n_trees):
        with cProfile.Profile() as profile:
            RandomForestClassifier(n_estimators=n_trees, n_jobs=1).fit(X, y > 0)
        return sum(entry.callcount for entry in profile.getstats())

    _, fewer, more = map(calls, [1, 1, 11])
    assert (more - fewer) / 10 < 1500


@pytest.mark.parametrize("weight_kind", WEIGHTS)
@settings(max_examples=20)
@given(seed=seeds, scale=st.sampled_from([0, 1e-300, 1, 1e300]))
def test_targets_do_not_depend_on_how_threads_share_the_rows(weight_kind, seed, scale):
    rng = np.random.default_rng(seed)
    y, weights = scale * rng.lognormal(0, 3, 500) * rng.integers(-1, 2, 500), WEIGHTS[weight_kind](rng, 500)
    weights = None if weights is None else weights + (weights == 0)
    at_once = regression_targets(y, weights)
    with mock.patch("gputree.core.threads.SPAN_ROWS", 37):
        np.testing.assert_equal(vars(regression_targets(y, weights, n_threads=3)), vars(at_once))
    assert sum(map(abs, at_once.values.tolist())) < 2**62


@pytest.mark.parametrize("kind", [np.int8, np.uint64, np.float32, bool, str])
@given(values=st.lists(st.integers(0, 100), min_size=1))
def test_classes_encoded_on_threads_are_those_of_numpy(kind, values):
    y = np.array(values).astype(kind)
    with mock.patch("gputree.core.threads.SPAN_ROWS", 3):
        np.testing.assert_equal(encode_classes(y, 3), np.unique(y, return_inverse=True))


@pytest.mark.parametrize("n_levels", [2, 62, 63, 64])
def test_shallow_trees_route_categories_up_to_a_masks_last_bit_and_beyond(n_levels):
    rng = np.random.default_rng(n_levels)
    X = np.column_stack([rng.integers(0, n_levels, 3000), rng.normal(size=3000)])
    y = rng.normal(size=n_levels)[X[:, 0].astype(int)] + X[:, 1]
    X[rng.random(X.shape) < 0.1] = np.nan
    model = GradientBoostingRegressor(n_estimators=5, categorical_features=[0], backend="cpu").fit(X, y)
    assert np.array_equal(model.predict(X), model.set_params(backend="numpy").predict(X))
