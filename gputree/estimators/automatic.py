"""What a booster's "auto" settings become: fixed values beside a number of rounds, or else a search's."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial

import numpy as np

from gputree.core.hashing import mix
from gputree.estimators.boosting_fit import Boosted, BoostingFit, Request, Stage
from gputree.estimators.choices import (
    DEEPEST,
    USUAL_CATEGORIES,
    Settings,
    Shape,
    Trees,
    Trial,
    best_trial,
    final_rounds,
    patience_at,
    plain_choices,
    search_choices,
    tiny_choices,
    trial_choices,
)
from gputree.estimators.margins import MARGIN, Residuals, margins_of, with_margins
from gputree.estimators.objectives import resolve_loss, tell_idle_settings
from gputree.estimators.parameters import AUTO, resolve_key, resolve_seed
from gputree.estimators.training import Examples
from gputree.estimators.validation import can_tell_models_apart, hold_out, sample_of
from gputree.growth.boosting import WATCH_NAMES, Callback, Patience
from gputree.model.fitted import FittedEnsemble, History

STOPPING_NAMES = "validation_fraction", "n_iter_no_change"
SEARCH_TITLE = "Finding the rounds"
# Fewer rows would choose by their noise.
MIN_SEARCHED_ROWS = 50
MIN_MARGIN_ROWS = 5
# Beyond this, the held-out rows are too few to be worth a second fit.
MAX_REFITTED_ROWS = 1_000_000
# A table of over twice as many rows tries its depths on a sample of so many.
TRIAL_ROWS = 100_000


def fit_booster(request: Request, examples: Examples, parameters: Settings) -> FittedEnsemble:
    lists = {name: parameters.get(name) for name in ("quantile", MARGIN, "huber_delta")}
    parameters = parameters | {
        name: list(own) for name, own in lists.items() if own is not None and np.ndim(own)
    }
    stopping, is_own_loss = parameters["early_stopping"], not isinstance(parameters["loss"], str)
    can_stop = stopping and (parameters["scoring"] != "loss" or not is_own_loss)
    shape = Shape.of(examples)
    is_automatic = parameters["n_estimators"] == AUTO and can_stop
    if parameters["max_categories"] == AUTO and not (is_automatic and shape.most_levels > USUAL_CATEGORIES):
        parameters["max_categories"] = USUAL_CATEGORIES
    if is_automatic:
        tell_idle_settings(parameters, True, True)
        return _fit_automatically(request, examples, parameters, shape)
    choices = plain_choices(shape, parameters)
    if request.earlier:
        choices |= {name: own for name, own in request.earlier.chosen.items() if name not in STOPPING_NAMES}
        choices["vector_leaves"] = request.earlier.ensemble.has_vector_leaves
    choices["early_stopping"] = parameters["n_iter_no_change"] != AUTO
    stage = _stage(parameters, choices)._replace(callback=request.callback)
    is_stopped = stage.patience is not None
    tell_idle_settings(parameters, is_stopped, is_stopped or request.read_validation is not None)
    boosted = _run(request, examples, stage)
    if is_stopped and not request.earlier:
        _tell_if_no_gain(boosted)
    return boosted.model


def _fit_automatically(
    request: Request, examples: Examples, parameters: Settings, shape: Shape
) -> FittedEnsemble:
    parameters = parameters | {"random_state": resolve_seed(parameters["random_state"])}  # one for all stages
    if not request.read_validation and not _can_hold_out(examples, parameters, shape):
        choices = tiny_choices(shape, parameters)
        return _refit(
            request, examples, parameters, choices | _small_margins(request, examples, parameters, choices)
        )
    is_refitted = not request.read_validation and shape.n_rows <= MAX_REFITTED_ROWS
    searching = request._replace(is_search=True)
    choices, found = _search(searching, examples, parameters, shape, is_refitted)
    # By the loss, a constant is the right model for noise. But a rate that the user set may diverge.
    if parameters["scoring"] != "loss" or parameters["learning_rate"] != AUTO:
        _tell_if_no_gain(found)
    margins = {MARGIN: margins_of([found.residuals], parameters["quantile"])} if found.residuals else {}
    model = with_margins(found.model, margins[MARGIN]) if margins else found.model
    if is_refitted:
        others = _with_other_rows_held_out(examples, parameters, range(1, shape.n_searches))
        stages = (_search_stage(own, choices, shape)._replace(title=SEARCH_TITLE) for own in others)
        searched = [found.model, *(_run(searching, examples, stage).model for stage in stages)]
        history = _history(max(searched, key=lambda own: own.n_rounds))
        n_rounds = min(final_rounds([own.n_rounds for own in searched]), len(history.validation_score) - 1)
        choices |= {"n_estimators": n_rounds}
        choices |= _small_margins(request, examples, parameters, choices) if shape.n_searches > 1 else margins
        request = request._replace(callback=request.callback and _with_scores(request.callback, history))
        model = _refit(request, examples, parameters, choices)._replace(history=history)
    # The rounds are known now, so a plain fit with what was chosen has nothing to stop for.
    known = {"n_estimators": model.n_rounds, "early_stopping": False}
    chosen = {name: known.get(name, own) for name, own in model.chosen.items() if name not in STOPPING_NAMES}
    return model._replace(chosen=chosen)


def _search(
    request: Request, examples: Examples, parameters: Settings, shape: Shape, is_refitted: bool
) -> tuple[Settings, Boosted]:
    """Try some depths quickly, and boost with the best until the held-out score stops rising."""
    trial = None
    if shape.n_rows > 2 * TRIAL_ROWS:
        sample = sample_of(examples, TRIAL_ROWS, mix(resolve_key(parameters["random_state"])))
        sample_shape = Shape.of(sample)._replace(is_sample=True)
        if _can_hold_out(sample, parameters, sample_shape):
            with _opened(request._replace(read_validation=None), sample, parameters, sample_shape) as boost:
                trial = best_trial(partial(_trial, boost, parameters, sample_shape), sample_shape, parameters)
    with _opened(request, examples, parameters, shape) as boost:
        trial = trial or best_trial(partial(_trial, boost, parameters, shape), shape, parameters)
        choices = search_choices(shape, parameters, trial)
        stage = _search_stage(parameters, choices, shape)
        if is_refitted:
            return choices, boost(stage._replace(title=SEARCH_TITLE))
        return choices, boost(stage._replace(callback=request.callback))


def _trial(boost: Callable[[Stage], Boosted], parameters: Settings, shape: Shape, trees: Trees) -> Trial:
    quick = parameters | {"learning_rate": AUTO, "n_iter_no_change": AUTO}
    stage = _stopping_stage(quick, trial_choices(shape, parameters, trees), shape)
    model, gain, _ = boost(stage._replace(title="Trying settings"))
    scores = _history(model).validation_score
    return Trial(trees, shape, model.n_rounds, gain, (scores[0], scores[model.n_rounds]))


def _with_other_rows_held_out(examples: Examples, parameters: Settings, numbers: range) -> Iterator[Settings]:
    for number in numbers:
        own = parameters | {"random_state": parameters["random_state"] + (number << 32)}
        if _can_hold_out(examples, own, Shape.of(examples), MIN_MARGIN_ROWS):
            yield own


def _small_margins(request: Request, examples: Examples, parameters: Settings, choices: Settings) -> Settings:
    """A small hold-out flatters the round that it stops at, so these fits run for all the final rounds."""
    shape, residuals = Shape.of(examples), list[Residuals]()
    if _finds_margins(parameters):
        for own in _with_other_rows_held_out(examples, parameters, range(2 * shape.n_searches)):
            stage = _search_stage(own, choices, shape)._replace(patience=None, title="Finding the margins")
            residuals += filter(None, [_run(request._replace(is_search=True), examples, stage).residuals])
    return {MARGIN: margins_of(residuals, parameters["quantile"])} if residuals else {}


def _finds_margins(parameters: Settings) -> bool:
    return parameters["loss"] == "quantile" and parameters[MARGIN] == AUTO


def _refit(request: Request, examples: Examples, parameters: Settings, choices: Settings) -> FittedEnsemble:
    """On all the rows, also if the user asked for early stopping."""
    stage = _stage(parameters | {"early_stopping": AUTO}, choices | {"early_stopping": False})
    return _run(request, examples, stage._replace(callback=request.callback)).model


def _can_hold_out(
    examples: Examples, parameters: Settings, shape: Shape, least_rows: int = MIN_SEARCHED_ROWS
) -> bool:
    """Whether a search has rows to score on, and something to learn from the rest."""
    if shape.n_rows < least_rows:
        return False
    loss, outcomes = resolve_loss(parameters, examples.classes is not None), examples.outcomes
    if loss.least_target != 0 and outcomes.groups is None:
        return bool(outcomes.stratum_sizes().max() > 1)
    sides = hold_out(outcomes, _held_out_share(parameters, shape), resolve_key(parameters["random_state"]))
    if sides is None:
        return outcomes.groups is None  # without groups, it is the user's share that is too small
    has_positive = loss.least_target != 0 or sides[0].target_range()[1] > 0
    return has_positive and all(can_tell_models_apart(loss, side) for side in sides)


def _held_out_share(parameters: Settings, shape: Shape) -> float:
    given = parameters["validation_fraction"]
    return shape.held_out_share if given == AUTO else float(given)


def _stage(parameters: Settings, choices: Settings) -> Stage:
    """What the user has set is obeyed."""
    chosen = {name: value for name, value in choices.items() if parameters.get(name) == AUTO}
    settings = choices | parameters | chosen
    if settings["early_stopping"]:
        n_rounds = settings["n_iter_no_change"]
        patience = patience_at(settings["learning_rate"]) if n_rounds == AUTO else Patience(int(n_rounds))
        return Stage(settings, chosen, patience)
    chosen = {name: value for name, value in chosen.items() if name not in STOPPING_NAMES}
    return Stage(settings, chosen, None)


def _stopping_stage(parameters: Settings, choices: Settings, shape: Shape) -> Stage:
    stopping = {"early_stopping": True, "validation_fraction": _held_out_share(parameters, shape)}
    return _stage(parameters, choices | stopping)


def _search_stage(parameters: Settings, choices: Settings, shape: Shape) -> Stage:
    return _stopping_stage(parameters, choices, shape)._replace(keeps_residuals=_finds_margins(parameters))


@contextmanager
def _opened(
    request: Request, examples: Examples, parameters: Settings, shape: Shape
) -> Iterator[Callable[[Stage], Boosted]]:
    """Binned once for all the trials and the search, and anew only for another `max_categories`."""

    @lru_cache(1)
    def binned_for(max_categories: int) -> Callable[[Stage], Boosted]:
        resources.close()
        deepest = trial_choices(shape, parameters, DEEPEST._replace(max_categories=max_categories))
        settings = _stopping_stage(parameters, deepest, shape).settings
        return resources.enter_context(BoostingFit(request, examples, settings).opened())

    with ExitStack() as resources:
        yield lambda stage: binned_for(stage.settings["max_categories"])(stage)


def _run(request: Request, examples: Examples, stage: Stage) -> Boosted:
    with BoostingFit(request, examples, stage.settings).opened() as boost:
        return boost(stage)


def _with_scores(callback: Callback, history: History) -> Callback:
    """The final fit has no rows to validate on, so a callback hears the search's scores."""
    return lambda number, _: callback(
        number, {name: float(scores[number]) for name, scores in zip(WATCH_NAMES, history, strict=True)}
    )


def _history(model: FittedEnsemble) -> History:
    assert model.history is not None
    return model.history


def _tell_if_no_gain(boosted: Boosted) -> None:
    if boosted.gain <= 0:
        warnings.warn(
            "No round raised the validation score, so early stopping keeps hardly any. Check scoring, "
            "lower learning_rate, or raise n_iter_no_change.",
            stacklevel=2,
        )
