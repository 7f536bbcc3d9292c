"""The back end of a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gputree.backends.binning import bin_in_steps
from gputree.backends.cluster.grower import ClusterGrower
from gputree.backends.cluster.link import ClusterError, WorkerLost
from gputree.backends.cluster.shard import Call, Layout, Shard, call
from gputree.backends.cluster.shards import Handle, Scope, Shards
from gputree.backends.cuda import opening as gpu
from gputree.backends.local import open_local_backend
from gputree.backends.numpy.binning import cut_columns, sampled_rows
from gputree.backends.protocol import Misses, Predictor, Query
from gputree.core.records import Channels, SearchRules
from gputree.core.segments import ranges, starts
from gputree.core.targets import Targets
from gputree.core.threads import thread_count
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.data.parts import Within, rows_of
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree

# Dask pauses a worker at 0.8 of its memory limit, and the process needs some for itself.
USABLE_MEMORY_SHARE = 0.7


class ClusterBackend(Predictor):
    resident = None

    def __init__(self, table: Table, name: str, n_jobs: int | None) -> None:
        self._table, self._name, self._n_jobs = table, name, n_jobs
        self.shards: Shards | None = None
        self._targets: Targets | None = None

    def free_bytes(self) -> float:
        """As much as would be needed in all if the tightest worker were just full.

        A fit asks this first and once, since only opened shards can tell.
        """
        table, checksums = self._table, self._table.source.partitions.checksums
        self.shards = shards = Shards(table, self._name, self._n_jobs)
        within = {part: own for part, _, own in table.source.locate(table.rows)}

        def opening(shard: Handle) -> Call:
            lengths, rows = np.diff(table.source.starts)[shard.parts], None
            if table.rows is not None:
                rows = np.concatenate(
                    [first + within[part] for first, part in zip(starts(lengths), shard.parts, strict=True)]
                )
            if out_of_fold := table.source.out_of_fold:
                folds = np.concatenate(list(map(table.source.folds, shard.parts)))
                out_of_fold = out_of_fold._replace(folds=folds)
            own = Layout(lengths, table.source.schema, table.float_type, rows, table.features, out_of_fold)
            return call(Shard.open, own, [checksums.get(part) for part in shard.parts])

        shards.tell_each(Scope.TABLE, opening)
        room = []
        for free, shard in zip(shards.answers(), shards.handles, strict=True):
            free = free if self._name == "cuda" else min(free, USABLE_MEMORY_SHARE * shard.memory_limit)
            room.append(free * table.n_rows / shard.runs[:, 1].sum())
        return min(room)

    def bin_table(self, table: Table, max_bins: int, given_bins: Array) -> Bins:
        return bin_in_steps(self, table, max_bins, given_bins)

    def start_binning(self, n_rows: int, n_features: int) -> Array:
        self._shards.tell(Scope.TABLE, call(Shard.start_binning))
        return sampled_rows(n_rows)

    def cut_columns(self, sample: Table, max_bins: int) -> Bins:
        return cut_columns(sample, max_bins, n_threads=thread_count(self._n_jobs))

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        self._shards.tell(Scope.TABLE, call(Shard.bin_columns, bins, features))
        misses = Misses(np.zeros(table.n_rows, bool), np.zeros(table.n_features, bool))
        for (rows, missed), shard in zip(self._shards.answers(), self._shards.handles, strict=True):
            if len(rows):
                misses.rows[ranges(*shard.runs.T)[rows]] = misses.features[missed] = True
        return misses

    def share_out(self, n_trees: int, channels: Channels) -> tuple[int, int]:
        return min(self._shards.ask(call(Shard.batch_size, n_trees, channels))), 1

    def grower(
        self, bins: Bins, targets: Targets, rules: SearchRules, n_trees: int, n_at_once: int
    ) -> ClusterGrower:
        if targets is not self._targets:  # a forest's batches share them
            self._targets, by_row = targets, ("labels", "weights", "values", "exact")
            self._shards.forget(Scope.TARGETS)
            self._shards.tell_each(
                Scope.TARGETS,
                lambda shard: call(Shard.take_targets, bins, replace(targets, **shard.own(targets, *by_row))),
            )
        return ClusterGrower(self._shards, self._table.n_rows, bins, targets.channels, rules, n_trees)

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Array:
        return self._by_part(table, None, lambda backend, part, run, _: backend.predict(tree, part, answers))

    def predict_ensemble(self, ensemble: Ensemble, table: Table, query: Query) -> Array:
        n_rows, shared = table.n_rows, query._replace(offsets=None)

        def predict(backend: Any, part: Table, run: Array, offsets: Array | None) -> Array:
            bags = shared.bags and shared.bags._replace(runs=run, n_table_rows=n_rows)
            return backend.predict_ensemble(ensemble, part, shared._replace(bags=bags, offsets=offsets))

        return self._by_part(table, query.offsets, predict)

    @property
    def _shards(self) -> Shards:
        assert self.shards is not None, "`free_bytes` comes first"
        return self.shards

    def _by_part(self, table: Table, offsets: Array | None, predict: Callable[..., Array]) -> Array:
        """`predict` takes a back end, a part's table, its run of rows, and its offsets."""
        name, n_jobs = self._name, self._n_jobs
        if not table.on_cluster:  # validation rows
            with open_local_backend("numpy" if name == "numpy" else "cpu", n_jobs) as backend:
                return predict(backend, table, np.array([[0, table.n_rows]]), offsets)
        opener = table.source.opener(table.features)

        def work(
            frame: Any, folds: Array | None, span: slice, within: Within, own_offsets: Array | None
        ) -> Array:
            with open_local_backend(name, n_jobs or 1) as backend:
                run = np.array([[span.start, span.stop - span.start]])
                return predict(backend, rows_of(opener(frame, folds), within), run, own_offsets)

        located = {
            part: (table.source.folds(part), span, within, None if offsets is None else offsets[span])
            for part, span, within in table.source.locate(table.rows)
        }
        return np.concatenate(table.source.partitions.map(work, located, None))


@contextmanager
def open_cluster(table: Table, name: str, n_jobs: int | None) -> Iterator[ClusterBackend]:
    backend, answers = ClusterBackend(table, name, n_jobs), True
    try:
        yield backend
    except ClusterError:
        answers = False
        raise
    finally:
        if backend.shards:
            backend.shards.close(wait=answers and name == "cuda")


def workers_have_gpus(table: Table) -> bool:
    link = table.source.partitions.link
    while True:
        workers = link.some_workers()
        with suppress(WorkerLost):
            return all(link.results([link.submit(_has_gpu, worker=worker) for worker in workers], workers))


def _has_gpu() -> bool:
    return gpu.why_unusable() is None
