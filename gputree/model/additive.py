"""Any model as trees whose leaves add up, which is how every export sees it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gputree.core.links import AVERAGE
from gputree.core.segments import owners
from gputree.core.types import Array
from gputree.data.schema import Schema
from gputree.model.ensemble import Ensemble, n_boosted_scores, summing_unit
from gputree.model.fitted import Estimator, FittedEnsemble, FittedModel, fitted
from gputree.model.tree import NO_CHILD, UNDEFINED, Tree


class Splits(NamedTuple):
    """Those of all of a model's trees, with the arrays of `Tree`."""

    feature: Array
    threshold: Array
    category_count: Array
    category_branch: Array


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
    def stored(self) -> Tree | Ensemble:
        return self.model.tree if isinstance(self.model, FittedModel) else self.model.ensemble

    @property
    def n_learned_scores(self) -> int:
        """The last columns of the scores, which are those that any tree adds to."""
        return n_boosted_scores(len(self.baseline), self.link)

    @property
    def n_members(self) -> int:
        """The trees that can be shown. One with vector leaves is shown for one output at a time."""
        return 1 if isinstance(self.model, FittedModel) else self.model.ensemble.n_members

    @property
    def leaf_outputs(self) -> int:
        """The columns of the scores that a tree adds to."""
        return len(self.baseline) if isinstance(self.model, FittedModel) else self.model.ensemble.leaf_outputs

    @property
    def unit(self) -> float:
        return summing_unit(self.link, self.n_trees)

    @property
    def share(self) -> float:
        """What each tree's values count for in a score."""
        return 1 / self.n_trees if self.link == AVERAGE else 1.0

    def branch_weights(self, tree: Tree) -> Array:
        """Each node's training weight or, since a booster's weights are hessians, its rows."""
        return tree.weighted_n_node_samples if self.link == AVERAGE else tree.n_node_samples.astype(float)

    def mean_scores(self) -> Array:
        """Over the training rows, by each tree's `branch_weights`."""
        if isinstance(self.model, FittedModel):
            tree = self.model.tree
            leaves, weight = tree.children_left == NO_CHILD, tree.weighted_n_node_samples
            return weight[leaves] / weight[0] @ tree.value[leaves, 0]
        ensemble = self.model.ensemble
        tree_of_leaf = owners(ensemble.node_count // 2 + 1)
        weight = ensemble.leaf_weight if self.link == AVERAGE else ensemble.leaf_rows
        shares = weight / np.bincount(tree_of_leaf, weight)[tree_of_leaf]
        parts = np.repeat(shares * self.share, ensemble.entry_count) * ensemble.entry_value
        return self.baseline + np.bincount(ensemble.entry_column, parts, len(self.baseline))

    def splits(self) -> Splits:
        if isinstance(self.model, FittedModel):
            tree = self.model.tree
            nodes = tree.feature != UNDEFINED
            return Splits(
                tree.feature[nodes], tree.threshold[nodes], tree.category_count[nodes], tree.category_branch
            )
        own = self.model.ensemble
        return Splits(
            own.feature[own.feature != UNDEFINED], own.threshold, own.category_count, own.category_branch
        )

    def trees(self, first: int = 0, n_trees: int | None = None) -> Iterator[tuple[Tree, int]]:
        """Each tree or each of some, and the first column of the scores that it adds to."""
        if isinstance(self.model, FittedModel):
            yield self.model.tree, 0
            return
        for index in range(self.n_trees)[first:][:n_trees]:
            yield self.model.ensemble.tree(index), self.model.ensemble.first_column(index)


def additive(model: Estimator | FittedModel | FittedEnsemble) -> Additive:
    given = fitted(model)
    if isinstance(given, FittedModel):
        return Additive(given, AVERAGE, np.zeros(given.tree.value.shape[2]), 1, given.tree.node_count)
    ensemble = given.ensemble
    return Additive(given, ensemble.link, ensemble.baseline, len(ensemble), len(ensemble.feature))
