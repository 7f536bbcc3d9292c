"""The seam between the launchers and a GPU. A subclass supplies a few calls of the CUDA runtime."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gputree.backends.cuda.layout import Layout
from gputree.backends.cuda.replay import Command, Replay, queue_each
from gputree.backends.cuda.workspace import Allocation, Part, Workspace
from gputree.core.types import Array

# Stepwise growth uploads at every level, and need not keep it all.
MAX_HELD_UPLOADS = 4096
DOWNLOAD_PIECE_BYTES = 8 << 20


class GpuMemoryError(MemoryError):
    """The card is full, where the host may not be."""


class NoKernelsError(RuntimeError):
    """The card's memory can be read, but nothing can be compiled for it."""


@dataclass(eq=False)
class DeviceArray:
    """A C-contiguous array in device memory. It is freed when dropped, or when its device closes."""

    part: Part
    shape: tuple[int, ...]
    dtype: np.dtype
    first_byte: int = 0

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def address(self) -> int:
        assert self.part.allocation is not None, "its device is closed"
        return self.part.allocation.address + self.first_byte

    def rows(self, start: int, stop: int) -> "DeviceArray":
        assert 0 <= start <= stop <= len(self)
        first_byte = self.first_byte + start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return DeviceArray(self.part, (stop - start, *self.shape[1:]), self.dtype, first_byte)

    def row(self, index: int) -> "DeviceArray":
        return replace(self.rows(index, index + 1), shape=self.shape[1:])

    def as_bytes(self) -> "DeviceArray":
        return DeviceArray(self.part, (self.nbytes,), np.dtype(np.uint8), self.first_byte)


class Cells(NamedTuple):
    """An array in device memory, of any numeric type and layout."""

    span: DeviceArray  # all the bytes between its extremes
    origin: int  # where its first cell lies among them
    dtype: np.dtype
    byte_steps: tuple[int, ...]


class Record(NamedTuple):
    """A struct that a kernel takes by value."""

    value: Array  # one element without fields, which CuPy would have NumPy describe at every launch
    arrays: list[DeviceArray]  # those that it points to


@dataclass(eq=False)
class Staging:
    """Pinned host memory, from which uploads run in the background."""

    bytes: Array
    sent: Any = None  # an event after the last upload


