"""The values that an export must know in a column: the levels that its splits name, and markers."""

from typing import Any, NamedTuple

import numpy as np

from gputree.core.segments import starts
from gputree.core.types import Array
from gputree.data.schema import Feature, Kind
from gputree.model.additive import Additive


class Ranks(NamedTuple):
    """All that the splits on a statistic can tell of it."""

    number: int  # among its feature's statistics
    thresholds: Array  # ascending
    of_levels: Array  # how many of them lie below each level's value, and last below that of missing values


class Named(NamedTuple):
    """A level that no split sends elsewhere than missing values goes where an unseen one goes.

    So an export need not disclose it.
    """

    bins: Array  # a mask of the others
    ranks: dict[int, Ranks]  # by the trees' column, for each of the feature's statistics that they use


def named_levels(parts: Additive) -> list[Named]:
    """For each feature."""
    schema, splits = parts.schema, parts.splits()
    named = [Named(np.zeros(feature.n_bins, bool), {}) for feature in schema.features]
    first_branches = starts(splits.category_count)
    for column in np.unique(splits.feature).tolist():
        own = named[schema.owners[column]]
        if schema.has_subsets[column]:
            places = first_branches[splits.feature == column, None] + np.arange(len(own.bins) + 1)
            branches = splits.category_branch[places]
            own.bins[:] = (branches[:, 1:] != branches[:, :1]).any(axis=0)
        elif (statistic := schema.statistic_of(column)) is not None:
            thresholds = np.unique(splits.threshold[splits.feature == column])
            ranks = thresholds.searchsorted(statistic.astype(np.float64))
            own.ranks[column] = Ranks(int(schema.statistic_numbers[column]), thresholds, ranks)
            own.bins[ranks[:-1] != ranks[-1]] = True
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
