"""Walk rows down trees, a block at a time, so that many rows wait for memory together."""

from typing import Any, NamedTuple

import numpy as np

from gputree.backends.cpu.native.intrinsics import Pointer, at, prefetch
from gputree.backends.cpu.native.jit import inline, kernel
from gputree.backends.cpu.predict import shallow_trees
from gputree.backends.protocol import Query
from gputree.core.bags import EVERY_ROW, copies
from gputree.core.links import AVERAGE, EXPONENTIAL, SOFTMAX, exp
from gputree.core.types import KEY, NODE, Array
from gputree.model.ensemble import Ensemble, Walk
from gputree.model.tree import BY_CATEGORY, Tree, routes

BLOCK_ROWS = 256
# The list is shortened once more than one row in so many has reached its leaf.
RESTING_SHARE = 8
MIN_ROWS_FOR_BLOCKS = 16


class Cells(NamedTuple):
    flat: Array
    row_step: int
    feature_step: int


class Voting(NamedTuple):
    """Without keys, every tree votes on every row."""

    keys: Array
    steps: Array
    first_row: int
    n_rows: int


def flat_cells(chunk: Array) -> tuple[Array, int, int]:
    cells = chunk.ravel("K")
    cells.flags.writeable = False
    return (cells, chunk.shape[1], 1) if chunk.flags.c_contiguous else (cells, 1, chunk.shape[0])


def find_leaves(tree: Tree, chunk: Array) -> Array:
    leaves = np.empty(len(chunk), NODE)
    _find_leaves(
        routes(tree), tree.category_branch, Cells(*flat_cells(chunk)), leaves, np.empty((2, BLOCK_ROWS), NODE)
    )
    return leaves


