"""The emulated `Device`. It is strict where a real one is, and where a real one fails silently."""

import ctypes
import itertools
import weakref
import zlib
from collections import Counter
from contextlib import nullcontext
from functools import cache, partial

import numpy as np

from gputree.backends.cuda.device import Device, DeviceArray, GpuMemoryError, Record
from gputree.backends.cuda.replay import CaptureError, queue_each
from gputree.backends.cuda.workspace import ALIGNMENT, Allocation
from tests.emulator.compiler import library_of

POISON = 0xA5

_seeds = itertools.count(1)


class KernelFault(Exception):
    pass


class Argument(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("bits", "begin", "end")]
    _fields_ += [(name, ctypes.c_int) for name in ("is_array", "kind", "size")]


class Launch(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint) for name in ("blocks", "threads", "shared_bytes", "seed", "n_arguments")
    ]
    _fields_ += [("arguments", ctypes.POINTER(Argument))]


class EmulatedArray:
    """Device memory. As with CuPy, the host gets at its contents only through `get`."""

    def __init__(self, contents):
        self._contents = contents

    @classmethod
    def poisoned(cls, shape, dtype):
        n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        raw = np.full(n_bytes + ALIGNMENT, POISON, np.uint8)
        return cls(np.ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT))

    @property
    def __cuda_array_interface__(self):
        return self._contents.__array_interface__

    def __array__(self, *args, **kwargs):
        raise TypeError("Device memory cannot be read from the host.")

    def __getitem__(self, slices):
        return EmulatedArray(self._contents[slices])

    def get(self):
        return self._contents.copy()


def to_device(array):
    """What `cupy.asarray` does on a real GPU."""
    return EmulatedArray(np.array(array, order="K"))


