"""Where the cells of another library's device array lie."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Layout(NamedTuple):
    address: int  # of the first cell
    shape: tuple[int, ...]
    dtype: np.dtype
    byte_steps: tuple[int, ...]

    @classmethod
    def of(cls, foreign: Any) -> "Layout":
        interface = foreign.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise ValueError("A device array with a mask cannot be read. Put NaN in place of missing values.")
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        steps = interface.get("strides") or [
            dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))
        ]
        return cls(interface["data"][0], shape, dtype, tuple(steps))

    @property
    def origin(self) -> int:
        """How far the first cell lies above the lowest."""
        return -sum(reach for reach in self._reaches() if reach < 0)

    @property
    def span_bytes(self) -> int:
        return sum(map(abs, self._reaches())) + self.dtype.itemsize

    def pieces(self, most_bytes: int) -> Iterator[tuple[tuple[slice, ...], "Layout"]]:
        """Slices of the axis with the longest steps, each of about so many bytes, and their layouts."""
        axis = max(
            range(len(self.shape)), key=lambda axis: (self.shape[axis] > 1, abs(self.byte_steps[axis]))
        )
        length, step = self.shape[axis], self.byte_steps[axis]
        piece_length = max(most_bytes // max(abs(step), 1), 1)
        for start in range(0, length, piece_length):
            stop = min(start + piece_length, length)
            shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
            piece = self._replace(address=self.address + start * step, shape=shape)
            yield (*[slice(None)] * axis, slice(start, stop)), piece

    def _reaches(self) -> list[int]:
        return [(length - 1) * step for length, step in zip(self.shape, self.byte_steps, strict=True)]
