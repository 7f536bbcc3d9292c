"""What an emulated kernel does in memory. It stands in for a profile where there is no card."""

import ctypes
from contextlib import contextmanager
from unittest import mock

from tests.emulator.compiler import library_of
from tests.emulator.device import EmulatedDevice


class LaunchWork(ctypes.Structure):
    """As in cuda_emulator.h."""

    _fields_ = [
        *((name, ctypes.c_uint64) for name in ("accesses", "busiest_block", "sectors", "bank_conflicts")),
        ("in_detail", ctypes.c_bool),
    ]


@contextmanager
def work_of(watched_kernel, in_detail=False):
    """Yields a list that gets the `LaunchWork` of each launch of that kernel."""
    launches, launch = [], EmulatedDevice.launch

    def watched(device, source, kernel, *rest):
        if kernel != watched_kernel:
            return launch(device, source, kernel, *rest)
        work = LaunchWork.in_dll(library_of(source), "launch_work")
        work.in_detail = in_detail
        try:
            launch(device, source, kernel, *rest)
        finally:
            work.in_detail = False
        return launches.append(LaunchWork.from_buffer_copy(work))

    with mock.patch.object(EmulatedDevice, "launch", watched):
        yield launches