class EmulatedDevice(Device):
    """Counts what crosses to and from the host, which waits for every read and for work that it blocks on.

    `launches` counts the kernels and memsets that run, and `n_calls` the calls that queue them.
    """

    name = "emulated GPU"
    card = 0
    multiprocessors = 2
    can_capture = True
    pointer_type = np.dtype([(name, np.uint64) for name in ("pointer", "begin", "end")], align=True)
    idle_pinned = []

    def __init__(
        self, job=None, memory_bytes=8 << 30, max_shared_bytes=64 << 10, fault=None, separate_parts=True
    ):
        """A `fault` is a kernel's name, some of the source, and what that kernel is to have in its place."""
        self.memory_bytes, self.max_shared_bytes = memory_bytes, max_shared_bytes
        self._fault, self.separate_parts = fault, separate_parts
        super().__init__(job)
        self.launches = Counter()
        self.n_reads = self.n_uploads = self.n_waits = self.bytes_up = self.bytes_down = 0
        self._graph = None  # while one is captured
        self.n_calls = self.n_allocations = self.n_pinned = self.peak_bytes = 0
        self._allocations = weakref.WeakSet()
        self._n_queued = self._n_done = 0
        self._uploads = []  # that may be under way: when each was queued, its source, and a checksum

    def used_bytes(self):
        return sum(array._contents.nbytes for array in self._allocations)

    def pointer(self, array):
        address = super().pointer(array)
        return address, address, address and address + array.nbytes

    def launch(self, source, kernel, blocks, threads, shared_bytes, arguments):
        if not (0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0):
            raise KernelFault(f"{kernel}: impossible grid of {blocks} blocks of {threads} threads")
        if shared_bytes > self.max_shared_bytes:
            raise KernelFault(f"{kernel}: {shared_bytes} bytes of shared memory are too many")
        frozen = list(map(self._packed, arguments))
        run = partial(run_kernel, source, kernel, blocks, threads, shared_bytes, frozen, self._fault)
        is_captured = self._graph is not None
        parts = {array.part for argument in arguments if is_captured for array in _arrays_in(argument)}
        self._call(kernel, run, parts)

    def stage(self, name):
        return nullcontext()

    def holds(self, foreign):
        return True

    def _packed(self, value):
        if isinstance(value, DeviceArray):
            return Argument(*self.pointer(value), True, ord(value.dtype.kind), value.dtype.itemsize)
        if isinstance(value, Record):
            if any(array.part.allocation is None for array in value.arrays):
                raise KernelFault("a record points to memory that has been freed")
            return record_argument(value.value)
        if not isinstance(value, np.generic):
            kind = type(value).__name__
            raise KernelFault(f"wrong type of argument: {kind} is no device array, record or NumPy scalar")
        bits = int.from_bytes(value.tobytes(), "little")
        return Argument(bits, 0, 0, False, ord(value.dtype.kind), value.dtype.itemsize)

    def _call(self, name, run, parts=()):
        """`run` has the arguments' values as they are now. It does not keep the memory that they point to."""
        step = partial(self._run, name, run, [weakref.ref(part) for part in parts])
        if self._graph is None:
            self._queue_steps([step])
        else:
            self._graph.append(step)

    def _queue_steps(self, steps):
        self.n_calls += 1
        queue_each(steps)

    def _run(self, name, run, parts):
        if any(part() is None or part().allocation is None for part in parts):
            raise KernelFault(f"{name}: a graph points to memory that has been freed")
        self._n_queued += 1
        self.launches[name] += 1
        run()

    def _capture(self, queue):
        if not self.can_capture:
            raise CaptureError("this emulated GPU has no graphs")
        self._graph = steps = []
        try:
            queue()
        finally:
            self._graph = None
        return partial(self._queue_steps, steps)

    def _refuse_in_capture(self, what):
        if self._graph is not None:
            raise KernelFault(f"{what} while a graph is captured")

    def _allocate(self, n_bytes):
        self._refuse_in_capture("an allocation")
        if n_bytes > self._unallocated_bytes():
            raise GpuMemoryError("The emulated GPU is out of memory.")
        self.n_allocations += 1
        self._allocations.add(array := EmulatedArray.poisoned((n_bytes,), np.uint8))
        self.peak_bytes = max(self.peak_bytes, self.used_bytes())
        return Allocation(array._contents.ctypes.data, array)

    def _unallocated_bytes(self):
        return self.memory_bytes - self.used_bytes()

    def _pin(self, n_bytes):
        self.n_pinned += 1
        return np.full(n_bytes, POISON, np.uint8)

    def _new_foreign(self, shape, dtype):
        return EmulatedArray.poisoned(shape, dtype)

    def _set_bytes(self, address, byte, n_bytes):
        self._call("memset", partial(ctypes.memset, address, byte, n_bytes))

    def _copy_up(self, address, source):
        self._refuse_in_capture("an upload")
        self._n_queued += 1
        self.n_uploads += 1
        self.bytes_up += source.nbytes
        ctypes.memmove(address, source.ctypes.data, source.nbytes)
        owner = source.base if isinstance(source.base, np.ndarray) else source
        self._uploads.append(
            (
                self._n_queued,
                weakref.ref(owner),
                source.ctypes.data,
                source.nbytes,
                _checksum(address, source.nbytes),
            )
        )

    def _copy_down(self, destination, address):
        self._refuse_in_capture("a read")
        self._n_queued += 1
        self.n_reads += 1
        self.bytes_down += destination.nbytes
        ctypes.memmove(destination.ctypes.data, address, destination.nbytes)

    def _copy_within(self, destination, source, n_bytes):
        self._refuse_in_capture("a copy")
        self._n_queued += 1
        ctypes.memmove(destination, source, n_bytes)

    def _stream_handle(self):
        return 1

    def _record_event(self):
        return self._n_queued

    def _await_event(self, event):
        self._refuse_in_capture("a wait")
        if event > self._n_done:
            self.n_waits += 1
            self._n_done = event
        done = [upload for upload in self._uploads if upload[0] <= event]
        self._uploads = self._uploads[len(done) :]
        for _, owner, address, n_bytes, checksum in done:
            if owner() is None or _checksum(address, n_bytes) != checksum:
                raise KernelFault(
                    "the source of an upload was changed or freed before the host had waited for it"
                )

    def _await_stream(self, handle):
        self.n_waits += 1

    def _synchronize(self):
        self._await_event(self._n_queued)


def run_kernel(source, kernel, blocks, threads, shared_bytes, arguments, fault=None):
    """`arguments` is a list of `Argument`."""
    packed = (Argument * len(arguments))(*arguments)
    launch = Launch(blocks, threads, shared_bytes, next(_seeds), len(packed), packed)
    if message := _launcher_of(source, kernel, fault)(ctypes.byref(launch)):
        raise KernelFault(f"{kernel}: {message.decode()}")


def record_argument(value):
    """It has its own copy of the struct."""
    copy = ctypes.create_string_buffer(value.tobytes())
    argument = Argument(ctypes.addressof(copy), 0, 0, False, ord("V"), value.nbytes)
    argument.copy = copy
    return argument


def _arrays_in(argument):
    if isinstance(argument, Record):
        return argument.arrays
    return [argument] if isinstance(argument, DeviceArray) else []


@cache
def _launcher_of(source, kernel, fault):
    is_faulty = fault and fault[0] == kernel
    library = library_of(source.replace(*fault[1:]), kernel) if is_faulty else library_of(source)
    function = getattr(library, f"launch_{kernel}")
    function.restype = ctypes.c_char_p
    return function


def _checksum(address, n_bytes):
    return zlib.crc32((ctypes.c_char * n_bytes).from_address(address))
