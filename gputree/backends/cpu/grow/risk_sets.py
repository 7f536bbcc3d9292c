"""The twin of core/risk_sets.py. Threads share the pieces of each running sum."""

from functools import partial

from gputree.backends.cpu.grow.derivatives import exponentiate
from gputree.backends.cpu.native.intrinsics import Pointer, address, at, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Int32s, Struct
from gputree.backends.cpu.native.team import Crew, Team, share
from gputree.backends.cpu.native.vectors import load, store
from gputree.core.criteria import log2
from gputree.core.links import LOG2_E
from gputree.core.risk_sets import MAX_LOG_RISK, RISK_PIECE_ROWS, RiskSets
from gputree.core.types import Array

TASK_ROWS = 8 * RISK_PIECE_ROWS
LANES = 8
LOOK_AHEAD_ROWS = 48


class RunningSums(Struct):
    within: Floats  # the pieces, all of full length
    before: Floats  # for each piece, the sum of the earlier ones
    length: int


class RiskWork(Struct):
    crew: Crew
    # As in `RiskSets`.
    events: Floats
    order: Int32s
    ordered_weights: Floats
    has_weights: bool
    last_at_risk: Int32s
    event_weights: Floats
    n_reached: Int32s
    event_rows: Int32s
    n_terms: int
    scores: Floats
    # What is found.
    risks: RunningSums
    hazards: RunningSums
    hessians: Floats  # at first each row's risk
    gradients: Floats
    terms: Floats  # like the hessians, with a piece to spare for whole vectors


class CpuRiskSets:
    def __init__(self, sets: RiskSets, team: Team, scores: Array) -> None:
        self._team, n_rows = team, len(sets.order)
        self.work = RiskWork.scratch(
            crew=team.crew,
            events=sets.events,
            order=sets.order,
            ordered_weights=sets.ordered_weights,
            has_weights=len(sets.ordered_weights) > 0,
            last_at_risk=sets.last_at_risk,
            event_weights=sets.event_weights,
            n_reached=sets.n_reached,
            event_rows=sets.event_rows,
            n_terms=sets.n_terms,
            scores=scores,
            risks=_running_sums(n_rows),
            hazards=_running_sums(len(sets.event_times)),
            hessians=n_rows + RISK_PIECE_ROWS,
            gradients=n_rows,
            terms=sets.n_terms + RISK_PIECE_ROWS,
        )

    def differentiate(self) -> None:
        self._team.lead(partial(_differentiate, self.work))

    def terms(self, same_scores: Array) -> Array:
        self._team.lead(partial(_find_terms, self.work))
        return self.work.terms[:-RISK_PIECE_ROWS]


def _running_sums(length: int) -> RunningSums:
    n_pieces = -(-length // RISK_PIECE_ROWS)
    return RunningSums.scratch(within=n_pieces * RISK_PIECE_ROWS, before=n_pieces, length=length)


@routine
def _differentiate(work: RiskWork) -> None:
    _sum_risks(work)
    _sum_up(work, address(_hazard_step), work.hazards)
    share(work.crew, address(_derivative_step), address(work), -(-work.risks.length // TASK_ROWS))


@routine
def _find_terms(work: RiskWork) -> None:
    _sum_risks(work)
    share(work.crew, address(_term_step), address(work), -(-work.n_terms // TASK_ROWS))


@routine
def _sum_risks(work: RiskWork) -> None:
    share(work.crew, address(_exponent_step), address(work), -(-work.risks.length // TASK_ROWS))
    _sum_up(work, address(_risk_step), work.risks)


@routine
def _sum_up(work: RiskWork, step: int, sums: RunningSums) -> None:
    share(work.crew, step, address(work), -(-sums.length // TASK_ROWS))
    for piece in range(1, -(-sums.length // RISK_PIECE_ROWS)):
        sums.before[piece] = sums.before[piece - 1] + sums.within[piece * RISK_PIECE_ROWS - 1]


@inline
def _sum_at(sums: RunningSums, place: int) -> float:
    return sums.within[place] + sums.before[place // RISK_PIECE_ROWS]


@inline
def _bounded(score: float) -> float:
    return min(max(score, -MAX_LOG_RISK), MAX_LOG_RISK)


@inline
def _task_rows(task: int, n_rows: int) -> tuple[int, int]:
    """The first, and their number."""
    return task * TASK_ROWS, min(TASK_ROWS, n_rows - task * TASK_ROWS)


@inline
def _run_pieces(terms: Pointer, count: int) -> None:
    for first in range(0, count, RISK_PIECE_ROWS):
        running = 0.0
        for place in range(first, min(first + RISK_PIECE_ROWS, count)):
            terms[place] = running = running + terms[place]


@routine
def _exponent_step(work: RiskWork, thread: int, task: int) -> None:
    first, count = _task_rows(task, work.risks.length)
    for row in range(first, first + count):
        work.hessians[row] = _bounded(work.scores[row])
    exponentiate(at(work.hessians, first), count)


@routine
def _risk_step(work: RiskWork, thread: int, task: int) -> None:
    first, count = _task_rows(task, work.risks.length)
    risks = at(work.risks.within, first)
    for place in range(count):
        prefetch(at(work.hessians, work.order[first + min(place + LOOK_AHEAD_ROWS, count - 1)]))
        risks[place] = work.hessians[work.order[first + place]]
    for place in range(count if work.has_weights else 0):
        risks[place] *= work.ordered_weights[first + place]
    _run_pieces(risks, count)


@routine
def _hazard_step(work: RiskWork, thread: int, task: int) -> None:
    first, count = _task_rows(task, work.hazards.length)
    for time in range(first, first + count):
        work.hazards.within[time] = work.event_weights[time] / _sum_at(work.risks, work.last_at_risk[time])
    _run_pieces(at(work.hazards.within, first), count)


@routine
def _derivative_step(work: RiskWork, thread: int, task: int) -> None:
    first, count = _task_rows(task, work.risks.length)
    for row in range(first, first + count):
        prefetch(at(work.hazards.within, work.n_reached[min(row + LOOK_AHEAD_ROWS, first + count - 1)]))
        n_reached = work.n_reached[row]
        work.hessians[row] *= _sum_at(work.hazards, n_reached - 1) if n_reached else 0.0
        work.gradients[row] = work.events[row] - work.hessians[row]


@routine
def _term_step(work: RiskWork, thread: int, task: int) -> None:
    first, count = _task_rows(task, work.n_terms)
    terms, rows = at(work.terms, first), at(work.event_rows, first)
    for event in range(count):
        terms[event] = _sum_at(work.risks, work.last_at_risk[work.n_reached[rows[event]] - 1])
    for event in range(0, count, LANES):
        store(at(terms, event), log2(load(at(terms, event), LANES)) / LOG2_E)
    for event in range(count):
        terms[event] = _bounded(work.scores[rows[event]]) - terms[event]
