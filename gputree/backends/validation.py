"""The loss on validation rows after each round of boosting, with the same bits on every back end."""

from dataclasses import replace

import numpy as np

from gputree.backends.protocol import Backend, Query
from gputree.core.criteria import sum_in_order
from gputree.core.links import IDENTITY
from gputree.core.losses import Loss
from gputree.core.types import Array
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble

# Rows are added in order within such pieces, and then the pieces, so that a GPU can share the work out.
SUM_PIECE_ROWS = 256


class HostValidation:
    def __init__(self, backend: Backend, table: Table, outcomes: Outcomes, loss: Loss) -> None:
        self._backend, self._table, self._loss = backend, table, loss
        self._y, self._magnitude = outcomes.y, magnitude_of(outcomes)
        self._weights = 1.0 if outcomes.weights is None else outcomes.weights / outcomes.weight_range()[1]
        self._scores: Array | None = None

    def loss_after(self, step: Ensemble) -> float:
        n_rows = self._table.n_rows
        if self._scores is None:
            self._scores = np.tile(step.baseline, (n_rows, 1))
        steps = self._backend.predict_ensemble(
            without_baseline(step), self._table, Query(IDENTITY, to_host=True)
        )
        self._scores += steps
        losses = np.zeros(-(-n_rows // SUM_PIECE_ROWS) * SUM_PIECE_ROWS)
        with np.errstate(over="ignore", invalid="ignore"):
            losses[:n_rows] = self._loss.values(self._scores, self._y, self._magnitude) * self._weights
            return float(sum_in_order(sum_in_order(losses.reshape(-1, SUM_PIECE_ROWS))))


def without_baseline(step: Ensemble) -> Ensemble:
    return replace(step, baseline=np.zeros_like(step.baseline))


def magnitude_of(outcomes: Outcomes) -> int:
    """The targets are under 2 to this power."""
    lowest, highest = outcomes.target_range()
    return int(np.frexp(max(-lowest, highest))[1])
