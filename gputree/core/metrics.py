"""What validation measures without a scorer, with the same bits on every back end.

Each metric is a weighted mean over the rows. `kernels/watching.cu` holds the CUDA twin.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gputree.core.criteria import sum_in_order
from gputree.core.links import EXPONENTIAL, exp
from gputree.core.losses import AbsoluteError, Joint, LogLoss, Loss, SquaredError
from gputree.core.targets import SUM_BITS
from gputree.core.types import SUM, Array

MEAN_LOSS, ACCURACY, AUC, JOINT_TERMS = range(4)
# Rows are added in order within such pieces, and then the pieces, so that threads can share the work out.
SUM_PIECE_ROWS = 256


class Metric(NamedTuple):
    kind: int
    loss: Loss  # whose mean is taken
    exponentiates: bool = False  # the scores first, since the loss is one of predictions
    factor: float = 1.0
    is_root: bool = False
    joint: Joint | None = None  # the watched rows, if the mean is one of their terms

    def merit(self, mean: float) -> float:
        """It orders as the score does, and stays within floats where a squared error does not."""
        return -mean if self.kind == MEAN_LOSS else mean

    def score(self, merit: float, magnitude: int) -> float:
        """As scikit-learn's scorer has it."""
        if self.kind != MEAN_LOSS:
            return merit
        exponent = self.loss.value_exponent(magnitude)
        with np.errstate(over="ignore"):
            if self.is_root:
                return -float(np.ldexp(math.sqrt(-merit), magnitude))
            return float(np.ldexp(self.factor * merit, exponent))


def own_metric(scoring: object, loss: Loss, n_classes: int | None) -> Metric | None:
    """The one that a value of `scoring` names, if it is among these."""
    exponentiates = loss.link == EXPONENTIAL
    metrics = {"loss": Metric(MEAN_LOSS, loss)}
    if len(loss.members) > 1:
        return metrics.get(scoring) if isinstance(scoring, str) else None
    if n_classes is None:
        metrics["neg_mean_absolute_error"] = Metric(MEAN_LOSS, AbsoluteError(), exponentiates)
        metrics["neg_mean_squared_error"] = Metric(MEAN_LOSS, SquaredError(), exponentiates, factor=2.0)
        metrics["neg_root_mean_squared_error"] = Metric(
            MEAN_LOSS, SquaredError(), exponentiates, is_root=True
        )
    else:
        metrics |= {"neg_log_loss": Metric(MEAN_LOSS, LogLoss()), "accuracy": Metric(ACCURACY, LogLoss())}
    if n_classes == 2:
        metrics["roc_auc"] = Metric(AUC, LogLoss())
    return metrics.get(scoring) if isinstance(scoring, str) else None


class ScoredRows:
    """Takes a metric of some rows, again and again."""

    def __init__(self, metric: Metric, y: Array, weights: Array | None, magnitude: int) -> None:
        self._metric, self._y, self._magnitude = metric, y, magnitude
        n_terms = len(y)
        if metric.joint:
            n_terms, weights = metric.joint.n_terms, metric.joint.term_weights
            self.find_terms: Callable[[Array], Array] = (
                metric.joint.terms
            )  # a back end may have a quicker way
        self.weights = None if weights is None else weights / weights.max()
        self.total_weight = float(n_terms) if self.weights is None else sum_in_pieces(self.weights)
        self.find_places = places_among  # a back end may have a quicker one
        if metric.kind == AUC:
            self._classes = np.flatnonzero(y == 0), np.flatnonzero(y)

    def mean(self, scores: Array) -> float:
        """Given scores of the shape (rows, columns)."""
        metric = self._metric
        with np.errstate(over="ignore", invalid="ignore"):
            if metric.kind == AUC:
                return self._auc(scores[:, 1])
            if metric.joint:
                terms = self.find_terms(scores[:, 0])
            elif metric.kind == ACCURACY:
                terms = (scores.argmax(axis=1) == self._y) * 1.0
            else:
                terms = metric.loss.values(
                    exp(scores) if metric.exponentiates else scores, self._y, self._magnitude
                )
            return sum_in_pieces(terms if self.weights is None else terms * self.weights) / self.total_weight

    def _auc(self, scores: Array) -> float:
        """A positive row's rank is the weight of the negatives below it plus that of those not above it.

        Weights and terms are whole numbers, so that the order of addition cannot matter.
        """
        negatives, positives = (scores[rows] for rows in self._classes)
        unit, share = auc_units(len(scores))
        if self.weights is None:
            negatives.sort()
            positives.sort()
            running, shares = np.arange(len(negatives) + 1) * int(unit), np.full(len(positives), share)
        else:
            negative_order, positive_order = np.argsort(negatives), np.argsort(positives)
            negatives, positives = negatives[negative_order], positives[positive_order]
            units = np.rint(self.weights[self._classes[0][negative_order]] * unit).astype(SUM)
            running = np.append(0, np.cumsum(units))
            shares = self.weights[self._classes[1][positive_order]] * share
        below, not_above = self.find_places(negatives, positives)
        ranks = running[below] + running[not_above]
        reached, possible = (np.rint(own * shares).astype(SUM).sum() for own in (ranks, 2 * running[-1]))
        return float(np.float64(reached) / np.float64(possible))


def places_among(haystack: Array, needles: Array) -> tuple[Array, Array]:
    """For each of some sorted values, how many of other sorted ones are below it, and not above it."""
    return haystack.searchsorted(needles), haystack.searchsorted(needles, "right")


def auc_units(n_rows: int) -> tuple[float, float]:
    """What the largest weight counts as: among the negatives, and as a factor on a positive row's rank."""
    return 2.0 ** (SUM_BITS - n_rows.bit_length()), 2.0 ** -n_rows.bit_length()


def magnitude_of(lowest: float, highest: float) -> int:
    """Targets in this range are under 2 to this power."""
    return math.frexp(max(-lowest, highest))[1]


def sum_in_pieces(terms: Array) -> float:
    padded = np.append(terms, np.zeros(-len(terms) % SUM_PIECE_ROWS))
    return float(sum_in_order(sum_in_order(padded.reshape(-1, SUM_PIECE_ROWS))))
