"""What every export checks."""

import warnings
from collections.abc import Sequence

import numpy as np

from gputree.core.links import AVERAGE
from gputree.data.schema import Feature, Kind
from gputree.export.deployed import Member
from gputree.model.additive import Additive
from gputree.model.ensemble import trees_per_round


def refuse_to_raise_errors(member: Member, target: str) -> None:
    if member.estimator.handle_unknown == "error" and member.parts.schema.is_categorical.any():
        raise ValueError(
            f"{target} cannot refuse an unseen category as handle_unknown='error' asks. "
            "Export the model with handle_unknown='missing'."
        )


def offset_columns(parts: Additive, offset: str | Sequence[str] | None) -> list[str]:
    """The columns that join the last scores. A model from the command line knows its own."""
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


def markers_of(feature: Feature) -> list[float]:
    """Also as float32 holds them, since a column of that type is widened before it is compared."""
    with np.errstate(over="ignore"):
        rounded = np.array(feature.markers if feature.kind == Kind.NUMBER else (), np.float32)
    return sorted({*feature.markers, *rounded[np.isfinite(rounded)].tolist()})
