"""From the nodes of resident growth to a tree's arrays: the twin of growth/assembly.py and of `pack`."""

import math

import numpy as np

from gputree.backends.cpu.grow.books import ROOT, Books, divide_bounds
from gputree.backends.cpu.grow.state import (
    FOR_CONSTRAINTS,
    FOR_OTHER_CRITERIA,
    NO_NODE,
    Node,
    mean_of,
    weight_of,
)
from gputree.backends.cpu.native.intrinsics import address, at
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Floats, Int16s, Int32s, Ints, Labels, Struct
from gputree.backends.cpu.native.team import share
from gputree.core.criteria import GINI, KOLMOGOROV_SMIRNOV, MISCLASSIFICATION, log2
from gputree.core.records import CATEGORICAL, FREE, NO_TABLE, VALUE_CHANNEL
from gputree.core.thresholds import between, rounding_noise
from gputree.core.types import BYTE_VALUES
from gputree.model.tree import NO_CHILD, UNDEFINED

# What the arrays of an `Ensemble` have an element for, and the places of their numbers.
UNITS = "tree", "node", "split", "category", "leaf", "entry"
TREES, NODES, SPLITS, CATEGORIES, LEAVES, ENTRIES = range(len(UNITS))
# A tree is written in blocks of nodes, which threads can share.
BLOCK_NODES = 2048


class TreeArrays(Struct):
    """Those of a `Tree`."""

    children_left: Int32s
    children_right: Int32s
    missing_child: Int32s
    feature: Int32s
    threshold: Floats
    value: Floats
    impurity: Floats
    n_node_samples: Ints
    weighted_n_node_samples: Floats
    category_count: Int16s
    category_branch: Bytes


class EnsembleArrays(Struct):
    """Those of an `Ensemble`."""

    node_count: Int32s
    feature: Int32s
    impurity: Floats
    threshold: Floats
    missing_branch: Bytes
    category_count: Int16s
    category_branch: Bytes
    leaf_rows: Int32s
    leaf_weight: Floats
    entry_count: Int16s
    entry_column: Labels
    entry_value: Floats
    lengths: Ints  # so far, by unit


class Assembly(Struct):
    books: Books
    edges: Floats  # with the next, as in `Bins`
    lossless: Bytes
    order: Int32s  # a tree's nodes, level by level
    block_starts: Ints  # (blocks, 2): the first child and the first category that follow a block's start
    sizes: Ints  # of that tree, by unit; of its entries, at most
    tree: TreeArrays
    n_values: int  # of a node in that


