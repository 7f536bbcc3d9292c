"""An emulated GPU behind gputree's `Device` seam. It runs the shipped kernels and launchers."""

import shutil
from contextlib import contextmanager
from unittest import mock

from gputree.backends.cuda import opening as seam
from tests.emulator.device import EmulatedArray, EmulatedDevice, KernelFault, to_device

__all__ = ["EmulatedArray", "EmulatedDevice", "KernelFault", "emulated_gpu", "to_device", "why_no_emulator"]


def why_no_emulator():
    return None if shutil.which("g++") else "g++ is missing, so the CUDA kernels cannot be emulated"


@contextmanager
def emulated_gpu(**options):
    """Make `backend="cuda"` use the emulator. Yields the list of the devices opened so far."""
    opened = []

    def open_device(near=None, job=None):
        opened.append(EmulatedDevice(job, **options))
        return opened[-1]

    with mock.patch.multiple(seam, open_device=open_device, why_unusable=lambda near=None: None):
        yield opened
