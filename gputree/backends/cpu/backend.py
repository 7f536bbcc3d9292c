"""The threaded back end."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from gputree.backends.binning import bin_in_steps
from gputree.backends.cpu import binning, ensembles, predict, tuning
from gputree.backends.cpu.binned_table import BinnedTable
from gputree.backends.cpu.column_copies import with_columns
from gputree.backends.cpu.entries import with_entries
from gputree.backends.cpu.grow.resident import ResidentGrower
from gputree.backends.cpu.grow.workspace import Workspace
from gputree.backends.cpu.grower import CpuGrower
from gputree.backends.host_memory import free_host_bytes
from gputree.backends.numpy.binning import cut_columns
from gputree.backends.protocol import Batch, CutRule, Misses, Query
from gputree.backends.sizing import batch_trees
from gputree.backends.sparse_binning import bin_sparse
from gputree.backends.validation import HostValidation
from gputree.core.losses import Loss, Objective
from gputree.core.records import Channels, Limits, SearchRules
from gputree.core.rounds import Schedule
from gputree.core.targets import Targets, derived_targets
from gputree.core.threads import map_on_threads
from gputree.core.types import NODE, Array
from gputree.data.cuts import Bins, ColumnCuts
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table, spans
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree


class CpuBackend:
    def __init__(self, n_threads: int) -> None:
        self._n_threads = n_threads
        self._tuning = tuning.TUNING

    @property
    def resident(self) -> "CpuBackend":
        return self

    def free_bytes(self) -> float:
        return free_host_bytes()

    def bin_table(self, table: Table, max_bins: int, given_bins: Array) -> Bins:
        if table.is_sparse:
            self._table = BinnedTable.allocate(table.n_rows, table.n_features)
            return bin_sparse(table, max_bins, given_bins, self._table.rows)
        return bin_in_steps(self, table, max_bins, given_bins)

    def start_binning(self, n_rows: int, n_features: int) -> Array:
        self._table = BinnedTable.allocate(n_rows, n_features)
        return binning.sampled_rows(n_rows, self._n_threads)

    def cut_columns(self, sample: Table, rule: CutRule) -> list[ColumnCuts]:
        return cut_columns(sample, rule, binning.gather_columns, self._n_threads)

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        return binning.bin_columns(table, bins, features, self._table.rows, self._n_threads)

    def holding(self, cells: Sequence[Array]) -> "CpuBackend":
        other = CpuBackend(self._n_threads)
        other._table = table = BinnedTable.allocate(sum(map(len, cells)), self._table.n_features)
        np.concatenate(cells, out=table.rows[:, : table.n_features])
        return other

    def share_out(self, n_trees: int, channels: Channels) -> tuple[int, int]:
        n_at_once = min(self._n_threads, n_trees)
        budget = self._tuning.batch_budget_bytes
        return batch_trees(budget, len(self._table.rows), channels, n_trees, n_at_once), n_at_once

    def grower(
        self, bins: Bins, targets: Targets, rules: SearchRules, n_trees: int, n_at_once: int
    ) -> CpuGrower:
        return CpuGrower(self._workspace(bins, targets, rules, n_trees, n_at_once))

    def grow_trees(self, batch: Batch, n_at_once: int, on_level: Callable[[int, int], None]) -> list[Tree]:
        n_trees = len(batch.bags.keys)
        grower = self._resident_grower(batch, n_trees, n_at_once)
        with grower.workspace.team:
            grower.grow(batch.bags, batch.balance_bags, on_level)
            return [grower.packer.tree(root) for root in range(n_trees)]

    def grow_forest(self, batch: Batch, on_trees: Callable[[int], None]) -> Ensemble:
        n_at_once = min(self._n_threads, len(batch.bags.keys))
        self._table = with_columns(self._table, self._tuning, self._n_threads)
        return ensembles.grow_forest(
            batch, partial(self._resident_grower, batch, 1, n_at_once), n_at_once, on_trees
        )

    def boost(
        self,
        bins: Bins,
        objective: Objective,
        baseline: Array,
        limits: Limits,
        schedule: Schedule,
        on_rounds: Callable[[int], None],
    ) -> Iterator[Ensemble]:
        self._table = with_columns(self._table, self._tuning, self._n_threads)
        targets = derived_targets(objective.has_hessians)
        workspace = self._workspace(bins, targets, limits.search, len(objective.baseline), 1)
        return ensembles.boost(ResidentGrower(workspace, limits), objective, baseline, schedule, on_rounds)

    def validation(self, outcomes: Outcomes, offsets: Array | None, loss: Loss) -> HostValidation:
        return HostValidation(self, outcomes, offsets, loss)

    def _resident_grower(self, batch: Batch, n_trees: int, n_at_once: int) -> ResidentGrower:
        workspace = self._workspace(batch.bins, batch.targets, batch.limits.search, n_trees, n_at_once)
        return ResidentGrower(workspace, batch.limits)

    def _workspace(
        self, bins: Bins, targets: Targets, rules: SearchRules, n_trees: int, n_at_once: int
    ) -> Workspace:
        if targets.derived:  # many rounds repay the listing
            self._table = with_entries(self._table, self._tuning, self._n_threads)
        return Workspace(self._table, bins, targets, rules, n_trees, max(self._n_threads // n_at_once, 1))

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Array:
        like = np.empty(0, NODE) if answers is None else answers
        output = np.empty((table.n_rows, *like.shape[1:]), like.dtype)

        def predict_chunk(span: slice) -> None:
            leaves = predict.find_leaves(tree, table.read(span))
            output[span] = leaves if answers is None else answers.take(leaves, axis=0)

        map_on_threads(predict_chunk, table.chunks(), self._n_threads)
        return output

    def predict_ensemble(self, ensemble: Ensemble, table: Table, query: Query) -> Array:
        def predict_chunk(span: slice) -> Array:
            predictions = predict.predict_chunk(ensemble, table.read(span), query, span.start, table.n_rows)
            return predictions if query.answers is None else query.answers[predictions.argmax(axis=1)]

        fewest, most = (walks // len(ensemble) + 1 for walks in self._tuning.walks_per_task)
        chunk_rows = min(max(-(-table.n_rows // self._n_threads), fewest), most, table.chunk_rows)
        return np.concatenate(map_on_threads(predict_chunk, spans(table.n_rows, chunk_rows), self._n_threads))
