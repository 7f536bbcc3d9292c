"""Walk rows down a tree."""

import numpy as np

from gputree.core.types import NODE, Array
from gputree.model.tree import NO_CHILD, Tree, category_starts


def find_leaves(tree: Tree, cells: Array) -> Array:
    node_of_row = np.zeros(len(cells), NODE)
    rows, first_entry = np.arange(len(cells)), category_starts(tree)
    while len(rows := rows[tree.children_left[node_of_row[rows]] != NO_CHILD]):
        node = node_of_row[rows]
        value = cells[rows, tree.feature[node]].astype(np.float64)
        child = np.where(value <= tree.threshold[node], tree.children_left[node], tree.children_right[node])
        by_category = (tree.category_count[node] > 0) & ~np.isnan(value)
        entry = first_entry[node[by_category]] + 1 + value[by_category].astype(np.int64)
        child[by_category] = tree.children_left[node[by_category]] + tree.category_branch[entry]
        node_of_row[rows] = np.where(np.isnan(value), tree.missing_child[node], child)
    return node_of_row
