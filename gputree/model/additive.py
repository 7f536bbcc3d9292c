"""Any model as trees whose leaves add up, which is how every export sees it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gputree.core.losses import AVERAGE
from gputree.core.types import Array
from gputree.data.schema import Schema
from gputree.model.ensemble import trees_per_round
from gputree.model.fitted import FittedEnsemble, FittedModel, fitted
from gputree.model.tree import Tree


class Additive(NamedTuple):
    """The scores are `baseline` plus the leaves' values times `unit`, which keeps an average's sum finite."""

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
        return 0.5 ** self.n_trees.bit_length() if self.link == AVERAGE and self.n_trees > 1 else 1.0

    def trees(self) -> Iterator[tuple[Tree, int]]:
        """Each tree, and the first column of the scores that it adds to."""
        if isinstance(self.model, FittedModel):
            yield self.model.tree, 0
            return
        n_columns = len(self.baseline)
        per_round = trees_per_round(n_columns)
        for index in range(self.n_trees):
            column = 0 if self.link == AVERAGE else n_columns - per_round + index % per_round
            yield self.model.ensemble.tree(index), column


def additive(model: Any) -> Additive:
    given = fitted(model)
    if isinstance(given, FittedModel):
        return Additive(given, AVERAGE, np.zeros(given.tree.value.shape[2]), 1, given.tree.node_count)
    ensemble = given.ensemble
    return Additive(given, ensemble.link, ensemble.baseline, len(ensemble), len(ensemble.feature))
