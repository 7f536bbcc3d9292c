"""Each feature's share of a model's fall in impurity."""

import numpy as np

from gputree.core.links import AVERAGE
from gputree.core.segments import starts
from gputree.core.types import Array
from gputree.data.outputs import OutputKind
from gputree.model.ensemble import Ensemble
from gputree.model.fitted import FittedEnsemble
from gputree.model.tree import UNDEFINED, Tree, parents


def feature_importances(tree: Tree, n_features: int, regression: bool) -> Array:
    return _shares(_falls(tree, n_features, regression))


def ensemble_importances(model: FittedEnsemble) -> Array:
    """A forest's trees count alike. Boosting's count by their gains, which shrink from round to round."""
    ensemble, n_columns = model.ensemble, model.schema.n_columns
    if ensemble.link == AVERAGE:
        trees = map(ensemble.tree, range(len(ensemble)))
        falls = np.sum([feature_importances(tree, n_columns, model.classes is None) for tree in trees], 0)
    else:
        gains, outputs = _gains(ensemble, n_columns), model.schema.outputs
        have_own_units = outputs and outputs.kind == OutputKind.TARGETS
        falls = np.sum(list(map(_shares, gains)) if have_own_units else gains, axis=0)
    return _shares(np.bincount(model.schema.owners, falls))


def _gains(ensemble: Ensemble, n_columns: int) -> Array:
    """(leaf outputs, columns): the falls of all trees at once, since a booster may have thousands."""
    is_split, roots = ensemble.feature != UNDEFINED, starts(ensemble.node_count)
    first_children = np.repeat(roots, ensemble.node_count) + ensemble.first_children
    weight, mean = np.zeros(len(is_split)), np.zeros((len(is_split), ensemble.leaf_outputs))
    values = ensemble.entry_value.reshape(-1, ensemble.leaf_outputs)
    weight[~is_split] = ensemble.leaf_weight / ensemble.leaf_weight.max()
    mean[~is_split] = np.ldexp(values, -np.frexp(np.abs(values).max())[1])
    levels, gains = [roots[is_split[roots]]], np.zeros((ensemble.leaf_outputs, n_columns))
    while len(levels[-1]):
        children = (first_children[levels[-1], None] + [0, 1]).ravel()
        levels.append(children[is_split[children]])
    for splits in reversed(levels):
        left, right = first_children[splits], first_children[splits] + 1
        weight[splits] = weight[left] + weight[right]
        right_share, gap = weight[right] / weight[splits], mean[right] - mean[left]
        mean[splits] = mean[left] + right_share[:, None] * gap
        for of_output, falls in zip(gains, weight[left] * right_share * np.square(gap).T, strict=True):
            of_output += np.bincount(ensemble.feature[splits], falls, n_columns)
    return gains


def _falls(tree: Tree, n_features: int, regression: bool) -> Array:
    parent, share = parents(tree), tree.weighted_n_node_samples[1:] / tree.weighted_n_node_samples[0]
    if not regression:
        falls = share * (tree.impurity[parent] - tree.impurity[1:])
    else:
        # The spread of the children's means is the fall in variance, and cannot overflow once scaled.
        means = np.ldexp(tree.value[:, 0], -np.frexp(np.abs(tree.value).max())[1])
        falls = share * np.square(means[1:] - means[parent]).sum(axis=1)
    return np.maximum(np.bincount(tree.feature[parent], falls, n_features), 0.0)


def _shares(amounts: Array) -> Array:
    return amounts / (amounts.sum() or 1.0)
