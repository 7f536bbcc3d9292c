"""Threads, small tables and tenfold sizes: `python -m benchmarks.scaling`."""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import cache, partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import sklearn.tree

from benchmarks.workloads import WORKLOADS
from gputree import DecisionTreeClassifier
from gputree.data.generated import two_classes

TALL = WORKLOADS["tall"]


def medians(repeats: int, *jobs: Callable[[], object]) -> list[float]:
    """The jobs take turns, so that a busy neighbour slows all alike."""
    times = np.empty((repeats + 1, len(jobs)))
    for repeat, job in np.ndindex(times.shape):
        start = time.perf_counter()
        jobs[job]()
        times[repeat, job] = time.perf_counter() - start
    return list(np.median(times[1:], axis=0))


def tree(**parameters: Any) -> DecisionTreeClassifier:
    return DecisionTreeClassifier(**{"max_depth": TALL.max_depth, "backend": "cpu"} | parameters)


own_table = cache(two_classes)


def fit_own_table(n_rows: int) -> None:
    tree(n_jobs=1).fit(*own_table(n_rows))


def peak_bytes(job: Callable[[], object]) -> int:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    n_rows, repeats = int(TALL.train_rows * options.scale), options.repeats
    X, y = two_classes(n_rows)
    print("| What | Measured |\n|---|---|")
    with get_context("spawn").Pool(2) as processes:
        side_by_side = partial(processes.map, fit_own_table, [n_rows] * 2, 1)
        fits = [partial(tree(n_jobs=n_jobs).fit, X, y) for n_jobs in (1, 2)]
        one, two, both = medians(5 * repeats, *fits, side_by_side)
    print(f"| tall on two threads | {one / two:.2f}x one thread |")
    print(f"| This machine's limit: two one-thread fits side by side | {2 * one / both:.2f}x |")
    small = (
        partial(model.fit, X[:1000], y[:1000])
        for model in (tree(max_depth=None), sklearn.tree.DecisionTreeClassifier())
    )
    ours, theirs = medians(5 * repeats, *small)
    print(f"| 1,000 of its rows | {1e3 * ours:.1f} ms; scikit-learn {1e3 * theirs:.1f} ms |")

    part = X[: n_rows // 10], y[: n_rows // 10]
    ranks = part[0][:, :8].sum(axis=1).argsort().argsort()
    pairs = {
        "rows, from a tenth of tall": (part, (X, y)),
        "columns, from 28": (part, two_classes(n_rows // 10, n_features=280)),
        "classes, from 10": [(part[0], ranks * count // len(ranks)) for count in (10, 100)],
    }
    for name, tables in pairs.items():
        fits = [partial(tree().fit, *table) for table in tables]
        (fewer, more), (less_memory, more_memory) = medians(repeats, *fits), map(peak_bytes, fits)
        growth = f"{more / fewer:.1f}x the time, {more_memory / less_memory:.1f}x the memory"
        print(f"| Ten times the {name} | {growth} |")


if __name__ == "__main__":
    main()
