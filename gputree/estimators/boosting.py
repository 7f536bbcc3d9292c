"""The two gradient-boosting estimators."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from gputree.backends.local import on_host, readable_by
from gputree.core.bags import subsample_steps
from gputree.core.links import IDENTITY
from gputree.core.losses import LOSSES, Loss, Objective
from gputree.core.rounds import Schedule
from gputree.core.types import LABEL, Array
from gputree.data.inputs import listing
from gputree.data.labels import as_vector, as_weights
from gputree.data.outcomes import HostOutcomes, Outcomes
from gputree.data.table import Table
from gputree.estimators.base import with_parameters
from gputree.estimators.early_stopping import best_rounds, set_aside, watch
from gputree.estimators.ensemble import BaseEnsemble, EnsembleClassifier, EnsembleRegressor
from gputree.estimators.parameters import FOR_CLASSES, FOR_REGRESSION, resolve_key, resolve_limits
from gputree.estimators.predicting import predicting
from gputree.estimators.training import ROW_LIST_BYTES, Binned, Examples, binned
from gputree.growth.boosting import boosting_rounds
from gputree.model.ensemble import joined, trees_per_round
from gputree.model.fitted import FittedEnsemble


class _GivenValidation(NamedTuple):
    X: Any
    y: Any
    weights: Any


@with_parameters
class BaseBoosting(BaseEnsemble):
    loss: str = "squared_error"
    n_estimators: int = 100
    learning_rate: float = 0.1
    max_depth: int | None = 6
    max_leaf_nodes: int | None = None
    min_samples_leaf: float = 20
    l2_regularization: float = 1.0
    subsample: float = 1.0
    max_features: float | str | None = None
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Boost. The first three arguments are those of `DecisionTreeClassifier.fit`.

        With `early_stopping=True`, the loss is watched on `X_val` and `y_val` or, without them, on a
        `validation_fraction` of the rows that is set aside.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val go together, and sample_weight_val needs both.")
        if X_val is not None and not self.early_stopping:
            raise ValueError("X_val and y_val serve only to stop early. Set early_stopping=True.")
        given = None if X_val is None else _GivenValidation(X_val, y_val, sample_weight_val)
        return self._adopt(self._learn(X, y, sample_weight, partial(self._boost, given)))

    def _boost(
        self, given: _GivenValidation | None, examples: Examples, parameters: dict[str, Any]
    ) -> FittedEnsemble:
        loss, key, held_out = LOSSES[self.loss], resolve_key(self.random_state), None
        _check_target(loss, examples.outcomes)
        if self.early_stopping and given is None:
            examples, held_out = set_aside(examples, self.validation_fraction, key)
        targets = examples.targets()
        limits, baseline = resolve_limits(parameters, targets, examples.schema), loss.first_scores(targets)
        schedule = Schedule(
            n_rounds=int(self.n_estimators),
            learning_rate=float(self.learning_rate),
            l2=float(self.l2_regularization),
            key=key,
            bag_steps=subsample_steps(float(self.subsample)),
            is_watched=bool(self.early_stopping),
        )

        # Each tree of a round has a score, a gradient and a hessian for each row.
        state_bytes = ROW_LIST_BYTES + 3 * 8
        with binned(
            examples, targets, limits, parameters, state_bytes, trees_per_round(len(baseline))
        ) as ready:
            validation = None
            if held_out is not None:
                table = replace(held_out.table, source=ready.table.source).in_memory()
                validation = watch(ready.backend, table, held_out.outcomes, loss)
            elif given is not None:
                validation = watch(
                    ready.backend, *self._read_validation(ready, examples.classes, given), loss
                )

            def on_rounds(n_done: int) -> None:
                n_rounds = schedule.n_rounds
                ready.report(f"Round {min(n_done + 1, n_rounds):,} of {n_rounds:,}", n_done / n_rounds)

            on_rounds(0)
            objective = _objective(loss, examples.outcomes, baseline)
            steps = boosting_rounds(
                ready.backend, ready.bins, objective, baseline, ready.limits, schedule, on_rounds
            )
            kept = best_rounds(steps, validation, self.n_iter_no_change) if validation else list(steps)
        return FittedEnsemble(joined(kept), ready.schema, examples.classes, ready.name)

    def _read_validation(
        self, ready: Binned, classes: Array | None, given: _GivenValidation
    ) -> tuple[Table, HostOutcomes]:
        table, _ = self._read(given.X, ready.schema, refuse_unknown=False)
        raw = as_vector(on_host(given.y), "y_val", table.n_rows)
        y = self._known_target(raw, classes)
        if classes is not None and (y < 0).any():
            raise ValueError(f"y_val holds {listing(np.unique(raw[y < 0]).tolist())}, which y lacks.")
        weights = None if given.weights is None else as_weights(on_host(given.weights), table.n_rows)
        outcomes = HostOutcomes(y if classes is None else y.astype(LABEL), weights, None, classes)
        LOSSES[self.loss].check_targets(*outcomes.target_range(), is_validation=True)
        if (factors := self._class_factors(outcomes)) is not None:
            outcomes = outcomes.times_class_weights(factors)
        return readable_by(ready.name, table).in_memory(), outcomes

    def _adopt(self, model: FittedEnsemble) -> Self:
        self.n_estimators_ = len(model.ensemble) // trees_per_round(len(model.ensemble.baseline))
        return super()._adopt(model)


def _check_target(loss: Loss, outcomes: Outcomes) -> None:
    if outcomes.classes is None:
        loss.check_targets(*outcomes.target_range(), is_validation=False)
    elif len(outcomes.classes) < 2:
        raise ValueError(
            f"Boosting needs two classes or more, but y has one class: {listing(outcomes.classes.tolist())}."
        )


def _objective(loss: Loss, outcomes: Outcomes, baseline: Array) -> Objective:
    labels, exact = (
        (np.empty(0, LABEL), outcomes.y) if outcomes.classes is None else (outcomes.y, np.empty(0))
    )
    weights = np.empty(0) if outcomes.weight_range() == (1, 1) else outcomes.weights
    return Objective(loss, labels, exact, weights, baseline[-trees_per_round(len(baseline)) :])


@with_parameters
class GradientBoostingClassifier(EnsembleClassifier, BaseBoosting):
    """Second-order gradient boosting of the log loss, on numbers, categories and dates, with missing values.

    Parameters
    ----------
    n_estimators : int
        Rounds. A round grows one tree for two classes, and one per class for more.
    learning_rate : float
        Shrinks each leaf's step.
    l2_regularization : float
        Is added to each leaf's sum of hessians.
    subsample : float
        The chance that a tree takes a row.
    early_stopping, validation_fraction, n_iter_no_change
        Stop once the validation loss has not fallen for that many rounds, and keep the best round.
    The others are those of `DecisionTreeClassifier`.

    Attributes
    ----------
    n_estimators_ : int
        The rounds kept.
    estimators_ : (rounds, trees per round) of DecisionTreeRegressor
    """

    _kind, _allowed = "boosting_classifier", FOR_CLASSES

    loss: str = "log_loss"
    class_weight: dict[Any, float] | str | None = None

    @predicting
    def decision_function(self, X: Any) -> Any:
        """The log odds of the second of two classes; for more, each class's score before the softmax."""
        scores = self._ask(X, link=IDENTITY)
        return scores[:, 1] if self.n_classes_ == 2 else scores


@with_parameters
class GradientBoostingRegressor(EnsembleRegressor, BaseBoosting):
    """Second-order gradient boosting of `loss="squared_error"` or `"poisson"`.

    See `GradientBoostingClassifier`.
    """

    _kind, _allowed = "boosting_regressor", FOR_REGRESSION
