"""Walk rows down trees of any size, a block at a time, so that many rows wait for memory together."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

import numpy as np

from gputree.backends.cpu.native.intrinsics import at, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Int32, Int32s, Ints, Key, Keys, Struct, UInt16s
from gputree.backends.cpu.predict.nodes import add_leaf, feature_of, leaf_mask, next_node
from gputree.backends.cpu.predict.sparse_rows import SparseRows, windows
from gputree.backends.cpu.predict.tops import BLOCK_ROWS, Tops
from gputree.backends.cpu.table.cells import Cells, dense_cells, float_at
from gputree.core.bags import Bags, copies
from gputree.core.segments import starts
from gputree.core.types import KEY, NODE, Array
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree, routes

# So few rows stay in the first-level cache from step to step. It divides BLOCK_ROWS.
LIST_ROWS = 256
# The list is shortened once more than one row in so many has reached its leaf.
RESTING_SHARE = 8


class Route(Struct):
    """`ROUTE`."""

    threshold: float
    feature: Int32
    child: Annotated[int, np.uint32]


class WalkedTrees(Struct):
    """As in `Walk`."""

    routes: Route
    has_categories: bool
    category_branch: Bytes
    n_trees: int
    roots: Ints
    entry_column: UInt16s
    entry_value: Floats
    pass_rows: int  # that go through a tree before the next one is fetched

    @classmethod
    def of_tree(cls, tree: Tree) -> Self:
        return cls._of(routes(tree), tree.category_branch)

    @classmethod
    def of(cls, ensemble: Ensemble) -> Self:
        walk, mean_nodes = ensemble.walk, len(ensemble.feature) // len(ensemble)
        return cls._of(
            walk.routes,
            walk.category_branch,
            n_trees=len(ensemble),
            roots=walk.roots,
            entry_column=walk.entry_column,
            entry_value=walk.entry_value,
            pass_rows=-(-mean_nodes // LIST_ROWS) * LIST_ROWS,  # a large tree must serve many rows
        )

    @classmethod
    def _of(cls, nodes: Array, branches: Array, **more: Any) -> Self:
        nodes = nodes.view(Route.dtype)
        return cls(routes=nodes, has_categories=len(branches) > 0, category_branch=branches, **more)


class HeadStart(Struct):
    """For rows that have been down the trees' tops: the node of each slot."""

    is_given: bool
    first_slots: Ints  # per tree
    nodes: Int32s

    @classmethod
    def of(cls, tops: Tops) -> Self:
        return cls(is_given=True, first_slots=starts(tops.n_slots), nodes=tops.end_nodes())


class Voting(Struct):
    """Which trees vote on which rows: all, or only those that did not learn from the row."""

    is_out_of_bag: bool
    keys: Keys
    first_step: Key  # a row whose draw reaches it is in the bag
    first_row: int
    n_table_rows: int
    votes: Ints  # per row

    @classmethod
    def of(cls, bags: Bags, span: slice) -> Self:
        return cls(
            is_out_of_bag=True,
            keys=np.ascontiguousarray(bags.keys),
            first_step=bags.steps[0] if len(bags.steps) else 0,
            first_row=int(bags.runs[0, 0]) + span.start,
            n_table_rows=bags.n_table_rows,
            votes=np.zeros(span.stop - span.start, np.int64),
        )


FROM_THE_ROOT, ALL_VOTE = HeadStart(), Voting()


class LeafSumming(Struct):
    """A task of summing leaves."""

    trees: WalkedTrees
    head_start: HeadStart
    slots: Bytes  # (blocks, trees, BLOCK_ROWS)
    voting: Voting
    n_columns: int
    scores: Floats


def find_leaves(trees: WalkedTrees, table: Table, span: slice) -> Array:
    leaves, lists = np.empty(span.stop - span.start, NODE), np.empty(2 * LIST_ROWS, NODE)
    for piece, cells in _dense_pieces(table, span):
        _find_leaves(trees, cells, piece.stop - piece.start, lists, leaves[piece])
    return leaves


def add_leaves(summing: LeafSumming, table: Table, span: slice) -> None:
    lists = np.empty(4 * LIST_ROWS, NODE)
    for piece, cells in _dense_pieces(table, span):
        _add_leaves(summing, cells, piece.start, piece.stop - piece.start, lists)


