"""Predict with many shallow trees, in a quarter of the general walk's instructions.

A block's cells are laid out twice, once with missing values as they are, which go right, and once with
them below everything. A step is then one comparison. A leaf leads to itself, so all rows take as many.

A category is laid out as a float of which only one bit is set, and a split on it has a mask of those bits.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gputree.backends.cpu.native.intrinsics import Pointer, at
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.vectors import bits_float, float_bits
from gputree.core.segments import owners, ranks_within
from gputree.core.types import Array
from gputree.model.ensemble import Ensemble

BLOCK_ROWS = 64
# Deeper trees are uneven, so most steps would be spent in leaves.
MAX_DEPTH = 10
MASK_BITS = 64


class Steps(NamedTuple):
    depth: int  # of the deepest tree
    features: Array  # those in use
    thresholds: Array
    links: Array  # (nodes, 2): the start of its cells in a block, and its left child
    is_category: Array  # per feature in use
    masks: Array  # per node: the categories that go right; empty if there are none at all


_STEPS: WeakKeyDictionary[Ensemble, Steps | None] = WeakKeyDictionary()


def steps_of(ensemble: Ensemble) -> Steps | None:
    if ensemble not in _STEPS:
        is_shallow = ensemble.node_count.max() < 2 << MAX_DEPTH and ensemble.depths.max() <= MAX_DEPTH
        fits_masks = ensemble.category_count.max(initial=0) <= MASK_BITS
        _STEPS[ensemble] = _steps(ensemble) if is_shallow and fits_masks else None
    return _STEPS[ensemble]


def _steps(ensemble: Ensemble) -> Steps:
    routes, is_split = ensemble.walk.routes, ensemble.feature >= 0
    features, column = np.unique(np.maximum(ensemble.feature, 0), return_inverse=True)
    missing_left = ~is_split | (routes["child"] & 1 == 0)
    roots = np.repeat(ensemble.walk.roots, ensemble.node_count)
    child = np.where(is_split, roots + ensemble.first_children, np.arange(len(routes)))
    links = np.column_stack([(2 * column + missing_left) * BLOCK_ROWS, child]).astype(np.uint32)
    splits, thresholds = np.flatnonzero(is_split), np.full(len(routes), np.inf)
    by_category = ensemble.category_count > 0
    thresholds[splits[~by_category]] = ensemble.threshold[~by_category]
    is_category = np.isin(features, ensemble.feature[splits[by_category]])
    masks = np.zeros(len(routes) if by_category.any() else 0, np.int64)
    bits = ensemble.category_branch.astype(np.int64) << ranks_within(ensemble.category_count)
    np.bitwise_or.at(masks, splits[owners(ensemble.category_count)], bits)
    return Steps(int(ensemble.depths.max()), features, thresholds, links, is_category, masks)


@inline
def lay_out(
    steps: Steps, cells: Pointer, row_step: int, feature_step: int, n_rows: int, block: Pointer
) -> None:
    for column in range(len(steps.features)):
        given, own = at(cells, steps.features[column] * feature_step), at(block, 2 * column * BLOCK_ROWS)
        for row in range(n_rows):
            value = np.float64(given[row * row_step])
            if steps.is_category[column]:
                value = bits_float(1 << (np.int64(value) + 1 if value == value else 0))
            own[row], own[BLOCK_ROWS + row] = value, value if value == value else -np.inf


@inline
def step(steps: Steps, node: int, row: Pointer) -> int:
    links = at(steps.links, 2 * node)
    goes_right = not row[links[0]] <= at(steps.thresholds, node)[0]
    if len(steps.masks):
        goes_right |= float_bits(row[links[0]]) & at(steps.masks, node)[0] != 0
    return links[1] + goes_right


@inline
def walk_block(steps: Steps, root: int, block: Pointer, nodes: Pointer) -> None:
    """Take every row of a block to its leaf, counted from the first tree's root."""
    for row in range(BLOCK_ROWS):
        nodes[row] = root
    for _ in range(steps.depth):
        for row in range(BLOCK_ROWS):
            nodes[row] = step(steps, nodes[row], at(block, row))
