"""From a level's accepted splits to its branches: how rows move, and what the children hold."""

from typing import NamedTuple

import numpy as np

from gputree.backends.protocol import BranchCounter
from gputree.core.records import (
    CATEGORICAL,
    MISSING_LEFT,
    NO_TABLE,
    NONE_MISSING,
    Channels,
    Limits,
    Moves,
    Splits,
)
from gputree.core.segments import first_by, owners, ranks_within
from gputree.core.types import BIN, BYTE_VALUES, Array
from gputree.data.cuts import Bins


class Level(NamedTuple):
    moves: Moves  # the splits, for routing bytes
    next_bin: Array  # of a number: its threshold lies between the last left bin and this
    category_count: Array  # this and the next as in `Tree`
    category_branch: Array
    totals: Array  # the children's


def branch_out(
    grower: BranchCounter,
    nodes: Array,
    totals: Array,
    splits: Splits,
    bins: Bins,
    channels: Channels,
    limits: Limits,
) -> Level:
    n_nodes, feature, rules = len(nodes), splits.feature.copy(), limits.search
    next_bin = splits.next_bin.copy()
    if rules.random_cuts:  # the threshold stays where it was drawn, not in the middle of its gap
        next_bin = np.where(next_bin == bins.n_bins[feature], next_bin, splits.bin + 1)
    pairs = np.empty((n_nodes, 2, channels.width), totals.dtype)
    pairs[:, 0], pairs[:, 1] = splits.left, totals - splits.left
    # With no missing value to learn from, later ones follow the heavier child.
    left_weight, right_weight = channels.weight(pairs).T
    by_subset = rules.roles[feature] == CATEGORICAL
    is_unlearned = by_subset | (splits.missing == NONE_MISSING)
    missing_left = np.where(is_unlearned, left_weight > right_weight, splits.missing == MISSING_LEFT)
    has_table = limits.is_categorical[feature]
    table = np.where(has_table, np.cumsum(has_table) - 1, NO_TABLE)
    tables = np.empty((np.count_nonzero(has_table), BYTE_VALUES), BIN)
    moves = Moves(nodes, feature, splits.bin.copy(), 1 - missing_left, table, np.full(n_nodes, 2), tables)
    children = pairs.reshape(2 * n_nodes, -1)
    if not len(tables):
        return Level(moves, next_bin, np.zeros(n_nodes, np.int64), tables.ravel(), children)

    masks = np.unpackbits(splits.masks[has_table], axis=1, bitorder="little").view(bool)
    occupied, goes_left = masks[:, :BYTE_VALUES], masks[:, BYTE_VALUES:]
    n_bins = bins.n_bins[feature[has_table]]
    missing_entry = np.arange(len(tables)), n_bins
    # Categories without rows here follow the missing values or, if their bins have an order, that.
    in_order = ~by_subset[has_table]
    occupied[in_order] = np.arange(BYTE_VALUES) < n_bins[in_order, None]
    middle = np.where(next_bin == bins.n_bins[feature], next_bin, (splits.bin + next_bin + 1) // 2)
    goes_left[in_order] = np.arange(BYTE_VALUES) < middle[has_table][in_order, None]
    default_left = np.where(occupied[missing_entry], goes_left[missing_entry], missing_left[has_table])
    tables[:] = ~np.where(occupied, goes_left, default_left[:, None])
    if rules.multiway and by_subset.any():
        children = _branch_by_category(
            grower, moves, by_subset, occupied[~in_order], n_bins[~in_order], pairs, channels
        )
    moves.missing_branch[has_table] = tables[missing_entry]

    category_count = np.where(has_table, bins.n_bins[feature] + 1, 0)
    missing_first = np.column_stack([tables[missing_entry], tables[:, :-1]])
    return Level(
        moves, next_bin, category_count, missing_first[np.arange(BYTE_VALUES) <= n_bins[:, None]], children
    )


def _branch_by_category(
    grower: BranchCounter,
    moves: Moves,
    by_category: Array,
    occupied: Array,
    n_bins: Array,
    pairs: Array,
    channels: Channels,
) -> Array:
    """Give each occupied bin a branch in `moves`, and return the totals of all the level's children.

    Categories without rows share a last branch. Missing values without rows take that one or, if
    there is none, the heaviest.
    """
    own, tables = moves.table[by_category], moves.tables
    n_occupied, has_missing = occupied.sum(axis=1), occupied[np.arange(len(own)), n_bins]
    has_default = n_occupied - has_missing < n_bins
    tables[own] = np.where(occupied, np.cumsum(occupied, axis=1) - 1, n_occupied[:, None])
    moves.n_children[by_category] = n_branches = n_occupied + has_default
    branch_totals = grower.branch_totals(moves.select(by_category))

    heaviest = ranks_within(n_branches)[first_by(owners(n_branches), -channels.weight(branch_totals))]
    homeless = np.flatnonzero(~has_missing & ~has_default)
    tables[own[homeless], n_bins[homeless]] = heaviest[homeless]

    totals = np.empty((moves.n_children.sum(), channels.width), pairs.dtype)
    is_branch = np.repeat(by_category, moves.n_children)
    totals[is_branch], totals[~is_branch] = branch_totals, pairs[~by_category].reshape(-1, channels.width)
    return totals
