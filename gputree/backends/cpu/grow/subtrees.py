"""A thread finishes a subtree depth first, while its rows are in cache.

The smaller child goes first, so the stack holds at most one node, and one histogram, for each halving.
"""

from typing import Any, Self

import numpy as np

from gputree.backends.cpu.grow.books import (
    DEPTH,
    N_CLOSED_ROWS,
    N_NODES,
    Books,
    by_size,
    claim_buffer,
    hand_down,
    is_counted_anyway,
    is_large,
    propose,
)
from gputree.backends.cpu.grow.histogram import Counting, CountTask, Stripe, count_piece
from gputree.backends.cpu.grow.leaf_budget import Heap, pop, push
from gputree.backends.cpu.grow.leaves import LeafScratch, describe_leaf
from gputree.backends.cpu.grow.partition import MoveScratch, copy_rows, move_node
from gputree.backends.cpu.grow.search import search_node
from gputree.backends.cpu.grow.sources import SearchScratch
from gputree.backends.cpu.grow.state import (
    LOOK_AHEAD_ROWS,
    NO_NODE,
    Growth,
    Node,
    Sample,
    record_words,
    weight_of,
)
from gputree.backends.cpu.native.intrinsics import address, at, fetch_add
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import LINE_BYTES, Ints, Struct, aligned_zeros
from gputree.backends.cpu.native.team import is_cancelled, share
from gputree.core.records import NO_BUFFER, WEIGHT_CHANNEL
from gputree.core.types import BIN, LABEL, ROW, SUM

STACK_HEIGHT = 64
# Copying a subtree's rows costs about as much as a level does.
MIN_LEVELS_TO_COMPACT = 4
MIN_ROWS_TO_COMPACT = 256


class SubtreeScratch(Struct):
    search: SearchScratch
    moves: MoveScratch
    leaves: LeafScratch
    compact: Sample
    stack: Ints
    record: Ints
    task: CountTask
    stripe: Stripe
    first_buffer: int  # that the thread tries to claim

    @classmethod
    def allocate(cls, growth: Growth, compact_rows: int, **shared: Any) -> Self:
        return cls.scratch(
            leaves=LeafScratch.allocate(),
            compact=_compact_sample(growth, compact_rows),
            stack=STACK_HEIGHT,
            record=record_words(growth),
            task=1,
            stripe=1,
            **shared,
        )


class Subtrees(Struct):
    books: Books
    counting: Counting
    scratches: SubtreeScratch
    by_rows: Heap
    roots: Ints  # the largest first


def _compact_sample(growth: Growth, n_rows: int) -> Sample:
    row_step = 1 if growth.has_classes else 2
    amounts = np.empty(0 if growth.is_plain else row_step * n_rows, SUM)
    return Sample(
        cells=aligned_zeros(n_rows * growth.table.row_bytes + LINE_BYTES, BIN),
        row_bytes=growth.table.row_bytes,
        n_rows=n_rows,
        rows=np.zeros(2 * n_rows + LOOK_AHEAD_ROWS, ROW),
        labels=np.empty(n_rows if growth.has_classes else 0, LABEL),
        weights=amounts,
        values=amounts[1:],
        exact=np.empty(n_rows if growth.has_exact else 0),
        row_step=row_step,
        is_compact=True,
    )


@routine
def finish_subtrees(subtrees: Subtrees) -> bool:
    """Those below the nodes that hold rows and have no split yet. False if it was cancelled."""
    books, growth = subtrees.books, subtrees.books.growth
    subtrees.by_rows.length[0] = 0
    for index in range(books.counters[N_NODES]):
        node = growth.nodes[index]
        is_heir = node.buffer != NO_BUFFER
        is_unfinished = node.is_open != 0 or node.heir != NO_NODE or growth.has_exact
        if node.has_rows and node.first_child == NO_NODE and is_unfinished and not is_heir:
            n_rows = node.count + (0 if node.heir == NO_NODE else growth.nodes[node.heir].count)
            push(subtrees.by_rows, float(n_rows), 0, index)
    n_subtrees = subtrees.by_rows.length[0]
    for place in range(n_subtrees):
        subtrees.roots[place] = pop(subtrees.by_rows)
    return share(growth.crew, address(subtree_step), address(subtrees), n_subtrees)


