"""Resident growth's decisions about one node: the twin of growth/stop_rules.py and growth/branching.py."""

import math

import numpy as np

from gputree.backends.cpu.grow.renewal import Renewal
from gputree.backends.cpu.grow.state import (
    NO_NODE,
    CountTask,
    Growth,
    Node,
    Piece,
    Sample,
    Scratch,
    mean_of,
    weight_of,
)
from gputree.backends.cpu.native.intrinsics import Pointer, at, bits_float, exchange, fetch_add, load_shared
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Ints, Key, Struct
from gputree.backends.cpu.split import search_node
from gputree.backends.row_ranges import other_half
from gputree.core.criteria import KOLMOGOROV_SMIRNOV, lasso_score, penalised_gain
from gputree.core.hashing import mix
from gputree.core.records import (
    CATEGORICAL,
    DRAW_AGAIN,
    FREE,
    GAIN_SLACK,
    MASK_WORDS,
    MISSING_LEFT,
    NO_BUFFER,
    NO_FEATURE,
    NO_TABLE,
    NONE_MISSING,
    RISING,
    SPLIT_BIN,
    SPLIT_FEATURE,
    SPLIT_LEFT,
    SPLIT_MASKS,
    SPLIT_MISSING,
    SPLIT_NEXT_BIN,
    SPLIT_SCORE,
    SPLIT_TIE,
    VALUE_CHANNEL,
    WEIGHT_CHANNEL,
)
from gputree.core.types import BYTE_VALUES, KEY

# Places in `Books.counters`. Nodes are counted on when there is no more room for them.
N_NODES, N_TABLES, N_PENDING, N_WAVE, N_SUBTREES, N_RESIDUALS, N_COUNTERS = range(7)


class Books(Struct):
    growth: Growth
    # The limits.
    max_depth: int
    min_rows_to_split: int
    min_impurity_decrease: float
    is_categorical: Bytes
    # As in `Targets`.
    derived: bool
    weight_exponent: int
    value_exponent: int
    # The nodes and their histograms.
    counters: Ints
    node_capacity: int
    n_buffers: int
    is_buffer_taken: Ints
    n_reserved: int  # the first buffers are never inherited, so each wave finds them free
    # What becomes of a leaf's rows.
    leaves_need_rows: bool
    moments: Floats  # (nodes, 2): with exact targets, the mean and the variance; or a renewed step
    scores: Floats  # (trees, rows): otherwise, the leaf's step is added to these
    learning_rate: float
    max_step: float
    renews_leaves: bool
    renewal: Renewal
    # The work lists.
    pending: Ints  # nodes that wait for a wave
    wave: Ints
    counted: Ints  # those of its nodes that are counted, or whose rows are moved
    count_tasks: CountTask
    pieces: Piece
    subtrees: Ints  # each the rows, times 2^32, plus the node
    # The sizes of tasks.
    subtree_rows: int
    n_tasks: int  # that a wave is counted in, within the next three
    min_task_cells: int
    max_task_cells: int
    max_task_rows: int


@routine
def claim_buffer(books: Books, first_choice: int) -> int:
    """A free one, from that on and round again, or NO_BUFFER."""
    for offset in range(books.n_buffers):
        buffer = first_choice + offset
        buffer -= books.n_buffers if buffer >= books.n_buffers else 0
        is_taken = at(books.is_buffer_taken, buffer)
        if not load_shared(is_taken) and not exchange(is_taken, 1):
            return buffer
    return NO_BUFFER


@inline
def _release_buffer(books: Books, node: Node) -> None:
    if node.buffer != NO_BUFFER:
        exchange(at(books.is_buffer_taken, node.buffer), 0)
        node.buffer = NO_BUFFER


@inline
def is_large(books: Books, node: Node) -> bool:
    """It is to be searched, and from a histogram."""
    return node.is_open != 0 and node.count > books.growth.histograms.small_rows


