"""LambdaMART's derivatives (Burges, 2010), and NDCG. `kernels/queries.cu` holds the CUDA twin.

Each of a query's leading rows is paired with all that rank below it. A pair has the logistic loss of
its two scores, times what the query's NDCG would change by if the two swapped places, over how far apart
the scores are. Gains and terms are whole numbers of a query's unit, so that their sums do not depend on the
order of addition.
"""

from typing import Any

import numpy as np

from gputree.core.criteria import log2
from gputree.core.links import MAX_EXP_ARGUMENT, exp
from gputree.core.segments import owners, ranges, ranks_within, starts
from gputree.core.types import ROW, Array

# So many rows lead, unless NDCG counts more.
MIN_LEADERS = 30
# A pair weighs less with the distance of its scores plus this. Near pairs are those that a step can turn:
# after 100 rounds, that gains up to 0.009 in NDCG.
LEAST_DISTANCE = 0.125
# Of a float's 52, since a term may be a whole unit over that distance.
EXACT_BITS = 49


def pair_terms(change: Any, distance: Any, odds: Any, other_odds: Any) -> tuple[Any, Any]:
    """A leader's hessian and negative gradient. The other row has that hessian and the opposite gradient.

    `change` is what a swap would cost, and so negative if the other row is the more relevant.
    """
    divisor = LEAST_DISTANCE + np.abs(distance)
    reciprocal = 1.0 / ((odds + other_odds) * divisor)  # one division serves both chances, over the divisor
    chance, other_chance = odds * reciprocal, other_odds * reciprocal
    pull = np.maximum(change, 0.0) * other_chance + np.minimum(change, 0.0) * chance
    return np.rint(np.abs(change) * chance * (other_chance * divisor)), np.rint(pull)


def query_factor(pull_sum: Any, unit: Any) -> Any:
    """Brings a query's sums from its unit, and lets its whole pull grow only as a logarithm.

    Otherwise long queries drown the others, though each counts once in the mean NDCG.
    """
    pull = 2.0 * pull_sum / unit
    return log2(1.0 + pull) / np.maximum(2.0 * pull_sum, 1.0)


class Queries:
    """A *place* is a position in `rows`, which lists query after query."""

    def __init__(self, relevance: Array, groups: Array, weights: Array | None, top: int) -> None:
        self._relevance, self._groups, self._given_top = relevance, groups, top
        self.rows, self.sizes = np.argsort(groups, kind="stable").astype(ROW), np.bincount(groups)
        self.sizes = self.sizes[self.sizes > 0]
        self.starts, self.n_terms = np.append(starts(self.sizes), len(groups)), len(self.sizes)
        self._query_of_place, longest = owners(self.sizes), int(self.sizes.max())
        self.top, self.n_leaders = min(top, longest), max(top, MIN_LEADERS)
        # A query's sums have at most a term for each leader and row.
        n_bits = np.frexp(self.sizes * np.minimum(self.sizes, self.n_leaders))[1]
        self.n_leaders, self.units = min(self.n_leaders, longest), np.ldexp(1.0, EXACT_BITS - n_bits)
        # By rank. Rows that do not lead have none.
        self.discounts = 1.0 / log2(np.arange(self.n_leaders) + 2.0)
        self.gains = self._gains(relevance[self.rows])
        self.term_weights = None
        if weights is not None:
            self.term_weights = (
                np.bincount(self._query_of_place, weights[self.rows] / weights.max()) / self.sizes
            )

    def lie_within(self, part_starts: Array) -> bool:
        """Whether no query has rows in two of the table's parts."""
        ends = self.rows[self.starts[:-1]], self.rows[self.starts[1:] - 1]
        return np.array_equal(*(part_starts.searchsorted(rows, "right") for rows in ends))

    def of_rows(self, rows: Array) -> "Queries":
        """Some whole queries, for their derivatives."""
        return Queries(self._relevance[rows], self._groups[rows], None, self._given_top)

    def derivatives(self, scores: Array) -> tuple[Array, Array]:
        scores = scores[self.rows]
        ranked, ranks = self._ranked(scores), ranks_within(self.sizes)
        gains, firsts = self.gains[ranked], self.starts[self._query_of_place]
        discounts = np.append(self.discounts, 0.0)[np.minimum(ranks, self.n_leaders)]
        with np.errstate(over="ignore"):
            lags = np.maximum(scores[ranked] - scores[ranked[firsts]], -MAX_EXP_ARGUMENT)
        odds = exp(lags)
        sums, pull_sums = np.zeros((2, len(scores))), np.zeros(self.n_terms)
        for rank in range(self.n_leaders):
            n_lower = np.maximum(self.sizes - rank - 1, 0)
            lower = ranges(self.starts[:-1] + rank + 1, n_lower)
            leader = firsts[lower] + rank
            change = (gains[leader] - gains[lower]) * (discounts[leader] - discounts[lower])
            terms = pair_terms(change, lags[leader] - lags[lower], odds[leader], odds[lower])
            pull_sums += np.bincount(self._query_of_place[lower], np.abs(terms[1]), self.n_terms)
            for total, own, sign in zip(sums, terms, (1.0, -1.0), strict=True):
                total += np.bincount(leader, own, len(scores))
                total[lower] += sign * own
        by_row = np.empty_like(sums)
        by_row[:, self.rows[ranked]] = sums * query_factor(pull_sums, self.units)[self._query_of_place]
        return by_row[0], by_row[1]

    def terms(self, scores: Array) -> Array:
        """Each query's NDCG. Rows of one score share their gains, as in scikit-learn."""
        ranked = self._ranked(scores := scores[self.rows])
        ranks, ordered = ranks_within(self.sizes), scores[ranked]
        ties = np.cumsum((ranks == 0) | np.append(True, ordered[1:] != ordered[:-1])) - 1
        shared_gains = (np.bincount(ties, self.gains[ranked]) / np.bincount(ties))[ties]
        return self._dcg(shared_gains) / self.units

    def _gains(self, relevance: Array) -> Array:
        """Over the query's best DCG, in its unit. A query without a relevant row has none."""
        highest = np.maximum.reduceat(relevance, self.starts[:-1])
        relevance = relevance / np.where(highest > 0, highest, 1.0)[self._query_of_place]
        best = np.maximum(self._dcg(relevance[self._ranked(relevance)]), 1.0)
        return np.rint(relevance * (self.units / best)[self._query_of_place])

    def _dcg(self, ranked_gains: Array) -> Array:
        """Added from the first rank on."""
        n_counted = np.minimum(self.sizes, self.top)
        places = ranges(self.starts[:-1], n_counted)
        return np.bincount(owners(n_counted), ranked_gains[places] * self.discounts[ranks_within(n_counted)])

    def _ranked(self, values: Array) -> Array:
        """Each query's places from its highest value down. Of equal ones, the earlier leads."""
        return np.lexsort((-values, self._query_of_place))


def mean_ndcg(relevance: Array, groups: Array, weights: Array | None, top: int, scores: Array) -> float:
    queries = Queries(relevance, groups, weights, top)
    return min(
        float(np.average(queries.terms(scores), weights=queries.term_weights)), 1.0
    )  # gains are rounded
