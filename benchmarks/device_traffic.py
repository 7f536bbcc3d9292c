"""Launches, waits and bytes by level on the emulated GPU: `python -m benchmarks.device_traffic`."""

import argparse
from unittest import mock

import numpy as np

from benchmarks.workloads import WORKLOADS
from gputree import DecisionTreeClassifier
from gputree.backends.cuda.grower import CudaGrower
from gputree.core.types import Array
from tests.emulator import emulated_gpu


def traffic_by_level(X: Array, y: Array, depth: int) -> Array:
    """Rows of nodes searched, launches, waits and bytes, each from the end of the search before."""
    totals, nodes = [], [0]

    def noting(name: str) -> mock._patch:
        method = getattr(CudaGrower, name)

        def noted(grower: CudaGrower, *arguments: object) -> object:
            answer, device = method(grower, *arguments), devices[-1]
            nodes[0] += len(arguments[1]) * (name == "find_splits")
            totals.append([nodes[0], device.launches.total(), device.n_downloads, device.bytes_moved])
            return answer

        return mock.patch.object(CudaGrower, name, noted)

    with emulated_gpu() as devices, noting("start_trees"), noting("find_splits"):
        DecisionTreeClassifier(max_depth=depth, backend="cuda").fit(X, y)
    return np.diff(totals, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    tall = WORKLOADS["tall"]
    print("| Level | Nodes | Launches | Waits | Bytes up and down |\n|--:|--:|--:|--:|--:|")
    for level, counts in enumerate(traffic_by_level(*tall.make(parser.parse_args().rows), tall.max_depth), 1):
        print(f"| {level} | " + " | ".join(f"{count:,}" for count in counts) + " |")


if __name__ == "__main__":
    main()
