"""The top of a tree, where all threads share each node's rows.

A wave counts as many waiting nodes as it finds buffers for, searches them, and moves their rows. Nodes
that are small enough for one thread leave the waves as subtrees.
"""

from gputree.backends.cpu.grow.books import (
    N_PENDING,
    N_SUBTREES,
    N_WAVE,
    Books,
    by_size,
    children_need_rows,
    claim_buffer,
    is_large,
    open_node,
    settle,
)
from gputree.backends.cpu.grow.histogram import list_count_tasks
from gputree.backends.cpu.grow.partition import list_pieces
from gputree.backends.cpu.grow.state import NO_NODE, Scratch
from gputree.backends.cpu.native.intrinsics import at, fetch_add
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Keys
from gputree.core.records import NO_BUFFER


@routine
def open_roots(books: Books, keys: Keys, n_trees: int) -> None:
    for tree in range(n_trees):
        open_node(books, tree, tree, 0, keys[tree], 2 * tree * books.growth.table.n_rows)
        _queue(books, tree)


@routine
def _queue(books: Books, index: int) -> None:
    """A node that has an heir brings it along."""
    node = books.growth.nodes[index]
    largest = node if node.heir == NO_NODE else books.growth.nodes[node.heir]
    if largest.is_open and largest.count > books.subtree_rows:
        books.pending[fetch_add(at(books.counters, N_PENDING), 1)] = index
    elif largest.is_open or books.leaves_need_rows:
        n_rows = node.count if node.heir == NO_NODE else node.count + largest.count
        books.subtrees[fetch_add(at(books.counters, N_SUBTREES), 1)] = n_rows << 32 | index


@routine
def plan_wave(books: Books) -> int:
    """List the wave's nodes and the tasks that count them, and return the number of those."""
    growth, counters = books.growth, books.counters
    n_members = n_counted = n_rows = 0
    while counters[N_PENDING]:
        index = books.pending[counters[N_PENDING] - 1]
        node = growth.nodes[index]
        if is_large(books, node):
            node.buffer = claim_buffer(books, books.n_reserved)
            if node.buffer == NO_BUFFER:
                break
        counters[N_PENDING] -= 1
        if node.heir != NO_NODE:
            books.wave[n_members] = node.heir
            n_members += 1
        books.wave[n_members] = index
        n_members += 1
        if node.buffer != NO_BUFFER or node.heir != NO_NODE:
            books.counted[n_counted] = index
            n_counted += 1
            n_rows += node.count
    counters[N_WAVE] = n_members
    fair_cells = -(-n_rows // books.n_tasks) * growth.histograms.n_columns
    task_cells = min(max(fair_cells, books.min_task_cells), books.max_task_cells)
    return list_count_tasks(
        growth, books.counted, n_counted, task_cells, books.max_task_rows, books.count_tasks
    )


@routine
def settle_step(books: Books, scratch: Scratch, member: int) -> int:
    growth, index = books.growth, books.wave[member]
    node = growth.nodes[index]
    node.heir = NO_NODE
    if node.is_open and settle(books, scratch, growth.table, index):
        smaller, larger = by_size(growth, node)
        if growth.nodes[smaller].heir == NO_NODE:
            _queue(books, larger)
        _queue(books, smaller)
    else:
        node.is_open = False
        _queue(books, index)
    return growth.histograms.n_entries


@routine
def plan_moves(books: Books) -> int:
    """List the pieces of the wave's nodes that have split, and return their number."""
    growth, n_moved = books.growth, 0
    for member in range(books.counters[N_WAVE]):
        node = growth.nodes[books.wave[member]]
        if node.first_child != NO_NODE and children_need_rows(books, node):
            for child in range(node.first_child, node.first_child + 2):
                growth.cursors[child] = growth.nodes[child].start
            books.counted[n_moved] = books.wave[member]
            n_moved += 1
    return list_pieces(growth, books.counted, n_moved, books.pieces)
