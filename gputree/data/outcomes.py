"""The encoded `y` and the weights of the rows that a model learns from, wherever they lie."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from gputree.core.hashing import draw
from gputree.core.losses import Joint, Loss
from gputree.core.segments import ranks_within
from gputree.core.targets import Targets, class_targets, regression_targets
from gputree.core.types import KEY, LABEL, Array
from gputree.data.groups import numbered, varies_within
from gputree.data.labels import finite_numbers


class Outcomes(Protocol):
    """The arrays with an element for each row are host arrays or a device's."""

    @property
    def y(self) -> Any:
        """Indices into `classes`, or float64: with several targets or labels, (rows, columns) on the host."""

    @property
    def weights(self) -> Any:
        """float64, or None."""

    @property
    def rows(self) -> Any:
        """Where they lie in the table's source; None if they are all of its rows."""

    @property
    def classes(self) -> Array | None: ...

    @property
    def groups(self) -> Array | None:
        """Each row's, as `numbered` gives them. Outcomes with groups or times lie on the host."""

    @property
    def times(self) -> Array | None:
        """Of survival data. `y` is then 1 where the time is that of an event, and 0 where it is censored."""

    def targets(self, resampled: bool, fine: bool) -> Targets:
        """As `class_targets` and `regression_targets` make them."""

    def stratum_sizes(self) -> Array:
        """The rows of each class, or the censored ones and the events. A quantity's are one stratum."""

    def target_range(self) -> tuple[float, float]: ...

    def weight_range(self) -> tuple[float, float]: ...

    def with_class_weights(self, factors: Array) -> "Outcomes":
        """Without the rows whose weight is then zero."""

    def set_aside(self, n_held: Array, key: Array) -> tuple["Outcomes", "Outcomes"]:
        """The rest, and so many rows of each stratum: those whose draws are lowest."""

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
    groups: Array | None = None
    times: Array | None = None

    def targets(self, resampled: bool, fine: bool) -> Targets:
        if self.classes is None:
            return regression_targets(self.column(0).y, self.weights, resampled, self.n_threads)
        return class_targets(self.y, len(self.classes), self.weights, resampled, fine, self.n_threads)

    def stratum_sizes(self) -> Array:
        if self.classes is self.groups is self.times is None:
            return np.array([len(self.y)])
        return np.bincount(self.strata(), minlength=0 if self.classes is None else len(self.classes))

    def strata(self) -> Array:
        """What a hold-out takes a share of each of. Of a quantity's groups, those that can be ranked."""
        if self.classes is not None:
            return self.y
        if self.times is not None:
            return self.y.astype(np.uint8)
        if self.groups is not None:
            return varies_within(self.groups, self.column(0).y).view(np.uint8)
        return np.zeros(len(self.y), np.uint8)

    def target_range(self) -> tuple[float, float]:
        return float(self.y.min()), float(self.y.max())

    def weight_range(self) -> tuple[float, float]:
        return (1.0, 1.0) if self.weights is None else (float(self.weights.min()), float(self.weights.max()))

    def column(self, output: int) -> "HostOutcomes":
        """With that output's target alone. Quantiles all have the one."""
        return self if self.y.ndim == 1 else self._replace(y=np.ascontiguousarray(self.y[:, output]))

    def as_two_classes(self) -> "HostOutcomes":
        """For a column of labels."""
        return self._replace(y=self.y.astype(LABEL), classes=np.arange(2))

    def under(self, loss: Loss) -> Joint | None:
        return loss.among(self.y, self.weights, self.groups, self.times)

    def with_class_weights(self, factors: Array) -> "HostOutcomes":
        return self.times_class_weights(factors).without_weightless_rows()

    def times_class_weights(self, factors: Array) -> "HostOutcomes":
        weights = factors[self.y]
        if self.weights is not None:
            with np.errstate(over="ignore"):
                weights = finite_numbers(weights * self.weights, "The weight")
        return self._replace(weights=weights)

    def set_aside(self, n_held: Array, key: Array) -> tuple["HostOutcomes", "HostOutcomes"]:
        n_rows, sizes = len(self.y), self.stratum_sizes()
        order = np.lexsort((draw(key, np.arange(n_rows, dtype=KEY)), self.strata()))
        is_held = np.empty(n_rows, bool)
        is_held[order] = ranks_within(sizes) < np.repeat(n_held, sizes)
        return self.parted(is_held)

    def parted(self, is_held: Array) -> tuple["HostOutcomes", "HostOutcomes"]:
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
        groups = None if self.groups is None else numbered(self.groups[chosen])
        times = None if self.times is None else self.times[chosen]
        return self._replace(y=self.y[chosen], weights=weights, rows=rows, groups=groups, times=times)

    def with_groups(self, of_source_rows: Array) -> "HostOutcomes":
        return self._replace(
            groups=of_source_rows if self.rows is None else numbered(of_source_rows[self.rows])
        )

    def without_weightless_rows(self) -> "HostOutcomes":
        if self.weights is None or self.weights.all():
            return self
        if not self.weights.any():
            raise ValueError("Every row has a weight of zero, so there is nothing to learn from.")
        return self.take_rows(np.flatnonzero(self.weights))
