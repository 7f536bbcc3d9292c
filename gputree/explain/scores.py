"""A model's scores on rows with known targets, for the commands and the report."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from scipy.stats import entropy
from sklearn import metrics

from gputree.core.losses import Huber
from gputree.core.types import Array
from gputree.data.names import listing
from gputree.data.outcomes import HostOutcomes
from gputree.data.outputs import Outputs
from gputree.data.target_columns import known_targets
from gputree.estimators.access import known_target
from gputree.estimators.base import BaseModel
from gputree.estimators.joint import joint_outcomes
from gputree.estimators.objectives import read_offsets
from gputree.explain.joint_scores import joint_counts, joint_scores
from gputree.explain.outline import short
from gputree.explain.output_scores import overall_scores, shown_outputs
from gputree.model.fitted import FittedEnsemble, fitted

LEAST_PROBABILITY = 1e-15
LEAST_LOG_EXPOSURE = -300.0  # so that its reciprocal stays finite
MAX_CLASSES_SHOWN = 30
# Each one's name in words, and its format.
SCORES = {
    "accuracy": ("Accuracy", ".4f"),
    "exact_match": ("All right", ".4f"),
    "auc": ("AUC", ".4f"),
    "ks": ("KS", ".4f"),
    "log_loss": ("Log loss", ".4f"),
    "rmse": ("RMSE", ".6g"),
    "mae": ("MAE", ".6g"),
    "r2": ("R2", ".4f"),
    "pinball_loss": ("Pinball", ".6g"),
    "coverage": ("Coverage", ".4f"),
    "interval_coverage": ("Within", ".4f"),
    "interval_width": ("Width", ".6g"),
    "huber_loss": ("Huber", ".6g"),
    "deviance": ("Deviance", ".6g"),
    "ndcg": ("NDCG", ".4f"),
    "concordance": ("C-index", ".4f"),
    "cox_loss": ("Cox loss", ".4f"),
}


def scores_of(
    model: BaseModel,
    given: Array,
    predicted: Array,
    weights: Array | None,
    offset: Any,
    tell: Callable[[str], None],
    groups: Any = None,
) -> tuple[Array, dict[str, Any]]:
    """The targets in the model's terms, and the scores. `predicted` holds values or probabilities.

    Classes that the model lacks are numbered after its own. A ranker needs the groups. Of survival data,
    the targets that are returned are the events.
    """
    if outcomes := joint_outcomes(model, given, weights, groups, len(predicted)):
        return outcomes.y, _joint_summary(outcomes, getattr(model, "top", 0), predicted, offset)
    if weights is not None and not weights.any():
        raise ValueError("Every row has a weight of zero, so there is nothing to score.")
    if outputs := fitted(model).schema.outputs:
        return _scores_of_outputs(model, outputs, given, predicted, weights, offset)
    classes = getattr(model, "classes_", None)
    y = known_target(model, given, classes)
    offsets = read_offsets(offset, "offset", len(y), classes, False)
    if classes is None:
        return y, {"rows": len(y)} | _regression_scores(model, y, predicted, weights, offsets)
    baseline = None if offsets is None else _shares_by_offset(y, weights, offsets)
    if len(unseen := np.unique(given[y < 0])):
        tell(f"The target holds {listing(unseen.tolist())}, which the model never predicts.")
        y = np.where(y < 0, len(classes) + np.searchsorted(unseen, given), y)
    scores = _class_scores(y, predicted, baseline, len(classes) + len(unseen), weights)
    return y, {"rows": len(y), "classes": [*classes.tolist(), *unseen.tolist()]} | scores


def accuracy_of(
    model: BaseModel, given: Array, predicted: Array, weights: Array | None, offset: Any
) -> dict[str, Any]:
    """The part of `scores_of` that needs only the predicted classes."""
    y, predicted = (known_target(model, own, model.classes_) for own in (given, predicted))
    offsets = read_offsets(offset, "offset", len(y), model.classes_, False)
    baseline = None if offsets is None else _shares_by_offset(y, weights, offsets)
    y[y < 0] = model.n_classes_
    return {"rows": len(y)} | _accuracies(y, predicted, baseline, weights)


def _scores_of_outputs(
    model: BaseModel, outputs: Outputs, given: Any, predicted: Array, weights: Array | None, offset: Any
) -> tuple[Array, dict[str, Any]]:
    """Each output is scored as a model of it alone would be. The targets have the predictions' shape."""
    y = known_targets(outputs, given, "y", len(predicted)).reshape(len(predicted), -1)
    y, each = np.broadcast_to(y, predicted.shape), []
    offsets = read_offsets(offset, "offset", len(y), None, False, outputs)
    for output, name in enumerate(outputs.names):
        own, own_offsets = predicted[:, output], None if offsets is None else offsets[:, [output]]
        if outputs.answers:
            labels = y[:, output].astype(np.int64)
            baseline = None if own_offsets is None else _shares_by_offset(labels, weights, own_offsets)
            scores = _class_scores(labels, np.column_stack([1 - own, own]), baseline, 2, weights)
        else:
            scores = _regression_scores(model, y[:, output], own, weights, own_offsets, output)
        each.append({"name": name} | scores)
    return y, {"rows": len(y)} | overall_scores(outputs.kind, each, y, predicted, weights) | {"outputs": each}


