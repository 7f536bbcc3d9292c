"""Boosting's running scores and their derivatives."""

import numpy as np

from gputree.backends.byte_routes import BYTE_CHILD, BYTE_FEATURE, BYTE_MASK, byte_routes
from gputree.backends.custom_loss import host_derivatives
from gputree.backends.renewal import HostResiduals
from gputree.core.links import SOFTMAX, linked, logistic
from gputree.core.losses import Objective
from gputree.core.several_losses import SeveralLosses, bounded
from gputree.core.types import SUM, Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import Ensemble


class NumpyScores(HostResiduals):
    """`weights` and `values` have the shape (trees, rows), and the scores (scores, rows)."""

    def __init__(
        self, objective: Objective, binned: Array, bins: Bins, weights: Array, values: Array
    ) -> None:
        self._objective, self._binned, self._bins = objective, binned, bins
        self._weights, self._values = weights, values
        self._scores = objective.host_scores()

    def aim(self, direction: Array) -> None:
        self._direction = direction

    def differentiate(self) -> Array:
        objective = self._objective
        both = host_derivatives(objective, self._scores) if objective.loss.function else self._of_trees()
        with np.errstate(over="ignore", invalid="ignore"):  # the statistics tell
            self._derivatives = np.stack(np.broadcast_arrays(*both))
            self._derivatives *= objective.weights if len(objective.weights) else 1.0
        exponents = self._derivatives.reshape(2, -1).view(np.int64) >> 52 & 0x7FF
        return np.column_stack([exponents.max(axis=1), exponents.sum(axis=1), (exponents > 0).sum(axis=1)])

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        self._weight_exponent = weight_exponent
        self._weights[:] = np.maximum(np.rint(self._derivatives[0] * 2.0**weight_exponent), 1.0)
        self._values[:] = np.rint(self._derivatives[1] * 2.0**gradient_exponent)

    def sum_outputs(self, step: Ensemble) -> Array:
        objective = self._objective
        assert objective.vector_leaves
        units = (objective.weights if len(objective.weights) else 1.0) * objective.vector_leaves.unit
        [leaves] = self._leaves(*byte_routes(step, self._bins)[:2])
        sums = np.zeros((len(step.feature), 2, objective.leaf_outputs), SUM)
        if isinstance(loss := objective.loss, SeveralLosses):
            with np.errstate(over="ignore", invalid="ignore"):
                both = np.array(loss.differentiate(self._scores.T, objective.exact)).transpose(0, 2, 1)
                both = bounded(both, loss.bounds[..., None])
        else:
            both = np.array(self._by_formula())
        np.add.at(sums, leaves, np.rint(both * units).astype(SUM).transpose(2, 0, 1))
        return sums

    def add(self, step: Ensemble) -> None:
        roots, routes, values = byte_routes(step, self._bins)
        with np.errstate(over="ignore"):
            self._scores += np.concatenate(values[self._leaves(roots, routes)], axis=1).T

    def find_residuals(self, step: Ensemble) -> None:
        [leaves] = self._leaves(*byte_routes(step, self._bins)[:2])
        self.keep_residuals(self._objective, self._scores, leaves, self._weight_exponent)

    def _of_trees(self) -> tuple[Array, Array]:
        objective = self._objective
        if objective.joint:
            hessians, gradients = objective.joint.derivatives(self._scores[0])
            return hessians[None], gradients[None]
        if not objective.vector_leaves:
            return self._by_formula()
        with np.errstate(over="ignore", invalid="ignore"):
            y = objective.labels if len(objective.labels) else objective.exact
            return objective.loss.differentiate_along(self._direction, self._scores.T, y)

    def _by_formula(self) -> tuple[Array, Array]:
        loss, target, scores = self._objective.loss, self._objective.exact, self._scores
        is_binary = loss.link == SOFTMAX and len(scores) == 1
        if loss.link == SOFTMAX:
            target = self._objective.labels == np.arange(len(scores))[:, None] + is_binary
        with np.errstate(over="ignore", invalid="ignore"):
            prediction = logistic(scores) if is_binary else linked(loss.link, scores.T).T
            return loss.derivatives(scores, prediction, target, loss.setting)

    def _leaves(self, roots: Array, routes: Array) -> Array:
        rows = np.arange(len(self._binned))
        node = np.repeat(roots[:, None], len(rows), axis=1)
        while (routes[node, BYTE_CHILD] != node).any():
            bin_ = self._binned[rows, routes[node, BYTE_FEATURE]]
            node[:] = routes[node, BYTE_CHILD] + (routes[node, BYTE_MASK + bin_ // 32] >> bin_ % 32 & 1)
        return node
