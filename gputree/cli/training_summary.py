"""What `gputree train` says of its model."""

import math
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from gputree.cli.console import size_in_words
from gputree.cli.training_table import TrainingTable
from gputree.core.progress import progress_bar
from gputree.core.types import Array
from gputree.explain.conditions import printable
from gputree.explain.scores import class_scores, regression_scores, scores_in_words


def training_scores(model: Any, table: TrainingTable, held_out: Array) -> dict[str, Any]:
    """The model's classes are still indices. `held_out` is a mask of the rows that have a target."""
    y, has_classes = table.y, table.classes is not None
    rows = np.arange(len(y)) if table.X.rows is None else table.X.rows
    weights = np.ones(len(y)) if table.weights is None else table.weights[rows]
    predicted, probabilities = _predictions(model, table, rows, held_out)
    y_train, of_train = y[~held_out], weights[~held_out]
    trivial = (
        np.bincount(y_train, of_train).argmax() if has_classes else np.average(y_train, weights=of_train)
    )
    summary: dict[str, Any] = {"metric": "accuracy" if has_classes else "r2"}
    for part, mask in (("train", ~held_out), ("holdout", held_out)):
        for key, own in (("score", predicted[mask]), ("baseline", np.full(mask.sum(), trivial))):
            summary[f"{part}_{key}"] = _score(y[mask], own, weights[mask], has_classes)
    summary["oob_score"] = _finite(getattr(model, "oob_score_", math.nan))
    if hasattr(model, "validation_score_"):
        summary["validation_score"] = _finite(model.validation_score_[model.n_estimators_])
        summary["validation_metric"] = (
            f"minus the {model.loss} loss" if model.scoring == "loss" else model.scoring
        )

    y, weights, summary["holdout"] = y[held_out], weights[held_out], None
    if weights.any() and table.classes is None:
        summary["holdout"] = {"rows": len(y)} | regression_scores(model, y, predicted[held_out], weights)
    elif weights.any() and table.classes is not None:
        of_all = np.zeros((len(y), len(table.classes)))  # the training rows may lack a class
        of_all[:, model.classes_] = probabilities
        scores = class_scores(y.astype(int), of_all, len(table.classes), weights)
        summary["holdout"] = {"rows": len(y), "classes": table.classes.tolist()} | scores
    return summary


def _predictions(model: Any, table: TrainingTable, rows: Array, held_out: Array) -> tuple[Array, Array]:
    """For these rows, and any probabilities for the held-out ones."""
    X, bounds = table.X, np.cumsum(table.part_rows)[:-1]
    is_held = np.zeros(sum(table.part_rows), bool)
    is_held[rows[held_out]] = True
    offsets = [None] * len(table.part_rows) if table.offsets is None else np.split(table.offsets, bounds)
    arguments = dict(enumerate(zip(np.split(is_held, bounds), offsets, strict=True)))
    # Held-out rows may hold new values.
    handle_unknown, model.handle_unknown = model.handle_unknown, "missing"
    with progress_bar(model.verbose, transient=True) as X.partitions.report:
        found = X.partitions.map(partial(_predict_part, model), arguments, X.keys)
    model.handle_unknown = handle_unknown
    predicted, probabilities = map(np.concatenate, zip(*found, strict=True))
    return predicted[rows], probabilities


def _predict_part(model: Any, frame: Any, is_held: Array, offsets: Array | None) -> tuple[Array, Array]:
    given = {} if offsets is None else {"offset": offsets}
    probabilities = np.empty((0, getattr(model, "n_classes_", 0)))
    if is_held.any() and hasattr(model, "classes_"):
        own = {name: values[is_held] for name, values in given.items()}
        probabilities = model.predict_proba(frame.filter(is_held), **own)
    return model.predict(frame, **given), probabilities


def _score(y: Array, predicted: Array, weights: Array, has_classes: bool) -> float | None:
    if np.count_nonzero(weights) < (1 if has_classes else 2):
        return None
    if has_classes:
        return float(np.average(y == predicted, weights=weights))
    return _finite(r2_score(y, predicted, sample_weight=weights))


def _finite(score: float) -> float | None:
    return float(score) if math.isfinite(score) else None


def summary_in_words(summary: dict[str, Any]) -> str:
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
            whose = "the training rows'" if part == "holdout" else "the"
            lines.append(f"{scored} (always {whose} {trivial}: {baseline:z.4f})")
    if (score := summary.get("validation_score")) is not None:
        lines.append(f"Validation score: {score:.6g} ({summary['validation_metric']}; higher is better)")
    if summary["holdout"]:
        lines += ["", "On the held-out rows:", scores_in_words(summary["holdout"])]
    return "\n".join(lines)
