"""`gputree doctor` and `demo`, which try the back ends out."""

import json
import platform
import sys
import time
from contextlib import closing
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer

import gputree
from gputree.backends.cuda import opening
from gputree.backends.cuda.device import Device
from gputree.backends.cuda.sorting import sorted_keys
from gputree.backends.selection import BACKEND_NAMES
from gputree.cli.commands import Demo, Doctor
from gputree.core.threads import thread_count
from gputree.core.types import KEY, Array
from gputree.data.generated import two_classes


def run_doctor(flags: Doctor) -> None:
    reference = _small_fits("numpy")
    findings = {name: _examine(name, reference) for name in BACKEND_NAMES}
    versions = {"gputree": gputree.__version__, "python": platform.python_version(), "numpy": np.__version__}
    if flags.as_json:
        print(json.dumps({"versions": versions, "backends": findings}, indent=2))
    else:
        print(", ".join(f"{name} {version}" for name, version in versions.items()))
        for name, finding in findings.items():
            print(f"{name:<6} {finding['status']}: {finding['detail']}")
    sys.exit(int(any(finding["status"] == "broken" for finding in findings.values())))


def _examine(backend: str, reference: list[Any]) -> dict[str, str]:
    if backend == "cuda" and (reason := opening.why_unusable()):
        return {"status": "unavailable", "detail": reason}
    try:
        agrees = _small_fits(backend) == reference
        detail = _detail(backend)
    except Exception as error:  # whatever went wrong is the finding
        return {"status": "broken", "detail": f"{type(error).__name__}: {error}"}
    if not agrees:
        return {"status": "broken", "detail": "its models or predictions differ from NumPy's."}
    return {"status": "works", "detail": detail}


def _detail(backend: str) -> str:
    if backend == "numpy":
        return "the reference; its fits repeat."
    agreement = "same models and predictions as NumPy"
    if backend == "cpu":
        return f"{thread_count(None)} threads; {agreement}."
    with closing(opening.open_device()) as gpu:
        if reason := _why_no_graph(gpu):
            return f"{gpu.name}; {agreement}; boosting is slower, since graph capture fails ({reason})."
        return f"{gpu.name}; {agreement}; graph capture works."


def _why_no_graph(gpu: Device) -> str | None:
    """The small fits have replayed their rounds, but do not tell whether as graphs."""
    keys = gpu.zeros((1, 8), KEY)
    sorted_keys(gpu, keys)  # loads the kernel, as a first round does

    def work() -> None:
        gpu.fill(keys, 1)
        sorted_keys(gpu, keys)

    replay = gpu.record(work)
    assert replay is not None
    return replay.why_no_graph


def _small_fits(backend: str) -> list[Any]:
    X, y = two_classes(3000, n_features=8)
    quantity, weights = y + X[:, 0], np.abs(X[:, 7]) + 0.1
    X[::7, 4] = np.nan
    few: dict[str, Any] = {"n_estimators": 4, "max_depth": 4, "random_state": 0, "backend": backend}
    models: list[Any] = [
        gputree.DecisionTreeClassifier(criterion="entropy", max_depth=8, backend=backend).fit(X, y),
        gputree.DecisionTreeRegressor(max_depth=8, backend=backend).fit(X, quantity, weights),
        gputree.RandomForestRegressor(max_features=2, **few).fit(X, quantity),
        gputree.GradientBoostingClassifier(subsample=0.5, **few).fit(X, y),
    ]
    return [(model.fingerprint(), model.predict(X).tolist()) for model in models]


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
    model = gputree.DecisionTreeClassifier(max_depth=max_depth, backend=backend)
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
    print(gputree.export_text(model, feature_names=names, max_depth=2), flush=True)
