"""One fit of a booster, from checked examples to the model."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from gputree.backends.protocol import Booster, Boosting, Query, Watched
from gputree.backends.sparse_features import on_used_features, renumbered
from gputree.core.bags import subsample_steps
from gputree.core.links import IDENTITY
from gputree.core.losses import CustomLoss, Huber, Objective
from gputree.core.records import Limits
from gputree.core.rounds import Schedule
from gputree.core.targets import Targets
from gputree.core.types import Array
from gputree.core.vector_leaves import vector_leaves_of
from gputree.data.outcomes import HostOutcomes
from gputree.data.statistic_columns import widened
from gputree.estimators.objectives import (
    check_learnable,
    check_targets,
    objective_of,
    read_offsets,
    resolve_loss,
    resolve_vector_leaves,
)
from gputree.estimators.own_loss import OverEveryRow
from gputree.estimators.parameters import AUTO, resolve_limits
from gputree.estimators.training import (
    ROW_LIST_BYTES,
    Binned,
    Examples,
    binned,
    continued_draws,
    continued_key,
)
from gputree.estimators.units import AUTO_L2, MIN_HESSIAN, auto_huber_delta, hessian_unit
from gputree.estimators.validation import WatchedRows, resolve_scorer, scored_part, set_aside, watch_of
from gputree.growth.boosting import Callback, Rounds
from gputree.growth.first_scores import best_constants
from gputree.model.ensemble import Ensemble, joined, n_boosted_scores, without_trees
from gputree.model.fitted import Draws, FittedEnsemble

# Each tree of a round has a score, a gradient and a hessian for each row.
STATE_BYTES = ROW_LIST_BYTES + 3 * 8
# With vector leaves, a row has a score and a prediction for each output besides.
OUTPUT_BYTES = 2 * 8


class Request(NamedTuple):
    """What `fit` was given besides the examples."""

    X: Any
    offset: Any
    read_validation: Callable[[Binned], WatchedRows] | None
    callback: Callback | None
    earlier: FittedEnsemble | None


class BoostingFit:
    def __init__(self, request: Request, examples: Examples, parameters: dict[str, Any]) -> None:
        self._request, self._parameters = request, parameters
        self._loss = loss = resolve_loss(parameters, examples.classes is not None)
        sets_aside = parameters["early_stopping"] and not request.read_validation
        share, earlier = float(parameters["validation_fraction"]) if sets_aside else 0.0, request.earlier
        self._key, self._share = continued_key(earlier, parameters["random_state"]), share
        self._n_columns = 1 if examples.classes is None else len(examples.classes)
        self._n_scores = n_boosted_scores(self._n_columns)
        self._has_vector_leaves = resolve_vector_leaves(
            parameters, loss, self._n_scores, earlier.ensemble if earlier else None
        )
        self._n_trees = 1 if self._has_vector_leaves else self._n_scores
        self._n_earlier = len(request.earlier.ensemble) // self._n_trees if request.earlier else 0
        stays = not isinstance(examples.outcomes, HostOutcomes)
        self._offsets = read_offsets(request.offset, "offset", examples.n_given_rows, examples.classes, stays)
        check_targets(loss, examples.outcomes, "y")
        check_learnable(loss, examples.outcomes)
        self._examples = self._all_examples = examples
        self._held_out = None
        if sets_aside:
            self._examples, self._held_out = set_aside(examples, share, self._key)
            check_learnable(
                loss, self._examples.outcomes, " Lower validation_fraction, or pass X_val and y_val."
            )
        if loss.huber_delta and parameters["huber_delta"] == AUTO:
            kept = earlier.huber_delta if earlier else None  # so that a warm start goes on with one loss
            self._loss = Huber(
                kept or auto_huber_delta(self._examples.outcomes, self._offsets_of(self._examples))
            )
        self._every_row = None
        if loss.function and self._examples.table.n_rows < examples.n_given_rows:
            self._every_row = OverEveryRow(loss.function, self._examples, self._offsets)
            self._loss = CustomLoss(self._every_row, loss.formulas)
        self._is_validated = bool(parameters["early_stopping"] or request.read_validation)
        self._scorer = resolve_scorer(parameters["scoring"]) if self._is_validated else None
        if parameters["scoring"] != "loss" and not self._is_validated:
            warnings.warn("scoring has no effect without early_stopping=True or X_val.", stacklevel=2)

    def run(self) -> FittedEnsemble:
        """A `KeyboardInterrupt` carries the rounds that were finished, as `finished_rounds`."""
        examples, parameters = self._examples, self._parameters
        targets = examples.targets()
        limits = resolve_limits(parameters, targets, examples.schema)
        limits = replace(limits, search=limits.search._replace(restricted=True))  # by the least hessian sum
        self._check_settings(limits)
        state_bytes = STATE_BYTES + OUTPUT_BYTES * self._n_scores * self._has_vector_leaves
        loss, offsets = self._loss, self._offsets_of(examples)
        with binned(
            examples,
            targets,
            limits,
            parameters,
            state_bytes,
            self._n_trees,
            True,
            loss=loss,
            offsets=offsets,
        ) as ready:
            self._draws = self._checked_draws(ready)
            watches = [
                watch_of(rows, self._loss, parameters["scoring"]) for rows in self._watched_rows(ready)
            ]
            patience = parameters["n_iter_no_change"] if parameters["early_stopping"] else None
            rounds = Rounds(
                [judge for _, judge in watches], patience, self._request.callback, self._n_earlier
            )
            unlearned = [self._every_row.watched(ready.table)] if self._every_row else []
            job = self._job(ready, targets, [watched for watched, _ in watches] + unlearned)
            with ready.engine.booster(job) as booster:
                if self._every_row:
                    self._every_row.other_scores = partial(booster.host_scores, len(watches))
                try:
                    self._report(ready, rounds, 0)
                    n_kept = rounds.run(booster, job.schedule.n_rounds, partial(self._report, ready, rounds))
                except KeyboardInterrupt as interrupt:
                    # A round may be finished before it is judged, and a history must cover the model.
                    if n_finished := rounds.n_judged if watches else booster.n_finished:
                        interrupt.__dict__["finished_rounds"] = self._model(
                            ready, rounds, booster, n_finished
                        )
                    raise
                return self._model(ready, rounds, booster, n_kept)

    def _checked_draws(self, ready: Binned) -> Draws:
        examples = self._all_examples.read_as(ready)
        draws = continued_draws(self._request.earlier, self._key, self._share, examples)
        if self._held_out and draws.share is None:
            raise ValueError(
                "The earlier rounds may have learned from rows that early stopping would now set aside. "
                "After a warm start it needs the same rows, in one order, and the same share set aside in "
                "every fit. Pass X_val and y_val (--validation), or set early_stopping=False."
            )
        return draws

    def _check_settings(self, limits: Limits) -> None:
        loss, earlier = self._loss, self._request.earlier
        if loss.leaf_quantile and limits.search.bounded:
            raise ValueError(
                f"loss={loss.name!r} takes its leaves from quantiles, which cannot keep monotonic_cst."
            )
        if loss.function and self._is_validated and not self._scorer:
            raise ValueError(
                "A loss's function gives no value to validate by. Set scoring to a scorer or its name."
            )
        if earlier and earlier.ensemble.link != loss.link:
            raise ValueError(
                f"warm_start=True cannot go on with loss={loss.name!r}, whose scores are on another scale."
            )
        if earlier and earlier.schema.has_offset and self._offsets is None:
            raise ValueError("The model was fitted with an offset, so a warm start needs one too.")

    def _job(self, ready: Binned, targets: Targets, watched: list[Watched]) -> Boosting:
        parameters, n_earlier = self._parameters, self._n_earlier
        start, objective = self._continued_start(ready) if n_earlier else self._fresh_start(ready, targets)
        unit, l2 = hessian_unit(self._loss, self._examples.outcomes, targets), parameters["l2_regularization"]
        schedule = Schedule(
            n_rounds=int(parameters["n_estimators"]) - n_earlier,
            learning_rate=float(parameters["learning_rate"]),
            l2=AUTO_L2 * unit if l2 == AUTO else float(l2),
            l1=float(parameters["l1_regularization"]),
            min_hessian=MIN_HESSIAN * unit,
            key=self._key,
            bag_steps=subsample_steps(float(parameters["subsample"])),
            n_earlier_trees=n_earlier * self._n_trees,
        )
        if self._has_vector_leaves:
            largest = self._loss.largest_derivative * self._examples.outcomes.weight_range()[1]
            objective = objective._replace(
                vector_leaves=vector_leaves_of(schedule, objective.n_rows, largest)
            )
        return Boosting(ready.bins, objective, ready.limits, schedule, start, watched, ready.features)

    def _report(self, ready: Binned, rounds: Rounds, n_new: int) -> None:
        if self._parameters["verbose"] > 0:
            n_done, n_rounds = self._n_earlier + n_new, int(self._parameters["n_estimators"])
            score = rounds.latest_scores().get("validation")
            scored = "" if score is None else f", validation {score:.5g}"
            ready.report(f"Round {min(n_done + 1, n_rounds):,} of {n_rounds:,}{scored}", n_done / n_rounds)

    def _fresh_start(self, ready: Binned, targets: Targets) -> tuple[Ensemble, Objective]:
        known, offsets = self._loss.first_scores(targets), self._offsets_of(self._examples)
        baseline = np.zeros(self._n_columns) if known is None else known
        objective = objective_of(self._loss, self._examples, baseline[-self._n_scores :], offsets)
        if known is None or offsets is not None:
            constants = best_constants(ready.backend, ready.bins, objective, ready.limits.search)
            baseline = np.append(baseline[: -self._n_scores], constants)
            objective = objective._replace(baseline=constants)
        return without_trees(baseline, self._loss.link), objective

    def _continued_start(self, ready: Binned) -> tuple[Ensemble, Objective]:
        """Prediction adds in the order that training did, so the scores have the bits that they had."""
        assert self._request.earlier is not None
        earlier = self._request.earlier.ensemble
        query = Query(IDENTITY, to_host=True, offsets=self._offsets_of(self._examples))
        scores = ready.backend.predict_ensemble(*on_used_features(earlier, ready.table), query)
        starts = np.ascontiguousarray(scores[:, -self._n_scores :])
        return earlier, objective_of(self._loss, self._examples, np.zeros(self._n_scores), starts)

    def _model(self, ready: Binned, rounds: Rounds, booster: Booster, n_kept: int) -> FittedEnsemble:
        earlier = self._request.earlier
        parts = [earlier.ensemble] if earlier else []
        if n_kept:
            parts.append(renumbered(booster.finished().part(0, n_kept * self._n_trees), ready.features))
        return FittedEnsemble(
            joined(parts),
            replace(ready.schema, has_offset=self._offsets is not None),
            self._examples.classes,
            ready.name,
            history=rounds.history(earlier.history if earlier else None),
            draws=self._draws,
            huber_delta=self._loss.huber_delta or None,
        )

    def _watched_rows(self, ready: Binned) -> list[WatchedRows]:
        """Training rows and validation rows, or none."""
        if self._held_out:
            validation = self._watched(ready, self._held_out)
        elif self._request.read_validation:
            validation = self._request.read_validation(ready)
            check_targets(self._loss, validation.outcomes, "y_val")
            validation = validation._replace(table=widened(validation.table, ready.schema))
        else:
            return []
        return [self._watched(ready, scored_part(self._examples, self._key)), validation]

    def _watched(self, ready: Binned, part: Examples) -> WatchedRows:
        table, X = ready.table_of(part), self._request.X
        if not callable(self._parameters["scoring"]) or table.in_parts or part.table.on_device:
            X = table  # scikit-learn's own scorers only hand it back
        elif (rows := table.rows) is not None:
            X = _safe_indexing(X.tocsr() if issparse(X) else X, rows)
        return WatchedRows(table, part.outcomes, self._offsets_of(part), X)

    def _offsets_of(self, part: Examples) -> Array | None:
        return None if self._offsets is None else part.outcomes.own_offsets(self._offsets)
