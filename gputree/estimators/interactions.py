"""`interaction_cst` as the bits of `SearchRules.groups`."""

import math
from collections.abc import Collection
from itertools import combinations
from typing import Any

import numpy as np

from gputree.core.types import Array
from gputree.data.names import find_features
from gputree.data.schema import Schema

# The size of each one's groups.
NAMED_GROUPS = {"no_interactions": 1, "pairwise": 2}
# Every node carries a bit for each group. Pairs of 256 features fit.
MAX_GROUPS = 1 << 15
WORD_BITS = 64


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
