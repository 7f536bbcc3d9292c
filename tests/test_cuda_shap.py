"""SHAP values on the card have the CPU's bits, which test_shap.py checks against Shapley's definition."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings

import gputree
from gputree.backends import selection
from gputree.backends.cuda import tuning
from tests import emulator
from tests.problems import CRITERIA, ENSEMBLES, random_ensemble, random_problem, seeds
from tests.support import emulated_gpu, gpu, noisy_table, to_device

X, SIGNAL = noisy_table(300, 5)
CLASSES = np.digitize(SIGNAL, [-1, 1])


def assert_same_bits(model, rows, place=lambda rows: rows, has_pairs=False):
    explain = gputree.shap_interaction_values if has_pairs else lambda *given: gputree.shap_values(*given)[0]
    expected = explain(model.set_params(backend="cpu"), rows)
    ours = explain(model.set_params(backend="cuda"), place(rows))
    assert (ours.shape, ours.tobytes()) == (expected.shape, expected.tobytes())


@pytest.mark.filterwarnings("ignore:.*every tree's bag")
@settings(max_examples=25)
@given(seed=seeds)
def test_any_model_has_the_cpus_bits(seed):
    sizes, weights = [(60, 12), (140, 4)], ["none", "fractional", "extreme"][seed // 4 % 3]
    if seed % 4:
        problem = random_ensemble(seed, ENSEMBLES[seed % 4 - 1], bool(seed // 8 % 2), weights, sizes)
    else:
        problem = random_problem(seed, CRITERIA[seed // 8 % len(CRITERIA)], weights, sizes)
    model, rows = problem.fit(backend="cpu"), np.random.default_rng(seed).permuted(problem.X, axis=0)
    with gpu():
        assert_same_bits(model, rows[: 140 if len(getattr(model, "classes_", ())) < 9 else 9])
        assert_same_bits(model, rows[:9], has_pairs=True)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    "model",
    [
        gputree.DecisionTreeClassifier(max_depth=4, max_categories=4),
        gputree.DecisionTreeClassifier(max_depth=3, multiway=True),
        gputree.GradientBoostingClassifier(n_estimators=3, vector_leaves=True, max_categories=4),
    ],
)
def test_levels_as_statistics_and_as_branches_and_vector_leaves(model):
    towns = np.char.add("town ", (2 * SIGNAL).round().clip(-6, 6).astype(str))
    frame = pd.DataFrame({"x": X[:, 0], "town": np.where(np.isnan(X[:, 2]), None, towns), "z": X[:, 1]})
    model.set_params(backend="cpu").fit(frame, CLASSES)
    assert model._schema.has_statistics != getattr(model, "multiway", False)
    assert_same_bits(model, frame[:40])
    assert_same_bits(model, frame[:40], has_pairs=True)
    assert gputree.shap_values(model, frame[:40])[0][:, 1].any()


@pytest.mark.usefixtures("cuda")
def test_tables_of_any_layout():
    model = gputree.GradientBoostingRegressor(n_estimators=2, backend="cpu").fit(X, SIGNAL)
    assert_same_bits(model, np.asfortranarray(X, np.float32), to_device)
    assert_same_bits(model, X, to_device, has_pairs=True)
    assert_same_bits(model, X[::-2], lambda rows: to_device(X)[::-2])
    assert_same_bits(model, scipy.sparse.csr_array(X * (X > 0)))


@pytest.mark.usefixtures("cuda")
def test_a_device_array_of_a_model_with_categories_is_read_on_the_host():
    model = gputree.DecisionTreeRegressor(max_depth=3, categorical_features=[1], backend="cpu").fit(X, SIGNAL)
    assert_same_bits(model, X[:20], to_device)


def test_of_a_device_table_only_the_values_come_down():
    model = gputree.GradientBoostingClassifier(n_estimators=3, backend="auto").fit(X, SIGNAL > 0)
    with emulated_gpu() as devices:
        for _ in range(2):
            values, _ = gputree.shap_values(model, emulator.to_device(X.astype(np.float32)))
    assert [(device.n_reads, device.bytes_down) for device in devices] == [(1, values.nbytes)] * 2
    assert devices[1].bytes_up == 0


def test_a_deep_tree_takes_fewer_blocks_rather_than_more_memory(monkeypatch):
    """Its points do not fit the usual tile, and its paths do not fit shared memory."""
    monkeypatch.setattr(tuning, "SHAP_TILE_POINTS", 16)
    cells = np.tile(np.eye(40), (12, 1))
    model = gputree.DecisionTreeRegressor(backend="cpu").fit(np.eye(40), 3.0 ** np.arange(40))
    assert model.get_depth() == 39
    path_bytes = 8 * 39 * 40 * len(cells)
    with emulated_gpu(memory_bytes=path_bytes // 2):
        assert_same_bits(model, cells)
    with emulated_gpu():
        assert_same_bits(model, cells[:40], has_pairs=True)


def test_rows_and_trees_that_do_not_fit_are_taken_in_groups():
    model = gputree.RandomForestClassifier(n_estimators=60, max_depth=3, random_state=0, backend="cpu")
    model.fit(X, CLASSES)
    rows = np.tile(X, (2, 1))
    with emulated_gpu(memory_bytes=80_000) as devices:
        assert_same_bits(model, rows)
    assert devices[0].launches["add_shap_values"] >= 3 * devices[0].n_reads >= 9
    with emulated_gpu(memory_bytes=120_000) as devices:
        assert_same_bits(model, rows[:200], has_pairs=True)
    assert devices[0].launches["add_shap_values"] >= 2 * devices[0].n_reads >= 4


def test_auto_takes_the_card_for_many_rows_and_much_work(monkeypatch):
    model = gputree.DecisionTreeRegressor(max_depth=2).fit(X, SIGNAL)
    monkeypatch.setattr(selection, "MIN_SHAP_ROWS_FOR_GPU", 100)

    def uses_card(n_rows, least_visits, backend="auto"):
        monkeypatch.setattr(selection, "MIN_SHAP_VISITS_FOR_GPU", least_visits)
        with emulated_gpu() as devices:
            gputree.shap_values(model.set_params(backend=backend), X[:n_rows])
        return bool(devices)

    assert uses_card(100, 700)
    assert not any([uses_card(99, 1), uses_card(100, 701), uses_card(100, 1, "cpu")])


def test_auto_explains_on_the_cpu_if_the_card_is_full():
    model = gputree.DecisionTreeRegressor(max_depth=2).fit(X, SIGNAL)
    expected, table = gputree.shap_values(model, X)[0], emulator.to_device(X)
    with emulated_gpu(memory_bytes=100):
        with pytest.warns(UserWarning, match="runs on the CPU instead"):
            assert np.array_equal(gputree.shap_values(model, table)[0], expected)
        with pytest.raises(MemoryError, match="Explain a host array"):
            gputree.shap_values(model.set_params(backend="cuda"), table)
