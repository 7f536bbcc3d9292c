"""Losses under which a row's derivatives depend on the scores of other rows."""

import numpy as np

from gputree.core.losses import MAX_LOG_STEP, Joint, Loss, SquaredError
from gputree.core.queries import Queries
from gputree.core.risk_sets import RiskSets
from gputree.core.targets import Targets
from gputree.core.types import Array


class JointLoss(Loss):
    max_step = MAX_LOG_STEP
    least_target, targets_in_words = 0.0, "at least 0"

    @property
    def formulas(self) -> type[Loss]:
        return SquaredError  # any serves, since none is used

    def first_scores(self, targets: Targets) -> Array:
        """Moving all scores alike changes nothing."""
        return np.zeros(1)


class Ndcg(JointLoss):
    name, parameter = "ndcg", "top"
    default_setting = 10

    def among(self, y: Array, weights: Array | None, groups: Array | None, times: Array | None) -> Joint:
        assert groups is not None
        return Queries(y, groups, weights, int(self.setting))


class Cox(JointLoss):
    """Its targets are 1 for an event, and 0 for a row that was censored."""

    name = "cox"

    def among(self, y: Array, weights: Array | None, groups: Array | None, times: Array | None) -> Joint:
        assert times is not None
        return RiskSets(y, times, weights)


JOINT_LOSSES: dict[str, type[Loss]] = {loss.name: loss for loss in (Ndcg, Cox)}
