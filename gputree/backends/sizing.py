"""How many histograms a local back end stores, and which features it counts together."""

import numpy as np

from gputree.backends.protocol import HistogramRoom
from gputree.core.types import Array


def histogram_room(budget_bytes: int, histogram_bytes: int, n_rows: int, small_rows: int) -> HistogramRoom:
    """As many buffers as fit the budget and can be used. A large root gets one whatever it costs."""
    most_large_nodes = n_rows // (small_rows + 1)
    # A large node may need a second buffer for its small sibling.
    return HistogramRoom(min(max(budget_bytes // histogram_bytes, 1), 2 * most_large_nodes), small_rows)


def tile_bounds(offsets: Array, max_slots: int, min_length: int, max_length: int) -> Array:
    """Cut the items between `offsets` into runs of at most `max_slots` slots, within limits of length."""
    n_items = len(offsets) - 1
    bounds = [0]
    while (first := bounds[-1]) < n_items:
        fitting = int(np.searchsorted(offsets, offsets[first] + max_slots, "right")) - 1 - first
        bounds.append(min(first + min(max(fitting, min_length), max_length), n_items))
    return np.array(bounds, np.int64)
