"""The progress bar of `verbose=True`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Takes what is being done, and the share of the work that is finished.
Report = Callable[[str, float], None]


@contextmanager
def progress_bar(shown: bool) -> Iterator[Report]:
    if not shown:
        yield lambda description, done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task("Binning", total=1.0)
        yield lambda description, done: progress.update(task, description=description, completed=done)
        progress.update(task, completed=1.0)
