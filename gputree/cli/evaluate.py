"""`gputree evaluate`."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn import metrics

from gputree import load
from gputree.cli.console import notice
from gputree.cli.model_table import read_for
from gputree.core.types import Array
from gputree.data.inputs import listing
from gputree.data.labels import as_vector
from gputree.data.schema import NUMBER, Feature, Kind
from gputree.explain.outline import short
from gputree.files.folders import find_files
from gputree.files.options import FileOptions
from gputree.files.targets import joined_targets, plain_target

LEAST_PROBABILITY = 1e-15
MAX_CLASSES_SHOWN = 30
NAMES = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "ks": "KS",
    "log_loss": "Log loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
}


def run_evaluate(
    model_path: Path, data: Path, reading: FileOptions, target: str | None, as_json: bool
) -> None:
    model = load(model_path)
    classes, target = getattr(model, "classes_", None), target or model._fitted().schema.target
    if target is None:
        raise ValueError(f"{model_path} does not know the name of its target. Pass --target COLUMN.")
    has_text = classes is not None and classes.dtype.kind in "OU"
    feature, chunks, predictions = (
        Feature(Kind.CATEGORY, model.classes_.astype(object)) if has_text else NUMBER,
        [],
        [],
    )
    for file, X in read_for(model, find_files(data), reading, [target]):
        [target] = file.find([target])
        chunks.append(plain_target(pa.table({"y": file.read_as(target, feature)}), "y"))
        predictions.append(model.predict(X) if classes is None else model.predict_proba(X))
    labels, rows = joined_targets(chunks, target, notice)
    given = as_vector(labels, f"Column {target!r}", len(labels))
    y, predicted = (
        model._known_target(given, classes),
        np.concatenate(predictions)[slice(None) if rows is None else rows],
    )
    if classes is None:
        scores = _regression_scores(y, predicted)
    else:
        if len(unseen := np.unique(given[y < 0])):
            notice(f"Column {target!r} holds {listing(unseen.tolist())}, which the model never predicts.")
            y = np.where(y < 0, len(classes) + np.searchsorted(unseen, given), y)
        probabilities = np.pad(predicted, [(0, 0), (0, len(unseen))])
        scores = {
            "classes": [*classes.tolist(), *unseen.tolist()],
            **_class_scores(y, probabilities, len(classes)),
        }
    summary = {"target": target, "rows": len(y)} | {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in scores.items()
    }
    print(json.dumps(summary, indent=2, default=str) if as_json else _in_words(summary))


def _regression_scores(y: Array, predicted: Array) -> dict[str, Any]:
    return {
        "rmse": metrics.root_mean_squared_error(y, predicted),
        "mae": metrics.mean_absolute_error(y, predicted),
        "r2": metrics.r2_score(y, predicted) if np.ptp(y) else None,
    }


def _class_scores(y: Array, probabilities: Array, n_known: int) -> dict[str, Any]:
    """With more than two classes, AUC and KS are means over each class against the rest."""
    n_classes, predicted = probabilities.shape[1], probabilities.argmax(axis=1)
    present = [label for label in np.unique(y) if label < n_known and not (y == label).all()]
    curves = [metrics.roc_curve(y == label, probabilities[:, label])[:2] for label in present]
    confusion = np.bincount(y * n_classes + predicted, minlength=n_classes**2).reshape(n_classes, -1)
    return {
        "accuracy": float(np.mean(y == predicted)),
        "baseline_accuracy": float(np.bincount(y).max() / len(y)),
        "auc": float(np.mean([metrics.auc(*curve) for curve in curves])) if curves else None,
        "ks": float(np.mean([np.abs(true - false).max() for false, true in curves])) if curves else None,
        "log_loss": float(0.0 - np.log(probabilities[np.arange(len(y)), y].clip(LEAST_PROBABILITY)).mean()),
        "confusion_matrix": confusion.tolist(),
    }


def _in_words(summary: dict[str, Any]) -> str:
    lines = [f"Rows      {summary['rows']:,}"]
    for key, name in NAMES.items():
        if key in summary:
            digits = ".6g" if key in ("rmse", "mae") else ".4f"
            lines.append(f"{name:<9} {'undefined' if summary[key] is None else format(summary[key], digits)}")
        if key == "accuracy" and key in summary:
            lines[-1] += f" (always the commonest class: {summary['baseline_accuracy']:.4f})"
    if len(labels := list(map(short, summary.get("classes", [])))) > MAX_CLASSES_SHOWN:
        lines.append("The confusion matrix is too wide to print; --json has it.")
    elif labels:
        rows = [["true \\ predicted", *labels]]
        rows += [
            [label, *map("{:,}".format, counts)]
            for label, counts in zip(labels, summary["confusion_matrix"], strict=True)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", *("  ".join(map(str.rjust, row, widths)) for row in rows)]
    return "\n".join(lines)
