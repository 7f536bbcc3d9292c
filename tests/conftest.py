from contextlib import nullcontext

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from tests.support import BACKENDS, gpu

matplotlib.use("agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=BACKENDS)
def backend(request):
    with gpu() if request.param == "cuda" else nullcontext():
        yield request.param


@pytest.fixture
def cuda():
    with gpu():
        yield
