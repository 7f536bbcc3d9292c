"""The stages of a query from its summed scores on: link or calibration, and the result's columns."""

from itertools import chain

from scipy.special import logit

from gputree.core.links import EXPONENTIAL, LOGISTIC, MAX_EXP_ARGUMENT, SOFTMAX, SORTED
from gputree.data.outputs import Outputs
from gputree.export.deployed import LOGIT_MARGIN, CurveInput, Deployed, Isotonic, Sigmoid
from gputree.export.sql_dialects import Dialect

# Databases limit an expression's depth to 1,000, and each plus sign adds one.
MAX_TERMS = 250


def score_names(count: int) -> list[str]:
    """Each stage calls its values so."""
    return [f"score_{index}" for index in range(count)]


def sum_of(terms: list[str], plus: str = " + ") -> str:
    while len(terms) > MAX_TERMS:
        terms = [
            f"({sum_of(terms[first : first + MAX_TERMS], plus)})" for first in range(0, len(terms), MAX_TERMS)
        ]
    return plus.join(terms)


def link_stages(link: int, scores: list[str], sql: Dialect) -> list[list[str]]:
    if link == SOFTMAX:
        highest, total = f"{sql.greatest}({', '.join(scores)})", sum_of(scores)
        return [
            [f"{score} - {highest}" for score in scores],
            list(map(_exp, scores)),
            [f"{score} / ({total})" for score in scores],
        ]
    if link == SORTED:
        return _sorting_stages(scores)
    if link == LOGISTIC:
        return [[f"1 / (1 + {_exp(f'(-{score})')})" for score in scores]]
    return [list(map(_exp, scores))] if link == EXPONENTIAL else []


def _sorting_stages(scores: list[str]) -> list[list[str]]:
    """Each score's rank, and then the score of each rank."""

    def rank(own: int) -> str:
        tests = [f"{other} <= {scores[own]}" for other in scores[:own]]
        tests += [f"{other} < {scores[own]}" for other in scores[own + 1 :]]
        return sum_of([f"CAST({test} AS INTEGER)" for test in tests])

    ranks = score_names(2 * len(scores))[len(scores) :]
    cases = " ".join(f"WHEN {name} THEN {score}" for name, score in zip(ranks, scores, strict=True))
    places = range(len(scores))
    return [[*scores, *map(rank, places)], [f"CASE {place} {cases} END" for place in places]]


def calibration_stages(model: Deployed, n_classes: int, sql: Dialect) -> list[list[str]]:
    """From all members' scores, one after another, to the mean of their probabilities."""
    names = iter(score_names(sum(len(member.parts.baseline) for member in model.members)))
    scores = [[next(names) for _ in member.parts.baseline] for member in model.members]
    calibrated = iter(score_names(sum(len(member.calibrators) for member in model.members)))
    curves, terms = [], [list[str]() for _ in range(n_classes)]
    for member, own_scores in zip(model.members, scores, strict=True):
        curves += [_curve(own.curve, own_scores[own.column], sql) for own in member.calibrators]
        shares = {own.label: next(calibrated) for own in member.calibrators}
        if n_classes == 2:
            terms[0].append(f"(1 - {shares[1]})")
            terms[1].append(shares[1])
            continue
        total, even = sum_of(list(shares.values())), sql.number(1 / n_classes)
        for label, own_terms in enumerate(terms):
            own_terms.append(f"CASE WHEN {total} = 0 THEN {even} ELSE {shares.get(label, 0)} / ({total}) END")
    means = [f"({sum_of(own)}) / {sql.number(float(len(own)))}" for own in terms]
    return [*_curve_input_stages(model, scores, sql), curves, means]


def _curve_input_stages(model: Deployed, scores: list[list[str]], sql: Dialect) -> list[list[str]]:
    """`scores` has the names of each member's."""
    if model.curve_input == CurveInput.SCORES:
        return []
    each = [link_stages(model.members[0].parts.link, own, sql) for own in scores]
    stages = [list(chain(*side_by_side)) for side_by_side in zip(*each, strict=True)]
    if model.curve_input == CurveInput.LOGITS:
        stages.append([_logit(share, sql) for share in chain(*scores)])
    return stages


