"""Each feature's share of a tree's fall in impurity."""

import numpy as np

from gputree.core.types import Array
from gputree.model.tree import Tree, parents


def feature_importances(tree: Tree, n_features: int, regression: bool) -> Array:
    parent = parents(tree)
    share = tree.weighted_n_node_samples[1:] / tree.weighted_n_node_samples[0]
    if regression:
        # The spread of the children's means is the fall in variance, and cannot overflow once scaled.
        means = tree.value[:, 0, 0]
        means = np.ldexp(means, -np.frexp(np.abs(means).max())[1])
        falls = share * (means[1:] - means[parent]) ** 2
    else:
        falls = share * (tree.impurity[parent] - tree.impurity[1:])
    importances = np.maximum(np.bincount(tree.feature[parent], falls, n_features), 0.0)
    return importances / (importances.sum() or 1.0)
