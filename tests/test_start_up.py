"""The default back end is NumPy for jobs that are done before the kernels would be ready."""

from unittest import mock

import pytest

from gputree import DecisionTreeRegressor, RandomForestRegressor
from gputree.backends import start_up
from tests.support import noisy_table
from tests.test_cpu_backend import run_python


@pytest.fixture
def new_process(monkeypatch):
    monkeypatch.setattr(start_up.NUMPY_ALLOWANCE, "spent_seconds", 0.0)


def test_a_first_small_job_loads_no_compiler():
    code = """
        import sys, gputree, numpy as np, pandas as pd
        rng = np.random.default_rng(0)
        X = pd.DataFrame({"age": rng.random(900), "port": rng.choice(["a", "b", None], 900)})
        model = gputree.DecisionTreeClassifier().fit(X, X.age > 0.5)
        print(model.backend_, model.score(X, X.age > 0.5) > 0.99, "numba" in sys.modules)
    """
    run = run_python(code)
    assert (run.stdout, run.stderr) == ("numpy True False\n", "")


@pytest.mark.usefixtures("new_process")
def test_many_small_fits_move_to_the_kernels_and_keep_their_model():
    X, y = noisy_table(500, 10)
    fits = [DecisionTreeRegressor().fit(X, y) for _ in range(200)]
    backends = [model.backend_ for model in fits]
    assert (backends[0], backends[-1]) == ("numpy", "cpu")
    assert backends == sorted(backends, reverse=True)
    assert len({model.fingerprint() for model in fits}) == 1


@pytest.mark.usefixtures("new_process")
@pytest.mark.parametrize("first", [{"backend": "cpu", "n_estimators": 1}, {"n_estimators": 300}])
def test_kernels_that_are_in_use_take_small_jobs_too(first):
    X, y = noisy_table(500, 10)
    assert RandomForestRegressor(**first).fit(X, y).backend_ == "cpu"
    assert DecisionTreeRegressor().fit(X[:9], y[:9]).backend_ == "cpu"


@pytest.mark.parametrize("are_compiled", [False, True])
def test_a_job_of_a_few_seconds_waits_for_loading_but_not_for_compiling(are_compiled):
    with mock.patch.object(start_up, "_are_kernels_compiled", return_value=are_compiled):
        assert start_up.Allowance().covers(3) != are_compiled


def test_the_cache_tells_whether_the_kernels_are_compiled(tmp_path):
    DecisionTreeRegressor(backend="cpu").fit([[0], [1]], [0, 1])
    code = "from gputree.backends import start_up; print(start_up._are_kernels_compiled())"
    assert run_python(code).stdout == "True\n"
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "False\n"