@routine
def list_levels(assembly: Assembly) -> None:
    """Fill `order`, `block_starts` and `sizes`."""
    growth, order, sizes = assembly.books.growth, assembly.order, assembly.sizes
    order[0] = ROOT
    n_nodes, n_categories, n_entries, place = 1, 0, 0, 0
    while place < n_nodes:
        if place % BLOCK_NODES == 0:
            block_start = at(assembly.block_starts, 2 * (place // BLOCK_NODES))
            block_start[0], block_start[1] = n_nodes, n_categories
        node = growth.nodes[order[place]]
        place += 1
        if node.first_child == NO_NODE:
            n_entries += min(node.count, growth.n_classes) + 1  # a bound may give an absent class a share
            continue
        order[n_nodes], order[n_nodes + 1] = node.first_child, node.first_child + 1
        n_nodes += 2
        if node.table != NO_TABLE:
            n_categories += growth.offsets[node.feature + 1] - growth.offsets[node.feature]
    sizes[TREES], sizes[NODES], sizes[SPLITS], sizes[LEAVES] = 1, n_nodes, n_nodes // 2, n_nodes // 2 + 1
    sizes[CATEGORIES], sizes[ENTRIES] = n_categories, n_entries


@routine
def write_tree(assembly: Assembly) -> bool:
    """After `list_levels`. False if it was cancelled."""
    growth, n_blocks = assembly.books.growth, -(-assembly.sizes[NODES] // BLOCK_NODES)
    if not share(growth.crew, address(_write_step), address(assembly), n_blocks):
        return False
    if growth.rules.bounded:
        _clip_values(assembly)
    return True


@routine
def _write_step(assembly: Assembly, thread: int, block: int) -> None:
    books, tree, growth = assembly.books, assembly.tree, assembly.books.growth
    left, n_categories = assembly.block_starts[2 * block], assembly.block_starts[2 * block + 1]
    for place in range(block * BLOCK_NODES, min((block + 1) * BLOCK_NODES, assembly.sizes[NODES])):
        index = assembly.order[place]
        node, totals = growth.nodes[index], at(growth.totals, index * growth.width)
        weight = float(weight_of(growth, totals))
        tree.n_node_samples[place] = node.count
        tree.weighted_n_node_samples[place] = math.ldexp(weight, -growth.rules.scale.weight_exponent)
        if growth.has_classes:
            shares = at(tree.value, place * growth.n_classes)
            for label in range(growth.n_classes):
                shares[label] = totals[label] / weight
            tree.impurity[place] = _class_impurity(shares, growth.n_classes, growth.rules.criterion)
        elif books.derived:
            mean = mean_of(growth.rules, totals[VALUE_CHANNEL], weight)
            tree.value[place], tree.impurity[place] = (
                math.ldexp(mean, -growth.rules.scale.value_exponent),
                0.0,
            )
        else:
            tree.value[place], tree.impurity[place] = books.moments[2 * index], books.moments[2 * index + 1]

        tree.threshold[place], tree.category_count[place] = UNDEFINED, 0
        if node.first_child == NO_NODE:
            tree.children_left[place] = tree.children_right[place] = tree.missing_child[place] = NO_CHILD
            tree.feature[place] = UNDEFINED
            continue
        tree.children_left[place], tree.children_right[place] = left, left + 1
        tree.missing_child[place], tree.feature[place] = left + node.missing_branch, node.feature
        left += 2
        n_bins = growth.offsets[node.feature + 1] - growth.offsets[node.feature] - 1
        if node.table == NO_TABLE:
            tree.threshold[place] = _place_threshold(assembly, node, n_bins)
            continue
        table, branches = at(growth.tables, node.table * BYTE_VALUES), at(tree.category_branch, n_categories)
        branches[0] = table[n_bins]
        for bin_ in range(n_bins):
            branches[bin_ + 1] = table[bin_]
        tree.category_count[place] = n_bins + 1
        n_categories += n_bins + 1


@routine
def _class_impurity(shares: Floats, n_classes: int, criterion: int) -> float:
    total = most = 0.0
    for label in range(n_classes):
        share = shares[label]
        if (criterion == GINI) | (criterion == KOLMOGOROV_SMIRNOV):
            total += share * (1.0 - share)
        elif criterion == MISCLASSIFICATION:
            most = max(most, share)
        elif share:
            total -= _share_of_entropy(share)
    return 1.0 - most if criterion == MISCLASSIFICATION else total


@FOR_OTHER_CRITERIA.routine
def _share_of_entropy(share: float) -> float:
    return share * log2(share)


@routine
def _place_threshold(assembly: Assembly, node: Node, n_bins: int) -> float:
    """As `Bins.thresholds`. The node's last left bin then routes rows out of the bag as that does."""
    edges = at(assembly.edges, assembly.books.growth.offsets[node.feature])
    if node.next_bin == n_bins:
        threshold = np.inf
    elif assembly.lossless[node.feature]:
        low, high = edges[node.last_left_bin], edges[node.next_bin]
        threshold = between(low, high, rounding_noise(low, high))
    else:
        threshold = edges[(node.last_left_bin + node.next_bin - 1) // 2]
    while edges[node.last_left_bin + 1] <= threshold:
        node.last_left_bin += 1
    return threshold


@FOR_CONSTRAINTS.routine
def _clip_values(assembly: Assembly) -> None:
    """As in growth/monotonic.py. The nodes' bounds are made anew, from the final values."""
    growth, tree = assembly.books.growth, assembly.tree
    n_values = growth.n_leaf_values
    values = at(tree.value, n_values - 1)
    for place in range(assembly.sizes[NODES]):
        node, left = growth.nodes[assembly.order[place]], tree.children_left[place]
        if place:
            values[place * n_values] = min(max(values[place * n_values], node.lowest), node.highest) + 0.0
        if n_values > 1:
            values[place * n_values - 1] = 1.0 - values[place * n_values]
        if left == NO_CHILD:
            continue
        children, role = growth.nodes[node.first_child], growth.rules.roles[node.feature]
        for branch in range(2):
            children[branch].lowest, children[branch].highest = node.lowest, node.highest
        if role != FREE and role != CATEGORICAL and tree.threshold[place] != np.inf:
            divide_bounds(children, role, values[left * n_values], values[(left + 1) * n_values])


@routine
def pack_tree(assembly: Assembly, packed: EnsembleArrays, first_column: int) -> bool:
    """Add the written tree to the ensemble. Returns whether its values are finite."""
    books, tree, n_packed = assembly.books, assembly.tree, packed.lengths
    n_nodes, n_values, is_finite = assembly.sizes[NODES], assembly.n_values, True
    split, leaf, entry = n_packed[SPLITS], n_packed[LEAVES], n_packed[ENTRIES]
    for place in range(n_nodes):
        packed.feature[n_packed[NODES] + place] = tree.feature[place]
        packed.impurity[n_packed[NODES] + place] = tree.impurity[place]
        if tree.feature[place] != UNDEFINED:
            packed.threshold[split], packed.category_count[split] = (
                tree.threshold[place],
                tree.category_count[place],
            )
            packed.missing_branch[split] = tree.missing_child[place] - tree.children_left[place]
            split += 1
            continue
        first_entry = entry
        for column in range(n_values):
            value = tree.value[place * n_values + column]
            if value or not books.growth.has_classes:
                packed.entry_column[entry] = first_column + column
                packed.entry_value[entry] = value
                is_finite &= math.isfinite(packed.entry_value[entry])
                entry += 1
        packed.leaf_rows[leaf], packed.leaf_weight[leaf] = (
            tree.n_node_samples[place],
            tree.weighted_n_node_samples[place],
        )
        packed.entry_count[leaf] = entry - first_entry
        leaf += 1
    for index in range(assembly.sizes[CATEGORIES]):
        packed.category_branch[n_packed[CATEGORIES] + index] = tree.category_branch[index]
    packed.node_count[n_packed[TREES]] = n_nodes
    for unit in range(ENTRIES):
        n_packed[unit] += assembly.sizes[unit]
    n_packed[ENTRIES] = entry
    return is_finite
