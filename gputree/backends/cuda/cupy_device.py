"""The real `Device`: the only file that imports CuPy. All work goes to CuPy's current device and stream."""

import weakref
from functools import cache
from typing import Any

import cupy
import numpy as np

from gputree.backends.cuda.device import Cells, DeviceArray
from gputree.backends.cuda.program import COMPILE_OPTIONS
from gputree.core.notices import announce_compilation
from gputree.core.types import Array

DEFAULT_SHARED_BYTES = 48 << 10


def why_no_gpu() -> str | None:
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            return "no CUDA device was found."
        cupy.cuda.runtime.memGetInfo()  # fails in a forked child, or on a card that another process holds
        _check_compiler()
    except Exception as error:  # CuPy's errors for a missing driver or library share no other base
        return f"CuPy cannot use a GPU: {error}"
    return None


@cache
def _check_compiler() -> None:
    """Compiling needs NVRTC and the toolkit's headers, which a runtime image may lack."""
    cupy.RawModule(code='extern "C" __global__ void probe() {}').get_function("probe")


@cache
def _module(source: str, device_id: int) -> Any:
    announce_compilation(
        "gputree is loading its CUDA kernels, and compiling them if this is their first use."
    )
    return cupy.RawModule(code=source, options=COMPILE_OPTIONS)


@cache
def _function(source: str, kernel: str, device_id: int, max_shared_bytes: int) -> Any:
    function = _module(source, device_id).get_function(kernel)
    if max_shared_bytes:
        function.max_dynamic_shared_size_bytes = max_shared_bytes - function.shared_size_bytes
    return function


@cache
def _properties(device_id: int) -> dict[str, Any]:
    return cupy.cuda.runtime.getDeviceProperties(device_id)


class PinnedStaging:
    def __init__(self, n_bytes: int) -> None:
        self._bytes = np.frombuffer(cupy.cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes)
        self._sent = cupy.cuda.Event(disable_timing=True)

    def wait(self) -> Array:
        self._sent.synchronize()  # returns at once if nothing was recorded
        return self._bytes

    def send(self, destination: DeviceArray, n_bytes: int) -> None:
        destination.memory.data.copy_from_host_async(self._bytes.ctypes.data, n_bytes)
        self._sent.record()


class CupyDevice:
    # compute-sanitizer sees an overrun only if each array is an allocation of its own.
    pools_memory = True

    def __init__(self) -> None:
        self._id = cupy.cuda.runtime.getDevice()
        properties = _properties(self._id)
        self.name = properties["name"].decode()
        self.multiprocessors = properties["multiProcessorCount"]
        self.max_shared_bytes = properties["sharedMemPerBlockOptin"]
        # A pool of its own, so that closing returns this job's memory and leaves the user's cached.
        self._pool = cupy.cuda.MemoryPool()
        self._arrays: weakref.WeakSet[DeviceArray] = weakref.WeakSet()
        self._stagings: list[PinnedStaging] = []  # kept until their uploads are surely done

    def free_bytes(self) -> int:
        free = cupy.cuda.runtime.memGetInfo()[0] + self._pool.free_bytes()
        free += cupy.get_default_memory_pool().free_bytes()  # `_allocate` takes it back if need be
        limit = self._pool.get_limit()  # from CUPY_GPU_MEMORY_LIMIT
        return min(free, limit - self._pool.used_bytes()) if limit else free

    def empty(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        with cupy.cuda.using_allocator(self._allocate):
            array = DeviceArray(cupy.empty(shape, dtype), shape, np.dtype(dtype))
        self._arrays.add(array)
        return array

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        array = self.empty(shape, dtype)
        array.memory.data.memset_async(0, array.memory.nbytes)
        return array

    def upload(self, array: Array) -> DeviceArray:
        array = np.ascontiguousarray(array)
        uploaded = self.empty(array.shape, array.dtype)
        # CUDA has taken its own copy of pageable memory by the time this returns.
        uploaded.memory.data.copy_from_host_async(array.ctypes.data, array.nbytes)
        return uploaded

    def download(self, array: DeviceArray) -> Array:
        return array.memory.get()

    def staging(self, n_bytes: int) -> PinnedStaging:
        self._stagings.append(PinnedStaging(n_bytes))
        return self._stagings[-1]

    def adopt(self, foreign: Any) -> Cells:
        array = cupy.asarray(foreign)
        if any(step % array.itemsize for step in (array.data.ptr, *array.strides)):
            raise ValueError("X is a device array whose cells are not aligned. Pass a contiguous copy.")
        return Cells(_bytes_of(array), array.dtype, array.strides)

    def download_foreign(self, foreign: Any) -> Array:
        return cupy.asarray(foreign).get(order="A")

    def result(self, shape: tuple[int, ...], dtype: Any) -> tuple[Any, DeviceArray]:
        array = cupy.empty(shape, dtype)
        return array, _bytes_of(array)

    def sort_rows(self, array: DeviceArray) -> None:
        with cupy.cuda.using_allocator(self._allocate):
            array.memory.sort(axis=-1)

    def launch(
        self, source: str, kernel: str, blocks: int, threads: int, shared_bytes: int, arguments: list[Any]
    ) -> None:
        shared_limit = self.max_shared_bytes if shared_bytes > DEFAULT_SHARED_BYTES else 0
        function = _function(source, kernel, self._id, shared_limit)
        # The CuPy arrays get no name here, or a traceback would keep them alive past `close`.
        function(
            (blocks,),
            (threads,),
            tuple(value.memory if isinstance(value, DeviceArray) else value for value in arguments),
            shared_mem=shared_bytes,
        )

    def close(self) -> None:
        try:
            cupy.cuda.get_current_stream().synchronize()
        finally:
            for array in list(self._arrays):  # a traceback may still hold them
                array.memory = None
            self._stagings.clear()
            self._pool.free_all_blocks()

    def _allocate(self, n_bytes: int) -> Any:
        if not self.pools_memory:
            return cupy.cuda.MemoryPointer(cupy.cuda.Memory(n_bytes), 0)
        try:
            return self._pool.malloc(n_bytes)
        except MemoryError:
            cupy.get_default_memory_pool().free_all_blocks()  # what CuPy keeps of the user's dropped arrays
            return self._pool.malloc(n_bytes)


def _bytes_of(array: Any) -> DeviceArray:
    """A kernel gets only an array's address, so the CuPy array itself serves, whatever its type."""
    return DeviceArray(array, (array.nbytes,), np.dtype(np.uint8))
