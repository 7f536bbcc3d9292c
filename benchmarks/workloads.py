"""The tables that are timed."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gputree.core.types import Array
from gputree.data.generated import two_classes


class Workload(NamedTuple):
    """`make` takes the number of rows wanted, training rows first."""

    make: Callable[[int], tuple[Array, Array]]
    train_rows: int
    test_rows: int
    n_classes: int
    max_depth: int | None
    target_ratio: float  # how many times faster than the fastest peer gputree aims to be on a CPU


def covertype(n_rows: int) -> tuple[Array, Array]:
    import pyarrow.parquet

    if "GPUTREE_DATA" not in os.environ:
        raise FileNotFoundError("GPUTREE_DATA does not name a folder with covertype.parquet")
    table = pyarrow.parquet.read_table(Path(os.environ["GPUTREE_DATA"]) / "covertype.parquet")
    order = np.random.default_rng(0).permutation(len(table))[:n_rows]
    X = np.column_stack([column.to_numpy() for column in table.drop_columns("Cover_Type").columns])
    return X[order].astype(np.float32), table["Cover_Type"].to_numpy()[order].astype(np.int64) - 1


def ten_classes(n_rows: int) -> tuple[Array, Array]:
    """800 columns, of which 20 spread among the noise decide the class."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 800), dtype=np.float32)
    scores = X[:, :400:40] + 0.5 * X[:, 400::40] + 0.3 * rng.standard_normal((n_rows, 10))
    return X, scores.argmax(axis=1)


WORKLOADS = {
    "tall": Workload(two_classes, 2_000_000, 200_000, n_classes=2, max_depth=12, target_ratio=4),
    "deep": Workload(covertype, 464_809, 116_203, n_classes=7, max_depth=None, target_ratio=3),
    "wide": Workload(ten_classes, 60_000, 10_000, n_classes=10, max_depth=12, target_ratio=3),
}
PARTS = ("X_train", "y_train", "X_test", "y_test")


def write_workload(name: str, scale: float, folder: Path) -> None:
    """Save a workload's arrays, so that each contender's process loads them and allocates nothing else."""
    workload = WORKLOADS[name]
    n_train, n_test = int(workload.train_rows * scale), max(int(workload.test_rows * min(scale, 1)), 10)
    X, y = workload.make(n_train + n_test)
    for part, array in zip(PARTS, (X[:n_train], y[:n_train], X[n_train:], y[n_train:]), strict=True):
        np.save(folder / f"{part}.npy", array)


def read_workload(folder: Path) -> list[Array]:
    return [np.load(folder / f"{part}.npy") for part in PARTS]
