"""What several test files need."""

import os
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest

from gputree.backends.cuda import opening as seam
from tests import emulator

# With GPUTREE_TEST_DEVICE=gpu, the tests of the CUDA back end run on a real card.
ON_REAL_GPU = os.environ.get("GPUTREE_TEST_DEVICE") == "gpu"
BACKENDS = ["numpy", "cpu", "cuda"]


def unavailable(reason):
    """Skip the test, except in CI, which must have every tool."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def emulated_gpu(**options):
    if ON_REAL_GPU:
        pytest.skip("it needs the emulator, and would take the card's time")
    if reason := emulator.why_no_emulator():
        unavailable(reason)
    with emulator.emulated_gpu(**options) as opened:
        yield opened


def gpu():
    """A context in which `backend="cuda"` works."""
    if ON_REAL_GPU:
        assert seam.why_unusable() is None
        return nullcontext()
    return emulated_gpu()


def to_device(array):
    if ON_REAL_GPU:
        import cupy

        return cupy.asarray(array)
    return emulator.to_device(array)


def real_table(name):
    if "GPUTREE_DATA" not in os.environ:
        pytest.skip("GPUTREE_DATA does not name the folder of real tables")
    return Path(os.environ["GPUTREE_DATA"]) / f"{name}.parquet"


def column(*values):
    return np.array(values[0] if len(values) == 1 else values).reshape(-1, 1)


def noisy_table(n_rows=2000, n_features=5, seed=0, missing=0.1):
    """Columns of many and of few values, with gaps, and a target that depends on the first two."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1::2] = (2 * X[:, 1::2]).round()
    signal = X[:, 0] * X[:, 1 % n_features] + X[:, 0] + rng.normal(size=n_rows)
    X[rng.random(X.shape) < missing] = np.nan
    return X, signal


def cut_searches_short(monkeypatch):
    """The automatic fit's, for back ends on which a round is slow."""
    monkeypatch.setattr("gputree.estimators.choices.MAX_TRIAL_ROUNDS", 2)
    monkeypatch.setattr("gputree.estimators.choices.MAX_ROUNDS", 4)
