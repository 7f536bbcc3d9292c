"""Add a grown tree's steps to the running scores of the table's rows.

If the tree has learned from all of them, they are in its row lists. Otherwise they go down it anew.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.partition import (
    MoveScratch,
    column_of,
    divide_rows,
    list_pieces,
    tabulate_branches,
)
from gputree.backends.cpu.grow.state import LOOK_AHEAD_ROWS, NO_NODE, Growth, Node, Piece
from gputree.backends.cpu.native.intrinsics import address, at, copy_bytes
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Int32s, Ints, Record, Struct
from gputree.backends.cpu.native.team import share


class RouteScratch(Struct):
    moves: MoveScratch
    rows: Int32s
    stack: Piece

    @classmethod
    def allocate(cls, growth: Growth, moves: MoveScratch) -> Self:
        return cls.scratch(moves=moves, rows=growth.piece_rows + LOOK_AHEAD_ROWS, stack=growth.piece_rows + 1)


class Target(Record):
    root: int
    first_score: int


class Routing(Struct):
    growth: Growth
    scratches: RouteScratch
    nodes: Node
    tables: Bytes
    steps: Floats  # per node
    scores: Floats  # (trees, rows)
    target: Target
    notes_leaves: bool  # in place of adding their steps
    leaves: Int32s  # per row
    # For the row lists.
    holders: Ints
    pieces: Piece


@routine
def route_rows(routing: Routing, thread: int, task: int) -> None:
    """It has the form of a step, to be called by its address."""
    growth = routing.growth
    share(growth.crew, address(_route_step), address(routing), -(-growth.table.n_rows // growth.piece_rows))


@routine
def _route_step(routing: Routing, thread: int, task: int) -> None:
    """A piece of the table is divided again and again, in place."""
    growth, scratch = routing.growth, routing.scratches[thread]
    first, stack, moves = task * growth.piece_rows, scratch.stack, scratch.moves
    scores, n_stacked = at(routing.scores, routing.target.first_score), 1
    stack[0].node, stack[0].start = routing.target.root, 0
    stack[0].count = min(growth.piece_rows, growth.table.n_rows - first)
    for position in range(stack[0].count):
        scratch.rows[position] = first + position
    while n_stacked:
        n_stacked -= 1
        index, start, count = stack[n_stacked].node, stack[n_stacked].start, stack[n_stacked].count
        node, rows = routing.nodes[index], at(scratch.rows, start)
        if node.first_child == NO_NODE:
            for position in range(count):
                if routing.notes_leaves:
                    routing.leaves[rows[position]] = index
                else:
                    scores[rows[position]] += routing.steps[index]
            continue
        n_right = divide_rows(growth, moves, growth.table, node, routing.tables, rows, count)
        copy_bytes(rows, moves.left_rows, 4 * (count - n_right))
        copy_bytes(at(rows, count - n_right), moves.right_rows, 4 * n_right)
        for branch in range(2):
            child = stack[n_stacked]
            child.node, child.count = node.first_child + branch, n_right if branch else count - n_right
            child.start = start + branch * (count - n_right)
            n_stacked += child.count > 0


@routine
def add_to_listed_rows(routing: Routing, n_nodes: int) -> None:
    n_holders = 0
    for index in range(n_nodes):
        routing.holders[n_holders] = index
        n_holders += routing.nodes[index].has_rows
    n_pieces = list_pieces(routing.growth, routing.holders, n_holders, routing.pieces)
    share(routing.growth.crew, address(_add_step), address(routing), n_pieces)


@routine
def _add_step(routing: Routing, thread: int, task: int) -> None:
    """A piece is of a leaf, or of a split whose rows were not worth moving to its two leaves."""
    growth, piece, moves = routing.growth, routing.pieces[task], routing.scratches[thread].moves
    node, rows = routing.nodes[piece.node], at(growth.table.rows, piece.start)
    scores = at(routing.scores, routing.target.first_score)
    if node.first_child == NO_NODE:
        step = routing.steps[piece.node]
        for position in range(0 if routing.notes_leaves else piece.count):
            scores[rows[position]] += step
        for position in range(piece.count if routing.notes_leaves else 0):
            routing.leaves[rows[position]] = piece.node
        return
    branch_of_byte, steps = (
        tabulate_branches(growth, moves, node, routing.tables),
        at(routing.steps, node.first_child),
    )
    cells, cell_step = column_of(growth, moves, growth.table, node.feature, rows, piece.count)
    for position in range(piece.count):
        row = np.int64(rows[position])
        branch = branch_of_byte[cells[row * cell_step]]
        if routing.notes_leaves:
            routing.leaves[row] = node.first_child + branch
        else:
            scores[row] += steps[branch]
