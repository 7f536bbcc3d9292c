"""Ranking and survival beside LightGBM and XGBoost: `python -m benchmarks.joint defaults speed growth`."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gputree
from benchmarks.joint_tables import RANKED, TIMED, Rows, made_lives, made_queries, public_rows
from benchmarks.scaling import medians
from gputree.core.concordance import concordance
from gputree.core.queries import mean_ndcg
from gputree.core.types import Array

N_THREADS = 2
LIBRARIES = "gputree", "LightGBM", "XGBoost"
# 100 rounds of depth 6.
EQUAL_SHAPES: dict[str, dict[str, Any]] = {
    "gputree": {"n_estimators": 100, "max_depth": 6},
    "LightGBM": {"max_depth": 6, "num_leaves": 64, "reg_lambda": 1},
    "XGBoost": {"max_depth": 6, "learning_rate": 0.1},
}
# Their own default is the gain 2^y - 1.
LINEAR_GAINS: dict[str, dict[str, Any]] = {
    "gputree": {},
    "LightGBM": {"label_gain": list(range(31))},
    "XGBoost": {"ndcg_exp_gain": False},
}
Predict = Callable[[Any], Array]


def fit(library: str, rows: Rows, **settings: Any) -> Predict:
    return (_fit_survival if rows.groups is None else _fit_ranker)(
        library, rows, n_jobs=N_THREADS, **settings
    )


def _fit_ranker(library: str, rows: Rows, **settings: Any) -> Predict:
    X, y, groups = rows
    if library == "gputree":
        return gputree.GradientBoostingRanker(backend="cpu", **settings).fit(X, y, groups=groups).predict
    if library == "XGBoost":
        import xgboost

        return xgboost.XGBRanker(enable_categorical=True, **settings).fit(X, y, qid=groups).predict
    import lightgbm

    sizes = np.unique(np.asarray(groups), return_counts=True)[1]
    return lightgbm.LGBMRanker(verbose=-1, **settings).fit(X, y, group=sizes).predict


def _fit_survival(library: str, rows: Rows, **settings: Any) -> Predict:
    """LightGBM has no Cox's loss. Its users take Poisson's, with the time as the exposure."""
    if library == "gputree":
        return gputree.GradientBoostingSurvival(backend="cpu", **settings).fit(rows.X, rows.y).predict
    events, times = rows.y[:, 0], np.maximum(rows.y[:, 1], rows.y[:, 1].max() * 1e-6)
    if library == "XGBoost":
        import xgboost

        model = xgboost.XGBRegressor(objective="survival:cox", enable_categorical=True, **settings)
        return partial(model.fit(rows.X, np.where(events, times, -times)).predict, output_margin=True)
    import lightgbm

    expected = times * events.sum() / times.sum()
    poisson = lightgbm.LGBMRegressor(objective="poisson", verbose=-1, **settings)
    return poisson.fit(rows.X, events, init_score=np.log(expected)).predict


def score(predict: Predict, rows: Rows) -> float:
    """The NDCG at 10, or the concordance."""
    if rows.groups is None:
        return concordance(rows.y[:, 0], rows.y[:, 1], predict(rows.X), None)
    return mean_ndcg(rows.y.astype(float), rows.groups, None, 10, predict(rows.X).astype(float))


def default_score(library: str, rows: Rows, n_splits: int) -> float:
    """The mean over some splits. A peer's ranker gets the better of its own gains and linear ones."""
    splits = list(map(rows.split, range(n_splits)))
    variants = [{}, LINEAR_GAINS[library]] if rows.groups is not None and library != "gputree" else [{}]
    return max(
        float(np.mean([score(fit(library, learned, **own), held) for learned, held in splits]))
        for own in variants
    )


def defaults(options: argparse.Namespace) -> None:
    print(f"| Table | Rows | {' | '.join(LIBRARIES)} |\n|---|--:|--:|--:|--:|")
    for table in RANKED + TIMED:
        if not options.tables or table.name.partition("/")[2] in options.tables:
            rows = public_rows(table)
            scores = " | ".join(f"{default_score(own, rows, options.repeats):.4f}" for own in LIBRARIES)
            print(f"| {table.name}{' (fresh)' * table.is_fresh} | {len(rows.y):,} | {scores} |", flush=True)


def speed(options: argparse.Namespace) -> None:
    print(
        f"| Job | {', s (score) | '.join(LIBRARIES)}, s (score) | Times the faster |\n|---|--:|--:|--:|--:|"
    )
    jobs: dict[str, tuple[int, Callable[[int], Rows]]] = {
        "small-ranking": (6_000, lambda n_rows: made_queries(n_rows, 20, 20)),
        "large-ranking": (200_000, lambda n_rows: made_queries(n_rows, 40, 120)),
        "small-survival": (4_000, lambda n_rows: made_lives(n_rows, 12)),
        "large-survival": (1_000_000, lambda n_rows: made_lives(n_rows, 20)),
    }
    for name, (n_rows, make) in jobs.items():
        if not options.tables or name in options.tables:
            learned, held = make(max(int(n_rows * options.scale * 4 / 3), 1000)).split(0)
            print(
                f"| {name}, {len(learned.y):,} rows | {_race(learned, held, options.repeats)} |", flush=True
            )


def _race(learned: Rows, held: Rows, repeats: int) -> str:
    fitted: dict[str, Predict] = {}

    def run(library: str) -> None:
        gains = {} if learned.groups is None else LINEAR_GAINS[library]
        fitted[library] = fit(library, learned, **EQUAL_SHAPES[library], **gains)

    seconds = medians(repeats, *(partial(run, own) for own in LIBRARIES))
    cells = [
        f"{own:.3f} ({score(fitted[name], held):.4f})" for name, own in zip(LIBRARIES, seconds, strict=True)
    ]
    return f"{' | '.join(cells)} | {min(seconds[1:]) / seconds[0]:.1f}"


def growth(options: argparse.Namespace) -> None:
    """Stumps on three columns, so that the loss takes most of the time."""
    print("| Job | Rows | Fit, s | Score, s | Both over n log2 n, ns |\n|---|--:|--:|--:|--:|")
    stumps: dict[str, Any] = {"n_estimators": 100, "max_depth": 1}
    for name, smallest in ("One query", 1_000), ("Survival", 10_000):
        for n_rows in (max(int(smallest * factor * options.scale), 100) for factor in (1, 10, 100)):
            rows = made_lives(n_rows, 3) if name == "Survival" else made_queries(n_rows, 3, n_rows)
            run = partial(fit, "gputree", rows, **stumps)
            seconds = medians(options.repeats, run, partial(score, run(), rows))
            per_step = 1e9 * sum(seconds) / (n_rows * np.log2(n_rows))
            print(
                f"| {name} | {n_rows:,} | {seconds[0]:.3f} | {seconds[1]:.3f} | {per_step:.0f} |", flush=True
            )


def main() -> None:
    parts = {part.__name__: part for part in (defaults, speed, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--tables", nargs="*", help="only these, such as movielens or small-ranking")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the rows of made tables")
    parser.add_argument("--repeats", type=int, default=3, help="timings, or splits of a public table")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
