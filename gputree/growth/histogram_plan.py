"""Which histograms are built, derived and kept, within a fixed number of buffers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gputree.backends.protocol import HistogramRoom
from gputree.core.records import NO_BUFFER, Frontier, HistogramJobs, Moves
from gputree.core.types import Array


class Search(NamedTuple):
    """A batch of a level's nodes."""

    jobs: HistogramJobs
    counted: Array  # the positions of their nodes in the frontier
    members: Array  # the positions to search once the jobs are done
    buffers: Array  # each member's histogram, or NO_BUFFER for a small node


class HistogramPlan:
    """Of two siblings the smaller is counted, and the larger gets the rest of their parent's histogram.

    When buffers run short, a level is searched in batches and only its largest nodes keep their
    histograms. The children of the others are all counted, as are those of a multiway split.
    A histogram of drawn features is of no use to the children, which draw others.
    """

    def __init__(self, room: HistogramRoom) -> None:
        self._small_rows = room.small_rows
        self._in_use = np.zeros(room.n_buffers, bool)
        # Always left free, so that batches never shrink to a few nodes.
        self._n_reserved = -(-room.n_buffers // 4) if room.subtracts else room.n_buffers
        # For each pair of siblings: the first one's position in the frontier, and their parent's buffer.
        self._pairs = self._parent_buffers = np.empty(0, np.int64)
        self._buffers = np.empty(0, np.int64)  # one for each node of the frontier

    def batches(self, frontier: Frontier, n_rows: Array, is_open: Array, is_last: bool) -> Iterator[Search]:
        """Cover the open nodes of a level. A batch must be searched before the next one is taken."""
        if is_last:  # no child will want a histogram
            self._n_reserved = len(self._in_use)
        is_large = is_open & (n_rows > self._small_rows)
        counted, heirs, inherited = self._jobs(n_rows, is_large)
        self._buffers = np.full(len(frontier), NO_BUFFER)
        small = np.flatnonzero(is_open & ~is_large)
        while len(counted) or len(small):
            buffers = np.flatnonzero(~self._in_use)[: len(counted)]
            now, later = slice(len(buffers)), slice(len(buffers), None)
            derived, kept = inherited[now] != NO_BUFFER, is_large[counted[now]]
            self._buffers[heirs[now][derived]] = inherited[now][derived]
            self._buffers[counted[now][kept]] = buffers[kept]
            self._in_use[buffers[kept]] = True
            members = np.concatenate([heirs[now][derived], counted[now][kept], small])
            jobs = HistogramJobs(frontier.node[counted[now]], buffers, inherited[now])
            yield Search(jobs, counted[now], members, self._buffers[members])
            self._restore_reserve(n_rows)
            counted, heirs, inherited, small = counted[later], heirs[later], inherited[later], small[:0]

    def descend(self, accepted: Array, moves: Moves) -> None:
        """Pass the histograms of the nodes that split in two on to their children."""
        is_pair = moves.n_children == 2
        self._release(np.concatenate([self._buffers[~accepted], self._buffers[accepted][~is_pair]]))
        self._pairs, self._parent_buffers = moves.first_children[is_pair], self._buffers[accepted][is_pair]

    def _jobs(self, n_rows: Array, is_large: Array) -> tuple[Array, Array, Array]:
        """The nodes to count, each with its sibling and with their parent's buffer if that is used."""
        right_is_larger = n_rows[self._pairs + 1] > n_rows[self._pairs]
        larger, smaller = self._pairs + right_is_larger, self._pairs + ~right_is_larger
        derivable = is_large[larger] & (self._parent_buffers != NO_BUFFER)
        self._release(self._parent_buffers[~derivable])
        larger, smaller = larger[derivable], smaller[derivable]
        heir, inherited = np.full((2, len(n_rows)), NO_BUFFER)
        heir[smaller], inherited[smaller] = larger, self._parent_buffers[derivable]
        is_counted = is_large.copy()
        is_counted[smaller], is_counted[larger] = True, False
        counted = np.flatnonzero(is_counted)
        return counted, heir[counted], inherited[counted]

    def _restore_reserve(self, n_rows: Array) -> None:
        shortfall = self._n_reserved - np.count_nonzero(~self._in_use)
        if shortfall > 0:
            holders = np.flatnonzero(self._buffers != NO_BUFFER)
            smallest = holders[np.argsort(n_rows[holders])[:shortfall]]
            self._release(self._buffers[smallest])
            self._buffers[smallest] = NO_BUFFER

    def _release(self, buffers: Array) -> None:
        self._in_use[buffers[buffers != NO_BUFFER]] = False
