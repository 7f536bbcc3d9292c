"""Leaf budgets, validation and shared bytes stay on the card, and give the reference model there."""

import itertools
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

from benchmarks.device_traffic import traffic_of_a_round
from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
)
from gputree.backends.cuda import tuning
from gputree.backends.cuda.backend import CudaBackend
from gputree.data import digest
from gputree.data.table import Table
from tests.emulator import EmulatedDevice
from tests.support import emulated_gpu, noisy_table, to_device

X, SIGNAL = noisy_table(1200, 3)


def assert_equals_numpy(model, X, y, **given):
    def fitted(backend):
        model.set_params(backend=backend).fit(X, y, **given)
        histories = (getattr(model, name, 0) for name in ("train_score_", "validation_score_"))
        return model.fingerprint(), *histories

    np.testing.assert_equal(fitted("cuda"), fitted("numpy"))


def per_round(model, X, y, n_rounds, **given):
    with emulated_gpu():  # skips the test if there is no emulator
        return traffic_of_a_round(model.set_params(random_state=0), X, y, n_rounds, **given)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_round_of_255_leaves_uploads_nothing_and_reads_at_most_5_times(early_stopping):
    model = GradientBoostingRegressor(max_leaf_nodes=255, min_samples_leaf=1, early_stopping=early_stopping)
    counted = per_round(model, X, SIGNAL, (1, 4))
    assert {tree.get_n_leaves() for tree in model.estimators_[:, 0]} == {255}
    assert model.estimators_[0, 0].get_depth() > 12
    assert counted.uploads == 0
    assert 0 < counted.reads <= 5


