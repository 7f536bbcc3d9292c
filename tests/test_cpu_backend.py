"""The CPU back end as part of a process: bounds, threads, forks and the compile cache."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gputree import DecisionTreeRegressor
from gputree.core.threads import map_on_threads, thread_count
from tests.support import noisy_table

PREDICT_ON_CPU = """
    import gputree
    model = gputree.DecisionTreeClassifier(backend="numpy").fit([[0], [1]], [0, 1])
    print(model.set_params(backend="cpu").predict([[1]]))
"""


def run_python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    run = subprocess.run(
        command, env=os.environ | environment, cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run


def test_kernels_stay_in_bounds_when_interpreted_with_checked_pointers():
    code = """
        import itertools
        from tests import checked_routines
        checked_routines.install()
        from tests.problems import CRITERIA, ENSEMBLES, random_ensemble, random_problem
        from tests.test_identical_models import BUDGETS, assert_same_as_reference

        cases = itertools.product(CRITERIA, ["none", "fractional"], BUDGETS)
        for seed, (criterion, weights, budget) in enumerate(cases):
            problem = random_problem(seed, criterion, weights, [(12, 70), (90, 5), (330, 2)])
            assert_same_as_reference(problem, budget, 200, [{"backend": "cpu", "n_jobs": 3}])
        budgets = ["default", "few buffers"]
        cases = itertools.product(ENSEMBLES, [False, True], ["none", "fractional"], budgets)
        for seed, (*kind, budget) in enumerate(cases):
            problem = random_ensemble(seed, *kind, [(60, 7)])
            assert_same_as_reference(problem, budget, 200, [{"backend": "cpu", "n_jobs": 3}])
        import numpy as np
        from gputree import DecisionTreeClassifier, DecisionTreeRegressor
        from tests.problems import Problem, table_near_the_limits
        for seed, max_bins in enumerate([2, 15, 16, 17, 254, 255]):
            X, y = table_near_the_limits(seed, max_bins)
            for estimator, categories in (DecisionTreeClassifier, None), (DecisionTreeRegressor, [2, 3]):
                parameters = {"max_bins": max_bins, "max_depth": 2, "categorical_features": categories}
                problem = Problem(estimator, parameters, X, y, None)
                assert_same_as_reference(problem, "default", 2000, [{"backend": "cpu", "n_jobs": 3}])
        # Several blocks of rows, and rows wide enough for strips.
        for shape in (1100, 7), (80, 70):
            X = np.random.default_rng(0).normal(size=shape)
            for estimator in DecisionTreeClassifier, DecisionTreeRegressor:
                problem = Problem(estimator, {"max_depth": 2, "max_bins": 20}, X, X[:, 6] > 0, None)
                assert_same_as_reference(problem, "default", 2000, [{"backend": "cpu", "n_jobs": 1}])
        from tests.test_text_index import assert_indexed
        with np.errstate(over="ignore"):
            for length in range(24):
                assert_indexed(["abc", None, "x" * length])
        print("done")
    """
    assert run_python(code, NUMBA_DISABLE_JIT="1").stdout == "done\n"


def test_the_first_process_says_that_it_compiles_and_the_next_uses_the_cache(tmp_path):
    first, second = (run_python(PREDICT_ON_CPU, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert (first.stdout, first.stderr.count("compiling")) == ("[1]\n", 1)
    assert (second.stdout, second.stderr) == ("[1]\n", "")


def test_a_full_disk_under_the_cache_does_not_abort_a_fit(tmp_path):
    code = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # files can be made, but every write fails
        import gputree
        print(gputree.DecisionTreeClassifier(backend="cpu").fit([[0], [1]], [0, 1]).predict([[1]]))
    """
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "[1]\n"
    assert not list(tmp_path.rglob("*.nbc"))


def test_no_writable_cache_folder_is_needed():
    code = """
        import tempfile
        def refuse(*args, **kwargs): raise PermissionError
        tempfile.TemporaryFile = refuse  # how Numba tries a folder
    """
    run = run_python(textwrap.dedent(code) + textwrap.dedent(PREDICT_ON_CPU))
    assert (run.stdout, run.stderr.count("compiling")) == ("[1]\n", 1)


def test_the_numpy_back_end_loads_no_heavy_library():
    code = """
        import sys, gputree
        assert "sklearn" not in sys.modules
        gputree.DecisionTreeRegressor(backend="numpy").fit([[0], [1]], [0, 1]).predict([[1]])
        print(sorted({"numba", "cupy", "duckdb", "matplotlib"} & set(sys.modules)))
    """
    assert run_python(code).stdout == "[]\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_predicts_and_fits(backend):
    X, y = noisy_table(150_000, 8)
    model = DecisionTreeRegressor(max_depth=2, n_jobs=3, backend=backend).fit(X, y)
    expected = model.predict(X), model.fingerprint()

    def child():
        assert np.array_equal(model.predict(X), expected[0])
        assert model.set_params(backend="cpu").fit(X, y).fingerprint() == expected[1]

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


def test_fits_may_run_side_by_side():
    X, y = noisy_table(50_000, 8)
    with ThreadPoolExecutor(4) as pool:
        models = pool.map(lambda _: DecisionTreeRegressor(max_depth=9, n_jobs=3).fit(X, y), range(8))
        assert len({model.fingerprint() for model in models}) == 1


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_on_any_thread_drops_the_remaining_tasks(in_caller):
    caller, started, both_running, failed = (
        threading.current_thread(),
        [],
        threading.Barrier(2),
        threading.Event(),
    )

    def work(task):
        started.append(task)
        if len(started) <= 2:
            both_running.wait(60)
        if (threading.current_thread() is caller) == in_caller:
            failed.set()
            raise ZeroDivisionError
        failed.wait(60)
        threading.Event().wait(0.01)

    with pytest.raises(ZeroDivisionError):
        map_on_threads(work, range(1000), 2)
    assert len(started) < 500


def test_n_jobs_counts_back_from_all_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = thread_count(None)
    assert [thread_count(n_jobs) for n_jobs in (-1, -2, -999, 5)] == [cores, max(cores - 1, 1), 1, 5]


def test_verbose_shows_progress_on_standard_error(capsys):
    DecisionTreeRegressor(max_depth=3, verbose=True).fit(*noisy_table())
    output = capsys.readouterr()
    assert (output.out, "Growing level 3" in output.err) == ("", True)
