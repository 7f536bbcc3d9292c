"""Whole fits through CuPy give NumPy's model."""

import sys
from functools import cache
from types import SimpleNamespace
from unittest import mock

import cupy
import numpy as np
import pytest

from gputree import GradientBoostingRegressor, shap_values
from gputree.backends.cuda import cupy_device, opening, tuning
from gputree.backends.cuda.cupy_device import CupyDevice
from gputree.backends.numpy.backend import NumpyBackend
from tests.support import noisy_table
from tests.with_cupy.machine import Refusal

X, Y = noisy_table(300, 4)


def booster(backend="cuda", **parameters):
    settings = {"n_estimators": 4, "max_depth": 2, "subsample": 0.8, "random_state": 0} | parameters
    return GradientBoostingRegressor(backend=backend, **settings)


def assert_equals_numpy(model, X=X, y=Y, **given):
    reference = booster(**model.get_params() | {"backend": "numpy"}).fit(X, y, **given)
    assert model.fingerprint() == reference.fingerprint()
    np.testing.assert_equal(*(getattr(own, "validation_score_", None) for own in (model, reference)))


@pytest.fixture(autouse=True)
def numpy_as_the_cpu(monkeypatch):
    """The CPU's own kernels would take long to compile."""
    module = SimpleNamespace(CpuBackend=lambda n_threads: NumpyBackend())
    monkeypatch.setitem(sys.modules, "gputree.backends.cpu.backend", module)


def forget_kernels(monkeypatch):
    for name in ("_check_compiler", "_module", "_function"):
        monkeypatch.setattr(cupy_device, name, cache(getattr(cupy_device, name).__wrapped__))


def on_card(card, array):
    with cupy.cuda.Device(card):
        return cupy.asarray(array)


@pytest.mark.parametrize("stream", [cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)])
def test_rounds_are_replayed_as_a_graph_on_the_users_stream(machine, stream):
    with stream:
        model = booster().fit(cupy.asarray(X), cupy.asarray(Y), X_val=X[:50], y_val=Y[:50])
    assert_equals_numpy(model, X_val=X[:50], y_val=Y[:50])
    assert (machine.calls["cudaStreamBeginCapture"], machine.calls["cudaGraphLaunch"]) == (1, 3)


@pytest.mark.parametrize(
    "failure",
    [
        ("refused_calls", ["cudaStreamBeginCapture"]),
        ("most_captured", 5),
        ("refused_calls", ["cudaGraphInstantiate", "cudaGraphInstantiateWithFlags"]),
    ],
    ids=["at its start", "half-way", "at its end"],
)
def test_a_fit_whose_capture_fails_goes_on(machine, monkeypatch, failure):
    monkeypatch.setattr(machine, *failure)
    assert_equals_numpy(booster().fit(X, Y))
    assert (machine.calls["cudaStreamBeginCapture"], machine.calls["cudaGraphLaunch"]) == (1, 0)


@pytest.mark.parametrize("can_pin", [False, True])
def test_a_host_table_goes_up_in_chunks(machine, monkeypatch, can_pin):
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(upload_chunk_bytes=512))
    monkeypatch.setattr(machine, "can_pin", can_pin)
    monkeypatch.setattr(CupyDevice, "idle_pinned", [])
    monkeypatch.setattr(cupy.cuda, "alloc_pinned_memory", cupy.cuda.PinnedMemoryPool().malloc)
    assert_equals_numpy(booster(n_jobs=1).fit(X, Y))
    assert machine.calls["cudaHostAlloc"]


def test_a_prediction_is_complete_for_every_stream():
    model = booster("numpy").fit(X, Y)
    predicted = model.predict(cupy.asarray(X)[::-1])
    with cupy.cuda.Stream(non_blocking=True):
        np.testing.assert_array_equal(predicted.get(), model.predict(X[::-1]))


