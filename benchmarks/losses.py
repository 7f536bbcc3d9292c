"""Boosting's losses beside LightGBM, at equal settings: `python -m benchmarks.losses`."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

import gputree
from benchmarks.contenders import TextEncoded
from benchmarks.scaling import medians
from benchmarks.tables import claims, diamonds, flights
from gputree.data import UnseenLevels

N_THREADS = 2
OURS = {"n_estimators": 100, "max_depth": 6, "n_jobs": N_THREADS, "backend": "cpu"}
THEIRS = {
    "n_estimators": 100,
    "max_depth": 6,
    "num_leaves": 64,
    "reg_lambda": 1,
    "n_jobs": N_THREADS,
    "verbose": -1,
}


def huber_loss(y: Any, predicted: Any, delta: float) -> float:
    distance = np.abs(y - predicted)
    return np.where(distance <= delta, distance**2 / 2, delta * (distance - delta / 2)).mean()


class Case(NamedTuple):
    table: str
    ours: dict[str, Any]
    theirs: dict[str, Any]
    metric: Callable[[Any, Any], float]


def robust_cases(table: str, delta: float) -> list[Case]:
    """`delta` is about the size of a typical error."""
    pinball, huber = partial(metrics.mean_pinball_loss, alpha=0.9), partial(huber_loss, delta=delta)
    return [
        Case(table, {"loss": "quantile", "quantile": 0.9}, {"objective": "quantile", "alpha": 0.9}, pinball),
        Case(table, {"loss": "absolute_error"}, {"objective": "l1"}, metrics.mean_absolute_error),
        Case(table, {"loss": "huber", "huber_delta": delta}, {"objective": "huber", "alpha": delta}, huber),
    ]


CASES = [
    *robust_cases("diamonds", 500.0),
    *robust_cases("flights", 15.0),
    Case("diamonds", {"loss": "gamma"}, {"objective": "gamma"}, metrics.mean_gamma_deviance),
    Case(
        "claims",
        {"loss": "tweedie"},
        {"objective": "tweedie"},
        partial(metrics.mean_tweedie_deviance, power=1.5),
    ),
]
TABLES = {"diamonds": (diamonds, 53_940), "flights": (flights, 327_346), "claims": (claims, 300_000)}


def compare(case: Case, scale: float, repeats: int) -> str:
    import lightgbm

    make, n_rows = TABLES[case.table]
    X, y = make(int(n_rows * scale))
    train, test = slice(len(y) * 4 // 5), slice(len(y) * 4 // 5, None)
    ours = gputree.GradientBoostingRegressor(**OURS, **case.ours)
    theirs = TextEncoded(lightgbm.LGBMRegressor(**THEIRS, **case.theirs), "categories")
    exposure = X.pop("exposure").to_numpy() if case.table == "claims" else None
    our_start, their_start, factor = {}, {}, 1.0
    if exposure is not None:
        # LightGBM finds no first score beside an offset, so it is given the constant rate.
        rate = y[train].sum() / exposure[train].sum()
        our_start, their_start = (
            {"offset": np.log(exposure[train])},
            {"init_score": np.log(rate * exposure[train])},
        )
        factor = rate * exposure[test]
    our_seconds, their_seconds = medians(
        repeats,
        partial(ours.fit, X[train], y[train], **our_start),
        partial(theirs.fit, X[train], y[train], **their_start),
    )
    predicted = ours.predict(X[test], None if exposure is None else np.log(exposure[test]))
    our_value, their_value = (
        case.metric(y[test], own) for own in (predicted, factor * theirs.predict(X[test]))
    )
    note = f"covers {np.mean(y[test] <= predicted):.1%}" if "quantile" in case.ours else ""
    if exposure is not None:
        note = f"a constant rate has {case.metric(y[test], factor):.4g}"
    figures = f"{our_value:.4g} | {their_value:.4g} | {our_seconds:.2f} | {their_seconds:.2f}"
    return f"| {case.table} | {case.ours['loss']} | {figures} | {note} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Table | Loss | Held-out value | LightGBM's | Fit, s | LightGBM's | |")
    print("|---|---|--:|--:|--:|--:|---|")
    for case in CASES:
        try:
            print(compare(case, options.scale, options.repeats), flush=True)
        except FileNotFoundError as error:
            print(f"| {case.table} | {case.ours['loss']} | skipped: {error} | | | | |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UnseenLevels)
    main()
