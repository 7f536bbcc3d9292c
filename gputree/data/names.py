"""Columns by their names, their labels of other types, and their positions."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

MAX_NAMES_SHOWN = 5


def listing(names: Sequence[object]) -> str:
    """Names for a message of bounded length."""
    shown = ", ".join(repr(name) for name in names[:MAX_NAMES_SHOWN])
    return shown if len(names) <= MAX_NAMES_SHOWN else f"{shown} and {len(names) - MAX_NAMES_SHOWN:,} more"


def plain_label(label: Any) -> Hashable:
    """As a model file can hold it: text, a number, or a tuple of such."""
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    return label if isinstance(label, int | float) and label == label else str(label)


def names_of_keys(keys: Sequence[Any] | None) -> list[str] | None:
    """As in scikit-learn, a frame without any text among its labels has no names."""
    return list(map(str, keys)) if keys and any(isinstance(key, str) for key in keys) else None


def labels_of_keys(keys: Sequence[Any] | None) -> list[Hashable] | None:
    return list(map(plain_label, keys)) if keys and not all(isinstance(key, str) for key in keys) else None


def match_keys(keys: Sequence[Any], wanted: Sequence[Any]) -> list[Any] | None:
    """A frame's own keys for the wanted ones, or None if its columns have to be taken by position.

    A label also matches its text, which is what Arrow, Polars and files make of it.
    """
    key_of: dict[Any, Any] = {str(key): key for key in keys}
    if labels := labels_of_keys(keys):
        key_of |= zip(labels, keys, strict=True)
    found = [label if label in key_of else str(label) for label in wanted]
    absent = [label for label in found if label not in key_of]
    if absent and not goes_by_position(keys, wanted, len(absent)):
        raise ValueError(f"The model needs columns that the table lacks: {listing(absent)}.")
    return None if absent else [key_of[label] for label in found]


def goes_by_position(keys: Sequence[Any], wanted: Sequence[Any], n_absent: int) -> bool:
    """The labels 0 to n - 1 are those of a frame that was made from an array, and name nothing."""
    return _are_positions(keys) or (_are_positions(wanted) and n_absent == len(wanted))


def _are_positions(labels: Sequence[Any]) -> bool:
    return all(isinstance(label, Integral) and label == position for position, label in enumerate(labels))


def find_features(
    wanted: Sequence[Any], keys: Sequence[Any] | None, n_features: int, parameter: str
) -> list[int]:
    """The positions of features given by name or label. An integer is always a position."""
    position_of: dict[Any, int] = {name: position for position, name in enumerate(names_of_keys(keys) or [])}
    for position, label in enumerate(labels_of_keys(keys) or []):
        if not isinstance(label, Integral):
            position_of[label] = position
    position_of |= {position: position for position in range(n_features)}
    if unknown := [key for key in wanted if plain_label(key) not in position_of]:
        has = listing(keys) if keys and names_of_keys(keys) else f"{n_features} columns without names"
        raise ValueError(f"{parameter} names {listing(unknown)}, but the table has {has}.")
    return [position_of[plain_label(key)] for key in wanted]


def categorical_mask(
    categorical_features: Any, keys: Sequence[Any] | None, n_features: int
) -> list[bool | None]:
    """None leaves it to the column's type."""
    if isinstance(categorical_features, str):
        return [None] * n_features
    wanted = [] if categorical_features is None else list(categorical_features)
    if wanted and all(isinstance(entry, bool | np.bool_) for entry in wanted):
        if len(wanted) != n_features:
            raise ValueError(
                f"categorical_features is a mask of {len(wanted)}, but X has {n_features} features."
            )
        return [bool(entry) for entry in wanted]
    chosen = set(find_features(wanted, keys, n_features, "categorical_features"))
    return [position in chosen for position in range(n_features)]
