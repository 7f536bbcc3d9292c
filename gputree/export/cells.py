"""The values that an export must know in a column: the levels that its splits name, and markers."""

from typing import Any
from unicodedata import normalize

import numpy as np

from gputree.core.types import Array
from gputree.data.schema import Feature, Kind, Schema, spelling_key
from gputree.model.tree import Tree, branch_of_bin


def named_bins(schema: Schema, trees: list[Tree]) -> list[Array]:
    """For each feature, a mask of the bins that some split sends elsewhere than missing values.

    The levels of all other bins go wherever an unseen one goes, so an export need not disclose them.
    """
    named = [np.zeros(feature.n_bins, bool) for feature in schema.features]
    for tree in trees:
        for node in np.flatnonzero(tree.category_count).tolist():
            missing_branch = tree.missing_child[node] - tree.children_left[node]
            named[tree.feature[node]] |= branch_of_bin(tree, node) != missing_branch
    return named


def values_in(feature: Feature, bin_: int) -> list[Any]:
    """A bin's levels and, for text, the common other spellings that `predict` takes for them."""
    levels = np.asarray(feature.levels)[feature.bins == bin_]
    if levels.dtype != object:
        return levels.tolist()
    return [text for level in levels for text in _spellings(level) if feature.level_like(text) == level]


def _spellings(level: str) -> list[str]:
    trimmed, key = level.strip(), spelling_key(level)
    cases = [key.title(), key.upper()] if key in ("true", "false") else []
    return list(dict.fromkeys([level, trimmed, normalize("NFC", trimmed), key, *cases]))


def may_be_trimmed(feature: Feature) -> bool:
    """Whether a cell may lose its outer spaces, since they alone tell no two levels apart."""
    return all(feature.level_like(level.strip()) == level for level in np.asarray(feature.levels))


def markers_of(feature: Feature) -> list[float]:
    """Also as float32 holds them, since a column of that type is widened before it is compared."""
    with np.errstate(over="ignore"):
        rounded = np.array(feature.markers if feature.kind == Kind.NUMBER else (), np.float32)
    return sorted({*feature.markers, *rounded[np.isfinite(rounded)].tolist()})
