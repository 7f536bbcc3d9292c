"""Stop boosting once the loss on validation rows no longer falls."""

from collections.abc import Iterator

import numpy as np

from gputree.backends.protocol import Backend, ValidationLoss
from gputree.backends.validation import HostValidation
from gputree.core.losses import Loss
from gputree.core.types import Array
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table
from gputree.estimators.training import Examples
from gputree.model.ensemble import Ensemble


def set_aside(examples: Examples, share: float, key: Array) -> tuple[Examples, Examples]:
    """Training and validation rows. Each class gives up its share, but never its last row."""
    sizes = examples.outcomes.group_sizes()
    n_held = np.minimum(np.rint(share * sizes), sizes - 1).clip(0).astype(np.int64)
    if not n_held.any():
        raise ValueError(
            f"validation_fraction={share} sets aside none of the {examples.table.n_rows:,} rows. "
            "Raise it, or pass X_val and y_val."
        )
    kept, held = examples.outcomes.set_aside(n_held, key)
    return examples.with_outcomes(kept), examples.with_outcomes(held)


def watch(backend: Backend, table: Table, outcomes: Outcomes, loss: Loss) -> ValidationLoss:
    if not outcomes.weight_range()[1]:
        raise ValueError("Every validation row has a weight of zero.")
    if backend.resident:
        return backend.resident.validation(table, outcomes, loss)
    return HostValidation(backend, table, outcomes, loss)


def best_rounds(steps: Iterator[Ensemble], validation: ValidationLoss, patience: int) -> list[Ensemble]:
    """The rounds up to that of the least loss, taken until `patience` more have not beaten it."""
    taken: list[Ensemble] = []
    least_loss, n_best = np.inf, 1
    for step in steps:
        taken.append(step)
        if (loss := validation.loss_after(step)) < least_loss:
            least_loss, n_best = loss, len(taken)
        if len(taken) - n_best >= patience:
            break
    return taken[:n_best]
