"""One contender on one workload, as its own process measures it."""

import ctypes
import gc
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from benchmarks.contenders import CONTENDERS
from benchmarks.kernel_times import seconds_by_kernel
from benchmarks.workloads import EVERY_WORKLOAD, FIT, MANY_ROWS, ONE_DICT, ONE_ROW, read_workload

WARM_UP_ROWS, WARM_UP_TREES = 20_000, 3
EMULATED_TREES = 3
# A longer first fit is not repeated, unless it then takes turns.
LONG_FIT_SECONDS = 3
# Calls are repeated until this many are done or this much time is spent.
MAX_CALLS, TURN_SECONDS = 1001, 0.5


@dataclass(frozen=True)
class Trial:
    contender: str
    workload: str
    folder: str
    n_threads: int
    device: str = "cpu"
    input_on_device: bool = False
    emulated: bool = False
    scale: float = 1.0  # on the number of rows that are predicted


def measure(trial: Trial, requests: Iterable[str]) -> Iterator[dict[str, Any]]:
    """All figures first, and then the time of a turn at each task that is asked for."""
    contender, workload = CONTENDERS[trial.contender], EVERY_WORKLOAD[trial.workload]
    if trial.emulated:
        workload = workload._replace(n_trees=min(workload.n_trees, EMULATED_TREES))
    X, y, X_test, y_test = read_workload(Path(trial.folder))
    short = workload._replace(n_trees=min(workload.n_trees, WARM_UP_TREES), is_automatic=False)
    model, warm_up = (contender.model_for(job, X, trial.n_threads, trial.device) for job in (workload, short))
    if model is None:
        yield {"failure": "has no such model"}
        return
    X_val, y_val = X_test, y_test
    if trial.input_on_device:
        to_device = (
            import_module("tests.emulator").to_device if trial.emulated else import_module("cupy").asarray
        )
        X, y, X_val = map(to_device, (X, y, X_val))
    watched = contender.watching(X_val, y_val) if workload.is_watched and contender.watching else {}
    n_warm_up = min(WARM_UP_ROWS, len(y_test) // 2)
    warm_up.fit(X_test[:n_warm_up], y_test[:n_warm_up], **watched)
    del warm_up

    _return_free_memory()
    with suppress(OSError):  # some sandboxes cannot reset the peak, which then includes the warm-up
        Path("/proc/self/clear_refs").write_text("5")
    resident_before, start = status_bytes("self", "VmRSS"), time.perf_counter()
    (fit := partial(model.fit, X, y, **watched))()
    fit_seconds, peak_bytes = time.perf_counter() - start, status_bytes("self", "VmHWM") - resident_before
    predicted = np.asarray(model.predict(X_test)).ravel()
    if workload.n_classes == 2:
        predicted = predicted > 0.5

    def turn(task: str) -> float:
        if task == FIT:
            return _median_seconds(fit)
        if task in contender.explainers:
            job = partial(contender.explainers[task], model, X_val)
        else:
            job = partial(
                model.predict, _rows_for(task, X_test, max(int(workload.predicted_rows * trial.scale), 1))
            )
        if task != MANY_ROWS:  # which `predicted` has warmed up
            job()
        return _median_seconds(job)

    is_fit_timed = fit_seconds > LONG_FIT_SECONDS or trial.emulated
    result = {
        "version": version(packages_distributions()[contender.module][0]),
        "score": float((accuracy_score if workload.n_classes else r2_score)(y_test, predicted)),
        "peak_bytes": peak_bytes,
        "seconds": {
            task: fit_seconds if task == FIT and is_fit_timed else turn(task) for task in workload.tasks
        },
    }
    if trial.contender == "gputree":
        result["fingerprint"] = model.fingerprint()
        if trial.device == "cuda":
            result["kernels"] = seconds_by_kernel(fit, trial.emulated)
    yield result
    for task in requests:
        yield {"seconds": turn(task.strip())}


def _rows_for(task: str, X: Any, n_rows: int) -> Any:
    if task == ONE_DICT:
        return X.dropna().iloc[:1].to_dict("records")[0]
    if task == ONE_ROW:
        return X[:1]
    repeated = np.arange(n_rows) % X.shape[0]
    return X.iloc[repeated] if hasattr(X, "iloc") else X[repeated]


def _return_free_memory() -> None:
    """What the warm-up has left with the allocator would hide as much of the fit's peak."""
    gc.collect()
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def _median_seconds(job: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < MAX_CALLS and sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def status_bytes(process: int | str, field: str) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


if __name__ == "__main__":
    given = Trial(**json.loads(sys.argv[1]))
    with import_module("tests.emulator").emulated_gpu() if given.emulated else nullcontext():
        for answer in measure(given, sys.stdin):
            os.write(int(sys.argv[2]), json.dumps(answer).encode() + b"\n")
