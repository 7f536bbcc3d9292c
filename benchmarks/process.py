"""A trial in a process of its own, under caps on memory and time."""

import json
import os
import select
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.trial import Trial, status_bytes

ROOT = Path(__file__).parents[1]


class TrialProcess:
    """`result` holds the trial's figures, or a "failure". The process then waits for more turns."""

    def __init__(self, trial: Trial, memory_cap_bytes: float, max_seconds: float) -> None:
        self._caps, self._log = (memory_cap_bytes, max_seconds), Path(trial.folder) / f"{trial.contender}.log"
        reading, writing = os.pipe()  # of its own, since peers print
        command = [sys.executable, "-m", "benchmarks.trial", json.dumps(asdict(trial)), str(writing)]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command, 0, cwd=ROOT, stdin=subprocess.PIPE, stdout=log, stderr=log, pass_fds=[writing]
            )
        os.close(writing)
        self._answers = os.fdopen(reading)
        self.result = self._answer()

    def take_turn(self, task: str) -> float:
        assert self._process.stdin
        self._process.stdin.write(f"{task}\n".encode())
        if "failure" in (answer := self._answer()):
            raise RuntimeError(f"{self._log.stem} {answer['failure']}")
        return answer["seconds"]

    def close(self) -> None:
        self._answers.close()
        with self._process:
            self._process.kill()

    def _answer(self) -> dict[str, Any]:
        (memory_cap_bytes, max_seconds), start = self._caps, time.monotonic()
        while not select.select([self._answers], [], [], 0.1)[0]:
            # Watched from outside, since a limit on address space would break CUDA.
            if status_bytes(self._process.pid, "VmRSS") > memory_cap_bytes:
                return {"failure": f"stopped at {memory_cap_bytes / 1e9:.3g} GB of memory"}
            if time.monotonic() - start > max_seconds:
                return {"failure": f"stopped after {max_seconds:.0f} s"}
        if line := self._answers.readline():
            return json.loads(line)
        return {"failure": "failed: " + " ".join(self._log.read_text().splitlines()[-1:])[:200]}


def run_trial(trial: Trial, memory_cap_bytes: float, max_seconds: float) -> dict[str, Any]:
    with closing(TrialProcess(trial, memory_cap_bytes, max_seconds)) as process:
        return process.result
