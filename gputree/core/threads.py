"""One thread pool for the process, for work that releases the GIL.

Numba's own threading layers kill a forked child or abort when two fits run at once.
"""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from joblib import cpu_count

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_THREADS = 1024


@cache
def _executor() -> ThreadPoolExecutor:
    # Threads start on demand and are reused.
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="gputree")


@cache
def _usable_cores() -> int:
    return cpu_count()


def _forget_parent() -> None:
    _executor.cache_clear()
    _usable_cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def thread_count(n_jobs: int | None, n_cores: int | None = None) -> int:
    """None and -1 mean every usable core, -2 all but one, and so on."""
    if n_jobs is None or n_jobs < 0:
        return max(1, (n_cores or _usable_cores()) + 1 + (n_jobs or -1))
    return min(n_jobs, MAX_THREADS)


def map_on_threads(work: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int) -> list[Result]:
    """Run the tasks on the calling thread and its helpers. An error or Ctrl-C drops those not begun."""
    if n_threads == 1 or len(tasks) <= 1:
        return [work(task) for task in tasks]
    results: dict[int, Result] = {}
    tickets = itertools.count()
    finished = threading.Event()

    def take_tasks() -> None:
        try:
            while not finished.is_set() and (ticket := next(tickets)) < len(tasks):
                results[ticket] = work(tasks[ticket])
        finally:
            finished.set()

    helpers = [_executor().submit(take_tasks) for _ in range(min(n_threads, len(tasks)) - 1)]
    try:
        take_tasks()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return [results[ticket] for ticket in range(len(tasks))]


def map_ahead(
    work: Callable[[Task], Result], tasks: Iterable[Task], n_ahead: int
) -> Generator[Result, None, None]:
    """The results in order, with `n_ahead` tasks under way. Closing it waits for those that have begun."""
    if n_ahead == 1:
        yield from map(work, tasks)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(_executor().submit(work, task))
            if len(pending) == n_ahead:
                yield pending[0].result()
                pending.popleft()
        while pending:
            yield pending[0].result()
            pending.popleft()
    finally:
        wait([future for future in pending if not future.cancel()])
