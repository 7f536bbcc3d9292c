"""What `gputree train` says of its model."""

import math
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gputree.core.progress import progress_bar
from gputree.core.types import Array
from gputree.estimators.base import BaseModel
from gputree.estimators.scans import roles_of
from gputree.explain.conditions import printable
from gputree.explain.scores import (
    SCORES,
    accuracy_of,
    baseline_in_words,
    kept_validation_score,
    scores_in_words,
    scores_of,
)
from gputree.files.options import as_flags
from gputree.files.roles import Known
from gputree.files.rows import FileRows, feature_names
from gputree.model.fitted import FittedModel, fitted

# Of those that a model has, the first leads. Some have a baseline of their own.
LEADING_SCORES = {"accuracy": "", "r2": "", "pinball_loss": "the best constants"}
LEADING_SCORES |= dict.fromkeys(["ndcg", "concordance"], "a random order")


def size_of(model: BaseModel) -> dict[str, int]:
    if isinstance(learned := fitted(model), FittedModel):
        return {"trees": 1, "leaves": model.get_n_leaves(), "depth": model.get_depth()}
    ensemble = learned.ensemble
    return {"trees": len(ensemble), "leaves": len(ensemble.leaf_rows), "depth": int(ensemble.depths.max())}


def size_in_words(size: dict[str, Any]) -> str:
    trees = "Tree" if size["trees"] == 1 else f"{size['trees']:,} trees"
    return f"{trees}: {size['leaves']:,} leaves, depth {size['depth']}"


def summary_of(model: BaseModel, rows: FileRows, is_held: Array, seconds: float) -> dict[str, Any]:
    """`is_held` marks some of the rows that have a target."""
    schema, out_of_bag = fitted(model).schema, getattr(fitted(model), "out_of_bag", None)
    targets = list(roles_of(schema).target)
    summary = {
        "target": targets[0] if len(targets) == 1 else targets,
        "offset": schema.offset,
        "backend": model.backend_,
        "features": model.n_features_in_,
        "columns": {name: own.kind for name, own in zip(schema.display_names, schema.features, strict=True)},
        **size_of(model),
        "pruning": getattr(model, "pruning", None),
        "chosen": getattr(model, "chosen_params_", {}),
        "seconds": seconds,
        **_scores(model, rows, is_held),
        "oob_score": out_of_bag and _finite(out_of_bag.score),
        "oob_baseline": out_of_bag and out_of_bag.baseline,
    }
    if hasattr(model, "validation_score_"):
        score, summary["validation_chose_model"] = kept_validation_score(model)
        of_loss = "NDCG" if model.loss == "ndcg" else f"minus the {model.loss} loss"
        summary["validation_metric"] = of_loss if model.scoring == "loss" else model.scoring
        summary["validation_score"] = _finite(score)
    return summary


def _scores(model: BaseModel, rows: FileRows, is_held: Array) -> dict[str, Any]:
    """The parts are predicted where they lie."""
    training, held_out = (rows.known.only(np.flatnonzero(own)) for own in (~is_held, is_held))
    starts, names = rows.table().source.starts, feature_names(rows.schema)
    is_wanted = np.zeros(starts[-1], bool)
    is_wanted[held_out.rows] = True
    offsets = [] if rows.known.offset is None else [rows.known.offset]
    arguments = zip(*(np.split(own, starts[1:-1]) for own in (is_wanted, *offsets)), strict=True)
    lenient = copy(model).set_params(handle_unknown="missing")  # held-out rows may hold new values
    with progress_bar(model.verbose, transient=True) as rows.partitions.report:
        found = rows.partitions.map(partial(_predict_part, lenient, names), dict(enumerate(arguments)), names)
    of_all, of_held_out = map(np.concatenate, zip(*found, strict=True))

    def scores_on(known: Known, predicted: Array) -> dict[str, Any]:
        y, weights, offset, groups, _ = known
        return scores_of(model, y, predicted, weights, offset, lambda _: None, groups)[1]

    if fitted(model).classes is None:
        train = scores_on(training, of_all[training.rows])
    else:
        train = accuracy_of(model, training.y, of_all[training.rows], training.weights, training.offset)
    return {"train": train, "holdout": scores_on(held_out, of_held_out) if is_held.any() else None}


def _predict_part(
    model: BaseModel, names: list[str], part: pa.Table, is_held: Array, *offset: Array
) -> tuple[Array, Array]:
    """For all rows and the held-out ones. Only those keep probabilities, which may outgrow a table."""
    predict: Any = getattr(model, "predict_proba", None) or model.predict
    answers = predict(part.select(names), *offset)
    return answers if fitted(model).classes is None else answers.argmax(axis=1), answers[is_held]


def _finite(score: float) -> float | None:
    return float(score) if math.isfinite(score) else None


def summary_in_words(summary: dict[str, Any]) -> str:
    train, has_offset, targets = summary["train"], summary["offset"] is not None, np.ravel(summary["target"])
    key = next(key for key in LEADING_SCORES if key in train)
    title = key if key == "accuracy" else SCORES[key][0]
    trivial = (not has_offset and LEADING_SCORES[key]) or baseline_in_words(key == "accuracy", has_offset)
    lines = [
        f"Task: {summary['task']} of {printable(', '.join(targets))} from {summary['features']:,} features",
        f"Trained on {train['rows']:,} rows in {summary['seconds']:.2f} s ({summary['backend']})",
        size_in_words(summary) + (f" (--pruning {summary['pruning']})" if summary["pruning"] else ""),
    ]
    if "n_estimators" in summary["chosen"]:
        lines.append(f"Chosen: {as_flags(summary['chosen'])}")
    if summary["model"]:
        lines.append(f"Saved to {summary['model']}")
    out_of_bag = train | {key: summary["oob_score"], f"baseline_{key}": summary["oob_baseline"]}
    for name, scores in {"Training": train, "Out-of-bag": out_of_bag, "Held-out": summary["holdout"]}.items():
        if scores and scores[key] is not None:
            baseline = f"{trivial}: {scores.get(f'baseline_{key}') or 0:z.4f}"
            lines.append(f"{name} {title}: {scores[key]:.4f} on {scores['rows']:,} rows ({baseline})")
    if (score := summary.get("validation_score")) is not None:
        rows = ", on rows that chose the model" if summary["validation_chose_model"] else ""
        metric = f"{summary['validation_metric']}; higher is better"
        lines.append(f"Validation score: {score:.6g} ({metric}){rows}")
    if summary["holdout"]:
        lines += ["", "On the held-out rows:", scores_in_words(summary["holdout"], has_offset)]
    return "\n".join(lines)
