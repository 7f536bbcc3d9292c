"""A node's order of features, among those that its tree has drawn."""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.state import FOR_CONSTRAINTS, Growth, Node
from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Ints, Key, Keys, Struct
from gputree.core.hashing import SHUFFLE_ROUNDS, feature_draws_key, mix, rotated, swapped_or_not
from gputree.core.types import KEY

# A round is one long chain of multiplications. So many positions side by side fill the processor.
DRAW_LANES = 4


class DrawMarks(Struct):
    """The features last drawn for each of two siblings, whose columns are searched in turn."""

    is_drawn: Bytes  # (2, features)
    keys: Keys  # from which they were drawn
    is_known: Bytes

    @classmethod
    def allocate(cls, growth: Growth) -> Self:
        return cls.scratch(is_drawn=np.ones(2 * growth.n_features, np.uint8), keys=2, is_known=2)


@routine
def drawn_marks(growth: Growth, marks: DrawMarks, index: int, order: Ints) -> Bytes:
    """For each feature, whether it is among a node's first `max_features`."""
    rules, node, side = growth.rules, growth.nodes[index], index & 1
    is_drawn = at(marks.is_drawn, side * growth.n_features)
    key = node.key if rules.max_features < rules.tree_features else node.tree_key
    if rules.max_features < growth.n_features and not (marks.is_known[side] and marks.keys[side] == key):
        marks.is_known[side], marks.keys[side] = True, key
        for feature in range(growth.n_features):
            is_drawn[feature] = False
        draw_features(growth, node, 0, rules.max_features, order)
        for position in range(rules.max_features):
            is_drawn[order[position]] = True
    return is_drawn


@routine
def draw_features(growth: Growth, node: Node, first: int, end: int, order: Ints) -> int:
    """Enter the features at a range of positions, and maybe a few more. Returns where they end."""
    rules, end = growth.rules, end + (first - end) % DRAW_LANES
    for position in range(first, end):
        order[position] = min(position, rules.tree_features - 1)
    if rules.max_features < rules.tree_features:
        _shuffle(node.key, KEY(rules.tree_features), at(order, first), end - first)
    if rules.tree_features < growth.n_features:
        _shuffle(feature_draws_key(node.tree_key), KEY(growth.n_features), at(order, first), end - first)
    return end


@FOR_CONSTRAINTS.routine
def mark_counted_columns(growth: Growth, tree_key: Key, order: Ints) -> None:
    """Those that hold a feature of the tree's."""
    histograms, n_drawn = growth.histograms, growth.rules.tree_features
    for position in range(n_drawn + DRAW_LANES):
        order[position] = min(position, n_drawn - 1)
    _shuffle(feature_draws_key(tree_key), KEY(growth.n_features), order, n_drawn)
    for column in range(histograms.n_columns):
        histograms.is_counted[column] = False
    for position in range(n_drawn):
        histograms.is_counted[growth.layout.places[order[position]].column] = True


@routine
def _shuffle(key: Key, limit: Key, positions: Ints, count: int) -> None:
    """Replace each by its `drawn_feature`."""
    for first in range(0, count, DRAW_LANES):
        lanes, round_key = at(positions, first), key
        a, b = rotated(key, KEY(lanes[0]), limit), rotated(key, KEY(lanes[1]), limit)
        c, d = rotated(key, KEY(lanes[2]), limit), rotated(key, KEY(lanes[3]), limit)
        for _ in range(SHUFFLE_ROUNDS):
            round_key = mix(round_key)
            a, b = swapped_or_not(round_key, a, limit), swapped_or_not(round_key, b, limit)
            c, d = swapped_or_not(round_key, c, limit), swapped_or_not(round_key, d, limit)
        lanes[0], lanes[1], lanes[2], lanes[3] = a, b, c, d
