"""One contender on one workload, as its own process measures it."""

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

from benchmarks.contenders import CONTENDERS, TextEncoded
from benchmarks.kernel_times import seconds_by_kernel
from benchmarks.stages import seconds_by_stage
from benchmarks.workloads import WORKLOADS, read_workload

WARM_UP_ROWS = 20_000
EMULATED_TREES = 3
# Fits are repeated until this many are done or this much time is spent.
MAX_REPEATS, REPEAT_SECONDS = 7, 10
# So are the calls of a turn.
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
    predicted_rows: int = 0  # the held-out rows are repeated up to this many


def measure(trial: Trial, requests: Iterable[str]) -> Iterator[dict[str, Any]]:
    """All figures first, and then the time of a turn at each task that is asked for by its number."""
    contender, workload = CONTENDERS[trial.contender], WORKLOADS[trial.workload]
    if trial.emulated:
        workload = workload._replace(n_trees=min(workload.n_trees, EMULATED_TREES))
    model = contender.make(workload, trial.n_threads, trial.device)
    if model is None:
        yield {"failure": "has no such model"}
        return
    X, y, X_test, y_test = read_workload(Path(trial.folder))
    if contender.text_as and not isinstance(X, np.ndarray):
        model = TextEncoded(model, contender.text_as)
    if trial.input_on_device:
        to_device = (
            import_module("tests.emulator").to_device if trial.emulated else import_module("cupy").asarray
        )
        X, y = to_device(X), to_device(y)
    n_warm_up = min(WARM_UP_ROWS, len(y_test) // 2)
    model.fit(X_test[:n_warm_up], y_test[:n_warm_up])

    with suppress(OSError):  # some sandboxes cannot reset the peak, which then includes the warm-up
        Path("/proc/self/clear_refs").write_text("5")
    resident_before = status_bytes("self", "VmRSS")
    times: list[float] = []
    while len(times) < (1 if trial.emulated else MAX_REPEATS) and sum(times) < REPEAT_SECONDS:
        start = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            peak_bytes = status_bytes("self", "VmHWM") - resident_before
    predicted = np.asarray(model.predict(X_test))
    many = np.arange(trial.predicted_rows or len(y_test)) % len(y_test)

    def turn(task: int) -> float:
        if not task:
            return _median_seconds(partial(model.fit, X, y))
        rows = (
            X_test[:1] if task == 1 else X_test[many] if isinstance(X_test, np.ndarray) else X_test.iloc[many]
        )
        return _median_seconds(partial(model.predict, rows))

    if workload.n_classes == 2:
        predicted = predicted > 0.5
    result = {
        "version": version(packages_distributions()[contender.module][0]),
        "seconds": statistics.median(times),
        "fits": len(times),
        "score": float((accuracy_score if workload.n_classes else r2_score)(y_test, predicted)),
        "peak_bytes": peak_bytes,
        "prediction_seconds": [turn(1), turn(2)],
    }
    if trial.contender == "gputree":
        result["fingerprint"] = model.fingerprint()
        if trial.device == "cuda":
            result["kernels"] = seconds_by_kernel(partial(model.fit, X, y), trial.emulated)
        else:
            result["stages"] = seconds_by_stage(partial(model.fit, X, y))
    yield result
    for task in requests:
        yield {"seconds": turn(int(task))}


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
