"""Which rows boosting watches, and how a scikit-learn scorer gets their running scores."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer, get_scorer_names

from gputree.backends.protocol import Watched
from gputree.core.joint_losses import JointLoss, Ndcg
from gputree.core.links import linked, winners
from gputree.core.losses import CUSTOM, Loss
from gputree.core.metrics import JOINT_TERMS, Metric, magnitude_of, own_metric
from gputree.core.types import Array
from gputree.data.groups import held_out_groups, sampled_groups, varies_within
from gputree.data.outcomes import HostOutcomes, Outcomes
from gputree.data.outputs import Outputs
from gputree.data.table import Table
from gputree.estimators.training import Examples
from gputree.growth.boosting import Judge

Scorer = Callable[..., float]


def hold_out(outcomes: Outcomes, share: float, key: Array) -> tuple[Outcomes, Outcomes] | None:
    """The rows to learn from and those to score on, or None if the share comes to no row.

    Each class gives up its share, and one of two rows or more is on both sides. A group is on one.
    """
    if outcomes.groups is not None:
        grouped = outcomes.on_host()
        is_held = held_out_groups(outcomes.groups, grouped.strata(), share, key)
        return grouped.parted(is_held) if share and is_held.any() else None
    sizes = outcomes.stratum_sizes()
    least = 0 if outcomes.classes is None and outcomes.times is None else 1
    n_held = np.minimum(np.maximum(np.rint(share * sizes), least), sizes - 1).clip(0).astype(np.int64)
    return outcomes.set_aside(n_held, key) if share and n_held.any() else None


def set_aside(examples: Examples, share: float, key: Array) -> tuple[Examples, Examples]:
    """Training and validation rows, for early stopping."""
    if not (sides := hold_out(examples.outcomes, share, key)):
        if examples.outcomes.groups is not None:
            raise ValueError(
                f"Early stopping sets whole groups aside, and can spare none of these "
                f"{examples.outcomes.groups.max() + 1:,}. Pass X_val and y_val, or set early_stopping=False."
            )
        raise ValueError(
            f"validation_fraction={share} sets aside none of the {examples.table.n_rows:,} rows. "
            "Raise it, or pass X_val and y_val."
        )
    return examples.with_outcomes(sides[0]), examples.with_outcomes(sides[1])


def sample_of(examples: Examples, n_wanted: int, key: Array) -> Examples:
    """About so many of the rows at most, with some of every class, and in whole groups."""
    sizes, n_rows = examples.outcomes.stratum_sizes(), examples.table.n_rows
    n_taken = -(-sizes * n_wanted // n_rows)
    if n_taken.sum() >= n_rows:
        return examples
    if (groups := examples.outcomes.groups) is not None:
        is_taken = sampled_groups(groups, examples.outcomes.on_host().strata(), n_wanted / n_rows, key)
        return examples.take_rows(np.flatnonzero(is_taken))
    return examples.with_outcomes(examples.outcomes.set_aside(n_taken, key)[1])


class WatchedRows(NamedTuple):
    table: Table
    outcomes: Outcomes
    offsets: Any
    X: Any  # what a scorer gets to see of them
    outputs: Outputs | None = None


def watch_of(rows: WatchedRows, loss: Loss, scoring: Any) -> tuple[Watched, Judge]:
    """What the engine keeps of the rows, and what scores them: our own metric, or else the scorer."""
    outcomes = rows.outcomes
    if not outcomes.weight_range()[1]:
        raise ValueError("Every validation row has a weight of zero.")
    metric = own_metric(scoring, loss, None if outcomes.classes is None else len(outcomes.classes))
    if isinstance(loss, JointLoss):
        metric = Metric(JOINT_TERMS, loss, joint=outcomes.on_host().under(loss))
        if not (metric.joint and metric.joint.n_terms):
            raise ValueError(
                "The validation rows hold no event. Pass X_val and y_val with one, or early_stopping=False."
            )
    scorer = (
        None
        if metric
        else partial(_apply, resolve_scorer(scoring), rows.X, outcomes.on_host(), rows.outputs, loss.link)
    )
    watched = Watched(rows.table.in_memory(), outcomes, rows.offsets, metric)
    return watched, Judge(metric, magnitude_of(*outcomes.target_range()), scorer)


def can_tell_models_apart(loss: Loss, outcomes: Outcomes) -> bool:
    """Rows without an event, or without two labels in any query, give every model the same score."""
    if isinstance(loss, Ndcg):
        return bool(varies_within(np.asarray(outcomes.groups), outcomes.on_host().y).any())
    return outcomes.times is None or outcomes.target_range()[1] > 0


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


def _apply(
    scorer: Any, X: Any, outcomes: HostOutcomes, outputs: Outputs | None, link: int, scores: Array
) -> float:
    takes_weights = any(
        own.name == "sample_weight" or own.kind == own.VAR_KEYWORD
        for own in signature(scorer).parameters.values()
    )
    weights = {"sample_weight": outcomes.weights} if takes_weights and outcomes.weights is not None else {}
    if outputs and outputs.classes is not None:  # scikit-learn takes several labels only as 0 and 1
        labels = _KnownLabels(X, scores, link)
        labels.classes_ = np.tile([0, 1], (len(outputs.names), 1))
        return float(scorer(labels, X, outcomes.y.astype(int), **weights))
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
        predictions = linked(self.link, self._scores_of(X))
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions


class _KnownClasses(ClassifierMixin, _Known):
    def predict(self, X: Any) -> Array:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        return linked(self.link, self._scores_of(X))

    def decision_function(self, X: Any) -> Array:
        return self._scores_of(X)[:, 1] if self.classes_.shape == (2,) else self._scores_of(X)


class _KnownLabels(_KnownClasses):
    def predict(self, X: Any) -> Array:
        return self.classes_[0][winners(self.link, self.predict_proba(X))]
