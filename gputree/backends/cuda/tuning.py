"""The sizes that trade time against memory on a GPU. None of them changes the model.

They follow from the hardware's published limits; none has been tuned by measurement.
"""

from dataclasses import dataclass

# Compiled into the kernels.
WARP_LANES = 32
WORD_FEATURES = 4
BLOCK_THREADS = 256
COUNT_THREADS = 512
BIN_TILE_FEATURES = 16  # their edges take 32 KB of shared memory
MAX_SMALL_ROWS = 512  # a tile of a small node's bytes takes 16 KB
PARTITION_PIECE_ROWS = 256  # 8 rows in each lane's registers
DERIVATIVE_PIECE_ROWS = 512  # a warp's six atomics are spread over this many rows


@dataclass(frozen=True)
class Tuning:
    upload_chunk_bytes: int = 32 << 20
    sort_group_bytes: int = 256 << 20
    # Enough rows for a block to pay for loading its edges.
    bin_block_rows: int = 2048
    # Stored histograms may take this much, and at most this share of the free memory.
    histogram_budget_bytes: int = 4 << 30
    histogram_budget_share: float = 0.5
    # The same for the trees of a forest that grow at once. The host holds their totals.
    batch_budget_bytes: int = 2 << 30
    batch_budget_share: float = 0.5
    candidate_budget_bytes: int = 64 << 20
    # Two blocks of this size fit one multiprocessor of an H100.
    tile_bytes: int = 96 << 10
    max_tile_words: int = 32
    count_blocks_per_multiprocessor: int = 4
    min_count_piece_rows: int = 4096
    # Searching rows costs their number squared, and a stored histogram its channels.
    small_rows_per_channel: int = 64
    leaf_piece_rows: int = 1024


TUNING = Tuning()
