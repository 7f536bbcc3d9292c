"""The threaded back end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np

from gputree.backends.binning import bin_in_steps
from gputree.backends.cpu import tuning
from gputree.backends.cpu.grow.boosting import CpuBooster
from gputree.backends.cpu.grow.resident import CpuPlanter
from gputree.backends.cpu.grow.stepwise import CpuGrower
from gputree.backends.cpu.grow.workspace import Problem, Workspace, draws_few
from gputree.backends.cpu.predict.predictor import CpuPredictor
from gputree.backends.cpu.table import binning, cutting
from gputree.backends.cpu.table.binned import (
    BinnedTable,
    is_short_and_wide,
    pack_lists,
    packed_if_sparse,
    with_columns,
)
from gputree.backends.cpu.table.lists import bin_sparse
from gputree.backends.host_memory import free_host_bytes
from gputree.backends.protocol import Batch, Boosting, Misses
from gputree.backends.sizing import MAX_DRAWN_SHARE, batch_trees, histogram_layout
from gputree.core.records import Channels, SearchRules
from gputree.core.targets import Targets
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.data.table import Table


class CpuBackend(CpuPredictor):
    @property
    def resident(self) -> Self:
        return self

    def free_bytes(self) -> float:
        return free_host_bytes()

    def bin_table(self, table: Table, max_bins: int, given_bins: Array) -> Bins:
        if not table.is_sparse:
            return bin_in_steps(self, table, max_bins, given_bins)
        bins, lists = bin_sparse(table, max_bins, given_bins, self._n_threads)
        self._table = pack_lists(lists, bins, tuning.TUNING, self._n_threads)
        return bins

    def start_binning(self, n_rows: int, n_features: int) -> Array:
        self._table = BinnedTable.allocate(n_rows, n_features)
        return cutting.sampled_rows(n_rows, self._n_threads)

    def cut_columns(self, sample: Table, max_bins: int) -> Bins:
        return cutting.cut_columns(sample, max_bins, self._n_threads)

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        return binning.bin_columns(table, bins, features, self._table.rows, self._n_threads)

    def holding(self, cells: Sequence[Array]) -> "CpuBackend":
        other = CpuBackend(self._n_threads)
        other._table = table = BinnedTable.allocate(sum(map(len, cells)), self._table.n_features)
        np.concatenate(cells, out=table.rows[:, : table.n_features])
        return other

    def share_out(self, n_trees: int, channels: Channels) -> tuple[int, int]:
        n_at_once, budget = min(self._n_threads, n_trees), tuning.TUNING.batch_budget_bytes
        return batch_trees(budget, len(self._table.rows), channels, n_trees, n_at_once), n_at_once

    def grower(
        self, bins: Bins, targets: Targets, rules: SearchRules, n_trees: int, n_at_once: int
    ) -> CpuGrower:
        problem = Problem(self._table, bins, targets, rules)
        return CpuGrower(
            Workspace(
                problem, n_trees, problem.team(max(self._n_threads // n_at_once, 1), n_trees, max_depth=1)
            )
        )

    def planter(self, batch: Batch) -> CpuPlanter:
        if len(batch.bags.keys) > 1:
            self._pack(batch.bins, batch.limits.search)
            if is_short_and_wide(self._table, tuning.TUNING):
                self._table = with_columns(self._table, tuning.TUNING, self._n_threads)
        return CpuPlanter(self._table, batch, self._n_threads)

    @contextmanager
    def booster(self, job: Boosting) -> Iterator[CpuBooster]:
        self._pack(job.bins, job.limits.search)
        self._table = with_columns(self._table, tuning.TUNING, self._n_threads)
        booster = CpuBooster(self, self._table, job, self._n_threads)
        with booster.team:
            yield booster

    def _pack(self, bins: Bins, rules: SearchRules) -> None:
        """Only many trees that count all columns repay it.

        Nodes that would count only their drawn features do so too, if few enough columns are left.
        """
        _, counts_drawn = histogram_layout(bins, rules)
        if not draws_few(rules):
            most_columns = rules.max_features / MAX_DRAWN_SHARE if counts_drawn else len(bins)
            self._table = packed_if_sparse(self._table, bins, most_columns, tuning.TUNING, self._n_threads)