def result_columns(model: Deployed, scores: list[str], log_odds: str, sql: Dialect) -> list[tuple[str, str]]:
    if model.outputs:
        return _output_columns(model.outputs, scores, sql)
    if model.classes is None:
        return [("prediction", scores[0])]
    labels = list(map(sql.literal, model.classes.tolist()))
    prediction = labels[0]
    if threshold := model.threshold:
        measure = (
            ("-" + log_odds, log_odds)[threshold.label] if threshold.is_on_scores else scores[threshold.label]
        )
        reached = f"{measure} >= {sql.number(threshold.value)}"
        prediction = (
            f"CASE WHEN {reached} THEN {labels[threshold.label]} ELSE {labels[1 - threshold.label]} END"
        )
    elif len(labels) > 1:
        winners = "".join(
            f"\n    WHEN {score} THEN {label}" for label, score in zip(labels, scores, strict=True)
        )
        prediction = f"CASE {sql.greatest}({', '.join(scores)}){winners} END"
    names = _told_apart([f"probability_{label}" for label in model.classes.tolist()], sql)
    return [("prediction", prediction), *zip(names, scores, strict=True)]


def _output_columns(outputs: Outputs, scores: list[str], sql: Dialect) -> list[tuple[str, str]]:
    if outputs.answers:
        no, yes = map(sql.literal, outputs.answers)
        scores = [
            f"CASE WHEN {own} > 0.5 THEN {yes} WHEN {own} <= 0.5 THEN {no} END" for own in scores
        ] + scores
    return list(zip(_told_apart(outputs.result_names(), sql), scores, strict=True))


def _told_apart(names: list[str], sql: Dialect) -> list[str]:
    """Where the database ignores case, the second of `h` and `H` ends in `_2`."""
    if not sql.ignores_case:
        return names
    reserved, taken, distinct = {name.lower() for name in names}, set[str](), []
    for name in names:
        own, number = name, 1
        while own.lower() in taken or (number > 1 and own.lower() in reserved):
            own = f"{name}_{(number := number + 1)}"
        taken.add(own.lower())
        distinct.append(own)
    return distinct


def _exp(score: str) -> str:
    """PostgreSQL raises on an underflow."""
    limit = int(MAX_EXP_ARGUMENT)
    beyond = f"WHEN {score} < -{limit} THEN -{limit} WHEN {score} > {limit} THEN {limit}"
    return f"exp(CASE {beyond} ELSE {score} END)"


def _logit(share: str, sql: Dialect) -> str:
    beyond = " ".join(
        f"WHEN {share} {sign} {sql.number(limit)} THEN {sql.number(float(logit(limit)))}"
        for sign, limit in (("<", LOGIT_MARGIN), (">", 1 - LOGIT_MARGIN))
    )
    return f"CASE {beyond} ELSE ln({share} / (1 - {share})) END"


def _curve(curve: Sigmoid | Isotonic, score: str, sql: Dialect) -> str:
    if isinstance(curve, Sigmoid):
        return f"1 / (1 + {_exp(f'({sql.number(curve.slope)} * {score} + {sql.number(curve.intercept)})')})"
    starts, heights, slopes = (
        [sql.number(value) for value in own.tolist()] for own in (*curve, curve.slopes)
    )
    lines = [
        f"\n    WHEN {score} < {end} THEN {height} + ({score} - {start}) * {slope}"
        for start, end, height, slope in zip(starts, starts[1:], heights, slopes, strict=False)
    ]
    cases = f"WHEN {score} < {starts[0]} THEN {heights[0]}{''.join(lines)}\n    ELSE {heights[-1]}"
    return f"CAST(CASE {cases} END AS {sql.double})"