@routine
def open_node(books: Books, index: int, tree: int, depth: int, key: Key, start: int) -> None:
    """Enter a leaf whose totals are known, and decide whether it is searched."""
    growth, node = books.growth, books.growth.nodes[index]
    totals, rules = at(growth.totals, index * growth.width), growth.rules
    weight, n_present = weight_of(growth, totals), 0
    for label in range(growth.n_classes):
        n_present += totals[label] != 0
    node.tree, node.depth, node.key, node.start = tree, depth, key, start
    node.count = totals[growth.width - 1] if growth.weighted else weight
    node.buffer, node.heir, node.first_child = NO_BUFFER, NO_NODE, NO_NODE
    node.lowest, node.highest = -np.inf, np.inf
    enough_rows = node.count >= books.min_rows_to_split and node.count // 2 >= rules.min_rows
    node.is_open = (
        depth < books.max_depth and enough_rows and weight // 2 >= rules.min_weight and n_present != 1
    )


@routine
def settle(books: Books, scratch: Scratch, sample: Sample, index: int) -> bool:
    """Search an open node, and give it children if its split is accepted. No row is moved yet."""
    growth, node, record = books.growth, books.growth.nodes[index], scratch.record
    scratch.walk.depth = max(scratch.walk.depth, node.depth)
    search_node(growth, scratch, sample, index, 0, record)
    if record[SPLIT_FEATURE] == DRAW_AGAIN:
        _release_buffer(books, node)
        search_node(growth, scratch, sample, index, growth.rules.max_features, record)
    first_child = books.node_capacity
    if _gains_enough(books, index, record):
        first_child = fetch_add(at(books.counters, N_NODES), 2)
    if first_child + 2 > books.node_capacity:
        _release_buffer(books, node)
        scratch.walk.n_closed_rows += node.count
        return False

    totals, left = at(growth.totals, index * growth.width), at(growth.totals, first_child * growth.width)
    for channel in range(growth.width):
        left[channel] = record[SPLIT_LEFT + channel]
        left[growth.width + channel] = totals[channel] - record[SPLIT_LEFT + channel]
    node.first_child, start = first_child, other_half(node.start, sample.n_rows)
    for branch in range(2):
        child = growth.nodes[first_child + branch]
        open_node(
            books, first_child + branch, node.tree, node.depth + 1, mix(node.key ^ mix(KEY(branch))), start
        )
        child.lowest, child.highest = node.lowest, node.highest
        start += child.count
        scratch.walk.n_closed_rows += 0 if child.is_open else child.count
    _branch_out(books, node, record)
    n_words = growth.rules.n_group_words
    for word in range(n_words):
        kept = growth.node_groups[index * n_words + word] & growth.rules.groups[node.feature * n_words + word]
        growth.node_groups[first_child * n_words + word] = kept
        growth.node_groups[(first_child + 1) * n_words + word] = kept

    # The smaller child is counted, and the larger gets the rest of the histogram.
    smaller, larger = by_size(growth, node)
    is_inherited = node.buffer >= books.n_reserved and not growth.histograms.counts_drawn
    if is_inherited and is_large(books, growth.nodes[larger]):
        growth.nodes[smaller].heir, growth.nodes[larger].buffer = larger, node.buffer
        node.buffer = NO_BUFFER
    _release_buffer(books, node)
    return True


@inline
def by_size(growth: Growth, node: Node) -> tuple[int, int]:
    """Its smaller child and its larger."""
    left = node.first_child
    is_right_larger = growth.nodes[left + 1].count > growth.nodes[left].count
    return (left, left + 1) if is_right_larger else (left + 1, left)


@inline
def children_need_rows(books: Books, node: Node) -> bool:
    left = books.growth.nodes[node.first_child]
    return books.leaves_need_rows or left.is_open != 0 or left[1].is_open != 0