def test_a_model_stays_on_each_card_that_uses_it_and_leaves_with_it():
    model, pool = booster("numpy").fit(X, Y), cupy.cuda.get_allocator().__self__
    expected = model.predict(X)
    for card in (0, 1, 0):
        np.testing.assert_array_equal(model.predict(on_card(card, X)).get(), expected)
    assert pool.used_bytes() > 0
    del model
    assert pool.used_bytes() == 0


def test_shap_values_add_up_to_the_prediction(machine):
    model = booster("numpy").fit(X, Y)
    values, base_values = shap_values(model, cupy.asarray(X[:40]))
    np.testing.assert_allclose(values.sum(axis=1) + base_values, model.predict(X[:40]))
    assert machine.calls["cuLaunchKernel"]


def test_a_fit_runs_on_the_tables_card_and_copies_what_lies_on_another():
    given = {"offset": Y / 3, "X_val": X[:50], "y_val": Y[:50], "offset_val": Y[:50] / 2}
    elsewhere = {name: on_card(0, array) for name, array in given.items()}
    assert_equals_numpy(booster().fit(on_card(1, X), on_card(0, Y), **elsewhere), **given)


def test_a_users_loss_may_answer_on_another_card():
    def squared(y, scores):
        return scores - y, np.ones(len(y))

    def elsewhere(y, scores):
        return tuple(on_card(1, part) for part in squared(y.get(), scores.get()))

    model = booster(loss=elsewhere).fit(cupy.asarray(X), cupy.asarray(Y))
    assert model.fingerprint() == booster("numpy", loss=squared).fit(X, Y).fingerprint()


def test_a_view_on_a_full_card_goes_to_the_cpu(machine, monkeypatch):
    data = cupy.asarray(np.column_stack([X, Y]))
    monkeypatch.setattr(machine, "memory_bytes", machine.used_bytes())
    with pytest.warns(UserWarning, match="runs on the CPU instead"):
        model = booster("auto").fit(data[:, :-1], data[:, -1])
    assert_equals_numpy(model)


@pytest.mark.parametrize("call", ["cuModuleLoadData", "cuLaunchKernel", "cudaGraphLaunch"])
def test_a_fit_goes_to_the_cpu_if_cuda_itself_finds_no_room(machine, monkeypatch, call):
    if call == "cuModuleLoadData":
        forget_kernels(monkeypatch)
    monkeypatch.setattr(machine, "refused_calls", [call])
    monkeypatch.setattr(machine, "refusal", Refusal.OUT_OF_MEMORY)
    with pytest.warns(UserWarning, match="out of memory.*runs on the CPU instead"):
        model = booster("auto").fit(cupy.asarray(X), Y)
    assert_equals_numpy(model)


def test_a_device_array_is_read_without_a_compiler(monkeypatch):
    forget_kernels(monkeypatch)
    monkeypatch.setattr(cupy, "RawModule", mock.Mock(side_effect=RuntimeError("no headers")))
    table = cupy.asarray(X)
    assert "no headers" in opening.why_unusable()
    assert_equals_numpy(booster("cpu").fit(table, Y))
    with pytest.warns(UserWarning, match="no headers. It runs on the CPU instead"):
        model = booster("auto").fit(table, Y)
    with pytest.warns(UserWarning, match="no headers"):
        np.testing.assert_array_equal(model.predict(table), booster("numpy").fit(X, Y).predict(X))
    with pytest.raises(RuntimeError, match=r"not usable: .*no headers"):
        booster("cuda").fit(table, Y)


def test_a_repeated_fit_does_not_grow_the_pool_and_hands_everything_back(machine):
    pool, pool_bytes = cupy.cuda.get_allocator().__self__, []
    for _ in range(3):
        machine.calls.clear()
        booster(max_depth=3).fit(X, Y)
        assert pool.used_bytes() == 0
        pool_bytes.append(pool.total_bytes())
    assert pool_bytes[0] >= pool_bytes[1] == pool_bytes[2] > 0
    assert not machine.calls["cudaMalloc"] + machine.calls["cudaFree"]
