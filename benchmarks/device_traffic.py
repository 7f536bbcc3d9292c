"""What a CUDA fit of device input asks of the host: `python -m benchmarks.device_traffic`.

Everything is counted from the call of `fit` to its return. Waits, transfers and launches are those of a fit
on the emulated GPU. The host's own work is measured in repeats, on a device that only plays its answers back.
"""

import argparse
import cProfile
import statistics
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarks.workloads import WORKLOADS
from gputree import DecisionTreeClassifier, GradientBoostingClassifier, RandomForestClassifier
from gputree.backends.cuda import binning, opening
from gputree.backends.cuda.device import Device
from gputree.backends.cuda.workspace import ALIGNMENT, Allocation
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.model.tree import arrays_of
from tests.emulator import EmulatedDevice, emulated_gpu, to_device

N_TIMED_REPEATS = 9
MEMORY_BYTES = 80 << 30  # so that no budget depends on what is in use
ROUNDS: dict[str, dict[str, Any]] = {
    "Depth 6": {},
    "Depth 6, early stopping": {"early_stopping": True},
    "Depth 6, early stopping by AUC": {"early_stopping": True, "scoring": "roc_auc"},
    "31 leaves, no depth limit": {"max_leaf_nodes": 31},
    "255 leaves, no depth limit": {"max_leaf_nodes": 255},
}


class Traffic(NamedTuple):
    n_nodes: int
    waits: int
    reads: int  # of any size, like the uploads
    uploads: int
    launches: int  # kernels and memsets
    calls: int  # of Python functions and built-ins
    bytes_up: int
    other_bytes_down: int  # besides the model's arrays and the cut points
    other_host_bytes: int  # the peak of the host's memory, besides the model's arrays
    allocations: int
    host_seconds: float  # without CuPy's and CUDA's own calls


class RoundTraffic(NamedTuple):
    reads: float
    uploads: float
    bytes_up: float
    launches: float
    calls: float  # that queue those launches


class _Playback(EmulatedDevice):
    """Does no work, and answers each download as a recording says."""

    pointer_type = Device.pointer_type
    pointer = Device.pointer

    def __init__(self, job: Any, downloads: Iterator[Array]) -> None:
        super().__init__(job, MEMORY_BYTES, separate_parts=False)
        self._downloads = downloads

    def _do_nothing(self, *arguments: Any) -> None:
        pass

    launch = _set_bytes = _copy_up = _copy_within = _synchronize = _do_nothing

    def _copy_down(self, destination: Array, address: int) -> None:
        destination[...] = next(self._downloads)

    def _allocate(self, n_bytes: int) -> Allocation:
        self.n_allocations += 1
        return Allocation(ALIGNMENT, None)

    def _unallocated_bytes(self) -> int:
        return self.memory_bytes


def traffic_of(model: Any, X: Any, y: Any, sample_weight: Any = None) -> Traffic:
    given = [None if own is None else to_device(own) for own in (X, y, sample_weight)]
    model.set_params(backend="cuda")
    downloads, playbacks, copy_down = [], [], EmulatedDevice._copy_down

    def recorded(device: EmulatedDevice, destination: Array, address: int) -> None:
        copy_down(device, destination, address)
        downloads.append(destination.copy())

    def open_playback(near: Any, job: Any) -> _Playback:
        playbacks.append(_Playback(job, iter(downloads)))
        return playbacks[-1]

    with (
        emulated_gpu(memory_bytes=MEMORY_BYTES) as devices,
        mock.patch.object(EmulatedDevice, "_copy_down", recorded),
        mock.patch.object(binning, "Bins", side_effect=Bins) as made_bins,
    ):
        model.fit(*given)
    with mock.patch.object(opening, "open_device", open_playback):
        times = []
        for _ in range(N_TIMED_REPEATS):
            start = time.perf_counter()
            model.fit(*given)
            times.append(time.perf_counter() - start)
        tracemalloc.start()
        model.fit(*given)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        profile = cProfile.Profile()
        profile.runcall(model.fit, *given)

    arrays = arrays_of(model.tree_) if hasattr(model, "tree_") else model._model.ensemble.arrays
    if hasattr(model, "tree_") and model._model.class_rows is not None:
        arrays["class_rows"] = model._model.class_rows
    model_bytes = sum(array.nbytes for name, array in arrays.items() if name != "baseline")
    cut_bytes = sum(array.nbytes for array in made_bins.call_args.args)
    return Traffic(
        n_nodes=len(arrays["feature"]),
        waits=sum(device.n_waits for device in devices),
        reads=sum(device.n_reads for device in devices),
        uploads=sum(device.n_uploads for device in devices),
        launches=sum(device.launches.total() for device in devices),
        calls=sum(entry.callcount for entry in profile.getstats()),
        bytes_up=sum(device.bytes_up for device in devices),
        other_bytes_down=sum(device.bytes_down for device in devices) - model_bytes - cut_bytes,
        other_host_bytes=peak_bytes - model_bytes,
        allocations=playbacks[-1].n_allocations,
        host_seconds=statistics.median(times),
    )


