"""The seam between the launchers and a GPU. The tests put an emulator behind it."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gputree.core.types import Array


@dataclass(eq=False)
class DeviceArray:
    """A C-contiguous array in device memory. It is freed when dropped, or when its device closes."""

    memory: Any  # the device's own handle
    shape: tuple[int, ...]
    dtype: np.dtype


class Cells(NamedTuple):
    """A table in device memory, of any numeric type and layout."""

    first_byte: DeviceArray
    dtype: np.dtype
    byte_steps: tuple[int, ...]  # from row to row, and from column to column


class Staging(Protocol):
    """Pinned host memory, from which uploads run in the background."""

    def wait(self) -> Array:
        """Its bytes, once the last upload from them is done."""

    def send(self, destination: DeviceArray, n_bytes: int) -> None: ...


class Device(Protocol):
    """Work is queued in order. Only downloads and `Staging.wait` wait for it."""

    name: str
    multiprocessors: int
    max_shared_bytes: int  # per block

    def free_bytes(self) -> int: ...

    def empty(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray: ...

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray: ...

    def upload(self, array: Array) -> DeviceArray: ...

    def download(self, array: DeviceArray) -> Array: ...

    def staging(self, n_bytes: int) -> Staging: ...

    def adopt(self, foreign: Any) -> Cells:
        """Another library's device array, without a copy."""

    def download_foreign(self, foreign: Any) -> Array: ...

    def result(self, shape: tuple[int, ...], dtype: Any) -> tuple[Any, DeviceArray]:
        """A new array for the user, which outlives the device's closing, and its bytes for a kernel."""

    def sort_rows(self, array: DeviceArray) -> None:
        """Sort each row of a float64 matrix in place, NaN last."""

    def launch(
        self, source: str, kernel: str, blocks: int, threads: int, shared_bytes: int, arguments: list[Any]
    ) -> None:
        """Arguments are device arrays and NumPy scalars. The source is compiled at its first use."""

    def close(self) -> None:
        """Free all memory, also that of arrays which are still referred to."""


def open_device() -> Device:
    if reason := why_unusable():
        raise RuntimeError(f"The CUDA back end is not usable: {reason}")
    from gputree.backends.cuda.cupy_device import CupyDevice

    return CupyDevice()


def why_unusable() -> str | None:
    try:
        from gputree.backends.cuda.cupy_device import why_no_gpu
    except ImportError as error:
        if error.name == "cupy":
            return "CuPy is not installed. Add gputree's extra 'cuda13', or 'cuda12' for a driver before 580."
        return f"CuPy cannot be loaded: {error}"
    return why_no_gpu()
