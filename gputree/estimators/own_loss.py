"""A user's loss sees every row of `X` in order, also those that the trees do not learn from.

It can then use whatever the user keeps for each row, such as a cost or a query.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gputree.backends.custom_loss import call_loss
from gputree.backends.local import on_host
from gputree.backends.protocol import Watched
from gputree.core.types import Array
from gputree.data.labels import as_matrix, as_vector, check_matrix_shape
from gputree.data.outcomes import HostOutcomes
from gputree.data.table import Table
from gputree.estimators.training import Examples

NO_CLASS = -1


class OverEveryRow:
    """The function that an engine calls with the training rows. It hands the user's the others too."""

    def __init__(self, function: Callable[[Any, Any], Any], training: Examples, offsets: Any) -> None:
        self._function, self._device, n_rows = function, training.device, training.n_given_rows
        self._y = _every_target(training)
        self._rows = np.asarray(training.outcomes.on_host().rows)
        self._others = np.delete(np.arange(n_rows), self._rows)
        self._offsets = None if offsets is None else on_host(offsets).reshape(n_rows, -1).astype(np.float64)
        # Gives the others' running scores, once there is a booster that watches them.
        self.other_scores: Callable[[], Array] | None = None

    def watched(self, table: Table) -> Watched:
        """The other rows of the training rows' table."""
        others = self._others
        return Watched(
            replace(table, n_rows=len(others), rows=others).in_memory(),
            HostOutcomes(np.zeros(len(others)), None, others, None),
            None if self._offsets is None else self._offsets[others],
            None,
        )

    def __call__(self, y: Array, scores: Array) -> tuple[Array, Array]:
        own = scores.reshape(len(scores), -1)
        n_rows, n_trees = len(self._y), own.shape[1]
        every = np.empty((n_rows, n_trees))
        every[self._rows] = own
        every[self._others] = self.other_scores()[:, -n_trees:] if self.other_scores else self._first(own)

        def read(values: Any, name: str) -> Array:
            if np.ndim(values := on_host(values)):
                check_matrix_shape(np.shape(values), name, n_rows, n_trees)
                values = np.array(values)
                values[self._others] = 0  # they need not be finite
            return as_matrix(values, name, n_rows, n_trees)[self._rows]

        shown = self._y.copy(), every.reshape(n_rows, *scores.shape[1:])
        if self._device:
            shown = self._device.upload_foreign(shown[0]), self._device.upload_foreign(shown[1])
        hessians, gradients = call_loss(self._function, *shown, read)
        return gradients, hessians

    def _first(self, training_scores: Array) -> Array:
        """The others' scores while the first ones are sought, when rows differ by their offsets alone."""
        if self._offsets is None:
            return training_scores[0]
        return training_scores[0] - self._offsets[self._rows[0]] + self._offsets[self._others]


def _every_target(examples: Examples) -> Array:
    """A row has NaN or NO_CLASS if it lacks a target, or if only rows of no weight have its class."""
    given, rows = examples.given_y
    places = slice(None) if rows is None else rows
    y = as_vector(on_host(given), "y", examples.n_given_rows if rows is None else len(rows))
    if examples.classes is None:
        every = np.full(examples.n_given_rows, np.nan)
        every[places] = y
        return every
    index_of = {label: index for index, label in enumerate(examples.classes.tolist())}
    labels, codes = np.unique(y, return_inverse=True)
    indices = np.full(examples.n_given_rows, NO_CLASS, np.int64)
    indices[places] = np.array([index_of.get(label, NO_CLASS) for label in labels.tolist()])[codes]
    return indices
