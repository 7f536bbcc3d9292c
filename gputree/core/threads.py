"""One thread pool for the process, for work that releases the GIL.

Numba's own threading layers kill a forked child or abort when two fits run at once.
"""

import itertools
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from joblib import cpu_count

Task = TypeVar("Task")
Result = TypeVar("Result")
_Inbox: TypeAlias = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

MAX_THREADS = 1024
# Temporary arrays of this length stay in cache, and NumPy's calls on them seldom need the GIL.
SPAN_ROWS = 1 << 16

# Python's own pool refuses work once the main thread has ended, though other threads may still be fitting.
_idle_inboxes: list[_Inbox] = []
_loading = threading.RLock()


def start(work: Callable[[], Result]) -> Future[Result]:
    """On an idle thread, or a new one. Where the system gives none, the work is done here and now."""
    future: Future[Result] = Future()
    try:
        inbox = _idle_inboxes.pop()
    except IndexError:
        inbox = SimpleQueue()
        try:
            threading.Thread(target=_serve, args=(inbox,), name="gputree", daemon=True).start()
        except RuntimeError:
            _fulfil(work, future, lambda: None)
            return future
    inbox.put((work, future))
    return future


def _serve(inbox: _Inbox) -> None:
    while True:
        _fulfil(*inbox.get(), partial(_idle_inboxes.append, inbox))


def _fulfil(work: Callable[[], Result], future: Future[Result], on_idle: Callable[[], None]) -> None:
    """The thread is free again before anyone hears of the result, so that the next task can reuse it."""
    tell: Callable[[], None] | None = None
    if future.set_running_or_notify_cancel():
        try:
            tell = partial(future.set_result, work())
        except BaseException as error:
            tell = partial(future.set_exception, error)
    on_idle()
    if tell:
        tell()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and forks wait for this. Either would leave Numba half loaded, or locked, for good."""
    with _loading:
        handler, frames = signal.getsignal(signal.SIGINT), list[Any]()
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGINT, lambda number, frame: frames.append(frame))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            if frames:
                handler(signal.SIGINT, frames[0])


@cache
def _usable_cores() -> int:
    return cpu_count()


def _forget_parent() -> None:
    _idle_inboxes.clear()
    _usable_cores.cache_clear()
    _loading.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_forget_parent
    )


def thread_count(n_jobs: int | None, n_cores: int | None = None) -> int:
    """-1 means every usable core, -2 all but one, and so on. None is -1, up to `OMP_NUM_THREADS`."""
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, MAX_THREADS)
    n_threads = max(1, (n_cores or _usable_cores()) + 1 + (n_jobs or -1))
    # joblib sets this in its workers. A list gives the counts of nested levels, the outermost first.
    allowed = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if n_jobs is None and n_cores is None and allowed.isdecimal() and int(allowed):
        return min(n_threads, int(allowed))
    return n_threads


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

    helpers = [start(take_tasks) for _ in range(min(n_threads, len(tasks)) - 1)]
    try:
        take_tasks()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return [results[ticket] for ticket in range(len(tasks))]


def map_spans(work: Callable[[slice], Result], n_rows: int, n_threads: int) -> list[Result]:
    """For array code that treats each row alike."""
    starts = range(0, n_rows, SPAN_ROWS)
    return map_on_threads(work, [slice(start, start + SPAN_ROWS) for start in starts], n_threads)


class _Abandoned(Exception):
    """Another thread has failed or been interrupted, and raises that."""


def map_long_tasks(
    work: Callable[[Task, Callable[[], None]], Result], tasks: Sequence[Task], n_threads: int
) -> list[Result]:
    """As `map_on_threads`. A task often calls its second argument, which ends it if another has failed."""
    abandoned = threading.Event()

    def check_in() -> None:
        if abandoned.is_set():
            raise _Abandoned

    def attempt(task: Task) -> Any:
        try:
            return work(task, check_in)
        except _Abandoned:
            return None
        except BaseException:
            abandoned.set()
            raise

    try:
        return map_on_threads(attempt, tasks, n_threads)
    finally:
        abandoned.set()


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
            pending.append(start(partial(work, task)))
            if len(pending) == n_ahead:
                yield pending[0].result()
                pending.popleft()
        while pending:
            yield pending[0].result()
            pending.popleft()
    finally:
        wait([future for future in pending if not future.cancel()])
