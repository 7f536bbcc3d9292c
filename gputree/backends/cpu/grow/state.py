"""What every stage reads and writes while trees grow."""

from typing import Any

from gputree.backends.cpu.native.intrinsics import Pointer
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import RareRoutines
from gputree.backends.cpu.native.structs import (
    Bytes,
    Floats,
    Int16,
    Int32,
    Int32s,
    Ints,
    Key,
    Labels,
    Record,
    Struct,
)
from gputree.backends.cpu.native.team import Crew
from gputree.backends.cpu.native.vectors import bits_float
from gputree.backends.cpu.table.binned import Layout
from gputree.core.criteria import shrunk_sum
from gputree.core.records import SPLIT_LEFT, WEIGHT_CHANNEL

# Rows of a deep node lie far apart. This many rows ahead covers a trip to memory.
PREFETCH_ROWS = 24
# Moving a row takes so little time that its byte must be asked for long before.
LOOK_AHEAD_ROWS = 4 * PREFETCH_ROWS
NO_NODE = -1

FOR_PACKED_TABLES = RareRoutines()
FOR_DRAWS = RareRoutines()
FOR_PACKED_DRAWS = RareRoutines()
FOR_LANES = RareRoutines()
FOR_WIDE_TABLES = RareRoutines()
FOR_LASSO = RareRoutines()
FOR_MULTIWAY = RareRoutines()
FOR_OTHER_CRITERIA = RareRoutines()
FOR_CONSTRAINTS = RareRoutines()
FOR_BUDGETS = RareRoutines()
FOR_COPIES = RareRoutines()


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
    tree_step: int  # from a tree's to the next one's; 0 if there is one tree, or trees share them
    is_compact: bool
    has_columns: bool
    columns: Bytes  # the same cells, column after column


class Node(Record):
    start: int  # in the row list
    key: Key
    tree_key: Key
    lowest: float  # the bounds on its mean
    highest: float
    count: Int32
    depth: Int32
    buffer: Int32
    heir: Int32  # a sibling that holds their parent's histogram, from which this node is yet to be taken
    is_open: Int16  # it is to be searched
    has_rows: Int16  # they have been moved to it, and no further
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


class Scale(Record):
    """What changes from one round of boosting to the next, as in `SearchRules` and `Targets`."""

    min_weight: int
    l2: float
    l1: float
    weight_exponent: int
    value_exponent: int


class Rules(Struct):
    """`SearchRules`."""

    criterion: int
    min_rows: int
    max_features: int
    tree_features: int
    multiway: bool
    bounded: bool
    restricted: bool
    roles: Ints
    random_cuts: bool
    groups: Ints
    n_group_words: int
    scale: Scale


class Histograms(Struct):
    """A buffer holds column after column, and a column holds its channels, each with a sum for every slot.

    Only the channels of the classes that a node has are written and read.
    """

    counts: Int32s  # the buffers, if they hold plain class counts
    sums: Ints  # and otherwise
    n_entries: int  # in a buffer
    slot_starts: Ints  # of the table's columns or, with the next, of a node's drawn features
    counts_drawn: bool
    drawn: Ints  # if so, (buffers, max_features): each one's features, and then NO_FEATURE
    subtracts: bool  # as in `HistogramRoom`
    n_columns: int
    is_counted: Bytes  # per column: the tree may split on it
    row_cells: int  # what counting a row costs
    tile_columns: int  # that a thread counts together
    small_rows: int  # as in `HistogramRoom`
    few_rows: int  # a small node of at most so many is summed over its occupied bins alone
    lane_slots: Ints  # per N_LANES features: the most slots of any, or 0 if they are not screened together
    min_lane_rows: int
    weight_bits: Ints  # one word: the bitwise or of the weights


class Growth(Struct):
    """What stepwise and resident growth have in common."""

    crew: Crew
    loner: Crew  # for steps too small to share
    table: Sample
    layout: Layout
    n_features: int
    offsets: Ints  # as in `Bins`
    # The `Channels`.
    has_classes: bool
    n_classes: int
    n_leaf_values: int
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


@inline
def tree_start(sample: Sample, place: int) -> int:
    """Where the weights and values begin of the tree that owns a place in the row list."""
    return place // (2 * sample.n_rows) * sample.tree_step if sample.tree_step else 0


@inline
def column_slots(growth: Growth, column: int) -> int:
    return growth.layout.slot_starts[column + 1] - growth.layout.slot_starts[column]


@inline
def record_words(growth: Growth) -> int:
    """Of a node in `Splits`."""
    return SPLIT_LEFT + growth.width


@inline
def weight_of(growth: Growth, totals: Pointer) -> int:
    weight = 0 if growth.has_classes else totals[WEIGHT_CHANNEL]
    for label in range(growth.n_classes):
        weight += totals[label]
    return weight


@inline
def mean_of(rules: Rules, value: int, weight: float) -> float:
    """As `Channels.mean`."""
    return shrunk_sum(float(value), rules.scale.l1) / (float(weight) + rules.scale.l2)


@inline
def as_float(number: Any) -> Any:
    """`float`, in steps that vectorise before AVX-512, which alone converts more than one int64 at a time."""
    high = bits_float((number >> 32 & 0xFFFFFFFF) ^ 0x4530000080000000) - (2.0**84 + 2.0**63 + 2.0**52)
    return high + bits_float(number & 0xFFFFFFFF | 0x4330000000000000)
