"""Time a CPU fit by stage, by wrapping the shipped back end."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

from gputree.backends.binning import bin_in_steps
from gputree.backends.selection import open_backend

STAGE_OF_METHOD = {
    "start_binning": "cuts",
    "cut_columns": "cuts",
    "bin_columns": "binning",
    "build_histograms": "histogram",
    "find_splits": "split",
    "partition": "partition",
    "differentiate": "gradients",
    "round_derivatives": "gradients",
    "add": "gradients",
}


class _Timed:
    """A back end, or something that it hands out. Growers that run at once each count for their share."""

    def __init__(self, inner: Any, seconds: dict[str, float], share: float = 1.0) -> None:
        self._inner, self._seconds, self._share = inner, seconds, share

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._inner, name)
        if name == "bin_table":  # whose steps are then taken through this wrapper
            return partial(bin_in_steps, self)
        if name == "grower":
            return lambda *arguments: _Timed(method(*arguments), self._seconds, 1 / arguments[-1])
        if name == "keep_scores":
            return lambda objective: _Timed(method(objective), self._seconds)

        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            self._seconds[STAGE_OF_METHOD[name]] += (time.perf_counter() - start) * self._share
            return result

        return timed if name in STAGE_OF_METHOD else method


def seconds_by_stage(fit: Callable[[], object]) -> dict[str, float]:
    """ "other" is validation, labels, set-up and the scheduler."""
    seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def open_timed(*arguments: Any) -> Iterator[_Timed]:
        with open_backend(*arguments) as backend:
            yield _Timed(backend, seconds)

    with mock.patch("gputree.backends.selection.open_backend", open_timed):
        start = time.perf_counter()
        fit()
        total = time.perf_counter() - start
    stages = {stage: seconds[stage] for stage in STAGE_OF_METHOD.values() if stage in seconds}
    return stages | {"other": total - sum(stages.values())}
