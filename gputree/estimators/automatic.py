"""What a booster's "auto" settings become: fixed values beside a number of rounds, or else a search's."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager

from gputree.core.hashing import mix
from gputree.estimators.boosting_fit import Boosted, BoostingFit, Request, Stage
from gputree.estimators.choices import (
    DEPTHS,
    Settings,
    Shape,
    Trial,
    final_rounds,
    next_depth,
    patience_at,
    plain_choices,
    search_choices,
    tiny_choices,
    trial_choices,
)
from gputree.estimators.objectives import resolve_loss, tell_idle_settings
from gputree.estimators.parameters import AUTO, resolve_key, resolve_seed
from gputree.estimators.training import Examples
from gputree.estimators.validation import hold_out, sample_of
from gputree.growth.boosting import WATCH_NAMES, Callback, Patience
from gputree.model.fitted import FittedEnsemble, History

STOPPING_NAMES = "validation_fraction", "n_iter_no_change"
HELD_OUT_SHARE = 0.2
MAX_HELD_OUT_ROWS = 50_000
# Fewer rows would choose by their noise.
MIN_SEARCHED_ROWS = 50
# Beyond this, the held-out rows are too few to be worth a second fit.
MAX_REFITTED_ROWS = 1_000_000
# A table of over twice as many rows tries its depths on a sample of so many.
TRIAL_ROWS = 100_000


def fit_booster(request: Request, examples: Examples, parameters: Settings) -> FittedEnsemble:
    stopping, is_own_loss = parameters["early_stopping"], not isinstance(parameters["loss"], str)
    can_stop = stopping and (parameters["scoring"] != "loss" or not is_own_loss)
    shape = Shape.of(examples)
    if parameters["n_estimators"] == AUTO and can_stop:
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
    if not request.earlier:
        _tell_if_no_gain(boosted)
    return boosted.model


def _fit_automatically(
    request: Request, examples: Examples, parameters: Settings, shape: Shape
) -> FittedEnsemble:
    parameters = parameters | {"random_state": resolve_seed(parameters["random_state"])}  # one for all stages
    if not request.read_validation and not _can_hold_out(examples, parameters, shape):
        return _refit(request, examples, parameters, tiny_choices(shape, parameters))
    is_refitted = not request.read_validation and shape.n_rows <= MAX_REFITTED_ROWS
    choices, found = _search(request, examples, parameters, shape, is_refitted)
    if parameters["scoring"] != "loss":  # by the loss, a constant is the right model for noise
        _tell_if_no_gain(found)
    model, history = found.model, found.model.history
    assert history is not None
    if is_refitted:
        choices["n_estimators"] = min(final_rounds(model.n_rounds), len(history.validation_score) - 1)
        callback = request.callback and _with_scores(request.callback, history)
        model = _refit(request._replace(callback=callback), examples, parameters, choices)
    return model._replace(history=history, chosen=model.chosen | {"n_estimators": model.n_rounds})


def _search(
    request: Request, examples: Examples, parameters: Settings, shape: Shape, is_refitted: bool
) -> tuple[Settings, Boosted]:
    """Try some depths quickly, and boost with the best until the held-out score stops rising."""
    request, trial = request._replace(is_search=True), None
    if shape.n_rows > 2 * TRIAL_ROWS:
        sample = sample_of(examples, TRIAL_ROWS, mix(resolve_key(parameters["random_state"])))
        sample_shape = shape._replace(n_rows=sample.table.n_rows)
        if _can_hold_out(sample, parameters, sample_shape):
            with _opened(request, sample, parameters, sample_shape) as boost:
                trial = _best_trial(boost, parameters, sample_shape)
    with _opened(request, examples, parameters, shape) as boost:
        choices = search_choices(shape, parameters, trial or _best_trial(boost, parameters, shape))
        stage = _stopping_stage(parameters, choices, shape)
        stage = (
            stage._replace(title="Searching") if is_refitted else stage._replace(callback=request.callback)
        )
        return choices, boost(stage)


def _best_trial(boost: Callable[[Stage], Boosted], parameters: Settings, shape: Shape) -> Trial:
    quick = parameters | {"learning_rate": AUTO, "n_iter_no_change": AUTO}
    trials: list[Trial] = []
    while depth := next_depth(trials, parameters):
        stage = _stopping_stage(quick, trial_choices(shape, parameters, depth), shape)
        model = boost(stage._replace(title=f"Trial {len(trials) + 1}")).model
        assert model.history is not None
        scores = model.history.validation_score
        trials.append(Trial(depth, shape.n_rows, model.n_rounds, scores[model.n_rounds], scores[0]))
    return max(trials, key=lambda trial: trial.score)


def _refit(request: Request, examples: Examples, parameters: Settings, choices: Settings) -> FittedEnsemble:
    """On all the rows, also if the user asked for early stopping."""
    stage = _stage(parameters | {"early_stopping": AUTO}, choices | {"early_stopping": False})
    return _run(request, examples, stage._replace(callback=request.callback)).model


def _can_hold_out(examples: Examples, parameters: Settings, shape: Shape) -> bool:
    """Whether a search has rows to score on, and something to learn from the rest."""
    if shape.n_rows < MIN_SEARCHED_ROWS:
        return False
    loss, outcomes = resolve_loss(parameters, examples.classes is not None), examples.outcomes
    if loss.least_target != 0:
        return bool(outcomes.group_sizes().max() > 1)
    sides = hold_out(outcomes, _held_out_share(parameters, shape), resolve_key(parameters["random_state"]))
    return sides is None or sides[0].target_range()[1] > 0


def _held_out_share(parameters: Settings, shape: Shape) -> float:
    given = parameters["validation_fraction"]
    return min(HELD_OUT_SHARE, MAX_HELD_OUT_ROWS / shape.n_rows) if given == AUTO else float(given)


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


def _opened(
    request: Request, examples: Examples, parameters: Settings, shape: Shape
) -> AbstractContextManager[Callable[[Stage], Boosted]]:
    """Binned once for all the trials and the search."""
    deepest = trial_choices(shape, parameters, DEPTHS[-1])
    return BoostingFit(request, examples, _stopping_stage(parameters, deepest, shape).settings).opened()


def _run(request: Request, examples: Examples, stage: Stage) -> Boosted:
    with BoostingFit(request, examples, stage.settings).opened() as boost:
        return boost(stage)


def _with_scores(callback: Callback, history: History) -> Callback:
    """The final fit has no rows to validate on, so a callback hears the search's scores."""
    return lambda number, _: callback(
        number, {name: float(scores[number]) for name, scores in zip(WATCH_NAMES, history, strict=True)}
    )


def _tell_if_no_gain(boosted: Boosted) -> None:
    if not boosted.has_gained:
        warnings.warn(
            "No round raised the validation score, so early stopping keeps hardly any. Check scoring, "
            "or raise n_iter_no_change.",
            stacklevel=2,
        )
