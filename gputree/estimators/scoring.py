"""Give a scikit-learn scorer the running scores of boosting, so that it predicts nothing anew."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer, get_scorer_names

from gputree.core.links import linked
from gputree.core.losses import CUSTOM
from gputree.core.types import Array
from gputree.data.outcomes import HostOutcomes

Scorer = Callable[..., float]


def resolve_scorer(scoring: Any) -> Scorer | None:
    """None stands for the loss."""
    if callable(scoring):
        return check_scoring(scoring=scoring)  # which tells a metric from a scorer
    if scoring == CUSTOM:
        raise ValueError(
            "A model file does not hold the scorer. Pass it again, with set_params(scoring=...)."
        )
    if scoring != "loss" and scoring not in get_scorer_names():
        raise ValueError(
            f"scoring={scoring!r} is neither 'loss' nor among sklearn.metrics.get_scorer_names(), "
            "such as 'roc_auc' or 'neg_mean_absolute_error'."
        )
    return None if scoring == "loss" else get_scorer(scoring)


def apply_scorer(scorer: Scorer, X: Any, outcomes: HostOutcomes, scores: Array, link: int) -> float:
    takes_weights = any(
        own.name == "sample_weight" or own.kind == own.VAR_KEYWORD
        for own in signature(scorer).parameters.values()
    )
    weights = {"sample_weight": outcomes.weights} if takes_weights and outcomes.weights is not None else {}
    if outcomes.classes is None:
        return float(scorer(_KnownQuantities(X, scores, link), X, outcomes.y, **weights))
    model = _KnownClasses(X, scores, link)
    model.classes_ = outcomes.classes
    return float(scorer(model, X, outcomes.classes[outcomes.y], **weights))


class _Known(BaseEstimator):
    """A model that knows its answers for one table."""

    def __init__(self, X: Any, scores: Array, link: int) -> None:
        self.X, self.scores, self.link = X, scores, link

    def _scores_of(self, X: Any) -> Array:
        if X is not self.X:
            raise ValueError("During a fit, a scorer can predict only the X that it is given.")
        return self.scores.copy()


class _KnownQuantities(RegressorMixin, _Known):
    def predict(self, X: Any) -> Array:
        return linked(self.link, self._scores_of(X))[:, 0]


class _KnownClasses(ClassifierMixin, _Known):
    def predict(self, X: Any) -> Array:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        return linked(self.link, self._scores_of(X))

    def decision_function(self, X: Any) -> Array:
        return self._scores_of(X)[:, 1] if len(self.classes_) == 2 else self._scores_of(X)
