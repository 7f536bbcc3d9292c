"""Time a CUDA fit with each tunable size halved and doubled: `python -m benchmarks.sweep WORKLOAD`."""

import argparse
import tempfile
from contextlib import nullcontext
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from unittest import mock

from benchmarks.contenders import CONTENDERS
from benchmarks.scaling import medians
from benchmarks.workloads import EVERY_WORKLOAD, read_workload, write_workload
from gputree.backends.cuda import tuning
from gputree.core.threads import thread_count

SWEPT_TREES = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=EVERY_WORKLOAD)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--emulate", action="store_true")
    options, usual = parser.parse_args(), tuning.TUNING
    with tempfile.TemporaryDirectory() as folder:
        write_workload(options.workload, options.scale, Path(folder))
        X, y, *_ = read_workload(Path(folder))
    workload, fingerprints = EVERY_WORKLOAD[options.workload], set()
    workload = workload._replace(n_trees=min(workload.n_trees, SWEPT_TREES))
    model = CONTENDERS["gputree"].make(workload, thread_count(None), "cuda")

    def milliseconds(**changed: int) -> float:
        with mock.patch.object(tuning, "TUNING", replace(usual, **changed)):
            [seconds] = medians(options.repeats, lambda: model.fit(X, y))
        fingerprints.add(model.fingerprint())
        return 1e3 * seconds

    with import_module("tests.emulator").emulated_gpu() if options.emulate else nullcontext():
        print(
            f"As shipped: {milliseconds():.1f} ms.\n\n"
            "| Size | Value | Halved, ms | Doubled, ms |\n|---|--:|--:|--:|"
        )
        for field in fields(usual):
            if isinstance(value := getattr(usual, field.name), int):
                halved, doubled = (milliseconds(**{field.name: own}) for own in (value // 2, 2 * value))
                print(f"| `{field.name}` | {value:,} | {halved:.1f} | {doubled:.1f} |", flush=True)
    if len(fingerprints) > 1:
        raise SystemExit("A size has changed the model.")
    print("\nEvery size gave the same model.")


if __name__ == "__main__":
    main()
