"""When the CUDA back end is chosen, and how it treats the device."""

import itertools
import re
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import gputree
from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
)
from gputree.backends.cuda import opening as seam
from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import GpuMemoryError
from gputree.data.table import Table
from tests.emulator import EmulatedArray, EmulatedDevice, to_device
from tests.support import ON_REAL_GPU, emulated_gpu, noisy_table
from tests.test_cpu_backend import run_python

X, SIGNAL = noisy_table(4000, 4)


def without_gpu():
    return mock.patch.object(seam, "why_unusable", lambda near=None: "the driver is too old.")


def test_cuda_never_falls_back():
    with without_gpu(), pytest.raises(RuntimeError, match="not usable: the driver is too old"):
        DecisionTreeRegressor(backend="cuda").fit(X, SIGNAL)


@pytest.mark.usefixtures("cuda")
def test_auto_takes_a_usable_gpu_for_a_large_table(monkeypatch):
    model = DecisionTreeRegressor(max_depth=1)
    monkeypatch.setattr("gputree.backends.selection.MIN_CELLS_FOR_GPU", X.size)
    assert model.fit(X, SIGNAL).backend_ == "cuda"
    assert model.fit(X[1:], SIGNAL[1:]).backend_ == "cpu"
    with without_gpu(), pytest.warns(UserWarning, match="on the CPU, because .* the driver is too old"):
        assert model.fit(X, SIGNAL).backend_ == "cpu"


@pytest.mark.usefixtures("cuda")
def test_a_model_from_a_gpu_opens_and_predicts_without_one(tmp_path):
    model = DecisionTreeRegressor(max_depth=4, backend="cuda").fit(X, SIGNAL)
    model.save(tmp_path / "model.gtree")
    expected = model.predict(X)
    with without_gpu(), mock.patch.object(seam, "open_device", side_effect=AssertionError):
        loaded = gputree.load(tmp_path / "model.gtree")
        with pytest.warns(UserWarning, match="runs on the CPU"):
            assert (loaded.backend_, loaded.predict(X).tolist()) == ("cuda", expected.tolist())


