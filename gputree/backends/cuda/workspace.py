"""One job's device memory. A job that has run before gets it all in one allocation."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

ALIGNMENT = 256
MAX_REMEMBERED_JOBS = 64

# The most bytes that each recent job's parts have spanned.
_peak_bytes: dict[Hashable, int] = {}


class Allocation(NamedTuple):
    address: int
    owner: Any  # dropping it frees the memory


class Part:
    """Memory that lasts until this is dropped, or its workspace closes."""

    def __init__(self, allocation: Allocation, offset: int, n_bytes: int) -> None:
        self.allocation: Allocation | None = allocation
        self.offset, self.n_bytes = offset, n_bytes


class Workspace:
    """Each part takes the first gap in a range of offsets. Those that end within the block lie in it, and
    the others are allocations of their own. Work is queued in order, so a gap can be used again at once.
    """

    def __init__(self, allocate: Callable[[int], Allocation], job: Hashable | None) -> None:
        self._allocate, self._job = allocate, job
        self._parts: weakref.WeakSet[Part] = weakref.WeakSet()
        self._block: Allocation | None = None
        self._block_bytes = _peak_bytes.get(job, 0)
        self._reached = 0

    def take(self, n_bytes: int) -> Part:
        if self._block_bytes and self._block is None:
            try:
                self._block = self._allocate(self._block_bytes)
            except MemoryError:  # the parts may still fit one by one, or shrink to what is free
                self._block_bytes = 0
        span = -(-n_bytes // ALIGNMENT) * ALIGNMENT
        offset = self._first_gap(span)
        if self._block is not None and offset + span <= self._block_bytes:
            allocation = Allocation(self._block.address + offset, self._block.owner)
        else:
            allocation = self._allocate(n_bytes)
        part = Part(allocation, offset, span)
        self._parts.add(part)
        self._reached = max(self._reached, offset + span)
        return part

    def spare_bytes(self) -> int:
        """Of the block, which the allocator counts as used."""
        if self._block is None:
            return 0
        inside = [part for part in self._parts if part.offset + part.n_bytes <= self._block_bytes]
        return self._block_bytes - sum(part.n_bytes for part in inside)

    def close(self) -> None:
        for part in list(self._parts):  # a traceback may still hold them
            part.allocation = None
        self._block, self._block_bytes = None, 0
        if self._job is not None:
            if len(_peak_bytes) >= MAX_REMEMBERED_JOBS:
                _peak_bytes.clear()
            _peak_bytes[self._job] = self._reached

    def _first_gap(self, n_bytes: int) -> int:
        offset = 0
        for start, length in sorted([(part.offset, part.n_bytes) for part in self._parts]):
            if start - offset >= n_bytes:
                break
            offset = start + length
        return offset
