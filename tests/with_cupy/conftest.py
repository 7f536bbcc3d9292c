import os
from importlib import import_module
from unittest import mock

import pytest

from tests.emulator.compiler import BUILD_FOLDER
from tests.with_cupy import driver, modules
from tests.with_cupy.machine import MACHINE

os.environ["CUPY_CACHE_DIR"] = str(BUILD_FOLDER / "cupy")
driver.install()
cupy = import_module("cupy")


@pytest.fixture(autouse=True, scope="session")
def labelled_modules():
    """The binaries are only read, so NVRTC need not optimise them."""
    raw_module = cupy.RawModule

    def labelled(code, options=()):
        return raw_module(code=modules.labelled(code), options=(*options, "--Ofast-compile=max"))

    with mock.patch.object(cupy, "RawModule", labelled):
        yield


@pytest.fixture(autouse=True)
def machine():
    """Each test has a fresh pool, and a stream that waits for no other unless it is told to."""
    MACHINE.calls.clear()
    MACHINE.faults.clear()
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), cupy.cuda.Stream(non_blocking=True):
        yield MACHINE
    MACHINE.finish()
    pool.free_all_blocks()
    assert not MACHINE.faults, MACHINE.faults[0]
    assert MACHINE.card == 0