@pytest.mark.parametrize("scoring", ["loss", "accuracy", "roc_auc"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_watched_round_uploads_nothing_and_reads_at_most_every_other_time(scoring, form):
    table = np.nan_to_num(X[:300])
    model = GradientBoostingClassifier(max_depth=2, early_stopping=True, n_iter_no_change=40, scoring=scoring)
    given = {"X_val": form(table[::-1] + 0.1), "y_val": SIGNAL[:300][::-1] > 0}
    counted = per_round(model, form(table), SIGNAL[:300] > 0, (2, 40), **given)
    assert (counted.uploads, counted.bytes_up) == (0, 0)
    assert 0 < counted.reads <= 0.5


def test_a_short_patience_keeps_the_reads_as_few():
    model = GradientBoostingRegressor(
        max_depth=2, learning_rate=0.01, early_stopping=True, n_iter_no_change=1
    )
    counted = per_round(model, X[:400], np.nan_to_num(X[:400, 0]), (8, 32))
    assert counted.uploads == 0
    assert 0 < counted.reads <= 0.5


def test_watched_rows_go_up_once():
    def bytes_up(n_watched):
        with emulated_gpu() as devices:
            model = GradientBoostingRegressor(n_estimators=5, max_depth=1, backend="cuda")
            model.fit(X[:100], SIGNAL[:100], X_val=X[:n_watched], y_val=SIGNAL[:n_watched])
        return sum(device.bytes_up for device in devices)

    assert bytes_up(1200) - bytes_up(200) == X[:1000].nbytes + SIGNAL[:1000].nbytes


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("estimator", "parameters"),
    [
        (GradientBoostingClassifier, {"scoring": "roc_auc"}),
        (GradientBoostingClassifier, {"scoring": "accuracy"}),
        (GradientBoostingRegressor, {"scoring": "neg_root_mean_squared_error", "loss": "poisson"}),
        (GradientBoostingRegressor, {"scoring": "r2"}),
    ],
)
def test_metrics_of_more_rows_than_one_block_sorts_or_adds(estimator, parameters, weighted):
    watched, signal = noisy_table(66_000 if weighted else 5000, 3, seed=1)
    y_of = np.abs if estimator is GradientBoostingRegressor else np.signbit
    given = {
        "X_val": watched,
        "y_val": y_of(signal),
        "sample_weight_val": np.abs(signal) if weighted else None,
    }
    assert_equals_numpy(estimator(n_estimators=2, max_depth=4, **parameters), X, y_of(SIGNAL), **given)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("label", [False, True])
def test_the_auc_of_one_class_is_refused(label):
    model = GradientBoostingClassifier(n_estimators=1, max_depth=1, scoring="roc_auc", backend="cuda")
    with pytest.raises(ValueError, match="validation score is undefined"):
        model.fit(X, SIGNAL > 0, X_val=X[:9], y_val=[label] * 9, sample_weight_val=np.arange(1, 10))


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("form", [scipy.sparse.csr_array, np.asarray, to_device])
def test_watched_rows_keep_the_features_that_a_sparse_fit_leaves_out(form):
    table = np.column_stack([np.arange(1200) == 5, np.nan_to_num(X).clip(0)])
    fits = []
    for backend, own_form in (("numpy", np.asarray), ("cuda", form)):
        model = GradientBoostingRegressor(max_depth=3, warm_start=True, backend=backend)
        for n_rounds, min_rows in ((2, 1), (4, 5)):  # only the first rounds can use the first feature
            model.set_params(n_estimators=n_rounds, min_samples_leaf=min_rows)
            y = SIGNAL + 100 * table[:, 0]
            model.fit(scipy.sparse.csr_array(table), y, X_val=own_form(table[:300]), y_val=y[:300])
        fits.append((model.fingerprint(), model.validation_score_))
    assert model.feature_importances_[0] > 0
    np.testing.assert_equal(*fits)


@pytest.mark.usefixtures("cuda")
@pytest.mark.filterwarnings("ignore:No round raised")
def test_an_overflow_in_rounds_that_early_stopping_does_not_reach_is_no_error():
    model = GradientBoostingRegressor(n_estimators=8, learning_rate=1e60, max_depth=1, backend="cuda")
    with pytest.raises(ValueError, match="overflowed"):
        model.fit(X, SIGNAL)
    model.set_params(early_stopping=True, n_iter_no_change=1, random_state=0)
    assert_equals_numpy(model, X, SIGNAL)


@pytest.mark.usefixtures("cuda")
def test_rounds_come_down_in_parts_under_a_limit_that_is_never_reached(monkeypatch):
    monkeypatch.setattr("gputree.backends.cuda.engine.MAX_HELD_ROUNDS", 3)
    model = GradientBoostingRegressor(n_estimators=10**6, max_depth=2, learning_rate=0.5, random_state=0)
    assert_equals_numpy(model.set_params(early_stopping=True, n_iter_no_change=2), X, SIGNAL)
    assert len(model.estimators_) > 3


def interrupted_at(n_steps):
    """Ctrl-C strikes before that kernel or read of the boosting."""
    steps, patches = itertools.count(), {}
    for name in ("_run", "_copy_down"):

        def step(device, *arguments, take=getattr(EmulatedDevice, name)):  # noqa: B008
            if device.launches["set_scale"] and next(steps) == n_steps:
                raise KeyboardInterrupt
            take(device, *arguments)

        patches[name] = step
    return mock.patch.multiple(EmulatedDevice, **patches)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_ctrl_c_at_any_step_leaves_whole_rounds(loss, monkeypatch):
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(scratch_budget_bytes=200))  # room for two rounds

    def fit(backend, n_rounds):
        model = GradientBoostingRegressor(n_estimators=n_rounds, max_depth=1, loss=loss, backend=backend)
        return model.fit(X[:60], SIGNAL[:60])

    expected, found = {n_rounds: fit("numpy", n_rounds)._model.ensemble for n_rounds in range(1, 5)}, set()
    for n_steps in itertools.count(0, 5):
        try:
            with emulated_gpu(), interrupted_at(n_steps):
                fit("cuda", 4)
            break
        except KeyboardInterrupt as interrupt:
            if finished := getattr(interrupt, "finished_rounds", None):
                np.testing.assert_equal(finished.ensemble.arrays, expected[len(finished.ensemble)].arrays)
                found.add(len(finished.ensemble))
    assert found >= {1, 2, 3}


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    "model",
    [DecisionTreeClassifier(), DecisionTreeRegressor(), RandomForestClassifier(n_estimators=2)],
    ids=["classes", "quantity", "forest"],
)
def test_a_leaf_budget_of_more_splits_than_a_block_has_threads(model):
    table, signal = noisy_table(2500, 3)
    assert_equals_numpy(model.set_params(max_leaf_nodes=400, random_state=0), table, signal.round() % 3)


