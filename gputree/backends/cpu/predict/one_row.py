"""Predict a single row of a plain array. Records are spread out, since Numba is slow to take them whole."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.jit import kernel
from gputree.backends.cpu.predict.shallow_trees import BLOCK_ROWS, Steps, lay_out, step, steps_of
from gputree.backends.cpu.predict.walks import add_leaf, apply_link, next_node
from gputree.core.types import Array
from gputree.model.ensemble import Ensemble


def ensemble_scorer(ensemble: Ensemble, link: int) -> Callable[[Array], Array]:
    walk, steps, baseline = ensemble.walk, steps_of(ensemble), ensemble.baseline[None]
    general = partial(_sum_leaves, *walk)
    shallow = steps and partial(_sum_shallow_leaves, *walk, *steps)
    block_size = 2 * len(steps.features) * BLOCK_ROWS if steps else 0

    def scores_of(row: Array) -> Array:
        scores = baseline.copy()
        if shallow:
            shallow(row.ravel(), link, np.empty(block_size), walk.roots.copy(), scores)
        else:
            general(row, link, scores)
        return scores

    return scores_of


@kernel
def find_leaf(nodes: Array, root: int, category_branch: Array, row: Array) -> int:
    here, node = 0, nodes[np.uint64(root)]
    while node.feature >= 0:
        here = next_node(node, row[0, np.uint32(node.feature)], category_branch)
        node = nodes[np.uint64(root + here)]
    return here


@kernel
def _sum_leaves(
    roots: Array,
    nodes: Array,
    category_branch: Array,
    entry_column: Array,
    entry_value: Array,
    unit: float,
    row: Array,
    link: int,
    scores: Array,
) -> None:
    for root in roots:
        leaf = nodes[np.uint64(root + find_leaf(nodes, root, category_branch, row))]
        add_leaf(leaf, entry_column, entry_value, at(scores, 0))
    apply_link(link, at(scores, 0), scores.size, len(roots) * unit)


@kernel
def _sum_shallow_leaves(
    roots: Array,
    nodes: Array,
    category_branch: Array,
    entry_column: Array,
    entry_value: Array,
    unit: float,
    depth: int,
    features: Array,
    thresholds: Array,
    links: Array,
    is_category: Array,
    masks: Array,
    row: Array,
    link: int,
    block: Array,
    reached: Array,
    scores: Array,
) -> None:
    """The trees take each step together, from a copy of `roots` in `reached`."""
    steps = Steps(depth, features, thresholds, links, is_category, masks)
    lay_out(steps, at(row, 0), 0, 1, 1, at(block, 0))
    for _ in range(depth):
        for tree in range(len(roots)):
            reached[tree] = step(steps, reached[tree], at(block, 0))
    for node in reached:
        add_leaf(nodes[np.uint64(node)], entry_column, entry_value, at(scores, 0))
    apply_link(link, at(scores, 0), scores.size, len(roots) * unit)
