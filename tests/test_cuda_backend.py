"""When the CUDA back end is chosen, and how it treats the device."""

from unittest import mock

import numpy as np
import pytest

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.backends.cuda import opening as seam
from gputree.backends.cuda import tuning
from tests.support import ON_REAL_GPU, emulated_gpu, noisy_table

X, SIGNAL = noisy_table(4000, 4)


def without_gpu():
    return mock.patch.object(seam, "why_unusable", lambda: "the driver is too old.")


def test_cuda_never_falls_back():
    with without_gpu(), pytest.raises(RuntimeError, match="not usable: the driver is too old"):
        DecisionTreeRegressor(backend="cuda").fit(X, SIGNAL)


@pytest.mark.usefixtures("cuda")
def test_auto_takes_a_usable_gpu_for_a_large_table(monkeypatch):
    model = DecisionTreeRegressor(max_depth=1)
    monkeypatch.setattr("gputree.backends.selection.MIN_CELLS_FOR_GPU", X.size)
    assert model.fit(X, SIGNAL).backend_ == "cuda"
    assert model.fit(X[1:], SIGNAL[1:]).backend_ == "cpu"
    with without_gpu():
        assert model.fit(X, SIGNAL).backend_ == "cpu"


@pytest.mark.usefixtures("cuda")
def test_a_model_from_a_gpu_opens_and_predicts_without_one(tmp_path):
    model = DecisionTreeRegressor(max_depth=4, backend="cuda").fit(X, SIGNAL)
    model.save(tmp_path / "model.gtree")
    expected = model.predict(X)
    with without_gpu(), mock.patch.object(seam, "open_device", side_effect=AssertionError):
        loaded = gputree.load(tmp_path / "model.gtree")
        assert (loaded.backend_, loaded.predict(X).tolist()) == ("cuda", expected.tolist())


def test_launches_and_waits_grow_with_levels_and_not_with_nodes():
    with emulated_gpu() as devices:
        model = DecisionTreeClassifier(max_depth=9, backend="cuda").fit(X, SIGNAL > 0)
    assert model.get_n_leaves() > 100
    assert max(devices[0].launches.values()) <= 2 * 9
    assert devices[0].n_downloads == 9 + 3  # the sample, the binning's misses, the root, each level's splits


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
        return opened[0]._pool.total_bytes() if ON_REAL_GPU else opened[0].used_bytes()

    def fail(*arguments):
        used.append(used_bytes())
        raise error

    with (
        mock.patch.object(seam, "open_device", lambda: opened.append(open_device()) or opened[0]),
        mock.patch("gputree.backends.cuda.grower.CudaGrower.partition", fail),
        pytest.raises(error) as caught,
    ):
        DecisionTreeRegressor(backend="cuda").fit(X, SIGNAL)
    assert caught.tb is not None
    assert used[0] > X.size
    assert used_bytes() == 0


def test_a_job_too_big_for_the_card_is_refused_or_moves_to_the_cpu(monkeypatch):
    monkeypatch.setattr("gputree.backends.selection.MIN_CELLS_FOR_GPU", 1)
    with emulated_gpu(memory_bytes=X.size) as devices:
        with pytest.raises(MemoryError, match=r"GB of GPU memory, and .* free\. Use backend='cpu'"):
            DecisionTreeRegressor(backend="cuda").fit(X, SIGNAL)
        with pytest.warns(UserWarning, match="runs on the CPU instead"):
            assert DecisionTreeRegressor(max_depth=2).fit(X, SIGNAL).backend_ == "cpu"
    assert not any(device.launches for device in devices)
