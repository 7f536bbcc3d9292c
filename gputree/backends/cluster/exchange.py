"""What shards send each other so that one of them can search a node: its histogram or, if small, its rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from gputree.backends.draws import draw_for_buffers
from gputree.backends.protocol import LocalBackend, LocalGrower
from gputree.core.bags import Bags
from gputree.core.records import (
    CLASSES,
    NO_BUFFER,
    NO_FEATURE,
    QUANTITY,
    Channels,
    Frontier,
    HistogramJobs,
    Rows,
    SearchRules,
    Splits,
)
from gputree.core.segments import ranges, starts
from gputree.core.targets import Targets
from gputree.core.types import KEY, SUM, Array
from gputree.data.cuts import Bins
from gputree.data.table import spans


class Share(NamedTuple):
    """The nodes that one shard searches. The first ones are large, and have buffers."""

    nodes: Array
    buffers: Array


class Packet(NamedTuple):
    """One shard's part of a share."""

    histograms: Array
    counts: Array  # of each node's rows; 0 for a large one
    rows: Rows
    target_ranges: Array | None


def row_bytes(n_features: int, channels: Channels) -> int:
    """Of a row that is sent: its cells, its label or its value, and any weight."""
    return n_features + (2 if channels.has_classes else 8) + 8 * channels.weighted


def pack(
    grower: LocalGrower, share: Share, counts: Array, target_ranges: Callable[[Array], Array] | None
) -> Packet:
    n_large, sent_counts = len(share.buffers), counts[share.nodes]
    sent_counts[:n_large] = 0
    return Packet(
        grower.read_histograms(share.buffers),
        sent_counts,
        grower.read_rows(share.nodes[n_large:]),
        target_ranges(share.nodes) if target_ranges else None,
    )


def search_packets(
    backend: LocalBackend,
    bins: Bins,
    channels: Channels,
    rules: SearchRules,
    frontier: Frontier,
    drawn: Array,
    packets: list[Packet],
) -> Splits:
    """Search a share with a grower of its own, whose table is the rows that were sent.

    `drawn` lists the features in the histograms that were sent.
    """
    counts = np.array([packet.counts for packet in packets])
    grower = _guest_grower(backend, bins, channels, rules, [packet.rows for packet in packets])
    firsts = starts(counts.ravel()).reshape(counts.shape)
    grower.regroup(ranges(firsts.T.ravel(), counts.T.ravel()), n_rows := counts.sum(axis=0))
    frontier, splits = replace(frontier, node=np.arange(len(frontier))), Splits.none(len(frontier), channels)

    def search(members: Array, buffers: Array, in_buffers: Array) -> None:
        if len(members):
            splits.records[members] = grower.find_splits(frontier[members], buffers, in_buffers).records

    small = np.flatnonzero((n_rows > 0) & (n_rows <= grower.room.small_rows))
    search(small, np.full(len(small), NO_BUFFER), drawn)
    counted = np.flatnonzero(n_rows > grower.room.small_rows)
    for span in spans(len(counted), max(grower.room.n_buffers, 1)):
        nodes, buffers = counted[span], np.arange(span.stop - span.start)
        own_drawn = draw_for_buffers(grower, frontier[nodes], buffers, rules)
        grower.build_histograms(HistogramJobs(nodes, buffers, np.full(len(nodes), NO_BUFFER)), own_drawn)
        search(nodes, buffers, own_drawn)
    grower.write_histograms(reduce(np.add, (packet.histograms for packet in packets)))
    large = np.arange(len(packets[0].histograms))
    search(large, large, drawn)

    if bounds := [packet.target_ranges for packet in packets if packet.target_ranges is not None]:
        splits.feature[np.min(bounds, axis=0)[0] == np.max(bounds, axis=0)[1]] = NO_FEATURE
    return splits


def _guest_grower(
    backend: LocalBackend, bins: Bins, channels: Channels, rules: SearchRules, sent: list[Rows]
) -> LocalGrower:
    # A table needs a row, so a last one is added that belongs to no node.
    is_used = True, channels.has_classes, channels.weighted, not channels.has_classes
    spare = Rows(
        *(
            np.zeros((int(used), *own.shape[1:]), own.dtype)
            for own, used in zip(sent[0], is_used, strict=True)
        )
    )
    cells, *amounts = zip(*sent, spare, strict=True)
    labels, weights, values = map(np.concatenate, amounts)
    # What the rows add is given here, however it came about.
    given = replace(channels, task=CLASSES if channels.has_classes else QUANTITY)
    targets = Targets(given, np.empty(0, SUM), labels, weights, values, np.empty(0), False, 0)
    grower = backend.holding(cells).grower(bins, targets, rules, 1, 1)
    grower.start_trees(Bags(np.zeros(1, KEY)), rules)
    return grower
