"""Predict a few rows, one at a time. Numba takes plain arrays much faster than records of them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.jit import kernel
from gputree.backends.cpu.predict.nodes import add_leaf, apply_link, feature_of, leaf_mask, next_node
from gputree.core.types import NODE, Array
from gputree.model.ensemble import Ensemble

# So many trees take each step together, so that they wait for memory together.
TREES_AT_ONCE = 32


def scorer(ensemble: Ensemble, link: int) -> Callable[[Array, Array], Array]:
    """It takes contiguous rows and their scores before any tree, which it turns into their predictions."""
    sum_leaves = partial(_sum_leaves, *ensemble.walk, link)

    def predict(rows: Array, scores: Array) -> Array:
        sum_leaves(rows, np.empty(TREES_AT_ONCE, NODE), scores)
        return scores

    return predict


@kernel
def find_leaf(nodes: Array, branches: Array, row: Array) -> int:
    here, node = 0, nodes[0]
    while node.feature >= 0:
        here = next_node(node, here, row[0, np.uint32(feature_of(node))], True, at(branches, 0))
        node = nodes[np.uint64(here)]
    return here


@kernel
def _sum_leaves(
    all_roots: Array,
    nodes: Array,
    branches: Array,
    entry_column: Array,
    entry_value: Array,
    unit: float,
    link: int,
    rows: Array,
    scratch: Array,
    all_scores: Array,
) -> None:
    (n_rows, n_columns), reached = all_scores.shape, at(scratch, 0)
    for first in range(0, len(all_roots), TREES_AT_ONCE):
        roots, n_trees = at(all_roots, first), min(TREES_AT_ONCE, len(all_roots) - first)
        for row in range(n_rows):
            cells, scores = at(rows, row * rows.shape[1]), at(all_scores, row * n_columns)
            for tree in range(n_trees):
                reached[tree] = 0
            all_rest = 0
            while not all_rest:
                all_rest = -1
                for tree in range(n_trees):
                    here = np.int64(reached[tree])
                    node = nodes[np.uint64(roots[tree] + here)]
                    value = cells[feature_of(node)]
                    reached[tree] = here = next_node(node, here, value, len(branches) > 0, at(branches, 0))
                    all_rest &= leaf_mask(nodes[np.uint64(roots[tree] + here)])
            for tree in range(n_trees):
                leaf = nodes[np.uint64(roots[tree] + reached[tree])]
                add_leaf(leaf, at(entry_column, 0), at(entry_value, 0), scores)
    apply_link(link, at(all_scores, 0), n_rows, n_columns, len(all_roots) * unit)
