"""Time a gputree fit by stage, by wrapping the shipped back end."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from gputree.backends.selection import open_backend

STAGE_OF_METHOD = {
    "start_binning": "cuts",
    "cut_columns": "cuts",
    "bin_columns": "binning",
    "build_histograms": "histogram",
    "find_splits": "split",
    "partition": "partition",
}


class _TimedBackend:
    def __init__(self, backend: Any, seconds: dict[str, float]) -> None:
        self._backend, self._seconds = backend, seconds

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._backend, name)

        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            if device := getattr(self._backend, "_device", None):
                device.download(device.zeros((1,), "u1"))  # waits for the stage's kernels
            self._seconds[STAGE_OF_METHOD.get(name, "other")] += time.perf_counter() - start
            return result

        return timed


def seconds_by_stage(fit: Callable[[], object]) -> dict[str, float]:
    """ "other" is validation, labels, set-up and the scheduler."""
    seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def open_timed(*arguments: Any) -> Iterator[_TimedBackend]:
        with open_backend(*arguments) as backend:
            yield _TimedBackend(backend, seconds)

    with mock.patch("gputree.estimators.training.open_backend", open_timed):
        start = time.perf_counter()
        fit()
        total = time.perf_counter() - start
    stages = {stage: seconds[stage] for stage in STAGE_OF_METHOD.values()}
    return stages | {"other": total - sum(stages.values())}
