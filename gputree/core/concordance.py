"""Harrell's concordance, in n log n."""

import numpy as np

from gputree.core.types import Array


def concordance(events: Array, times: Array, risks: Array, weights: Array | None) -> float:
    """Among the pairs whose first event is known, the share in which that row has the higher risk.

    A row that is censored at the time of an event outlasts it. Equal risks count half, and a pair weighs
    the product of its weights. It is NaN if there is no such pair.
    """
    order = np.lexsort((events, -times))
    events, times = events[order] > 0, times[order]
    weights = np.ones(len(order)) if weights is None else weights[order] / weights.max()
    # In this order, an event is outlasted by all the rows before the first event of its time.
    is_first = np.append(True, (times[1:] != times[:-1]) | (events[1:] != events[:-1]))
    n_later = np.maximum.accumulate(np.arange(len(order)) * is_first)[events]
    ranks = np.unique(risks[order], return_inverse=True)[1]
    below, equal = _weights_below_and_at(ranks, weights, ranks[events], n_later)
    of_all_pairs = weights[events] @ _running(weights)[n_later]
    return float(weights[events] @ (below + equal / 2) / of_all_pairs) if of_all_pairs else np.nan


def _weights_below_and_at(ranks: Array, weights: Array, asked: Array, ends: Array) -> tuple[Array, Array]:
    """For each rank that is asked for, among the rows before its end.

    The rows are parted by one bit after another, the highest first, and each question follows the rows that
    agree with it so far. They stay a range, as in a wavelet matrix.
    """
    begins, below = np.zeros_like(ends), np.zeros(len(asked))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_low, goes_high = (ranks >> bit & 1) == 0, (asked >> bit & 1) == 1
        n_low, order = _running(is_low), np.argsort(~is_low, kind="stable")
        ranks, weights = ranks[order], weights[order]
        low_begins, low_ends, running = n_low[begins], n_low[ends], _running(weights)
        below += goes_high * (running[low_ends] - running[low_begins])
        begins = np.where(goes_high, n_low[-1] + begins - low_begins, low_begins)
        ends = np.where(goes_high, n_low[-1] + ends - low_ends, low_ends)
    running = _running(weights)
    return below, running[ends] - running[begins]


def _running(values: Array) -> Array:
    """The sum before each place, and that of all."""
    return np.append(0, np.cumsum(values))
