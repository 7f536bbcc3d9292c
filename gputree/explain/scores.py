"""A model's scores on rows with known targets, for the commands and the report."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import entropy
from sklearn import metrics

from gputree.core.losses import Huber
from gputree.core.types import Array
from gputree.data.names import listing
from gputree.explain.outline import short

LEAST_PROBABILITY = 1e-15
MAX_CLASSES_SHOWN = 30
# Each one's name in words, and its format.
SCORES = {
    "accuracy": ("Accuracy", ".4f"),
    "auc": ("AUC", ".4f"),
    "ks": ("KS", ".4f"),
    "log_loss": ("Log loss", ".4f"),
    "rmse": ("RMSE", ".6g"),
    "mae": ("MAE", ".6g"),
    "r2": ("R2", ".4f"),
    "pinball_loss": ("Pinball", ".6g"),
    "coverage": ("Coverage", ".4f"),
    "huber_loss": ("Huber", ".6g"),
    "deviance": ("Deviance", ".6g"),
}


def scores_of(
    model: Any, given: Array, predicted: Array, weights: Array | None, tell: Callable[[str], None]
) -> tuple[Array, dict[str, Any]]:
    """The targets in the model's terms, and the scores. `predicted` holds values or probabilities.

    Classes that the model lacks are numbered after its own.
    """
    classes = getattr(model, "classes_", None)
    y = model._known_target(given, classes)
    if weights is not None and not weights.any():
        raise ValueError("Every row has a weight of zero, so there is nothing to score.")
    if classes is None:
        return y, {"rows": len(y)} | regression_scores(model, y, predicted, weights)
    if len(unseen := np.unique(given[y < 0])):
        tell(f"The target holds {listing(unseen.tolist())}, which the model never predicts.")
        y = np.where(y < 0, len(classes) + np.searchsorted(unseen, given), y)
    scores = class_scores(y, np.pad(predicted, [(0, 0), (0, len(unseen))]), len(classes), weights)
    return y, {"rows": len(y), "classes": [*classes.tolist(), *unseen.tolist()]} | scores


def regression_scores(model: Any, y: Array, predicted: Array, weights: Array | None) -> dict[str, Any]:
    mean = np.full(len(y), np.average(y, weights=weights))
    scores = {
        "rmse": metrics.root_mean_squared_error(y, predicted, sample_weight=weights),
        "mae": metrics.mean_absolute_error(y, predicted, sample_weight=weights),
        "r2": metrics.r2_score(y, predicted, sample_weight=weights) if np.ptp(y) else None,
        "baseline_rmse": metrics.root_mean_squared_error(y, mean, sample_weight=weights),
        "baseline_mae": metrics.mean_absolute_error(y, mean, sample_weight=weights),
    }
    constant = mean
    if getattr(model, "loss", None) in ("quantile", "huber"):
        share = model.quantile if model.loss == "quantile" else 0.5
        constant = np.full(len(y), np.quantile(y, share, weights=weights, method="inverted_cdf"))
    baselines = (
        _scores_of_loss(model, y, constant, weights) if constant[0] > 0 or constant is not mean else {}
    )
    scores |= {f"baseline_{name}": own for name, own in baselines.items()}
    return _finite(scores | _scores_of_loss(model, y, predicted, weights))


def _scores_of_loss(model: Any, y: Array, predicted: Array, weights: Array | None) -> dict[str, Any]:
    loss = getattr(model, "loss", None)
    if loss == "quantile":
        pinball = metrics.mean_pinball_loss(y, predicted, sample_weight=weights, alpha=model.quantile)
        return {"pinball_loss": pinball, "coverage": np.average(y <= predicted, weights=weights)}
    if loss == "huber":
        losses = Huber(model.huber_delta).values(predicted[:, None], y, 0)
        return {"huber_loss": np.average(losses, weights=weights)}
    if loss not in ("poisson", "gamma", "tweedie"):
        return {}
    if y.min() < 0 or (loss == "gamma" and y.min() == 0):
        return {"deviance": None}
    power = {"poisson": 1, "gamma": 2, "tweedie": model.tweedie_power}[loss]
    return {"deviance": metrics.mean_tweedie_deviance(y, predicted, sample_weight=weights, power=power)}


def class_scores(y: Array, probabilities: Array, n_known: int, weights: Array | None) -> dict[str, Any]:
    """With more than two classes, AUC and KS are means over each class against the rest.

    The confusion matrix counts rows, whatever their weights.
    """
    n_classes, predicted = probabilities.shape[1], probabilities.argmax(axis=1)
    totals = np.bincount(y, weights, n_classes)
    present = np.flatnonzero(totals[:n_known]).tolist() if np.count_nonzero(totals) > 1 else []
    curves = [
        metrics.roc_curve(y == own, probabilities[:, own], sample_weight=weights)[:2] for own in present
    ]
    confusion = np.bincount(y * n_classes + predicted, minlength=n_classes**2).reshape(n_classes, -1)
    of_truth = probabilities[np.arange(len(y)), y].clip(LEAST_PROBABILITY)
    scores = {
        "accuracy": np.average(y == predicted, weights=weights),
        "baseline_accuracy": totals.max() / totals.sum(),
        "auc": np.mean([metrics.auc(*curve) for curve in curves]) if curves else None,
        "ks": np.mean([np.abs(true - false).max() for false, true in curves]) if curves else None,
        "log_loss": 0.0 - np.average(np.log(of_truth), weights=weights),
        "baseline_log_loss": entropy(totals),
    }
    return _finite(scores) | {"confusion_matrix": confusion.tolist()}


def _finite(scores: dict[str, Any]) -> dict[str, Any]:
    return {
        name: None if own is None or not math.isfinite(own) else float(own) for name, own in scores.items()
    }


def scores_in_words(summary: dict[str, Any]) -> str:
    lines = [f"Rows      {summary['rows']:,}"]
    for key, (name, digits) in SCORES.items():
        if key in summary:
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
