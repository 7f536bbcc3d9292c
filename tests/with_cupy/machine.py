"""The mock's two cards. Queued work runs as late as CUDA allows, so a missing wait gives a wrong result."""

import ctypes
import math
import threading
from collections import Counter, deque
from dataclasses import dataclass, field

import numpy as np

from tests.emulator.device import POISON

N_CARDS = 2
ALIGNMENT = 512
LEGACY_STREAMS = 0, 1


class Refusal(Exception):
    """A call returns this status of CUDA's."""

    INVALID_VALUE, OUT_OF_MEMORY, INVALID_HANDLE, NOT_SUPPORTED, CAPTURE_INVALIDATED = 1, 2, 400, 801, 901


class Block:
    def __init__(self, n_bytes, card, is_pinned):
        self._bytes = np.full(n_bytes + ALIGNMENT, POISON, np.uint8)
        self.start = self._bytes.ctypes.data + -self._bytes.ctypes.data % ALIGNMENT
        self.end = self.start + n_bytes
        self.card = card
        self.is_pinned = is_pinned


@dataclass(eq=False)
class Stream:
    card: int
    is_blocking: bool = True  # it takes turns with the legacy stream
    is_legacy: bool = False
    pending: deque = field(default_factory=deque)
    n_done: int = 0
    captured: list | None = None

    def mark(self):
        return Mark(self, self.n_done + len(self.pending))

    def takes_turns_with(self, other):
        are_neighbours = other is not self and other.card == self.card
        return (
            are_neighbours and self.is_blocking and other.is_blocking and (self.is_legacy or other.is_legacy)
        )


@dataclass
class Mark:
    """A point in a stream's queue."""

    stream: Stream
    n_before: int

    def is_reached(self):
        return self.stream.n_done >= self.n_before

    def reach(self):
        while not self.is_reached():
            self.stream.n_done += 1
            self.stream.pending.popleft()()


class Machine:
    # What a test may set.
    memory_bytes = 8 << 30  # of each card
    can_pin = True
    refused_calls = ()
    refusal = Refusal.NOT_SUPPORTED
    most_captured = math.inf  # the next launch spoils a capture

    def __init__(self):
        self.calls = Counter()
        self.faults = []
        self.blocks = {}
        self.objects = {}  # streams, events, modules, functions and graphs, by their handles
        self._legacy_streams = [Stream(card, is_legacy=True) for card in range(N_CARDS)]
        self._streams = list(self._legacy_streams)
        self._thread = threading.local()

    @property
    def card(self):
        return getattr(self._thread, "card", 0)

    def choose(self, card):
        self._thread.card = card

    def handle_for(self, thing):
        handle = 4096 + len(self.objects)
        self.objects[handle] = thing
        if isinstance(thing, Stream):
            self._streams.append(thing)
        return handle

    def used_bytes(self):
        blocks = [block for block in self.blocks.values() if block.card == self.card and not block.is_pinned]
        return sum(block.end - block.start for block in blocks)

    def allocate(self, n_bytes, is_pinned):
        self.require_no_capture("an allocation")
        if not (self.can_pin if is_pinned else self.used_bytes() + n_bytes <= self.memory_bytes):
            raise Refusal(Refusal.OUT_OF_MEMORY)
        block = Block(n_bytes, self.card, is_pinned)
        self.blocks[block.start] = block
        return block.start

    def free(self, address):
        if address:
            self.finish()
            del self.blocks[address]

    def block_of(self, address, n_bytes=1):
        """None for pageable memory."""
        blocks = list(self.blocks.values())
        return next((block for block in blocks if block.start <= address <= block.end - n_bytes), None)

    def block_on(self, card, address, n_bytes=1):
        block = self.block_of(address, n_bytes)
        assert block is not None, "a pointer to no device memory"
        assert (block.card, block.is_pinned) == (card, False), "a pointer to memory that is not this card's"
        return block

    def stream(self, handle):
        return self._legacy_streams[self.card] if handle in LEGACY_STREAMS else self.objects[handle]

    def queue(self, stream, work=lambda: None):
        """Returns the point after it."""
        if stream.captured is not None:
            stream.captured.append(work)
            self.check_capture(stream.captured)
            return None
        earlier = [other.mark() for other in self._streams if stream.takes_turns_with(other)]

        def after_earlier():
            for mark in earlier:
                mark.reach()
            work()

        stream.pending.append(after_earlier)
        return stream.mark()

    def check_capture(self, steps):
        if len(steps) > self.most_captured:
            raise Refusal(Refusal.CAPTURE_INVALIDATED)

    def wait_for(self, stream):
        self.require_no_capture("a wait")
        self.queue(stream).reach()

    def copy(self, destination, source, n_bytes, stream):
        """Pageable memory is read at once, and written before the call returns."""
        self.require_no_capture("a copy")
        if not self.block_of(source, n_bytes):
            source = ctypes.string_at(source, n_bytes)
        self.queue(stream, lambda: ctypes.memmove(destination, source, n_bytes))
        if not self.block_of(destination, n_bytes):
            self.wait_for(stream)

    def finish(self):
        for stream in self._streams:
            stream.mark().reach()

    def require_no_capture(self, what):
        assert all(stream.captured is None for stream in self._streams), f"{what} while a graph is captured"


MACHINE = Machine()
