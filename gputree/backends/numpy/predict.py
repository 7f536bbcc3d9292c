"""Walk rows down a tree."""

import numpy as np

from gputree.core.types import NODE, Array
from gputree.model.tree import NO_CHILD, Tree


def find_leaves(tree: Tree, cells: Array) -> Array:
    node_of_row = np.zeros(len(cells), NODE)
    rows = np.arange(len(cells))
    while len(rows := rows[tree.children_left[node_of_row[rows]] != NO_CHILD]):
        node = node_of_row[rows]
        value = cells[rows, tree.feature[node]].astype(np.float64)
        child = np.where(value <= tree.threshold[node], tree.children_left[node], tree.children_right[node])
        node_of_row[rows] = np.where(np.isnan(value), tree.missing_child[node], child)
    return node_of_row
