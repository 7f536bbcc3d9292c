"""The real `Device`: the only file that imports CuPy. Work goes to CuPy's current stream on its card."""

from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from typing import Any

import cupy
import numpy as np
from cupy.cuda import nvtx, runtime

from gputree.backends.cuda.device import Cells, Device, DeviceArray, GpuMemoryError, NoKernelsError, Record
from gputree.backends.cuda.program import COMPILE_OPTIONS
from gputree.backends.cuda.replay import CaptureError, Command
from gputree.backends.cuda.workspace import Allocation
from gputree.core.progress import announce_compilation
from gputree.core.types import Array

LEAST_CUPY = (14, 1)
OUT_OF_MEMORY = 2  # the status in both the runtime and the driver
LEGACY_STREAM = 1
CUDA_ERRORS = runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError


def why_no_card(near: Any) -> str | None:
    if tuple(map(int, cupy.__version__.split(".")[:2])) < LEAST_CUPY:
        return f"CuPy is version {cupy.__version__}, and gputree needs {'.'.join(map(str, LEAST_CUPY))}."
    try:
        if not runtime.getDeviceCount():
            return "no CUDA device was found."
        with cupy.cuda.Device(card_of(near)):
            runtime.memGetInfo()  # fails in a forked child, or on a card that another process holds
    except Exception as error:  # CuPy's errors for a missing driver or library share no other base
        return f"CuPy cannot use a GPU: {error}"
    return None


def why_no_compiler(card: int) -> str | None:
    try:
        with cupy.cuda.Device(card), suppress(GpuMemoryError), _telling_shortage():
            _check_compiler(card)
    except Exception as error:  # from NVRTC, or from the search for it and its headers
        return f"CuPy cannot compile for this GPU: {error}"
    return None


def card_of(array: Any) -> int:
    """Where a device array lies. For None, or an empty array, the current card."""
    address = 0 if array is None else array.__cuda_array_interface__["data"][0]
    card = runtime.pointerGetAttributes(address).device if address else -1
    return card if card >= 0 else runtime.getDevice()


@cache
def _check_compiler(card: int) -> None:
    """Compiling needs headers that a runtime image may lack, and an NVRTC that knows the card."""
    cupy.RawModule(code='extern "C" __global__ void probe() {}').get_function("probe")


@cache
def _module(source: str, card: int) -> Any:
    announce_compilation(
        "gputree is loading its CUDA kernels, and compiling them if this is their first use."
    )
    return cupy.RawModule(code=source, options=COMPILE_OPTIONS)


@cache
def _function(source: str, kernel: str, card: int, has_dynamic_memory: bool) -> Any:
    if reason := why_no_compiler(card):
        raise NoKernelsError(f"The CUDA back end is not usable: {reason.rstrip('.')}.")
    with _telling_shortage():
        function = _module(source, card).get_function(kernel)
    if has_dynamic_memory:  # a block gets over 48 KB only if its kernel has asked
        most = _properties(card)["sharedMemPerBlockOptin"]
        function.max_dynamic_shared_size_bytes = most - function.shared_size_bytes
    return function


@cache
def _properties(card: int) -> dict[str, Any]:
    return runtime.getDeviceProperties(card)


@contextmanager
def _telling_shortage() -> Iterator[None]:
    """CuPy's pool and RMM raise MemoryError, and CUDA itself gives a status."""
    try:
        yield
    except (MemoryError, *CUDA_ERRORS) as error:
        if getattr(error, "status", OUT_OF_MEMORY) != OUT_OF_MEMORY:
            raise
        raise GpuMemoryError(f"The GPU is out of memory: {str(error).rstrip('.')}.") from error


def _pool() -> Any:
    """None if the user has set another allocator than one of CuPy's pools."""
    pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return pool if isinstance(pool, cupy.cuda.MemoryPool) else None


