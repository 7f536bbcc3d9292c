"""Where each feature's bins lie in a binned table whose columns may be shared.

Features that never leave their commonest bin in the same row can share a byte, as those of a one-hot encoding
do. Each owns some of its values, one for each code, and 0 says that all are in their commonest bin:

    byte   0 | 1 2 | 3 | 4 5 6          a: 2 codes   b: 1 code   c: 3 codes
    a      c | 0 1 | c | c c c          (c stands for the commonest bin)

That bin's sums are what the codes leave of the node's. Nothing is lost, so the model is the same.
"""

import numpy as np

from gputree.core.records import NO_FEATURE
from gputree.core.segments import ranges, running_sums
from gputree.core.types import BYTE_VALUES, Array

# In place of the commonest bin, for a feature whose column holds its bins as they are.
OWN_COLUMN = BYTE_VALUES
MAX_SHARED_CODES = BYTE_VALUES - 1
NO_GROUP = -1
# `first_slot` is that of the feature's first code, in its column.
PLACE = np.dtype(
    [("column", np.int32), ("first_slot", np.int32), ("n_codes", np.int16), ("common", np.int16)]
)


def places_of(group: Array, n_bins: Array, n_codes: Array, common: Array) -> Array:
    """Features without a group keep their order in the first columns. A column for each group follows."""
    places, is_alone = np.zeros(len(group), PLACE), group == NO_GROUP
    places["column"][is_alone] = np.arange(np.count_nonzero(is_alone))
    places["n_codes"] = np.where(is_alone, n_bins + 1, n_codes)
    places["common"] = np.where(is_alone, OWN_COLUMN, common.astype(np.int16))
    if not is_alone.all():
        members = np.flatnonzero(~is_alone)
        members = members[np.argsort(group[members], kind="stable")]
        _, column, sizes = np.unique(group[members], return_inverse=True, return_counts=True)
        places["column"][members] = np.count_nonzero(is_alone) + column
        places["first_slot"][members] = 1 + running_sums(n_codes[members], sizes) - n_codes[members]
    return places


def unshared_places(n_bins: Array) -> Array:
    return places_of(np.full(len(n_bins), NO_GROUP), n_bins, n_bins, n_bins)


def column_starts(places: Array) -> Array:
    """Each column's first histogram slot, and last the number of slots."""
    n_slots = np.zeros(places["column"].max() + 2, np.int64)
    np.maximum.at(n_slots, places["column"] + 1, (places["first_slot"] + places["n_codes"]).astype(np.int64))
    return np.cumsum(n_slots)


def slot_features(places: Array) -> Array:
    """Each slot's owner. The first of a shared column has NO_FEATURE."""
    first_slots, n_codes = column_starts(places), places["n_codes"].astype(np.int64)
    owners = np.full(first_slots[-1], NO_FEATURE, np.int32)
    slots = ranges(first_slots[places["column"]] + places["first_slot"], n_codes)
    owners[slots] = np.repeat(np.arange(len(places)), n_codes)
    return owners
