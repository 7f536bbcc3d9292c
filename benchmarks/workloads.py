"""The tables that are timed."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gputree.core.types import Array
from gputree.data.generated import two_classes


class Workload(NamedTuple):
    """`make` takes the number of rows wanted, training rows first."""

    make: Callable[[int], tuple[Any, Array]]
    train_rows: int
    test_rows: int
    n_classes: int  # 0 for regression
    max_depth: int | None
    model: str = "tree"  # or "forest" or "boosting"
    n_trees: int = 1


def real_table(name: str) -> Any:
    import pyarrow.parquet

    if "GPUTREE_DATA" not in os.environ:
        raise FileNotFoundError(f"GPUTREE_DATA does not name a folder with {name}.parquet")
    return pyarrow.parquet.read_table(Path(os.environ["GPUTREE_DATA"]) / f"{name}.parquet")


def flights(n_rows: int) -> tuple[Any, Array]:
    """A pandas frame with text columns, without the two columns that give the delay away."""
    frame = real_table("flights").to_pandas().dropna(subset="arr_delay")
    frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))[:n_rows]].reset_index(drop=True)
    return frame.drop(columns=["arr_delay", "arr_time", "air_time"]), frame["arr_delay"].to_numpy(np.float64)


def covertype(n_rows: int) -> tuple[Array, Array]:
    table = real_table("covertype")
    order = np.random.default_rng(0).permutation(len(table))[:n_rows]
    X = np.column_stack([column.to_numpy() for column in table.drop_columns("Cover_Type").columns])
    return X[order].astype(np.float32), table["Cover_Type"].to_numpy()[order].astype(np.int64) - 1


def adult(n_rows: int) -> tuple[Any, Array]:
    """A pandas frame with text columns."""
    frame = real_table("adult").to_pandas()
    frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))[:n_rows]].reset_index(drop=True)
    return frame.drop(columns="income"), (frame["income"] == ">50K").to_numpy(np.int64)


def diamonds(n_rows: int) -> tuple[Any, Array]:
    frame = real_table("diamonds").to_pandas()
    frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))[:n_rows]].reset_index(drop=True)
    return frame.drop(columns="price"), frame["price"].to_numpy(np.float64)


def claims(n_rows: int) -> tuple[Any, Array]:
    """Motor policies with an exposure in years. Each has a Poisson number of claims of gamma sizes."""
    import pandas as pd

    rng = np.random.default_rng(0)
    age, power, region = rng.integers(18, 85, n_rows), rng.gamma(9, 10, n_rows), rng.integers(0, 12, n_rows)
    exposure, density = rng.uniform(0.05, 1, n_rows), rng.lognormal(5, 1.5, n_rows)
    rate = 0.05 * (1 + 3 * (age < 26) * power / 90) * density**0.15 * rng.uniform(0.6, 1.5, 12)[region]
    costs = rng.gamma(2 * rng.poisson(rate * exposure), 400 + 3 * power)
    columns = {"age": age, "power": power, "density": density, "exposure": exposure}
    return pd.DataFrame(columns | {"region": np.array(list("ABCDEFGHIJKL"))[region]}), costs


def word_counts(n_texts: int) -> tuple[Any, Array]:
    """Texts of 100 words, drawn by Zipf's law from 20,000. A tenth of the words lean to a class."""
    from scipy.sparse import csr_array

    rng, n_words = np.random.default_rng(0), 20_000
    chances = 1 / np.arange(1, n_words + 1)
    words = rng.permutation(n_words)[rng.choice(n_words, (n_texts, 100), p=chances / chances.sum())]
    leanings = (rng.normal(size=n_words) * (rng.random(n_words) < 0.1))[words].sum(axis=1)
    places = np.repeat(np.arange(n_texts, dtype=np.int32), 100), words.ravel().astype(np.int32)
    counts = csr_array((np.ones(words.size), places), shape=(n_texts, n_words))
    return counts, (leanings + rng.normal(size=n_texts) > np.median(leanings)).astype(np.int64)


def ten_classes(n_rows: int) -> tuple[Array, Array]:
    """800 columns, of which 20 spread among the noise decide the class."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 800), dtype=np.float32)
    scores = X[:, :400:40] + 0.5 * X[:, 400::40] + 0.3 * rng.standard_normal((n_rows, 10))
    return X, scores.argmax(axis=1)


WORKLOADS = {
    "tall": Workload(two_classes, 2_000_000, 200_000, n_classes=2, max_depth=12),
    "deep": Workload(covertype, 464_809, 116_203, n_classes=7, max_depth=None),
    "wide": Workload(ten_classes, 60_000, 10_000, n_classes=10, max_depth=12),
    "mixed": Workload(flights, 261_876, 65_470, n_classes=0, max_depth=10),
}
WORKLOADS |= {
    "forest": WORKLOADS["deep"]._replace(model="forest", n_trees=100),
    "boost": WORKLOADS["tall"]._replace(max_depth=8, model="boosting", n_trees=100),
}
_SMALL_BOOSTING = WORKLOADS["boost"]._replace(max_depth=6)
WORKLOADS |= {
    "short": _SMALL_BOOSTING._replace(train_rows=30_000, test_rows=20_000),
    "adult": _SMALL_BOOSTING._replace(make=adult, train_rows=39_074, test_rows=9_768),
}


def write_workload(name: str, scale: float, folder: Path) -> int:
    """Save a workload's tables for the contenders' processes, and return the training table's bytes."""
    workload = WORKLOADS[name]
    n_train, n_test = int(workload.train_rows * scale), max(int(workload.test_rows * min(scale, 1)), 10)
    X, y = workload.make(n_train + n_test)
    with (folder / "workload.pickle").open("wb") as stream:
        pickle.dump([X[:n_train], y[:n_train], X[n_train:], y[n_train:]], stream, protocol=5)
    return X[:n_train].nbytes if isinstance(X, np.ndarray) else X[:n_train].memory_usage(deep=True).sum()


def read_workload(folder: Path) -> list[Any]:
    """Training rows and targets, then test rows and targets."""
    with (folder / "workload.pickle").open("rb") as stream:
        return pickle.load(stream)
