"""A generated table, for the demo, the doctor and the benchmarks."""

import numpy as np

from gputree.core.types import Array


def two_classes(n_rows: int, n_features: int = 28, seed: int = 0) -> tuple[Array, Array]:
    """Normal float32 columns. The first eight decide the class, non-linearly and with noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + np.abs(X[:, 3]) + X[:, 4] - 0.8
    signal += 0.5 * X[:, 5] * (X[:, 6] > 0) + 0.3 * X[:, 7]
    return X, (signal + rng.standard_normal(n_rows, dtype=np.float32) > 0).astype(np.int64)