def traffic_of_a_round(model: Any, X: Any, y: Any, n_rounds: tuple[int, int], **given: Any) -> RoundTraffic:
    """The difference between a longer and a shorter fit, over the rounds that the device has grown more."""
    counts = []
    for count in n_rounds:
        with emulated_gpu(memory_bytes=MEMORY_BYTES) as devices:
            model.set_params(backend="cuda", n_estimators=count).fit(X, y, **given)
        [device] = devices
        traffic = device.n_reads, device.n_uploads, device.bytes_up, device.launches.total(), device.n_calls
        counts.append([device.launches["set_scale"], *traffic])
    more_rounds, *more_traffic = np.diff(counts, axis=0)[0].tolist()
    return RoundTraffic(*(more / more_rounds for more in more_traffic))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[10_000, 40_000], help="the two table sizes")
    parser.add_argument("--trees", type=int, nargs=2, default=[2, 8], help="the forest's two sizes")
    parser.add_argument("--rounds", type=int, nargs=2, default=[4, 36], help="boosting's two lengths")
    parser.add_argument("--round-rows", type=int, default=10_000, help="of the table for single rounds")
    options, tall, boost = parser.parse_args(), WORKLOADS["tall"], WORKLOADS["boost"]
    fits: list[tuple[str, Any, int]] = [
        (f"Tree of depth {tall.max_depth}", DecisionTreeClassifier(max_depth=tall.max_depth), n_rows)
        for n_rows in options.rows
    ]
    for counts, words, estimator, depth in (
        (options.trees, "Forest of {} trees", RandomForestClassifier, tall.max_depth),
        (options.rounds, "Boosting, {} rounds", GradientBoostingClassifier, boost.max_depth),
    ):
        for count, n_rows in (
            (counts[0], options.rows[0]),
            (counts[0], options.rows[1]),
            (counts[1], options.rows[0]),
        ):
            fits.append(
                (words.format(count), estimator(n_estimators=count, max_depth=depth, random_state=0), n_rows)
            )

    print(
        "| Fit | Rows | Nodes | Waits | Reads | Uploads | Launches | Interpreter calls | Bytes up "
        "| Other bytes down | Other host bytes | Allocations | Host ms |\n|---" + "|--:" * 12 + "|"
    )
    for label, model, n_rows in fits:
        *counts, host_seconds = traffic_of(model, *tall.make(n_rows))
        cells = " | ".join(f"{count:,}" for count in (n_rows, *counts))
        print(f"| {label} | {cells} | {1e3 * host_seconds:.1f} |", flush=True)

    print("\n| A round of | Reads | Uploads | Bytes up | Launches | Calls to CUDA |\n|---" + "|--:" * 5 + "|")
    X, y = tall.make(options.round_rows)
    for label, parameters in ROUNDS.items():
        model = GradientBoostingClassifier(random_state=0, **parameters)
        cells = " | ".join(f"{count:.3g}" for count in traffic_of_a_round(model, X, y, options.rounds))
        print(f"| {label} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
