"""The sizes that trade time against memory on a CPU. None of them changes the model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # Stored histograms may take this much, or this share of the binned table if that is more.
    # Boosting, whose slots are the widest, gets twice that.
    histogram_budget_bytes: int = 12 << 20
    histogram_budget_share: float = 0.2
    drawn_budget_bytes: int = 2 << 20  # per thread, for histograms of drawn features
    # A node is small when it has fewer cells than this many times a histogram's entries.
    small_cells_per_entry: float = 1.5
    # Features are counted in tiles whose slots fit the second-level cache.
    tile_bytes: int = 256 << 10
    min_tile_features: int = 16
    max_tile_features: int = 256
    # A task does at least enough to pay for waking a thread, and at most what Ctrl-C may wait for.
    min_task_cells: int = 1 << 19
    max_task_cells: int = 1 << 26
    tasks_per_thread: int = 4
    # A piece's rows are sorted in the first-level cache.
    partition_piece_rows: int = 4096
    # Pieces of at least this mean length are taken in the table's order. Shorter ones gain too little.
    min_swept_piece_rows: int = 2048
    # In boosting, so many columns may be copied for partitioning, within so many bytes.
    max_column_copies: int = 32
    column_budget_bytes: int = 128 << 20
    # A thread grows as many of a forest's trees at once as fit this, to share the scheduler's calls.
    batch_budget_bytes: int = 96 << 20
    # Rows times trees in a task of prediction, at least and at most, for the same two reasons as above.
    walks_per_task: tuple[int, int] = 1 << 14, 1 << 22


TUNING = Tuning()
