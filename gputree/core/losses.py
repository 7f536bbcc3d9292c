"""What boosting minimises. A loss is one class here, and one struct of the same name in `kernels/losses.cuh`.

Both use the same operations in the same order, so that they give the same bits.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from gputree.core.criteria import log2, sum_in_order
from gputree.core.links import EXPONENTIAL, IDENTITY, LOG2_E, SOFTMAX, exp, power_of_two
from gputree.core.targets import Targets
from gputree.core.types import Array
from gputree.core.vector_leaves import VectorLeaves

# On a logarithmic scale, a leaf with almost no curvature would leap to where `exp` overflows.
MAX_LOG_STEP = 10.0
LEAST_SHARE = 2.0**-100  # of a class of no weight, whose logarithm must be finite
CUSTOM = "custom"  # what a saved model has in place of a user's function


class Joint(Protocol):
    """Some rows under a loss of core/joint_losses.py, in the order that it needs. Scores are a vector."""

    n_terms: int
    term_weights: Array | None

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """Each row's hessian and negative gradient, before its weight multiplies them."""

    def terms(self, scores: Array) -> Array:
        """Their weighted mean says how good the scores are. Higher is better."""


class Loss:
    name: str  # the value of the parameter `loss`
    parameter: ClassVar[str | None] = None  # the one that gives its setting
    default_setting: ClassVar[float] = 0.0
    link: int = IDENTITY
    max_step = math.inf  # a leaf's Newton step is clipped to this
    has_unit_hessians = False  # then a count of rows stands in for their sum
    hessian_power = 0.0  # the hessian of a row that is predicted exactly is its target to this power
    largest_derivative = math.inf  # vector leaves need a bound, for their fixed point
    # If set, a leaf takes this quantile of its residuals in place of a Newton step; see core/quantiles.py.
    leaf_quantile = 0.0
    huber_delta = 0.0
    function: Callable[[Any, Any], Any] | None = None  # a user's, in place of `derivatives`
    # The targets that it is defined for: those from this on, in words too.
    least_target, targets_in_words = -math.inf, "finite"

    def __init__(self, setting: float = 0.0) -> None:
        self.setting = setting

    @property
    def formulas(self) -> type["Loss"]:
        """The built-in loss whose compiled code serves this one."""
        return type(self)

    @property
    def members(self) -> list["Loss"]:
        """The loss of each of several outputs, or else this one."""
        return [self]

    def hessian_at(self, y: float) -> float:
        """That of a row which is predicted exactly."""
        return y if self.hessian_power == 1 else float(exp(self.hessian_power * log2(y) / LOG2_E))

    def first_scores(self, targets: Targets) -> Array | None:
        """The best constant for each column of the scores, if it follows from the sums of the targets."""
        return None

    def among(
        self, y: Array, weights: Array | None, groups: Array | None, times: Array | None
    ) -> Joint | None:
        """These rows, if a row's derivatives depend on the others."""
        return None

    @staticmethod
    def derivatives(score: Any, prediction: Any, target: Any, setting: float) -> tuple[Any, Any]:
        """The hessian and the negative gradient by the score, for NumPy's arrays or Numba's scalars.

        A class's target is 1 in its own rows, and 0 in the others.
        """
        raise NotImplementedError

    @staticmethod
    def value(score: Any, y: Any, setting: float, magnitude: int) -> Any:
        """A row's loss as in scikit-learn, over 2^`value_exponent`. Quantities are under 2^magnitude."""
        raise NotImplementedError

    def values(self, scores: Array, y: Array, magnitude: int) -> Array:
        """Each row's `value`, given scores of the shape (rows, columns)."""
        return self.value(scores[:, 0], y, self.setting, magnitude)

    def value_exponent(self, magnitude: int) -> int:
        return 0

    def adjusted_direction(self, drawn: Array) -> Array:
        """What a tree with vector leaves splits along."""
        return drawn

    def differentiate_along(self, direction: Array, scores: Array, y: Array) -> tuple[Array, Array]:
        """Each row's hessian and negative gradient in a direction, given (rows, columns) of scores."""
        raise NotImplementedError


