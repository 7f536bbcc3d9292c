"""The scores and the curves of a ranker and of a survival model, on rows with known targets."""

from typing import Any

import numpy as np

from gputree.core.concordance import concordance
from gputree.core.queries import mean_ndcg
from gputree.core.risk_sets import RiskSets
from gputree.core.segments import owners, ranks_within
from gputree.core.types import Array
from gputree.data.outcomes import HostOutcomes

Scores = dict[str, Any]
N_CURVE_TIMES = 60


def joint_scores(outcomes: HostOutcomes, top: int, scores: Array) -> Scores:
    """The outcomes may be those of only some of the rows that have scores."""
    scores = scores if outcomes.rows is None else scores[outcomes.rows]
    y, weights = outcomes.y, outcomes.weights
    if outcomes.times is None:
        assert outcomes.groups is not None
        return {"ndcg": mean_ndcg(y, outcomes.groups, weights, top, scores)}
    sets = RiskSets(y, outcomes.times, weights)
    return {
        "concordance": concordance(y, outcomes.times, scores, weights),
        "cox_loss": -np.average(sets.terms(scores), weights=sets.term_weights) if sets.n_terms else None,
    }


def joint_counts(outcomes: HostOutcomes, top: int) -> Scores:
    if outcomes.times is None:
        return {"queries": int(np.max(np.asarray(outcomes.groups))) + 1, "top": top}
    return {"events": int(outcomes.y.sum())}


def relevance_by_rank(outcomes: HostOutcomes, top: int, scores: Array) -> tuple[Array, Array]:
    """At each leading rank, the mean relevance: in the order of the scores, and in a random one."""
    groups = np.asarray(outcomes.groups)
    sizes, order = np.bincount(groups), np.lexsort((-scores, groups))
    ranks, relevance = ranks_within(sizes), outcomes.y[order]
    ties = np.cumsum((ranks == 0) | np.append(True, np.diff(scores[order]) != 0)) - 1
    by_scores, by_chance = (
        np.bincount(ranks, (np.bincount(alike, relevance) / np.bincount(alike))[alike]) / np.bincount(ranks)
        for alike in (ties, owners(sizes))
    )
    return by_scores[:top], by_chance[:top]


def survival_curve(events: Array, times: Array) -> tuple[Array, Array]:
    """Kaplan and Meier's estimate, at evenly spaced times up to the last."""
    sets, shown = RiskSets(events, times, None), np.linspace(0, times.max(), N_CURVE_TIMES)
    shares = np.append(1.0, np.cumprod(1 - sets.event_weights / (sets.last_at_risk + 1)))
    return shown, shares[sets.event_times.searchsorted(shown, "right")]
