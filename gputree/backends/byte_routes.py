"""Trees in a form that routes the rows of the binned table."""

import numpy as np

from gputree.core.segments import ranks_within, starts
from gputree.core.types import BYTE_VALUES, Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import Ensemble
from gputree.model.tree import UNDEFINED

# Columns of a node, in 32-bit words. The mask has a bit for each bin that goes right.
BYTE_FEATURE, BYTE_CHILD, BYTE_MASK = range(3)
BYTE_WIDTH = BYTE_MASK + BYTE_VALUES // 32


def byte_routes(step: Ensemble, bins: Bins) -> tuple[Array, Array, Array]:
    """Each tree's root, and each node's route and outputs. A leaf leads to itself."""
    roots, is_split = starts(step.node_count), step.feature != UNDEFINED
    feature, by_category = step.feature[is_split], step.category_count > 0
    goes_right = np.arange(BYTE_VALUES) > bins.last_left_bins(feature, step.threshold)[:, None]
    # A category's byte is its bin. The first entry, that of missing values, is set below.
    split = np.repeat(np.flatnonzero(by_category), step.category_count[by_category])
    goes_right[split, ranks_within(step.category_count) - 1] = step.category_branch
    goes_right[np.arange(len(feature)), bins.n_bins[feature]] = step.missing_branch

    routes = np.zeros((len(is_split), BYTE_WIDTH), np.uint32)
    first_child = np.repeat(roots, step.node_count) + step.first_children
    routes[:, BYTE_CHILD] = np.where(is_split, first_child, np.arange(len(is_split)))
    routes[is_split, BYTE_FEATURE] = feature
    routes[is_split, BYTE_MASK:] = np.packbits(goes_right, axis=1, bitorder="little").view("<u4")
    values = np.zeros((len(is_split), step.leaf_outputs))
    values[~is_split] = step.entry_value.reshape(-1, step.leaf_outputs)
    return roots, routes, values
