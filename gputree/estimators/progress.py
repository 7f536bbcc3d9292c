"""The progress bar of `verbose=True`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def level_progress(shown: bool, n_rows: int, max_depth: int | None) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes a depth and the number of rows that have not reached a leaf."""
    if not shown:
        yield lambda depth, n_open_rows: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task("Binning", total=1.0)

        def show(depth: int, n_open_rows: int) -> None:
            done = max(1 - n_open_rows / n_rows, depth / max_depth if max_depth else 0)
            progress.update(task, description=f"Growing level {depth + 1}", completed=done)

        yield show
        progress.update(task, completed=1.0)