class Device(ABC):
    """Work is queued in order. Only downloads, `await_staging` and `close` wait for it."""

    name: str
    card: int  # its number in this process
    multiprocessors: int
    max_shared_bytes: int  # per block
    pointer_type: ClassVar[np.dtype] = np.dtype(np.uint64)
    # A sanitizer sees an overrun only if each array is an allocation of its own.
    separate_parts = False
    # Pinning is slow, so blocks that no device is using wait here for the next.
    idle_pinned: ClassVar[list[Array]]

    def __init__(self, job: Hashable | None) -> None:
        """`job` is equal for jobs that are likely to need the same memory."""
        self._workspace = Workspace(self._allocate, None if self.separate_parts else job)
        # CUDA may read an upload's source at any time until the next wait.
        self._held: list[Any] = []
        self._pinned: Array | None = None
        self._stagings: list[Staging] = []
        self._recorded: list[Command] | None = None

    def queue(self, command: Callable[..., None], *arguments: Any) -> None:
        """A launch or a fill. While `record` runs, it is only noted."""
        if self._recorded is None:
            command(*arguments)
        else:
            self._recorded.append(partial(command, *arguments))

    def record(self, work: Callable[[], None]) -> Replay | None:
        """Queue some work, and return what queues the same again. None if the host took part in it.

        The work's own code, with its allocations, is over before CUDA's capture begins.
        """
        self._recorded = []
        try:
            work()
            commands = self._recorded
        finally:
            self._recorded = None
        if commands is None:
            return None
        replay = Replay(commands, self._capture)
        replay.queue()
        return replay

    def free_bytes(self) -> int:
        return self._unallocated_bytes() + self._workspace.spare_bytes()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        n_bytes = math.prod(shape) * dtype.itemsize
        return DeviceArray(self._workspace.take(n_bytes) if n_bytes else _NOWHERE, shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        array = self.empty(shape, dtype)
        self.fill(array, 0)
        return array

    def fill(self, array: DeviceArray, byte: int) -> None:
        if array.nbytes:
            self.queue(lambda: self._set_bytes(array.address, byte, array.nbytes))

    def enlarged(self, array: DeviceArray, length: int) -> DeviceArray:
        """A longer copy."""
        longer = self.empty((length, *array.shape[1:]), array.dtype)
        if array.nbytes:
            self._stop_recording()
            self._copy_within(longer.address, array.address, array.nbytes)
        return longer

    def upload(self, array: Array | DeviceArray) -> DeviceArray:
        """A host array must not change before the next download. A device array is returned as it is."""
        if isinstance(array, DeviceArray):
            return array
        array = np.ascontiguousarray(array)
        uploaded = self.empty(array.shape, array.dtype)
        if len(self._held) >= MAX_HELD_UPLOADS:
            self._wait()
        if array.nbytes:
            self._stop_recording()
            self._held.append(array)
            self._copy_up(uploaded.address, array)
        return uploaded

    def upload_lasting(self, arrays: dict[str, Array]) -> dict[str, DeviceArray]:
        """Copies that outlive the closing. They are complete, so any device of this card may read them."""
        copies = {}
        for name, array in arrays.items():
            part = Part(self._allocate(array.nbytes), 0, 0) if array.nbytes else _NOWHERE
            copies[name] = DeviceArray(part, array.shape, array.dtype)
            if array.nbytes:
                self._held.append((contiguous := np.ascontiguousarray(array), part))
                self._copy_up(copies[name].address, contiguous)
        self._wait()
        return copies

    def download(self, array: DeviceArray, out: Array | None = None) -> Array:
        out = np.empty(array.shape, array.dtype) if out is None else out
        assert (out.shape, out.dtype, out.flags.c_contiguous) == (array.shape, array.dtype, True)
        if array.nbytes:
            self._stop_recording()
            self._copy_down(out, array.address)
            self._wait()
        return out

    def stagings(self, count: int, n_bytes: int) -> list[Staging]:
        """Buffers that take the place of any earlier ones."""
        for earlier in self._stagings:
            self.await_staging(earlier)
        if self._pinned is None:
            with suppress(IndexError):
                self._pinned = self.idle_pinned.pop()
        if self._pinned is None or len(self._pinned) < count * n_bytes:
            self._pinned = self._pin(count * n_bytes)
        self._stagings = [Staging(part) for part in self._pinned[: count * n_bytes].reshape(count, n_bytes)]
        return self._stagings

    def send(self, staging: Staging, destination: DeviceArray) -> None:
        self._stop_recording()
        self._copy_up(destination.address, staging.bytes[: destination.nbytes])
        staging.sent = self._record_event()

    def await_staging(self, staging: Staging) -> None:
        """Its bytes may then be written again."""
        if staging.sent is not None:
            self._await_event(staging.sent)
            staging.sent = None

    def adopt(self, foreign: Any) -> Cells:
        """Another library's device array, without a copy. Work that is queued later sees it complete."""
        self._follow_writer(foreign)
        layout = Layout.of(foreign)
        if any(step % layout.dtype.itemsize for step in (layout.address, *layout.byte_steps)):
            raise ValueError("The cells of a device array are not aligned. Pass a contiguous copy.")
        return Cells(_span(layout, foreign), layout.origin, layout.dtype, layout.byte_steps)

    def download_foreign(self, foreign: Any) -> Array:
        """It takes no device memory, since a full card is one reason to come here."""
        self._follow_writer(foreign)
        layout = Layout.of(foreign)
        steps = layout.byte_steps
        is_by_column = len(steps) > 1 and abs(steps[0]) < abs(steps[-1])
        out = np.empty(layout.shape, layout.dtype, "F" if is_by_column else "C")
        if not out.size:
            return out
        if out.strides == steps:
            self.download(_span(layout, foreign), out.ravel("K").view(np.uint8))
            return out
        for index, piece in layout.pieces(DOWNLOAD_PIECE_BYTES):
            span = self.download(_span(piece, foreign))
            out[index] = np.ndarray(piece.shape, piece.dtype, span.data, piece.origin, steps)
        return out

    def result(self, shape: tuple[int, ...], dtype: Any) -> tuple[Any, DeviceArray]:
        """A new array for the user, which outlives the device's closing, and the same for a kernel."""
        self._stop_recording()
        array = self._new_foreign(shape, np.dtype(dtype))
        allocation = Allocation(array.__cuda_array_interface__["data"][0], array)
        return array, DeviceArray(Part(allocation, 0, 0), shape, np.dtype(dtype))

    def upload_foreign(self, array: Array) -> Any:
        """A copy for the user, as from `result`."""
        foreign, own = self.result(array.shape, array.dtype)
        self._copy_up(own.address, contiguous := np.ascontiguousarray(array))
        self._held.append(contiguous)
        self._wait()
        return foreign

    def close(self) -> None:
        """Hand all memory back, also that of arrays which are still referred to."""
        try:
            self._wait()
            if self._pinned is not None:
                self.idle_pinned.append(self._pinned)
        finally:
            self._pinned, self._stagings = None, []
            self._workspace.close()

    def pointer(self, array: DeviceArray | None) -> Any:
        """As an element of `pointer_type`. An empty array is a null pointer."""
        return array.address if array is not None and array.nbytes else 0

    def _wait(self) -> None:
        self._synchronize()
        self._held.clear()

    def _stop_recording(self) -> None:
        """What has been noted is queued, and what follows is not noted."""
        commands, self._recorded = self._recorded, None
        queue_each(commands or [])

    def _follow_writer(self, foreign: Any) -> None:
        """DLPack has the array's own library order the streams. PyTorch's array interface names none."""
        self._stop_recording()
        if hasattr(foreign, "__dlpack__"):
            with suppress(BufferError):  # an array that DLPack cannot describe
                foreign.__dlpack__(stream=self._stream_handle())
                return
        stream = foreign.__cuda_array_interface__.get("stream")
        if stream is not None and stream != self._stream_handle():
            self._await_stream(stream)

    @abstractmethod
    def launch(
        self, source: str, kernel: str, blocks: int, threads: int, shared_bytes: int, arguments: list[Any]
    ) -> None:
        """Arguments are device arrays, records and NumPy scalars. The source is compiled at its first use."""

    @abstractmethod
    def stage(self, name: str) -> AbstractContextManager[Any]:
        """Names what is queued within, for a profiler."""

    @abstractmethod
    def holds(self, foreign: Any) -> bool:
        """Whether a device array lies on this card."""

    @abstractmethod
    def _allocate(self, n_bytes: int) -> Allocation:
        """Raises `GpuMemoryError` if there is no room."""

    @abstractmethod
    def _unallocated_bytes(self) -> int: ...

    @abstractmethod
    def _pin(self, n_bytes: int) -> Array: ...

    @abstractmethod
    def _new_foreign(self, shape: tuple[int, ...], dtype: np.dtype) -> Any: ...

    @abstractmethod
    def _set_bytes(self, address: int, byte: int, n_bytes: int) -> None: ...

    @abstractmethod
    def _copy_up(self, address: int, source: Array) -> None: ...

    @abstractmethod
    def _copy_down(self, destination: Array, address: int) -> None: ...

    @abstractmethod
    def _copy_within(self, destination: int, source: int, n_bytes: int) -> None: ...

    @abstractmethod
    def _capture(self, queue: Command) -> Command:
        """What launches a graph of the commands that `queue` gives. Raises `CaptureError`."""

    @abstractmethod
    def _stream_handle(self) -> int:
        """As DLPack and the array interface name a stream: the legacy default one is 1."""

    @abstractmethod
    def _record_event(self) -> Any: ...

    @abstractmethod
    def _await_event(self, event: Any) -> None: ...

    @abstractmethod
    def _await_stream(self, handle: int) -> None: ...

    @abstractmethod
    def _synchronize(self) -> None: ...


def _span(layout: Layout, owner: Any) -> DeviceArray:
    allocation = Allocation(layout.address - layout.origin, owner)
    return DeviceArray(Part(allocation, 0, 0), (layout.span_bytes,), np.dtype(np.uint8))


_NOWHERE = Part(Allocation(0, None), 0, 0)
