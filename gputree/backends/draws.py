"""The features that a node tries: the first `max_features` in its own random order that vary in it.

This is the rule in NumPy. `cpu/grow/draws.py` and `kernels/draws.cu` are its compiled twins.
"""

import numpy as np

from gputree.backends.protocol import Searcher
from gputree.core.hashing import drawn_feature, feature_draws_key
from gputree.core.records import NO_FEATURE, VARIES, Frontier, SearchRules
from gputree.core.types import KEY, Array
from gputree.data.table import CHUNK_CELLS, spans


def drawn_features(nodes: Frontier, varies: Array, rules: SearchRules) -> Array:
    """(nodes, max_features), in the order drawn and then NO_FEATURE. `varies` is (nodes, features)."""
    order = _orders(nodes, varies.shape[1], rules)
    node, position = np.nonzero(np.take_along_axis(varies, order, axis=1))
    feature = order[node, position]
    if rules.groups.size:  # a feature that the node may not use counts as constant
        may_use = (nodes.groups[node] & rules.groups[feature]).any(axis=1)
        node, feature = node[may_use], feature[may_use]
    turn = np.arange(len(node)) - np.searchsorted(node, node)
    is_drawn = turn < rules.max_features
    drawn = np.full((len(nodes), rules.max_features), NO_FEATURE)
    drawn[node[is_drawn], turn[is_drawn]] = feature[is_drawn]
    return drawn


def draw_for_buffers(searcher: Searcher, nodes: Frontier, buffers: Array, rules: SearchRules) -> Array:
    """For each buffer, the features to count for its node. Empty where histograms hold all features."""
    if searcher.room.subtracts or not len(nodes):
        return np.empty((0, rules.max_features), np.int64)
    varies = searcher.constant_bins(nodes.node) == VARIES
    drawn = np.full((buffers.max() + 1, rules.max_features), NO_FEATURE)
    for span in spans(len(nodes), max(CHUNK_CELLS // varies.shape[1], 1)):
        drawn[buffers[span]] = drawn_features(nodes[np.arange(span.start, span.stop)], varies[span], rules)
    return drawn


def _orders(nodes: Frontier, n_features: int, rules: SearchRules) -> Array:
    """(nodes, tree_features): its tree's features, in each node's order."""
    order = np.tile(np.arange(rules.tree_features, dtype=KEY), (len(nodes), 1))
    if rules.max_features < rules.tree_features:
        order = drawn_feature(nodes.key[:, None], order, KEY(rules.tree_features))
    if rules.tree_features < n_features:
        order = drawn_feature(feature_draws_key(nodes.tree_key)[:, None], order, KEY(n_features))
    return order.astype(np.int64)
