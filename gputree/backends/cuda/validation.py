"""The loss on validation rows, kept on the device. The twin of `backends/validation.py`."""

from typing import Any

import numpy as np

from gputree.backends.cuda.device import DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.predict import sum_leaves
from gputree.backends.cuda.program import boosting_program
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.protocol import Query
from gputree.backends.validation import SUM_PIECE_ROWS, magnitude_of
from gputree.core.links import IDENTITY
from gputree.core.losses import Loss
from gputree.core.types import Array
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble, without_baseline


class CudaValidation:
    def __init__(self, feed: TableFeed, outcomes: Outcomes, offsets: Any, loss: Loss) -> None:
        self._device = device = feed.device
        self._feed, self._offsets, self._is_first = feed, offsets, True
        y: dict[str, Any] = {"labels": None, "exact": None}
        y["exact" if outcomes.classes is None else "labels"] = device.upload(outcomes.y)
        n_rows, largest_weight = len(outcomes.y), outcomes.weight_range()[1]
        weights = None if outcomes.weights is None else device.upload(outcomes.weights)
        self._launch = Launcher(
            device,
            boosting_program(loss.formulas.name),
            **y,
            row_weights=weights,
            largest_weight=largest_weight,
            magnitude=magnitude_of(outcomes),
            setting=loss.setting,
            n_rows=n_rows,
            row_losses=device.empty((n_rows,), np.float64),
        )
        self._total_weight = n_rows if weights is None else self._sum_in_pieces(weights, largest_weight)

    def add(self, step: Ensemble, table: Table) -> None:
        if self._is_first:
            scores = self._device.empty((table.n_rows, len(step.baseline)), np.float64)
            self._launch.stand(scores=scores, n_columns=len(step.baseline))
        else:
            step, self._offsets = without_baseline(step), self._launch["scores"]
        with self._device.stage("validation"):
            query = Query(IDENTITY, offsets=self._offsets)
            sum_leaves(self._feed, step, table, query, self._launch["scores"], None)
        self._is_first = False

    def mean_loss(self) -> float:
        self._launch.over_threads("validation_losses", self._launch["n_rows"])
        return self._sum_in_pieces(self._launch["row_losses"], 1.0) / self._total_weight

    def host_scores(self) -> Array:
        return self._device.download(self._launch["scores"])

    def _sum_in_pieces(self, terms: DeviceArray, divisor: float) -> float:
        pieces = self._sums(terms, divisor, SUM_PIECE_ROWS)
        return float(self._device.download(self._sums(pieces, 1.0, len(pieces)))[0])

    def _sums(self, terms: DeviceArray, divisor: float, piece_length: int) -> DeviceArray:
        sums = self._device.empty((-(-len(terms) // piece_length),), np.float64)
        given = {"terms": terms, "n_terms": len(terms), "divisor": divisor, "piece_length": piece_length}
        self._launch.over_threads("sum_pieces", len(sums), sums=sums, **given)
        return sums
