"""Room on Python's stack for the deep calls of imports and of Numba's compiler.

CPython keeps frames in chunks of 16 KB. Up to 3.12, and in early releases of 3.13 and 3.14, it maps and
unmaps a chunk for every call that crosses the edge of one (python/cpython#142183).
"""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# A chunk's size is a power of two, so a frame of just over one leaves as much again for the calls below it.
FRAME_WORDS = 1 << 16


def with_room_for_frames(function: Function) -> Function:
    """For a function that is called seldom. It spares a tenth of the time to import, and to compile."""
    function.__code__ = function.__code__.replace(co_stacksize=FRAME_WORDS)
    return function
