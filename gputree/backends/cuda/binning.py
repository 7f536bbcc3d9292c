"""Cuts and bins on the device, in the steps of `backends/binning.py`. Only the cut points come down."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.binned import BinnedTable, CutPoints
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import table_program
from gputree.backends.cuda.sorting import sorted_keys
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.protocol import Misses
from gputree.core.hashing import largest_sampled_key, sample_capacity, sample_halvings
from gputree.core.segments import starts
from gputree.core.types import KEY, ROW, Array
from gputree.data.cuts import Bins
from gputree.data.table import Table, spans


class _Misses(NamedTuple):
    """As in `binning.cu`."""

    missed_rows: DeviceArray
    n_missed_rows: DeviceArray
    missed_features: DeviceArray


class _Sample(NamedTuple):
    table: Table
    listed: DeviceArray | None  # if given, only these of the table's rows
    length: int  # at most


def bin_dense_table(
    feed: TableFeed, table: Table, max_bins: int, given_bins: Array
) -> tuple[Bins, BinnedTable]:
    device = feed.device
    binned = BinnedTable.allocate(device, table.n_rows, table.n_features)
    cuts = _room_for_cuts(device, given_bins, min(max_bins, table.n_rows))
    sample = _sample(device, table, table.n_rows, None, 0)
    _cut(feed, sample, np.flatnonzero(given_bins == 0), max_bins, 0, cuts)
    features, n_earlier = np.arange(table.n_features), sample.length
    for attempt in itertools.count():
        misses = _bin(feed, table.take_features(features), features, cuts, binned)
        [n_missed_rows] = device.download(misses.n_missed_rows).tolist()
        if not n_missed_rows:
            break
        features = features[device.download(misses.missed_features).view(bool)]
        sample = _sample(device, table, n_missed_rows, misses.missed_rows, attempt)
        _cut(feed, sample, features, max_bins, n_earlier, cuts)
        n_earlier += sample.length
    bins, cuts = _closed_up(device, cuts)
    return bins, replace(binned, cuts=cuts)


def bin_columns(feed: TableFeed, table: Table, bins: Bins, features: Array, binned: BinnedTable) -> Misses:
    """By cut points from elsewhere, as on a cluster."""
    device = feed.device

    def spread(values: Array) -> DeviceArray:
        of_all = np.zeros(binned.n_features, values.dtype)
        of_all[features] = values
        return device.upload(of_all)

    per_feature = bins.offsets[:-1], bins.n_bins, bins.lossless.view(np.uint8)
    cuts = CutPoints(device.upload(bins.edges), *map(spread, per_feature))
    row_bits, _, missed_features = map(device.download, _bin(feed, table, features, cuts, binned))
    missed_rows = np.unpackbits(row_bits.view(np.uint8), count=table.n_rows, bitorder="little")
    return Misses(missed_rows.view(bool), missed_features.view(bool))


def _room_for_cuts(device: Device, given_bins: Array, most_bins: int) -> CutPoints:
    """The same for each feature. Those that hold their bins already have their cut points."""
    n_features, n_edges = len(given_bins), max(most_bins, int(given_bins.max())) + 1
    if given_bins.any():
        bins = np.arange(n_edges)
        edges = device.upload(np.where(bins < given_bins[:, None], bins, np.nan))
        n_bins, lossless = (
            device.upload(given_bins.astype(np.int64)),
            device.upload(np.ones(n_features, np.uint8)),
        )
    else:
        edges = device.empty((n_features, n_edges), np.float64)
        n_bins, lossless = device.empty((n_features,), np.int64), device.empty((n_features,), np.uint8)
    edge_starts = device.upload(np.arange(n_features) * n_edges)
    return CutPoints(edges, edge_starts, n_bins, lossless, device.empty(edges.shape, ROW))


def _closed_up(device: Device, cuts: CutPoints) -> tuple[Bins, CutPoints]:
    """Without the room that no edge has taken, on the host and on the device."""
    n_bins, lossless = device.download(cuts.n_value_bins), device.download(cuts.lossless).view(bool)
    offsets = device.upload(starts(n_bins + 1))
    edges = device.empty(((n_bins + 1).sum(),), np.float64)
    launch = Launcher(device, table_program(), **cuts._asdict())
    launch.over_warps(
        "close_up_edges", len(n_bins), n_features=len(n_bins), offsets=offsets, closed_edges=edges
    )
    bins = Bins(device.download(edges), n_bins, lossless)
    return bins, CutPoints(edges, offsets, cuts.n_value_bins, cuts.lossless)


def _sample(
    device: Device, table: Table, n_rows: int, missed_rows: DeviceArray | None, attempt: int
) -> _Sample:
    """Of all the table's rows, or of the `n_rows` missed ones."""
    if missed_rows is None and not sample_halvings(n_rows):
        return _Sample(table, None, n_rows)
    capacity = min(sample_capacity(n_rows), n_rows)
    listed = device.zeros((1 + capacity,), ROW)
    Launcher(device, table_program()).over_threads(
        "list_sampled_rows",
        table.n_rows,
        n_rows=table.n_rows,
        largest_key=largest_sampled_key(n_rows),
        capacity=capacity,
        sampled=listed,
        missed_rows=missed_rows,
        attempt=attempt,
    )
    if table.on_device:
        return _Sample(table, listed, capacity)
    count, rows = np.split(device.download(listed), [1])
    return _Sample(table.take_rows(np.sort(rows[: count[0]])), None, int(count[0]))