class SquaredError(Loss):
    name = "squared_error"
    has_unit_hessians = True

    def first_scores(self, targets: Targets) -> Array:
        return _mean(targets)

    @staticmethod
    def derivatives(score: Any, prediction: Any, target: Any, setting: float) -> tuple[Any, Any]:
        return 1.0, target - prediction

    @staticmethod
    def value(score: Any, y: Any, setting: float, magnitude: int) -> Any:
        # Scaled, so that squares neither overflow nor vanish. One factor could not span the range.
        error = (y - score) * power_of_two(-(magnitude >> 1)) * power_of_two((magnitude >> 1) - magnitude)
        return error * error

    def value_exponent(self, magnitude: int) -> int:
        return 2 * magnitude - 1


class AbsoluteError(Loss):
    name = "absolute_error"
    has_unit_hessians = True
    leaf_quantile = 0.5

    @staticmethod
    def derivatives(score: Any, prediction: Any, target: Any, setting: float) -> tuple[Any, Any]:
        return 1.0, (target > prediction) * 1.0 - (target < prediction) * 1.0

    @staticmethod
    def value(score: Any, y: Any, setting: float, magnitude: int) -> Any:
        return np.abs(y - score)


class Quantile(Loss):
    name, parameter = "quantile", "quantile"
    default_setting = 0.5
    has_unit_hessians = True

    def __init__(self, setting: float) -> None:
        self.setting = self.leaf_quantile = setting

    @staticmethod
    def derivatives(score: Any, prediction: Any, target: Any, setting: float) -> tuple[Any, Any]:
        return 1.0, (target > prediction) * setting - (target < prediction) * (1.0 - setting)

    @staticmethod
    def value(score: Any, y: Any, setting: float, magnitude: int) -> Any:
        return np.maximum(setting * (y - score), (setting - 1.0) * (y - score))


class Huber(Loss):
    name, parameter = "huber", "huber_delta"
    default_setting = 1.0
    has_unit_hessians = True
    leaf_quantile = 0.5

    def __init__(self, setting: float) -> None:
        self.setting = self.huber_delta = setting

    @staticmethod
    def derivatives(score: Any, prediction: Any, target: Any, setting: float) -> tuple[Any, Any]:
        return 1.0, np.minimum(np.maximum(target - prediction, -setting), setting)

    @staticmethod
    def value(score: Any, y: Any, setting: float, magnitude: int) -> Any:
        distance = np.abs(y - score)
        within = np.minimum(distance, setting)
        # Scaled, as the squared error is.
        scaled = within * power_of_two(-(magnitude >> 1)) * power_of_two((magnitude >> 1) - magnitude)
        return scaled * (distance - 0.5 * within)

    def value_exponent(self, magnitude: int) -> int:
        return magnitude


class _OfLogMean(Loss):
    link = EXPONENTIAL
    max_step = MAX_LOG_STEP
    least_target, targets_in_words = 0.0, "at least 0"

    def first_scores(self, targets: Targets) -> Array:
        return log2(np.maximum(_mean(targets), np.finfo(float).tiny)) / LOG2_E


class Poisson(_OfLogMean):
    name = "poisson"
    hessian_power = 1.0

    @staticmethod
    def derivatives(score: Any, prediction: Any, target: Any, setting: float) -> tuple[Any, Any]:
        return prediction, target - prediction

    @staticmethod
    def value(score: Any, y: Any, setting: float, magnitude: int) -> Any:
        return exp(score) - y * score


class Gamma(_OfLogMean):
    name = "gamma"
    least_target, targets_in_words = math.ulp(0.0), "above 0"

    @staticmethod
    def derivatives(score: Any, prediction: Any, target: Any, setting: float) -> tuple[Any, Any]:
        ratio = target / prediction
        return ratio, ratio - 1.0

    @staticmethod
    def value(score: Any, y: Any, setting: float, magnitude: int) -> Any:
        return score + y / exp(score)


class Tweedie(_OfLogMean):
    name, parameter = "tweedie", "tweedie_power"
    default_setting = 1.5

    def __init__(self, setting: float) -> None:
        self.setting = setting
        self.hessian_power = 2.0 - setting

    @staticmethod
    def derivatives(score: Any, prediction: Any, target: Any, setting: float) -> tuple[Any, Any]:
        factor = exp((1.0 - setting) * score)
        return factor * ((setting - 1.0) * target + (2.0 - setting) * prediction), factor * (
            target - prediction
        )

    @staticmethod
    def value(score: Any, y: Any, setting: float, magnitude: int) -> Any:
        return exp((1.0 - setting) * score) * (exp(score) / (2.0 - setting) + y / (setting - 1.0))


