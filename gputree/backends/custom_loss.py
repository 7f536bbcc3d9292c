"""Call a user's own loss, and check what it returns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputree.core.losses import Objective
from gputree.core.types import Array
from gputree.data.labels import as_matrix


def call_loss(
    function: Callable[[Any, Any], Any], y: Any, scores: Any, read: Callable[[Any, str], Any]
) -> tuple[Any, Any]:
    """The hessians and the gradients. `read` takes each with its name, and gives it as (rows, trees)."""
    answer = function(y, scores)
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise ValueError(f"The loss must return (gradients, hessians), but gave a {type(answer).__name__}.")
    return read(answer[1], "the loss's hessians"), read(answer[0], "the loss's gradients")


def host_derivatives(objective: Objective, scores: Array) -> tuple[Array, Array]:
    """The hessians and the negative gradients. They and the scores have the shape (trees, rows)."""
    assert objective.loss.function is not None
    n_trees, n_rows = scores.shape
    # Copies, since the function may write to them.
    y = objective.exact.copy() if len(objective.exact) else objective.labels.astype(np.int64)
    shown = scores[0].copy() if n_trees == 1 else scores.T.copy()
    hessians, gradients = call_loss(
        objective.loss.function, y, shown, lambda values, name: as_matrix(values, name, n_rows, n_trees)
    )
    return np.ascontiguousarray(hessians.T), np.ascontiguousarray(-gradients.T)