def _setting_of(output: int, setting: Any) -> Any:
    return setting[output] if np.ndim(setting) else setting


def _joint_summary(outcomes: HostOutcomes, top: int, predicted: Array, offset: Any) -> dict[str, Any]:
    """The baseline orders the rows by their offsets, or else at random."""
    offsets = read_offsets(0.0 if offset is None else offset, "offset", len(predicted), None, False)
    scores = _beside(*(joint_scores(outcomes, top, own) for own in (predicted, offsets[:, 0])))
    return {"rows": len(predicted)} | joint_counts(outcomes, top) | scores


def _regression_scores(
    model: BaseModel,
    y: Array,
    predicted: Array,
    weights: Array | None,
    offsets: Array | None,
    output: int = 0,
) -> dict[str, Any]:
    """The baseline is the best constant score for these rows, plus the offsets that the model gets too."""

    def errors(own: Array) -> dict[str, Any]:
        return {
            "rmse": metrics.root_mean_squared_error(y, own, sample_weight=weights),
            "mae": metrics.mean_absolute_error(y, own, sample_weight=weights),
            "r2": metrics.r2_score(y, own, sample_weight=weights) if np.ptp(y) else None,
        }

    loss, offset = getattr(model, "loss", None), np.zeros(len(y)) if offsets is None else offsets[:, 0]
    if power := _tweedie_power(model):
        exposure = np.exp(np.maximum(offset - offset.max(), LEAST_LOG_EXPOSURE))
        total, expected = (
            np.average(own, weights=weights) for own in (y * exposure ** (1 - power), exposure ** (2 - power))
        )
        best = mean = total / expected * exposure
    else:
        best = mean = offset + np.average(y - offset, weights=weights)
    if loss in ("quantile", "huber"):
        share = _setting_of(output, model.quantile) if loss == "quantile" else 0.5
        best = offset + np.quantile(y - offset, share, weights=weights, method="inverted_cdf")
    return _beside(
        errors(predicted) | _scores_of_loss(model, output, y, predicted, weights),
        errors(mean) | _scores_of_loss(model, output, y, best, weights),
    )


def _tweedie_power(model: BaseModel) -> float | None:
    """Of a booster whose scores are logarithms."""
    loss = getattr(model, "loss", None)
    return (
        model.tweedie_power
        if loss == "tweedie"
        else 1
        if loss == "poisson"
        else 2
        if loss == "gamma"
        else None
    )


def _shares_by_offset(y: Array, weights: Array | None, offsets: Array) -> Array:
    """The probabilities from the offsets and the best constant scores. A `y` of -1 takes no part."""
    scores = np.pad(offsets, [(0, 0), (1, 0)]) if offsets.shape[1] == 1 else offsets
    counted = (y >= 0) * (1.0 if weights is None else weights)
    counted = counted / (counted.sum() or 1.0)
    totals = np.bincount(y.clip(0), counted, scores.shape[1])

    def loss_and_gradient(constants: Array) -> tuple[float, Array]:
        logarithms = log_softmax(scores + constants, axis=1)
        return -counted @ logarithms[np.arange(len(y)), y], counted @ np.exp(logarithms) - totals

    best = minimize(loss_and_gradient, -counted @ scores, jac=True, tol=1e-8)
    return softmax(scores + best.x, axis=1)


def _scores_of_loss(
    model: BaseModel, output: int, y: Array, predicted: Array, weights: Array | None
) -> dict[str, Any]:
    loss = getattr(model, "loss", None)
    if loss == "quantile":
        pinball = metrics.mean_pinball_loss(
            y, predicted, sample_weight=weights, alpha=_setting_of(output, model.quantile)
        )
        return {"pinball_loss": pinball, "coverage": np.average(y <= predicted, weights=weights)}
    if delta := getattr(model, "huber_delta_", None):
        losses = Huber(_setting_of(output, delta)).values(predicted[:, None], y, 0)
        return {"huber_loss": np.average(losses, weights=weights)}
    if not (power := _tweedie_power(model)):
        return {}
    if y.min() < 0 or (loss == "gamma" and y.min() == 0) or predicted.min() <= 0:
        return {"deviance": None}
    return {"deviance": metrics.mean_tweedie_deviance(y, predicted, sample_weight=weights, power=power)}


