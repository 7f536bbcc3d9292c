"""The CPU's kernels compile on this Python and Numba, and give NumPy's tree."""

import numpy as np

import gputree

X = np.random.default_rng(0).normal(size=(2000, 3))
on_cpu, on_numpy = (
    gputree.DecisionTreeRegressor(max_depth=6, backend=name).fit(X, X.sum(axis=1)).fingerprint()
    for name in ("cpu", "numpy")
)
assert on_cpu == on_numpy
