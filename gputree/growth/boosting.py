"""Gradient boosting: each round fits trees to the derivatives, and takes a Newton step in each leaf."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gputree.backends.protocol import Trainer
from gputree.backends.renewal import renewed
from gputree.core.losses import Objective
from gputree.core.records import Limits
from gputree.core.rounds import Schedule, check_finite, scale_of
from gputree.core.targets import derived_targets
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.growth.scheduler import grow_trees
from gputree.model.ensemble import Ensemble, joined, pack


def boosting_rounds(
    backend: Trainer,
    bins: Bins,
    objective: Objective,
    baseline: Array,
    limits: Limits,
    schedule: Schedule,
    on_rounds: Callable[[int], None],
) -> Iterator[Ensemble]:
    """The rounds' trees, for as long as they are asked for. Unless they are watched, several may come as one.

    `on_rounds` gets the number of rounds finished so far.
    """
    if not schedule.n_rounds:
        return
    if backend.resident and limits.suit_resident_growth:
        yield from backend.resident.boost(bins, objective, baseline, limits, schedule, on_rounds)
        return
    loss, n_trees, weighted = objective.loss, len(objective.baseline), objective.has_hessians
    grower = backend.grower(bins, derived_targets(weighted), limits.search, n_trees, 1)
    scores = grower.keep_scores(objective)
    for round_ in range(schedule.n_rounds):
        scale = scale_of(scores.differentiate(), objective.n_rows, weighted, schedule.l2, schedule.l1)
        scores.round_derivatives(scale.weight_exponent, scale.gradient_exponent)

        search = limits.search._replace(
            min_weight=scale.min_weight, restricted=True, l2=scale.l2, l1=scale.l1
        )
        targets = derived_targets(weighted, scale.weight_exponent, scale.value_exponent)
        bags = schedule.bags(round_ * n_trees, n_trees)
        trees = grow_trees(grower, bins, targets, replace(limits, search=search), bags)
        first_column = len(baseline) - n_trees
        step = joined(
            [pack(tree, baseline, loss.link, column) for column, tree in enumerate(trees, first_column)]
        )
        if loss.leaf_quantile:
            step = renewed(step, scores, objective, schedule.learning_rate)
        else:
            step = _shrunk(step, loss.max_step, schedule.learning_rate)
        on_rounds(round_ + 1)
        yield step
        scores.add(step)


def _shrunk(step: Ensemble, max_step: float, learning_rate: float) -> Ensemble:
    with np.errstate(over="ignore"):
        values = learning_rate * np.clip(step.entry_value, -max_step, max_step) + 0.0
    check_finite(np.isfinite(values).all())
    return replace(step, entry_value=values)
