"""Boosting's losses and sparse input beside LightGBM, at equal settings: `python -m benchmarks.losses`."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfTransformer

import gputree
from benchmarks.contenders import TextEncoded
from benchmarks.scaling import medians
from benchmarks.trial import status_bytes
from benchmarks.workloads import claims, diamonds, flights, word_counts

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


def fit_texts(contender: str, scale: float, is_dense: bool = False) -> tuple[float, int, int, float, str]:
    """In a new process: seconds, the fit's and the process's peak bytes, the AUC and any fingerprint."""
    counts, y = word_counts(int(12_000 * scale))
    X, n_train = TfidfTransformer().fit_transform(counts), len(y) * 5 // 6
    if contender == "gputree":
        model = gputree.GradientBoostingClassifier(**OURS)
    else:
        import lightgbm

        model = lightgbm.LGBMClassifier(**THEIRS)
    model.fit(X[:400, :300].toarray() if is_dense else X[:400, :300], y[:400])
    X_train = X[:n_train].toarray() if is_dense else X[:n_train]
    Path("/proc/self/clear_refs").write_text("5")
    before, start = status_bytes("self", "VmRSS"), time.perf_counter()
    model.fit(X_train, y[:n_train])
    seconds, peak = time.perf_counter() - start, status_bytes("self", "VmHWM")
    auc = metrics.roc_auc_score(y[n_train:], model.predict_proba(X[n_train:])[:, 1])
    return seconds, peak - before, peak, auc, model.fingerprint() if contender == "gputree" else ""


def print_texts(scale: float, repeats: int) -> None:
    print(
        "\n| Contender | Fit, s | Peak MB of the fit | Of the process | Held-out AUC |\n|---|--:|--:|--:|--:|"
    )
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        names = "gputree", "LightGBM"
        turns = [
            [processes.submit(fit_texts, name, scale).result() for name in names] for _ in range(repeats)
        ]
        for name, results in zip(names, zip(*turns, strict=True), strict=True):
            seconds, own_peak, peak, auc = np.median([own[:4] for own in results], axis=0)
            print(
                f"| {name} | {seconds:.2f} | {own_peak / 1e6:.0f} | {peak / 1e6:.0f} | {auc:.4f} |",
                flush=True,
            )
        dense = processes.submit(fit_texts, "gputree", scale, True).result()
    verdict = "the same" if dense[4] == turns[0][0][4] else "ANOTHER"
    print(f"\nThe dense twin takes {dense[0]:.1f} s, and has {verdict} fingerprint.")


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
    print_texts(options.scale, options.repeats)


if __name__ == "__main__":
    main()
