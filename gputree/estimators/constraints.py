"""`monotonic_cst` as each feature's role in the search, and `interaction_cst` as `SearchRules.groups`."""

import math
import warnings
from collections.abc import Collection
from itertools import combinations
from typing import Any

import numpy as np

from gputree.core.records import CATEGORICAL, FALLING, FREE, RISING
from gputree.core.types import Array
from gputree.data.names import find_features, listing, plain_label
from gputree.data.schema import Schema

# The size of each one's groups.
NAMED_GROUPS = {"no_interactions": 1, "pairwise": 2}
# Every node carries a bit for each group. Pairs of 256 features fit.
MAX_GROUPS = 1 << 15
WORD_BITS = 64


def feature_roles(monotonic_cst: Any, schema: Schema, n_classes: int) -> Array:
    roles = np.where(schema.is_categorical, CATEGORICAL, FREE)
    for position, direction in _directions(monotonic_cst, schema).items():
        if direction not in (FALLING, FREE, RISING):
            raise ValueError(f"monotonic_cst takes -1, 0 and 1; got {direction!r}.")
        if direction == FREE or n_classes == 1:
            continue
        if n_classes > 2:
            raise ValueError(f"monotonic_cst needs regression or two classes, but y has {n_classes}.")
        if schema.is_categorical[position] and schema.features[position].order is None:
            raise ValueError(
                f"monotonic_cst constrains {schema.display_names[position]!r}, but its categories have no "
                "order. Read it as numbers (--numeric), or make it an ordered categorical or an Enum."
            )
        roles[position] = direction
    return roles


def by_label(monotonic_cst: Any, schema: Schema) -> dict[Any, Any] | None:
    """A dict or a Series whose keys are all among the table's names or labels."""
    if not (schema.keys and hasattr(monotonic_cst, "items")):
        return None
    directions = {plain_label(key): direction for key, direction in monotonic_cst.items()}
    return directions if directions.keys() <= set(schema.keys) else None


def _directions(monotonic_cst: Any, schema: Schema) -> dict[int, Any]:
    """By position."""
    n_features = len(schema.features)
    if monotonic_cst is None:
        return {}
    if (labelled := by_label(monotonic_cst, schema)) is not None:
        position_of = {label: position for position, label in enumerate(schema.keys or ())}
        if isinstance(monotonic_cst, dict):
            places = {label: label for label in labelled if isinstance(label, int)}
        else:
            places = {label: place for place, label in enumerate(labelled)}
        if moved := [label for label, place in places.items() if position_of[label] != place]:
            warnings.warn(
                f"monotonic_cst takes {listing(moved)} by label, and not by position.", stacklevel=2
            )
        return {position_of[label]: direction for label, direction in labelled.items()}
    if isinstance(monotonic_cst, dict):
        positions = find_features(list(monotonic_cst), schema.keys, n_features, "monotonic_cst")
        return dict(zip(positions, monotonic_cst.values(), strict=True))
    if len(monotonic_cst) != n_features:
        raise ValueError(f"monotonic_cst has {len(monotonic_cst)} entries, but X has {n_features} features.")
    return dict(enumerate(monotonic_cst))


def is_group_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(own, Collection) and not isinstance(own, str) for own in value
    )


def interaction_groups(constraint: Any, schema: Schema) -> Array:
    """As in scikit-learn, the features that no group names are one more group."""
    n_features = len(schema.features)
    if constraint is None:
        return np.empty((0, 0), np.int64)
    groups: list[Any]
    if isinstance(constraint, str):
        _check_count(math.comb(n_features, NAMED_GROUPS[constraint]))
        groups = list(combinations(range(n_features), NAMED_GROUPS[constraint]))
    else:
        _check_count(len(constraint))
        groups = [find_features(list(own), schema.keys, n_features, "interaction_cst") for own in constraint]
    if unnamed := set(range(n_features)).difference(*groups):
        groups.append(unnamed)
    bits = np.zeros((n_features, -(-len(groups) // WORD_BITS)), np.int64)
    for number, group in enumerate(groups):
        bits[list(group), number // WORD_BITS] |= np.int64(1) << np.int64(number % WORD_BITS)
    return bits


def _check_count(n_groups: int) -> None:
    if n_groups > MAX_GROUPS:
        raise ValueError(f"interaction_cst makes {n_groups:,} groups, and the limit is {MAX_GROUPS:,}.")
