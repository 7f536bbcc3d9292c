"""How the kernels of a level share out their work, counted on the emulator. Each fit also equals NumPy's."""

from unittest import mock

import numpy as np
import pytest

from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
)
from gputree.backends.cuda import tuning
from gputree.backends.cuda.tiling import shared_bytes, tiles_of
from gputree.core.targets import derived_targets
from tests.emulator import EmulatedDevice
from tests.emulator.work import work_of
from tests.support import emulated_gpu, noisy_table

H100_MULTIPROCESSORS = 132
H100_SHARED_BYTES = 227 << 10


def launches_of(kernel, model, X, y, multiprocessors=EmulatedDevice.multiprocessors, **options):
    expected = model.set_params(backend="numpy", random_state=0).fit(X, y).fingerprint()
    with (
        emulated_gpu(**options),
        mock.patch.object(EmulatedDevice, "multiprocessors", multiprocessors),
        work_of(kernel, in_detail=kernel != "search_nodes") as launches,
    ):
        assert model.set_params(backend="cuda").fit(X, y).fingerprint() == expected
    assert launches
    return launches


def busiest_block(model, X, y):
    launches = launches_of("search_nodes", model, X, y, H100_MULTIPROCESSORS)
    return max(launch.busiest_block for launch in launches)


def bank_conflicts(model, X, y, max_shared_bytes):
    launches = launches_of("count_rows", model, X, y, max_shared_bytes=max_shared_bytes)
    return sum(launch.bank_conflicts for launch in launches)


@pytest.mark.parametrize("n_rows", [12, 60], ids=["a warp's node", "a block's node"])
def test_the_features_of_a_small_node_are_spread_over_blocks(n_rows):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 8, (n_rows, 2000), np.uint8), np.arange(n_rows) % 2
    narrow, wide = (busiest_block(DecisionTreeClassifier(max_depth=1), X[:, :n], y) for n in (250, 2000))
    assert wide <= 2 * narrow


@pytest.mark.parametrize("max_features", [None, 0.5])
@pytest.mark.parametrize("criterion", ["gini", "gain_ratio"])
def test_slices_of_features_choose_as_one_search_does(criterion, max_features):
    rng = np.random.default_rng(1)
    X = rng.integers(0, 4, (150, 50)) * (rng.random(50) < 0.8)  # some are constant
    X = np.hstack([X, X[:, ::-2]])  # and some tie across slices
    model = DecisionTreeClassifier(criterion=criterion, max_features=max_features, max_depth=5)
    launches_of("search_nodes", model, X, (X[:, 3:60:7].sum(axis=1) + rng.integers(0, 2, 150)) % 3, 4)


def test_no_block_counts_a_large_node_whose_first_draws_are_constant():
    def busiest(n_rows):
        X = np.zeros((n_rows, 25), np.uint8)
        X[:, 0] = np.arange(n_rows) % 4
        return busiest_block(RandomForestClassifier(n_estimators=2, max_depth=2), X, X[:, 0] % 3 > 0)

    assert busiest(48_000) < 1.5 * busiest(12_000)


@pytest.mark.parametrize(
    ("model", "n_values"),
    [
        (DecisionTreeRegressor(), 100),
        (DecisionTreeClassifier(), 2),
        (DecisionTreeClassifier(), 12),
        (DecisionTreeClassifier(multiway=True), 2),
    ],
    ids=["quantity", "2 classes", "12 classes", "multiway"],
)
def test_categories_are_scanned_once(model, n_values):
    def accesses(n_levels):
        X = (np.arange(3000) % n_levels)[:, None]
        model.set_params(max_depth=1, categorical_features=[0])
        [root] = launches_of("search_nodes", model, X, np.random.default_rng(0).integers(0, n_values, 3000))
        return root.accesses

    assert accesses(255) <= 5 * accesses(64)


def test_categories_of_more_classes_than_a_scan_has_room_for():
    X, y = (np.arange(600) % 23)[:, None], np.arange(600) % 260
    launches_of("search_nodes", DecisionTreeClassifier(max_depth=2, categorical_features=[0]), X, y)


def test_a_round_of_depth_6_is_one_call_of_at_most_36_kernels_and_memsets(monkeypatch):
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(medium_rows=50))  # so that every level counts
    X, signal = noisy_table(400, 3)
    with emulated_gpu() as devices:
        for n_rounds in (2, 3):
            GradientBoostingClassifier(n_estimators=n_rounds, max_depth=6, backend="cuda").fit(X, signal > 0)
    shorter, longer = devices
    one_round = longer.launches - shorter.launches
    assert one_round["count_rows"] == one_round["search_nodes"] == one_round["branch_out"] == 6
    assert one_round.total() <= 36
    assert longer.n_calls == shorter.n_calls + 1


def test_moving_the_rows_of_a_deep_tree_gathers_few_sectors(monkeypatch):
    X = np.random.default_rng(0).integers(0, 2, (8000, 28), np.uint8)
    y = X[:, :8] @ 2.0 ** np.arange(8)  # so that every split halves its node

    def sectors_per_row(**sizes):
        monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(least_copied_bytes=0, **sizes))
        model = GradientBoostingRegressor(n_estimators=1, max_depth=8, l2_regularization=0)
        launches = launches_of("move_rows", model, X, y)
        assert model.estimators_[0, 0].get_n_leaves() == 256
        return sum(launch.sectors for launch in launches) / len(X)

    assert sectors_per_row() <= 2.5
    assert sectors_per_row(column_budget_bytes=0) == 7


def test_28_features_of_boosting_are_one_tile_on_an_h100():
    channels, sizes = derived_targets(True).channels, tuning.Tuning()
    [tile] = tiles_of(np.arange(29) * 256, channels, sizes.tile_bytes, sizes.max_tile_words)
    assert tile.plane_words == 256 * tuning.WARP_LANES
    assert shared_bytes(tile.plane_words, channels) <= H100_SHARED_BYTES


@pytest.mark.parametrize(
    "model",
    [GradientBoostingClassifier(n_estimators=1, max_depth=2), DecisionTreeClassifier(max_depth=2)],
    ids=["wide sums", "counts"],
)
def test_tiles_of_32_columns_and_more_have_no_bank_conflicts(model):
    X, signal = noisy_table(5000, 32)
    X = np.hstack([X, X > 0.3, X < -0.5])
    assert bank_conflicts(model, X, signal > 0, H100_SHARED_BYTES) == 0


def test_28_features_have_bank_conflicts_only_where_shared_memory_is_too_small_for_them():
    model = GradientBoostingRegressor(n_estimators=1, max_depth=1)
    X, signal = noisy_table(2500, 28)
    assert bank_conflicts(model, X, signal, H100_SHARED_BYTES) == 0
    assert bank_conflicts(model, X, signal, 64 << 10) > len(X)