@inline
def _gains_enough(books: Books, index: int, record: Pointer) -> bool:
    growth, rules = books.growth, books.growth.rules
    if record[SPLIT_FEATURE] == NO_FEATURE:
        return False
    gain = bits_float(record[SPLIT_TIE if rules.criterion == KOLMOGOROV_SMIRNOV else SPLIT_SCORE])
    totals = at(growth.totals, index * growth.width)
    if rules.l1:
        gain -= lasso_score(float(totals[VALUE_CHANNEL]), totals[WEIGHT_CHANNEL] + rules.l2, rules.l1)
    elif rules.l2:
        gain = penalised_gain(gain, totals[VALUE_CHANNEL], totals[WEIGHT_CHANNEL], rules.l2)
    if books.derived:
        return gain > math.ldexp(
            books.min_impurity_decrease, books.weight_exponent + 2 * books.value_exponent
        )
    if not books.min_impurity_decrease:
        return True
    tree_weight = weight_of(growth, at(growth.totals, growth.nodes[index].tree * growth.width))
    return (
        math.ldexp(gain / tree_weight * GAIN_SLACK, -2 * books.value_exponent) >= books.min_impurity_decrease
    )


@routine
def _branch_out(books: Books, node: Node, record: Ints) -> None:
    """Enter how rows find their children, and the children's bounds."""
    growth, feature = books.growth, record[SPLIT_FEATURE]
    rules, missing_bin = growth.rules, growth.offsets[feature + 1] - growth.offsets[feature] - 1
    node.feature, node.n_children, node.table = feature, 2, NO_TABLE
    node.last_left_bin, node.next_bin = record[SPLIT_BIN], record[SPLIT_NEXT_BIN]
    if rules.random_cuts and node.next_bin != missing_bin:
        node.next_bin = node.last_left_bin + 1  # the threshold stays where it was drawn

    left, right = (
        at(growth.totals, node.first_child * growth.width),
        at(growth.totals, (node.first_child + 1) * growth.width),
    )
    left_weight, right_weight = weight_of(growth, left), weight_of(growth, right)
    role = rules.roles[feature]
    if role == CATEGORICAL or record[SPLIT_MISSING] == NONE_MISSING:
        node.missing_branch = left_weight <= right_weight  # with none to learn from, follow the heavier child
    else:
        node.missing_branch = record[SPLIT_MISSING] != MISSING_LEFT
    if books.is_categorical[feature]:
        node.table = fetch_add(at(books.counters, N_TABLES), 1)
        _write_table(
            node, at(record, SPLIT_MASKS), role, missing_bin, at(growth.tables, node.table * BYTE_VALUES)
        )

    if role != FREE and role != CATEGORICAL and node.next_bin != missing_bin:
        left_mean = mean_of(rules, left[VALUE_CHANNEL], left_weight)
        right_mean = mean_of(rules, right[VALUE_CHANNEL], right_weight)
        divide_bounds(growth.nodes[node.first_child], role, left_mean, right_mean)


@routine
def divide_bounds(left: Node, direction: int, left_mean: float, right_mean: float) -> None:
    """As in growth/monotonic.py, for two siblings that have their parent's bounds."""
    middle = min(max(left_mean / 2 + right_mean / 2, left.lowest), left.highest)
    left[0 if direction == RISING else 1].highest = middle
    left[1 if direction == RISING else 0].lowest = middle


@inline
def _write_table(node: Node, masks: Pointer, role: int, missing_bin: int, table: Pointer) -> None:
    """Categories without rows here follow the missing values or, if their bins have an order, that."""
    if role != CATEGORICAL:
        middle = (
            missing_bin if node.next_bin == missing_bin else (node.last_left_bin + node.next_bin + 1) // 2
        )
        for bin_ in range(missing_bin):
            table[bin_] = bin_ >= middle
        table[missing_bin] = node.missing_branch
        return
    for bin_ in range(missing_bin, -1, -1):
        is_occupied = masks[bin_ >> 6] >> (bin_ & 63) & 1
        goes_left = masks[MASK_WORDS + (bin_ >> 6)] >> (bin_ & 63) & 1
        table[bin_] = 1 - goes_left if is_occupied else node.missing_branch
        node.missing_branch = table[missing_bin]
