"""The CUDA back end."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from gputree.backends.cuda import binning, sharing, tuning
from gputree.backends.cuda.binned import BinnedTable
from gputree.backends.cuda.class_groups import fitting_booster
from gputree.backends.cuda.device import Device
from gputree.backends.cuda.engine import CudaPlanter
from gputree.backends.cuda.grower import CudaGrower
from gputree.backends.cuda.predict import CudaPredictor
from gputree.backends.protocol import Batch, Booster, Boosting, Misses
from gputree.backends.sizing import batch_trees, histogram_layout
from gputree.core.records import Channels, SearchRules
from gputree.core.targets import Targets
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.data.table import Table


class CudaBackend(CudaPredictor):
    def __init__(self, device: Device, n_threads: int) -> None:
        super().__init__(device, n_threads, keeps_models=False)
        self._uploaded: tuple[Targets, Targets] | None = None

    @property
    def resident(self) -> "CudaBackend":
        return self

    def free_bytes(self) -> float:
        return self._device.free_bytes()

    def bin_table(self, table: Table, max_bins: int, given_bins: Array) -> Bins:
        if table.is_sparse:
            bins, self._binned = sharing.bin_sparse_table(
                self._device, table, max_bins, given_bins, self._feed.n_threads
            )
        else:
            bins, self._binned = binning.bin_dense_table(self._feed, table, max_bins, given_bins)
        return bins

    def start_binning(self, n_rows: int, n_features: int) -> None:
        self._binned = BinnedTable.allocate(self._device, n_rows, n_features)

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        return binning.bin_columns(self._feed, table, bins, features, self._binned)

    def holding(self, cells: Sequence[Array]) -> "CudaBackend":
        other = copy(self)
        other._binned = replace(self._binned, cells=self._device.upload(np.concatenate(cells)))
        return other

    def share_out(self, n_trees: int, channels: Channels) -> tuple[int, int]:
        budget = tuning.TUNING.budget(tuning.TUNING.batch_budget_bytes, self._device.free_bytes())
        return batch_trees(budget, self._binned.n_rows, channels, n_trees, 1), 1

    def grower(
        self, bins: Bins, targets: Targets, rules: SearchRules, n_trees: int, n_at_once: int
    ) -> CudaGrower:
        return CudaGrower(self._device, self._binned, bins, self._on_device(targets), rules, n_trees)

    def planter(self, batch: Batch) -> CudaPlanter:
        if len(batch.bags.keys) > 1:
            self._share_bytes(batch.bins, batch.limits.search)
        n_trees, _ = self.share_out(len(batch.bags.keys), batch.targets.channels)
        batch = batch._replace(targets=self._on_device(batch.targets))
        return CudaPlanter(self._device, self._binned, batch, n_trees)

    def booster(self, job: Boosting) -> AbstractContextManager[Booster]:
        self._share_bytes(job.bins, job.limits.search)
        return nullcontext(fitting_booster(self._feed, self._binned, job))

    def _share_bytes(self, bins: Bins, rules: SearchRules) -> None:
        """It costs two passes over the table, so it is left to ensembles that count every column."""
        _, counts_drawn = histogram_layout(bins, rules)
        if not counts_drawn:
            self._binned = sharing.shared_if_sparse(self._device, self._binned, bins)

    def _on_device(self, targets: Targets) -> Targets:
        """A forest's batches share them, so they go up once."""
        if self._uploaded is None or self._uploaded[0] is not targets:
            names = "labels", "weights", "values", "exact"
            arrays: dict[str, Any] = {name: self._device.upload(getattr(targets, name)) for name in names}
            self._uploaded = targets, replace(targets, **arrays)
        return self._uploaded[1]
