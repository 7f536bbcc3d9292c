"""The values that an export must know in a column: the levels that its splits name, and markers."""

from typing import Any

import numpy as np

from gputree.core.types import Array
from gputree.data.schema import Feature, Kind, Schema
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


def bin_of_value(feature: Feature, is_named: Array) -> dict[Any, int]:
    """For the levels of the named bins and, of text, the other spellings that `predict` takes for them."""
    bin_of = feature.bin_of_level
    if np.asarray(feature.levels).dtype == object:
        spellings = feature.level_of_spelling.items()
        bin_of = bin_of | {text: bin_of[level] for text, level in spellings}
    wanted = is_named.tolist()
    return {value: bin_ for value, bin_ in bin_of.items() if wanted[bin_]}


def padded_levels(feature: Feature, is_named: Array) -> list[str]:
    """Those that must keep their outer spaces, since they would be taken for another level without."""
    bin_of = feature.bin_of_level
    trimmed = {level: feature.level_like(level.strip(" ")) for level in bin_of if level != level.strip(" ")}
    return [
        level
        for level, other in trimmed.items()
        if other != level and (is_named[bin_of[level]] or is_named[bin_of[other]])
    ]


def markers_of(feature: Feature) -> list[float]:
    """Also as float32 holds them, since a column of that type is widened before it is compared."""
    with np.errstate(over="ignore"):
        rounded = np.array(feature.markers if feature.kind == Kind.NUMBER else (), np.float32)
    return sorted({*feature.markers, *rounded[np.isfinite(rounded)].tolist()})
