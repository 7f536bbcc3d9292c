"""The sizes that trade time against memory on a CPU. None of them changes the model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Stored histograms may take this much, or this share of the binned table if that is more.
    # Boosting, whose slots are the widest, gets twice that.
    histogram_budget_bytes: int = 12 << 20
    histogram_budget_share: float = 0.2
    boosting_buffers: int = 12  # it gets so many at least, if they take no more than twice the table
    cached_histogram_bytes: int = 1 << 20  # a larger one does not stay in cache until it is searched
    drawn_budget_bytes: int = 2 << 20  # per thread, for histograms of drawn features
    # A node is small when it has fewer cells than this many times a histogram's entries.
    small_cells_per_entry: float = 0.5
    # Under the squared error, a small node of more rows is quicker to screen than to sum bin by bin.
    max_unscreened_rows: int = 32
    # Gini screens features in lanes if there are so many, with so many bins, in nodes of these sizes. Larger
    # nodes than the small ones take part only if fewer histograms fit the budget than subtraction needs.
    min_lane_features: int = 24
    min_lane_bins: int = 16
    lane_rows: tuple[int, int] = 40, 8192
    buffers_to_subtract: int = 8
    # Features are counted in tiles that fit the second-level cache, and that hold whole strips if they can.
    tile_bytes: int = 200 << 10
    max_tile_columns: int = 64
    tile_column_step: int = 16
    # A thread must have enough to pay for waking it, and a task for handing it over.
    min_thread_cells: int = 1 << 16
    min_task_cells: int = 1 << 13
    # Ctrl-C waits for a task, or for a whole tree whose levels have at most so many cells.
    max_task_cells: int = 1 << 26
    max_waited_cells: int = 1 << 25
    # Few enough for a row count to fit in the low bits of a sum of hessians.
    max_task_rows: int = (1 << 16) - 1
    tasks_per_thread: int = 4
    count_tasks_per_thread: int = 2  # each empties a tile
    subtrees_per_thread: int = 4
    max_wave_nodes: int = 128
    # Boosting's larger nodes go level by level, so that they share their trips to memory.
    boosting_subtree_rows: int = 4096
    # A piece's rows are sorted in the first-level cache.
    piece_rows: int = 4096
    # A subtree's rows are copied together once they fit this.
    compact_bytes: int = 1 << 20
    # Boosting copies a table of at most so many columns, if that takes at most this share of free memory.
    max_copied_columns: int = 256
    column_copy_share: float = 0.25
    short_rows: int = 4096  # a wider table of at most so many is copied too, also for a forest
    # Features that would fill less of a column of bytes go by their entries, if there are so many.
    least_column_fill: float = 1 / 16
    min_band_features: int = 16
    # Nodes get this much at first. A tree that needs more starts again with so many times the room.
    node_budget_bytes: int = 256 << 20
    node_room_factor: int = 8
    # In stepwise growth, a thread grows as many of a forest's trees at once as fit this.
    batch_budget_bytes: int = 96 << 20


TUNING = Tuning()
