"""The emulated `Device`. It is strict where a real one is, and where a real one fails silently."""

import ctypes
import itertools
import weakref
from collections import Counter

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gputree.backends.cuda.device import Cells, DeviceArray
from tests.emulator.compiler import library_of

POISON = 0xA5
ALIGNMENT = 256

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
        return self._contents.__array_interface__ | {"data": (0, False)}

    def __array__(self, *args, **kwargs):
        raise TypeError("Device memory cannot be read from the host.")

    def __getitem__(self, slices):
        return EmulatedArray(self._contents[slices])

    def get(self):
        return self._contents.copy()


def to_device(array):
    """What `cupy.asarray` does on a real GPU."""
    return EmulatedArray(np.array(array, order="K"))


class EmulatedStaging:
    """An upload happens as late as it may, so refilling the buffer too early corrupts it."""

    def __init__(self, device, n_bytes):
        self._device, self._bytes = device, np.full(n_bytes, POISON, np.uint8)

    def wait(self):
        self._device.finish_uploads()
        return self._bytes

    def send(self, destination, n_bytes):
        assert n_bytes <= min(len(self._bytes), destination.memory._contents.nbytes)
        self._device.pending_uploads.append((destination.memory._contents[:n_bytes], self._bytes[:n_bytes]))


class EmulatedDevice:
    name = "emulated GPU"
    multiprocessors = 2

    def __init__(self, memory_bytes=8 << 30, max_shared_bytes=64 << 10, edit_source=lambda source: source):
        self.memory_bytes, self.max_shared_bytes, self._edit_source = (
            memory_bytes,
            max_shared_bytes,
            edit_source,
        )
        self.launches, self.n_downloads, self.pending_uploads = Counter(), 0, []
        self._arrays, self.bytes_moved = weakref.WeakSet(), 0

    def used_bytes(self):
        return sum(array.memory._contents.nbytes for array in self._arrays if array.memory is not None)

    def free_bytes(self):
        return self.memory_bytes - self.used_bytes()

    def empty(self, shape, dtype):
        if int(np.prod(shape)) * np.dtype(dtype).itemsize > self.free_bytes():
            raise MemoryError("The emulated GPU is out of memory.")
        array = DeviceArray(EmulatedArray.poisoned(shape, dtype), shape, np.dtype(dtype))
        self._arrays.add(array)
        return array

    def zeros(self, shape, dtype):
        return self.upload(np.zeros(shape, dtype))

    def upload(self, array):
        uploaded = self.empty(array.shape, array.dtype)
        uploaded.memory._contents[...] = array
        self.bytes_moved += array.nbytes
        return uploaded

    def download(self, array):
        self.n_downloads += 1
        self.bytes_moved += array.memory._contents.nbytes
        self.finish_uploads()
        return array.memory.get()

    def staging(self, n_bytes):
        return EmulatedStaging(self, n_bytes)

    def finish_uploads(self):
        for destination, source in self.pending_uploads:
            destination[:] = source
        self.pending_uploads.clear()

    def adopt(self, foreign):
        return Cells(_bytes_of(foreign), foreign._contents.dtype, foreign._contents.strides)

    def download_foreign(self, foreign):
        return foreign.get()

    def result(self, shape, dtype):
        array = EmulatedArray.poisoned(shape, dtype)
        return array, _bytes_of(array)

    def sort_rows(self, array):
        assert (array.dtype, len(array.shape)) == (np.float64, 2)
        array.memory._contents.sort()

    def launch(self, source, kernel, blocks, threads, shared_bytes, arguments):
        if not (0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0):
            raise KernelFault(f"{kernel}: impossible grid of {blocks} blocks of {threads} threads")
        if shared_bytes > self.max_shared_bytes:
            raise KernelFault(f"{kernel}: {shared_bytes} bytes of shared memory are too many")
        self.finish_uploads()
        self.launches[kernel] += 1
        packed = (Argument * len(arguments))(*map(_packed, arguments))
        function = getattr(library_of(self._edit_source(source)), f"launch_{kernel}")
        function.restype = ctypes.c_char_p
        if fault := function(
            ctypes.byref(Launch(blocks, threads, shared_bytes, next(_seeds), len(packed), packed))
        ):
            raise KernelFault(f"{kernel}: {fault.decode()}")

    def close(self):
        for array in self._arrays:
            array.memory = None


def _bytes_of(array):
    return DeviceArray(array, (array._contents.nbytes,), np.dtype(np.uint8))


def _packed(value):
    if isinstance(value, DeviceArray):
        contents = value.memory._contents
        begin, end = byte_bounds(contents)
        return Argument(contents.ctypes.data, begin, end, True, ord(value.dtype.kind), value.dtype.itemsize)
    if not isinstance(value, np.generic):
        raise KernelFault(
            f"wrong type of argument: {type(value).__name__} is neither a device array nor a NumPy scalar"
        )
    return Argument(
        int.from_bytes(value.tobytes(), "little"), 0, 0, False, ord(value.dtype.kind), value.dtype.itemsize
    )
