"""The twin of core/queries.py. A thread takes whole queries, and a leader's pairs in vectors."""

from functools import partial

import numpy as np

from gputree.backends.cpu.grow.derivatives import EXP_LANES, exponentiate
from gputree.backends.cpu.native.intrinsics import Pointer, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Int32s, Ints, Struct
from gputree.backends.cpu.native.team import Team
from gputree.backends.cpu.native.vectors import lane, load, store
from gputree.core.links import MAX_EXP_ARGUMENT
from gputree.core.queries import Queries, pair_terms, query_factor
from gputree.core.types import Array

TASK_ROWS = 1024
LANES = 8
# A thread has room for so many numbers for each row of a query.
SCORES, ODDS, DISCOUNTS, HESSIANS, GRADIENTS, N_NUMBERS = range(6)

inline(pair_terms)
inline(query_factor)


class QueryWork(Struct):
    # As in `Queries`.
    rows: Int32s
    starts: Ints
    gains: Floats  # with LANES to spare
    units: Floats
    discounts: Floats
    n_leaders: int
    top: int
    first_queries: Ints  # of each task, and one more
    room_rows: int
    numbers: Floats  # (threads, N_NUMBERS, room_rows)
    leaders: Ints  # (threads, room_rows): the leading rows' positions in their query
    scores: Floats
    # What is found.
    hessians: Floats
    gradients: Floats
    terms: Floats


