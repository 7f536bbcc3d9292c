"""The least device memory that a fit needs. Budgets shrink to what is free, but these do not."""

from gputree.backends.cuda.binned import row_bytes_for
from gputree.backends.cuda.tables import upload_rows
from gputree.core.hashing import sample_capacity
from gputree.core.records import Channels
from gputree.core.types import BYTE_VALUES
from gputree.data.table import Table

CUTTING_BYTES = 12  # for each bin that a feature may get: its edge, and the end of its run


def least_bytes(table: Table, state_bytes: int, channels: Channels) -> int:
    """The binned table, and the buffers of binning or of growth, which are not held together."""
    # Labels, or exact and fixed-point targets; and any weights.
    target_bytes = (2 if channels.has_classes else 16) + (8 if channels.weighted else 0)
    growth = table.n_rows * (state_bytes + target_bytes)
    if table.is_sparse:  # how many bytes its features share shows only in binning
        return table.n_rows * row_bytes_for(1) + growth
    n_slots = table.n_features * min(BYTE_VALUES, table.n_rows + 1)
    growth += n_slots * channels.width * channels.histogram_type.itemsize  # the root's histogram
    binning = n_slots * CUTTING_BYTES
    binning += 2 * 8 * min(sample_capacity(table.n_rows), table.n_rows)  # one column, sorted by merging
    if not (table.on_device or table.on_cluster):
        binning += upload_rows(table) * table.n_features * table.float_type.itemsize
    return table.n_rows * row_bytes_for(table.n_features) + max(binning, growth)
