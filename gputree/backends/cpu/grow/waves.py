"""A tree's growth, from the top, where all threads share each node.

A wave counts and searches as many waiting nodes as it finds buffers for. The splits that are chosen then have
their rows moved. Nodes that are small enough for one thread leave the waves as subtrees.
"""

from gputree.backends.cpu.grow.bags import Bagging, fill_bags
from gputree.backends.cpu.grow.books import (
    DEPTH,
    N_COUNTERS,
    N_NODES,
    ROOT,
    Books,
    by_size,
    claim_buffer,
    hand_down,
    is_counted_anyway,
    is_large,
    open_node,
    propose,
    release_buffer,
)
from gputree.backends.cpu.grow.cuts import improve
from gputree.backends.cpu.grow.draws import draw_features, mark_counted_columns
from gputree.backends.cpu.grow.histogram import Counting, count_piece, drawn_in, list_count_tasks
from gputree.backends.cpu.grow.leaf_budget import Budget, choose_splits, free_a_buffer, offer, trim
from gputree.backends.cpu.grow.partition import Moving, list_pieces, move_step
from gputree.backends.cpu.grow.search import clear_record, is_searched_whole, search_columns, search_node
from gputree.backends.cpu.grow.sources import SearchScratch
from gputree.backends.cpu.grow.state import NO_NODE, Growth, record_words
from gputree.backends.cpu.grow.subtrees import Subtrees, finish_subtrees, pool_moments
from gputree.backends.cpu.native.intrinsics import Pointer, address, at, copy_bytes
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Ints, Struct
from gputree.backends.cpu.native.team import share
from gputree.core.records import NO_BUFFER, NO_FEATURE, SPLIT_BIN, SPLIT_FEATURE, SPLIT_SCORE, SPLIT_TIE

N_PENDING, N_MEMBERS, N_WAVE_COUNTERS = range(3)
# Fewer rows are moved sooner than they reach another thread's cache.
MIN_SHARED_MOVES = 2048


class Waves(Struct):
    books: Books
    budget: Budget
    subtrees: Subtrees
    counting: Counting
    moving: Moving
    scratches: SearchScratch
    subtree_rows: int
    max_members: int
    n_reserved: int  # the first buffers are never inherited, so each wave finds them free
    counters: Ints
    pending: Ints  # nodes that wait for a wave
    members: Ints  # of this wave, without their heirs
    chosen: Ints  # nodes whose splits are carried out next
    records: Ints  # (threads, members, 2): the best split found for a member, and for its heir


@routine
def grow_tree(waves: Waves, bagging: Bagging) -> bool:
    """The one of the first bag. False if it was cancelled."""
    books, budget, counters = waves.books, waves.budget, waves.counters
    if not fill_bags(bagging, 1):
        return False
    _open_root(waves, bagging)
    while counters[N_PENDING] or budget.proposals.length[0]:
        n_chosen = 0
        if counters[N_PENDING]:
            if not _examine_wave(waves):
                return False
            n_chosen = _propose_splits(waves)
        if budget.max_splits and not counters[N_PENDING]:
            n_chosen = choose_splits(budget, waves.chosen)
        if not _carry_out(waves, n_chosen):
            return False
    if books.counters[N_NODES] > books.node_capacity:
        return True
    if not finish_subtrees(waves.subtrees):
        return False
    if books.growth.has_exact and books.counters[N_NODES] <= books.node_capacity:
        pool_moments(books)
        if budget.max_splits:
            trim(budget)
    return True


@inline
def _open_root(waves: Waves, bagging: Bagging) -> None:
    books, growth, budget = waves.books, waves.books.growth, waves.budget
    for counter in range(N_COUNTERS):
        books.counters[counter] = counter == N_NODES
    for buffer in range(books.n_buffers):
        books.is_buffer_taken[buffer] = False
    waves.counters[N_PENDING] = budget.n_splits[0] = 0
    budget.proposals.length[0] = budget.best_priorities.length[0] = 0
    for channel in range(growth.width):
        growth.totals[channel] = bagging.totals[channel]
    for word in range(growth.rules.n_group_words):
        growth.node_groups[word] = -1
    open_node(books, ROOT, 0, bagging.keys[0], 0)
    if growth.rules.tree_features < growth.n_features and not growth.histograms.counts_drawn:
        mark_counted_columns(growth, waves.scratches[0].draws, growth.nodes[ROOT])
    _queue(waves, ROOT)


@routine
def _queue(waves: Waves, index: int) -> None:
    """A node that has an heir brings it along. One that stays out of the waves is part of a subtree."""
    nodes = waves.books.growth.nodes
    largest = nodes[index] if nodes[index].heir == NO_NODE else nodes[nodes[index].heir]
    if largest.is_open and largest.count > waves.subtree_rows:
        waves.pending[waves.counters[N_PENDING]] = index
        waves.counters[N_PENDING] += 1


@inline
def _record(waves: Waves, thread: int, side: int) -> Pointer:
    return at(waves.records, (2 * waves.max_members * thread + side) * record_words(waves.books.growth))


