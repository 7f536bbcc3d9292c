"""Work that is queued again and again with the same arguments, as one CUDA graph where that can be had."""

from collections.abc import Callable
from functools import partial

Command = Callable[[], None]


class CaptureError(RuntimeError):
    """CUDA would not make a graph of some commands. None of them has been queued."""


class Replay:
    """The commands refer to the arrays that they use, so their memory lasts as long as the graph."""

    def __init__(self, commands: list[Command], capture: Callable[[Command], Command]) -> None:
        self._queue_each = partial(queue_each, commands)
        self.why_no_graph: str | None = None
        try:
            self.queue = capture(self._queue_each)
        except CaptureError as error:
            self.queue = self._queue_each
            self.why_no_graph = str(error)


def queue_each(commands: list[Command]) -> None:
    for command in commands:
        command()
