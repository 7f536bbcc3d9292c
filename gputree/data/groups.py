"""Rows that belong together, such as a customer's or a query's. No hold-out and no fold parts them."""

from datetime import date
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from gputree.core.hashing import draw
from gputree.core.segments import ranks_within
from gputree.core.types import KEY, ROW, Array
from gputree.data.labels import as_vector


def read_groups(labels: Any, name: str, n_rows: int) -> Array:
    """Each row's group, as `numbered` gives it."""
    cells = np.asarray(labels)
    if cells.ndim == 1 and len(cells) < n_rows and cells.dtype.kind in "iu" and cells.sum() == n_rows:
        raise ValueError(
            f"{name} takes a label for each row, but holds the groups' sizes. "
            "Pass np.repeat(np.arange(len(sizes)), sizes)."
        )
    if cells.ndim == 1 and len(cells) and isinstance(cells[0], date | UUID):
        labels = [str(own) if isinstance(own, date | UUID) and own == own else None for own in cells]
    return numbered(as_vector(labels, name, n_rows))


def numbered(labels: Array) -> Array:
    """From 0, in the order of first appearance, so that how a group is spelled changes no model."""
    if labels.dtype.kind in "fmM" or (labels.dtype == object and not isinstance(labels[0], str)):
        labels = np.unique(labels, return_inverse=True)[1]  # Arrow would part -0.0 from 0.0, or refuse
    labels = labels.astype(labels.dtype.newbyteorder("="), copy=False)
    return pa.chunked_array(pa.array(labels)).dictionary_encode().combine_chunks().indices.to_numpy()


def drawn_ranks(n_groups: int, key: Array | np.uint64) -> Array:
    """Each group's place in a random order."""
    ranks = np.empty(n_groups, ROW)
    ranks[np.argsort(draw(key, np.arange(n_groups, dtype=KEY)))] = np.arange(n_groups)
    return ranks


def held_out_groups(groups: Array, strata: Array, share: float, key: Array) -> Array:
    """Marks the rows of this share of the groups. The rest keep some rows of every stratum.

    A group counts for the rarest stratum among its rows, and each stratum gives up a group if it can.
    """
    ranks = drawn_ranks(groups.max() + 1, key)
    ranks[2 * np.bincount(groups) > len(groups)] = len(ranks)  # most of the table is never held out
    is_held = _first_of_each_stratum(groups, strata, share, ranks)
    last_ranks = np.full(strata.max() + 1, -1, ROW)
    np.maximum.at(last_ranks, strata, ranks[groups])
    return (is_held & ~np.isin(ranks, last_ranks))[groups]


def sampled_groups(groups: Array, strata: Array, share: float, key: Array) -> Array:
    """Marks the rows of this share of the groups, with some rows of every stratum."""
    return _first_of_each_stratum(groups, strata, share, drawn_ranks(groups.max() + 1, key))[groups]


def _first_of_each_stratum(groups: Array, strata: Array, share: float, ranks: Array) -> Array:
    """Marks groups."""
    rarity = np.bincount(strata).argsort(kind="stable").argsort().astype(ROW)
    rarest = np.full(len(ranks), len(rarity), ROW)
    np.minimum.at(rarest, groups, rarity[strata])
    sizes, is_taken = np.bincount(rarest), np.empty(len(ranks), bool)
    n_taken = np.maximum(np.rint(share * sizes), 1)
    is_taken[np.lexsort((ranks, rarest))] = ranks_within(sizes) < np.repeat(n_taken, sizes)
    return is_taken


def varies_within(groups: Array, values: Array) -> Array:
    """For each row, whether its group holds different values."""
    some_value, varies = np.empty(groups.max() + 1), np.zeros(groups.max() + 1, bool)
    some_value[groups] = values
    varies[groups[values != some_value[groups]]] = True
    return varies[groups]
