"""Most columns of a sparse table take no part in a fit or in a prediction, and are left out of it."""

from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from gputree.core.records import Limits
from gputree.core.types import Array
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import UNDEFINED, Tree

Trees = TypeVar("Trees", Tree, Ensemble)

# Preparing a renumbered node for prediction costs about as much as filling in this many cells.
CELLS_PER_NODE = 50
# Kept, and with them what a back end has prepared for them.
_ON_USED_FEATURES: WeakKeyDictionary[Tree | Ensemble, tuple[Any, Array]] = WeakKeyDictionary()


def splittable_features(table: Table, limits: Limits) -> Array | None:
    """Those with enough entries for a leaf, since the rows without one stay together. None stands for all.

    Random draws go by a feature's number, so they need all.
    """
    search = limits.search
    if not table.is_sparse or search.max_features < table.n_features or search.random_cuts:
        return None
    counts = table.source.column_counts[slice(None) if table.features is None else table.features]
    return np.flatnonzero(counts >= min(search.min_rows, counts.max()))


def limits_for(features: Array, limits: Limits) -> Limits:
    groups = limits.search.groups[features] if limits.search.groups.size else limits.search.groups
    search = limits.search._replace(
        max_features=len(features),
        tree_features=len(features),
        roles=limits.search.roles[features],
        groups=groups,
    )
    return replace(limits, search=search, is_categorical=limits.is_categorical[features])


def renumbered(trees: Trees, numbers: Array | None) -> Trees:
    """The trees with feature i as `numbers[i]`."""
    if numbers is None:
        return trees
    is_leaf = trees.feature == UNDEFINED
    return replace(
        trees, feature=np.where(is_leaf, UNDEFINED, numbers[trees.feature * ~is_leaf]).astype(np.int32)
    )


def on_used_features(trees: Trees, table: Table) -> tuple[Trees, Table]:
    """A sparse table without the features that some trees do not use, and the trees renumbered to match."""
    if not table.is_sparse or table.n_rows * table.n_features < CELLS_PER_NODE * len(trees.feature):
        return trees, table
    if trees not in _ON_USED_FEATURES:
        is_used = np.bincount(trees.feature.clip(0)) > 0
        _ON_USED_FEATURES[trees] = renumbered(trees, np.cumsum(is_used) - 1), np.flatnonzero(is_used)
    on_used, features = _ON_USED_FEATURES[trees]
    return on_used, table.take_features(features)
