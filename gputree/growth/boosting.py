"""Gradient boosting: each round fits trees to the derivatives, and takes a Newton step in each leaf."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gputree.backends.protocol import Backend
from gputree.core.losses import Objective
from gputree.core.rounds import Schedule, check_finite, scale_of
from gputree.core.targets import derived_targets
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.growth.scheduler import grow_trees
from gputree.growth.stop_rules import Limits
from gputree.model.ensemble import Ensemble, joined, pack


def boosting_rounds(
    backend: Backend, bins: Bins, objective: Objective, baseline: Array, limits: Limits, schedule: Schedule
) -> Iterator[Ensemble]:
    """Each round's trees, for as long as they are asked for."""
    loss, n_trees, weighted = objective.loss, len(objective.baseline), objective.has_hessians
    grower = backend.grower(bins, derived_targets(weighted), limits.search, n_trees, 1)
    scores = grower.keep_scores(objective)
    for round_ in range(schedule.n_rounds):
        scale = scale_of(scores.differentiate(), objective.n_rows, weighted, schedule.l2)
        scores.round_derivatives(2.0**scale.weight_exponent, 2.0**scale.gradient_exponent)

        search = limits.search._replace(min_weight=scale.min_weight, restricted=True, l2=scale.l2)
        value_exponent = scale.gradient_exponent - scale.weight_exponent
        targets = derived_targets(weighted, scale.weight_exponent, value_exponent)
        bags = schedule.bags(round_ * n_trees, n_trees)
        trees = grow_trees(grower, bins, targets, replace(limits, search=search), bags)
        first_column = len(baseline) - n_trees
        step = joined(
            [pack(tree, baseline, loss.link, column) for column, tree in enumerate(trees, first_column)]
        )
        with np.errstate(over="ignore"):
            values = schedule.learning_rate * np.clip(step.entry_value, -loss.max_step, loss.max_step) + 0.0
        check_finite(np.isfinite(values).all())
        step = replace(step, entry_value=values)
        yield step
        scores.add(step)
