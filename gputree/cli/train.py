"""`gputree train`."""

import json
import math
import sys
import time
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import gputree
from gputree.cli.console import check_output, notice
from gputree.cli.show import size_in_words, size_of
from gputree.core.types import Array
from gputree.data.files import FileTable, read_file
from gputree.data.inputs import learn_table, listing
from gputree.data.labels import as_vector
from gputree.data.schema import Kind
from gputree.explain.conditions import printable

# With `--task auto`, a target of more distinct whole numbers is a quantity.
MAX_WHOLE_NUMBER_CLASSES = 20
MAX_LEVELS_COMPARED = 10_000
FAMILIES = {
    "tree": "DecisionTree",
    "forest": "RandomForest",
    "extra": "ExtraTrees",
    "boosting": "GradientBoosting",
}


def run_train(
    data: Path,
    target: str,
    output: Path | None,
    family: str,
    task: str,
    drop: list[str],
    categorical: list[str],
    directions: dict[str, int],
    holdout: float,
    flags: dict[str, Any],
    as_json: bool,
) -> None:
    if not 0 <= holdout < 1:
        raise ValueError(
            f"--holdout is a share of the rows, at least 0 and under 1, such as 0.2; got {holdout}."
        )
    check_output(output, data)
    parameters = _parameters(family, flags)
    file = read_file(data)
    [target] = file.find([target])
    X, categories = _features(file, {target, *file.find(drop)}, file.find(categorical))
    X, y = _rows_with_target(X, file, target, task)
    if categorical:
        parameters["categorical_features"] = categories
    if directions:
        parameters["monotonic_cst"] = dict(zip(file.find(list(directions)), directions.values(), strict=True))
    if task == "auto":
        task = _task_for(y)
    if task == "regression" and "class_weight" in parameters:
        raise ValueError(f"--class-weight needs classes, but {target!r} is read as a quantity. See --task.")
    model = _estimator(family, task)(**parameters, verbose=sys.stderr.isatty())

    held_out = _held_out_rows(len(y), holdout, parameters["random_state"])
    X_train, y_train = (X.filter(~held_out), y[~held_out]) if holdout else (X, y)
    start = time.perf_counter()
    model.fit(X_train, y_train)
    seconds = time.perf_counter() - start
    if task == "classification":
        _warn_of_lookalikes(target, model.classes_)
    if output:
        model.save(output)
    else:
        notice("The model is not saved. Pass -o MODEL to keep it.")
    summary = {
        "task": task,
        "target": target,
        "backend": model.backend_,
        "train_rows": len(y_train),
        "holdout_rows": len(y) - len(y_train),
        "features": model.n_features_in_,
        **size_of(model),
        "seconds": seconds,
        "metric": "accuracy" if task == "classification" else "r2",
        "train_score": _score(model, X_train, y_train),
        "holdout_score": _score(model.set_params(handle_unknown="missing"), X.filter(held_out), y[held_out]),
        "oob_score": getattr(model, "oob_score_", None),
        "fingerprint": model.fingerprint(),
        "model": str(output) if output else None,
    }
    print(json.dumps(summary, indent=2) if as_json else _in_words(summary))


def _estimator(family: str, task: str = "classification") -> Any:
    return getattr(gputree, FAMILIES[family] + ("Classifier" if task == "classification" else "Regressor"))