class LogLoss(Loss):
    name = "log_loss"
    link = SOFTMAX
    max_step = MAX_LOG_STEP
    largest_derivative = 1.0

    def first_scores(self, targets: Targets) -> Array:
        channels = targets.channels
        shares = targets.totals[: channels.n_classes] / channels.weight(targets.totals)
        scores = log2(np.maximum(shares, LEAST_SHARE)) / LOG2_E
        return scores - scores[0] if channels.n_classes == 2 else scores

    @staticmethod
    def derivatives(score: Any, prediction: Any, target: Any, setting: float) -> tuple[Any, Any]:
        return prediction * (1.0 - prediction), target - prediction

    @staticmethod
    def value(score: Any, y: Any, setting: float, magnitude: int) -> Any:
        """Of a label with log odds of its own."""
        return (np.maximum(score, 0.0) - y * score) + log2(1.0 + exp(-np.abs(score))) / LOG2_E

    def values(self, scores: Array, y: Array, magnitude: int) -> Array:
        scores = scores - scores.max(axis=1, keepdims=True)
        return log2(sum_in_order(exp(scores))) / LOG2_E - scores[np.arange(len(y)), y]

    def adjusted_direction(self, drawn: Array) -> Array:
        """Centred, since moving all scores alike changes no probability."""
        return drawn - sum_in_order(drawn) / len(drawn)

    def differentiate_along(self, direction: Array, scores: Array, y: Array) -> tuple[Array, Array]:
        odds = exp(scores - scores.max(axis=1, keepdims=True))
        total = sum_in_order(odds)
        moments = (sum_in_order(odds * power) / total for power in (direction, direction * direction))
        return self.derivatives_along(direction[y], *moments)

    @staticmethod
    def derivatives_along(of_label: Any, mean: Any, mean_square: Any) -> tuple[Any, Any]:
        """From the direction's coordinate for the row's class, and its moments under the prediction."""
        return np.maximum(mean_square - mean * mean, 0.0), of_label - mean


class CustomLoss(Loss):
    """A user's function, with the link of the task's default loss."""

    name = CUSTOM

    def __init__(self, function: Callable[[Any, Any], Any], default: type[Loss]) -> None:
        super().__init__()
        self.function, self._default = function, default
        self.link, self.max_step = default.link, default.max_step

    @property
    def formulas(self) -> type[Loss]:
        return self._default


LOSSES: dict[str, type[Loss]] = {
    loss.name: loss
    for loss in (SquaredError, Poisson, Gamma, Tweedie, AbsoluteError, Quantile, Huber, LogLoss)
}


class Objective(NamedTuple):
    """A loss and the rows that it is taken over. Arrays that the task does not use are empty.

    A row has a score for each class. Two classes need one, for the second: the first one's stays 0.
    """

    loss: Loss
    labels: Array
    exact: Array  # (rows,), or (rows, targets)
    weights: Array  # float64
    baseline: Array  # where each of a row's scores starts
    offsets: Array  # (rows, scores), added to those starts
    came_from_device: bool = False  # a user's function then gets device arrays
    vector_leaves: VectorLeaves | None = None  # without them, each score has its own tree in a round
    joint: Joint | None = None  # if given, it finds the derivatives

    @property
    def n_rows(self) -> int:
        return max(len(self.labels), len(self.exact))

    @property
    def n_scores(self) -> int:
        return len(self.baseline)

    @property
    def leaf_outputs(self) -> int:
        return self.n_scores if self.vector_leaves else 1

    @property
    def trees_per_round(self) -> int:
        return self.n_scores // self.leaf_outputs

    @property
    def has_hessians(self) -> bool:
        """Whether a row's weight in a tree can be other than 1."""
        return not self.loss.has_unit_hessians or len(self.weights) > 0

    def host_scores(self) -> Array:
        """(scores, rows), before any tree."""
        scores = np.repeat(self.baseline[:, None], self.n_rows, axis=1)
        if len(self.offsets):
            scores += self.offsets.T
        return scores


def _mean(targets: Targets) -> Array:
    with np.errstate(over="ignore"):
        mean = np.ldexp(targets.channels.mean(targets.totals[None], 0.0), -targets.value_exponent)
        return targets.centre + mean
