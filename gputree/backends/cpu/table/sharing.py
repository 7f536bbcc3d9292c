"""Find features that can share a byte; see backends/sharing.py."""

import numpy as np

from gputree.backends.cpu.native.intrinsics import lowest_bit
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Int32s, Ints, Keys, Struct
from gputree.backends.cpu.table.lists import ColumnLists
from gputree.backends.sharing import MAX_SHARED_CODES, NO_GROUP
from gputree.core.types import KEY, Array

OPEN_GROUPS = 64  # a bit for each, in a word for each row


class Grouping(Struct):
    starts: Ints
    rows: Int32s
    n_codes: Ints
    candidates: Ints
    taken: Keys  # for each row, the groups that have a code there
    n_taken_codes: Ints  # for each group
    groups: Ints  # for each candidate


def share_bytes(lists: ColumnLists, is_candidate: Array, least_fill: float) -> Array:
    """Each feature's group, or NO_GROUP. A group has two features, and a code in that share of the rows."""
    counts, n_codes = np.diff(lists.starts), lists.n_codes
    group, candidates, first_group = np.full(len(counts), NO_GROUP), np.flatnonzero(is_candidate), 0
    while len(candidates):
        grouping = Grouping(
            starts=lists.starts,
            rows=lists.rows,
            n_codes=n_codes,
            candidates=candidates,
            taken=np.zeros(lists.n_rows, KEY),
            n_taken_codes=np.zeros(OPEN_GROUPS, np.int64),
            groups=np.full(len(candidates), NO_GROUP),
        )
        _fill_groups(grouping, len(candidates))
        is_placed = grouping.groups != NO_GROUP
        placed, own = candidates[is_placed], grouping.groups[is_placed]
        is_kept = (np.bincount(own) > 1) & (np.bincount(own, counts[placed]) >= least_fill * lists.n_rows)
        if not is_kept.any():
            break
        group[placed] = np.where(is_kept[own], first_group + own, NO_GROUP)
        candidates, first_group = candidates[~is_placed], first_group + OPEN_GROUPS
    return group


@routine
def _fill_groups(grouping: Grouping, n_candidates: int) -> None:
    """Each takes the first group that it fits. In their own order, an encoder's columns come out together."""
    for index in range(n_candidates):
        feature, fitting = grouping.candidates[index], KEY(0)
        for group in range(OPEN_GROUPS):
            has_room = grouping.n_taken_codes[group] + grouping.n_codes[feature] <= MAX_SHARED_CODES
            fitting |= KEY(has_room) << KEY(group)
        first, end = grouping.starts[feature], grouping.starts[feature + 1]
        for entry in range(first, end):
            if not fitting:
                break
            fitting &= ~grouping.taken[grouping.rows[entry]]
        if fitting:
            grouping.groups[index] = group = lowest_bit(fitting)
            grouping.n_taken_codes[group] += grouping.n_codes[feature]
            for entry in range(first, end):
                grouping.taken[grouping.rows[entry]] |= KEY(1) << KEY(group)
