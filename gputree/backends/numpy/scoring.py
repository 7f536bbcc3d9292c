"""The scores of many cuts at once."""

import numpy as np

from gputree.core import criteria
from gputree.core.records import VALUE_CHANNEL, Channels, SearchRules
from gputree.core.types import Array


def is_enough(sums: Array, channels: Channels, rules: SearchRules) -> Array:
    return (channels.count(sums) >= rules.min_rows) & (channels.weight(sums) >= rules.min_weight)


def score_cuts(
    left_sums: Array, totals: Array, channels: Channels, rules: SearchRules
) -> tuple[Array, Array]:
    """The score and the tie score of cutting each row of `left_sums` off its row of `totals`."""
    sums = (left_sums, totals - left_sums, totals)
    left_weight, right_weight, weight = (channels.weight(side).astype(np.float64) for side in sums)
    criterion, no_tie = rules.criterion, np.zeros(len(totals))
    if criterion == criteria.SQUARED_ERROR:
        left, right, _ = (side[:, VALUE_CHANNEL].astype(np.float64) for side in sums)
        weights = left_weight + rules.l2, right_weight + rules.l2
        if not rules.l1:
            return criteria.squared_error_gain(left, right, *weights), no_tie
        score = criteria.lasso_score(left, weights[0], rules.l1)
        return score + criteria.lasso_score(right, weights[1], rules.l1), no_tie

    left, right, total = (side[:, : channels.n_classes].astype(np.float64) for side in sums)
    if criterion in (criteria.ENTROPY, criteria.GAIN_RATIO):
        terms = criteria.entropy_term(*map(criteria.xlog2x, (left, right, total)))
        weight_term = criteria.entropy_term(*map(criteria.xlog2x, (left_weight, right_weight, weight)))
        gain = criteria.entropy_gain(criteria.sum_in_order(terms), weight_term)
        return gain, criteria.entropy_gain(0.0, weight_term) if criterion == criteria.GAIN_RATIO else no_tie

    terms = criteria.gini_term(left, right, left_weight[:, None], right_weight[:, None])
    gini = criteria.gini_gain(criteria.sum_in_order(terms), left_weight, right_weight)
    if criterion == criteria.MISCLASSIFICATION:
        most_left, most_right, most = (side[:, : channels.n_classes].max(axis=1) for side in sums)
        return (most_left + most_right - most).astype(np.float64), gini
    if criterion == criteria.KOLMOGOROV_SMIRNOV:
        leaning, present = criteria.leaning(left, right, np.maximum(total, 1.0)), total > 0
        highest = leaning.max(axis=1, where=present, initial=-1.0)
        return highest - leaning.min(axis=1, where=present, initial=1.0), gini
    return gini, no_tie
