"""The scores of a model with several targets, labels or quantiles as a whole, from those of each output."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from gputree.core.types import Array
from gputree.data.outputs import OutputKind

# Those whose mean over the outputs says something. Targets may differ in their units.
AVERAGED = {
    OutputKind.TARGETS: ("r2",),
    OutputKind.LABELS: ("accuracy", "auc", "log_loss"),
    OutputKind.QUANTILES: ("pinball_loss",),
}
MAX_OUTPUTS_SHOWN = 30


def overall_scores(
    kind: OutputKind, each: list[dict[str, Any]], y: Array, predicted: Array, weights: Array | None
) -> dict[str, Any]:
    """A mean leaves out the outputs whose score is undefined."""
    scores: dict[str, Any] = {}
    for key in (prefix + own for own in AVERAGED[kind] for prefix in ("", "baseline_")):
        if key in each[0]:
            defined = [own[key] for own in each if own[key] is not None]
            scores[key] = fmean(defined) if defined else None
    by_row = {}
    if kind == OutputKind.LABELS:
        by_row["exact_match"] = ((predicted > 0.5) == y).all(axis=1)
    elif kind == OutputKind.QUANTILES and len(each) > 1:
        by_row["interval_coverage"] = (predicted[:, 0] <= y[:, 0]) & (y[:, 0] <= predicted[:, -1])
        by_row["interval_width"] = predicted[:, -1] - predicted[:, 0]
    return scores | {key: float(np.average(own, weights=weights)) for key, own in by_row.items()}


def shown_outputs(summary: Mapping[str, Any]) -> tuple[list[dict[str, Any]], list[str]]:
    """The scores of the first outputs, and the keys that tell most about one."""
    each = summary.get("outputs", [])[:MAX_OUTPUTS_SHOWN]
    if not each or "auc" in each[0]:
        return each, ["accuracy", "auc"]
    return each, ["pinball_loss", "coverage"] if "coverage" in each[0] else ["rmse", "r2"]
