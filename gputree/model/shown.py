"""A tree in the user's terms, where a split on a statistic names its feature and is a set of levels."""

from functools import cached_property
from typing import Any

import numpy as np

from gputree.core.types import Array
from gputree.data.schema import Schema
from gputree.model.tree import UNDEFINED, Tree, arrays_of


class ShownTree(Tree):
    """It is for reading. Back ends get the `stored` tree, whose nodes have the same numbers."""

    stored: Tree
    _schema: Schema

    def __init__(self, stored: Tree, schema: Schema) -> None:
        arrays = {name: array.copy() for name, array in arrays_of(stored).items() if name != "value"}
        del arrays["category_branch"]
        arrays["category_count"] = stored.category_count.astype(np.int32)
        columns, first_rows, statistics = schema.all_statistics
        nodes = np.flatnonzero(np.isin(stored.feature, columns))
        places = np.searchsorted(columns, stored.feature[nodes])
        missing_goes_right = statistics[first_rows[places] - 1] > stored.threshold[nodes]
        arrays["missing_child"][nodes] = stored.children_left[nodes] + missing_goes_right
        arrays["feature"][nodes] = owners = schema.owners[stored.feature[nodes]]
        arrays["threshold"][nodes] = UNDEFINED
        arrays["category_count"][nodes] = np.array([own.n_bins + 1 for own in schema.features])[owners]
        for array in arrays.values():
            array.flags.writeable = False
        self.__dict__.update(arrays, value=stored.value, stored=stored, _schema=schema)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return ShownTree, (self.stored, self._schema)

    def _branches(self, node: int) -> Array:
        statistic = self._schema.statistic_of(self.stored.feature[node])
        if statistic is None:
            return self.stored._branches(node)
        return (np.roll(statistic, 1).astype(np.float64) > self.stored.threshold[node]).view(np.uint8)

    @cached_property
    def category_branch(self) -> Array:
        """Made only when it is asked for, since it takes a byte for each level of each split."""
        branches = map(self._branches, np.flatnonzero(self.category_count).tolist())
        return np.concatenate([np.empty(0, np.uint8), *branches])


def shown_tree(tree: Tree, schema: Schema) -> Tree:
    return ShownTree(tree, schema) if schema.has_statistics and not isinstance(tree, ShownTree) else tree


def stored_tree(tree: Tree) -> Tree:
    return tree.stored if isinstance(tree, ShownTree) else tree
