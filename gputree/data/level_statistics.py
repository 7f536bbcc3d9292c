"""A few numbers that stand for a level: its smoothed mean targets, and its rows.

A training row gets means that come from the other folds alone, so its own label is never in them.
"""

import numpy as np

from gputree.core.hashing import draw, scale_below
from gputree.core.joint_losses import Cox, Ndcg
from gputree.core.links import EXPONENTIAL, LOGISTIC, SOFTMAX, SORTED, exp, linked, logistic
from gputree.core.losses import Loss
from gputree.core.risk_sets import RiskSets
from gputree.core.targets import SUM_BITS, Targets, regression_targets
from gputree.core.threads import map_spans
from gputree.core.types import KEY, SUM, Array
from gputree.data.groups import drawn_ranks
from gputree.data.level_sums import Amounts
from gputree.data.outcomes import HostOutcomes
from gputree.data.statistic_columns import N_FOLDS

# A level's mean is taken as if it had so many more rows, with the mean of all.
SMOOTHING_ROWS = 4.0
# A level's rows are kept to so many binary digits. With all, they would name the level, and a forest could
# read a row's label from the means of its level's other folds.
COUNT_BITS = 3
MAX_MEANS = 16
# Any key serves that no other draw uses.
FOLD_KEY = KEY(0x6C6576656C73)
# Under a loss that shrugs off outliers, at most this share at each end of the targets is clipped.
CLIPPED_SHARE = 0.05
# With these bounds on an offset and on a class's expected share, no ratio overflows.
MAX_LOG_OFFSET, LEAST_EXPECTED_SHARE = 60.0, 2.0**-30
# Means keep the target's unit unless that is more than half as many binary digits from 1.
EXPONENT_STEP = 64


def folds_of(n_rows: int, n_threads: int) -> Array:
    """By a hash of each training row's position."""

    def fill(span: slice) -> None:
        positions = np.arange(*span.indices(n_rows), dtype=KEY)
        folds[span] = scale_below(draw(FOLD_KEY, positions), KEY(N_FOLDS))

    folds = np.empty(n_rows, np.int8)
    map_spans(fill, n_rows, n_threads)
    return folds


def _folds_of_outcomes(outcomes: HostOutcomes) -> Array:
    """A group lies in one fold, since a new group's rows get means that hold none of its labels either."""
    if outcomes.groups is None or not outcomes.groups.any():
        return folds_of(len(outcomes.y), outcomes.n_threads)
    return (drawn_ranks(outcomes.groups.max() + 1, FOLD_KEY) % N_FOLDS).astype(np.int8)[outcomes.groups]


def amounts_of(outcomes: HostOutcomes, loss: Loss | None, offsets: Array | None) -> Amounts:
    """The loss and the rows' offsets are those of a booster."""
    folds = _folds_of_outcomes(outcomes)
    if outcomes.classes is not None and offsets is None:
        amounts = _class_amounts(outcomes, folds)
    else:
        amounts = _quantity_amounts(outcomes, folds, loss, offsets)
    # Boosting would tell a level's folds apart and fit each: rounding lowers its loss by 0.5% over 21 tables.
    # In a forest it joins folds whose labels are alike, which lifts the out-of-bag score of noise to 0.53.
    return amounts._replace(are_rounded=loss is not None)


def level_statistics(sums: Array, amounts: Amounts) -> Array:
    """From `level_sums`, the shape (means + 1, levels + 1, folds + 1). The last statistic is the rows.

    A mean is given less that of all the levels, which makes it 0 in every fold for a level without rows.
    """
    n_weights, by_level = len(amounts.weights), sums.sum(axis=2, keepdims=True)
    statistics = np.empty((len(amounts.exponents) + 1, *sums.shape[1:]), np.float32)
    statistics[-1] = _rounded(by_level[0], by_level[0] * 2.0 ** -(COUNT_BITS + 1))
    n_rows = (by_level[0] - sums[0]).sum(axis=0).clip(1)
    for number, exponent in enumerate(amounts.exponents):
        channels = min(number + 1, n_weights), 1 + n_weights + number
        weights, values = (by_level[channel] - sums[channel] for channel in channels)
        all_weight = weights.sum(axis=0).clip(1)
        prior, smoothing = values.sum(axis=0) / all_weight, SMOOTHING_ROWS * (all_weight / n_rows)
        means = (values - weights * prior) / (weights + smoothing)
        if amounts.are_rounded:
            variance = _variance_within_levels(*(sums[channel] for channel in channels))
            typical_share = _total(np.square(weights / (weights + smoothing))) / all_weight
            means = _rounded(means, np.sqrt(variance * typical_share / N_FOLDS))
        statistics[number] = np.ldexp(means, exponent)
    return statistics + np.float32(0)  # no -0.0