def test_the_raw_table_need_not_fit_on_the_card():
    wide = np.tile(X, (6, 20))
    small = tuning.Tuning(upload_chunk_bytes=1 << 18, sort_group_bytes=1 << 20)
    with emulated_gpu(memory_bytes=wide.nbytes // 3), mock.patch.object(tuning, "TUNING", small):
        models = [
            DecisionTreeClassifier(max_depth=3, backend=name).fit(wide, np.tile(SIGNAL > 0, 6))
            for name in ("cuda", "cpu")
        ]
    assert models[0].fingerprint() == models[1].fingerprint()


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_device_memory_is_released_while_a_traceback_still_holds_the_fit(error):
    opened, used = [], []
    open_device = seam.open_device

    def used_bytes():
        if ON_REAL_GPU:
            return pytest.importorskip("cupy").get_default_memory_pool().used_bytes()
        return sum(device.used_bytes() for device in opened)

    def fail(*arguments):
        used.append(used_bytes())
        raise error

    before = used_bytes()
    with (
        mock.patch.object(
            seam, "open_device", lambda *place: opened.append(open_device(*place)) or opened[0]
        ),
        mock.patch("gputree.backends.cuda.stages.Stages.move", fail),
        pytest.raises(error) as caught,
    ):
        DecisionTreeRegressor(backend="cuda").fit(X, SIGNAL)
    assert caught.tb is not None
    assert used[0] > before + X.size
    assert used_bytes() <= before


def test_a_job_too_big_for_the_card_is_refused_or_moves_to_the_cpu(monkeypatch):
    monkeypatch.setattr("gputree.backends.selection.MIN_CELLS_FOR_GPU", 1)
    with emulated_gpu(memory_bytes=X.size) as devices:
        with pytest.raises(MemoryError, match=r"GB of GPU memory, and .* free\. Use backend='cpu'"):
            DecisionTreeRegressor(backend="cuda").fit(X, SIGNAL)
        with pytest.warns(UserWarning, match="runs on the CPU instead"):
            assert DecisionTreeRegressor(max_depth=2).fit(X, SIGNAL).backend_ == "cpu"
    assert not any(device.launches for device in devices)


def running_out_at(allocation):
    """The card fills up, as when another process takes its memory."""
    allocate, count = EmulatedDevice._allocate, itertools.count()

    def limited(device, n_bytes):
        if next(count) >= allocation:
            raise GpuMemoryError("The emulated GPU is out of memory.")
        return allocate(device, n_bytes)

    return mock.patch.object(EmulatedDevice, "_allocate", limited)


@pytest.mark.parametrize("estimator", [RandomForestRegressor, GradientBoostingRegressor])
def test_auto_starts_again_on_the_cpu_wherever_the_card_runs_out(estimator):
    def fit(backend, table, y):
        seed = np.random.RandomState(0)
        return estimator(n_estimators=2, max_depth=2, max_features=2, random_state=seed, backend=backend).fit(
            table, y
        )

    table, y = to_device(X[:200]), to_device(SIGNAL[:200])
    with emulated_gpu() as devices:
        expected = fit("auto", table, y).fingerprint()
        for allocation in [*range(0, devices[0].n_allocations, 7), devices[0].n_allocations - 1]:
            with (
                running_out_at(allocation),
                pytest.warns(UserWarning, match="memory. It runs on the CPU instead"),
            ):
                model = fit("auto", table, y)
            assert (model.backend_, model.fingerprint()) == ("cpu", expected)
        with running_out_at(30), pytest.raises(MemoryError, match=r"out of memory\. Use backend='cpu'"):
            fit("cuda", table, y)
    assert not any(device.used_bytes() for device in devices)


@pytest.mark.parametrize(
    "model", [DecisionTreeRegressor(max_depth=3), RandomForestRegressor(n_estimators=2, max_depth=3)]
)
def test_auto_predicts_on_the_cpu_if_the_card_is_full(model):
    expected = model.set_params(backend="auto").fit(X, SIGNAL).predict(X)
    with emulated_gpu(memory_bytes=100):
        with pytest.warns(UserWarning, match="runs on the CPU instead"):
            assert np.array_equal(model.predict(to_device(X)), expected)
        with pytest.raises(MemoryError, match="Predict fewer rows at a time"):
            model.set_params(backend="cuda").predict(to_device(X))


def test_the_estimate_includes_the_buffers():
    """The bytes and the row lists would fit, but not the chunk that goes up."""
    with emulated_gpu(memory_bytes=X.nbytes) as devices, pytest.raises(MemoryError, match="needs at least"):
        DecisionTreeClassifier(backend="cuda").fit(X, SIGNAL > 0)
    assert not devices[0].n_allocations


@pytest.mark.parametrize("place", [np.asarray, to_device])
def test_a_repeated_fit_allocates_once_and_pins_nothing(place):
    model, table, y = (
        RandomForestRegressor(n_estimators=3, random_state=0, backend="cuda"),
        X[:500],
        SIGNAL[:500],
    )
    with emulated_gpu(separate_parts=False) as devices:
        fingerprints = {model.fit(place(table), place(y)).fingerprint() for _ in range(3)}
    assert [(device.n_allocations, device.n_pinned, device.used_bytes()) for device in devices[1:]] == [
        (1, 0, 0)
    ] * 2
    assert fingerprints == {model.set_params(backend="numpy").fit(table, y).fingerprint()}


def test_host_labels_and_weights_go_up_once_for_all_batches():
    def bytes_up(n_trees):
        one_at_a_time = tuning.Tuning(batch_budget_bytes=0)
        with emulated_gpu() as devices, mock.patch.object(tuning, "TUNING", one_at_a_time):
            RandomForestRegressor(n_estimators=n_trees, max_depth=1, backend="cuda").fit(
                X, SIGNAL, np.abs(SIGNAL)
            )
        return devices[0].bytes_up

    assert 0 < bytes_up(4) - bytes_up(1) < len(X)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.usefixtures("cuda")
def test_cuda_takes_a_host_table_in_chunks_that_several_threads_fill(order, monkeypatch):
    monkeypatch.setattr(tuning, "TUNING", tuning.Tuning(upload_chunk_bytes=4000, pinned_bytes=24_000))
    table, readers, read = np.array(X[:3999], order=order), set(), Table.read

    def noted(*arguments):
        readers.add(threading.current_thread())
        return read(*arguments)

    reference = DecisionTreeRegressor(max_depth=4, backend="numpy").fit(table, SIGNAL[:3999])
    expected = reference.predict(table)
    monkeypatch.setattr(Table, "read", noted)
    model = DecisionTreeRegressor(max_depth=4, backend="cuda", n_jobs=3).fit(table, SIGNAL[:3999])
    assert model.fingerprint() == reference.fingerprint()
    assert np.array_equal(model.predict(table), expected)
    assert readers
    assert threading.current_thread() not in readers


class StillBeingWritten(EmulatedArray):
    """Like a PyTorch tensor: only DLPack makes a reader wait for the stream that writes it."""

    def __init__(self, final):
        super().__init__(np.zeros_like(final))
        self._final = final

    def __dlpack__(self, stream):
        assert stream == 1
        self._contents[...] = self._final


@pytest.mark.parametrize("backend_name", ["cuda", "cpu"])
def test_an_array_is_read_only_once_its_own_stream_has_written_it(backend_name):
    model = DecisionTreeRegressor(max_depth=3, backend=backend_name)
    with emulated_gpu():
        expected = model.fit(X, SIGNAL, np.abs(SIGNAL)).fingerprint()
        assert model.fit(*map(StillBeingWritten, (X, SIGNAL, np.abs(SIGNAL)))).fingerprint() == expected
        assert np.array_equal(model.predict(StillBeingWritten(X)).get(), model.predict(X))


@pytest.mark.parametrize(("stream", "n_waits"), [(None, 0), (1, 0), (12345, 1)])
def test_without_dlpack_the_stream_that_an_array_names_is_awaited(stream, n_waits):
    array = to_device(X)
    named = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | {"stream": stream})
    (device := EmulatedDevice()).adopt(named)
    assert device.n_waits == n_waits


