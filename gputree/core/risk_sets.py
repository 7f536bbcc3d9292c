"""Cox's partial likelihood, with Breslow's rule for ties. `kernels/risk_sets.cu` holds the CUDA twin.

Those at risk at a time are the rows that last at least so long. With the rows in order from the latest
to the earliest, their summed risk is a running sum:

    time    9  7  7  4  2        event times       2  7
    event   .  x  x  .  x        last at risk      4  2
    risk    1  2  1  3  1        summed risk       8  4
    sum     1  3  4  7  8        hazard          1/8  1/8 + 2/4

A row expects its risk times the hazard up to its time, and its gradient is its event less that.
"""

from typing import NamedTuple

import numpy as np

from gputree.core.criteria import log2
from gputree.core.links import LOG2_E, exp
from gputree.core.types import ROW, Array

# Running sums restart in such pieces, which threads share out. Integer sums would lose a small late risk.
RISK_PIECE_ROWS = 256
# No sum of such risks overflows, and neither does a hazard.
MAX_LOG_RISK = 300.0
LEAST_RELATIVE_WEIGHT = 2.0**-300


class Hazard(NamedTuple):
    """Breslow's estimate, for a row whose score is 0."""

    event_times: Array  # rising
    cumulative_hazard: Array  # up to and with each


class RiskSets:
    """The rows are put in order once, so that a round takes linear time."""

    def __init__(self, events: Array, times: Array, weights: Array | None) -> None:
        self.events, self.order = events, _latest_first(times)
        self.ordered_weights = np.empty(0)
        if weights is not None:
            weights = np.maximum(weights / weights.max(), LEAST_RELATIVE_WEIGHT)
            self.ordered_weights = weights[self.order]
        ordered_times, has_event = times[self.order], events[self.order] > 0
        # The last place of each time, and each place's time among those.
        is_last = np.append(ordered_times[1:] != ordered_times[:-1], True)
        time_of_place = np.cumsum(is_last) - is_last
        counted = None if weights is None else self.ordered_weights[has_event]
        event_weights = np.bincount(time_of_place[has_event], counted, time_of_place[-1] + 1)
        is_event_time = event_weights > 0

        # For each event time, from the earliest.
        self.last_at_risk = np.flatnonzero(is_last)[is_event_time][::-1].astype(ROW)
        self.event_weights = event_weights[is_event_time][::-1].astype(np.float64)
        self.event_times = ordered_times[self.last_at_risk]
        # For each row, how many event times it reaches.
        self.n_reached = np.empty(len(times), ROW)
        self.n_reached[self.order] = np.cumsum(is_event_time[::-1], dtype=ROW)[::-1][time_of_place]

        self.event_rows = np.flatnonzero(events).astype(ROW)
        self.term_weights = None if weights is None else weights[self.event_rows]
        self.n_terms = len(self.event_rows)

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        """The hessian is that of the likelihood with the hazard held fixed, and so is never too small."""
        expected = exp(_bounded(scores)) * np.append(0.0, self._cumulative_hazard(scores))[self.n_reached]
        return expected, self.events - expected

    def terms(self, scores: Array) -> Array:
        """For each event, the logarithm of its row's share of the risk at that time."""
        at_risk = self._summed_risks(scores)[self.n_reached[self.event_rows] - 1]
        return _bounded(scores[self.event_rows]) - log2(at_risk) / LOG2_E

    def hazard(self, scores: Array) -> Hazard:
        return Hazard(self.event_times, self._cumulative_hazard(scores))

    def _cumulative_hazard(self, scores: Array) -> Array:
        return _running_sums(self.event_weights / self._summed_risks(scores))

    def _summed_risks(self, scores: Array) -> Array:
        risks = exp(_bounded(scores[self.order]))
        return _running_sums(risks * self.ordered_weights if len(self.ordered_weights) else risks)[
            self.last_at_risk
        ]


def _latest_first(times: Array) -> Array:
    """Rows of one time keep their order. Two quick sorts take a third of the time of a stable one."""
    order = np.argsort(-times)
    ordered = times[order]
    if (is_new := np.append(True, ordered[1:] != ordered[:-1])).all():
        return order.astype(ROW)
    return np.sort(np.cumsum(is_new) << 32 | order).astype(ROW)


def _bounded(scores: Array) -> Array:
    return np.clip(scores, -MAX_LOG_RISK, MAX_LOG_RISK)


def _running_sums(terms: Array) -> Array:
    """Each is the running sum in its piece, plus the sum of the earlier pieces."""
    within = np.append(terms, np.zeros(-len(terms) % RISK_PIECE_ROWS)).reshape(-1, RISK_PIECE_ROWS).cumsum(1)
    within[1:] += np.cumsum(within[:-1, -1])[:, None]
    return within.ravel()[: len(terms)]
