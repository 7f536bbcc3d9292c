"""From the levels' splits and totals to trees with values and impurities."""

import numpy as np

from gputree.backends.protocol import LeafSums
from gputree.core.criteria import class_impurity
from gputree.core.leaf_statistics import leaf_scales, mean_and_variance
from gputree.core.records import SearchRules
from gputree.core.segments import members, ranges
from gputree.core.targets import Targets
from gputree.core.types import NODE, Array
from gputree.data.cuts import Bins
from gputree.growth.branching import Level
from gputree.model.tree import NO_CHILD, UNDEFINED, Tree, arrays_of, category_starts


def assemble_trees(
    grower: LeafSums,
    bins: Bins,
    targets: Targets,
    rules: SearchRules,
    root_totals: Array,
    levels: list[Level],
) -> list[Tree]:
    channels, n_trees = targets.channels, len(root_totals)
    totals = np.vstack([root_totals, *(level.totals for level in levels)])
    n_nodes = len(totals)
    left, right, missing = np.full((3, n_nodes), NO_CHILD, NODE)
    feature, threshold = np.full(n_nodes, UNDEFINED, np.int32), np.full(n_nodes, float(UNDEFINED))
    category_count, parent, tree = np.zeros(n_nodes, np.int16), np.zeros(n_nodes, NODE), np.arange(n_nodes)
    last_left_bin, next_bin = np.zeros((2, n_nodes), np.int64)
    spans = [slice(0, n_trees)]
    for level in levels:
        moves, first_child = level.moves, spans[-1].stop + level.moves.first_children
        spans.append(slice(spans[-1].stop, spans[-1].stop + len(level.totals)))
        left[moves.node], right[moves.node] = first_child, first_child + moves.n_children - 1
        missing[moves.node] = first_child + moves.missing_branch
        feature[moves.node] = moves.feature
        last_left_bin[moves.node], next_bin[moves.node] = moves.last_left_bin, level.next_bin
        category_count[moves.node] = level.category_count
        parent[spans[-1]] = np.repeat(moves.node, moves.n_children)
        tree[spans[-1]] = tree[parent[spans[-1]]]
    numbers = np.flatnonzero((feature != UNDEFINED) & (category_count == 0))
    threshold[numbers] = bins.thresholds(feature[numbers], last_left_bin[numbers], next_bin[numbers])

    weight = channels.weight(totals).astype(np.float64)
    # A default leaf, for the categories that its parent had no rows of, stands for that parent.
    source = np.where(weight > 0, np.arange(n_nodes), parent) if rules.multiway else slice(None)
    with np.errstate(over="ignore"):  # the variance of huge targets is infinite
        if channels.has_classes:
            value = totals[source, : channels.n_classes] / weight[source, None]
            impurity = class_impurity(value, rules.criterion)
        elif targets.derived:
            value, impurity = (
                np.ldexp(channels.mean(totals, rules.l2, rules.l1), -targets.value_exponent),
                np.zeros(n_nodes),
            )
        else:
            mean, variance = np.zeros((2, n_nodes))
            leaves = np.flatnonzero((left == NO_CHILD) & (weight > 0))
            mean[leaves], variance[leaves] = _leaf_statistics(grower, leaves, weight[leaves])
            for nodes in reversed(spans[1:]):
                _pool(nodes.start + np.flatnonzero(weight[nodes]), parent, weight, mean, variance)
            value, impurity = mean[source], variance[source]
    whole = Tree(
        left,
        right,
        missing,
        feature,
        threshold,
        value.reshape(n_nodes, 1, -1),
        impurity,
        channels.count(totals),
        np.ldexp(weight, -targets.weight_exponent),
        category_count,
        np.concatenate([np.empty(0, np.uint8), *(level.category_branch for level in levels)]),
    )
    return [whole] if n_trees == 1 else _separate(whole, members(tree, n_trees))


def _separate(whole: Tree, nodes_of_each: list[Array]) -> list[Tree]:
    """The trees of arrays that hold several, with their levels side by side."""
    own_index = np.full(whole.node_count + 1, NO_CHILD, NODE)  # NO_CHILD finds the last
    first_entry, trees = category_starts(whole), []
    for nodes in nodes_of_each:
        own_index[nodes] = np.arange(len(nodes))
        arrays = {name: array[nodes] for name, array in arrays_of(whole).items() if name != "category_branch"}
        for name in ("children_left", "children_right", "missing_child"):
            arrays[name] = own_index[arrays[name]]
        entries = ranges(first_entry[nodes], arrays["category_count"])
        trees.append(Tree(**arrays, category_branch=whole.category_branch[entries]))
    return trees


def _leaf_statistics(grower: LeafSums, leaves: Array, weight: Array) -> tuple[Array, Array]:
    lowest, highest = (bound + 0.0 for bound in grower.target_ranges(leaves))  # no -0.0
    scales = leaf_scales(lowest, highest, weight)
    total, total_square = grower.target_moments(leaves, scales).T
    return mean_and_variance(total, total_square, weight, scales, lowest, highest)


def _pool(children: Array, parent_of: Array, weight: Array, mean: Array, variance: Array) -> None:
    """Give the children's parents their means and variances. `bincount` adds in order."""
    parents, firsts, family = np.unique(parent_of[children], return_index=True, return_inverse=True)
    share, means = weight[children] / weight[parent_of[children]], mean[children]
    extremes = np.minimum.reduceat(means, firsts), np.maximum.reduceat(means, firsts)
    mean[parents] = pooled = np.clip(np.bincount(family, share * means), *extremes) + 0.0
    variance[parents] = np.bincount(family, share * (variance[children] + np.square(means - pooled[family])))
