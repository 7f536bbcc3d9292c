"""The client's view of a fit's shards, and the journal from which it remakes a lost one."""

import itertools
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gputree.backends.cluster import shard as remote
from gputree.backends.cluster.link import ClusterError, Request, WorkerLost
from gputree.backends.cluster.shard import Call
from gputree.core.threads import thread_count
from gputree.core.types import Array
from gputree.data.table import Table

# So many losses without a finished step mean that the step itself kills workers.
MAX_LOSSES_IN_A_ROW = 3


class Scope(IntEnum):
    """What a step leaves behind, and so how long a new shard needs it."""

    TABLE, TARGETS, GROWER, DERIVATIVES, TREES, NOTHING = range(6)


@dataclass
class Handle:
    name: str
    worker: str
    memory_limit: float
    anchor: Any
    parts: list[int]
    runs: Array  # each part's first row among those that the fit uses, and their number
    last_step: int = -1

    def own(self, record: Any, *names: str) -> dict[str, Any]:
        """Its rows of some fields, each of which has a value for each row of the table, or is empty."""
        return {
            name: np.concatenate(
                [getattr(record, name)[first : first + length] for first, length in self.runs]
            )
            for name in names
        }


class Step(NamedTuple):
    number: int
    scope: Scope
    call_for: Callable[[Handle], Call]


class Shards:
    def __init__(self, table: Table, backend_name: str, n_jobs: int | None) -> None:
        self._partitions, self._backend_name, self._n_jobs = table.source.partitions, backend_name, n_jobs
        self.link = self._partitions.link
        self._spans = {part: span for part, span, _ in table.source.locate(table.rows)}
        self._journal: list[Step] = []
        self._numbers = itertools.count()
        self.handles: list[Handle] = []
        self._place(list(self._spans))

    def tell(self, scope: Scope, call: Call) -> None:
        """The shards take the step when they are next asked something."""
        self.tell_each(scope, lambda handle: call)

    def tell_each(self, scope: Scope, call_for: Callable[[Handle], Call]) -> None:
        self._journal.append(Step(next(self._numbers), scope, call_for))

    def forget(self, *scopes: Scope) -> None:
        self._journal = [step for step in self._journal if step.scope not in scopes]

    def answers(self, then: Callable[[], list[Request]] | None = None) -> list[Any]:
        """Each shard's answer to the last step or, given calls to make after it, their results."""
        for _ in range(MAX_LOSSES_IN_A_ROW):
            workers = {handle.worker for handle in self.handles}
            try:
                if new := [handle.anchor for handle in self.handles if handle.last_step < 0]:
                    self.link.results(new, workers)
                results = self.link.call(
                    [self._steps(handle, then is None) for handle in self.handles], workers
                )
                for handle in self.handles:
                    handle.last_step = self._journal[-1].number
                results = results if then is None else self.link.call(then(), workers)
            except WorkerLost:
                self._replace_lost()
                continue
            self.forget(Scope.NOTHING)
            return results
        raise ClusterError(f"workers were lost {MAX_LOSSES_IN_A_ROW} times in a row. They may lack memory.")

    def ask(self, call: Call) -> list[Any]:
        self.tell(Scope.NOTHING, call)
        return self.answers()

    def close(self, wait: bool) -> None:
        """Dask drops the shards by itself. Waiting makes sure that their memory is free on return."""
        handles, self.handles = self.handles, []
        with suppress(WorkerLost, ClusterError):
            if wait:
                closing = [
                    Request(own.worker, remote.close, (own.name,)) for own in handles if own.last_step >= 0
                ]
                self.link.call(closing, {own.worker for own in handles})
        for handle in handles:
            handle.anchor.release()

    def _steps(self, handle: Handle, answers: bool) -> Request:
        steps = [(own.number, own.call_for(handle)) for own in self._journal if own.number > handle.last_step]
        return Request(handle.worker, remote.take_steps, (handle.name, steps, answers))

    def _replace_lost(self) -> None:
        workers = self.link.workers()
        lost = [handle for handle in self.handles if handle.worker not in workers]
        self.handles = [handle for handle in self.handles if handle.worker in workers]
        for handle in lost:
            handle.anchor.release()
        self._place([part for handle in lost for part in handle.parts])

    def _place(self, parts: list[int]) -> None:
        """Make shards of these parts. A part stays where it lies, unless that worker has its share."""
        workers = self.link.some_workers()
        loads, placed = dict.fromkeys(workers, 0), {worker: list[int]() for worker in workers}
        for handle in self.handles:
            loads[handle.worker] = loads.get(handle.worker, 0) + int(handle.runs[:, 1].sum())
        lengths = {part: span.stop - span.start for part, span in self._spans.items()}
        fair_load, homeless = sum(lengths.values()) / len(workers), []
        for part, holders in zip(
            parts, self.link.holders([self._partitions.futures[part] for part in parts]), strict=True
        ):
            roomy = [own for own in holders if own in workers and loads[own] + lengths[part] / 2 <= fair_load]
            if roomy:
                placed[roomy[0]].append(part)
                loads[roomy[0]] += lengths[part]
            else:
                homeless.append(part)
        for part in homeless:
            placed[worker := min(workers, key=loads.__getitem__)].append(part)
            loads[worker] += lengths[part]
        for worker, own in placed.items():
            if own:
                self.handles.append(self._start(worker, workers[worker], sorted(own)))

    def _start(self, worker: str, facts: dict[str, Any], parts: list[int]) -> Handle:
        name, spans = uuid.uuid4().hex, [self._spans[part] for part in parts]
        n_threads = thread_count(self._n_jobs, facts["nthreads"])
        frames = [self._partitions.futures[part] for part in parts]
        anchor = self.link.submit(
            remote.Shard, name, self._backend_name, n_threads, *frames, worker=worker, actor=True
        )
        runs = np.array([[span.start, span.stop - span.start] for span in spans])
        return Handle(name, worker, facts["memory_limit"] or np.inf, anchor, parts, runs)
