"""`gputree train`."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

import gputree
from gputree.cli.console import check_output, notice, size_in_words, size_of
from gputree.cli.training_table import ColumnFlags, TrainingTable, training_table
from gputree.core.progress import progress_bar
from gputree.core.threads import thread_count
from gputree.core.types import Array
from gputree.data.parts import Partitions, map_all
from gputree.explain.conditions import printable
from gputree.files.folders import find_files
from gputree.files.options import FileOptions
from gputree.files.scan import parts_of

CONNECT_SECONDS = 20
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
    holdout: float,
    scheduler: str | None,
    flags: dict[str, Any],
    as_json: bool,
) -> None:
    if not 0 <= holdout < 1:
        raise ValueError(
            f"--holdout is a share of the rows, at least 0 and under 1, such as 0.2; got {holdout}."
        )
    paths, parameters = find_files(data), _parameters(family, flags)
    check_output(output, *paths)
    with _cluster(scheduler, paths) as spread:
        parts = parts_of([path.absolute() for path in paths] if spread else paths, reading)
        table = training_table(parts, columns, thread_count(parameters.get("n_jobs") or None), spread)
        if columns.categorical:
            parameters["categorical_features"] = table.categories
        summary = _train(table, reading, output, family, holdout, parameters)
    print(json.dumps(summary, indent=2) if as_json else _in_words(summary))


@contextmanager
def _cluster(scheduler: str | None, paths: list[Path]) -> Iterator[Callable[[list[Any]], Partitions] | None]:
    """A way to load parts on the scheduler's workers, if there is one."""
    if scheduler is None:
        yield None
        return
    if not paths[0].is_file():
        raise ValueError("--scheduler needs files that the workers can open, and not a stream.")
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("--scheduler needs Dask. Add gputree's extra 'dask'.") from error
    from gputree.backends.cluster.partitions import ClusterPartitions

    with Client(scheduler, timeout=CONNECT_SECONDS) as client:
        yield partial(ClusterPartitions.loaded, client)


def _train(
    table: TrainingTable,
    reading: FileOptions,
    output: Path | None,
    family: str,
    holdout: float,
    parameters: dict[str, Any],
) -> dict[str, Any]:
    X, y, classes, target, _, constrained = table
    task = "regression" if classes is None else "classification"
    if constrained:
        parameters["monotonic_cst"] = constrained
    if task == "regression" and "class_weight" in parameters:
        raise ValueError(f"--class-weight needs classes, but {target!r} is read as a quantity. See --task.")
    model = _estimator(family, task)(**parameters, verbose=sys.stderr.isatty())

    held_out = _held_out_rows(len(y), holdout, parameters["random_state"])
    X_train, y_train = X, y
    if holdout:
        X_train, y_train = (
            X._replace(rows=np.flatnonzero(~held_out) if X.rows is None else X.rows[~held_out]),
            y[~held_out],
        )
    start = time.perf_counter()
    model.fit(X_train, y_train)
    seconds = time.perf_counter() - start
    if not holdout and not parameters.get("oob_score"):
        notice("A score on the training rows flatters the model. --holdout 0.2 gives one on unseen rows.")

    # Held-out rows may hold new values.
    handle_unknown, model.handle_unknown = model.handle_unknown, "missing"
    with progress_bar(model.verbose, transient=True) as X.partitions.report:
        predicted = np.concatenate(map_all(X.partitions, model.predict, X.names))
    predicted = predicted if X.rows is None else predicted[X.rows]
    trivial = np.bincount(y_train).argmax() if task == "classification" else np.mean(y_train)
    train_score, train_baseline = _scores(predicted[~held_out], y_train, trivial, classes is not None)
    holdout_score, holdout_baseline = _scores(predicted[held_out], y[held_out], trivial, classes is not None)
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
    return {
        "task": task,
        "target": target,
        "backend": model.backend_,
        "train_rows": len(y_train),
        "holdout_rows": len(y) - len(y_train),
        "features": model.n_features_in_,
        "columns": {
            name: own.kind
            for name, own in zip(learned.schema.display_names, learned.schema.features, strict=True)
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
    if share:
        held_out[np.random.default_rng(seed).permutation(n_rows)[n_train:]] = True
    return held_out


def _scores(predicted: Array, y: Array, trivial: Any, has_classes: bool) -> list[float | None]:
    """The model's score, and that of always predicting `trivial`."""
    if len(y) < 2 - has_classes:
        return [None, None]
    if has_classes:
        return [float(np.mean(y == own)) for own in (predicted, trivial)]
    return [_finite(r2_score(y, own)) for own in (predicted, np.full(len(y), trivial))]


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
