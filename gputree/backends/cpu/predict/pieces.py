"""Trees in pieces of at most 255 splits, so that a byte says where a row is. Most boosted trees are one.

That byte is the row's slot. It starts as 0 and stays when the row goes left. Going right at a piece's split i
makes it i + 1. A large tree's piece is a run of its splits in depth-first order, with all those above them.
Every row goes down every piece, and ends in a leaf of exactly one.
"""

from typing import NamedTuple

import numpy as np

from gputree.core.segments import owners, ranges, ranks_within, starts
from gputree.core.types import Array
from gputree.model.ensemble import Ensemble
from gputree.model.tree import UNDEFINED

MAX_SPLITS = 255
MIN_OWN_SPLITS = 32
# As an index it finds the last element, so arrays have a spare one for it.
_NONE = -1


class Pieces(NamedTuple):
    n_splits: Array  # per piece
    # Piece after piece, parents first.
    splits: Array  # among the ensemble's
    slots: Array  # of the rows that reach it
    # For each of the ensemble's leaves.
    leaf_pieces: Array
    leaf_slots: Array


def cut_into_pieces(ensemble: Ensemble) -> Pieces | None:
    """None if a large tree is so deep that the splits above a run would fill its piece."""
    n_splits, is_split = ensemble.node_count // 2, ensemble.feature != UNDEFINED
    tree, place = owners(ensemble.node_count), ranks_within(ensemble.node_count)
    parent = np.where(place > 0, starts(n_splits)[tree] + (place - 1) // 2, _NONE)
    is_right = (place > 0) & (place & 1 == 0)
    tree_of_split, split_parent, split_is_right = tree[is_split], parent[is_split], is_right[is_split]
    # A split is in the piece whose run holds it, and in those of its descendants, which come next.
    n_pieces, first_piece, n_copies = np.ones_like(n_splits), tree_of_split, np.ones_like(tree_of_split)
    if n_splits.max() > MAX_SPLITS:
        rank, size, depth = _depth_first(split_parent, split_is_right)
        depths = np.zeros_like(n_splits)
        np.maximum.at(depths, tree_of_split, depth)
        run_length = MAX_SPLITS - depths * (n_splits > MAX_SPLITS)
        if run_length.min() < MIN_OWN_SPLITS:
            return None
        n_pieces = np.maximum(-(-n_splits // run_length), 1)
        first_run, last_run = np.array([rank, rank + size - 1]) // run_length[tree_of_split]
        first_piece, n_copies = starts(n_pieces)[tree_of_split] + first_run, last_run - first_run + 1

    piece = ranges(first_piece, n_copies)
    order, counts = np.argsort(piece, kind="stable"), np.bincount(piece, minlength=n_pieces.sum())
    splits, piece, first_copy = owners(n_copies)[order], piece[order], np.append(starts(n_copies), _NONE)
    listed_at = np.full(len(order) + 1, _NONE)
    listed_at[order] = np.arange(len(order))
    parents, right_slots = split_parent[splits], np.append(ranks_within(counts) + 1, 0)
    above = listed_at[np.where(parents == _NONE, _NONE, first_copy[parents] + piece - first_piece[parents])]
    slots = np.append(right_slots[_last_right_turns(above, split_is_right[splits])], 0)

    above = listed_at[first_copy[parent[~is_split]]]
    leaf_pieces = np.where(above == _NONE, starts(n_pieces)[tree[~is_split]], np.append(piece, 0)[above])
    leaf_slots = np.where(is_right[~is_split], right_slots[above], slots[above])
    return Pieces(counts, splits, slots[:-1], leaf_pieces, leaf_slots)


def _depth_first(parent: Array, is_right: Array) -> tuple[Array, Array, Array]:
    """For each split: its rank in its tree, the number of splits from it down, and its depth."""
    children = np.full((2, len(parent) + 1), _NONE)
    children[is_right.astype(int), parent] = np.arange(len(parent))
    levels, (left, right) = [np.flatnonzero(parent == _NONE)], children
    while len(below := (both := children[:, levels[-1]])[both != _NONE]):
        levels.append(below)
    rank, size, depth = np.zeros((3, len(parent) + 1), np.int64)
    for level in reversed(levels):
        size[level] = 1 + size[left[level]] + size[right[level]]
    for index, level in enumerate(levels):
        depth[level] = index
        rank[left[level]] = rank[level] + 1
        rank[right[level]] = rank[level] + 1 + size[left[level]]
    return rank[:-1], size[:-1], depth[:-1]


def _last_right_turns(parent: Array, is_right: Array) -> Array:
    """For each split, the nearest above it at which its rows went right, if any."""
    goes_on = ~is_right & (parent != _NONE)
    origin = np.where(goes_on, parent, np.arange(len(parent)))
    while goes_on[origin].any():
        origin = origin[origin]
    return parent[origin]
