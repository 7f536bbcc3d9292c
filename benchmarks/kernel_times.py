"""Time a CUDA fit by kernel, with a pair of events around each launch."""

import time
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from typing import Any
from unittest import mock

from gputree.backends.cuda.replay import CaptureError


def seconds_by_kernel(fit: Callable[[], object], emulated: bool) -> dict[str, float]:
    """The longest first. The emulator runs a kernel before it returns, so there the host's clock serves."""
    if emulated:
        device_type = import_module("tests.emulator").EmulatedDevice
        mark: Callable[[], Any] = time.perf_counter
    else:
        cuda = import_module("cupy").cuda
        device_type = import_module("gputree.backends.cuda.cupy_device").CupyDevice

        def mark() -> Any:
            return cuda.get_current_stream().record()

    launch, launches = device_type.launch, []

    def marked(device: Any, source: str, kernel: str, *rest: Any) -> None:
        start = mark()
        launch(device, source, kernel, *rest)
        launches.append((kernel, start, mark()))

    no_graph = mock.Mock(side_effect=CaptureError("kernels are timed one by one"))
    with mock.patch.multiple(device_type, launch=marked, _capture=no_graph):
        fit()
    seconds: Counter[str] = Counter()
    for kernel, start, end in launches:
        seconds[kernel] += end - start if emulated else cuda.get_elapsed_time(start, end) / 1e3
    return dict(seconds.most_common())
