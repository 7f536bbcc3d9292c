"""Launches `kernels/watching.cu`. Watched rows, their running scores and their metrics stay on the device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gputree.backends.cuda.boosting import output_fields
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.joint import on_device
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.predict import leaf_summer
from gputree.backends.cuda.program import boosting_program, loss_fields
from gputree.backends.cuda.sorting import sorted_keys
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.protocol import Boosting, Query, Watched
from gputree.core.links import IDENTITY
from gputree.core.metrics import AUC, SUM_PIECE_ROWS, Metric, auc_units, magnitude_of
from gputree.core.types import KEY, SUM
from gputree.data.outcomes import HostOutcomes, Outcomes


class DeviceWatch:
    """The twin of `HostWatch` in `backends/watching.py`."""

    def __init__(
        self,
        feed: TableFeed,
        rows: Watched,
        job: Boosting,
        n_trees: int,
        history: DeviceArray,
        n_rounds: DeviceArray,
    ) -> None:
        """`history` is a ring, in which the count of rounds gives each measurement its place."""
        self._device = device = feed.device
        n_columns = len(job.start.baseline)
        table = feed.whole(rows.table)
        self.scores = device.empty((table.n_rows, n_columns), np.float64)
        query = Query(IDENTITY, offsets=rows.offsets)
        self._walk = leaf_summer(device, job.start, query, table.n_rows, self.scores, None)
        self._walk.per_thread("sum_leaves", table.n_rows, **table.fields(device))
        # From now on the trees are a round's, whose roots are its first nodes.
        self._walk.stand(
            **table.fields(device, job.features),
            roots=device.upload(np.arange(n_trees)),
            n_trees=n_trees,
            baseline=device.zeros((n_columns,), np.float64),
            offsets=self.scores,
            n_offsets=n_columns,
        )
        self._meter: _Mean | _Auc | None = None
        self._find_terms: Callable[[], None] | None = None
        if rows.metric:
            measured, outcomes = self.scores, rows.outcomes
            if joint := rows.metric.joint:  # the mean is one of its terms, with their weights
                measured = device.empty((joint.n_terms, 1), np.float64)
                outcomes = HostOutcomes(np.zeros(1), joint.term_weights, None, None)
                self._find_terms = partial(on_device(device, joint).find_terms, self.scores, measured)
            launch = _launcher(device, measured, outcomes, rows.metric)
            launch.stand(results=history, n_results=len(history), n_rounds=n_rounds)
            self._meter = _Auc(launch, rows.outcomes) if rows.metric.kind == AUC else _Mean(launch)

    def add(self, packed: Launcher) -> None:
        """A round, as packing has written it."""
        arrays = {name: packed[name] for name in ("category_branch", "entry_column", "entry_value")}
        self._walk.per_thread("sum_leaves", len(self.scores), routes=packed["watch_routes"], **arrays)

    def measure(self) -> None:
        if self._find_terms:
            self._find_terms()
        if self._meter:
            self._meter.measure()


def _launcher(device: Device, scores: DeviceArray, outcomes: Outcomes, metric: Metric) -> Launcher:
    y: dict[str, Any] = {"labels": None, "exact": None}
    y["exact" if outcomes.classes is None else "labels"] = device.upload(outcomes.y)
    return Launcher(
        device,
        boosting_program(),
        **y,
        **loss_fields(metric.loss),
        **output_fields(device, metric.loss, outcomes.y),
        row_weights=None if outcomes.weights is None else device.upload(outcomes.weights),
        largest_weight=outcomes.weight_range()[1],
        magnitude=magnitude_of(*outcomes.target_range()),
        watched_scores=scores,
        n_rows=scores.shape[0],
        n_columns=scores.shape[1],
        metric=metric.kind,
        exponentiates=metric.exponentiates,
    )


class _Mean:
    """Of a loss, or of being right."""

    def __init__(self, launch: Launcher) -> None:
        self._launch, device = launch, launch.device
        n_pieces = -(-launch["n_rows"] // SUM_PIECE_ROWS)
        launch.stand(piece_sums=device.empty((n_pieces,), np.float64), n_pieces=n_pieces)
        self._total_weight = device.empty((1,), np.float64)
        launch.over_threads("sum_pieces", launch["n_rows"], of_weights=True)
        launch.per_block("add_pieces", 1, total_weight=None, results=self._total_weight, n_rounds=None)

    def measure(self) -> None:
        self._launch.over_threads("sum_pieces", self._launch["n_rows"], of_weights=False)
        self._launch.per_block("add_pieces", 1, total_weight=self._total_weight)


class _Auc:
    def __init__(self, launch: Launcher, outcomes: Outcomes) -> None:
        self._launch, device = launch, launch.device
        n_negatives = int(outcomes.stratum_sizes()[0])
        unit, share = auc_units(launch["n_rows"])
        launch.stand(
            keys=device.empty((1, n_negatives), KEY),
            running_weights=device.empty((0 if outcomes.weights is None else n_negatives + 1,), SUM),
            block_weights=device.empty((launch.max_blocks,), SUM),
            auc_sums=device.zeros((1,), launch.program.dtype("AucSums")),
            unit=unit,
            share=share,
            n_negatives=n_negatives,
        )

    def measure(self) -> None:
        launch, n_rows = self._launch, self._launch["n_rows"]
        launch.over_threads("list_negatives", n_rows)
        launch.stand(keys=sorted_keys(launch.device, launch["keys"]))
        if n_places := len(launch["running_weights"]):
            launch.device.fill(launch["running_weights"], 0)
            launch.over_threads("weigh_negatives", n_rows)
            launch.over_threads("total_weights", n_places)
            launch.over_threads("run_weights", n_places)
        launch.over_threads("rank_positives", n_rows)
        launch.per_block("finish_auc", 1)
