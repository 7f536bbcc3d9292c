"""Boosting's running scores and their derivatives."""

import numpy as np

from gputree.backends.byte_routes import BYTE_CHILD, BYTE_FEATURE, BYTE_MASK, byte_routes
from gputree.core.links import SOFTMAX, linked, logistic
from gputree.core.losses import Objective
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import Ensemble


class NumpyScores:
    """The scores, `weights` and `values` have the shape (trees, rows)."""

    def __init__(
        self, objective: Objective, binned: Array, bins: Bins, weights: Array, values: Array
    ) -> None:
        self._objective, self._binned, self._bins = objective, binned, bins
        self._weights, self._values = weights, values
        self._scores = np.repeat(objective.baseline[:, None], len(binned), axis=1)

    def differentiate(self) -> Array:
        loss, labels, target, weights, _ = self._objective
        link = loss.link
        is_binary = link == SOFTMAX and len(self._scores) == 1
        if link == SOFTMAX:
            target = labels == np.arange(len(self._scores))[:, None] + is_binary
        with np.errstate(over="ignore", invalid="ignore"):  # the statistics tell
            prediction = logistic(self._scores) if is_binary else linked(link, self._scores.T).T
            self._derivatives = np.stack(np.broadcast_arrays(*loss.derivatives(prediction, target)))
            self._derivatives *= weights if len(weights) else 1.0
        exponents = self._derivatives.reshape(2, -1).view(np.int64) >> 52 & 0x7FF
        return np.column_stack([exponents.max(axis=1), exponents.sum(axis=1), (exponents > 0).sum(axis=1)])

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        self._weights[:] = np.maximum(np.rint(self._derivatives[0] * 2.0**weight_exponent), 1.0)
        self._values[:] = np.rint(self._derivatives[1] * 2.0**gradient_exponent)

    def add(self, step: Ensemble) -> None:
        roots, routes, values = byte_routes(step, self._bins)
        rows = np.arange(len(self._binned))
        node = np.repeat(roots[:, None], len(rows), axis=1)
        while (routes[node, BYTE_CHILD] != node).any():
            bin_ = self._binned[rows, routes[node, BYTE_FEATURE]]
            node = routes[node, BYTE_CHILD] + (routes[node, BYTE_MASK + bin_ // 32] >> bin_ % 32 & 1)
        with np.errstate(over="ignore"):
            self._scores += values[node]
