"""Walk rows down trees, a block at a time, so that many rows wait for memory together."""

from typing import NamedTuple

import numpy as np

from gputree.backends.cpu.binning import flat_cells
from gputree.backends.cpu.intrinsics import Pointer, at
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.protocol import Query
from gputree.core.bags import EVERY_ROW, copies
from gputree.core.losses import AVERAGE, EXPONENTIAL, SOFTMAX, exp
from gputree.core.types import KEY, NODE, Array
from gputree.model.ensemble import Ensemble, Walk
from gputree.model.tree import BY_CATEGORY, Tree, routes

BLOCK_ROWS = 256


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


def find_leaves(tree: Tree, chunk: Array) -> Array:
    leaves = np.empty(len(chunk), NODE)
    _find_leaves(
        routes(tree), tree.category_branch, Cells(*flat_cells(chunk)), leaves, np.empty(BLOCK_ROWS, NODE)
    )
    return leaves


def predict_chunk(ensemble: Ensemble, chunk: Array, query: Query, first_row: int, n_rows: int) -> Array:
    voting = Voting(EVERY_ROW, EVERY_ROW, 0, 0)
    if query.bags is not None:
        bags = query.bags.placed(n_rows)
        voting = Voting(bags.keys, bags.steps, int(bags.runs[0, 0]) + first_row, bags.n_table_rows)
    scores = np.empty((len(chunk), len(ensemble.baseline)))
    scores[:] = ensemble.baseline
    # Fetching a large tree into the cache pays only for many rows.
    block_rows = min(max(BLOCK_ROWS, len(ensemble.feature) // len(ensemble)), len(chunk))
    cells = Cells(*flat_cells(chunk))
    _sum_leaves(ensemble.walk, cells, voting, query.link, np.empty((4, block_rows), NODE), scores)
    return scores


@kernel
def _find_leaves(nodes: Array, category_branch: Array, cells: Cells, leaves: Array, scratch: Array) -> None:
    walking = at(scratch, 0)
    for first in range(0, len(leaves), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(leaves) - first)
        for index in range(count):
            walking[index] = index
        _walk(nodes, 0, at(category_branch, 0), cells, first, walking, count, at(leaves, first))


@inline
def _walk(
    nodes: Array,
    root: int,
    branches: Pointer,
    table: Cells,
    first_row: int,
    walking: Pointer,
    n_walking: int,
    node_of_row: Pointer,
) -> None:
    """Take the listed rows, counted from `first_row`, to their leaves. The list is used up."""
    cells = at(table.flat, first_row * table.row_step)
    for index in range(n_walking):
        node_of_row[walking[index]] = 0
    while n_walking and nodes[np.uint64(root)]["feature"] >= 0:
        n_left_over = 0
        for index in range(n_walking):
            row = walking[index]
            node = nodes[np.uint64(root + node_of_row[row])]
            value = cells[row * table.row_step + (node["feature"] & ~BY_CATEGORY) * table.feature_step]
            child = np.int64(node["child"] >> 1)
            if node["feature"] & BY_CATEGORY:
                child += branches[int(node["threshold"]) + (int(value) + 1 if value == value else 0)]
            else:
                child += (value > node["threshold"]) | ((value != value) & (node["child"] & 1))
            node_of_row[row] = child
            walking[n_left_over] = row
            n_left_over += nodes[np.uint64(root + child)]["feature"] >= 0
        n_walking = n_left_over


@kernel
def _sum_leaves(
    walk: Walk, cells: Cells, voting: Voting, link: int, scratch: Array, all_scores: Array
) -> None:
    """`all_scores` holds the baseline beforehand, and the predictions afterwards."""
    (n_rows, n_columns), block_rows = all_scores.shape, scratch.shape[1]
    voters, walking = at(scratch, 0), at(scratch, block_rows)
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
            _walk(
                walk.routes, root, at(walk.category_branch, 0), cells, first, walking, n_voters, node_of_row
            )
            for index in range(n_voters):
                leaf = walk.routes[np.uint64(root + node_of_row[voters[index]])]
                own = at(scores, voters[index] * n_columns)
                if leaf["feature"] == -1:
                    own[leaf["child"]] += leaf["threshold"]
                else:
                    for entry in range(int(leaf["threshold"]), int(leaf["threshold"]) - leaf["feature"]):
                        own[at(walk.entry_column, entry)[0]] += at(walk.entry_value, entry)[0]
        for row in range(count):
            _link(link, at(scores, row * n_columns), n_columns, votes[row] * walk.unit)


@inline
def _link(link: int, scores: Pointer, n_columns: int, divisor: float) -> None:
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