class CpuQueries:
    def __init__(self, queries: Queries, team: Team, scores: Array) -> None:
        n_rows = len(queries.rows)
        first_queries = np.unique(queries.starts.searchsorted([*range(0, n_rows, TASK_ROWS), n_rows]))
        room_rows = -(-(int(queries.sizes.max()) + 1) // EXP_LANES) * EXP_LANES
        self.work = QueryWork.scratch(
            rows=queries.rows,
            starts=queries.starts,
            gains=np.append(queries.gains, np.zeros(LANES)),
            units=queries.units,
            discounts=queries.discounts,
            n_leaders=queries.n_leaders,
            top=queries.top,
            first_queries=first_queries,
            room_rows=room_rows,
            numbers=team.n_threads * N_NUMBERS * room_rows,
            leaders=team.n_threads * room_rows,
            scores=scores,
            hessians=n_rows,
            gradients=n_rows,
            terms=queries.n_terms,
        )
        self._run = partial(team.run, state=self.work, n_tasks=len(first_queries) - 1)

    def differentiate(self) -> None:
        self._run(_pair_step)

    def terms(self, same_scores: Array) -> Array:
        self._run(_ndcg_step)
        return self.work.terms


@inline
def _numbers(work: QueryWork, thread: int, which: int) -> Pointer:
    return at(work.numbers, (thread * N_NUMBERS + which) * work.room_rows)


@routine
def _find_leaders(work: QueryWork, thread: int, query: int, n_wanted: int) -> int:
    """Fetch a query's scores, list up to so many of its leading rows in order, and return their number."""
    scores, leaders = _numbers(work, thread, SCORES), at(work.leaders, thread * work.room_rows)
    leading_scores, rows = _numbers(work, thread, ODDS), at(work.rows, work.starts[query])
    n_listed = 0
    for position in range(work.starts[query + 1] - work.starts[query]):
        scores[position] = score = work.scores[rows[position]]
        if n_listed == n_wanted and not score > leading_scores[n_listed - 1]:
            continue
        rank = n_listed
        while rank > 0 and score > leading_scores[rank - 1]:
            leading_scores[rank], leaders[rank] = leading_scores[rank - 1], leaders[rank - 1]
            rank -= 1
        leading_scores[rank], leaders[rank] = score, position
        n_listed += n_listed < n_wanted
    return n_listed


@routine
def _pair_step(work: QueryWork, thread: int, task: int) -> None:
    scores, odds = _numbers(work, thread, SCORES), _numbers(work, thread, ODDS)
    hessians, gradients = _numbers(work, thread, HESSIANS), _numbers(work, thread, GRADIENTS)
    discounts, leaders = _numbers(work, thread, DISCOUNTS), at(work.leaders, thread * work.room_rows)
    for query in range(work.first_queries[task], work.first_queries[task + 1]):
        n_rows = work.starts[query + 1] - work.starts[query]
        n_leaders = _find_leaders(work, thread, query, work.n_leaders)
        highest = scores[leaders[0]]
        for position in range(n_rows):
            odds[position] = scores[position] = max(scores[position] - highest, -MAX_EXP_ARGUMENT)
            discounts[position] = hessians[position] = gradients[position] = 0.0
        for position in range(n_rows, -(-n_rows // LANES) * LANES):  # they rank below no leader
            odds[position] = scores[position] = 0.0
            discounts[position] = 1.0
        exponentiate(odds, n_rows)
        for rank in range(n_leaders):
            discounts[leaders[rank]] = work.discounts[rank]
        pull_sum = 0.0
        for rank in range(min(n_leaders, n_rows - 1)):
            pull_sum += _add_pairs(work, thread, at(work.gains, work.starts[query]), n_rows, leaders[rank])
        rows, factor = at(work.rows, work.starts[query]), query_factor(pull_sum, work.units[query])
        for position in range(n_rows):
            work.hessians[rows[position]] = hessians[position] * factor
            work.gradients[rows[position]] = gradients[position] * factor


@inline
def _add_pairs(work: QueryWork, thread: int, gains: Pointer, n_rows: int, leader: int) -> float:
    """Returns the sum of their pulls. The leader meets every row, and only those below it add anything."""
    odds, discounts = _numbers(work, thread, ODDS), _numbers(work, thread, DISCOUNTS)
    hessians, gradients = _numbers(work, thread, HESSIANS), _numbers(work, thread, GRADIENTS)
    scores = _numbers(work, thread, SCORES)
    gain, discount, score, leader_odds = gains[leader], discounts[leader], scores[leader], odds[leader]
    hessian_sums = gradient_sums = pull_sums = 0.0 * load(odds, LANES)
    for first in range(0, n_rows, LANES):
        fall = np.maximum(discount - load(at(discounts, first), LANES), 0.0)
        change = (gain - load(at(gains, first), LANES)) * fall
        distance = score - load(at(scores, first), LANES)
        hessian, gradient = pair_terms(change, distance, leader_odds, load(at(odds, first), LANES))
        store(at(hessians, first), load(at(hessians, first), LANES) + hessian)
        store(at(gradients, first), load(at(gradients, first), LANES) - gradient)
        hessian_sums, gradient_sums = hessian_sums + hessian, gradient_sums + gradient
        pull_sums = pull_sums + np.abs(gradient)
    hessians[leader] += _total(hessian_sums)
    gradients[leader] += _total(gradient_sums)
    return _total(pull_sums)


@inline
def _total(sums: Pointer) -> float:
    low = (lane(sums, 0) + lane(sums, 4)) + (lane(sums, 2) + lane(sums, 6))
    return low + ((lane(sums, 1) + lane(sums, 5)) + (lane(sums, 3) + lane(sums, 7)))


@routine
def _ndcg_step(work: QueryWork, thread: int, task: int) -> None:
    scores, leaders = _numbers(work, thread, SCORES), at(work.leaders, thread * work.room_rows)
    for query in range(work.first_queries[task], work.first_queries[task + 1]):
        gains, dcg = at(work.gains, work.starts[query]), 0.0
        for rank in range(_find_leaders(work, thread, query, work.top)):
            score, tied_gains, n_tied = scores[leaders[rank]], 0, 0
            for position in range(work.starts[query + 1] - work.starts[query]):
                is_tied = scores[position] == score
                tied_gains += int(gains[position]) if is_tied else 0
                n_tied += is_tied
            dcg += tied_gains / n_tied * work.discounts[rank]
        work.terms[query] = dcg / work.units[query]
