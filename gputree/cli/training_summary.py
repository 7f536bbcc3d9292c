"""What `gputree train` says of its model."""

import math
from functools import partial
from typing import Any

import numpy as np

from gputree.cli.console import size_in_words
from gputree.cli.flags import as_flags
from gputree.cli.training_table import TrainingTable
from gputree.core.progress import progress_bar
from gputree.core.types import Array
from gputree.explain.conditions import printable
from gputree.explain.scores import (
    accuracy_of,
    baseline_in_words,
    kept_validation_score,
    scores_in_words,
    scores_of,
)


def training_scores(model: Any, table: TrainingTable, held_out: Array) -> dict[str, Any]:
    """The model's classes are still indices. `held_out` is a mask of the rows that have a target."""
    rows = np.arange(len(table.y)) if table.X.rows is None else table.X.rows
    predicted, probabilities = _predictions(model, table, rows, held_out)

    def scores_on(mask: Array, answers: Array) -> dict[str, Any]:
        y = table.y[mask]
        weights, offsets = (
            None if own is None else own[rows[mask]] for own in (table.weights, table.offsets)
        )
        if table.classes is not None and answers.ndim == 1:
            return accuracy_of(model, y, answers, weights, offsets)
        _, scores = scores_of(model, y, answers, weights, offsets, lambda _: None)
        return (
            scores
            if table.classes is None
            else scores | {"classes": table.classes[scores["classes"]].tolist()}
        )

    # The training rows get classes only, since their probabilities could outgrow the table.
    summary: dict[str, Any] = {"train": scores_on(~held_out, predicted[~held_out]), "holdout": None}
    if held_out.any():
        summary["holdout"] = scores_on(
            held_out, predicted[held_out] if table.classes is None else probabilities
        )
    out_of_bag = getattr(model._fitted(), "out_of_bag", None)
    summary["oob_score"] = out_of_bag and _finite(out_of_bag.score)
    summary["oob_baseline"] = out_of_bag and out_of_bag.baseline
    if hasattr(model, "validation_score_"):
        score, summary["validation_chose_model"] = kept_validation_score(model)
        summary["validation_score"] = _finite(score)
        summary["validation_metric"] = (
            f"minus the {model.loss} loss" if model.scoring == "loss" else model.scoring
        )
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


def _finite(score: float) -> float | None:
    return float(score) if math.isfinite(score) else None


def summary_in_words(summary: dict[str, Any]) -> str:
    has_classes, has_offset = summary["task"] == "classification", summary["offset"] is not None
    key, trivial = "accuracy" if has_classes else "r2", baseline_in_words(has_classes, has_offset)
    lines = [
        f"Task: {summary['task']} of {printable(summary['target'])} from {summary['features']:,} features",
        f"Trained on {summary['train']['rows']:,} rows in {summary['seconds']:.2f} s ({summary['backend']})",
        size_in_words(summary),
    ]
    if summary["pruning"]:
        lines[-1] += f" (--pruning {summary['pruning']})"
    if "n_estimators" in summary["chosen"]:
        lines.append(f"Chosen: {as_flags(summary['chosen'])}")
    if summary["model"]:
        lines.append(f"Saved to {summary['model']}")
    out_of_bag = {key: summary["oob_score"], f"baseline_{key}": summary["oob_baseline"]}
    for name, scores in (
        ("Training", summary["train"]),
        ("Out-of-bag", summary["train"] | out_of_bag),
        ("Held-out", summary["holdout"]),
    ):
        if scores and scores[key] is not None:
            scored = (
                f"{name} {'accuracy' if has_classes else 'R2'}: {scores[key]:.4f} on {scores['rows']:,} rows"
            )
            lines.append(f"{scored} ({trivial}: {scores.get(f'baseline_{key}', 0):z.4f})")
    if (score := summary.get("validation_score")) is not None:
        rows = ", on rows that chose the model" if summary["validation_chose_model"] else ""
        lines.append(
            f"Validation score: {score:.6g} ({summary['validation_metric']}; higher is better){rows}"
        )
    if summary["holdout"]:
        lines += ["", "On the held-out rows:", scores_in_words(summary["holdout"], has_offset)]
    return "\n".join(lines)
