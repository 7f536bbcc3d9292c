"""The cut-point rule, and the arithmetic that stands in for libraries'."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.backends.numpy.binning import sampled_rows
from gputree.core.criteria import log2
from gputree.core.types import MAX_BINS
from gputree.data.cuts import cut_column
from tests.problems import CRITERIA, heaped_column, random_problem, seeds
from tests.support import column


def rows_per_bin(sample, max_bins):
    return np.bincount(np.searchsorted(cut_column(np.sort(sample), max_bins).highest, sample))


@settings(max_examples=300)
@given(
    counts=st.lists(st.integers(1, 4) | st.integers(1, 500), min_size=1, max_size=60),
    max_bins=st.integers(2, 40),
)
def test_bins_are_few_enough_and_none_is_empty(counts, max_bins):
    sizes = rows_per_bin(np.repeat(np.arange(len(counts), dtype=float), counts), max_bins)
    assert min(len(counts), 2) <= len(sizes) <= max_bins
    assert sizes.min() > 0
    if len(counts) <= max_bins:
        assert sizes.tolist() == counts


@pytest.mark.parametrize("max_bins", range(2, MAX_BINS + 1))
def test_no_pattern_of_run_lengths_exceeds_the_bins(max_bins):
    rng = np.random.default_rng(max_bins)
    for _ in range(12):
        sizes = rows_per_bin(heaped_column(rng, max_bins), max_bins)
        assert 2 <= len(sizes) <= max_bins
        assert sizes.min() > 0


def test_heaps_that_take_every_bin_leave_the_last_byte_to_missing_values(backend):
    x = np.append(np.repeat(np.arange(262.0), [8, 1] + [9, 1] * 130), np.full(20, np.nan))
    model = DecisionTreeClassifier(backend=backend).fit(column(x), np.isnan(x))
    assert np.array_equal(model.predict(column(x)), np.isnan(x))
    assert model.get_n_leaves() == 2


def test_distinct_values_fill_equal_bins():
    assert set(rows_per_bin(np.random.default_rng(0).normal(size=25_500), 255)) == {100}


def test_heavy_values_get_a_bin_each():
    light = np.random.default_rng(0).normal(size=2000)
    sizes = rows_per_bin(np.concatenate([light, np.zeros(50_000), np.ones(150)]), 104)
    assert sorted(sizes)[-2:] == [150, 50_000]
    assert sorted(sizes)[-3] <= 21


@pytest.mark.parametrize("n_rows", [200_000, 200_001, 399_999, 3_000_000])
def test_the_sample_holds_100_000_to_200_000_rows(n_rows):
    assert 99_000 <= len(sampled_rows(n_rows)) <= 201_000


def test_the_threshold_lies_midway_between_the_nodes_own_values(backend):
    X = np.array([[0, 0], [0, 10], [1, 1], [1, 2], [1, 3]])
    tree = DecisionTreeRegressor(backend=backend).fit(X, [0, 1, 50, 50, 50]).tree_
    assert tree.threshold[:2].tolist() == [0.5, 5]


def test_max_bins_limits_the_leaves(backend):
    X = column(np.arange(1000))
    assert DecisionTreeRegressor(max_bins=8, backend=backend).fit(X, X[:, 0]).get_n_leaves() == 8


@settings(max_examples=100)
@given(seed=seeds, criterion=st.sampled_from(CRITERIA), dtype=st.sampled_from([np.float32, np.float64]))
def test_raw_values_reach_the_leaves_that_their_bytes_did(seed, criterion, dtype):
    problem = random_problem(seed, criterion, "none", [(300, 3), (3000, 4)])
    with np.errstate(over="ignore"):
        problem = problem._replace(X=problem.X.astype(dtype))
    model = problem.fit()
    tree = model.tree_
    reached = np.bincount(model.apply(problem.X), minlength=tree.node_count)
    assert np.array_equal(reached, np.where(tree.children_left < 0, tree.n_node_samples, 0))


def test_log2_is_good_to_the_last_digits():
    values = np.concatenate([np.geomspace(1e-300, 1e300, 10_001), np.arange(1.0, 5000)])
    assert log2(values) == pytest.approx(np.log2(values), rel=1e-15, abs=1e-16)
    assert log2(2.0 ** np.arange(-9, 63)).tolist() == list(range(-9, 63))
