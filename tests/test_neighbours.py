"""A fit shares its machine: threads, a container's memory, Ctrl-C and the progress bar."""

import os
import signal
import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from joblib import Parallel, cpu_count, delayed

from gputree import DecisionTreeClassifier, GradientBoostingClassifier, RandomForestClassifier
from gputree.backends import host_memory
from gputree.backends.cpu.grow.books import N_NODES
from gputree.backends.cpu.grow.resident import ResidentGrower
from gputree.core.threads import thread_count
from tests.test_cpu_backend import run_python

GB = 10**9


@pytest.mark.parametrize(
    ("variable", "default"), [("3", 3), ("3,2", 3), (" 1 ", 1), ("99", 8), ("0", 8), ("", 8), ("many", 8)]
)
def test_only_the_default_thread_count_follows_openmp(monkeypatch, variable, default):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr("gputree.core.threads._usable_cores", lambda: 8)
    assert [thread_count(n_jobs) for n_jobs in (None, -1, 5)] == [default, 8, 5]


def test_the_workers_of_a_parallel_search_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert Parallel(2)(delayed(thread_count)(None) for _ in range(2)) == [max(cpu_count() // 2, 1)] * 2


def test_a_fit_may_outlive_the_main_thread():
    code = """
        import threading, gputree
        from tests.support import noisy_table

        def fit():
            threading.main_thread().join()
            forest = gputree.RandomForestRegressor(n_estimators=3, max_depth=2, backend="cpu", n_jobs=2)
            tree = gputree.DecisionTreeRegressor(max_depth=2, backend="cpu", n_jobs=2)
            X, y = noisy_table(300_000, 8)
            print([len(model.fit(X, y).predict(X)) for model in (forest, tree)])

        threading.Thread(target=fit).start()
    """
    assert run_python(code).stdout == "[300000, 300000]\n"


VERSION_2 = {
    "proc/self/cgroup": "0::/jobs/own\n",
    "sys/fs/cgroup/jobs/own/memory.max": "max\n",
    "sys/fs/cgroup/jobs/own/memory.current": f"{GB}\n",
    "sys/fs/cgroup/jobs/memory.max": f"{4 * GB}\n",
    "sys/fs/cgroup/jobs/memory.current": f"{3 * GB}\n",
    "sys/fs/cgroup/jobs/memory.stat": f"anon {2 * GB}\ninactive_file {GB // 2}\nactive_file {GB // 2}\n",
}
VERSION_1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/a1\n4:memory:/docker/a1\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{4 * GB}\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": f"{3 * GB}\n",
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}\n",
}


@pytest.fixture
def system_with(monkeypatch, tmp_path):
    def write(files):
        for name, text in ({"proc/meminfo": "MemAvailable: 62500000 kB\nSwapFree: 0 kB\n"} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(host_memory, "SYSTEM", tmp_path)

    return write


@pytest.mark.parametrize(("files", "free"), [({}, 64 * GB), (VERSION_1, 2 * GB), (VERSION_2, 2 * GB)])
def test_free_memory_is_that_within_a_containers_limit(system_with, files, free):
    system_with(files)
    assert host_memory.free_host_bytes() == free


def test_a_fit_that_would_get_its_container_killed_is_refused(system_with):
    system_with(VERSION_2 | {"sys/fs/cgroup/jobs/memory.current": f"{5 * GB - 1000}\n"})
    with pytest.raises(MemoryError, match="are free"):
        DecisionTreeClassifier().fit(np.zeros((1000, 5)), np.arange(1000) % 2)


def noise(n_rows):
    """Its trees take seconds, nearly all of them in small nodes."""
    rng = np.random.default_rng(0)
    return rng.random((n_rows, 40), np.float32), rng.integers(0, 12, n_rows)


@contextmanager
def ctrl_c_after(n_nodes):
    """Sent from another thread once a tree has so many. Yields the counters of the growers."""
    counters, ended, make = [], threading.Event(), ResidentGrower.__init__

    def make_and_note(grower, *arguments):
        make(grower, *arguments)
        counters.append(grower.books.counters)

    def watch():
        while not ended.wait(0.001):
            if any(own[N_NODES] > n_nodes for own in counters):
                return os.kill(os.getpid(), signal.SIGINT)
        return None

    with mock.patch.object(ResidentGrower, "__init__", make_and_note):
        threading.Thread(target=watch).start()
        try:
            yield counters
        finally:
            ended.set()


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(criterion="entropy"),
        RandomForestClassifier(n_estimators=2, criterion="entropy", max_features=None, bootstrap=False),
        GradientBoostingClassifier(n_estimators=1, max_depth=None, min_samples_leaf=1),
    ],
    ids=["tree", "forest", "boosting"],
)
def test_ctrl_c_stops_every_thread_in_the_middle_of_one_long_tree(model, n_jobs):
    X, y = noise(400_000)  # a whole tree has more nodes than rows
    before = model.set_params(n_jobs=n_jobs, random_state=0).fit(X[:500], y[:500]).fingerprint()
    with ctrl_c_after(2000) as counters, pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    n_nodes = [own[N_NODES] for own in counters]
    assert max(n_nodes) < len(X) / 4
    assert model.fit(X[:500], y[:500]).fingerprint() == before
    assert [own[N_NODES] for own in counters] == n_nodes


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_progress_bar_moves_during_one_long_tree(n_jobs):
    with mock.patch("rich.progress.Progress.update") as update:
        DecisionTreeClassifier(verbose=True, n_jobs=n_jobs).fit(*noise(200_000))
    done = [call.kwargs["completed"] for call in update.call_args_list]
    assert done == sorted(done)
    assert len({share for share in done if 0 < share < 1}) > 3
    assert done[-2:] == [1, 1]
