"""Boosting's "auto" settings, which follow the units of the weights and of `y` so that the model does not."""

import math
from typing import Any

import numpy as np

from gputree.core.hashing import sample_halvings
from gputree.core.losses import Huber, Loss
from gputree.core.targets import Targets
from gputree.core.types import Array
from gputree.data.outcomes import Outcomes

# In units of `hessian_unit`: the hessian sum that each child needs.
MIN_HESSIAN = 1e-3


def hessian_unit(loss: Loss, outcomes: Outcomes, targets: Targets) -> float:
    """The mean weight, times the hessian at a typical target where that depends on the unit of `y`.

    The typical target is the median of those above 0. Where counts are rare that is one event, and the
    mean would leave them almost without a penalty. Of several targets, the lowest counts.
    """
    channels, totals = targets.channels, targets.totals
    mean_weight = math.ldexp(channels.weight(totals) / channels.count(totals), -targets.weight_exponent)
    if not loss.hessian_power:
        return mean_weight
    samples = _sample(outcomes, outcomes.y).reshape(-1, math.prod(outcomes.y.shape[1:])).T
    typical = min(filter(None, map(_median_above_zero, samples)), default=outcomes.target_range()[1])
    return mean_weight * loss.hessian_at(typical)


def auto_huber_delta(outcomes: Outcomes, offsets: Any) -> float:
    """The median distance of the targets, less their offsets, from their median. Ties do not count."""
    y = _sample(outcomes, outcomes.y) - (0.0 if offsets is None else _sample(outcomes, offsets))
    return _median_above_zero(np.abs(y - np.median(y))) or Huber.default_setting


def _sample(outcomes: Outcomes, numbers: Any) -> Array:
    return outcomes.sample(numbers, 1 << sample_halvings(len(numbers)))


def _median_above_zero(values: Array) -> float | None:
    positive = values[values > 0]
    return float(np.median(positive)) if len(positive) else None
