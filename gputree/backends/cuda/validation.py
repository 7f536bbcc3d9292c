"""The loss on validation rows, kept on the device. The twin of `backends/validation.py`."""

from typing import Any

import numpy as np

from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.predict import sum_leaves
from gputree.backends.cuda.program import boosting_program
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.protocol import Query
from gputree.backends.validation import SUM_PIECE_ROWS, magnitude_of, without_baseline
from gputree.core.links import IDENTITY
from gputree.core.losses import Loss
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble


class CudaValidation:
    def __init__(self, device: Device, feed: TableFeed, table: Table, outcomes: Outcomes, loss: Loss) -> None:
        self._device, self._feed, self._table, self._is_first = device, feed, table, True
        y: dict[str, Any] = {"labels": None, "exact": None}
        y["exact" if outcomes.classes is None else "labels"] = device.upload(outcomes.y)
        self._launch = Launcher(
            device,
            boosting_program(loss.name),
            **y,
            row_weights=None if outcomes.weights is None else device.upload(outcomes.weights),
            largest_weight=outcomes.weight_range()[1],
            magnitude=magnitude_of(outcomes),
            n_rows=table.n_rows,
            row_losses=device.empty((table.n_rows,), np.float64),
        )

    def loss_after(self, step: Ensemble) -> float:
        device, launch, n_rows = self._device, self._launch, self._table.n_rows
        if self._is_first:
            shape = n_rows, len(step.baseline)
            launch.stand(
                scores=device.empty(shape, np.float64),
                steps=device.empty(shape, np.float64),
                baseline=device.upload(step.baseline),
                n_columns=len(step.baseline),
            )
        with device.stage("validation"):
            sum_leaves(
                self._feed, without_baseline(step), self._table, Query(IDENTITY), launch["steps"], None
            )
            launch.over_threads("validation_losses", n_rows, is_first=self._is_first)
            pieces = self._sums(launch["row_losses"], SUM_PIECE_ROWS)
            total = self._sums(pieces, len(pieces))
        self._is_first = False
        return float(device.download(total)[0])

    def _sums(self, terms: DeviceArray, piece_length: int) -> DeviceArray:
        sums = self._device.empty((-(-len(terms) // piece_length),), np.float64)
        self._launch.over_threads(
            "sum_pieces", len(sums), terms=terms, n_terms=len(terms), piece_length=piece_length, sums=sums
        )
        return sums
