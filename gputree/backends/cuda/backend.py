"""The CUDA back end."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gputree.backends.cuda import predict, tuning
from gputree.backends.cuda.binning import BinnedTable
from gputree.backends.cuda.device import Device
from gputree.backends.cuda.ensembles import Booster, collect_forest
from gputree.backends.cuda.grower import CudaGrower
from gputree.backends.cuda.packing import Packer
from gputree.backends.cuda.resident import ResidentGrower
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.cuda.validation import CudaValidation
from gputree.backends.protocol import Batch, Misses, Query
from gputree.backends.sizing import batch_trees
from gputree.core.bags import Bags
from gputree.core.links import AVERAGE
from gputree.core.losses import Loss, Objective
from gputree.core.records import Channels, Limits, SearchRules
from gputree.core.rounds import Schedule
from gputree.core.targets import Targets
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree


class CudaBackend:
    def __init__(self, device: Device, n_threads: int) -> None:
        self._device, self._feed = device, TableFeed(device, n_threads)
        self._uploaded: tuple[Targets, Targets] | None = None

    @property
    def resident(self) -> "CudaBackend":
        return self

    def free_bytes(self) -> float:
        return self._device.free_bytes()

    def bin_table(self, table: Table, max_bins: int, given_bins: Array) -> Bins:
        self.start_binning(table.n_rows, table.n_features)
        return self._binned.bin_table(table, max_bins, given_bins)

    def start_binning(self, n_rows: int, n_features: int) -> None:
        self._binned = BinnedTable(self._device, self._feed, n_rows, n_features)

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        return self._binned.bin_columns(table, bins, features)

    def holding(self, cells: Sequence[Array]) -> "CudaBackend":
        other = copy(self)
        other._binned = binned = copy(self._binned)
        binned.cells = self._device.upload(np.concatenate(cells))
        binned.n_rows = len(binned.cells)
        return other

    def share_out(self, n_trees: int, channels: Channels) -> tuple[int, int]:
        budget = tuning.TUNING.budget(tuning.TUNING.batch_budget_bytes, self._device.free_bytes())
        return batch_trees(budget, self._binned.n_rows, channels, n_trees, 1), 1

    def grower(
        self, bins: Bins, targets: Targets, rules: SearchRules, n_trees: int, n_at_once: int
    ) -> CudaGrower:
        return CudaGrower(self._device, self._binned, bins, self._on_device(targets), rules, n_trees)

    def grow_trees(self, batch: Batch, n_at_once: int, on_level: Callable[[int, int], None]) -> list[Tree]:
        # The host hears of no fewer.
        n_rows = len(batch.bags.keys) * int(batch.targets.channels.count(batch.targets.totals))
        packer = Packer(self._device, self._grown(batch, batch.bags, lambda depth: on_level(depth, n_rows)))
        packer.place()
        return packer.trees(batch.targets.channels.n_classes or 1)

    def grow_forest(self, batch: Batch, on_trees: Callable[[int], None]) -> Ensemble:
        channels = batch.targets.channels
        n_trees, _ = self.share_out(len(batch.bags.keys), channels)
        collection = collect_forest(self._device, partial(self._grown, batch), batch.bags, n_trees, on_trees)
        return collection.ensemble(np.zeros(channels.n_classes or 1), AVERAGE)

    def boost(
        self,
        bins: Bins,
        objective: Objective,
        baseline: Array,
        limits: Limits,
        schedule: Schedule,
        on_rounds: Callable[[int], None],
    ) -> Iterator[Ensemble]:
        booster = Booster(self._device, self._binned, bins, objective, limits, schedule)
        return booster.stretches(baseline, 1 if schedule.is_watched else schedule.n_rounds, on_rounds)

    def validation(self, outcomes: Outcomes, offsets: Any, loss: Loss) -> CudaValidation:
        return CudaValidation(self._feed, outcomes, offsets, loss)

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Any:
        return predict.predict(self._feed, tree, table, answers)

    def predict_ensemble(self, ensemble: Ensemble, table: Table, query: Query) -> Any:
        return predict.predict_ensemble(self._feed, ensemble, table, query)

    def _grown(
        self, batch: Batch, bags: Bags, on_level: Callable[[int], None] | None = None
    ) -> ResidentGrower:
        targets = self._on_device(batch.targets)
        grower = ResidentGrower(self._device, self._binned, batch.bins, targets, batch.limits, len(bags.keys))
        grower.stages.use_bags(bags)
        if batch.balance_bags:
            grower.balance_bags()
        grower.grow(on_level)
        return grower

    def _on_device(self, targets: Targets) -> Targets:
        """A forest's batches share them, so they go up once."""
        if self._uploaded is None or self._uploaded[0] is not targets:
            names = "labels", "weights", "values", "exact"
            arrays: dict[str, Any] = {name: self._device.upload(getattr(targets, name)) for name in names}
            self._uploaded = targets, replace(targets, **arrays)
        return self._uploaded[1]
