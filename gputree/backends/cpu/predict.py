"""Walk rows down a tree, a block at a time, so that many rows wait for memory together."""

import numpy as np

from gputree.backends.cpu.binning import flat_cells
from gputree.backends.cpu.intrinsics import at
from gputree.backends.cpu.jit import kernel
from gputree.core.types import NODE, Array
from gputree.model.tree import BY_CATEGORY, Tree, routes

BLOCK_ROWS = 256


def find_leaves(tree: Tree, chunk: Array) -> Array:
    leaves = np.zeros(len(chunk), NODE)
    if tree.node_count > 1:
        _walk(routes(tree), tree.category_branch, *flat_cells(chunk), leaves, np.empty(BLOCK_ROWS, np.int64))
    return leaves


@kernel
def _walk(
    nodes: Array,
    category_branch: Array,
    all_cells: Array,
    row_step: int,
    feature_step: int,
    leaves: Array,
    scratch: Array,
) -> None:
    cells, node_of_row, walking = at(all_cells, 0), at(leaves, 0), at(scratch, 0)
    branches = at(category_branch, 0)
    for first in range(0, len(leaves), BLOCK_ROWS):
        n_walking = min(BLOCK_ROWS, len(leaves) - first)
        for index in range(n_walking):
            walking[index] = first + index
        while n_walking:
            n_left_over = 0
            for index in range(n_walking):
                row = walking[index]
                node = nodes[np.uint32(node_of_row[row])]
                value = cells[row * row_step + (node["feature"] & ~BY_CATEGORY) * feature_step]
                child = np.int64(node["child"] >> 1)
                if node["feature"] & BY_CATEGORY:
                    child += branches[int(node["threshold"]) + (int(value) + 1 if value == value else 0)]
                else:
                    child += (value > node["threshold"]) | ((value != value) & (node["child"] & 1))
                node_of_row[row] = child
                walking[n_left_over] = row
                n_left_over += nodes[np.uint32(child)]["feature"] >= 0
            n_walking = n_left_over
