"""What every export checks."""

import warnings
from collections.abc import Sequence
from typing import Any

from gputree.core.links import AVERAGE
from gputree.model.additive import additive
from gputree.model.ensemble import trees_per_round


def refuse_to_raise_errors(model: Any, target: str) -> None:
    if model.handle_unknown == "error" and model._fitted().schema.is_categorical.any():
        raise ValueError(
            f"{target} cannot refuse an unseen category as handle_unknown='error' asks. "
            "Export the model with handle_unknown='missing'."
        )


def offset_columns(model: Any, offset: str | Sequence[str] | None) -> list[str]:
    """The columns that join the last scores. A model from the command line knows its own."""
    parts = additive(model)
    offset = parts.schema.offset if offset is None else offset
    if offset is None:
        if parts.schema.has_offset:
            warnings.warn("The model was fitted with an offset. Name its column with offset=.", stacklevel=3)
        return []
    if parts.link == AVERAGE:
        raise ValueError("Only boosting takes an offset.")
    names, n_wanted = (
        [offset] if isinstance(offset, str) else list(offset),
        trees_per_round(len(parts.baseline)),
    )
    if len(names) != n_wanted:
        raise ValueError(f"offset must name {n_wanted} columns, one for each score; got {len(names)}.")
    return names
