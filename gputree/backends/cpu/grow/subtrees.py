"""A thread finishes a subtree depth first, while its rows are in cache.

The smaller child goes first, so the stack holds at most one node, and one histogram, for each halving.
"""

import math

from gputree.backends.cpu.grow.books import (
    N_RESIDUALS,
    N_SUBTREES,
    Books,
    by_size,
    children_need_rows,
    claim_buffer,
    is_large,
    settle,
)
from gputree.backends.cpu.grow.histogram import count_columns
from gputree.backends.cpu.grow.leaves import describe_leaf
from gputree.backends.cpu.grow.partition import copy_rows, move_node
from gputree.backends.cpu.grow.renewal import renewed_step
from gputree.backends.cpu.grow.state import (
    NO_NODE,
    PREFETCH_ROWS,
    Growth,
    Node,
    Sample,
    Scratch,
    mean_of,
    weight_of,
)
from gputree.backends.cpu.native.intrinsics import at, fetch_add, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.team import UNFINISHED
from gputree.core.records import NO_BUFFER, VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.types import BYTE_VALUES

STACK_HEIGHT = 64
# Copying a subtree's rows costs about as much as a level does.
MIN_LEVELS_TO_COMPACT = 4
MIN_ROWS_TO_COMPACT = 256
# Scoring one class at one cut costs about as much as counting this many cells.
SCORED_SUM_CELLS = 2


@routine
def subtree_step(books: Books, scratch: Scratch, task: int) -> int:
    """The subtrees are listed by size, and the largest is the first task."""
    growth, walk, stack = books.growth, scratch.walk, scratch.stack
    if not walk.n_stacked:
        stack[0] = books.subtrees[books.counters[N_SUBTREES] - 1 - task] & 0xFFFFFFFF
        walk.n_stacked, walk.compact_floor = 1, STACK_HEIGHT
    n_cells = 0
    while walk.n_stacked:
        if n_cells > books.max_task_cells:
            return UNFINISHED
        walk.n_stacked -= 1
        height = walk.n_stacked
        index, node = stack[height], growth.nodes[stack[height]]
        n_cells += _cost_in_cells(growth, node)
        if height < walk.compact_floor:
            walk.compact_floor = STACK_HEIGHT
            if _repays_compacting(books, scratch, node):
                copy_rows(growth, node.start, node.count, scratch.compact, 0)
                node.start, walk.compact_floor = 0, height
        sample = scratch.compact if height >= walk.compact_floor else growth.table

        if node.heir != NO_NODE or (node.buffer == NO_BUFFER and _repays_storing(books, node)):
            _count(books, scratch, sample, index)
        if node.heir != NO_NODE:
            stack[height], stack[height + 1] = node.heir, index
            node.heir = NO_NODE
            walk.n_stacked += 2
        elif not (node.is_open and settle(books, scratch, sample, index)):
            if books.leaves_need_rows:
                _finish_leaf(books, scratch, sample, index)
        elif children_need_rows(books, node):
            move_node(growth, scratch, sample, node)
            smaller, larger = by_size(growth, node)
            if growth.nodes[smaller].heir == NO_NODE:
                stack[walk.n_stacked] = larger
                walk.n_stacked += 1
            stack[walk.n_stacked] = smaller
            walk.n_stacked += 1
    return n_cells


@inline
def _cost_in_cells(growth: Growth, node: Node) -> int:
    n_scored_sums = min(node.count, BYTE_VALUES) * growth.width
    return (node.count + SCORED_SUM_CELLS * n_scored_sums) * growth.histograms.n_columns


@inline
def _repays_compacting(books: Books, scratch: Scratch, node: Node) -> bool:
    is_deep = node.is_open != 0 and node.depth + MIN_LEVELS_TO_COMPACT <= books.max_depth
    return is_deep and node.heir == NO_NODE and MIN_ROWS_TO_COMPACT <= node.count <= scratch.compact.n_rows


@inline
def _repays_storing(books: Books, node: Node) -> bool:
    """Only entries, or a child that inherits the histogram, make it worth more than a tile at a time."""
    histograms = books.growth.histograms
    may_be_inherited = node.depth + 1 < books.max_depth and not histograms.counts_drawn
    return is_large(books, node) and (may_be_inherited or histograms.counts_entries)


@inline
def _count(books: Books, scratch: Scratch, sample: Sample, index: int) -> None:
    node, task = books.growth.nodes[index], scratch.count_task
    if is_large(books, node):
        node.buffer = claim_buffer(books, scratch.first_buffer)
    if node.buffer != NO_BUFFER or node.heir != NO_NODE:
        task.node, task.start, task.count = index, node.start, node.count
        task.first_column, task.end_column = 0, books.growth.histograms.n_columns
        count_columns(books.growth, scratch, sample, task, 0)


@routine
def _finish_leaf(books: Books, scratch: Scratch, sample: Sample, index: int) -> None:
    growth, node = books.growth, books.growth.nodes[index]
    totals = at(growth.totals, index * growth.width)
    weight = float(weight_of(growth, totals))
    if growth.has_exact:
        describe_leaf(growth, scratch, sample, node, weight, at(books.moments, 2 * index))
        return
    step = newton_step(books, totals[VALUE_CHANNEL], weight)
    if books.renews_leaves:
        room = fetch_add(at(books.counters, N_RESIDUALS), node.count)
        step = renewed_step(books.renewal, sample, node, totals[WEIGHT_CHANNEL], room)
        books.moments[2 * index] = step
    step = shrunk(books, step)
    scores, rows = at(books.scores, node.tree * growth.table.n_rows), at(sample.rows, node.start)
    if sample.is_compact:
        for position in range(node.count):
            scores[sample.table_rows[rows[position]]] += step
    else:
        for position in range(node.count):
            prefetch(at(scores, rows[position + 2 * PREFETCH_ROWS]))
            scores[rows[position]] += step


@inline
def newton_step(books: Books, gradient: int, hessian: float) -> float:
    return math.ldexp(mean_of(books.growth.rules, gradient, hessian), -books.value_exponent)


@inline
def shrunk(books: Books, step: float) -> float:
    return books.learning_rate * min(max(step, -books.max_step), books.max_step) + 0.0
