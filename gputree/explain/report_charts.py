"""Lift, calibration, and predicted against actual, as points for the report's SVG."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from gputree.core.types import Array
from gputree.data.outputs import OutputKind, Outputs
from gputree.explain.given_rows import GivenRows
from gputree.explain.joint_scores import relevance_by_rank, survival_curve
from gputree.explain.outline import CLASS_COLOURS, OTHER_COLOUR, rounded, short

N_LIFT_STEPS, N_CALIBRATION_GROUPS, MAX_DOTS = 20, 10, 1000
MAX_TARGET_CHARTS = 4
RISK_COLOURS = {"Low risk": CLASS_COLOURS[0], "Middle risk": CLASS_COLOURS[1], "High risk": CLASS_COLOURS[5]}
# The frame within the SVG's 340 by 250 units.
LEFT, RIGHT, TOP, BOTTOM = 62, 322, 10, 205

Points = list[tuple[float, float]]


class Series(NamedTuple):
    name: str
    colour: str
    x: Array
    y: Array


class Chart(NamedTuple):
    title: str
    caption: str
    axis_names: tuple[str, str]
    ticks: tuple[list[tuple[float, str]], list[tuple[float, str]]]
    reference: Points
    series: list[tuple[str, str, Points]]
    has_lines: bool


def lift_curve(is_class: Array, probability: Array) -> tuple[Array, Array]:
    """For shares of the rows, likeliest first: their rate over that of all. Equal rows are taken evenly."""
    _, group, n_rows = np.unique(-probability, return_inverse=True, return_counts=True)
    taken, found = (
        np.append(0, np.cumsum(own)) / own.sum() for own in (n_rows, np.bincount(group, is_class))
    )
    shares = np.arange(1, N_LIFT_STEPS + 1) / N_LIFT_STEPS
    return shares, np.interp(shares, taken, found) / shares


def calibration_curve(is_class: Array, probability: Array) -> tuple[Array, Array]:
    """The mean probability and the rate in groups of about equal size."""
    edges = np.quantile(probability, np.arange(1, N_CALIBRATION_GROUPS) / N_CALIBRATION_GROUPS)
    group = np.unique(np.searchsorted(edges, probability), return_inverse=True)[1]
    n_rows = np.bincount(group)
    return np.bincount(group, probability) / n_rows, np.bincount(group, is_class) / n_rows


def charts_of(given: GivenRows, labels: list[str], colours: list[str]) -> list[Chart]:
    if given.joint and given.joint.times is not None:
        return [_survival_chart(given.y, given.joint.times, given.predicted)]
    if given.joint:
        return [_relevance_chart(*relevance_by_rank(given.joint, given.scores["top"], given.predicted))]
    if given.outputs:
        return _charts_of_outputs(given.outputs, given.y, given.predicted)
    if not labels:
        return [_dots_chart("Predicted against actual", given.predicted, given.y)]
    counts = np.bincount(given.y, minlength=len(labels))[: len(labels)]
    shown = [label for label in np.flatnonzero(counts).tolist() if colours[label] != OTHER_COLOUR]
    if len(labels) == 2 == len(shown):  # the rarer class is the one that people look for
        shown = [int(counts[1] <= counts[0])]
    if not shown or counts.max() == len(given.y):
        return []
    return _probability_charts(
        [Series(labels[own], colours[own], given.y == own, given.predicted[:, own]) for own in shown]
    )


def _charts_of_outputs(outputs: Outputs, y: Array, predicted: Array) -> list[Chart]:
    titles = [short(outputs.title(output)) for output in range(len(outputs.names))]
    if outputs.kind == OutputKind.TARGETS:
        shown = zip(titles[:MAX_TARGET_CHARTS], predicted.T, y.T, strict=False)
        return [_dots_chart(f"{title}: predicted against actual", *both) for title, *both in shown]
    if outputs.kind == OutputKind.LABELS:
        varying = zip(np.flatnonzero(np.ptp(y, axis=0)), CLASS_COLOURS, strict=False)
        classes = [Series(titles[own], colour, y[:, own], predicted[:, own]) for own, colour in varying]
        return _probability_charts(classes) if classes else []
    covered = Series("", CLASS_COLOURS[0], np.array(outputs.names, float), (y <= predicted).mean(axis=0))
    caption = "On the dashed line, a quantile has its share of the rows at or below it."
    diagonal = Series("", "", np.arange(2.0), np.arange(2.0))
    return [
        _chart("Coverage", caption, ("Quantile", "Rows at or below it"), [covered], diagonal, (True, True))
    ]


def _dots_chart(title: str, predicted: Array, y: Array) -> Chart:
    rows = np.random.default_rng(0).permutation(len(y))[:MAX_DOTS]
    dots = Series("", CLASS_COLOURS[0], predicted[rows], y[rows])
    ends = np.array([min(dots.x.min(), dots.y.min()), max(dots.x.max(), dots.y.max())])
    sample = f"{len(rows):,} rows drawn at random. " if len(rows) < len(y) else ""
    caption = f"{sample}A perfect prediction lies on the dashed line."
    return _chart(
        title, caption, ("Predicted", "Actual"), [dots], Series("", "", ends, ends), has_lines=False
    )


def _probability_charts(classes: list[Series]) -> list[Chart]:
    """Each has whether the rows are of its class, and their probabilities."""
    lifts, calibrations = (
        [Series(own.name, own.colour, *curve(own.x, own.y)) for own in classes]
        for curve in (lift_curve, calibration_curve)
    )
    first, whole = lifts[0], np.array([0.0, 1.0])
    highest = whole * max(max(own.x.max(), own.y.max()) for own in calibrations)
    return [
        _chart(
            "Lift",
            f"Among the {first.x[1]:.0%} of rows that the model finds likeliest, {first.name} is "
            f"{first.y[1]:.1f} times as common as among all. The dashed line is a random choice.",
            ("Share of rows, likeliest first", "Times as common"),
            lifts,
            Series("", "", whole, np.ones(2)),
            in_percent=(True, False),
        ),
        _chart(
            "Calibration",
            "Rows are grouped by predicted probability. On the dashed line it can be taken at its word.",
            ("Predicted probability", "Actual rate"),
            calibrations,
            Series("", "", highest, highest),
            in_percent=(True, True),
        ),
    ]


def _relevance_chart(by_model: Array, by_chance: Array) -> Chart:
    ranks = np.arange(1.0, len(by_model) + 1)
    return _chart(
        "Relevance by rank",
        "The mean relevance of the rows that the model puts at each rank. The dashed line is a random order.",
        ("Rank in the query", "Mean relevance"),
        [Series("The model's order", CLASS_COLOURS[0], ranks, by_model)],
        Series("", "", ranks, by_chance),
    )


def _survival_chart(events: Array, times: Array, risks: Array) -> Chart:
    third = np.searchsorted(np.quantile(risks, [1 / 3, 2 / 3]), risks)
    curves = [
        Series(name, colour, *survival_curve(events[third == own], times[third == own]))
        for own, (name, colour) in enumerate(RISK_COLOURS.items())
        if (third == own).any()
    ]
    return _chart(
        "Survival by predicted risk",
        "Kaplan-Meier curves of each third of the rows. The dashed line is that of all.",
        ("Time", "Share without an event"),
        curves,
        Series("", "", *survival_curve(events, times)),
        in_percent=(False, True),
    )


def _chart(
    title: str,
    caption: str,
    axis_names: tuple[str, str],
    series: list[Series],
    reference: Series,
    in_percent: tuple[bool, bool] = (False, False),
    has_lines: bool = True,
) -> Chart:
    def axis(
        values: list[Array], start: float, end: float, is_share: bool
    ) -> tuple[list[list[float]], list[tuple[float, str]]]:
        ticks: Any = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(
            min(map(np.min, values)), max(map(np.max, values))
        )
        places = [
            np.interp(own, (ticks[0], ticks[-1]), (start, end)).round(1).tolist() for own in (*values, ticks)
        ]
        words = [f"{100 * tick:.3g}%" if is_share else rounded(tick) for tick in ticks]
        return places[:-1], list(zip(places[-1], words, strict=True))

    xs, x_ticks = axis([own.x for own in (reference, *series)], LEFT, RIGHT, in_percent[0])
    ys, y_ticks = axis([own.y for own in (reference, *series)], BOTTOM, TOP, in_percent[1])
    dashed, *points = (list(zip(x, y, strict=True)) for x, y in zip(xs, ys, strict=True))
    drawn = [(own.name, own.colour, own_points) for own, own_points in zip(series, points, strict=True)]
    return Chart(title, caption, axis_names, (x_ticks, y_ticks), dashed, drawn, has_lines)
