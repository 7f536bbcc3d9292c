"""The features that a tree and a node draw: the twin of backends/draws.py.

A node goes through its order of features until enough have varied. Where that would be long, as in a small
node of a sparse table, it lists those that vary and finds their positions instead.
"""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.entries import EntryScratch, mark_members
from gputree.backends.cpu.grow.state import FOR_CONSTRAINTS, FOR_DRAWS, FOR_PACKED_DRAWS, Growth, Node, Sample
from gputree.backends.cpu.grow.varying import (
    VaryingScratch,
    column_varies,
    forget_columns,
    keep_linked_entries,
    list_varying,
    varies_in_histogram,
    varies_in_list,
)
from gputree.backends.cpu.native.intrinsics import at, lowest_bit
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Bytes, Ints, Key, Keys, Struct
from gputree.backends.sharing import OWN_COLUMN
from gputree.core.criteria import GAIN_RATIO
from gputree.core.hashing import (
    SHUFFLE_ROUNDS,
    feature_draws_key,
    mix,
    scale_below,
    swapped_or_not,
    wrap_below,
)
from gputree.core.records import NO_BUFFER, NO_FEATURE
from gputree.core.types import KEY

# A round is one long chain of multiplications. So many positions side by side fill the processor's vectors.
DRAW_LANES = 16
# Going through the order takes about `max_features * tree_features / entries` steps, each as dear as listing
# so many entries.
ENTRIES_PER_STEP = 12


class DrawScratch(Struct):
    varying: VaryingScratch
    entries: EntryScratch
    round_keys: Keys
    candidates: Ints  # some features,
    positions: Ints  # and where they are in the node's order
    feature_at: Ints  # per position, where
    is_taken: Keys  # its bit is set; all zero between nodes
    is_offered: Bytes  # per feature: whether the tree of `marked_key` has it, or else the node has drawn it
    marked_key: Keys

    @classmethod
    def allocate(cls, growth: Growth, entries: EntryScratch) -> Self:
        n_features = growth.n_features
        return cls.scratch(
            varying=VaryingScratch.allocate(growth),
            entries=entries,
            round_keys=SHUFFLE_ROUNDS,
            **dict.fromkeys(["candidates", "positions", "feature_at"], n_features + DRAW_LANES),
            is_taken=n_features // 64 + 1,
            is_offered=np.full(n_features, growth.rules.max_features == n_features, np.uint8),
            marked_key=2,  # and whether there is one
        )


@inline
def nodes_draw(growth: Growth) -> bool:
    return growth.rules.max_features < growth.rules.tree_features


@FOR_DRAWS.routine
def draw_features(growth: Growth, scratch: DrawScratch, sample: Sample, index: int, drawn: Ints) -> None:
    """Enter a node's `max_features` in `drawn`, or fewer and then NO_FEATURE."""
    rules, node = growth.rules, growth.nodes[index]
    has_sums = node.buffer != NO_BUFFER and not growth.histograms.counts_drawn
    forget_columns(growth, scratch.varying)
    if has_sums or not growth.layout.is_packed:
        n_drawn = _draw_in_turn(growth, scratch, sample, index, has_sums, drawn)
    else:
        n_drawn = _draw_from_entries(growth, scratch, index, drawn)
    for turn in range(n_drawn, rules.max_features):
        drawn[turn] = NO_FEATURE