class CupyDevice(Device):
    idle_pinned = []

    def __init__(self, near: Any, job: Hashable | None) -> None:
        super().__init__(job)
        self.card, self._earlier_card = card_of(near), runtime.getDevice()
        properties = _properties(self.card)
        self.name = properties["name"].decode()
        self.multiprocessors = properties["multiProcessorCount"]
        self.max_shared_bytes = properties["sharedMemPerBlockOptin"]
        if self.card != self._earlier_card:
            runtime.setDevice(self.card)
        self._stream = cupy.cuda.get_current_stream()
        self._is_starting_job = job is not None

    def launch(
        self, source: str, kernel: str, blocks: int, threads: int, shared_bytes: int, arguments: list[Any]
    ) -> None:
        function = _function(source, kernel, self.card, shared_bytes > 0)
        values = tuple(map(self._by_value, arguments))
        try:
            function((blocks,), (threads,), values, shared_mem=shared_bytes, stream=self._stream)
        except CUDA_ERRORS:  # CUDA takes memory of its own for a kernel's code and its threads' stacks
            with _telling_shortage():  # not around the launch, whose time it would add to
                raise

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if not nvtx.available:
            yield
            return
        nvtx.RangePush(name)
        try:
            yield
        finally:
            nvtx.RangePop()

    def holds(self, foreign: Any) -> bool:
        return card_of(foreign) == self.card

    def adopt(self, foreign: Any) -> Cells:
        """An array on another card is copied, by way of the host: not every pair of cards is linked."""
        if self.holds(foreign):
            return super().adopt(foreign)
        with closing(CupyDevice(foreign, None)) as other_card:
            copy = np.ascontiguousarray(other_card.download_foreign(foreign))
        return Cells(self.upload(copy).as_bytes(), 0, copy.dtype, copy.strides)

    def close(self) -> None:
        try:
            super().close()
        finally:
            if self.card != self._earlier_card:
                runtime.setDevice(self._earlier_card)

    def _by_value(self, argument: Any) -> Any:
        """CuPy passes a host array of one element as its bytes."""
        if isinstance(argument, Record):
            return argument.value
        return np.uint64(self.pointer(argument)) if isinstance(argument, DeviceArray) else argument

    def _allocate(self, n_bytes: int) -> Allocation:
        pool = _pool() if self._is_starting_job else None
        self._is_starting_job = False
        pool_bytes = pool.total_bytes() if pool else 0
        with _telling_shortage():
            memory = cupy.cuda.Memory(n_bytes) if self.separate_parts else cupy.cuda.alloc(n_bytes)
        if pool and pool.total_bytes() > pool_bytes:
            # A repeated job takes one block, and the pool cannot join the pieces that its first run has left.
            pool.free_all_blocks(self._stream)
        return Allocation(memory.ptr, memory)

    def _unallocated_bytes(self) -> int:
        free, total = runtime.memGetInfo()
        if not (pool := _pool()):
            return total  # another allocator does not say what it holds in reserve, so it is simply tried
        free += pool.free_bytes()
        limit = pool.get_limit()  # from CUPY_GPU_MEMORY_LIMIT
        return min(free, limit - pool.used_bytes()) if limit else free

    def _pin(self, n_bytes: int) -> Array:
        try:
            return np.frombuffer(cupy.cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes)
        except (MemoryError, *CUDA_ERRORS):  # as in WSL, which limits it; pageable memory is only slower
            return np.empty(n_bytes, np.uint8)

    def _new_foreign(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        with _telling_shortage():
            return cupy.empty(shape, dtype)

    def _set_bytes(self, address: int, byte: int, n_bytes: int) -> None:
        runtime.memsetAsync(address, byte, n_bytes, self._stream.ptr)

    def _copy_up(self, address: int, source: Array) -> None:
        self._copy(address, source.ctypes.data, source.nbytes, runtime.memcpyHostToDevice)

    def _copy_down(self, destination: Array, address: int) -> None:
        self._copy(destination.ctypes.data, address, destination.nbytes, runtime.memcpyDeviceToHost)

    def _copy_within(self, destination: int, source: int, n_bytes: int) -> None:
        self._copy(destination, source, n_bytes, runtime.memcpyDeviceToDevice)

    def _copy(self, destination: int, source: int, n_bytes: int, kind: int) -> None:
        runtime.memcpyAsync(destination, source, n_bytes, kind, self._stream.ptr)

    def _capture(self, queue: Command) -> Command:
        """On a stream of its own: the default one cannot be captured, and the user's may be shared."""
        users_stream = self._stream
        try:
            self._stream = cupy.cuda.Stream(non_blocking=True)
            self._stream.begin_capture()
            try:
                queue()
            finally:
                graph = self._stream.end_capture()
        except (GpuMemoryError, *CUDA_ERRORS) as error:
            raise CaptureError(str(error)) from error
        finally:
            self._stream = users_stream
        return _telling_shortage()(partial(graph.launch, users_stream))

    def _stream_handle(self) -> int:
        return self._stream.ptr or LEGACY_STREAM

    def _record_event(self) -> Any:
        return self._stream.record(cupy.cuda.Event(disable_timing=True))

    def _await_event(self, event: Any) -> None:
        event.synchronize()

    def _await_stream(self, handle: int) -> None:
        runtime.streamSynchronize(handle)

    def _synchronize(self) -> None:
        self._stream.synchronize()
