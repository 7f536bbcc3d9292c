"""Resident growth's decisions about one node: the twin of growth/stop_rules.py and growth/branching.py.

A split is first proposed, which gives the node children without rows. Unless a leaf budget withdraws it, it
is then carried out.
"""

import math

import numpy as np

from gputree.backends.cpu.grow.state import NO_NODE, Growth, Node, Sample, mean_of, weight_of
from gputree.backends.cpu.native.intrinsics import Pointer, at, exchange, fetch_add, load_shared
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Ints, Key, Struct
from gputree.backends.cpu.native.vectors import bits_float
from gputree.backends.row_ranges import other_half
from gputree.core.criteria import KOLMOGOROV_SMIRNOV, lasso_score, penalised_gain
from gputree.core.hashing import mix
from gputree.core.records import (
    CATEGORICAL,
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
N_NODES, N_TABLES, DEPTH, N_CLOSED_ROWS, N_COUNTERS = range(5)
ROOT = 0


class Books(Struct):
    """One tree's."""

    growth: Growth
    # The limits.
    max_depth: int
    min_rows_to_split: int
    min_impurity_decrease: float
    is_categorical: Bytes
    derived: bool  # as in `Targets`
    # The nodes and their histograms.
    counters: Ints
    node_capacity: int
    gains: Floats  # per node with a proposed split
    moments: Floats  # (nodes, 2): with exact targets, the mean and the variance
    n_buffers: int
    is_buffer_taken: Ints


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
def release_buffer(books: Books, node: Node) -> None:
    if node.buffer != NO_BUFFER:
        exchange(at(books.is_buffer_taken, node.buffer), 0)
        node.buffer = NO_BUFFER


@inline
def is_large(books: Books, node: Node) -> bool:
    """It is to be searched, and from a histogram."""
    return node.is_open != 0 and node.count > books.growth.histograms.small_rows


@inline
def is_counted_anyway(books: Books, node: Node) -> bool:
    """For its heir's sake, so that a buffer spares counting it again for its own search."""
    return node.is_open != 0 and node.heir != NO_NODE and node.count > books.growth.histograms.few_rows


@routine
def open_node(books: Books, index: int, depth: int, key: Key, start: int) -> None:
    """Enter a leaf whose totals are known, and decide whether it is searched."""
    growth, node = books.growth, books.growth.nodes[index]
    totals, rules = at(growth.totals, index * growth.width), growth.rules
    weight, n_present = weight_of(growth, totals), 0
    for label in range(growth.n_classes):
        n_present += totals[label] != 0
    node.depth, node.key, node.start = depth, key, start
    node.tree_key = growth.nodes[ROOT].key
    node.count = totals[growth.width - 1] if growth.weighted else weight
    node.buffer, node.heir, node.first_child = NO_BUFFER, NO_NODE, NO_NODE
    node.lowest, node.highest = -np.inf, np.inf
    node.has_rows = index == ROOT
    enough_rows = node.count >= books.min_rows_to_split and node.count // 2 >= rules.min_rows
    enough_weight = weight // 2 >= rules.scale.min_weight
    node.is_open = depth < books.max_depth and enough_rows and enough_weight and n_present != 1


@routine
def propose(books: Books, sample: Sample, index: int, record: Ints) -> bool:
    """Give a searched node children if its split is acceptable. Otherwise it is a leaf."""
    growth, node, first_child = books.growth, books.growth.nodes[index], books.node_capacity
    gain = _gain(growth, index, record)
    if record[SPLIT_FEATURE] != NO_FEATURE and _is_enough(books, gain):
        first_child = fetch_add(at(books.counters, N_NODES), 2)
    if first_child + 2 > books.node_capacity:
        node.is_open = False
        release_buffer(books, node)
        return False

    totals, left = at(growth.totals, index * growth.width), at(growth.totals, first_child * growth.width)
    for channel in range(growth.width):
        left[channel] = record[SPLIT_LEFT + channel]
        left[growth.width + channel] = totals[channel] - record[SPLIT_LEFT + channel]
    books.gains[index] = gain
    node.first_child, start = first_child, other_half(node.start, sample.n_rows)
    for branch in range(2):
        child = growth.nodes[first_child + branch]
        open_node(books, first_child + branch, node.depth + 1, mix(node.key ^ mix(KEY(branch))), start)
        child.lowest, child.highest = node.lowest, node.highest
        start += child.count
    _branch_out(books, node, record)
    n_words = growth.rules.n_group_words
    for word in range(n_words):
        kept = growth.node_groups[index * n_words + word] & growth.rules.groups[node.feature * n_words + word]
        growth.node_groups[first_child * n_words + word] = kept
        growth.node_groups[(first_child + 1) * n_words + word] = kept
    if not (growth.histograms.subtracts and is_large(books, growth.nodes[by_size(growth, node)[1]])):
        release_buffer(books, node)
    return True


@routine
def hand_down(books: Books, node: Node) -> bool:
    """Carry out a split, but for moving the rows. Returns whether the children need them.

    The smaller child is to be counted, and the larger gets the rest of the histogram.
    """
    growth, left = books.growth, books.growth.nodes[node.first_child]
    smaller, larger = by_size(growth, node)
    if node.buffer != NO_BUFFER and growth.nodes[larger].is_open:
        growth.nodes[smaller].heir, growth.nodes[larger].buffer = larger, node.buffer
        node.buffer = NO_BUFFER
    release_buffer(books, node)
    are_needed = growth.has_exact or left.is_open != 0 or left[1].is_open != 0
    left.has_rows = left[1].has_rows = are_needed
    node.has_rows = not are_needed
    return are_needed


@inline
def by_size(growth: Growth, node: Node) -> tuple[int, int]:
    """Its smaller child and its larger."""
    left = node.first_child
    is_right_larger = growth.nodes[left + 1].count > growth.nodes[left].count
    return (left, left + 1) if is_right_larger else (left + 1, left)


@inline
def _gain(growth: Growth, index: int, record: Pointer) -> float:
    totals, scale = at(growth.totals, index * growth.width), growth.rules.scale
    score = bits_float(record[SPLIT_TIE if growth.rules.criterion == KOLMOGOROV_SMIRNOV else SPLIT_SCORE])
    if scale.l1:
        return score - lasso_score(float(totals[VALUE_CHANNEL]), totals[WEIGHT_CHANNEL] + scale.l2, scale.l1)
    if scale.l2:
        return penalised_gain(score, totals[VALUE_CHANNEL], totals[WEIGHT_CHANNEL], scale.l2)
    return score


@inline
def _is_enough(books: Books, gain: float) -> bool:
    growth, scale, least = books.growth, books.growth.rules.scale, books.min_impurity_decrease
    if books.derived:
        return gain > math.ldexp(least, scale.weight_exponent + 2 * scale.value_exponent)
    if not least:
        return True
    return (
        math.ldexp(gain / weight_of(growth, growth.totals) * GAIN_SLACK, -2 * scale.value_exponent) >= least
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
