"""What the kernels read and write while trees grow."""

from gputree.backends.cpu.intrinsics import Pointer
from gputree.backends.cpu.jit import inline
from gputree.backends.cpu.structs import (
    Bytes,
    Float32s,
    Floats,
    Int16,
    Int32,
    Int32s,
    Ints,
    Key,
    Labels,
    Record,
    Struct,
    UInt16s,
)
from gputree.core.criteria import shrunk_sum
from gputree.core.records import WEIGHT_CHANNEL
from gputree.core.types import Array

# Rows of a deep node lie far apart. This many rows ahead covers a trip to memory.
PREFETCH_ROWS = 24
# Moving a row takes so little time that its byte must be asked for long before.
LOOK_AHEAD_ROWS = 4 * PREFETCH_ROWS
# Visiting a row for one byte or target costs about as much as counting this many cells.
ROW_VISIT_CELLS = 6
NO_NODE = -1


class Sample(Struct):
    """Binned rows and what each adds: the whole table, or a compact copy of a subtree's rows."""

    cells: Bytes  # row after row, with LINE_BYTES of padding at the end
    row_bytes: int  # from a row to the next
    n_rows: int  # that it has room for
    rows: Int32s  # the row list of `RowRanges`, with LOOK_AHEAD_ROWS of padding
    labels: Labels
    weights: Ints
    values: Ints
    exact: Floats
    row_step: int  # from a row's weight or value to the next; 2 where they alternate, to share a cache line
    tree_step: int  # from a tree's to the next one's; 0 if trees share them
    is_compact: bool
    table_rows: Int32s  # of a compact copy: where each row came from
    has_columns: bool
    columns: Bytes  # the same cells, column after column
    entries: UInt16s  # with the next, as in `BinnedTable`
    entry_starts: Ints


class Node(Record):
    start: int  # in the row list
    key: Key
    lowest: float  # the bounds on its mean
    highest: float
    count: Int32
    tree: Int32
    depth: Int32
    buffer: Int32
    heir: Int32  # a sibling that holds their parent's histogram, from which this node is yet to be taken
    is_open: Int32  # it is to be searched
    # Its split.
    first_child: Int32  # NO_NODE in a leaf
    feature: Int32
    table: Int32  # as in `Moves`
    n_children: Int16
    last_left_bin: Int16
    next_bin: Int16
    missing_branch: Int16


class Piece(Record):
    """A run of a node's rows."""

    start: int
    count: Int32
    node: Int32


class CountTask(Record):
    """A run of a node's rows, and a range of the histogram's columns."""

    start: int
    count: Int32
    node: Int32
    first_column: Int32
    end_column: Int32


class Rules(Struct):
    """`SearchRules`."""

    criterion: int
    min_rows: int
    min_weight: int
    max_features: int
    multiway: bool
    bounded: bool
    restricted: bool
    roles: Ints
    random_cuts: bool
    l2: float
    l1: float
    groups: Ints
    n_group_words: int


class Histograms(Struct):
    """A buffer holds column after column, and a column holds its channels, each with a sum for every bin.

    Only the channels of the classes that a node has are written and read.
    """

    counts: Int32s  # the buffers, if they hold plain class counts
    sums: Ints  # and otherwise
    n_entries: int  # in a buffer
    slot_starts: Ints  # with the next, the `histogram_layout`
    counts_drawn: bool
    counts_entries: bool
    n_columns: int
    tile_columns: int  # that a thread counts together
    small_rows: int  # as in `HistogramRoom`
    lane_slots: Ints  # per N_LANES features: the most slots of any, or 0 if they are not screened together
    min_lane_rows: int
    weight_bits: int  # of the largest weight
    locks: Ints  # per buffer, for threads that add to it


