"""`CupyDevice`'s own decisions, against a stand-in for CuPy with two cards. Kernels do not run here."""

import ctypes
import importlib
import sys
import weakref
from contextlib import closing, nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from gputree.backends.cuda.device import GpuMemoryError
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import table_program

MODULE = "gputree.backends.cuda.cupy_device"


class CudaError(RuntimeError):
    def __init__(self, status):
        self.status = status


class Memory:
    def __init__(self, n_bytes):
        self.bytes = np.empty(n_bytes, np.uint8)
        self.ptr = self.bytes.ctypes.data


@pytest.fixture
def cupy():
    cupy, card = mock.MagicMock(__version__="14.2.0"), [0]
    cuda, runtime = cupy.cuda, cupy.cuda.runtime
    cuda.MemoryPool, cuda.Device = type("MemoryPool", (), {}), lambda card: nullcontext()
    runtime.CUDARuntimeError = cuda.driver.CUDADriverError = CudaError
    runtime.getDevice, runtime.setDevice = lambda: card[0], lambda chosen: card.__setitem__(0, chosen)
    runtime.pointerGetAttributes = lambda address: SimpleNamespace(device=1)
    runtime.getDeviceProperties = lambda card: {
        "name": f"card {card}".encode(),
        "multiProcessorCount": 4,
        "sharedMemPerBlockOptin": 1 << 16,
    }
    runtime.memcpyAsync = lambda to, source, n_bytes, kind, stream: ctypes.memmove(to, source, n_bytes)
    cupy.live = weakref.WeakSet()
    cuda.alloc = mock.Mock(side_effect=lambda n_bytes: cupy.live.add(own := Memory(n_bytes)) or own)
    with mock.patch.dict(sys.modules, {"cupy": cupy, "cupy.cuda": cuda}):
        sys.modules.pop(MODULE, None)
        cupy.ours = importlib.import_module(MODULE)
        yield cupy


def test_work_runs_on_the_card_that_holds_the_table_and_leaves_the_current_one_as_it_was(cupy):
    table = SimpleNamespace(__cuda_array_interface__={"data": (4096, False)})
    with closing(cupy.ours.CupyDevice(table, None)) as device:
        assert (device.name, cupy.cuda.runtime.getDevice(), device.holds(table)) == ("card 1", 1, True)
    assert cupy.cuda.runtime.getDevice() == 0
    with closing(cupy.ours.CupyDevice(None, None)) as device:
        assert (device.name, device.holds(table)) == ("card 0", False)


def test_memory_comes_from_the_users_allocator_and_goes_back_there(cupy):
    for n_allocations in (2, 3):
        with closing(cupy.ours.CupyDevice(None, "one job")) as device:
            arrays = [device.upload(np.arange(length)) for length in (5, 700)]
            assert [device.download(array).sum() for array in arrays] == [10, 244_650]
        assert (cupy.cuda.alloc.call_count, len(cupy.live)) == (n_allocations, 0)


@pytest.mark.parametrize(
    ("error", "raised"),
    [(MemoryError("bad_alloc"), GpuMemoryError), (CudaError(2), GpuMemoryError), (CudaError(700), CudaError)],
)
def test_only_a_shortage_is_taken_for_one(cupy, error, raised):
    cupy.cuda.alloc.side_effect = error
    with closing(cupy.ours.CupyDevice(None, None)) as device, pytest.raises(raised):
        device.empty((1,), np.uint8)


def test_a_record_goes_to_cupy_as_a_host_array_of_one_element(cupy):
    with closing(cupy.ours.CupyDevice(None, None)) as device:
        keys, merged = (device.empty((4,), np.uint64) for _ in range(2))
        fields = {"keys": keys, "features": None, "n_columns": 1, "column_length": 4, "n_earlier": 0}
        Launcher(device, table_program(), **fields).per_block("merge_runs", 3, run=2, merged=merged)
        grid, block, (record, run, pointer) = cupy.RawModule().get_function().call_args.args
        assert (grid, block, record.shape, record.nbytes) == ((3,), (256,), (1,), 32)
        assert record[0].tolist() == (keys.address, 0, 1, 4, 0)
        assert (run.dtype, pointer.dtype, pointer) == (np.int32, np.uint64, merged.address)


def test_an_old_cupy_is_named(cupy):
    assert cupy.ours.why_no_gpu(None) is None
    cupy.__version__ = "14.0.1"
    assert "14.0.1" in cupy.ours.why_no_gpu(None)
