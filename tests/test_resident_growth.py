"""Resident growth gives the trees of stepwise growth, and asks little of the host."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from benchmarks.device_traffic import traffic_of
from benchmarks.tables import covertype, flights
from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import GpuMemoryError
from gputree.backends.cuda.resident import ResidentGrower
from gputree.growth.stepwise import StepwiseEngine
from tests.support import column, emulated_gpu, gpu, noisy_table, real_table


def never_stepwise():
    return mock.patch.object(StepwiseEngine, "__init__", side_effect=AssertionError)


def assert_resident_equals_numpy(model, X, y):
    expected = model.set_params(backend="numpy").fit(X, y).fingerprint()
    for backend in ("cpu", "cuda"):
        with gpu(), never_stepwise():
            assert model.set_params(backend=backend).fit(X, y).fingerprint() == expected, backend


@pytest.mark.parametrize(
    ("model", "is_two_way"),
    [
        (DecisionTreeClassifier(max_leaf_nodes=5), True),
        (DecisionTreeClassifier(max_depth=2, multiway=True, categorical_features=[1]), False),
        (RandomForestClassifier(n_estimators=2, max_leaf_nodes=5), True),
        (GradientBoostingClassifier(n_estimators=2, max_leaf_nodes=5, early_stopping=True), True),
    ],
)
@pytest.mark.filterwarnings("ignore:No round raised")
def test_the_log_names_the_engine_that_grows(backend, model, is_two_way, caplog):
    X, signal = noisy_table(300, 3)
    is_resident = is_two_way and backend != "numpy"
    with caplog.at_level("INFO", "gputree"), never_stepwise() if is_resident else nullcontext():
        model.set_params(backend=backend).fit(X, signal > 0)
    assert [record.getMessage() for record in caplog.records if record.levelname == "INFO"] == [
        f"Growing on the {backend} back end, with the {'resident' if is_resident else 'stepwise'} engine."
    ]


BITS = np.repeat(np.arange(32)[:, None] >> np.arange(5) & 1, 3, axis=0)
TIED_TARGETS = {
    "each level ties": BITS @ [16.0, 8, 4, 2, 1],
    "children gain more than their parents": (BITS[:, 0] ^ BITS[:, 1]) * 4.0 + (BITS[:, 2] ^ BITS[:, 3]),
    "subtrees gain alike": BITS[:, 0] * 9.0 + BITS[:, 1] * (1 + 2 * BITS[:, 2]) + BITS[:, 3] * BITS[:, 4],
}


@pytest.mark.parametrize("max_leaf_nodes", [2, 3, 5, 6, 7, 11, 20])
@pytest.mark.parametrize("name", TIED_TARGETS)
def test_a_leaf_budget_that_ends_among_equal_gains(name, max_leaf_nodes):
    y, limit = TIED_TARGETS[name], {"max_leaf_nodes": max_leaf_nodes}
    for model in (
        DecisionTreeRegressor(**limit),
        DecisionTreeClassifier(**limit),
        RandomForestRegressor(n_estimators=3, bootstrap=False, max_features=3, random_state=0, **limit),
        GradientBoostingRegressor(n_estimators=2, min_samples_leaf=1, l2_regularization=0, **limit),
    ):
        assert_resident_equals_numpy(model, BITS, y)


def adult(n_rows):
    table = pd.read_parquet(real_table("adult"))[:n_rows]
    return table, table.pop("income")


@pytest.mark.parametrize(
    ("model", "name", "read"),
    [
        (DecisionTreeClassifier(), "covertype", covertype),
        (RandomForestClassifier(n_estimators=3, random_state=0), "covertype", covertype),
        (
            GradientBoostingClassifier(
                n_estimators=2, max_leaf_nodes=255, early_stopping=True, random_state=0
            ),
            "covertype",
            covertype,
        ),
        (DecisionTreeRegressor(max_depth=10), "flights", flights),
        (GradientBoostingClassifier(n_estimators=8), "adult", adult),
    ],
    ids=["Covertype tree", "Covertype forest", "Covertype booster", "flights", "Adult"],
)
def test_cuda_on_a_part_of_a_real_table(model, name, read):
    real_table(name)
    assert_resident_equals_numpy(model, *read(3000))


@pytest.mark.parametrize("max_depth", [None, 140, 10**12])
def test_cuda_follows_a_chain_of_many_levels(max_depth):
    model = DecisionTreeClassifier(max_depth=max_depth)
    assert_resident_equals_numpy(model, column(np.arange(200)), np.arange(200) % 2)
    assert model.get_depth() == min(max_depth or 199, 199)


def test_cuda_numbers_a_level_that_many_blocks_share(monkeypatch):
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(blocks_per_multiprocessor=1))
    X, y = noisy_table(12, 3)
    assert_resident_equals_numpy(RandomForestRegressor(n_estimators=600, random_state=0), X, y)


def test_cuda_does_not_split_a_large_node_whose_targets_are_equal():
    X, signal = noisy_table(9000, 3, missing=0)
    y = np.where(X[:, 0] > 0, 0.1, signal)
    y[np.argmax(X[:, 0] > 0)] = 0.1 + 2**-50  # only one slice of the rows shows that this node is mixed
    for target in (y, np.where(X[:, 0] > 0, 0.1, signal)):
        assert_resident_equals_numpy(DecisionTreeRegressor(max_depth=3), X, target)


def test_a_batch_of_trees_that_outgrows_the_card_is_halved():
    (X, y), sizes, grow = noisy_table(200, 3), [], ResidentGrower.grow

    def within_limit(grower, on_level):
        sizes.append(grower.n_trees)
        grow(grower, on_level)
        if grower.n_trees > 2:
            raise GpuMemoryError("Out of memory.")

    with mock.patch.object(ResidentGrower, "grow", within_limit):
        assert_resident_equals_numpy(RandomForestRegressor(n_estimators=9, random_state=0), X, y)
    assert sizes == [9, 4, 2, 2, 2, 2, 1]


@pytest.mark.usefixtures("cuda")
def test_cuda_reports_an_overflow_in_rounds_that_were_queued_past_it():
    X, y = noisy_table(200, 2)
    with pytest.raises(ValueError, match="overflowed"):
        GradientBoostingRegressor(n_estimators=40, learning_rate=1e200, max_depth=2, backend="cuda").fit(X, y)


def traffic(model, n_rows, y_of=lambda signal: signal > 0, weights=False):
    X, signal = noisy_table(n_rows, 3)
    with emulated_gpu():  # skips the test if there is no emulator
        return traffic_of(model, X, y_of(signal), np.abs(signal).round(1) if weights else None)


@pytest.mark.parametrize(
    ("model", "y_of"),
    [
        (DecisionTreeClassifier(max_depth=4), lambda signal: signal > 0),
        (DecisionTreeClassifier(max_depth=4, criterion="entropy", class_weight="balanced"), np.sign),
        (DecisionTreeRegressor(max_depth=4), lambda signal: signal),
    ],
)
@pytest.mark.parametrize("weights", [False, True])
def test_a_tree_of_device_input_moves_no_row_and_seldom_waits(model, y_of, weights):
    counted = traffic(model, 220_000 if weights else 5000, y_of, weights)
    assert counted.waits <= 35  # each read is one, and a dozen are for the arrays of the model
    assert counted.bytes_up + counted.other_bytes_down < 2000
    assert counted.other_host_bytes < 150_000
    assert counted.allocations == 1


def test_the_hosts_work_grows_with_neither_rows_nor_nodes_nor_trees(monkeypatch):
    monkeypatch.setattr("gputree.core.hashing.MAX_SAMPLE_ROWS", 2000)  # the sort's passes follow the sample
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(medium_rows=200))

    def forest(n_trees, n_rows):
        model = RandomForestClassifier(n_estimators=n_trees, max_depth=6, max_bins=4, random_state=0)
        return traffic(model, n_rows)

    few, more_rows, more_trees = forest(2, 3000), forest(2, 12_000), forest(16, 3000)
    assert more_trees.n_nodes > 6 * few.n_nodes
    for other in (more_rows, more_trees):
        assert (other.waits, other.launches, other.other_bytes_down) == (
            few.waits,
            few.launches,
            few.other_bytes_down,
        )
        assert other.calls == pytest.approx(few.calls, rel=0.01)


def test_the_host_holds_no_second_copy_of_a_forest():
    counted = traffic(RandomForestRegressor(n_estimators=12, random_state=0), 1500, lambda signal: signal)
    assert counted.n_nodes > 20_000
    assert counted.other_host_bytes < 5 * counted.n_nodes + 100_000  # the model itself takes 28 bytes a node


def test_boosting_waits_once_in_32_rounds():
    short, long = (traffic(GradientBoostingClassifier(n_estimators=n, max_depth=2), 300) for n in (2, 70))
    assert long.waits == short.waits + 2
    assert long.bytes_up + long.other_bytes_down < 2000
