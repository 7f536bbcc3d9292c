"""One contender on one workload, in a process of its own under caps on memory and time."""

import json
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from importlib import import_module
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from benchmarks.contenders import CONTENDERS, TextEncoded
from benchmarks.stages import seconds_by_stage
from benchmarks.workloads import WORKLOADS, read_workload

ROOT = Path(__file__).parents[1]
WARM_UP_ROWS = 20_000
EMULATED_TREES = 3
# Fits are repeated until this many are done or this much time is spent.
MAX_REPEATS, REPEAT_SECONDS = 7, 10
MAX_PREDICTIONS, PREDICTION_SECONDS = 1001, 1.0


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


def run_trial(trial: Trial, memory_cap_bytes: float, max_seconds: float) -> dict[str, Any]:
    """The trial's figures, or `{"failure": reason}`."""
    result_path, log_path = Path(trial.folder) / "result.json", Path(trial.folder) / "log.txt"
    command = [sys.executable, "-m", "benchmarks.trial", json.dumps(asdict(trial)), str(result_path)]
    deadline = time.monotonic() + max_seconds
    with log_path.open("w") as log, subprocess.Popen(command, cwd=ROOT, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None:
                # Watched from outside, since a limit on address space would break CUDA.
                if _status_bytes(process.pid, "VmRSS") > memory_cap_bytes:
                    return {"failure": f"stopped at {memory_cap_bytes / 1e9:.3g} GB of memory"}
                if time.monotonic() > deadline:
                    return {"failure": f"stopped after {max_seconds:.0f} s"}
                time.sleep(0.1)
        finally:
            process.kill()
    if process.returncode:
        return {"failure": "failed: " + " ".join(log_path.read_text().splitlines()[-1:])[:200]}
    return json.loads(result_path.read_text())


def measure(trial: Trial) -> dict[str, Any]:
    contender, workload = CONTENDERS[trial.contender], WORKLOADS[trial.workload]
    if trial.emulated:
        workload = workload._replace(n_trees=min(workload.n_trees, EMULATED_TREES))
    model = contender.make(workload, trial.n_threads, trial.device)
    if model is None:
        return {"failure": "has no such model"}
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
    resident_before = _status_bytes("self", "VmRSS")
    times: list[float] = []
    while len(times) < (1 if trial.emulated else MAX_REPEATS) and sum(times) < REPEAT_SECONDS:
        start = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            peak_bytes = _status_bytes("self", "VmHWM") - resident_before
    predicted = np.asarray(model.predict(X_test))
    many = np.arange(trial.predicted_rows or len(y_test)) % len(y_test)
    batches = X_test[:1], X_test[many] if isinstance(X_test, np.ndarray) else X_test.iloc[many]
    prediction_seconds = [_median_seconds(model.predict, rows) for rows in batches]
    if workload.n_classes == 2:
        predicted = predicted > 0.5
    result = {
        "version": version(packages_distributions()[contender.module][0]),
        "seconds": statistics.median(times),
        "fits": len(times),
        "score": float((accuracy_score if workload.n_classes else r2_score)(y_test, predicted)),
        "peak_bytes": peak_bytes,
        "prediction_seconds": prediction_seconds,
    }
    del batches
    if trial.contender == "gputree":
        result |= {"fingerprint": model.fingerprint(), "stages": seconds_by_stage(lambda: model.fit(X, y))}
    return result


def _median_seconds(predict: Any, X: Any) -> float:
    times: list[float] = []
    while len(times) < MAX_PREDICTIONS and sum(times) < PREDICTION_SECONDS:
        start = time.perf_counter()
        predict(X)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _status_bytes(process: int | str, field: str) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


if __name__ == "__main__":
    given = Trial(**json.loads(sys.argv[1]))
    with import_module("tests.emulator").emulated_gpu() if given.emulated else nullcontext():
        Path(sys.argv[2]).write_text(json.dumps(measure(given)))
