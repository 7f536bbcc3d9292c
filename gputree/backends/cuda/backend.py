"""The CUDA back end."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from gputree.backends.cuda import predict, tuning
from gputree.backends.cuda.binning import BinnedTable
from gputree.backends.cuda.device import Device
from gputree.backends.cuda.grower import CudaGrower
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.protocol import CutRule, Misses, Query
from gputree.backends.sizing import batch_trees
from gputree.core.records import Channels, SearchRules
from gputree.core.targets import Targets
from gputree.core.types import Array
from gputree.data.cuts import Bins, ColumnCuts
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree


class CudaBackend:
    def __init__(self, device: Device, n_threads: int) -> None:
        self._device, self._n_threads, self._tuning = device, n_threads, tuning.TUNING
        self._feed = TableFeed(device, self._tuning.upload_chunk_bytes, n_threads)

    def free_bytes(self) -> float:
        return self._device.free_bytes()

    def start_binning(self, n_rows: int, n_features: int) -> Array:
        self._binned = BinnedTable(self._device, self._feed, n_rows, n_features, self._n_threads)
        return self._binned.sampled_rows()

    def cut_columns(self, sample: Table, rule: CutRule) -> list[ColumnCuts]:
        return self._binned.cut_columns(sample, rule)

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        return self._binned.bin_columns(table, bins, features)

    def holding(self, cells: Sequence[Array]) -> "CudaBackend":
        other = copy(self)
        other._binned = binned = copy(self._binned)
        binned.cells = self._device.upload(np.concatenate(cells))
        binned.n_rows = binned.cells.shape[0]
        return other

    def share_out(self, n_trees: int, channels: Channels) -> tuple[int, int]:
        tune = self._tuning
        budget = min(tune.batch_budget_bytes, int(tune.batch_budget_share * self._device.free_bytes()))
        return batch_trees(budget, self._binned.n_rows, channels, n_trees, 1), 1

    def grower(
        self, bins: Bins, targets: Targets, rules: SearchRules, n_trees: int, n_at_once: int
    ) -> CudaGrower:
        return CudaGrower(self._device, self._binned, bins, targets, rules, n_trees)

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Any:
        return predict.predict(self._device, self._feed, tree, table, answers)

    def predict_ensemble(self, ensemble: Ensemble, table: Table, query: Query) -> Any:
        return predict.predict_ensemble(self._device, self._feed, ensemble, table, query)
