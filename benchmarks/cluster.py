"""The tall workload on local one-thread Dask workers, with its traffic: `python -m benchmarks.cluster`."""

import argparse
import statistics
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import dask
import dask.array
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

import gputree
from benchmarks.workloads import WORKLOADS
from gputree.core.types import BYTE_VALUES, Array

PARTITIONS_PER_WORKER = 2
FITS = 5


def bytes_between_workers(model: Any, n_workers: int) -> int:
    """The formula of docs/large-tables.md, for an unweighted tree on columns that use all their bins."""
    tree, n_features = model.tree_, model.n_features_in_
    histogram_bytes, row_bytes = n_features * BYTE_VALUES * model.n_classes_ * 4, n_features + 2
    # With no limit but depth, exactly the nodes that were searched have split.
    n_rows = tree.n_node_samples[tree.children_left >= 0]
    return int((n_workers - 1) * np.minimum(histogram_bytes, n_rows * row_bytes / n_workers).sum())


def spread(client: Client, array: Array) -> Any:
    pieces = np.array_split(array, PARTITIONS_PER_WORKER * len(client.nthreads()))
    chunks = [
        dask.array.from_delayed(dask.delayed(future), piece.shape, piece.dtype)
        for piece, future in zip(pieces, client.scatter(pieces), strict=True)
    ]
    wait(whole := dask.array.concatenate(chunks).persist())
    return whole


def timed(fit: Callable[[], object]) -> tuple[float, float]:
    """Median seconds and bytes over loopback, after a warm-up."""

    def once() -> tuple[float, int]:
        sent, start = psutil.net_io_counters(pernic=True)["lo"].bytes_sent, time.perf_counter()
        fit()
        return time.perf_counter() - start, psutil.net_io_counters(pernic=True)["lo"].bytes_sent - sent

    fit()
    seconds, sent = zip(*(once() for _ in range(FITS)), strict=True)
    return statistics.median(seconds), statistics.median(sent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rows", type=int, default=WORKLOADS["tall"].train_rows)
    options, depth = parser.parse_args(), WORKLOADS["tall"].max_depth
    X, y = WORKLOADS["tall"].make(options.rows)
    model = gputree.DecisionTreeClassifier(max_depth=depth, backend="cpu", n_jobs=options.workers)
    local, _ = timed(lambda: model.fit(X, y))
    expected = model.fingerprint()
    print("| Contender | Fit, s | Times the local fit | Loopback MB |\n|---|--:|--:|--:|")

    def row(label: str, seconds: float, sent: float) -> None:
        print(f"| {label} | {seconds:.2f} | {seconds / local:.1f} | {sent / 1e6:,.0f} |", flush=True)

    row(f"gputree, {options.workers} threads", local, 0)
    with (
        LocalCluster(n_workers=options.workers, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        spread_X, spread_y = spread(client, X), spread(client, y)
        model.set_params(n_jobs=None)
        row(f"gputree, {options.workers} workers", *timed(lambda: model.fit(spread_X, spread_y)))
        if find_spec("xgboost"):
            from xgboost.dask import DaskXGBRegressor

            peer = DaskXGBRegressor(n_estimators=1, learning_rate=1, reg_lambda=0, max_depth=depth)
            row(f"XGBoost, {options.workers} workers", *timed(lambda: peer.fit(spread_X, spread_y)))
    print(f"\nThe same model: {model.fingerprint() == expected}.")
    print(f"Between workers, by the formula: {bytes_between_workers(model, options.workers) / 1e6:,.0f} MB.")


if __name__ == "__main__":
    main()
