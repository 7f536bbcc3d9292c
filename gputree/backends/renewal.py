"""Renew a step's leaves from their rows' residuals, wherever those lie.

A quantile's key is selected digit by digit, from sums of weights that shards can add up.
"""

from dataclasses import replace

import numpy as np

from gputree.backends.protocol import Residuals
from gputree.core.losses import Objective
from gputree.core.quantiles import (
    KEY_BITS,
    deviation_unit,
    deviation_units,
    digit_bits,
    huber_step,
    ordered_keys,
    quantile_rank,
    values_of_keys,
)
from gputree.core.rounds import check_finite
from gputree.core.types import KEY, SUM, Array
from gputree.model.ensemble import Ensemble, with_vector_leaves
from gputree.model.tree import UNDEFINED


def renewed(step: Ensemble, scores: Residuals, objective: Objective, learning_rate: float) -> Ensemble:
    """Of one tree. All rows count, also those that were out of its bag."""
    losses = objective.loss.members
    n_nodes, leaves = (
        len(step.feature) * len(losses),
        np.flatnonzero((step.feature == UNDEFINED).repeat(len(losses))),
    )
    shares = np.array([loss.leaf_quantile for loss in losses])[leaves % len(losses)]
    bits, selected, weights = digit_bits(n_nodes, objective.n_rows), np.zeros(n_nodes, KEY), np.ones(n_nodes)
    scores.find_residuals(step)
    for shift in range(KEY_BITS - bits, -1, -bits):
        running = scores.count_digits(selected.copy(), shift, bits)[leaves].cumsum(axis=1)
        if shift == KEY_BITS - bits:
            weights[leaves], ranks = running[:, -1], quantile_rank(shares, running[:, -1])
        is_below = running < ranks[:, None]
        selected[leaves] |= is_below.sum(axis=1).astype(KEY) << KEY(shift)
        ranks = ranks - running.max(axis=1, where=is_below, initial=0)
    steps = values_of_keys(selected)
    with np.errstate(over="ignore", invalid="ignore"):
        if objective.loss.huber_delta:
            totals = scores.sum_deviations(steps, deviation_unit(weights))
            steps = huber_step(steps, totals, weights, _deltas(objective, n_nodes))
        values = learning_rate * steps[leaves] + 0.0
    check_finite(np.isfinite(values).all())
    if objective.vector_leaves:
        return with_vector_leaves(step, values.reshape(-1, len(losses)))
    return replace(step, entry_value=values)


def _deltas(objective: Objective, n_nodes: int) -> Array:
    deltas = [loss.huber_delta for loss in objective.loss.members]
    return np.tile(deltas, n_nodes // len(deltas))


class HostResiduals:
    """The part of `Scores` that renewal needs, for rows in this machine's memory."""

    def keep_residuals(self, objective: Objective, scores: Array, nodes: Array, weight_exponent: int) -> None:
        """The scores have the shape (outputs, rows)."""
        weights, n_outputs = np.ones(len(nodes), SUM), len(scores)
        if len(objective.weights):
            weights[:] = np.maximum(np.rint(objective.weights * 2.0**weight_exponent), 1.0)
        with np.errstate(over="ignore"):
            residuals = (objective.exact.T - scores).ravel()
        nodes, weights = (
            (nodes * n_outputs + np.arange(n_outputs)[:, None]).ravel(),
            np.tile(weights, n_outputs),
        )
        self._objective, self._rows = objective, (nodes, residuals, weights)
        self._candidates = nodes, ordered_keys(residuals), weights

    def count_digits(self, selected: Array, shift: int, bits: int) -> Array:
        nodes, keys, weights = self._candidates
        if shift + bits < KEY_BITS:
            matching = np.flatnonzero((keys ^ selected[nodes]) >> KEY(shift + bits) == 0)
            nodes, keys, weights = self._candidates = nodes[matching], keys[matching], weights[matching]
        sums = np.zeros(len(selected) << bits, SUM)
        np.add.at(sums, nodes << bits | (keys >> KEY(shift)).view(np.int64) & (1 << bits) - 1, weights)
        return sums.reshape(len(selected), -1)

    def sum_deviations(self, centres: Array, units: Array) -> Array:
        (nodes, residuals, weights), totals = self._rows, np.zeros(len(centres), SUM)
        with np.errstate(over="ignore", invalid="ignore"):
            deltas = _deltas(self._objective, len(centres))[nodes]
            each = deviation_units(residuals - centres[nodes], deltas, units[nodes], weights)
        np.add.at(totals, nodes, each)
        return totals
