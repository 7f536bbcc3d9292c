"""Labels, weights and cut points that are made on the device are those that the host makes."""

from contextlib import closing
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputree import DecisionTreeClassifier, DecisionTreeRegressor, GradientBoostingClassifier, rank_splits
from gputree.backends.cuda import opening
from gputree.backends.local import device_outcomes, open_local_backend
from gputree.core.types import MAX_BINS, MAX_CLASSES
from gputree.data.outcomes import HostOutcomes
from gputree.data.table import Table
from tests import emulator
from tests.problems import (
    AWKWARD_VALUES,
    COLUMNS,
    CRITERIA,
    ENSEMBLES,
    WEIGHTS,
    heaped_column,
    random_ensemble,
    random_problem,
    seeds,
)
from tests.support import emulated_gpu, gpu, noisy_table, to_device

SIZES = [(1, 1), (40, 9), (300, 3), (900, 4)]
X, SIGNAL = noisy_table(300, 3)


def never_on_the_host():
    return mock.patch("gputree.backends.cuda.device.Device.download_foreign", side_effect=AssertionError)


def assert_device_input_gives_the_reference(problem, sample_rows):
    numbers = {name: value for name, value in problem.parameters.items() if name != "categorical_features"}
    problem = problem._replace(parameters=numbers)
    with mock.patch("gputree.core.hashing.MAX_SAMPLE_ROWS", sample_rows):
        reference = problem.fit(backend="numpy")
        with gpu(), never_on_the_host():
            weights = None if problem.weights is None else to_device(problem.weights)
            model = problem._replace(X=to_device(problem.X), y=to_device(problem.y), weights=weights).fit()
    assert (model.backend_, model.fingerprint()) == ("cuda", reference.fingerprint())
    for name in ("oob_prediction_", "oob_decision_function_", "oob_score_"):
        np.testing.assert_array_equal(getattr(model, name, 0), getattr(reference, name, 0))


@pytest.mark.parametrize("weights", WEIGHTS)
@settings(max_examples=20)
@given(
    seed=seeds,
    criterion=st.sampled_from([*CRITERIA[:2], CRITERIA[-1]]),
    sample_rows=st.sampled_from([200_000, 100]),
)
def test_cuda_trees_of_device_input(weights, seed, criterion, sample_rows):
    assert_device_input_gives_the_reference(random_problem(seed, criterion, weights, SIZES), sample_rows)


@pytest.mark.filterwarnings("ignore:.*every tree's bag")
@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("family", ENSEMBLES)
@settings(max_examples=12)
@given(seed=seeds, weights=st.sampled_from(list(WEIGHTS)))
def test_cuda_ensembles_of_device_input(family, is_regression, seed, weights):
    assert_device_input_gives_the_reference(
        random_ensemble(seed, family, is_regression, weights, SIZES[1:3]), 100
    )


@settings(max_examples=60)
@given(seed=seeds, weights=st.sampled_from(list(WEIGHTS)), resampled=st.booleans())
def test_cuda_gives_targets_the_hosts_integers(seed, weights, resampled):
    rng = np.random.default_rng(seed)
    y = [rng.normal(size=70), rng.choice(AWKWARD_VALUES[1:-1], 70), np.zeros(70), rng.random(70) * 1e-310][
        seed % 4
    ]
    weights = WEIGHTS[weights](rng, 70)
    expected = HostOutcomes(y, weights, None, None).without_weightless_rows().targets(resampled, False)
    with gpu(), closing(opening.open_device()) as device:
        targets = device_outcomes(device, to_device(y), weights, 70, False).targets(resampled, False)
        for name, value in vars(expected).items():
            own = getattr(targets, name)
            np.testing.assert_array_equal(
                device.download(own) if hasattr(own, "address") else own, value, name
            )


def bins_of(backend_name, X, max_bins):
    table = Table(
        X, *X.__cuda_array_interface__["shape"] if backend_name == "cuda" else X.shape, np.dtype(float)
    )
    with open_local_backend(backend_name, 1) as backend:
        bins = backend.bin_table(table, max_bins, np.zeros(table.n_features, int))
    return bins.edges, bins.n_bins, bins.lossless


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("first", range(2, 6))
def test_cuda_cuts_heaped_columns_as_the_host_does_for_every_max_bins(first):
    for max_bins in range(first, MAX_BINS + 1, 4):
        rng = np.random.default_rng(max_bins)
        columns = [heaped_column(rng, max_bins) * 10.0 ** rng.integers(-30, 30) for _ in range(3)]
        X = np.full((max(map(len, columns)), len(columns)), np.nan)
        for index, values in enumerate(columns):
            X[: len(values), index] = rng.permutation(values)
        np.testing.assert_equal(bins_of("cuda", to_device(X), max_bins), bins_of("numpy", X, max_bins))


