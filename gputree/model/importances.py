"""Each feature's share of a model's fall in impurity."""

import numpy as np

from gputree.core.links import AVERAGE
from gputree.core.types import Array
from gputree.model.fitted import FittedEnsemble
from gputree.model.tree import Tree, parents


def feature_importances(tree: Tree, n_features: int, regression: bool) -> Array:
    largest = np.abs(tree.value).max() if regression else None
    return _shares(_falls(tree, n_features, tree.weighted_n_node_samples[0], largest))


def ensemble_importances(model: FittedEnsemble) -> Array:
    """A forest's trees count alike. Boosting's count by their gains, which shrink from round to round."""
    ensemble, n_columns = model.ensemble, model.schema.n_columns
    trees = map(ensemble.tree, range(len(ensemble)))
    if ensemble.link == AVERAGE:
        parts = [feature_importances(tree, n_columns, model.classes is None) for tree in trees]
    else:
        scales = ensemble.leaf_weight.max(), np.abs(ensemble.entry_value).max()
        parts = [_falls(tree, n_columns, *scales) for tree in trees]
    return _shares(np.bincount(model.schema.owners, np.sum(parts, axis=0)))


def _falls(tree: Tree, n_features: int, weight_unit: float, largest_mean: float | None) -> Array:
    parent, share = parents(tree), tree.weighted_n_node_samples[1:] / weight_unit
    if largest_mean is None:
        falls = share * (tree.impurity[parent] - tree.impurity[1:])
    else:
        # The spread of the children's means is the fall in variance, and cannot overflow once scaled.
        means = np.ldexp(tree.value[:, 0], -np.frexp(largest_mean)[1])
        falls = share * np.square(means[1:] - means[parent]).sum(axis=1)
    return np.maximum(np.bincount(tree.feature[parent], falls, n_features), 0.0)


def _shares(amounts: Array) -> Array:
    return amounts / (amounts.sum() or 1.0)
