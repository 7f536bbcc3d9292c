"""`gputree train`."""

import json
import math
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.metrics import r2_score

import gputree
from gputree.cli.console import check_output, notice
from gputree.cli.show import size_in_words, size_of
from gputree.cli.training_table import ColumnFlags, training_table
from gputree.core.types import Array
from gputree.explain.conditions import printable
from gputree.files.options import FileOptions
from gputree.files.reading import read_file

FAMILIES = {
    "tree": "DecisionTree",
    "forest": "RandomForest",
    "extra": "ExtraTrees",
    "boosting": "GradientBoosting",
}


def run_train(
    data: Path,
    reading: FileOptions,
    columns: ColumnFlags,
    output: Path | None,
    family: str,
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
    file = read_file(data, reading)
    constrained = dict(zip(file.find(list(directions)), directions.values(), strict=True))
    columns = columns._replace(use=[*columns.use, *constrained])
    X, y, classes, target, categories = training_table(file, columns, parameters.get("n_jobs") or None)
    task = "regression" if classes is None else "classification"
    del file  # its text is as large as the table
    if columns.categorical:
        parameters["categorical_features"] = categories
    if constrained:
        parameters["monotonic_cst"] = constrained
    if task == "regression" and "class_weight" in parameters:
        raise ValueError(f"--class-weight needs classes, but {target!r} is read as a quantity. See --task.")
    model = _estimator(family, task)(**parameters, verbose=sys.stderr.isatty())

    held_out = _held_out_rows(len(y), holdout, parameters["random_state"])
    X_train, y_train = (X.filter(~held_out), y[~held_out]) if holdout else (X, y)
    start = time.perf_counter()
    model.fit(X_train, y_train)
    seconds = time.perf_counter() - start
    if not holdout and not parameters.get("oob_score"):
        notice("A score on the training rows flatters the model. --holdout 0.2 gives one on unseen rows.")

    handle_unknown, model.handle_unknown = (
        model.handle_unknown,
        "missing",
    )  # held-out rows may hold new values
    trivial = np.bincount(y_train).argmax() if task == "classification" else np.mean(y_train)
    train_score, train_baseline = _scores(model, X_train, y_train, trivial)
    holdout_score, holdout_baseline = _scores(model, X.filter(held_out), y[held_out], trivial)
    learned = model.set_params(handle_unknown=handle_unknown)._fitted()
    labels = None if classes is None else classes[learned.classes]
    model._adopt(
        learned._replace(
            schema=replace(learned.schema, target=target, na_values=tuple(reading.na_value)), classes=labels
        )
    )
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
        "columns": {
            name: own.kind for name, own in zip(X.column_names, learned.schema.features, strict=True)
        },
        **size_of(model),
        "seconds": seconds,
        "metric": "accuracy" if task == "classification" else "r2",
        "train_score": train_score,
        "train_baseline": train_baseline,
        "holdout_score": holdout_score,
        "holdout_baseline": holdout_baseline,
        "oob_score": _finite(getattr(model, "oob_score_", math.nan)),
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


def _held_out_rows(n_rows: int, share: float, seed: int) -> Array:
    n_train = n_rows - math.ceil(round(share * n_rows, 6))
    if not n_train:
        raise ValueError(f"--holdout {share} leaves none of the {n_rows:,} rows to train on.")
    held_out = np.zeros(n_rows, bool)
    held_out[np.random.default_rng(seed).permutation(n_rows)[n_train:]] = True
    return held_out


def _scores(model: Any, X: pa.Table, y: Array, trivial: Any) -> list[float | None]:
    """The model's score, and that of always predicting `trivial`."""
    has_classes = hasattr(model, "classes_")
    if len(y) < 2 - has_classes:
        return [None, None]
    if has_classes:
        return [float(np.mean(y == predicted)) for predicted in (model.predict(X), trivial)]
    return [_finite(r2_score(y, predicted)) for predicted in (model.predict(X), np.full(len(y), trivial))]


def _finite(score: float) -> float | None:
    return float(score) if math.isfinite(score) else None


def _in_words(summary: dict[str, Any]) -> str:
    metric, trivial = ("accuracy", "commonest class") if summary["metric"] == "accuracy" else ("R2", "mean")
    lines = [
        f"Task: {summary['task']} of {printable(summary['target'])} from {summary['features']:,} features",
        f"Trained on {summary['train_rows']:,} rows in {summary['seconds']:.2f} s ({summary['backend']})",
        size_in_words(summary),
    ]
    if summary["model"]:
        lines.append(f"Saved to {summary['model']}")
    for part, name in (("train", "Training"), ("oob", "Out-of-bag"), ("holdout", "Held-out")):
        rows = "train" if part == "oob" else part
        if None not in (score := summary[f"{part}_score"], baseline := summary[f"{rows}_baseline"]):
            scored = f"{name} {metric}: {score:.4f} on {summary[f'{rows}_rows']:,} rows"
            lines.append(f"{scored} (always the {trivial}: {baseline:z.4f})")
    return "\n".join(lines)