def _variance_within_levels(weights: Array, values: Array) -> Array:
    """For a unit of weight, in each fold, from how a level's means differ among the other folds."""
    is_other = 1 - np.eye(weights.shape[1], dtype=SUM)

    def squares(own_weights: Array, own_values: Array) -> Array:
        return _total(np.square(own_values.astype(np.float64)) / own_weights.clip(1))

    other_weights, other_values = (own.sum(axis=1, keepdims=True) - own for own in (weights, values))
    excess = _total(squares(weights, values)[:, None] * is_other) - squares(other_weights, other_values)
    freedom = np.count_nonzero(weights, axis=0) @ is_other - np.count_nonzero(other_weights, axis=0)
    return np.where(freedom > 0, excess.clip(0) / freedom.clip(1), 0.0)


def _rounded(values: Array, noise: Array) -> Array:
    """To multiples of the power of two above the noise."""
    exponents = np.frexp(noise)[1]
    return np.where(noise > 0, np.ldexp(np.rint(np.ldexp(values, -exponents)), exponents), values)


def _total(by_level: Array) -> Array:
    """Added in order, which gives the same bits everywhere."""
    return np.cumsum(by_level, axis=0)[-1]


def _class_terms(n_classes: int) -> tuple[int, Array, Array]:
    """The number of means, the one that each class adds to, and what it adds.

    Beyond `MAX_MEANS`, classes share a mean and add 1, -1, 2, -2 and so on, so that none is lost.
    """
    if n_classes <= 2:
        return 1, np.zeros(2, np.uint8), np.arange(2)
    laps, means = np.divmod(np.arange(n_classes), MAX_MEANS)
    return min(n_classes, MAX_MEANS), means.astype(np.uint8), (laps // 2 + 1) * (1 - 2 * (laps % 2))


def _class_amounts(outcomes: HostOutcomes, folds: Array) -> Amounts:
    targets = outcomes.targets(resampled=False, fine=False)
    n_means, mean_of_class, terms = _class_terms(targets.channels.n_classes)
    values, weights = terms[outcomes.y], []
    if targets.channels.weighted:
        room = 0 if targets.whole_weights else int(terms.max()).bit_length() - 1
        weights = [np.maximum(targets.weights >> room, 1)]
        values *= weights[0]
    return Amounts(
        folds, weights, [values], [0] * n_means, mean_of_class[outcomes.y] if n_means > 1 else None
    )


def _quantity_amounts(
    outcomes: HostOutcomes, folds: Array, loss: Loss | None, offsets: Array | None
) -> Amounts:
    if loss and len(loss.members) > 1:
        means = _means_of_outputs(outcomes, folds, loss, offsets)
    else:
        means = _means(outcomes, folds, loss, offsets)
    if any(own.channels.weighted for own in means):
        all_weights = [own.weights if own.channels.weighted else np.ones(len(folds), SUM) for own in means]
    else:
        all_weights = []
    return Amounts(folds, all_weights, [own.values for own in means], list(map(_exponent, means)))


def _means_of_outputs(
    outcomes: HostOutcomes, folds: Array, loss: Loss, offsets: Array | None
) -> list[Targets]:
    """One for each target or label. Beyond `MAX_MEANS` they share as classes do, without their offsets."""
    parts: list[tuple[HostOutcomes, Loss, Array | None]]
    if loss.link == SORTED:  # a level's quantiles follow from where its targets lie, and how widely
        y = outcomes.y if offsets is None else outcomes.y - offsets[:, len(loss.members) // 2]
        distances = np.empty(len(y))
        for fold in np.unique(folds):  # each about its own median, which keeps its labels from the others
            distances[folds == fold] = np.abs(y[folds == fold] - np.median(y[folds == fold]))
        parts = [(outcomes._replace(y=own), loss.members[-1], None) for own in (y, distances)]
    elif len(loss.members) > MAX_MEANS:
        n_means, mean_of_output, terms = _class_terms(len(loss.members))
        mixed = np.zeros((n_means, len(folds)))
        for column, number, term in zip(outcomes.y.T, mean_of_output, terms, strict=True):
            mixed[number] += column / (np.ptp(column) or 1.0) * term
        parts = [(outcomes._replace(y=own), Loss(), None) for own in mixed]
    else:
        parts = []
        for output, member in enumerate(loss.members):
            own, own_offsets = outcomes.column(output), None if offsets is None else offsets[:, [output]]
            as_classes = loss.link == LOGISTIC and offsets is not None
            parts.append((own.as_two_classes() if as_classes else own, member, own_offsets))
    return [mean for own, member, own_offsets in parts for mean in _means(own, folds, member, own_offsets)]


def _means(outcomes: HostOutcomes, folds: Array, loss: Loss | None, offsets: Array | None) -> list[Targets]:
    weights, means = 1.0 if outcomes.weights is None else outcomes.weights, []
    if isinstance(loss, Cox):
        means.append(_events_over_expected(outcomes, offsets))
    elif offsets is not None and loss and loss.link in (EXPONENTIAL, SOFTMAX):
        for ratios, factors in _over_expected(outcomes, loss, offsets):
            means.append(regression_targets(ratios, weights * factors, False, outcomes.n_threads))
    else:
        y = outcomes.y if offsets is None else outcomes.y - offsets[:, 0]
        if isinstance(loss, Ndcg) and (groups := outcomes.groups) is not None:  # only the order in one counts
            y = outcomes.y - (np.bincount(groups, outcomes.y) / np.bincount(groups))[groups]
        if loss and loss.leaf_quantile:
            y = _clipped(y, folds, min(CLIPPED_SHARE, loss.leaf_quantile / 2, (1 - loss.leaf_quantile) / 2))
        means.append(regression_targets(y, outcomes.weights, False, outcomes.n_threads))
    return means


def _events_over_expected(outcomes: HostOutcomes, offsets: Array | None) -> Targets:
    """Those that a row's time and offset alone expect, which also weigh it."""
    assert outcomes.times is not None
    scores = np.zeros(len(outcomes.y)) if offsets is None else offsets[:, 0]
    expected, _ = RiskSets(outcomes.y, outcomes.times, outcomes.weights).derivatives(scores)
    expected = np.maximum(expected, LEAST_EXPECTED_SHARE)
    weights = expected if outcomes.weights is None else expected * outcomes.weights
    return regression_targets(outcomes.y / expected, weights, False, outcomes.n_threads)


def _over_expected(outcomes: HostOutcomes, loss: Loss, offsets: Array) -> list[tuple[Array, Array]]:
    """For each mean: the targets over what the offsets alone expect, and factors for the rows' weights."""
    if outcomes.classes is None:
        logarithms = offsets[:, 0].clip(-MAX_LOG_OFFSET, MAX_LOG_OFFSET)
        return [(outcomes.y / exp(logarithms), exp(loss.hessian_power * logarithms))]
    n_means, mean_of_class, terms = _class_terms(len(outcomes.classes))
    shares = logistic(offsets) if n_means == 1 else linked(SOFTMAX, offsets)
    found = []
    for number in range(n_means):
        expected = np.maximum(sum(shares[:, number::MAX_MEANS].T), LEAST_EXPECTED_SHARE)
        found.append(((terms * (mean_of_class == number))[outcomes.y] / expected, expected))
    return found


def _clipped(y: Array, folds: Array, share: float) -> Array:
    """Each fold at its own quantiles, which keeps its labels from the others."""
    clipped = y.copy()
    for fold in range(N_FOLDS):
        if len(own := y[folds == fold]):
            n_cut = int(share * len(own))
            lowest, highest = np.partition(own, [n_cut, -1 - n_cut])[[n_cut, -1 - n_cut]]
            clipped[folds == fold] = own.clip(lowest, highest)
    return clipped


def _exponent(mean: Targets) -> int:
    typical = SUM_BITS - int(mean.channels.weight(mean.totals)).bit_length() - mean.value_exponent
    return -mean.value_exponent - EXPONENT_STEP * round(typical / EXPONENT_STEP)
