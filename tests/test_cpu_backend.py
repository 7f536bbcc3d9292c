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


@pytest.mark.parametrize("part", ["trees", "ensembles", "limits", "packed_tables"])
def test_kernels_stay_in_bounds_when_interpreted_with_checked_pointers(part):
    code = f"""
        from tests import checked_routines
        checked_routines.install()
        from tests import interpreted_fits
        interpreted_fits.{part}()
        print("done")
    """
    assert run_python(code, NUMBA_DISABLE_JIT="1").stdout == "done\n"


def test_a_full_disk_under_the_cache_aborts_nothing(tmp_path):
    code = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # files can be made, but every write fails
    """
    run = run_python(textwrap.dedent(code) + textwrap.dedent(PREDICT_ON_CPU), NUMBA_CACHE_DIR=str(tmp_path))
    assert (run.stdout, run.stderr.count("compiling")) == ("[1]\n", 1)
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
