"""`gputree demo`."""

import time

import numpy as np
from sklearn.datasets import load_breast_cancer

from gputree import DecisionTreeClassifier, export_text
from gputree.cli.commands import Demo
from gputree.core.types import Array
from gputree.data.generated import two_classes


def run_demo(flags: Demo) -> None:
    backend, n_rows = flags
    cancer = load_breast_cancer()
    order = np.random.default_rng(0).permutation(len(cancer.target))
    X, y = cancer.data[order], cancer.target_names[cancer.target[order]]
    title = "Breast cancer in Wisconsin (Wolberg, Street and Mangasarian; ships with scikit-learn)"
    _show(title, X, y, len(y) * 4 // 5, list(cancer.feature_names), max_depth=3, backend=backend)

    X, y = two_classes(n_rows + n_rows // 10)
    _show("A generated table with two noisy classes", X, y, n_rows, None, max_depth=12, backend=backend)


def _show(
    title: str, X: Array, y: Array, n_train: int, names: list[str] | None, max_depth: int, backend: str
) -> None:
    model = DecisionTreeClassifier(max_depth=max_depth, backend=backend)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        model.fit(X[:n_train], y[:n_train])
        seconds.append(time.perf_counter() - start)
    print(title)
    print(f"  {n_train:,} rows x {X.shape[1]} columns, depth {max_depth}, {model.get_n_leaves():,} leaves")
    print(f"  Back end: {model.backend_}")
    print(f"  Fit: {seconds[1]:.3f} s (the first, with any loading and compiling: {seconds[0]:.3f} s)")
    print(f"  Held-out accuracy: {model.score(X[n_train:], y[n_train:]):.4f} on {len(y) - n_train:,} rows\n")
    print(export_text(model, feature_names=names, max_depth=2), flush=True)