class Growth(Struct):
    """What stepwise and resident growth have in common."""

    table: Sample
    n_features: int
    offsets: Ints  # as in `Bins`
    n_classes: int  # with the next two, the `Channels`
    weighted: bool
    width: int
    is_plain: bool  # rows are only counted, by class
    has_exact: bool
    whole_weights: bool
    rules: Rules
    xlog2x: Floats
    histograms: Histograms
    nodes: Node
    totals: Ints  # (nodes, channels)
    node_groups: Ints  # as in `Frontier`
    tables: Bytes  # as in `Moves`
    cursors: Ints  # per node: where its next rows go, while its parent's are moved in pieces
    piece_rows: int


class Walk(Record):
    """How far a thread has come in its subtree."""

    n_stacked: int
    compact_floor: int  # the nodes from this height of the stack up lie in the compact copy
    # For the progress bar.
    depth: int
    n_closed_rows: int


class Scratch(Struct):
    """One thread's working space."""

    # A block of rows that is being counted, or a small node.
    row_starts: Ints  # per row: its place among the cells,
    row_planes: Int32s  # where its class begins in a column's sums,
    row_pairs: Ints  # and the two amounts that it adds
    block_cells: Bytes  # (tile's columns, BLOCK_STEP)
    block_totals: Ints  # a pair for each class
    spread_columns: Ints  # those of the block in which no bin holds most rows
    # The tile: (columns, classes, PLANE_SLOTS) of counts or of pairs, all zero between uses.
    tile_counts: Int32s
    tile_pairs: Ints
    column_counts: Int32s  # one of its columns, laid out as in a buffer
    column_sums: Ints
    order: Ints  # the node's features, by their position in its order
    # A small node.
    channels: Ints  # the node's channels that are in use
    channel_starts: Ints  # per class: where its bins begin in `small_sums`
    varies: Bytes  # per feature: nonzero if the rows differ in it
    strip: Bytes  # (rows, STRIP_FEATURES): a copy of some of the rows' cells,
    strip_starts: Ints  # and each row's place in it
    small_sums: Ints  # (channels in use, 256); all zero between features
    marks: Bytes  # per bin: nonzero if occupied; all zero between features
    lane_counts: UInt16s  # (classes in use, LANE_PLANE)
    lane_rows: UInt16s  # (bins, lanes): their sum over the classes
    lane_bounds: Float32s
    lane_bound_bits: Int32s  # the same memory
    # One feature's cuts.
    occupied: Ints  # the occupied bins, in order
    running: Ints  # (channels in use + 1, cuts + 1): what each cut sends left, and last the totals
    floats: Floats  # (4, MAX_CUTS): scores, tie scores, and room to compute them
    per_bin: Ints  # of a categorical feature: (channels in use, occupied bins), not running,
    ranks: Ints  # and each occupied bin's place in the order that is cut
    record: Ints  # the node's best split, as a row of `Splits`
    feature_records: Ints  # for the gain ratio: each feature's
    # A piece.
    piece_rows: Int32s  # (2, rows)
    branches: Bytes
    places: Ints  # per branch
    piece_totals: Ints
    run_floats: Floats  # for boosting's derivatives
    # A subtree.
    walk: Walk
    stack: Ints
    compact: Sample
    count_task: CountTask
    first_buffer: int  # where it looks for a free one


@inline
def tree_start(sample: Sample, place: int) -> int:
    """Where the weights and values begin of the tree that owns a place in the row list."""
    return place // (2 * sample.n_rows) * sample.tree_step if sample.tree_step else 0


@inline
def weight_of(growth: Growth, totals: Pointer) -> int:
    weight = 0 if growth.n_classes else totals[WEIGHT_CHANNEL]
    for label in range(growth.n_classes):
        weight += totals[label]
    return weight


@inline
def mean_of(rules: Rules, value: int, weight: float) -> float:
    """As `Channels.mean`."""
    return shrunk_sum(float(value), rules.l1) / (float(weight) + rules.l2)


def read_only(array: Array) -> Array:
    """Users' arrays may be, and each form would compile a kernel again."""
    view = array.view()
    view.flags.writeable = False
    return view
