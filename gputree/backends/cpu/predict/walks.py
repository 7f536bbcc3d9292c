"""Walk rows down trees of any size, a block at a time, so that many rows wait for memory together."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

import numpy as np

from gputree.backends.cpu.native.intrinsics import Pointer, at, prefetch
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Int32, Int32s, Ints, Key, Keys, Struct, UInt16s
from gputree.backends.cpu.predict.nodes import add_leaf, feature_of, leaf_mask, next_node
from gputree.backends.cpu.predict.sparse_rows import SparseRows, windows
from gputree.backends.cpu.table.cells import Cells, dense_cells
from gputree.core.bags import Bags, copies
from gputree.core.types import KEY, NODE, Array
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree, routes

# So few rows stay in the first-level cache from step to step.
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
        return cls(routes=nodes, category_branch=branches, **more)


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


_ALL_VOTE = Voting()


def find_leaves(trees: WalkedTrees, table: Table, span: slice) -> Array:
    leaves, lists = np.empty(span.stop - span.start, NODE), np.empty(2 * LIST_ROWS, NODE)
    for part, cells in _dense_parts(table, span):
        _find_leaves(trees, cells, part.stop - part.start, lists, leaves[part])
    return leaves


def add_by_walk(
    trees: WalkedTrees, table: Table, span: slice, scores: Array, voting: Voting = _ALL_VOTE
) -> None:
    lists = np.empty(4 * LIST_ROWS, NODE)
    for part, cells in _dense_parts(table, span):
        _add_leaves(trees, voting, cells, part.start, *scores[part].shape, lists, scores[part])


def _dense_parts(table: Table, span: slice) -> Iterable[tuple[slice, Cells]]:
    """Their rows are counted from the span's first."""
    if table.is_sparse:
        return windows(SparseRows.of(table, span))
    return [(slice(0, span.stop - span.start), dense_cells(table.read(span)))]


@routine
def _find_leaves(trees: WalkedTrees, cells: Cells, n_rows: int, lists: Int32s, leaves: Int32s) -> None:
    for first in range(0, n_rows, LIST_ROWS):
        count = min(LIST_ROWS, n_rows - first)
        for index in range(count):
            lists[index] = index
        walk_rows(trees.routes, trees.category_branch, cells, first, count, lists, at(leaves, first))


@routine
def _add_leaves(
    trees: WalkedTrees,
    voting: Voting,
    cells: Cells,
    first_row: int,
    n_rows: int,
    n_columns: int,
    lists: Int32s,
    all_scores: Floats,
) -> None:
    """The cells and scores are those of the task's rows from `first_row` on."""
    voters, leaves = at(lists, 2 * LIST_ROWS), at(lists, 3 * LIST_ROWS)
    for begin in range(0, n_rows, trees.pass_rows):
        end = min(begin + trees.pass_rows, n_rows)
        for tree in range(trees.n_trees):
            nodes = trees.routes[trees.roots[tree]]
            for first in range(begin, end, LIST_ROWS):
                n_voters = _list_voters(voting, tree, first_row + first, end - first, voters)
                for index in range(n_voters):
                    lists[index] = voters[index]
                walk_rows(nodes, trees.category_branch, cells, first, n_voters, lists, leaves)
                for index in range(n_voters):
                    scores = at(all_scores, (first + voters[index]) * n_columns)
                    add_leaf(
                        nodes[leaves[voters[index]]], trees.entry_column, trees.entry_value, scores, n_columns
                    )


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


@routine
def walk_rows(
    nodes: Route, branches: Bytes, cells: Cells, first_row: int, n_rows: int, lists: Int32s, leaves: Int32s
) -> None:
    """Take the listed rows, counted from `first_row`, to their leaves. The list is used up.

    Rows mark time in their leaves until enough are there to pay for dropping them from the list.
    """
    rows, reached, first_cell = lists, at(lists, LIST_ROWS), first_row * cells.row_step
    for index in range(n_rows):
        reached[index] = 0
    while n_rows:
        if cells.is_narrow:
            n_resting = _step(nodes, branches, cells, at(cells.narrow, first_cell), n_rows, lists)
        else:
            n_resting = _step(nodes, branches, cells, at(cells.wide, first_cell), n_rows, lists)
        if n_resting * RESTING_SHARE > n_rows:
            n_left = 0
            for index in range(n_rows):
                row, here = rows[index], reached[index]
                leaves[row] = here
                rows[n_left], reached[n_left] = row, here
                n_left += nodes[here].feature >= 0
            n_rows = n_left


@inline
def _step(nodes: Route, branches: Bytes, cells: Cells, floats: Pointer, n_rows: int, lists: Int32s) -> int:
    """Take each listed row one level down, and count those that were in their leaves already."""
    n_resting = 0
    for index in range(n_rows):
        here = lists[LIST_ROWS + index]
        node = nodes[here]
        value = floats[lists[index] * cells.row_step + feature_of(node) * cells.feature_step]
        lists[LIST_ROWS + index] = here = next_node(node, here, value, branches)
        prefetch(nodes[here])
        n_resting -= leaf_mask(node)
    return n_resting
