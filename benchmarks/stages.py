"""Time a CPU fit by stage, by wrapping the shipped back end."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

from gputree.backends.cpu.backend import CpuBackend
from gputree.backends.cpu.team import Team

STAGE_OF_METHOD = {
    (CpuBackend, "start_binning"): "cuts",
    (CpuBackend, "cut_columns"): "cuts",
    (CpuBackend, "bin_columns"): "binning",
}
# By the first word of the step's name. Large nodes take three steps, and a subtree takes one for everything.
STAGE_OF_STEP = {
    "differentiate": "gradients",
    "add": "gradients",
    "bag": "bags",
    "count": "histogram",
    "settle": "split",
    "move": "partition",
    "subtree": "subtrees",
    "write": "assembly",
}


def seconds_by_stage(fit: Callable[[], object]) -> dict[str, float]:
    """As the calling thread spends them. "other" is validation, targets and set-up."""
    seconds: dict[str, float] = defaultdict(float)
    caller = threading.current_thread()

    def timed(method: Callable[..., Any], stage: str | None = None) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            if threading.current_thread() is caller:
                seconds[stage or _stage_of(arguments[1])] += time.perf_counter() - start
            return result

        return call

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(Team, "run", timed(Team.run)))
        for (owner, name), stage in STAGE_OF_METHOD.items():
            patches.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name), stage)))
        start = time.perf_counter()
        fit()
        total = time.perf_counter() - start
    return dict(seconds) | {"other": total - sum(seconds.values())}


def _stage_of(step: Any) -> str:
    return STAGE_OF_STEP[step.name.strip("_").split("_")[0]]
