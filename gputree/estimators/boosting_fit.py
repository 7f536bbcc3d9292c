"""One fit of a booster, from checked examples to the model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from gputree.backends.protocol import Booster, Boosting, Query
from gputree.backends.sparse_features import limits_for, on_used_features, renumbered
from gputree.core.bags import subsample_steps
from gputree.core.joint_losses import Ndcg
from gputree.core.links import IDENTITY
from gputree.core.losses import CustomLoss, Huber, Objective
from gputree.core.records import Limits
from gputree.core.risk_sets import RiskSets
from gputree.core.rounds import Schedule
from gputree.core.several_losses import SeveralLosses
from gputree.core.types import Array
from gputree.core.vector_leaves import vector_leaves_of
from gputree.data.outcomes import HostOutcomes
from gputree.data.statistic_columns import widened
from gputree.data.table import Table
from gputree.estimators.margins import Residuals, learning_offsets
from gputree.estimators.objectives import (
    baseline_of,
    check_learnable,
    check_targets,
    objective_of,
    read_offsets,
    resolve_loss,
    resolve_vector_leaves,
)
from gputree.estimators.own_loss import OverEveryRow
from gputree.estimators.parameters import AUTO, limits_by_column, resolve_limits
from gputree.estimators.several_outputs import baseline_of_outputs, scaled_alike, several_losses
from gputree.estimators.training import (
    ROW_LIST_BYTES,
    Binned,
    Examples,
    binned,
    continued_draws,
    continued_key,
)
from gputree.estimators.units import MIN_HESSIAN, auto_huber_delta, hessian_unit
from gputree.estimators.validation import (
    WatchedRows,
    can_tell_models_apart,
    resolve_scorer,
    sample_of,
    set_aside,
    watch_of,
)
from gputree.growth.boosting import Callback, Patience, Rounds
from gputree.model.ensemble import Ensemble, joined, n_boosted_scores, without_trees
from gputree.model.fitted import Draws, FittedEnsemble

# Each tree of a round has a score, a gradient and a hessian for each row.
STATE_BYTES = ROW_LIST_BYTES + 3 * 8
# With vector leaves, a row has a score and a prediction for each output besides.
OUTPUT_BYTES = 2 * 8
# The training score is taken on about so many rows at most, so that it costs a large fit little.
MAX_SCORED_TRAINING_ROWS = 10_000
# In a search so many would take a quarter of a small table's time.
MAX_SCORED_SEARCH_ROWS = 500


class Request(NamedTuple):
    """What `fit` was given besides the examples."""

    X: Any
    offset: Any
    read_validation: Callable[[Binned], WatchedRows] | None
    callback: Callback | None
    earlier: FittedEnsemble | None
    is_search: bool = False  # of an automatic fit


class Stage(NamedTuple):
    """One run of rounds on a binned table."""

    settings: dict[str, Any]  # every parameter, and `l2_units`; only those of `_in_units` can be "auto"
    chosen: dict[str, Any]  # those of them that were "auto"
    patience: Patience | None
    callback: Callback | None = None
    title: str = ""  # in the progress bar; with one, it is a trial whose number of rounds is only a cap
    keeps_residuals: bool = False


class Boosted(NamedTuple):
    model: FittedEnsemble
    gain: float  # as in `Rounds`
    residuals: Residuals | None = None  # of the validation rows, if the stage asks for them


class BoostingFit:
    """Bins the examples once, for stages that may differ in the settings of trees and rounds."""

    def __init__(self, request: Request, examples: Examples, parameters: dict[str, Any]) -> None:
        self._request, self._parameters = request, parameters
        self._loss = loss = resolve_loss(parameters, examples.classes is not None)
        sets_aside = parameters["early_stopping"] and not request.read_validation
        share, earlier = float(parameters["validation_fraction"]) if sets_aside else 0.0, request.earlier
        self._key, self._share = continued_key(earlier, parameters["random_state"]), share
        outputs, n_columns = examples.schema.outputs, 1 if examples.classes is None else len(examples.classes)
        self._n_scores = len(outputs.names) if outputs else n_boosted_scores(n_columns)
        self._has_vector_leaves = resolve_vector_leaves(
            parameters, loss, self._n_scores, earlier.ensemble if earlier else None
        )
        self._n_trees = 1 if self._has_vector_leaves else self._n_scores
        self._n_earlier = len(request.earlier.ensemble) // self._n_trees if request.earlier else 0
        stays = not isinstance(examples.outcomes, HostOutcomes)
        self._offsets = read_offsets(
            request.offset, "offset", examples.n_given_rows, examples.classes, stays, outputs
        )
        self._learning_offsets = learning_offsets(self._offsets, parameters, examples.n_given_rows)
        check_targets(loss, examples.outcomes, "y")
        check_learnable(loss, examples.outcomes)
        self._examples = self._all_examples = examples
        self._held_out = None
        if sets_aside:
            self._examples, self._held_out = set_aside(examples, share, self._key)
            check_learnable(
                loss, self._examples.outcomes, " Lower validation_fraction, or pass X_val and y_val."
            )
        if outputs and self._n_scores > 1:
            rows = self._examples.outcomes.on_host(), self._offsets_of(self._examples)
            self._loss = several_losses(loss, parameters, self._n_scores, *rows)
        elif loss.huber_delta and parameters["huber_delta"] == AUTO:
            self._loss = Huber(auto_huber_delta(self._examples.outcomes, self._offsets_of(self._examples)))
        self._every_row = None
        if loss.function and self._examples.table.n_rows < examples.n_given_rows:
            self._every_row = OverEveryRow(loss.function, self._examples, self._offsets)
            self._loss = CustomLoss(self._every_row, loss.formulas)
        self._is_validated = bool(parameters["early_stopping"] or request.read_validation)
        self._scorer = resolve_scorer(parameters["scoring"]) if self._is_validated else None
        self._targets = self._examples.targets()
        self._hessian_unit = hessian_unit(self._loss, self._examples.outcomes, self._targets)

    @contextmanager
    def opened(self) -> Iterator[Callable[[Stage], Boosted]]:
        """A `KeyboardInterrupt` carries the rounds that a stage has finished, unless that is a trial."""
        examples, limits = self._examples, self._limits(self._parameters)
        self._check_settings(limits)
        state_bytes = STATE_BYTES + OUTPUT_BYTES * self._n_scores * self._has_vector_leaves
        with binned(
            examples,
            self._targets,
            limits,
            self._parameters,
            state_bytes,
            self._n_trees,
            may_skip_features=True,
            # A card holds every score, but can take a built-in loss's trees one at a time.
            card_state_bytes=None if self._loss.function else STATE_BYTES + 8 * (self._n_scores - 1),
            loss=self._loss,
            offsets=self._offsets_of(examples),
        ) as ready:
            self._draws = self._checked_draws(ready)
            self._start = self._continued_start(ready) if self._n_earlier else self._fresh_start(ready)
            self._scale_targets_alike()
            scoring = self._parameters["scoring"]
            watches = [watch_of(rows, self._loss, scoring) for rows in self._watched_rows(ready)]
            self._judges, self._watched_tables = [own for _, own in watches], [own for own, _ in watches]
            if self._every_row:
                self._watched_tables.append(self._every_row.watched(ready.table))
            yield partial(self._boost, ready)

    def _boost(self, ready: Binned, stage: Stage) -> Boosted:
        rounds = Rounds(self._judges, stage.patience, stage.callback, self._n_earlier)
        job, report = self._job(ready, stage.settings), partial(self._report, ready, stage, rounds)
        with ready.engine.booster(job) as booster:
            if self._every_row:
                self._every_row.other_scores = partial(booster.host_scores, len(self._judges))
            model_of = partial(self._model, ready, stage, rounds, booster)
            try:
                report(0)
                n_kept = rounds.run(booster, job.schedule.n_rounds, report)
            except KeyboardInterrupt as interrupt:
                # A round may be finished before it is judged, and a history must cover the model.
                n_finished = rounds.n_judged if self._judges else booster.n_finished
                if n_finished and not stage.title:
                    interrupt.__dict__["finished_rounds"] = model_of(n_finished)
                raise
            model = model_of(n_kept)
        return Boosted(model, rounds.gain, self._residuals(ready, model) if stage.keeps_residuals else None)

    def _residuals(self, ready: Binned, model: FittedEnsemble) -> Residuals:
        rows = self._watched_tables[len(self._judges) - 1]
        y, weights, *_ = rows.outcomes.on_host()
        scores = _scores(ready, model.ensemble, rows.table, rows.offsets)
        return Residuals(y.reshape(len(y), -1) - scores, np.ones(len(y)) if weights is None else weights)

    def _in_units(self, settings: dict[str, Any]) -> dict[str, Any]:
        """What those "auto" values become that follow the units of the weights and of `y`."""
        found: dict[str, Any] = {"l2_regularization": settings["l2_units"] * self._hessian_unit}
        if self._loss.huber_delta:
            deltas = [own.huber_delta for own in self._loss.members]
            found["huber_delta"] = deltas if len(deltas) > 1 else deltas[0]
        return {name: value for name, value in found.items() if settings[name] == AUTO}

    def _limits(self, settings: dict[str, Any]) -> Limits:
        limits = resolve_limits(settings, self._targets, self._examples.schema)
        return replace(limits, search=limits.search._replace(restricted=True))  # by the least hessian sum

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

    def _job(self, ready: Binned, settings: dict[str, Any]) -> Boosting:
        (start, objective), n_earlier = self._start, self._n_earlier
        schedule = Schedule(
            n_rounds=int(settings["n_estimators"]) - n_earlier,
            learning_rate=float(settings["learning_rate"]),
            l2=float((settings | self._in_units(settings))["l2_regularization"]),
            l1=float(settings["l1_regularization"]),
            min_hessian=MIN_HESSIAN * self._hessian_unit,
            key=self._key,
            bag_steps=subsample_steps(float(settings["subsample"])),
            n_earlier_trees=n_earlier * self._n_trees,
        )
        if isinstance(self._loss, Ndcg) and (groups := self._examples.outcomes.groups) is not None:
            schedule = schedule._replace(groups=groups, n_groups=int(groups.max()) + 1)
        if self._has_vector_leaves:
            largest = self._loss.largest_derivative * self._examples.outcomes.weight_range()[1]
            objective = objective._replace(
                vector_leaves=vector_leaves_of(schedule, objective.n_rows, largest)
            )
        limits = limits_by_column(self._limits(settings), ready.schema)
        limits = limits if ready.features is None else limits_for(ready.features, limits)
        return Boosting(ready.bins, objective, limits, schedule, start, self._watched_tables, ready.features)

    def _report(self, ready: Binned, stage: Stage, rounds: Rounds, n_new: int) -> None:
        if self._parameters["verbose"] > 0:
            n_done, n_rounds = self._n_earlier + n_new, int(stage.settings["n_estimators"])
            number, score = min(n_done + 1, n_rounds), rounds.latest_scores().get("validation")
            text = f"{stage.title}: round {number:,}" if stage.title else f"Round {number:,} of {n_rounds:,}"
            ready.report(text + ("" if score is None else f", validation {score:.5g}"), n_done / n_rounds)

    def _fresh_start(self, ready: Binned) -> tuple[Ensemble, Objective]:
        loss, examples, offsets = self._loss, self._examples, self._training_offsets()
        if isinstance(loss, SeveralLosses):
            baseline = baseline_of_outputs(ready, loss, examples, offsets)
        else:
            baseline = baseline_of(ready, loss, examples, self._targets, offsets)
        objective = objective_of(loss, examples, baseline[-self._n_scores :], offsets)
        return without_trees(baseline, loss.link), objective

    def _scale_targets_alike(self) -> None:
        if isinstance(self._loss, SeveralLosses):
            (start, objective), examples = self._start, self._examples
            rows = examples.outcomes.on_host(), self._offsets_of(examples)
            self._loss = scaled_alike(self._loss, start.baseline, *rows)
            self._start = start, objective._replace(loss=self._loss)

    def _continued_start(self, ready: Binned) -> tuple[Ensemble, Objective]:
        """Prediction adds in the order that training did, so the scores have the bits that they had."""
        assert self._request.earlier is not None
        earlier = self._request.earlier.ensemble
        starts = np.ascontiguousarray(self._training_scores(ready, earlier)[:, -self._n_scores :])
        return earlier, objective_of(self._loss, self._examples, np.zeros(self._n_scores), starts)

    def _training_scores(self, ready: Binned, ensemble: Ensemble) -> Array:
        return _scores(ready, ensemble, ready.table, self._training_offsets())

    def _training_offsets(self) -> Array | None:
        offsets = self._learning_offsets
        return None if offsets is None else self._examples.outcomes.own_offsets(offsets)

    def _model(
        self, ready: Binned, stage: Stage, rounds: Rounds, booster: Booster, n_kept: int
    ) -> FittedEnsemble:
        earlier = self._request.earlier
        parts = [earlier.ensemble] if earlier else []
        if n_kept:
            parts.append(renumbered(booster.finished().part(0, n_kept * self._n_trees), ready.features))
        ensemble, hazard, joint = joined(parts), None, self._start[1].joint
        if isinstance(joint, RiskSets) and not stage.title:
            hazard = joint.hazard(self._training_scores(ready, ensemble)[:, 0])
        return FittedEnsemble(
            ensemble,
            replace(ready.schema, has_offset=self._offsets is not None),
            self._examples.classes,
            ready.name,
            # A search's scores are not those of the rounds that go on.
            history=rounds.history(earlier.history if earlier and not earlier.is_automatic else None),
            draws=self._draws,
            chosen=stage.chosen | self._in_units(stage.settings),
            hazard=hazard,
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
        if isinstance(self._loss, Ndcg) and not can_tell_models_apart(self._loss, validation.outcomes):
            raise ValueError(
                "No validation query has two rows of different relevance, so every round would score the "
                "same. Pass X_val, y_val and groups_val with such queries, or a number of rounds alone."
            )
        n_scored = MAX_SCORED_SEARCH_ROWS if self._request.is_search else MAX_SCORED_TRAINING_ROWS
        return [self._watched(ready, sample_of(self._examples, n_scored, self._key)), validation]

    def _watched(self, ready: Binned, part: Examples) -> WatchedRows:
        table, X = ready.table_of(part), self._request.X
        if not callable(self._parameters["scoring"]) or table.in_parts or part.table.on_device:
            X = table  # scikit-learn's own scorers only hand it back
        elif (rows := table.rows) is not None:
            X = _safe_indexing(X.tocsr() if issparse(X) else X, rows)
        return WatchedRows(table, part.outcomes, self._offsets_of(part), X, ready.schema.outputs)

    def _offsets_of(self, part: Examples) -> Array | None:
        return None if self._offsets is None else part.outcomes.own_offsets(self._offsets)


def _scores(ready: Binned, ensemble: Ensemble, table: Table, offsets: Array | None) -> Array:
    query = Query(IDENTITY, to_host=True, offsets=offsets)
    return ready.backend.predict_ensemble(*on_used_features(ensemble, table), query)
