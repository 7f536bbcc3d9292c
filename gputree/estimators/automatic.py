"""What a booster's "auto" settings become: fixed values beside a number of rounds, or else a search's."""

import warnings
from collections.abc import Callable
from typing import Any

from gputree.estimators.boosting_fit import Boosted, BoostingFit, Request, Stage
from gputree.estimators.candidates import (
    PLAIN_PATIENCE,
    PROBE_PATIENCE,
    SEARCH_PATIENCE,
    Shape,
    final_rounds,
    plain_choices,
    probe_choices,
    search_choices,
    tiny_choices,
)
from gputree.estimators.objectives import resolve_loss, tell_idle_settings
from gputree.estimators.parameters import AUTO, resolve_key, resolve_seed
from gputree.estimators.training import Examples
from gputree.estimators.validation import hold_out
from gputree.growth.boosting import WATCH_NAMES, Callback, Patience
from gputree.model.fitted import FittedEnsemble, History

Settings = dict[str, Any]

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT_ROWS = 50_000
# Fewer rows would choose by their noise.
MIN_SEARCHED_ROWS = 50
# Beyond this, the held-out rows are too few to be worth a second fit.
MAX_REFITTED_ROWS = 1_000_000


def fit_booster(request: Request, examples: Examples, parameters: Settings) -> FittedEnsemble:
    stopping, is_own_loss = parameters["early_stopping"], not isinstance(parameters["loss"], str)
    can_stop = stopping and (parameters["scoring"] != "loss" or not is_own_loss)
    shape = Shape.of(examples, parameters)
    if parameters["n_estimators"] == AUTO and can_stop:
        tell_idle_settings(parameters, True, True)
        return _fit_automatically(request, examples, parameters, shape)
    choices = plain_choices(shape, parameters)
    if request.earlier:
        choices |= request.earlier.chosen | {"vector_leaves": request.earlier.ensemble.has_vector_leaves}
    choices["early_stopping"] = parameters["n_iter_no_change"] != AUTO
    stage = _stage(parameters, choices, PLAIN_PATIENCE)._replace(callback=request.callback)
    is_stopped = stage.patience is not None
    tell_idle_settings(parameters, is_stopped, is_stopped or request.read_validation is not None)
    boosted = _run(request, examples, stage)
    if not request.earlier:
        _tell_if_no_gain(boosted)
    return boosted.model


def _fit_automatically(
    request: Request, examples: Examples, parameters: Settings, shape: Shape
) -> FittedEnsemble:
    parameters = parameters | {"random_state": resolve_seed(parameters["random_state"])}  # one for all stages
    held_out: Settings = {"early_stopping": True}
    held_out["validation_fraction"] = min(HELD_OUT_SHARE, MAX_HELD_OUT_ROWS / shape.n_rows)
    if not request.read_validation and not _can_hold_out(examples, parameters, held_out):
        return _run(request, examples, _final_stage(parameters, tiny_choices(shape), request.callback)).model
    is_refitted = not request.read_validation and shape.n_rows <= MAX_REFITTED_ROWS
    probes = [_stage(parameters, held_out | own, PROBE_PATIENCE) for own in probe_choices(shape, parameters)]
    with BoostingFit(request, examples, probes[0].settings).opened() as boost:
        choices = _probed_choices(boost, probes, shape)
        stage = _stage(parameters, held_out | choices, SEARCH_PATIENCE)
        found = boost(
            stage._replace(title="Searching") if is_refitted else stage._replace(callback=request.callback)
        )
    if parameters["scoring"] != "loss":  # by the loss, a constant is the right model for noise
        _tell_if_no_gain(found)
    history, n_best = found.model.history, _n_rounds(found.model)
    assert history is not None
    if not is_refitted:
        return found.model._replace(chosen=found.model.chosen | {"n_estimators": n_best})
    choices["n_estimators"] = min(final_rounds(n_best), len(history.validation_score) - 1)
    callback = request.callback and _with_scores(request.callback, history)
    model = _run(request, examples, _final_stage(parameters, choices, callback)).model
    return model._replace(history=history, chosen=model.chosen | {"n_estimators": _n_rounds(model)})


def _probed_choices(boost: Callable[[Stage], Boosted], probes: list[Stage], shape: Shape) -> Settings:
    """Quick fits at a high rate tell which trees suit the table, and how far they can go."""
    best_score, best, n_best = 0.0, None, 0
    for number, probe in enumerate(probes, 1):
        model = boost(probe._replace(title=f"Trial {number} of {len(probes)}")).model
        assert model.history is not None
        score = model.history.validation_score[_n_rounds(model)]
        if best is None or score > best_score:
            best_score, best, n_best = score, probe, _n_rounds(model)
    assert best is not None
    return search_choices(shape, best.settings, n_best)


def _can_hold_out(examples: Examples, parameters: Settings, held_out: Settings) -> bool:
    """Whether a search has rows to score on, and something to learn from the rest."""
    if examples.table.n_rows < MIN_SEARCHED_ROWS:
        return False
    loss, outcomes = resolve_loss(parameters, examples.classes is not None), examples.outcomes
    if loss.least_target != 0:
        return outcomes.group_sizes().max() > 1
    share = _stage(parameters, held_out, PLAIN_PATIENCE).settings["validation_fraction"]
    sides = hold_out(outcomes, share, resolve_key(parameters["random_state"]))
    return sides is None or sides[0].target_range()[1] > 0


def _stage(parameters: Settings, choices: Settings, patience: Patience) -> Stage:
    """What the user has set is obeyed."""
    chosen = {name: value for name, value in choices.items() if parameters.get(name) == AUTO}
    settings = choices | parameters | chosen
    if settings["n_iter_no_change"] != AUTO:
        patience = Patience(int(settings["n_iter_no_change"]))
    if not settings["early_stopping"]:
        chosen.pop("validation_fraction", None)
    return Stage(settings, chosen, patience if settings["early_stopping"] else None)


def _final_stage(parameters: Settings, choices: Settings, callback: Callback | None) -> Stage:
    """On all the rows, also if the user asked for early stopping."""
    stage = _stage(parameters | {"early_stopping": AUTO}, choices | {"early_stopping": False}, PLAIN_PATIENCE)
    return stage._replace(callback=callback)


def _run(request: Request, examples: Examples, stage: Stage) -> Boosted:
    with BoostingFit(request, examples, stage.settings).opened() as boost:
        return boost(stage)


def _with_scores(callback: Callback, history: History) -> Callback:
    """The final fit has no rows to validate on, so a callback hears the search's scores."""
    return lambda number, _: callback(
        number, {name: float(scores[number]) for name, scores in zip(WATCH_NAMES, history, strict=True)}
    )


def _n_rounds(model: FittedEnsemble) -> int:
    return len(model.ensemble) // model.ensemble.trees_per_round


def _tell_if_no_gain(boosted: Boosted) -> None:
    if not boosted.has_gained:
        warnings.warn(
            "No round raised the validation score, so early stopping keeps hardly any. Check scoring, "
            "or raise n_iter_no_change.",
            stacklevel=2,
        )
