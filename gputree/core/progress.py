"""What a fit tells while it runs: the progress bar of `verbose=True`, and the logger "gputree"."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

# Takes what is being done, and the share of the work that is finished.
Report = Callable[[str, float], None]

LOG = logging.getLogger("gputree")


@cache
def announce_compilation(message: str) -> None:
    """Explain a wait, once per process."""
    LOG.warning(message)


def report_nothing(description: str, done: float) -> None:
    pass


@contextmanager
def progress_bar(verbose: int, transient: bool = False) -> Iterator[Report]:
    if verbose <= 0:  # -1 is how other libraries are silenced
        yield report_nothing
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False, transient=transient) as progress:
        task = progress.add_task("Reading", total=1.0)
        yield lambda description, done: progress.update(task, description=description, completed=done)
        progress.update(task, completed=1.0)
