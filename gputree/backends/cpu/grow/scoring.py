"""Score all of a feature's cuts together, in loops that vectorise.

`running` has a row of `n_points` for each channel in use: what each cut sends left, and last the totals.
"""

from gputree.backends.cpu.grow.running_sums import MAX_CUTS
from gputree.backends.cpu.grow.state import FOR_LASSO, FOR_OTHER_CRITERIA, Growth, Rules, as_float
from gputree.backends.cpu.native.intrinsics import Pointer, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Ints
from gputree.backends.cpu.native.vectors import bits_float, float_bits
from gputree.core import criteria
from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL

EXACT_FLOATS = 1 << 52


@inline
def _small_float(number: int) -> float:
    """For a number in [0, EXACT_FLOATS). It takes fewer steps than `as_float`."""
    return bits_float(number | float_bits(float(EXACT_FLOATS))) - float(EXACT_FLOATS)


@inline
def weight_row(running: Pointer, n_classes: int, n_used: int, n_points: int) -> Pointer:
    """The running weights. For classes they are summed into the row after the channels."""
    if not n_classes:
        return at(running, WEIGHT_CHANNEL * n_points)
    weights = at(running, n_used * n_points)
    for cut in range(n_points):
        weights[cut] = running[cut]
    for used in range(1, n_classes):
        sums = at(running, used * n_points)
        for cut in range(n_points):
            weights[cut] += sums[cut]
    return weights


@routine
def score_cuts(
    growth: Growth, running: Ints, weights: Ints, n_classes: int, n_points: int, floats: Floats
) -> None:
    """Put the scores in the first row of `floats`, and any tie scores in the second."""
    criterion, l2 = growth.rules.criterion, growth.rules.scale.l2
    scores, ties, weight, n_cuts = floats, at(floats, MAX_CUTS), weights[n_points - 1], n_points - 1
    if growth.rules.scale.l1:
        _lasso(growth.rules, at(running, VALUE_CHANNEL * n_points), weights, n_cuts, scores)
    elif criterion == criteria.SQUARED_ERROR:
        sums = at(running, VALUE_CHANNEL * n_points)
        total = sums[n_cuts]
        for cut in range(n_cuts):
            scores[cut] = criteria.squared_error_gain(
                as_float(sums[cut]),
                as_float(total - sums[cut]),
                as_float(weights[cut]) + l2,
                as_float(weight - weights[cut]) + l2,
            )
    elif criterion == criteria.ENTROPY or criterion == criteria.GAIN_RATIO:
        _entropy(growth, running, weights, n_classes, n_points, floats)
    else:
        _gini(running, weights, n_classes, n_points, scores if criterion == criteria.GINI else ties, floats)
    if criterion in (criteria.MISCLASSIFICATION, criteria.KOLMOGOROV_SMIRNOV):
        _errors_or_distance(criterion, running, n_classes, n_points, scores)


@FOR_OTHER_CRITERIA.routine
def _errors_or_distance(criterion: int, running: Ints, n_classes: int, n_points: int, scores: Floats) -> None:
    n_cuts = n_points - 1
    if criterion == criteria.MISCLASSIFICATION:
        for cut in range(n_cuts):
            most_left = most_right = most = 0
            for used in range(n_classes):
                part, total = running[used * n_points + cut], running[used * n_points + n_cuts]
                most_left, most_right, most = (
                    max(most_left, part),
                    max(most_right, total - part),
                    max(most, total),
                )
            scores[cut] = most_left + most_right - most
    else:
        for cut in range(n_cuts):
            lowest, highest = 1.0, -1.0
            for used in range(n_classes):
                part, total = running[used * n_points + cut], running[used * n_points + n_cuts]
                leaning = criteria.leaning(float(part), float(total - part), float(total))
                lowest, highest = min(lowest, leaning), max(highest, leaning)
            scores[cut] = highest - lowest


@FOR_LASSO.routine
def _lasso(rules: Rules, sums: Ints, weights: Ints, n_cuts: int, scores: Floats) -> None:
    total, weight, l1, l2 = sums[n_cuts], weights[n_cuts], rules.scale.l1, rules.scale.l2
    for cut in range(n_cuts):
        left = criteria.lasso_score(float(sums[cut]), float(weights[cut]) + l2, l1)
        right = criteria.lasso_score(float(total - sums[cut]), float(weight - weights[cut]) + l2, l1)
        scores[cut] = left + right


@inline
def _gini(
    running: Pointer, weights: Pointer, n_classes: int, n_points: int, gains: Pointer, floats: Pointer
) -> None:
    left_weights, right_weights, n_cuts = at(floats, 2 * MAX_CUTS), at(floats, 3 * MAX_CUTS), n_points - 1
    weight = weights[n_cuts]
    for cut in range(n_cuts):
        gains[cut] = 0.0
        left_weights[cut], right_weights[cut] = as_float(weights[cut]), as_float(weight - weights[cut])
    for used in range(n_classes):
        sums = at(running, used * n_points)
        total = sums[n_cuts]
        if total < EXACT_FLOATS:
            for cut in range(n_cuts):
                left = _small_float(sums[cut])
                gains[cut] += criteria.gini_term(
                    left, float(total) - left, left_weights[cut], right_weights[cut]
                )
        else:
            for cut in range(n_cuts):
                left, right = as_float(sums[cut]), as_float(total - sums[cut])
                gains[cut] += criteria.gini_term(left, right, left_weights[cut], right_weights[cut])
    for cut in range(n_cuts):
        gains[cut] = criteria.gini_gain(gains[cut], left_weights[cut], right_weights[cut])


@FOR_OTHER_CRITERIA.routine
def _entropy(
    growth: Growth, running: Ints, weights: Ints, n_classes: int, n_points: int, floats: Floats
) -> None:
    table, gains, ties, n_cuts = growth.xlog2x, floats, at(floats, MAX_CUTS), n_points - 1
    for cut in range(n_cuts):
        gains[cut] = 0.0
    for used in range(n_classes):
        sums = at(running, used * n_points)
        total, total_xlog2x = sums[n_cuts], _xlog2x(table, sums[n_cuts])
        for cut in range(n_cuts):
            gains[cut] += _entropy_term(table, sums[cut], total, total_xlog2x)
    weight, weight_xlog2x = weights[n_cuts], _xlog2x(table, weights[n_cuts])
    for cut in range(n_cuts):
        weight_term = _entropy_term(table, weights[cut], weight, weight_xlog2x)
        gains[cut] = criteria.entropy_gain(gains[cut], weight_term)
        if growth.rules.criterion == criteria.GAIN_RATIO:
            ties[cut] = criteria.entropy_gain(0.0, weight_term)


@inline
def _entropy_term(table: Pointer, left: int, total: int, total_xlog2x: float) -> float:
    return criteria.entropy_term(_xlog2x(table, left), _xlog2x(table, total - left), total_xlog2x)


@inline
def _xlog2x(table: Pointer, number: int) -> float:
    return table[number] if number < criteria.XLOG2X_TABLE_SIZE else _compute_xlog2x(float(number))


@routine
def _compute_xlog2x(number: float) -> float:
    return criteria.xlog2x(number)
