"""What `gputree train` says of its model."""

import math
from typing import Any

import numpy as np

from gputree.core.progress import progress_bar
from gputree.estimators.base import BaseModel
from gputree.estimators.scans import roles_of
from gputree.explain import scores as scoring
from gputree.explain.conditions import printable
from gputree.explain.given_rows import read_given_rows
from gputree.files.options import as_flags
from gputree.files.rows import FileRows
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


def summary_of(
    model: BaseModel, training: FileRows, held_out: FileRows | None, seconds: float
) -> dict[str, Any]:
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
        "train": _scores(model, training, fitted(model).classes is not None),
        "holdout": held_out and _scores(model, held_out),
        "oob_score": out_of_bag and _finite(out_of_bag.score),
        "oob_baseline": out_of_bag and out_of_bag.baseline,
    }
    if hasattr(model, "validation_score_"):
        score, summary["validation_chose_model"] = scoring.kept_validation_score(model)
        of_loss = "NDCG" if model.loss == "ndcg" else f"minus the {model.loss} loss"
        summary["validation_metric"] = of_loss if model.scoring == "loss" else model.scoring
        summary["validation_score"] = _finite(score)
    return summary


def _scores(model: BaseModel, rows: FileRows, needs_only_accuracy: bool = False) -> dict[str, Any]:
    rows = rows._replace(schema=fitted(model).schema)
    with progress_bar(model.verbose, transient=True) as rows.partitions.report:
        if not needs_only_accuracy:
            return read_given_rows(model, rows, None, None).scores
        table, known = rows.known_rows()  # the probabilities of all its rows may outgrow it
        predicted = model.predict(table, **{} if known.offset is None else {"offset": known.offset})
        return scoring.accuracy_of(model, known.y, predicted, known.weights, known.offset)


def _finite(score: float) -> float | None:
    return float(score) if math.isfinite(score) else None


def summary_in_words(summary: dict[str, Any]) -> str:
    train, has_offset, targets = summary["train"], summary["offset"] is not None, np.ravel(summary["target"])
    key = next(key for key in LEADING_SCORES if key in train)
    title = key if key == "accuracy" else scoring.SCORES[key][0]
    own_baseline = not has_offset and LEADING_SCORES[key]
    trivial = own_baseline or scoring.baseline_in_words(key == "accuracy", has_offset)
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
        lines += ["", "On the held-out rows:", scoring.scores_in_words(summary["holdout"], has_offset)]
    return "\n".join(lines)
