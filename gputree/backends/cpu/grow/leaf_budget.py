"""`max_leaf_nodes`: which proposed splits are carried out. The tree is that of growth/best_first.py.

The best proposal goes first. With exact targets a leaf's mean is pooled from the splits that the level-wise
rule grows below it, so such a tree follows that rule, and is trimmed in the end.
"""

from typing import Self

from gputree.backends.cpu.grow.books import ROOT, Books, release_buffer
from gputree.backends.cpu.grow.state import FOR_BUDGETS, NO_NODE, Node
from gputree.backends.cpu.native.intrinsics import Pointer
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Ints, Record, Struct
from gputree.core.records import NO_BUFFER


class Ranked(Record):
    merit: float
    order: int  # of equal merits the lowest goes first
    node: int


class Heap(Struct):
    """A binary heap, with the best first."""

    items: Ranked
    length: Ints  # one word

    @classmethod
    def allocate(cls, n_items: int) -> Self:
        return cls.scratch(items=Ranked.empty(n_items + 1), length=1)


class Budget(Struct):
    books: Books
    max_splits: int  # or 0, without a budget
    n_splits: Ints  # one word
    proposals: Heap
    # For the level-wise rule: each node's smallest gain on its path, and the best of those, negated.
    priorities: Floats
    best_priorities: Heap


@routine
def push(heap: Heap, merit: float, order: int, node: int) -> None:
    place, new = heap.length[0], heap.items[heap.length[0] + 1]
    heap.length[0] += 1
    new.merit, new.order, new.node = merit, order, node
    while place and _is_better(new, heap.items[(place - 1) >> 1]):
        _copy(heap.items[(place - 1) >> 1], heap.items[place])
        place = (place - 1) >> 1
    _copy(new, heap.items[place])


@routine
def pop(heap: Heap) -> int:
    heap.length[0] -= 1
    items, length = heap.items, heap.length[0]
    best, last, place = items[0].node, items[length], 0
    while 2 * place + 1 < length:
        child = 2 * place + 1
        child += child + 1 < length and _is_better(items[child + 1], items[child])
        if not _is_better(items[child], last):
            break
        _copy(items[child], items[place])
        place = child
    _copy(last, items[place])
    return best


@inline
def _is_better(first: Ranked, second: Ranked) -> bool:
    return first.merit > second.merit or (first.merit == second.merit and first.order < second.order)


@inline
def _copy(source: Ranked, destination: Ranked) -> None:
    destination.merit, destination.order, destination.node = source.merit, source.order, source.node


@FOR_BUDGETS.routine
def offer(budget: Budget, index: int) -> None:
    """Of equal gains the higher node goes first, and then the one further left."""
    node = budget.books.growth.nodes[index]
    push(budget.proposals, budget.books.gains[index], node.depth << 32 | node.start, index)


@FOR_BUDGETS.routine
def choose_splits(budget: Budget, chosen: Ints) -> int:
    """Once every open node is searched, list the splits to carry out next, and return their number."""
    if budget.books.growth.has_exact:
        return _choose_level(budget, chosen)
    if not budget.proposals.length[0]:
        return 0
    chosen[0] = pop(budget.proposals)
    budget.n_splits[0] += 1
    if budget.n_splits[0] == budget.max_splits:
        nodes = budget.books.growth.nodes
        left = nodes[nodes[chosen[0]].first_child]
        left.is_open = left[1].is_open = False
        _withdraw_proposals(budget)
    return 1


@inline
def _choose_level(budget: Budget, chosen: Pointer) -> int:
    books, best, priorities = budget.books, budget.best_priorities, budget.priorities
    n_proposed, n_chosen = budget.proposals.length[0], 0
    budget.proposals.length[0] = 0
    for place in range(n_proposed):
        index = budget.proposals.items[place].node
        priorities[index] = (
            books.gains[index] if index == ROOT else min(priorities[index], books.gains[index])
        )
        push(best, -priorities[index], 0, index)
        if best.length[0] > budget.max_splits:
            pop(best)
    for place in range(n_proposed):
        index = budget.proposals.items[place].node
        left = books.growth.nodes[index].first_child
        if priorities[index] < -best.items[0].merit:
            _withdraw(books, books.growth.nodes[index])
            continue
        priorities[left] = priorities[left + 1] = priorities[index]
        chosen[n_chosen] = index
        n_chosen += 1
    return n_chosen


@FOR_BUDGETS.routine
def trim(budget: Budget) -> None:
    """Replay best-first growth on a finished tree."""
    nodes = budget.books.growth.nodes
    if nodes[ROOT].first_child != NO_NODE:
        offer(budget, ROOT)
    for _ in range(budget.max_splits):
        if not budget.proposals.length[0]:
            return
        left = nodes[pop(budget.proposals)].first_child
        for child in range(left, left + 2):
            if nodes[child].first_child != NO_NODE:
                offer(budget, child)
    _withdraw_proposals(budget)


@routine
def _withdraw_proposals(budget: Budget) -> None:
    for place in range(budget.proposals.length[0]):
        _withdraw(budget.books, budget.books.growth.nodes[budget.proposals.items[place].node])
    budget.proposals.length[0] = 0


@inline
def _withdraw(books: Books, node: Node) -> None:
    node.first_child, node.is_open = NO_NODE, False
    release_buffer(books, node)


@FOR_BUDGETS.routine
def free_a_buffer(budget: Budget) -> bool:
    """That of a proposal late in the heap, which is unlikely to be chosen."""
    for place in range(budget.proposals.length[0] - 1, -1, -1):
        node = budget.books.growth.nodes[budget.proposals.items[place].node]
        if node.buffer != NO_BUFFER:
            release_buffer(budget.books, node)
            return True
    return False
