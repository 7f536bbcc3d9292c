"""Gradient boosting: each round fits trees to the loss's derivatives and takes a Newton step in each leaf."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputree.backends.protocol import Backend
from gputree.core.bags import Bags
from gputree.core.criteria import log2
from gputree.core.hashing import child_keys
from gputree.core.losses import (
    EXPONENT_SUM,
    IDENTITY,
    LARGEST_EXPONENT,
    LOG2_E,
    N_EXPONENTS,
    SOFTMAX,
    Objective,
)
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.targets import SUM_BITS, Targets, derived_targets
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.growth.scheduler import grow_trees
from gputree.growth.stop_rules import Limits
from gputree.model.ensemble import Ensemble, joined, pack, trees_per_round

# A typical row's derivatives get this many bits. A GPU then rarely has to add to a sum's high word.
TYPICAL_BITS = 24
MIN_HESSIAN = 1e-3
# On a logarithmic scale, a leaf with almost no curvature would leap to where `exp` overflows.
MAX_LOG_STEP = 10.0
LEAST_MEAN = 2.0**-100  # of a class of no weight, whose logarithm must be finite
# A float that stores the exponent e is under 2^(e - FLOAT_BIAS).
FLOAT_BIAS, INFINITE_EXPONENT = 1022, 2047
MAX_SCALE_EXPONENT = 1000


class Schedule(NamedTuple):
    learning_rate: float
    l2: float
    key: Array  # of one element
    bag_steps: Array


def first_scores(link: int, targets: Targets) -> Array:
    """The best constant for each column of the scores. From integer sums, so row order cannot matter."""
    channels, totals = targets.channels, targets.totals
    if link == SOFTMAX:
        scores = log2(np.maximum(totals[: channels.n_classes] / channels.weight(totals), LEAST_MEAN)) / LOG2_E
        return scores - scores[0] if channels.n_classes == 2 else scores
    with np.errstate(over="ignore"):
        mean = targets.centre + np.ldexp(channels.mean(totals[None], 0.0), -targets.value_exponent)
    return mean if link == IDENTITY else log2(np.maximum(mean, np.finfo(float).tiny)) / LOG2_E


def boosting_rounds(
    backend: Backend, bins: Bins, objective: Objective, baseline: Array, limits: Limits, schedule: Schedule
) -> Iterator[Ensemble]:
    """Each round's trees, for as long as they are asked for."""
    n_trees, n_rows = trees_per_round(len(baseline)), max(len(objective.labels), len(objective.exact))
    # Where every hessian is 1, the count of rows serves.
    weighted = objective.link != IDENTITY or len(objective.weights) > 0
    grower = backend.grower(bins, derived_targets(weighted), limits.search, n_trees, 1)
    scores = grower.keep_scores(objective)
    max_step = np.inf if objective.link == IDENTITY else MAX_LOG_STEP
    for round_ in itertools.count():
        statistics = scores.differentiate()
        check_finite(statistics[:, LARGEST_EXPONENT].max() < INFINITE_EXPONENT)
        weight_exponent = _scale_exponent(statistics[WEIGHT_CHANNEL], n_rows) * weighted
        gradient_exponent = _scale_exponent(statistics[VALUE_CHANNEL], n_rows)
        scores.round_derivatives(2.0**weight_exponent, 2.0**gradient_exponent)

        search = limits.search._replace(
            min_weight=math.ceil(min(MIN_HESSIAN * 2.0**weight_exponent, 2.0**SUM_BITS)),
            restricted=True,
            l2=min(schedule.l2 * 2.0**weight_exponent, 2.0**200),
        )
        targets = derived_targets(weighted, weight_exponent, gradient_exponent - weight_exponent)
        bags = Bags(child_keys(schedule.key, round_ * n_trees + np.arange(n_trees)), schedule.bag_steps)
        trees = grow_trees(grower, bins, targets, replace(limits, search=search), bags)
        step = joined(
            [
                pack(tree, baseline, objective.link, column)
                for column, tree in enumerate(trees, len(baseline) - n_trees)
            ]
        )
        with np.errstate(over="ignore"):
            values = schedule.learning_rate * np.clip(step.entry_value, -max_step, max_step) + 0.0
        check_finite(np.isfinite(values).all())
        step = replace(step, entry_value=values)
        yield step
        scores.add(step)


def check_finite(holds: bool | np.bool_) -> None:
    if not holds:
        raise ValueError(
            "The gradients have overflowed. Lower learning_rate, or scale y or the weights down."
        )


def _scale_exponent(statistics: Array, n_rows: int) -> int:
    """The power of two that gives the geometric mean its bits, as far as any sum still fits."""
    if not statistics[N_EXPONENTS]:
        return 0
    typical = int(statistics[EXPONENT_SUM] // statistics[N_EXPONENTS]) - FLOAT_BIAS
    largest_sum = int(statistics[LARGEST_EXPONENT]) - FLOAT_BIAS + n_rows.bit_length()
    return min(TYPICAL_BITS - typical, SUM_BITS - largest_sum, MAX_SCALE_EXPONENT)