def _accuracies(y: Array, predicted: Array, baseline: Array | None, weights: Array | None) -> dict[str, Any]:
    """Of predicted classes, beside those of the baseline's probabilities or else the commonest."""
    trivial = np.bincount(y, weights).argmax() if baseline is None else baseline.argmax(axis=1)
    return _beside(*({"accuracy": np.average(y == own, weights=weights)} for own in (predicted, trivial)))


def _class_scores(
    y: Array, probabilities: Array, baseline: Array | None, n_classes: int, weights: Array | None
) -> dict[str, Any]:
    """With more than two classes, AUC and KS are means over each class against the rest.

    The confusion matrix counts rows, whatever their weights.
    """
    n_known, predicted = probabilities.shape[1], probabilities.argmax(axis=1)
    totals = np.bincount(y, weights, n_classes)
    present = np.flatnonzero(totals[:n_known]).tolist() if np.count_nonzero(totals) > 1 else []

    def of_probabilities(shares: Array) -> dict[str, Any]:
        curves = [metrics.roc_curve(y == own, shares[:, own], sample_weight=weights)[:2] for own in present]
        of_truth = shares[np.arange(len(y)), np.minimum(y, n_known - 1)] * (y < n_known)
        return {
            "auc": np.mean([metrics.auc(*curve) for curve in curves]) if curves else None,
            "ks": np.mean([np.abs(true - false).max() for false, true in curves]) if curves else None,
            "log_loss": 0.0 - np.average(np.log(of_truth.clip(LEAST_PROBABILITY)), weights=weights),
        }

    trivial = {"log_loss": entropy(totals)} if baseline is None else of_probabilities(baseline)
    confusion = np.bincount(y * n_classes + predicted, minlength=n_classes**2).reshape(n_classes, -1)
    scores = _accuracies(y, predicted, baseline, weights) | _beside(of_probabilities(probabilities), trivial)
    return scores | {"confusion_matrix": confusion.tolist()}


def _beside(scores: dict[str, Any], baselines: dict[str, Any]) -> dict[str, Any]:
    """In plain numbers, and None for any that is undefined."""
    both = scores | {f"baseline_{name}": own for name, own in baselines.items()}
    return {name: None if own is None or not math.isfinite(own) else float(own) for name, own in both.items()}


def baseline_in_words(has_classes: bool, has_offset: bool) -> str:
    if has_offset:
        return "the offset alone"
    return "always the commonest class" if has_classes else "always the mean"


def scores_in_words(summary: dict[str, Any], has_offset: bool) -> str:
    lines, trivial = [f"Rows      {summary['rows']:,}"], baseline_in_words("accuracy" in summary, has_offset)
    if "queries" in summary:
        lines.append(f"Queries   {summary['queries']:,}, each down to rank {summary['top']:,}")
        trivial = trivial if has_offset else "a random order"
    if "events" in summary:
        lines.append(f"Events    {summary['events']:,}")
    for key, (name, digits) in SCORES.items():
        if key in summary:
            lines.append(f"{name:<9} {_in_digits(key, summary[key])}")
        if (has_offset or key in ("accuracy", "ndcg")) and (
            baseline := summary.get(f"baseline_{key}")
        ) is not None:
            lines[-1] += f" ({trivial}: {baseline:{digits}})"
    if len(labels := list(map(short, summary.get("classes", [])))) > MAX_CLASSES_SHOWN:
        lines.append("The confusion matrix is too wide to print; --json has it.")
    elif labels:
        rows = [["true \\ predicted", *labels]]
        rows += [
            [label, *map("{:,}".format, counts)]
            for label, counts in zip(labels, summary["confusion_matrix"], strict=True)
        ]
        lines += _aligned(rows)
    each, keys = shown_outputs(summary)
    if each:
        rows = [[short(own["name"]), *(_in_digits(key, own[key]) for key in keys)] for own in each]
        lines += _aligned([["output", *(SCORES[key][0] for key in keys)], *rows])
    if len(each) < len(summary.get("outputs", ())):
        lines.append("--json has the other outputs.")
    return "\n".join(lines)


def _in_digits(key: str, score: float | None) -> str:
    return "undefined" if score is None else format(score, SCORES[key][1])


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["", *("  ".join(map(str.rjust, row, widths)) for row in rows)]


def kept_validation_score(booster: BaseModel) -> tuple[float, bool]:
    """That of the round that was kept or, after a refit, found; and whether its rows chose the model."""
    if isinstance(learned := fitted(booster), FittedEnsemble) and learned.is_automatic:
        return np.nanmax(booster.validation_score_), True
    has_stopped_early = booster.chosen_params_.get("early_stopping", booster.early_stopping)
    return booster.validation_score_[booster.n_estimators_], bool(has_stopped_early)
