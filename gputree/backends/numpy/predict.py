"""Walk rows down a tree, or down every tree of an ensemble."""

import numpy as np

from gputree.backends.protocol import Query
from gputree.core.links import AVERAGE, linked
from gputree.core.types import NODE, Array
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import NO_CHILD, Tree, category_starts


def find_leaves(tree: Tree, cells: Array) -> Array:
    node_of_row = np.zeros(len(cells), NODE)
    rows, first_entry = np.arange(len(cells)), category_starts(tree)
    while len(rows := rows[tree.children_left[node_of_row[rows]] != NO_CHILD]):
        node = node_of_row[rows]
        node_of_row[rows] = next_nodes(tree, first_entry, node, cells[rows, tree.feature[node]])
    return node_of_row


def next_nodes(tree: Tree, first_entry: Array, node: Array, cell: Array) -> Array:
    """The child that each cell takes at its split. `first_entry` is the tree's `category_starts`."""
    value = cell.astype(np.float64)
    child = np.where(value <= tree.threshold[node], tree.children_left[node], tree.children_right[node])
    by_category = (tree.category_count[node] > 0) & ~np.isnan(value)
    entry = first_entry[node[by_category]] + 1 + value[by_category].astype(np.int64)
    child[by_category] = tree.children_left[node[by_category]] + tree.category_branch[entry]
    return np.where(np.isnan(value), tree.missing_child[node], child)


def predict_ensemble(ensemble: Ensemble, table: Table, query: Query) -> Array:
    link, bags = query.link, query.bags
    scores, votes = np.tile(ensemble.baseline, (table.n_rows, 1)), np.zeros((table.n_rows, 1))
    if query.offsets is not None:
        scores[:, -query.offsets.shape[1] :] += query.offsets
    unit = ensemble.unit
    for index in range(len(ensemble)):
        tree, column = ensemble.tree(index), ensemble.first_column(index)
        values = tree.value[
            np.concatenate([find_leaves(tree, table.read(span)) for span in table.chunks()]), 0
        ]
        voting = slice(None) if bags is None else bags.placed(table.n_rows).counts([index])[0] == 0
        scores[voting, column : column + values.shape[1]] += values[voting] * unit
        votes[voting] += unit
    with np.errstate(invalid="ignore"):  # a row that no tree votes on
        return scores / votes if link == AVERAGE else linked(link, scores)
