"""The two gradient-boosting estimators."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from gputree.backends.local import on_host
from gputree.core.docstrings import documented
from gputree.core.links import IDENTITY
from gputree.core.losses import Quantile, Tweedie
from gputree.core.types import Array
from gputree.data.outputs import Outputs
from gputree.estimators.base import with_parameters
from gputree.estimators.base_boosting import BaseBoosting
from gputree.estimators.parameters import FOR_BOOSTING, FOR_CLASSES, FOR_REGRESSION
from gputree.estimators.predicting import predicting
from gputree.estimators.scans import rows_to_score
from gputree.estimators.several_outputs import learn_outputs, score_of
from gputree.estimators.tasks import Classifier, Regressor, log_of
from gputree.model.fitted import FittedEnsemble


@with_parameters
class _WithOutputs(BaseBoosting):
    """A booster whose `y` may have several columns.

    Attributes
    ----------
    output_names_ : array of str, or None
        With several outputs: the columns of `y`, or the quantiles. Predictions have a column for each.
    """

    def _read_outputs(self, y: Any, n_rows: int) -> tuple[Any, Outputs | None]:
        return learn_outputs(y, n_rows, self._parameters(), isinstance(self, Classifier), self._continued())

    def _adopt(self, model: FittedEnsemble) -> Self:
        super()._adopt(model)
        self.output_names_: Array | None = None
        if outputs := model.schema.outputs:
            self.output_names_, self.n_outputs_ = np.array(outputs.names, object), len(outputs.names)
            if outputs.classes is not None:
                self.classes_, self.n_classes_ = np.tile(outputs.classes, (self.n_outputs_, 1)), 2
        return self

    def _score(self, metric: Callable[..., Any], X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        X, y, sample_weight, offset, _ = rows_to_score(self, X, y, sample_weight, offset)
        predicted, y, weights = map(on_host, (self.predict(X, offset), y, sample_weight))
        if outputs := self._schema.outputs:
            return score_of(outputs, y, predicted, weights)
        return float(metric(y, predicted, sample_weight=weights))


@documented
@with_parameters
class GradientBoostingClassifier(Classifier, _WithOutputs):
    """Second-order gradient boosting of classes, on numbers, categories and dates, with missing values.

    A `y` of several columns holds several labels, all of the same two values. `classes_` then has a row for
    each, and probabilities and decisions have a column for each, which is that of the second value.

    Parameters
    ----------
    loss : "log_loss" or a function
        A function takes `(y, scores)` and returns `(gradients, hessians)`.
    vector_leaves : bool or "auto"
        With more than two classes, a round grows one tree whose leaves have a step for every class, in place
        of a tree for each. "auto" is on in the automatic fit, and in a warm start it follows the model.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from gputree import GradientBoostingClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = GradientBoostingClassifier(n_estimators=30).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 2)
    0.92
    """

    _kind, _allowed = "boosting_classifier", FOR_CLASSES | FOR_BOOSTING

    loss: str | Callable[[Any, Any], Any] = "log_loss"
    vector_leaves: bool | str = "auto"
    class_weight: dict[Any, float] | str | None = None

    @predicting
    def predict(self, X: Any, offset: Any = None) -> Any:
        """Each row's likeliest class; of equal ones, the first in `classes_`."""
        return self._ask(X, offset, answers=self._answers())

    @predicting
    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """Each row's class probabilities, in the order of `classes_`."""
        return self._ask(X, offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`, on the host."""
        return log_of(self.predict_proba(X, offset))

    @predicting
    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """The log odds of the second of two classes; for more, each class's score before the softmax."""
        return self._decisions(self._ask(X, offset, IDENTITY))

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """`predict` after each round."""
        return self._stages(X, offset, answers=self._answers())

    def staged_predict_proba(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """`predict_proba` after each round."""
        return self._stages(X, offset)

    def staged_decision_function(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """`decision_function` after each round."""
        return map(self._decisions, self._stages(X, offset, IDENTITY))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy. With several labels, a row counts only if all are right."""
        return self._score(accuracy_score, X, y, sample_weight, offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _answers(self) -> Array | None:
        model = self._fitted()
        return model.schema.outputs.classes if model.schema.outputs else model.classes

    def _decisions(self, scores: Any) -> Any:
        return scores[:, 1] if self.n_classes_ == 2 and not self._schema.outputs else scores


@documented
@with_parameters
class GradientBoostingRegressor(Regressor, _WithOutputs):
    """Gradient boosting of a quantity, on numbers, categories and dates, with missing values.

    A `y` of several columns holds several targets, which share their trees.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie" or a function
        They predict the mean, the median, a robust mean, a quantile, and the means of counts, of positive
        amounts and of amounts with zeros. A function takes `(y, scores)` and returns `(gradients, hessians)`.
    quantile : float, or rising list of floats
        The quantile that `loss="quantile"` predicts. A list gives a column for each, and they never cross.
    quantile_margin : float, list of floats or "auto"
        Is added to each quantile's predictions. The automatic fit finds the one with which a quantile covers
        its share of the held-out rows. Beside a number of rounds, "auto" is 0.
    huber_delta : float, list of floats or "auto"
        The error, in units of `y`, beyond which `loss="huber"` grows linearly. "auto" is the median distance
        of the targets from their median. A list has one for each of several targets.
    tweedie_power : float, between 1 and 2
        The power of `loss="tweedie"`. Near 1 it is like Poisson's, and near 2 like the gamma loss.

    Attributes
    ----------
    huber_delta_ : float or list of floats
        With `loss="huber"`, the `huber_delta` that was used.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gputree import GradientBoostingRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = GradientBoostingRegressor(n_estimators=30, max_depth=2).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 2)
    0.38
    """

    _kind, _allowed = "boosting_regressor", FOR_REGRESSION | FOR_BOOSTING

    quantile: float | Sequence[float] = Quantile.default_setting
    quantile_margin: float | Sequence[float] | str = "auto"
    huber_delta: float | Sequence[float] | str = "auto"
    tweedie_power: float = Tweedie.default_setting

    @predicting
    def predict(self, X: Any, offset: Any = None) -> Any:
        """Each row's expected target, or the quantile that the loss asks for."""
        return self._predictions(self._ask(X, offset))

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """`predict` after each round."""
        return map(self._predictions, self._stages(X, offset))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """R², or its mean over several targets. For a list of quantiles, their pinball losses' mean D²."""
        return self._score(r2_score, X, y, sample_weight, offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _predictions(self, columns: Any) -> Any:
        return columns if self._schema.outputs else columns[:, 0]
