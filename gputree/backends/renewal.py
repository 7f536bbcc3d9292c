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
from gputree.model.ensemble import Ensemble
from gputree.model.tree import UNDEFINED


def renewed(step: Ensemble, scores: Residuals, objective: Objective, learning_rate: float) -> Ensemble:
    """Of one tree. All rows count, also those that were out of its bag."""
    loss, n_nodes, leaves = objective.loss, len(step.feature), np.flatnonzero(step.feature == UNDEFINED)
    bits, selected, weights = digit_bits(n_nodes, objective.n_rows), np.zeros(n_nodes, KEY), np.ones(n_nodes)
    scores.find_residuals(step)
    for shift in range(KEY_BITS - bits, -1, -bits):
        running = scores.count_digits(selected.copy(), shift, bits)[leaves].cumsum(axis=1)
        if shift == KEY_BITS - bits:
            weights[leaves], ranks = running[:, -1], quantile_rank(loss.leaf_quantile, running[:, -1])
        is_below = running < ranks[:, None]
        selected[leaves] |= is_below.sum(axis=1).astype(KEY) << KEY(shift)
        ranks = ranks - running.max(axis=1, where=is_below, initial=0)
    steps = values_of_keys(selected)
    with np.errstate(over="ignore", invalid="ignore"):
        if loss.huber_delta:
            totals = scores.sum_deviations(steps, deviation_unit(weights))
            steps = huber_step(steps, totals, weights, loss.huber_delta)
        values = learning_rate * steps[leaves] + 0.0
    check_finite(np.isfinite(values).all())
    return replace(step, entry_value=values)


class HostResiduals:
    """The part of `Scores` that renewal needs, for rows in this machine's memory."""

    def keep_residuals(self, objective: Objective, scores: Array, nodes: Array, weight_exponent: int) -> None:
        weights = np.ones(len(nodes), SUM)
        if len(objective.weights):
            weights[:] = np.maximum(np.rint(objective.weights * 2.0**weight_exponent), 1.0)
        with np.errstate(over="ignore"):
            residuals = objective.exact - scores
        self._delta, self._rows = objective.loss.huber_delta, (nodes, residuals, weights)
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
            each = deviation_units(residuals - centres[nodes], self._delta, units[nodes], weights)
        np.add.at(totals, nodes, each)
        return totals
