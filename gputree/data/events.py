"""The targets of survival data: how long each row was observed, and whether an event ended that."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gputree.core.types import Array
from gputree.data.labels import as_vector, finite_numbers

EVENTS = np.dtype([("event", bool), ("time", np.float64)])


def as_events(y: Any, name: str = "y") -> Array:
    """Checked records of EVENTS, from a host array of records or from two columns."""
    columns = _two_columns(y, name)
    if np.asarray(columns[1]).dtype.kind in "mM":
        raise ValueError(f"{name}'s time must be a number, such as (end - start) / np.timedelta64(1, 'D').")
    flags, times = (
        finite_numbers(as_vector(column, f"{name}'s {role}", len(column)), f"{name}'s {role}")
        for column, role in zip(columns, ("event", "time"), strict=True)
    )
    if (is_other := (flags != 0) & (flags != 1)).any():
        raise ValueError(
            f"The first column of {name} must be 1 or True for an event, and 0 or False for a censored row, "
            f"but holds {flags[is_other.argmax()]:g} at position {is_other.argmax():,}. The time is second."
        )
    if (is_negative := times < 0).any():
        raise ValueError(
            f"{name} holds a negative time, {times[is_negative.argmax()]:g}, first at position "
            f"{is_negative.argmax():,}. Give how long each row was observed, and mark censoring in its event."
        )
    events = np.empty(len(times), EVENTS)
    events["event"], events["time"] = flags, times + 0.0  # no -0.0
    return events


def _two_columns(y: Any, name: str) -> list[Any]:
    frame = nw.from_native(y, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        columns = [own.to_native() for own in frame.iter_columns()]
    elif (cells := np.asanyarray(y)).dtype.names and cells.ndim == 1:
        columns = [cells[field] for field in cells.dtype.names]
    else:
        columns = list(cells.T) if cells.ndim == 2 else []
    if len(columns) != 2 or not len(columns[0]):
        raise ValueError(
            f"{name} must have two columns or two fields for each row, the event and then the time, as in "
            f"frame[['event', 'time']]; got the shape {np.shape(y)}."
        )
    return columns
