"""The sizes that trade time against memory on a GPU. None of them changes the model.

They follow from the hardware's published limits; none has been tuned by measurement.
"""

from dataclasses import dataclass

# Compiled into the kernels.
WARP_LANES = 32
WORD_FEATURES = 4
BLOCK_THREADS = 256
SECTOR_BYTES = 32
COUNT_THREADS = 1024  # a tile may leave no room for a second block
DRAWN_COUNT_THREADS = 512  # these need more registers
SLICE_FEATURES = 16  # a small node's features are shared out in multiples of this
BIN_TILE_FEATURES = 16  # their edges take 32 KB of shared memory
SORT_TILE_KEYS = 2048  # twice these take 32 KB
PIECE_ROWS = 256  # 8 rows in each lane's registers
PURITY_SLICES = 64  # warps that share the rows of a large node, in case all its targets are equal
CLASS_SLOTS = 1 << 14  # a hash table that the most classes fill to a quarter
SHAP_THREADS = 128
SHAP_TILE_POINTS = 256  # their factors take 8 KB
MEDIAN_RANK = -1
SHARING_WINDOW = 1024  # a dense table's features share bytes only with those of their own window

# What `search_nodes` may take of shared memory besides its histograms.
SEARCH_STATIC_BYTES = 28 << 10


@dataclass(frozen=True)
class Tuning:
    # Kernels stride through their work, so a grid need only fill the card.
    blocks_per_multiprocessor: int = 8
    # A thread fills one chunk of pinned memory at a time. The second size is for all chunks together.
    upload_chunk_bytes: int = 8 << 20
    pinned_bytes: int = 128 << 20
    sort_group_bytes: int = 256 << 20
    # Enough rows for a block to pay for loading its edges.
    bin_block_rows: int = 2048
    # Each budget is also at most this share of the memory that is free when it is spent.
    budget_share: float = 0.4
    histogram_budget_bytes: int = 4 << 30
    batch_budget_bytes: int = 8 << 30  # for the trees of a forest that grow at once
    node_budget_bytes: int = 2 << 30  # for room that is taken before the nodes are known to need it
    scratch_budget_bytes: int = 256 << 20  # for blocks' histograms of many classes, and for finished rounds
    shap_budget_bytes: int = 2 << 30  # for the paths and running values of all blocks
    shap_room_bytes: int = 112 << 10  # of shared memory: trees of depth 9, and two blocks in an H100's
    # Two blocks of this size fit one multiprocessor of an H100.
    search_bytes: int = 96 << 10
    # Boosting's tile of 32 columns takes 160 KB. The rest of an H100's 256 KB is its cache.
    tile_bytes: int = 192 << 10
    max_tile_words: int = 32
    count_blocks_per_multiprocessor: int = 2
    min_count_rows: int = 4096
    # A node of more rows gets a stored histogram, which many blocks count and its children subtract from.
    medium_rows: int = 2048
    # One block keeps the books of a level of up to so many nodes, which spares a launch.
    one_block_nodes: int = 512
    # Rows are moved by a copy of the table in columns. A smaller table stays in the cache as it is.
    least_copied_bytes: int = 4 << 20
    column_budget_bytes: int = 8 << 30
    # The host asks again whether any node is still open after so many levels, then twice as many, and so on.
    levels_per_wait: int = 4
    # Boosting reads its history this often, so that progress is true and Ctrl-C is prompt.
    rounds_per_wait: int = 32

    def budget(self, most_bytes: int, free_bytes: int) -> int:
        return min(most_bytes, int(self.budget_share * free_bytes))


TUNING = Tuning()