def _cut(
    feed: TableFeed, sample: _Sample, features: Array, max_bins: int, n_earlier: int, cuts: CutPoints
) -> None:
    """With `n_earlier`, each feature's earlier sample, of at most that length, joins the new one."""
    if not len(features):
        return
    device, tune = feed.device, tuning.TUNING
    table, length = sample.table.take_features(features).in_memory(), n_earlier + sample.length
    launch = Launcher(device, table_program(), **cuts._asdict(), column_length=length, n_earlier=n_earlier)
    budget = tune.budget(tune.sort_group_bytes, device.free_bytes())
    for group in spans(len(features), max(budget // (2 * 8 * length), 1)):
        n_columns = group.stop - group.start
        keys = device.empty((n_columns, length), KEY)
        device.fill(keys, 0xFF)  # the key of NaN
        launch.stand(features=device.upload(features[group]), n_columns=n_columns)
        with device.stage("sample"):
            launch.over_threads("repeat_samples", n_columns * n_earlier, keys=keys)
            with feed.chunks(table.take_features(np.arange(group.start, group.stop))) as chunks:
                for chunk in chunks:
                    n_cells = min(chunk["n_rows"], sample.length) * n_columns
                    launch.over_threads("gather_samples", n_cells, sampled=sample.listed, keys=keys, **chunk)
        with device.stage("cuts"):
            keys = sorted_keys(device, keys)
            launch.per_block("cut_columns", n_columns, keys=keys, max_bins=max_bins)


def _bin(feed: TableFeed, table: Table, features: Array, cuts: CutPoints, binned: BinnedTable) -> _Misses:
    device, block_rows = feed.device, tuning.TUNING.bin_block_rows
    misses = _Misses(
        device.zeros((-(-table.n_rows // 32),), np.uint32),
        device.zeros((1,), ROW),
        device.zeros(features.shape, np.uint8),
    )
    launch = Launcher(
        device,
        table_program(),
        **cuts._asdict(),
        **misses._asdict(),
        binned=binned.cells,
        features=device.upload(features),
        row_bytes=binned.row_bytes,
        block_rows=block_rows,
        n_columns=table.n_features,
    )
    n_tiles = -(-table.n_features // tuning.BIN_TILE_FEATURES)
    with device.stage("binning"), feed.chunks(table) as chunks:
        for chunk in chunks:
            launch.per_block("bin_cells", -(-chunk["n_rows"] // block_rows) * n_tiles, **chunk)
    return misses