def predict_chunk(ensemble: Ensemble, chunk: Array, query: Query, first_row: int, n_rows: int) -> Array:
    voting = Voting(EVERY_ROW, EVERY_ROW, 0, 0)
    if query.bags is not None:
        bags = query.bags.placed(n_rows)
        voting = Voting(bags.keys, bags.steps, int(bags.runs[0, 0]) + first_row, bags.n_table_rows)
    scores = np.empty((len(chunk), len(ensemble.baseline)))
    scores[:] = ensemble.baseline
    if query.offsets is not None:
        scores[:, -query.offsets.shape[1] :] += query.offsets[first_row : first_row + len(chunk)]
    cells = Cells(*flat_cells(chunk))
    if (
        query.bags is None
        and len(chunk) >= MIN_ROWS_FOR_BLOCKS
        and (steps := shallow_trees.steps_of(ensemble))
    ):
        scratch = (
            np.zeros((2 * len(steps.features), shallow_trees.BLOCK_ROWS)),
            np.empty(shallow_trees.BLOCK_ROWS, np.int64),
        )
        _sum_shallow_leaves(ensemble.walk, steps, cells, query.link, *scratch, scores)
        return scores
    # Fetching a large tree into the cache pays only for many rows.
    block_rows = min(max(BLOCK_ROWS, len(ensemble.feature) // len(ensemble)), len(chunk))
    _sum_leaves(ensemble.walk, cells, voting, query.link, np.empty((5, block_rows), NODE), scores)
    return scores


@kernel
def _find_leaves(nodes: Array, category_branch: Array, cells: Cells, leaves: Array, scratch: Array) -> None:
    rows, reached = at(scratch, 0), at(scratch, BLOCK_ROWS)
    for first in range(0, len(leaves), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(leaves) - first)
        for index in range(count):
            rows[index] = index
        _walk(nodes, 0, category_branch, cells, first, rows, reached, count, at(leaves, first))


@inline
def next_node(node: Any, value: float, branches: Array) -> int:
    """Of a split, counted from its tree's root."""
    child = np.int64(node.child >> 1)
    if len(branches) and node.feature >= BY_CATEGORY:
        return child + at(branches, int(node.threshold) + (int(value) + 1 if value == value else 0))[0]
    return child + ((value > node.threshold) | ((value != value) & (node.child & 1)))


@inline
def _walk(
    nodes: Array,
    root: int,
    branches: Array,
    table: Cells,
    first_row: int,
    rows: Pointer,
    reached: Pointer,
    n_walking: int,
    leaf_of_row: Pointer,
) -> None:
    """Take the listed rows, counted from `first_row`, to their leaves. The list is used up.

    Rows mark time in their leaves until enough are there to pay for dropping them from the list.
    """
    cells, row_step, feature_step = (
        at(table.flat, first_row * table.row_step),
        table.row_step,
        table.feature_step,
    )
    for index in range(n_walking):
        reached[index] = 0
    while n_walking:
        n_resting: Any = 0
        for index in range(n_walking):
            here = np.int64(reached[index])
            node = nodes[np.uint64(root + here)]
            rests = np.int64(node.feature) >> 63  # all ones in a leaf; masks keep the loop free of jumps
            value = cells[rows[index] * row_step + (node.feature & ~(rests | BY_CATEGORY)) * feature_step]
            reached[index] = here = here & rests | next_node(node, value, branches) & ~rests
            prefetch(at(nodes, root + here))
            n_resting -= rests
        if n_resting == n_walking:
            for index in range(n_walking):
                leaf_of_row[rows[index]] = reached[index]
            return
        if n_resting * RESTING_SHARE > n_walking:
            n_left = 0
            for index in range(n_walking):
                row, here = rows[index], reached[index]
                leaf_of_row[row] = here
                rows[n_left], reached[n_left] = row, here
                n_left += nodes[np.uint64(root + here)].feature >= 0
            n_walking = n_left


@inline
def add_leaf(leaf: Any, entry_column: Array, entry_value: Array, scores: Pointer) -> None:
    if leaf.feature == -1:
        scores[leaf.child] += leaf.threshold
    else:
        for entry in range(int(leaf.threshold), int(leaf.threshold) - leaf.feature):
            scores[at(entry_column, entry)[0]] += at(entry_value, entry)[0]


@kernel
def _sum_leaves(
    walk: Walk, cells: Cells, voting: Voting, link: int, scratch: Array, all_scores: Array
) -> None:
    """`all_scores` holds the baseline beforehand, and the predictions afterwards."""
    (n_rows, n_columns), block_rows = all_scores.shape, scratch.shape[1]
    voters, walking, reached = at(scratch, 0), at(scratch, block_rows), at(scratch, 4 * block_rows)
    node_of_row, votes = at(scratch, 2 * block_rows), at(scratch, 3 * block_rows)
    for first in range(0, n_rows, block_rows):
        count, scores = min(block_rows, n_rows - first), at(all_scores, first * n_columns)
        for row in range(count):
            voters[row], votes[row] = row, 0 if len(voting.keys) else len(walk.roots)
        for tree in range(len(walk.roots)):
            root, n_voters = walk.roots[tree], 0 if len(voting.keys) else count
            for row in range(count - n_voters):
                place = KEY(voting.first_row + first + row)
                is_out = copies(voting.keys[tree], place, KEY(voting.n_rows), voting.steps) == 0
                voters[n_voters], votes[row] = row, votes[row] + is_out
                n_voters += is_out
            for index in range(n_voters):
                walking[index] = voters[index]
            for done in range(0, n_voters, BLOCK_ROWS):  # so few rows stay in cache from step to step
                some = at(walking, done), reached, min(BLOCK_ROWS, n_voters - done)
                _walk(walk.routes, root, walk.category_branch, cells, first, *some, node_of_row)
            for index in range(n_voters):
                leaf = walk.routes[np.uint64(root + node_of_row[voters[index]])]
                add_leaf(leaf, walk.entry_column, walk.entry_value, at(scores, voters[index] * n_columns))
        for row in range(count):
            apply_link(link, at(scores, row * n_columns), n_columns, votes[row] * walk.unit)


@kernel
def _sum_shallow_leaves(
    walk: Walk,
    steps: shallow_trees.Steps,
    cells: Cells,
    link: int,
    block: Array,
    all_nodes: Array,
    all_scores: Array,
) -> None:
    (n_rows, n_columns), nodes = all_scores.shape, at(all_nodes, 0)
    for first in range(0, n_rows, shallow_trees.BLOCK_ROWS):
        count, scores = min(shallow_trees.BLOCK_ROWS, n_rows - first), at(all_scores, first * n_columns)
        given = at(cells.flat, first * cells.row_step)
        shallow_trees.lay_out(steps, given, cells.row_step, cells.feature_step, count, at(block, 0))
        for tree in range(len(walk.roots)):
            shallow_trees.walk_block(steps, walk.roots[tree], at(block, 0), nodes)
            for row in range(count):
                leaf = walk.routes[np.uint64(nodes[row])]
                add_leaf(leaf, walk.entry_column, walk.entry_value, at(scores, row * n_columns))
        for row in range(count):
            apply_link(link, at(scores, row * n_columns), n_columns, len(walk.roots) * walk.unit)


@inline
def apply_link(link: int, scores: Pointer, n_columns: int, divisor: float) -> None:
    if link == EXPONENTIAL:
        scores[0] = exp(scores[0])
    elif link == SOFTMAX:
        highest, divisor = scores[0], 0.0
        for column in range(n_columns):
            highest = max(highest, scores[column])
        for column in range(n_columns):
            scores[column] = exp(scores[column] - highest)
            divisor += scores[column]
    for column in range(n_columns * (link in (AVERAGE, SOFTMAX))):
        scores[column] = np.float64(scores[column]) / divisor
