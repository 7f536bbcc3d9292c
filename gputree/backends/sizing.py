"""How many trees and histograms a local back end holds at once, and which features it counts together."""

import numpy as np

from gputree.backends.protocol import HistogramRoom
from gputree.core.records import Channels, SearchRules
from gputree.core.types import Array
from gputree.data.cuts import Bins

# Subtraction spares about two thirds of the rows, but needs every feature counted.
MAX_DRAWN_SHARE = 1 / 3


def histogram_layout(bins: Bins, rules: SearchRules) -> tuple[Array, bool]:
    """Where each counted feature's slots begin, with their number last; and whether only drawn ones are."""
    if rules.max_features > MAX_DRAWN_SHARE * rules.tree_features:
        return bins.offsets, False
    return np.arange(rules.max_features + 1) * (bins.n_bins.max() + 1), True


def histogram_room(
    budget_bytes: int, histogram_bytes: int, n_rows: int, small_rows: int, *, subtracts: bool
) -> HistogramRoom:
    """As many buffers as fit the budget and can be used. A large root gets one whatever it costs."""
    most_large_nodes = n_rows // (small_rows + 1)
    # A large node may need a second buffer for its small sibling.
    n_buffers = min(max(budget_bytes // histogram_bytes, 1), 2 * most_large_nodes)
    return HistogramRoom(n_buffers, small_rows, subtracts)


def batch_trees(budget_bytes: int, n_rows: int, channels: Channels, n_trees: int, n_at_once: int) -> int:
    """Batches of even size within the budget. A row costs four words, and at worst a node's totals."""
    fitting = max(budget_bytes // (8 * n_rows * (4 + channels.width)), 1)
    n_batches = -(-n_trees // (fitting * n_at_once)) * n_at_once
    return -(-n_trees // n_batches)


def tile_bounds(offsets: Array, max_slots: int, min_length: int, max_length: int) -> Array:
    """Cut the items between `offsets` into runs of at most `max_slots` slots, within limits of length."""
    n_items = len(offsets) - 1
    bounds = [0]
    while (first := bounds[-1]) < n_items:
        fitting = int(np.searchsorted(offsets, offsets[first] + max_slots, "right")) - 1 - first
        bounds.append(min(first + min(max(fitting, min_length), max_length), n_items))
    return np.array(bounds, np.int64)
