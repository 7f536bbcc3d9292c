"""What boosting minimises. A loss is one class here, and one struct of the same name in `kernels/losses.cuh`.

Both use the same operations in the same order, so that they give the same bits.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gputree.core.criteria import log2, sum_in_order
from gputree.core.links import EXPONENTIAL, IDENTITY, LOG2_E, SOFTMAX, exp
from gputree.core.targets import Targets
from gputree.core.types import Array

# On a logarithmic scale, a leaf with almost no curvature would leap to where `exp` overflows.
MAX_LOG_STEP = 10.0
LEAST_SHARE = 2.0**-100  # of a class of no weight, whose logarithm must be finite


class Loss(ABC):
    name: ClassVar[str]  # the value of the parameter `loss`
    link: ClassVar[int]
    max_step: ClassVar[float] = math.inf  # a leaf's Newton step is clipped to this
    has_unit_hessians: ClassVar[bool] = False  # then a count of rows stands in for their sum

    def check_targets(self, lowest: float, highest: float, is_validation: bool) -> None:  # noqa: B027
        """Raise unless the loss is defined for quantities in this range. Most take any."""

    @abstractmethod
    def first_scores(self, targets: Targets) -> Array:
        """The best constant for each column of the scores. From integer sums, so row order cannot matter."""

    @staticmethod
    @abstractmethod
    def derivatives(prediction: Any, target: Any) -> tuple[Any, Any]:
        """The hessian and the negative gradient by the score, for NumPy's arrays or Numba's scalars.

        A class's target is 1 in its own rows, and 0 in the others.
        """

    @abstractmethod
    def values(self, scores: Array, y: Array, magnitude: int) -> Array:
        """Each row's loss, up to a scale and a constant. Quantities are under 2^magnitude."""


class SquaredError(Loss):
    name = "squared_error"
    link = IDENTITY
    has_unit_hessians = True

    def first_scores(self, targets: Targets) -> Array:
        return _mean(targets)

    @staticmethod
    def derivatives(prediction: Any, target: Any) -> tuple[Any, Any]:
        return 1.0, target - prediction

    def values(self, scores: Array, y: Array, magnitude: int) -> Array:
        # Scaled, so that squares neither overflow nor vanish.
        return np.square(np.ldexp(y - scores[:, 0], -magnitude))


class Poisson(Loss):
    name = "poisson"
    link = EXPONENTIAL
    max_step = MAX_LOG_STEP

    def check_targets(self, lowest: float, highest: float, is_validation: bool) -> None:
        if is_validation and lowest < 0:
            raise ValueError(f"loss='poisson' needs counts or rates, but y_val holds {lowest}.")
        if not is_validation and (lowest < 0 or highest == 0):
            raise ValueError(
                f"loss='poisson' needs y to be at least 0 and somewhere above; its lowest is {lowest}."
            )

    def first_scores(self, targets: Targets) -> Array:
        return log2(np.maximum(_mean(targets), np.finfo(float).tiny)) / LOG2_E

    @staticmethod
    def derivatives(prediction: Any, target: Any) -> tuple[Any, Any]:
        return prediction, target - prediction

    def values(self, scores: Array, y: Array, magnitude: int) -> Array:
        return exp(scores[:, 0]) - y * scores[:, 0]


class LogLoss(Loss):
    name = "log_loss"
    link = SOFTMAX
    max_step = MAX_LOG_STEP

    def first_scores(self, targets: Targets) -> Array:
        channels = targets.channels
        shares = targets.totals[: channels.n_classes] / channels.weight(targets.totals)
        scores = log2(np.maximum(shares, LEAST_SHARE)) / LOG2_E
        return scores - scores[0] if channels.n_classes == 2 else scores

    @staticmethod
    def derivatives(prediction: Any, target: Any) -> tuple[Any, Any]:
        return prediction * (1.0 - prediction), target - prediction

    def values(self, scores: Array, y: Array, magnitude: int) -> Array:
        scores = scores - scores.max(axis=1, keepdims=True)
        return log2(sum_in_order(exp(scores))) / LOG2_E - scores[np.arange(len(y)), y]


LOSSES: dict[str, Loss] = {loss.name: loss for loss in (SquaredError(), Poisson(), LogLoss())}


class Objective(NamedTuple):
    """A loss and the rows that it is taken over. Arrays that the task does not use are empty.

    Two classes need one tree per round, for the second: the first one's score stays 0.
    """

    loss: Loss
    labels: Array
    exact: Array
    weights: Array  # float64
    baseline: Array  # where each tree of a round starts its scores

    @property
    def n_rows(self) -> int:
        return max(len(self.labels), len(self.exact))

    @property
    def has_hessians(self) -> bool:
        """Whether a row's weight in a tree can be other than 1."""
        return not self.loss.has_unit_hessians or len(self.weights) > 0


def _mean(targets: Targets) -> Array:
    with np.errstate(over="ignore"):
        mean = np.ldexp(targets.channels.mean(targets.totals[None], 0.0), -targets.value_exponent)
        return targets.centre + mean