def one_hot(n_rows, *n_levels):
    rng = np.random.default_rng(0)
    return np.hstack([np.eye(count, dtype=np.uint8)[rng.integers(0, count, n_rows)] for count in n_levels])


def row_bytes_in_growth(model, table, y):
    with mock.patch.object(CudaBackend, "booster", autospec=True, side_effect=CudaBackend.booster) as booster:
        assert_equals_numpy(model, table, y)
    return booster.call_args.args[0]._binned.row_bytes


@pytest.mark.usefixtures("cuda")
def test_a_dense_one_hot_table_shares_bytes_within_each_window():
    table = np.column_stack([one_hot(400, 5, 1100), X[:400]])
    model = GradientBoostingRegressor(n_estimators=2, max_depth=2, min_samples_leaf=1)
    assert row_bytes_in_growth(model, table, SIGNAL[:400] + 30 * table[:, 1050:1100].sum(axis=1)) <= 12


@pytest.mark.usefixtures("cuda")
def test_features_that_meet_in_a_single_unsampled_row_share_no_byte():
    table = one_hot(3000, 16)
    table[1, :2] = 1
    y = table @ np.arange(16.0) ** 2
    assert row_bytes_in_growth(GradientBoostingRegressor(n_estimators=1, max_depth=16), table, y) == 4


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(max_depth=2),
        RandomForestClassifier(n_estimators=2, max_depth=2, max_features=0.5, random_state=0),
        GradientBoostingClassifier(
            n_estimators=2, max_depth=2, min_samples_leaf=1, early_stopping=True, random_state=0
        ),
    ],
    ids=["tree", "forest", "boosting"],
)
@pytest.mark.filterwarnings("ignore:No round raised")
def test_a_sparse_table_is_never_dense_and_takes_its_shared_bytes(model):
    matrix = scipy.sparse.csr_array(one_hot(10_000, 300, 300).astype(np.float32))
    y = matrix[:, :5].sum(axis=1) > 0
    reference = model.set_params(backend="numpy").fit(matrix, y)
    expected = reference.fingerprint(), reference.predict_proba(matrix)

    def read_a_sample(table, span, read=Table.read):
        assert table.n_rows * table.n_features <= digest.MAX_CELLS
        return read(table, span)

    with emulated_gpu() as devices, mock.patch.object(Table, "read", read_a_sample):
        model.set_params(backend="cuda").fit(matrix, y)
        np.testing.assert_equal((model.fingerprint(), model.predict_proba(matrix)), expected)
    assert max(device.peak_bytes for device in devices) < matrix.shape[0] * matrix.shape[1] / 4


def test_a_column_of_a_short_table_costs_what_its_bins_need():
    table = np.random.default_rng(0).integers(0, 3, (20, 500), np.int8)
    with emulated_gpu() as devices:
        DecisionTreeClassifier(max_depth=1, backend="cuda").fit(table, table[:, 0] > 0)
    # 255 edges alone would take 2,040 bytes.
    assert devices[0].peak_bytes < 1000 * table.shape[1]
    assert devices[0].bytes_down < 50 * table.shape[1]


def test_a_deep_trees_histograms_do_not_take_the_memory_that_sharing_saves(monkeypatch):
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(scratch_budget_bytes=1 << 18))
    matrix = scipy.sparse.csr_array(one_hot(10_000, 300, 300))
    with emulated_gpu() as devices:
        DecisionTreeClassifier(backend="cuda").fit(matrix, matrix[:, :3].sum(axis=1) > 0)
    assert devices[0].peak_bytes < matrix.shape[0] * matrix.shape[1] / 4
