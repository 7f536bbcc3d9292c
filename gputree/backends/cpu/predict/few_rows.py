"""Predict a few rows, one at a time. Numba takes plain arrays much faster than records of them."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from gputree.backends.cpu.native.intrinsics import Pointer, at, prefetch
from gputree.backends.cpu.native.jit import inline, kernel
from gputree.backends.cpu.predict.nodes import add_leaf, apply_link, feature_of, leaf_mask, next_node
from gputree.core.types import Array
from gputree.model.ensemble import Ensemble

# It takes the link, some rows, and their scores before any tree, which become their predictions.
Scorer: TypeAlias = Callable[[int, Array, Array], None]

# So many trees take each step together, so that they wait for memory together.
TREES_AT_ONCE = 32
LINE_ENTRIES = 8  # of a leaf, in a cache line
# Plain nodes are a second copy. With 1,000 trees of depth 6 they cut a row's time from 19 to 11 microseconds.
MAX_PLAIN_NODES = 1 << 19


def scorer_of(ensemble: Ensemble) -> Scorer:
    roots, nodes, branches, *leaves = ensemble.walk
    scratch = np.zeros(TREES_AT_ONCE, np.int64).copy  # for each call, since any thread may make it
    if len(branches) or len(nodes) > MAX_PLAIN_NODES:
        sum_leaves = partial(_sum_leaves, branches, roots, nodes, *leaves)
        return lambda link, rows, scores: sum_leaves(scratch(), link, rows, scores)
    features, *plain = _plain_nodes(ensemble)
    sum_plain, n_cells = (
        partial(_sum_plain_leaves, features, *plain, roots, nodes, *leaves),
        2 * len(features),
    )
    return lambda link, rows, scores: sum_plain(scratch(), np.empty(n_cells), link, rows, scores)


def _plain_nodes(ensemble: Ensemble) -> tuple[Array, Array, Array, Array]:
    """Nodes for which a step is one comparison. A leaf leads to itself.

    A row's cells are laid out twice: as they are, so that missing values go right, and with them as -inf.
    """
    nodes, is_split = ensemble.walk.routes, ensemble.feature >= 0
    is_used = np.bincount(ensemble.feature.clip(0)) > 0
    cell = 2 * (np.cumsum(is_used) - 1)[ensemble.feature.clip(0)] + (~is_split | (nodes["child"] & 1 == 0))
    roots = np.repeat(ensemble.walk.roots, ensemble.node_count)
    left = np.where(is_split, roots + (nodes["child"] >> 1), np.arange(len(nodes)))
    return (
        np.flatnonzero(is_used),
        np.maximum.reduceat(ensemble.depths, np.arange(0, len(ensemble), TREES_AT_ONCE)),
        np.where(is_split, nodes["threshold"], np.inf),
        np.column_stack([cell, left]).astype(np.uint32),
    )


@kernel
def find_leaf(nodes: Array, branches: Array, row: Array) -> int:
    here, node = 0, nodes[0]
    while node.feature >= 0:
        here = next_node(node, here, row[0, np.uint32(feature_of(node))], at(branches, 0))
        node = nodes[np.uint64(here)]
    return here


@kernel
def _sum_leaves(
    branches: Array,
    all_roots: Array,
    nodes: Array,
    entry_column: Array,
    entry_value: Array,
    unit: float,
    scratch: Array,
    link: int,
    rows: Array,
    scores: Array,
) -> None:
    (n_rows, n_columns), reached = scores.shape, at(scratch, 0)
    for first in range(0, len(all_roots), TREES_AT_ONCE):
        roots, n_trees = at(all_roots, first), min(TREES_AT_ONCE, len(all_roots) - first)
        for row in range(n_rows):
            all_rest = 0
            for tree in range(n_trees):
                reached[tree] = roots[tree]
            while not all_rest:
                all_rest = -1
                for tree in range(n_trees):
                    node, here = nodes[np.uint64(reached[tree])], reached[tree] - roots[tree]
                    value = rows[row, np.uint32(feature_of(node))]
                    reached[tree] = roots[tree] + next_node(node, here, value, at(branches, 0))
                    all_rest &= leaf_mask(nodes[np.uint64(reached[tree])])
            _add_leaves(nodes, entry_column, entry_value, reached, n_trees, scores, row)
    apply_link(link, at(scores, 0), n_rows, n_columns, len(all_roots) * unit)


@kernel
def _sum_plain_leaves(
    features: Array,
    depths: Array,
    thresholds: Array,
    cells_and_lefts: Array,
    roots: Array,
    nodes: Array,
    entry_column: Array,
    entry_value: Array,
    unit: float,
    scratch: Array,
    laid_out: Array,
    link: int,
    rows: Array,
    scores: Array,
) -> None:
    (n_rows, n_columns), reached, cells = scores.shape, at(scratch, 0), at(laid_out, 0)
    for row in range(n_rows):
        for index in range(len(features)):
            value = rows[row, np.uint64(features[index])]
            cells[2 * index], cells[2 * index + 1] = value, value if value == value else -np.inf
        for group in range(len(depths)):
            n_trees = min(TREES_AT_ONCE, len(roots) - group * TREES_AT_ONCE)
            for tree in range(n_trees):
                reached[tree] = at(roots, group * TREES_AT_ONCE)[tree]
            for _ in range(depths[group]):
                for tree in range(n_trees):
                    node = at(cells_and_lefts, 2 * reached[tree])
                    reached[tree] = node[1] + (not cells[node[0]] <= at(thresholds, reached[tree])[0])
            _add_leaves(nodes, entry_column, entry_value, reached, n_trees, scores, row)
    apply_link(link, at(scores, 0), n_rows, n_columns, len(roots) * unit)


@inline
def _add_leaves(
    nodes: Array,
    entry_column: Array,
    entry_value: Array,
    leaves: Pointer,
    n_trees: int,
    scores: Array,
    row: int,
) -> None:
    n_columns, values = scores.shape[1], at(entry_value, 0)
    for tree in range(n_trees if n_columns > 2 else 0):  # so that all wait for their entries together
        leaf = nodes[np.uint64(leaves[tree])]
        for entry in range(0, 0 if leaf.feature == -1 else LINE_ENTRIES - 1 - leaf.feature, LINE_ENTRIES):
            prefetch(at(values, int(leaf.threshold) + entry))
    for tree in range(n_trees):
        leaf = nodes[np.uint64(leaves[tree])]
        add_leaf(leaf, at(entry_column, 0), values, at(scores, row * n_columns), n_columns)