def _dense_pieces(table: Table, span: slice) -> Iterable[tuple[slice, Cells]]:
    """Their rows are counted from the span's first."""
    if table.is_sparse:
        return windows(SparseRows.of(table, span))
    return [(slice(0, span.stop - span.start), dense_cells(table.read(span)))]


@routine
def _find_leaves(trees: WalkedTrees, cells: Cells, n_rows: int, lists: Int32s, leaves: Int32s) -> None:
    rows, reached = lists, at(lists, LIST_ROWS)
    for first in range(0, n_rows, LIST_ROWS):
        count = min(LIST_ROWS, n_rows - first)
        for index in range(count):
            rows[index], reached[index] = index, 0
        _walk(trees, 0, cells, first, count, lists, at(leaves, first))


@routine
def _add_leaves(summing: LeafSumming, cells: Cells, first_row: int, n_rows: int, lists: Int32s) -> None:
    """The cells are those of the task's rows from `first_row` on."""
    trees, voters, leaves = summing.trees, at(lists, 2 * LIST_ROWS), at(lists, 3 * LIST_ROWS)
    for begin in range(0, n_rows, trees.pass_rows):
        end = min(begin + trees.pass_rows, n_rows)
        for tree in range(trees.n_trees):
            nodes = trees.routes[trees.roots[tree]]
            for first in range(begin, end, LIST_ROWS):
                n_voters = _list_voters(summing.voting, tree, first_row + first, end - first, voters)
                for index in range(n_voters):
                    lists[index] = voters[index]
                    lists[LIST_ROWS + index] = _first_node(summing, tree, first_row + first + voters[index])
                _walk(trees, trees.roots[tree], cells, first, n_voters, lists, leaves)
                for index in range(n_voters):
                    scores = at(summing.scores, (first_row + first + voters[index]) * summing.n_columns)
                    add_leaf(nodes[leaves[voters[index]]], trees.entry_column, trees.entry_value, scores)


@inline
def _list_voters(voting: Voting, tree: int, first_row: int, n_rows: int, voters: Int32s) -> int:
    """Of the next LIST_ROWS rows, those that the tree votes on."""
    n_voters = 0
    for row in range(min(n_rows, LIST_ROWS)):
        voters[n_voters], votes = row, True
        if voting.is_out_of_bag:
            place, steps = KEY(voting.first_row + first_row + row), (voting.first_step,)
            votes = copies(voting.keys[tree], place, KEY(voting.n_table_rows), steps) == 0
            voting.votes[first_row + row] += votes
        n_voters += votes
    return n_voters


@inline
def _first_node(summing: LeafSumming, tree: int, row: int) -> int:
    if not summing.head_start.is_given:
        return 0
    in_block = row & BLOCK_ROWS - 1
    slot = summing.slots[(row - in_block) * summing.trees.n_trees + tree * BLOCK_ROWS + in_block]
    return summing.head_start.nodes[summing.head_start.first_slots[tree] + slot]


@routine
def _walk(
    trees: WalkedTrees, root: int, cells: Cells, first_row: int, n_walking: int, lists: Int32s, leaves: Int32s
) -> None:
    """Take rows, counted from `first_row`, to their leaves. It uses up the lists of them and of their nodes.

    Rows mark time in their leaves until enough are there to pay for dropping them from the lists.
    """
    nodes, rows, reached = trees.routes[root], lists, at(lists, LIST_ROWS)
    while n_walking:
        n_resting = 0
        for index in range(n_walking):
            node = nodes[reached[index]]
            place = (first_row + rows[index]) * cells.row_step + feature_of(node) * cells.feature_step
            value = float_at(cells, place)
            here = next_node(node, reached[index], value, trees.has_categories, trees.category_branch)
            reached[index] = here
            prefetch(nodes[here])
            n_resting -= leaf_mask(node)
        if n_resting * RESTING_SHARE > n_walking:
            n_left = 0
            for index in range(n_walking):
                row, here = rows[index], reached[index]
                leaves[row] = here
                rows[n_left], reached[n_left] = row, here
                n_left += nodes[here].feature >= 0
            n_walking = n_left
