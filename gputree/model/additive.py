"""Any model as trees whose leaves add up, which is how every export sees it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gputree.core.links import AVERAGE
from gputree.core.types import Array
from gputree.data.schema import Schema
from gputree.model.ensemble import summing_unit
from gputree.model.fitted import FittedEnsemble, FittedModel, fitted
from gputree.model.tree import Tree


class Additive(NamedTuple):
    """The scores are `baseline` plus the leaves' values times `unit`."""

    model: FittedModel | FittedEnsemble
    link: int
    baseline: Array
    n_trees: int
    n_nodes: int

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def unit(self) -> float:
        return summing_unit(self.link, self.n_trees)

    def trees(self) -> Iterator[tuple[Tree, int]]:
        """Each tree, and the first column of the scores that it adds to."""
        if isinstance(self.model, FittedModel):
            yield self.model.tree, 0
            return
        for index in range(self.n_trees):
            yield self.model.ensemble.tree(index), self.model.ensemble.first_column(index)


def additive(model: Any) -> Additive:
    given = fitted(model)
    if isinstance(given, FittedModel):
        return Additive(given, AVERAGE, np.zeros(given.tree.value.shape[2]), 1, given.tree.node_count)
    ensemble = given.ensemble
    return Additive(given, ensemble.link, ensemble.baseline, len(ensemble), len(ensemble.feature))
