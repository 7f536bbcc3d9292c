"""What the ranker and the survival model share: a score counts only beside those of other rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gputree.backends.local import on_host
from gputree.core.types import Array
from gputree.data.groups import read_groups
from gputree.data.labels import as_vector, as_weights
from gputree.data.outcomes import HostOutcomes, Outcomes
from gputree.estimators.base import BaseModel
from gputree.estimators.base_boosting import BaseBoosting, RawRows
from gputree.estimators.predicting import predicting
from gputree.estimators.scans import rows_to_score
from gputree.estimators.training import Binned
from gputree.estimators.validation import WatchedRows


class BaseJointBoosting(BaseBoosting):
    @predicting
    def predict(self, X: Any, offset: Any = None) -> Any:
        """Each row's score. A ranker puts the highest first; in survival it is the logarithm of the risk."""
        return self._ask(X, offset)[:, 0]

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """`predict` after each round."""
        return (scores[:, 0] for scores in self._stages(X, offset))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _class_factors(self, outcomes: Outcomes) -> Array | None:
        return None

    def _encode_target(self, outcomes: HostOutcomes) -> HostOutcomes:
        return self._encoded(outcomes, "y")

    def _validation_outcomes(self, raw: HostOutcomes) -> HostOutcomes:
        return self._encoded(raw, "y_val")

    def _encoded(self, raw: HostOutcomes, name: str) -> HostOutcomes:
        return raw._replace(y=self._known_target(raw.y, None, name))

    def _read_validation(self, given: RawRows, classes: Array | None, ready: Binned) -> WatchedRows:
        """Without the rows of weight zero, which would still take a place among the others."""
        table, outcomes, offsets, X, _ = whole = super()._read_validation(given, classes, ready)
        if outcomes.weight_range()[0] or not outcomes.weight_range()[1]:
            return whole
        kept = outcomes.on_host().without_weightless_rows()
        offsets = None if offsets is None else kept.own_offsets(on_host(offsets).reshape(-1, 1).astype(float))
        return WatchedRows(table.take_rows(np.asarray(kept.rows)), kept, offsets, X)

    def _scored(self, given: RawRows) -> tuple[HostOutcomes, Array]:
        """The outcomes of the rows that have a weight, and their scores."""
        X, y, weights, offset, groups = rows_to_score(self, *given)
        scores = on_host(self.predict(X, offset))
        outcomes = self._known_outcomes(y, weights, groups, len(scores))
        return outcomes, scores if outcomes.rows is None else scores[outcomes.rows]

    def _known_outcomes(self, y: Any, weights: Any, groups: Any, n_rows: int) -> HostOutcomes:
        """Without the rows of weight zero."""
        weights = None if weights is None else as_weights(on_host(weights), n_rows)
        if weights is not None and not weights.any():
            raise ValueError("Every row has a weight of zero, so there is nothing to score.")
        groups = None if groups is None else read_groups(on_host(groups), "groups", n_rows)
        y = as_vector(self._as_vector(y, "y"), "y", n_rows)
        return self._encode_target(
            HostOutcomes(y, weights, None, None, groups=groups)
        ).without_weightless_rows()

    def _as_vector(self, y: Any, name: str) -> Any:
        """With one element for each row, on the host."""
        return on_host(y)


def joint_outcomes(model: BaseModel, y: Any, weights: Any, groups: Any, n_rows: int) -> HostOutcomes | None:
    """For a ranker or a survival model, the checked outcomes of the rows that have a weight."""
    return model._known_outcomes(y, weights, groups, n_rows) if isinstance(model, BaseJointBoosting) else None
