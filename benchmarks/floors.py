"""The least time that each workload could take here: `python -m benchmarks.floors`.

It is the input's bytes over the measured bandwidth, plus the histogram updates that the fitted trees
needed over the best measured rate.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numba
import numpy as np

from benchmarks.contenders import CONTENDERS
from benchmarks.scaling import medians
from benchmarks.workloads import WORKLOADS, read_workload, write_workload
from gputree.backends.cpu.intrinsics import add_pair, at
from gputree.core.threads import map_on_threads, thread_count
from gputree.estimators.parameters import _features

COLUMNS, ROWS, PASSES = 4, 4096, 2000  # all in the first-level cache


@numba.njit(nogil=True)
def _update(cells: Any, counts: Any, pairs: Any, adds_pairs: bool) -> None:
    for _ in range(PASSES):
        for row in range(ROWS):
            for column in range(COLUMNS):
                slot = column * 260 + at(cells, row * COLUMNS)[column]
                if adds_pairs:
                    add_pair(at(pairs, 2 * slot), 1, row)
                else:
                    at(counts, slot)[0] += 1


def updates_per_second(adds_pairs: bool, n_threads: int) -> float:
    def work(seed: int) -> None:
        cells = np.random.default_rng(seed).integers(0, 256, ROWS * COLUMNS, np.uint8)
        _update(cells, np.zeros(COLUMNS * 260, np.int32), np.zeros(COLUMNS * 520, np.int64), adds_pairs)

    [seconds] = medians(9, lambda: map_on_threads(work, range(n_threads), n_threads))
    return n_threads * PASSES * ROWS * COLUMNS / seconds


def bytes_per_second(n_threads: int) -> float:
    pieces = np.array_split(words := np.ones(1 << 26, np.int64), n_threads)
    [seconds] = medians(5, lambda: map_on_threads(np.bitwise_or.reduce, pieces, n_threads))
    return words.nbytes / seconds


def needed_updates(model: Any) -> int:
    """A root is counted and, of two siblings that are searched, the smaller. With drawn features, both."""
    n_features = model.n_features_in_
    n_drawn, n_rows = _features(model.max_features, n_features), 0
    ensemble = getattr(model._fitted(), "ensemble", None)
    for tree in [model.tree_] if ensemble is None else map(ensemble.tree, range(len(ensemble))):
        searched = tree.n_node_samples * (is_split := tree.children_left >= 0)
        siblings = np.array([tree.children_left[is_split], tree.children_right[is_split]])
        both = searched[siblings].sum(axis=0)
        n_rows += (
            searched[0]
            + (
                both if n_drawn < n_features else np.minimum(both, tree.n_node_samples[siblings].min(axis=0))
            ).sum()
        )
    return int(n_rows) * n_drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    options, n_threads = parser.parse_args(), thread_count(None)
    bandwidth, rates = (
        bytes_per_second(n_threads),
        [updates_per_second(pairs, n_threads) for pairs in (False, True)],
    )
    print(
        f"A second: {bandwidth / 1e9:.1f} GB, {rates[0] / 1e9:.1f}G counts or {rates[1] / 1e9:.1f}G pairs.\n"
    )
    print("| Workload | Input MB | Million updates | Floor, s |\n|---|--:|--:|--:|")
    for name in options.workloads:
        workload = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as folder:
            n_bytes = write_workload(name, options.scale, Path(folder))
            model = (
                CONTENDERS["gputree"].make(workload, n_threads, "cpu").fit(*read_workload(Path(folder))[:2])
            )
        updates, adds_pairs = needed_updates(model), workload.model == "boosting" or not workload.n_classes
        floor = n_bytes / bandwidth + updates / rates[adds_pairs]
        print(f"| {name} | {n_bytes / 1e6:,.0f} | {updates / 1e6:,.0f} | {floor:.3f} |")


if __name__ == "__main__":
    main()
