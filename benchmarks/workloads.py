"""The jobs that are timed, and the lead over the fastest peer that each should have."""

import pickle
from collections import ChainMap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import tables
from gputree.core.types import Array
from gputree.data.generated import two_classes

FIT, ONE_ROW, MANY_ROWS, ONE_DICT, SHAP, INTERACTIONS = TASKS = (
    "Fit",
    "Predict one row",
    "Predict many rows",
    "Predict one dict",
    "SHAP values",
    "SHAP interaction values",
)


class Workload(NamedTuple):
    """`make` takes the number of rows wanted, training rows first."""

    make: Callable[[int], tuple[Any, Array]]
    train_rows: int
    test_rows: int
    n_classes: int  # 0 for regression
    max_depth: int | None = 6
    model: str = "boosting"  # or "tree" or "forest"
    n_trees: int = 100
    max_leaves: int | None = None
    subsample: float = 1.0
    is_absolute: bool = False  # the loss is the absolute error
    watches_auc: bool = False  # of the test rows, after each round
    watches_loss: bool = False  # as early stopping does, though every round is grown
    is_automatic: bool = False  # every setting of a booster is the library's default
    tasks: tuple[str, ...] = (FIT,)
    predicted_rows: int = 1_000_000  # the test rows, repeated
    target: float | None = None  # for the first task
    target_bytes: float | None = None  # the memory that the fit may add
    peers: tuple[str, ...] = ("bonsai", "LightGBM", "CatBoost")  # those that might be the fastest at a task

    @property
    def is_watched(self) -> bool:
        return self.watches_auc or self.watches_loss


_ALL = FIT, ONE_ROW, MANY_ROWS
_tree = partial(Workload, model="tree", n_trees=1, tasks=_ALL)
_forest = partial(Workload, model="forest", max_depth=None, peers=("oneDAL",))
_interactions = partial(Workload, tasks=(INTERACTIONS,), target=2, peers=("XGBoost",))
_scattered = partial(tables.scattered, n_features=15_000, row_entries=15)
_BIG_THREE = "LightGBM", "XGBoost", "CatBoost"

WORKLOADS = {
    "tall": _tree(two_classes, 2_000_000, 200_000, 2, 12, peers=("bonsai", "oneDAL")),
    "deep": _tree(tables.covertype, 464_809, 116_203, 7, None, peers=("oneDAL", "scikit-learn")),
    "wide": _tree(tables.ten_classes, 60_000, 10_000, 10, 12, peers=("bonsai", "oneDAL")),
    "mixed": _tree(tables.flights, 261_876, 65_470, 0, 10, peers=("bonsai", "oneDAL", "scikit-learn")),
    "forest": _forest(tables.covertype, 464_809, 116_203, 7, tasks=_ALL, predicted_rows=100_000, target=4),
    "wide forest": _forest(partial(tables.few_signals, n_features=10_000), 500, 500, 2, target=2),
    "sparse forest": _forest(
        partial(tables.tf_idf, n_words=12_000), 4000, 2000, 2, target=1, peers=("scikit-learn",)
    ),
    "boost": Workload(
        two_classes, 2_000_000, 200_000, 2, 8, tasks=_ALL, target=2.5, peers=("bonsai", "CatBoost")
    ),
    "adult": Workload(tables.adult, 39_074, 9768, 2, tasks=_ALL),
    "31 leaves": Workload(
        partial(two_classes, n_features=8), 20_000, 20_000, 2, None, n_trees=300, max_leaves=31, target=1.5
    ),
    "63 leaves": Workload(two_classes, 500_000, 100_000, 2, None, max_leaves=63, target=2),
    "AUC": Workload(two_classes, 200_000, 100_000, 2, watches_auc=True, target=2, peers=_BIG_THREE),
    "one-hot": Workload(tables.one_hot, 200_000, 20_000, 2, target=1.2, peers=_BIG_THREE),
    "text": Workload(tables.tf_idf, 10_000, 2000, 2, target=1.2, peers=("LightGBM",)),
    "7 classes": Workload(tables.covertype, 200_000, 50_000, 7, target=1.5),
    "26 classes": Workload(tables.letters, 20_000, 5000, 26, target=2, peers=_BIG_THREE),
    "500 rounds": Workload(two_classes, 1000, 10_000, 2, n_trees=500, target=2),
    "pixels": Workload(tables.pixels, 20_000, 5000, 2, target=2),
    "absolute": Workload(
        partial(tables.quantity, n_features=20), 500, 5000, 0, subsample=0.8, is_absolute=True, target=1
    ),
    "1,000 trees": Workload(
        two_classes,
        20_000,
        100_000,
        2,
        n_trees=1000,
        tasks=(MANY_ROWS,),
        predicted_rows=100_000,
        target=0.7,
        peers=("bonsai", "XGBoost", "CatBoost"),
    ),
    "dict": Workload(tables.adult, 39_074, 9768, 2, tasks=(ONE_DICT,), target=1),
    "SHAP": Workload(two_classes, 30_000, 2000, 2, tasks=(SHAP,), peers=_BIG_THREE),
    "few interactions": _interactions(partial(tables.quantity, n_features=8), 1000, 100, 0, 4),
    "many interactions": _interactions(partial(two_classes, n_features=16), 200_000, 2000, 2),
    "sparse ones": Workload(
        partial(_scattered, real=False), 200_000, 20_000, 2, target_bytes=400e6, peers=("LightGBM",)
    ),
    "sparse reals": Workload(
        partial(_scattered, real=True), 200_000, 20_000, 2, target_bytes=400e6, peers=("LightGBM",)
    ),
    "short and wide": Workload(
        partial(tables.few_signals, n_features=60_000), 100, 200, 2, target_bytes=240e6, peers=("LightGBM",)
    ),
}
# Only `gpu_report` runs these.
GPU_WORKLOADS = {
    "automatic": Workload(two_classes, 100_000, 100_000, 2, is_automatic=True),
    "1M rows": Workload(two_classes, 1_000_000, 200_000, 2),
    "1,000 rounds": Workload(partial(two_classes, n_features=50), 100_000, 20_000, 2, n_trees=1000),
    "2,000 columns": Workload(partial(two_classes, n_features=2000), 400_000, 20_000, 2, 8),
    "255 leaves": Workload(two_classes, 1_000_000, 200_000, 2, None, max_leaves=255),
    "early stopping": Workload(two_classes, 9_000_000, 1_000_000, 2, watches_loss=True),
    "stopping by AUC": Workload(two_classes, 9_000_000, 1_000_000, 2, watches_auc=True),
    "SHAP of 1M rows": Workload(two_classes, 1_000_000, 1_000_000, 2, 8, tasks=(SHAP,)),
}
EVERY_WORKLOAD = ChainMap(WORKLOADS, GPU_WORKLOADS)


def write_workload(name: str, scale: float, folder: Path) -> None:
    """Save a workload's tables for the contenders' processes."""
    workload = EVERY_WORKLOAD[name]
    n_train, n_test = int(workload.train_rows * scale), max(int(workload.test_rows * min(scale, 1)), 10)
    X, y = workload.make(n_train + n_test)
    with (folder / "workload.pickle").open("wb") as stream:
        pickle.dump([X[:n_train], y[:n_train], X[n_train:], y[n_train:]], stream, protocol=5)


def read_workload(folder: Path) -> list[Any]:
    """Training rows and targets, then test rows and targets."""
    with (folder / "workload.pickle").open("rb") as stream:
        return pickle.load(stream)