def _parameters(family: str, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that are parameters. One that belongs to another kind of model is refused."""
    known = {other: _estimator(other)().get_params() for other in FAMILIES}
    for name in flags.keys() - known[family].keys():
        if takers := [other for other in FAMILIES if name in known[other]]:
            raise ValueError(f"--{name.replace('_', '-')} needs --model {' or '.join(takers)}, not {family}.")
    return {name: value for name, value in flags.items() if name in known[family]}


def _features(file: FileTable, left_out: set[str], categorical: list[str]) -> tuple[pa.Table, list[str]]:
    """The features, and which of them are categories."""
    columns, categories = {}, []
    for name in (name for name in file.names if name not in left_out):
        try:
            columns[name] = (
                file.read_classes(name) if name in categorical else file.read(name, file.kind_of(name))
            )
            _, schema = learn_table(
                pa.table({name: columns[name]}), [name] if name in categorical else "from_dtype", 1
            )
        except ValueError as error:
            remedy = f"Pass --drop {name!r} to train without it, or --categorical {name!r} if it holds codes."
            raise ValueError(f"{error} {remedy}") from error
        if (levels := schema.features[0].levels) is not None:
            categories.append(name)
            _warn_of_lookalikes(name, levels[:MAX_LEVELS_COMPARED])
    if not columns:
        raise ValueError(f"{file.path} has no column left to learn from.")
    if categories:
        notice(f"Reading as categories: {listing(categories)}.")
    return pa.table(columns), categories


def _rows_with_target(X: pa.Table, file: FileTable, target: str, task: str) -> tuple[pa.Table, Array]:
    if task == "regression" or (task == "auto" and file.kind_of(target) == Kind.NUMBER):
        y = file.read(target, Kind.NUMBER)
    else:
        y = file.read_classes(target)
    has_target = pc.invert(pc.is_null(y, nan_is_null=True))
    if n_missing := len(y) - pc.sum(has_target).as_py():
        if n_missing == len(y):
            raise ValueError(f"Column {target!r} has no values.")
        notice(f"Leaving out {n_missing:,} of {len(y):,} rows, which have no {target!r}.")
        X, y = X.filter(has_target), y.filter(has_target)
    return X, as_vector(y, f"Column {target!r}", len(X))


def _task_for(y: Array) -> str:
    if y.dtype.kind not in "iuf":
        return "classification"
    values = np.unique(y)
    return (
        "classification"
        if len(values) <= MAX_WHOLE_NUMBER_CLASSES and (values == np.rint(values)).all()
        else "regression"
    )


def _warn_of_lookalikes(column: str, values: Array) -> None:
    spellings = defaultdict(list)
    for value in values.tolist():
        if isinstance(value, str):
            spellings[unicodedata.normalize("NFKC", value).casefold().strip(" .")].append(value)
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        notice(f"Warning: {listing(alike)} in column {column!r} look alike, but count as different values.")


def _held_out_rows(n_rows: int, share: float, seed: int) -> Array:
    n_train = n_rows - math.ceil(round(share * n_rows, 6))
    if not n_train:
        raise ValueError(f"--holdout {share} leaves none of the {n_rows:,} rows to train on.")
    held_out = np.zeros(n_rows, bool)
    held_out[np.random.default_rng(seed).permutation(n_rows)[n_train:]] = True
    return held_out


def _score(model: Any, X: pa.Table, y: Array) -> float | None:
    if len(y) < (1 if hasattr(model, "classes_") else 2):
        return None
    score = model.score(X, y)
    return score if math.isfinite(score) else None


def _in_words(summary: dict[str, Any]) -> str:
    metric = "accuracy" if summary["metric"] == "accuracy" else "R2"
    lines = [
        f"Task: {summary['task']} of {printable(summary['target'])} from {summary['features']:,} features",
        f"Trained on {summary['train_rows']:,} rows in {summary['seconds']:.2f} s ({summary['backend']})",
        size_in_words(summary),
    ]
    if summary["train_score"] is not None:
        lines.append(f"Training {metric}: {summary['train_score']:.4f}")
    if summary["oob_score"] is not None:
        lines.append(f"Out-of-bag {metric}: {summary['oob_score']:.4f}")
    if summary["holdout_score"] is not None:
        lines.append(f"Held-out {metric}: {summary['holdout_score']:.4f} on {summary['holdout_rows']:,} rows")
    if summary["model"]:
        lines.append(f"Saved to {summary['model']}")
    return "\n".join(lines)