@settings(max_examples=25)
@given(seed=seeds, max_bins=st.sampled_from([2, 9, 40, 255]), sample_rows=st.sampled_from([30, 700, 200_000]))
def test_cuda_cuts_again_for_values_that_the_sample_missed(seed, max_bins, sample_rows):
    rng = np.random.default_rng(seed)
    X = np.column_stack([make(rng, 4500) for make in COLUMNS.values()])
    with gpu(), mock.patch("gputree.core.hashing.MAX_SAMPLE_ROWS", sample_rows):
        np.testing.assert_equal(bins_of("cuda", to_device(X), max_bins), bins_of("numpy", X, max_bins))


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cuda_thresholds_are_the_hosts_short_decimals(dtype):
    rng = np.random.default_rng(0)
    for scale in (1e-44, 1e-38, 1e-25, 1e-7, 0.1, 1 / 64, 1, 1e7, 1e23, 1e36):
        X = (rng.integers(-300, 300, (60, 1)) * scale).astype(dtype)
        fits = [
            DecisionTreeRegressor(backend=name).fit(X, X[:, 0].argsort().argsort())
            for name in ("cuda", "numpy")
        ]
        assert np.array_equal(fits[0].tree_.threshold, fits[1].tree_.threshold)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    "classes",
    [
        np.array([-(2**63), -1, 2**62, 2**62 + 1]),
        np.array([0, 2**63, 2**64 - 2, 2**64 - 1], np.uint64),
        np.array([-128, 0, 127], np.int8),
        np.array([-3, -0.0, 0.0, 2048], np.float16),
        np.array([-1e300, 1, 2.0**60]),
        np.arange(MAX_CLASSES, dtype=np.int32) * 7,
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_cuda_labels_of_any_type_and_layout(classes):
    y = np.random.default_rng(0).permutation(np.resize(classes, max(len(classes), 300)))
    table = np.resize(X, (len(y), 1))
    expected = DecisionTreeClassifier(max_depth=2, backend="numpy").fit(table, y)
    with never_on_the_host():
        model = DecisionTreeClassifier(max_depth=2).fit(to_device(table), to_device(y[::-1].repeat(2))[::-2])
    assert (model.fingerprint(), model.classes_.dtype) == (expected.fingerprint(), expected.classes_.dtype)


@pytest.mark.usefixtures("cuda")
def test_cuda_drops_a_class_that_only_weightless_rows_have_but_keeps_one_that_is_weighted_zero():
    y = np.arange(300) % 4
    for weights, class_weight, classes in (y, None, [1, 2, 3]), (y + 1, {2: 0}, [0, 1, 2, 3]):
        model = DecisionTreeClassifier(max_depth=3, class_weight=class_weight)
        expected = model.fit(X, y, weights).fingerprint()
        with never_on_the_host():
            assert model.fit(to_device(X), to_device(y), to_device(weights)).fingerprint() == expected
        assert model.classes_.tolist() == classes


def spoiled(values, value):
    return np.where(np.arange(len(values)) == 7, value, values)


ONES, LABELS = np.ones(300), (SIGNAL > 0) * 1.0


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    ("model", "y", "weights"),
    [
        (DecisionTreeClassifier(), spoiled(LABELS, np.nan), spoiled(ONES, 0)),
        (DecisionTreeClassifier(), spoiled(LABELS, 0.5), ONES),
        (DecisionTreeClassifier(), spoiled(LABELS, np.inf), ONES),
        (DecisionTreeClassifier(), np.arange(20_000), np.ones(20_000)),
        (DecisionTreeClassifier(), LABELS, ONES[1:]),
        (DecisionTreeClassifier(class_weight={0: 1e300}), LABELS, 1e300 * ONES),
        (DecisionTreeClassifier(class_weight={0: 0, 1: 0}), LABELS, ONES),
        (DecisionTreeRegressor(), spoiled(SIGNAL, np.nan), ONES),
        (DecisionTreeRegressor(), spoiled(SIGNAL, -np.inf), ONES),
        (DecisionTreeRegressor(), SIGNAL, spoiled(ONES, -1)),
        (DecisionTreeRegressor(), SIGNAL, spoiled(ONES, np.nan)),
        (DecisionTreeRegressor(), SIGNAL, spoiled(ONES, np.inf)),
        (DecisionTreeRegressor(), SIGNAL, 0 * ONES),
        (DecisionTreeRegressor(), X, ONES),
        (GradientBoostingClassifier(), ONES, ONES),
    ],
)
def test_cuda_refuses_bad_device_input_in_the_hosts_words(model, y, weights):
    table, messages = np.resize(X, (len(y), 3)), []
    for place in (np.asarray, to_device):
        with pytest.raises(ValueError, match=r"\w") as caught:
            model.fit(place(table), place(y), place(weights))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.usefixtures("cuda")
def test_cuda_cross_validates_and_ranks_device_input():
    model = DecisionTreeClassifier(max_depth=3, pruning="cv")
    assert model.fit(to_device(X), to_device(LABELS)).fingerprint() == model.fit(X, LABELS).fingerprint()
    assert rank_splits(to_device(X), to_device(LABELS)) == rank_splits(X, LABELS)


def test_early_stopping_brings_no_row_to_the_host():
    table, signal = noisy_table(40_000, 2)
    model = GradientBoostingClassifier(n_estimators=3, max_depth=1, early_stopping=True, random_state=0)
    expected = model.fit(table, signal > 0).fingerprint()
    with emulated_gpu() as devices:
        assert model.fit(emulator.to_device(table), emulator.to_device(signal > 0)).fingerprint() == expected
    assert sum(device.bytes_up + device.bytes_down for device in devices) < 8000


@pytest.mark.usefixtures("cuda")
def test_an_ensemble_of_device_input_can_be_fitted_off_the_card():
    model = GradientBoostingClassifier(n_estimators=2, subsample=0.5, random_state=0, backend="numpy")
    expected = model.fit(X, SIGNAL > 0).fingerprint()
    assert model.fit(to_device(X), to_device(SIGNAL > 0)).fingerprint() == expected