@routine
def _draw_in_turn(
    growth: Growth, scratch: DrawScratch, sample: Sample, index: int, has_sums: bool, drawn: Ints
) -> int:
    rules, node, first, n_drawn = growth.rules, growth.nodes[index], 0, 0
    while n_drawn < rules.max_features and first < rules.tree_features:
        count = max(rules.max_features - n_drawn, first // 4)
        count = min(count + -count % DRAW_LANES, rules.tree_features - first)
        list_order(growth, scratch, node, first, count, scratch.candidates)
        first += count
        for candidate in range(count):
            feature = scratch.candidates[candidate]
            place = growth.layout.places[feature]
            if rules.n_group_words and not may_use(growth, index, feature):
                continue
            if has_sums:
                varies = varies_in_histogram(growth, index, feature) != 0
            elif place.common == OWN_COLUMN:
                varies = column_varies(scratch.varying, sample, node, place.column)
            else:
                varies = varies_in_list(growth, scratch.entries, node, feature) != 0
            drawn[n_drawn] = feature
            n_drawn += varies
            if n_drawn == rules.max_features:
                break
    return n_drawn


@FOR_PACKED_DRAWS.routine
def _draw_from_entries(growth: Growth, scratch: DrawScratch, index: int, drawn: Ints) -> int:
    rules, node, layout = growth.rules, growth.nodes[index], growth.layout
    scratch.entries.n_kept[0] = 0
    n_entries = node.count * layout.entries_per_row
    n_steps = rules.max_features * rules.tree_features / max(n_entries, 1.0)
    if growth.histograms.counts_drawn and n_entries > ENTRIES_PER_STEP * n_steps:
        mark_members(growth, scratch.entries, node, True)
        n_drawn = _draw_in_turn(growth, scratch, growth.table, index, False, drawn)
        mark_members(growth, scratch.entries, node, False)
        return n_drawn

    features, n_usable = scratch.candidates, 0
    for listed in range(list_varying(growth, scratch.varying, node, features)):
        features[n_usable] = features[listed]
        n_usable += not rules.n_group_words or may_use(growth, index, features[listed]) != 0
    # Only the gain ratio, which adds the gains up, depends on the order of the drawn features.
    are_all_drawn = n_usable <= rules.max_features and rules.tree_features == growth.n_features
    if not are_all_drawn or rules.criterion == GAIN_RATIO:
        n_drawn = _take_earliest(growth, scratch, node, n_usable, drawn)
    else:
        n_drawn = n_usable
        for turn in range(n_drawn):
            drawn[turn] = features[turn]
    for turn in range(n_drawn):
        if layout.places[drawn[turn]].common != OWN_COLUMN:
            keep_linked_entries(growth, scratch.varying, scratch.entries, drawn[turn])
    return n_drawn


@inline
def _take_earliest(growth: Growth, scratch: DrawScratch, node: Node, n_candidates: int, drawn: Ints) -> int:
    """Draw from the candidates by their positions, which a bit for each sorts."""
    rules, features, positions = growth.rules, scratch.candidates, scratch.positions
    for candidate in range(n_candidates):
        positions[candidate] = features[candidate]
    if rules.tree_features < growth.n_features:
        _shuffle(scratch, feature_draws_key(node.tree_key), growth.n_features, positions, n_candidates, True)
        n_given, n_candidates = n_candidates, 0
        for candidate in range(n_given):
            features[n_candidates], positions[n_candidates] = features[candidate], positions[candidate]
            n_candidates += positions[candidate] < rules.tree_features
    _shuffle(scratch, node.key, rules.tree_features, positions, n_candidates, True)
    for candidate in range(n_candidates):
        position = positions[candidate]
        scratch.feature_at[position] = features[candidate]
        scratch.is_taken[position >> 6] |= KEY(1) << KEY(position & 63)
    n_drawn = word = 0
    while n_drawn < min(n_candidates, rules.max_features):
        bits = scratch.is_taken[word]
        while bits and n_drawn < rules.max_features:
            drawn[n_drawn] = scratch.feature_at[64 * word + lowest_bit(bits)]
            n_drawn += 1
            bits &= bits - KEY(1)
        word += 1
    for candidate in range(n_candidates):
        scratch.is_taken[positions[candidate] >> 6] = KEY(0)
    return n_drawn


@inline
def list_order(growth: Growth, scratch: DrawScratch, node: Node, first: int, count: int, order: Ints) -> None:
    """The features at so many positions of a node's order. DRAW_LANES more entries may be overwritten."""
    for index in range(count):
        order[index] = first + index
    if nodes_draw(growth):
        _shuffle(scratch, node.key, growth.rules.tree_features, order, count, False)
    if growth.rules.tree_features < growth.n_features:
        _shuffle(scratch, feature_draws_key(node.tree_key), growth.n_features, order, count, False)


@FOR_DRAWS.routine
def mark_tree_features(growth: Growth, scratch: DrawScratch, node: Node) -> None:
    """In `is_offered`, where nodes try all of their tree's."""
    if scratch.marked_key[1] and scratch.marked_key[0] == node.tree_key:
        return
    scratch.marked_key[0], scratch.marked_key[1] = node.tree_key, KEY(1)
    for feature in range(growth.n_features):
        scratch.is_offered[feature] = False
    list_order(growth, scratch, node, 0, growth.rules.tree_features, scratch.candidates)
    for position in range(growth.rules.tree_features):
        scratch.is_offered[scratch.candidates[position]] = True


@FOR_CONSTRAINTS.routine
def mark_counted_columns(growth: Growth, scratch: DrawScratch, root: Node) -> None:
    """Those that hold a feature of the tree's."""
    histograms, n_offered = growth.histograms, growth.rules.tree_features
    list_order(growth, scratch, root, 0, n_offered, scratch.candidates)
    for column in range(histograms.n_columns):
        histograms.is_counted[column] = False
    for position in range(n_offered):
        histograms.is_counted[growth.layout.places[scratch.candidates[position]].column] = True


@FOR_CONSTRAINTS.routine
def may_use(growth: Growth, index: int, feature: int) -> bool:
    n_words, shared = growth.rules.n_group_words, 0
    for word in range(n_words):
        shared |= growth.node_groups[index * n_words + word] & growth.rules.groups[feature * n_words + word]
    return shared != 0


@FOR_DRAWS.routine
def _shuffle(scratch: DrawScratch, key: Key, limit: int, numbers: Ints, count: int, backwards: bool) -> None:
    """Replace positions by their `drawn_feature` or, backwards, features by their positions."""
    end, round_key = KEY(limit), key
    for round_ in range(SHUFFLE_ROUNDS):
        round_key = mix(round_key)
        scratch.round_keys[SHUFFLE_ROUNDS - 1 - round_ if backwards else round_] = round_key
    before, after = (KEY(0), end - scale_below(key, end)) if backwards else (scale_below(key, end), KEY(0))
    for spare in range(count, count + -count % DRAW_LANES):
        numbers[spare] = 0
    for first in range(0, count, DRAW_LANES):
        lanes = at(numbers, first)
        for lane in range(DRAW_LANES):
            lanes[lane] = wrap_below(KEY(lanes[lane]) + before, end)
        for round_ in range(SHUFFLE_ROUNDS):
            round_key = scratch.round_keys[round_]
            for lane in range(DRAW_LANES):
                lanes[lane] = swapped_or_not(round_key, KEY(lanes[lane]), end)
        for lane in range(DRAW_LANES):
            lanes[lane] = wrap_below(KEY(lanes[lane]) + after, end)
