"""Watched rows whose running scores lie on the host."""

import math

from gputree.backends.protocol import Predictor, Query, Watched
from gputree.backends.sparse_features import on_used_features
from gputree.core.links import IDENTITY
from gputree.core.metrics import ScoredRows, magnitude_of
from gputree.model.ensemble import Ensemble, without_baseline


class HostWatch:
    def __init__(self, backend: Predictor, rows: Watched, start: Ensemble) -> None:
        self._backend, self._table, outcomes = backend, rows.table, rows.outcomes.on_host()
        self.magnitude = magnitude_of(*outcomes.target_range())
        self.scored = rows.metric and ScoredRows(rows.metric, outcomes.y, outcomes.weights, self.magnitude)
        self.scores = rows.offsets
        self._predict(start)

    def add(self, step: Ensemble) -> None:
        self._predict(without_baseline(step))

    def mean(self) -> float:
        return self.scored.mean(self.scores) if self.scored else math.nan

    def _predict(self, trees: Ensemble) -> None:
        query = Query(IDENTITY, to_host=True, offsets=self.scores)
        self.scores = self._backend.predict_ensemble(*on_used_features(trees, self._table), query)