@routine
def subtree_step(subtrees: Subtrees, thread: int, task: int) -> None:
    books, growth, scratch = subtrees.books, subtrees.books.growth, subtrees.scratches[thread]
    stack, n_stacked, compact_floor, n_unreported_rows = scratch.stack, 1, STACK_HEIGHT, 0
    stack[0] = subtrees.roots[task]
    while n_stacked and not is_cancelled(growth.crew):
        n_stacked -= 1
        height = n_stacked
        index, node = stack[height], growth.nodes[stack[height]]
        if height < compact_floor:
            compact_floor = STACK_HEIGHT
            if _repays_compacting(books, scratch, node):
                copy_rows(growth, node.start, node.count, scratch.compact, 0)
                node.start, compact_floor = 0, height
        sample = scratch.compact if height >= compact_floor else growth.table

        if node.heir != NO_NODE or (node.buffer == NO_BUFFER and _repays_storing(books, node)):
            _count(subtrees, scratch, sample, index)
        if node.heir != NO_NODE:
            stack[height], stack[height + 1] = node.heir, index
            node.heir = NO_NODE
            n_stacked += 2
            continue
        if node.is_open:
            search_node(growth, scratch.search, sample, index, scratch.record)
        if node.is_open and propose(books, sample, index, scratch.record):
            if hand_down(books, node):
                move_node(growth, scratch.moves, sample, node)
                smaller, larger = by_size(growth, node)
                if growth.nodes[smaller].heir == NO_NODE:
                    stack[n_stacked] = larger
                    n_stacked += 1
                stack[n_stacked] = smaller
                n_stacked += 1
                continue
        elif growth.has_exact:
            weight = float(weight_of(growth, at(growth.totals, index * growth.width)))
            describe_leaf(growth, scratch.leaves, sample, node, weight, at(books.moments, 2 * index))
        n_unreported_rows += node.count
        if n_unreported_rows >= growth.piece_rows:
            fetch_add(at(books.counters, N_CLOSED_ROWS), n_unreported_rows)
            books.counters[DEPTH] = max(books.counters[DEPTH], node.depth)
            n_unreported_rows = 0


@inline
def _repays_compacting(books: Books, scratch: SubtreeScratch, node: Node) -> bool:
    is_deep = node.is_open != 0 and node.depth + MIN_LEVELS_TO_COMPACT <= books.max_depth
    return is_deep and node.heir == NO_NODE and MIN_ROWS_TO_COMPACT <= node.count <= scratch.compact.n_rows


@inline
def _repays_storing(books: Books, node: Node) -> bool:
    """Only a band, or a child that inherits the histogram, makes it worth more than a tile at a time."""
    histograms, layout = books.growth.histograms, books.growth.layout
    may_be_inherited = node.depth + 1 < books.max_depth and histograms.subtracts
    return is_large(books, node) and (may_be_inherited or layout.n_columns > layout.n_byte_columns)


@inline
def _count(subtrees: Subtrees, scratch: SubtreeScratch, sample: Sample, index: int) -> None:
    books, task, stripe, search = subtrees.books, scratch.task, scratch.stripe, scratch.search
    node = books.growth.nodes[index]
    if is_large(books, node) or is_counted_anyway(books, node):
        node.buffer = claim_buffer(books, scratch.first_buffer)
    if node.buffer != NO_BUFFER or node.heir != NO_NODE:
        task.start, task.count = node.start, node.count
        stripe.node, stripe.end_column = index, books.growth.histograms.n_columns
        count_piece(subtrees.counting, search.counting, sample, task, stripe, scratch.stack)


@routine
def pool_moments(books: Books) -> None:
    """From the leaves up, each split gets its mean and variance. Children come after their parents."""
    growth = books.growth
    for index in range(books.counters[N_NODES] - 1, -1, -1):
        child = np.int64(growth.nodes[index].first_child)
        if child == NO_NODE:
            continue
        weights, left, right = (
            at(growth.totals, WEIGHT_CHANNEL),
            at(books.moments, 2 * child),
            at(books.moments, 2 * child + 2),
        )
        left_share = weights[child * growth.width] / float(weights[index * growth.width])
        right_share = weights[(child + 1) * growth.width] / float(weights[index * growth.width])
        mean = left_share * left[0] + right_share * right[0]
        mean = min(max(mean, min(left[0], right[0])), max(left[0], right[0])) + 0.0
        left_gap, right_gap = left[0] - mean, right[0] - mean
        left_part = left_share * (left[1] + left_gap * left_gap)
        books.moments[2 * index] = mean
        books.moments[2 * index + 1] = left_part + right_share * (right[1] + right_gap * right_gap)