@routine
def _examine_wave(waves: Waves) -> bool:
    """Find the best split of each member and heir, as the first thread's records."""
    growth, n_members = waves.books.growth, _list_members(waves)
    for thread in range(growth.crew.n_threads):
        for side in range(2 * n_members):
            clear_record(growth, _record(waves, thread, side))
    n_drawing = n_members if growth.histograms.counts_drawn else 0
    if n_drawing and not share(growth.crew, address(_draw_step), address(waves), n_drawing):
        return False
    n_tasks = list_count_tasks(waves.counting, waves.members, n_members)
    if not share(growth.crew, address(_examine_step), address(waves), n_tasks):
        return False
    if is_searched_whole(growth):
        return share(growth.crew, address(_search_step), address(waves), 2 * n_members)
    for thread in range(1, growth.crew.n_threads):
        for side in range(2 * n_members):
            _merge(_record(waves, thread, side), _record(waves, 0, side), record_words(growth))
    return True


@inline
def _list_members(waves: Waves) -> int:
    books, counters, n_members = waves.books, waves.counters, 0
    while counters[N_PENDING] and n_members < waves.max_members:
        index = waves.pending[counters[N_PENDING] - 1]
        node = books.growth.nodes[index]
        if is_large(books, node) or is_counted_anyway(books, node):
            node.buffer = claim_buffer(books, waves.n_reserved)
            if waves.budget.max_splits and node.buffer < waves.n_reserved and free_a_buffer(waves.budget):
                release_buffer(books, node)
                node.buffer = claim_buffer(books, waves.n_reserved)
            if node.buffer == NO_BUFFER and n_members:
                break
        counters[N_PENDING] -= 1
        waves.members[n_members] = index
        n_members += 1
    counters[N_MEMBERS] = n_members
    return n_members


@inline
def _open_side(growth: Growth, index: int, side: int) -> int:
    """A member or, on side 1, its heir. NO_NODE if that is not to be searched."""
    own = growth.nodes[index].heir if side else index
    return own if own != NO_NODE and growth.nodes[own].is_open else NO_NODE


@routine
def _draw_step(waves: Waves, thread: int, member: int) -> None:
    """Find the features that a member's buffer is to hold."""
    growth, index = waves.books.growth, waves.members[member]
    buffer = growth.nodes[index].buffer
    if buffer != NO_BUFFER:
        draw_features(growth, waves.scratches[thread].draws, growth.table, index, drawn_in(growth, buffer))


@routine
def _examine_step(waves: Waves, thread: int, index: int) -> None:
    """Whoever completes a stripe searches it, while its sums are in cache."""
    growth, counting, scratch = waves.books.growth, waves.counting, waves.scratches[thread]
    task = counting.tasks[index]
    stripe, is_locked = counting.stripes[task.stripe], at(counting.locks, task.stripe)
    node = growth.nodes[stripe.node]
    is_complete = (node.buffer == NO_BUFFER and node.heir == NO_NODE) or count_piece(
        counting, scratch.counting, growth.table, task, stripe, is_locked
    ) != 0
    for side in range(2 if is_complete and not is_searched_whole(growth) else 0):
        searched, record = (
            _open_side(growth, stripe.node, side),
            _record(waves, thread, 2 * stripe.number + side),
        )
        if searched != NO_NODE:
            search_columns(growth, scratch, searched, stripe.first_column, stripe.end_column, record)


@inline
def _merge(found: Pointer, best: Pointer, n_words: int) -> None:
    feature = found[SPLIT_FEATURE]
    if feature != NO_FEATURE and improve(
        best, found[SPLIT_SCORE], found[SPLIT_TIE], feature, found[SPLIT_BIN]
    ):
        copy_bytes(best, found, 8 * n_words)


@routine
def _search_step(waves: Waves, thread: int, side: int) -> None:
    growth = waves.books.growth
    index = _open_side(growth, waves.members[side >> 1], side & 1)
    if index != NO_NODE:
        search_node(growth, waves.scratches[thread], growth.table, index, _record(waves, 0, side))


@routine
def _propose_splits(waves: Waves) -> int:
    """Without a budget all are chosen. Returns their number."""
    books, growth, n_chosen = waves.books, waves.books.growth, 0
    for side in range(2 * waves.counters[N_MEMBERS]):
        member = waves.members[side >> 1]
        index = _open_side(growth, member, side & 1)
        if side & 1:
            growth.nodes[member].heir = NO_NODE
        if index == NO_NODE:
            continue
        node = growth.nodes[index]
        books.counters[DEPTH] = max(books.counters[DEPTH], node.depth)
        if not propose(books, growth.table, index, _record(waves, 0, side)):
            continue
        if node.buffer < waves.n_reserved:
            release_buffer(books, node)
        if waves.budget.max_splits:
            offer(waves.budget, index)
        else:
            waves.chosen[n_chosen] = index
            n_chosen += 1
    return n_chosen


@routine
def _carry_out(waves: Waves, n_chosen: int) -> bool:
    growth, n_moved, n_rows = waves.books.growth, 0, 0
    for place in range(n_chosen):
        node = growth.nodes[waves.chosen[place]]
        if not hand_down(waves.books, node):
            continue
        waves.chosen[n_moved] = waves.chosen[place]
        n_moved += 1
        n_rows += node.count
        for child in range(node.first_child, node.first_child + 2):
            growth.cursors[child] = growth.nodes[child].start
        smaller, larger = by_size(growth, node)
        if growth.nodes[smaller].heir == NO_NODE:
            _queue(waves, larger)
        _queue(waves, smaller)
    n_pieces = list_pieces(growth, waves.chosen, n_moved, waves.moving.pieces)
    crew = growth.crew if n_rows >= MIN_SHARED_MOVES else growth.loner
    return share(crew, address(move_step), address(waves.moving), n_pieces)