def test_bfloat16_is_refused_by_name():
    class Tensor(EmulatedArray):
        dtype = "torch.bfloat16"

    model = DecisionTreeRegressor(max_depth=1)
    with emulated_gpu():
        for given in (
            (Tensor(X), SIGNAL),
            (X, Tensor(SIGNAL)),
            (to_device(X), to_device(SIGNAL), Tensor(SIGNAL)),
        ):
            with pytest.raises(ValueError, match=r"bfloat16 .* float32"):
                model.fit(*given)


def test_a_categorical_cudf_target_is_read_through_pandas():
    labels = pd.Series(np.where(SIGNAL > 0, "up", "down"), dtype="category")

    class Series:
        __module__ = "cudf.core.series"

        @property
        def __cuda_array_interface__(self):
            raise TypeError("A categorical column has no array interface.")

        def to_pandas(self):
            return labels

    model = DecisionTreeClassifier(max_depth=2)
    with emulated_gpu():
        assert model.fit(to_device(X), Series()).fingerprint() == model.fit(X, labels).fingerprint()


def test_a_cupy_that_cannot_make_its_cache_folder_leaves_a_default_fit_to_the_cpu(tmp_path):
    (tmp_path / "cupy.py").write_text("raise PermissionError(13, 'Permission denied', '/home/nobody/.cupy')")
    code = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import gputree, gputree.backends.selection as selection
        selection.MIN_CELLS_FOR_GPU = 1
        print(gputree.DecisionTreeClassifier().fit([[0], [1]], [0, 1]).backend_)
    """
    run = run_python(code)
    assert run.stdout == "numpy\n"
    assert re.search(r"runs on the CPU.*Permission denied.*CUPY_CACHE_DIR", run.stderr)
