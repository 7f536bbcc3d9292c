"""The loss on validation rows after each round of boosting, with the same bits on every back end."""

import numpy as np

from gputree.backends.protocol import Predictor, Query
from gputree.core.criteria import sum_in_order
from gputree.core.links import IDENTITY
from gputree.core.losses import Loss
from gputree.core.types import Array
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble, without_baseline

# Rows are added in order within such pieces, and then the pieces, so that a GPU can share the work out.
SUM_PIECE_ROWS = 256


class HostValidation:
    def __init__(self, backend: Predictor, outcomes: Outcomes, offsets: Array | None, loss: Loss) -> None:
        self._backend, self._loss, self._scores, self._is_first = backend, loss, offsets, True
        self._y, self._magnitude = outcomes.y, magnitude_of(outcomes)
        self._weights, self._total_weight = 1.0, float(len(self._y))
        if outcomes.weights is not None:
            self._weights = outcomes.weights / outcomes.weight_range()[1]
            self._total_weight = _sum_in_pieces(self._weights)

    def add(self, step: Ensemble, table: Table) -> None:
        query = Query(IDENTITY, to_host=True, offsets=self._scores)
        step, self._is_first = step if self._is_first else without_baseline(step), False
        self._scores = self._backend.predict_ensemble(step, table, query)

    def mean_loss(self) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            losses = self._loss.values(self.host_scores(), self._y, self._magnitude)
            return _sum_in_pieces(losses * self._weights) / self._total_weight

    def host_scores(self) -> Array:
        assert self._scores is not None
        return self._scores


def magnitude_of(outcomes: Outcomes) -> int:
    """The targets are under 2 to this power."""
    lowest, highest = outcomes.target_range()
    return int(np.frexp(max(-lowest, highest))[1])


def _sum_in_pieces(terms: Array) -> float:
    padded = np.append(terms, np.zeros(-len(terms) % SUM_PIECE_ROWS))
    return float(sum_in_order(sum_in_order(padded.reshape(-1, SUM_PIECE_ROWS))))
