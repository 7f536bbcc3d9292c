"""The encoded `y` and the weights of the rows that a model learns from, wherever they lie."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from gputree.core.hashing import draw
from gputree.core.segments import ranks_within
from gputree.core.targets import Targets, class_targets, regression_targets
from gputree.core.types import KEY, Array
from gputree.data.labels import finite_numbers


class Outcomes(Protocol):
    """The arrays with an element for each row are host arrays or a device's."""

    @property
    def y(self) -> Any:
        """Indices into `classes`, or float64."""

    @property
    def weights(self) -> Any:
        """float64, or None."""

    @property
    def rows(self) -> Any:
        """Where they lie in the table's source; None if they are all of its rows."""

    @property
    def classes(self) -> Array | None: ...

    def targets(self, resampled: bool, fine: bool) -> Targets:
        """As `class_targets` and `regression_targets` make them."""

    def group_sizes(self) -> Array:
        """The rows of each class. A quantity's rows are one group."""

    def target_range(self) -> tuple[float, float]: ...

    def weight_range(self) -> tuple[float, float]: ...

    def with_class_weights(self, factors: Array) -> "Outcomes":
        """Without the rows whose weight is then zero."""

    def set_aside(self, n_held: Array, key: Array) -> tuple["Outcomes", "Outcomes"]:
        """The rest, and so many rows of each group: those whose draws are lowest."""

    def own_offsets(self, offsets: Any) -> Any:
        """Given those of all the source's rows, as (rows, columns)."""

    def sample(self, numbers: Any, row_step: int) -> Array:
        """Evenly spaced rows of a quantity's `y` or of its own offsets, as a vector on the host."""

    def on_host(self) -> "HostOutcomes": ...


class HostOutcomes(NamedTuple):
    y: Array
    weights: Array | None
    rows: Array | None
    classes: Array | None
    n_threads: int = 1

    def targets(self, resampled: bool, fine: bool) -> Targets:
        if self.classes is None:
            return regression_targets(self.y, self.weights, resampled, self.n_threads)
        return class_targets(self.y, len(self.classes), self.weights, resampled, fine, self.n_threads)

    def group_sizes(self) -> Array:
        if self.classes is None:
            return np.array([len(self.y)])
        return np.bincount(self.y, minlength=len(self.classes))

    def target_range(self) -> tuple[float, float]:
        return float(self.y.min()), float(self.y.max())

    def weight_range(self) -> tuple[float, float]:
        return (1.0, 1.0) if self.weights is None else (float(self.weights.min()), float(self.weights.max()))

    def with_class_weights(self, factors: Array) -> "HostOutcomes":
        return self.times_class_weights(factors).without_weightless_rows()

    def times_class_weights(self, factors: Array) -> "HostOutcomes":
        weights = factors[self.y]
        if self.weights is not None:
            with np.errstate(over="ignore"):
                weights = finite_numbers(weights * self.weights, "The weight")
        return self._replace(weights=weights)

    def set_aside(self, n_held: Array, key: Array) -> tuple["HostOutcomes", "HostOutcomes"]:
        n_rows, sizes = len(self.y), self.group_sizes()
        group = np.zeros(n_rows, int) if self.classes is None else self.y
        order, is_held = np.lexsort((draw(key, np.arange(n_rows, dtype=KEY)), group)), np.empty(n_rows, bool)
        is_held[order] = ranks_within(sizes) < np.repeat(n_held, sizes)
        return self.take_rows(np.flatnonzero(~is_held)), self.take_rows(np.flatnonzero(is_held))

    def own_offsets(self, offsets: Array) -> Array:
        return offsets if self.rows is None else offsets[self.rows]

    def sample(self, numbers: Array, row_step: int) -> Array:
        return numbers[::row_step].ravel()

    def on_host(self) -> "HostOutcomes":
        return self

    def take_rows(self, chosen: Array) -> "HostOutcomes":
        weights = None if self.weights is None else self.weights[chosen]
        rows = chosen if self.rows is None else self.rows[chosen]
        return self._replace(y=self.y[chosen], weights=weights, rows=rows)

    def without_weightless_rows(self) -> "HostOutcomes":
        if self.weights is None or self.weights.all():
            return self
        if not self.weights.any():
            raise ValueError("Every row has a weight of zero, so there is nothing to learn from.")
        return self.take_rows(np.flatnonzero(self.weights))
