import math
import os
import signal
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from typing import NamedTuple

import matplotlib
import pytest
import sklearn.ensemble  # noqa: F401
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from gputree.backends.start_up import NUMPY_ALLOWANCE
from gputree.cli.app import main
from tests.support import BACKENDS, gpu

pytest_plugins = ["tests.browser", "tests.engines"]
collect_ignore = [] if find_spec("distributed") or os.environ.get("CI") else ["test_cluster.py"]
collect_ignore += ["with_cupy"]
matplotlib.use("agg")
threadpool_limits(1)  # scikit-learn's threads, loaded above, would spin while other tests have the cores
NUMPY_ALLOWANCE.use_up()  # so that what "auto" takes does not depend on the tests before
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--numpy-for-auto", action="store_true", help='backend="auto" takes NumPy, which compiles nothing'
    )


def pytest_configure(config):
    if config.getoption("--numpy-for-auto"):
        NUMPY_ALLOWANCE.spent_seconds = -math.inf


@pytest.fixture(params=BACKENDS)
def backend(request):
    with gpu() if request.param == "cuda" else nullcontext():
        yield request.param


@pytest.fixture
def cuda():
    with gpu():
        yield


@pytest.fixture
def ctrl_c():
    """A shell starts background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def gputree_command(capfd, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        words = [
            word for part in arguments for word in (part.split() if isinstance(part, str) else [str(part)])
        ]
        monkeypatch.setattr(sys, "argv", ["gputree", *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Run(stopped.value.code, *capfd.readouterr())

    return run
