"""Stop boosting once the loss on validation rows no longer falls."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputree.backends.protocol import Backend, Query
from gputree.core.criteria import sum_in_order
from gputree.core.hashing import draw
from gputree.core.links import IDENTITY
from gputree.core.losses import Loss
from gputree.core.segments import ranks_within
from gputree.core.types import KEY, Array
from gputree.data.table import Table
from gputree.estimators.training import Examples
from gputree.model.ensemble import Ensemble


class Validation(NamedTuple):
    table: Table
    y: Array
    weights: Array | None


def set_aside(examples: Examples, share: float, key: Array) -> tuple[Examples, Examples]:
    """Training and validation rows. Each class gives up its share, but never its last row."""
    n_rows = len(examples.y)
    group = np.zeros(n_rows, int) if examples.classes is None else examples.y
    sizes, is_held = np.bincount(group), np.empty(n_rows, bool)
    n_held = np.minimum(np.rint(share * sizes), sizes - 1)
    is_held[np.lexsort((draw(key, np.arange(n_rows, dtype=KEY)), group))] = ranks_within(sizes) < np.repeat(
        n_held, sizes
    )
    if not is_held.any():
        raise ValueError(
            f"validation_fraction={share} sets aside none of the {n_rows:,} rows. "
            "Raise it, or pass X_val and y_val."
        )
    return examples.take_rows(np.flatnonzero(~is_held)), examples.take_rows(np.flatnonzero(is_held))


def best_rounds(
    backend: Backend, steps: Iterator[Ensemble], loss: Loss, validation: Validation, patience: int
) -> list[Ensemble]:
    """The rounds up to that of the least loss, taken until `patience` more have not beaten it."""
    table, y, weights = validation
    if weights is not None and not weights.any():
        raise ValueError("Every validation row has a weight of zero.")
    taken: list[Ensemble] = []
    least_loss, n_best = np.inf, 1
    for step in steps:
        if not taken:
            scores = np.tile(step.baseline, (table.n_rows, 1))
        taken.append(step)
        alone = replace(step, baseline=np.zeros_like(step.baseline))
        scores += backend.predict_ensemble(alone, table, Query(IDENTITY, to_host=True))
        with np.errstate(over="ignore", invalid="ignore"):
            losses = loss.values(scores, y, int(np.frexp(np.abs(y).max())[1]))
            total = float(sum_in_order(losses if weights is None else losses * (weights / weights.max())))
        if total < least_loss:
            least_loss, n_best = total, len(taken)
        if len(taken) - n_best >= patience:
            break
    return taken[:n_best]
