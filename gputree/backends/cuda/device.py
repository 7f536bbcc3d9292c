"""The seam between the launchers and a GPU."""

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
