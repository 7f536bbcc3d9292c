"""Launches `kernels/sharing.cu`: binned tables whose features share bytes, as in `backends/sharing.py`."""

import math

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.binned import BinnedTable, CutPoints, row_bytes_for
from gputree.backends.cuda.device import Device, GpuMemoryError
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import table_program
from gputree.backends.sharing import MAX_SHARED_CODES, NO_GROUP, places_of
from gputree.core.threads import uninterrupted
from gputree.core.types import BIN, ROW, Array
from gputree.data.cuts import Bins
from gputree.data.table import Table, spans

SAMPLED_ROWS = 1024
# A dense table is written anew only if its rows shrink to this share.
MAX_SHARED_SHARE = 0.75
TRIED_GROUPS = 64


def bin_sparse_table(
    device: Device, table: Table, max_bins: int, given_bins: Array, n_threads: int
) -> tuple[Bins, BinnedTable]:
    """The host bins the entries and finds their places. Only their rows and codes go up."""
    # Imported here, so that a dense table does not load Numba.
    with uninterrupted():
        from gputree.backends.cpu.table.lists import bin_sparse
        from gputree.backends.cpu.table.sharing import share_bytes

    bins, lists = bin_sparse(table, max_bins, given_bins, n_threads)
    group = share_bytes(lists, 2 * np.diff(lists.starts) <= table.n_rows, 0.0)
    # A lone feature is coded too, so that counting passes over its commonest bin.
    group = np.where(group == NO_GROUP, group.max() + 1 + np.arange(len(group)), group)
    places = places_of(group, bins.n_bins, lists.n_codes, lists.common)
    binned = BinnedTable.allocate_shared(device, table.n_rows, CutPoints.of(device, bins), places)
    entries = {name: device.upload(getattr(lists, name)) for name in ("starts", "rows", "codes")}
    with device.stage("binning"):
        _writer(device, binned).over_threads("write_codes", len(lists.rows), **entries)
    return bins, binned


def shared_if_sparse(device: Device, dense: BinnedTable, bins: Bins) -> BinnedTable:
    """A dense table in fewer columns, if many of its features are mostly one bin and there is room."""
    if dense.places is not None:
        return dense
    try:
        with device.stage("sharing"):
            if (places := _places_in(device, dense, bins)) is None:
                return dense
            shared = BinnedTable.allocate_shared(device, dense.n_rows, dense.cuts, places)
            source = {"binned": dense.cells, "n_rows": dense.n_rows, "row_bytes": dense.row_bytes}
            _writer(device, shared).over_threads("share_cells", dense.n_rows * dense.n_features, **source)
            return shared
    except GpuMemoryError:
        return dense


def _places_in(device: Device, dense: BinnedTable, bins: Bins) -> Array | None:
    """None as soon as it shows that too few bytes would be saved."""

    def pays(n_columns: float) -> bool:
        return row_bytes_for(math.ceil(n_columns)) <= MAX_SHARED_SHARE * dense.row_bytes

    sharers = np.flatnonzero(bins.n_bins < tuning.WARP_LANES)
    if not len(sharers) or not pays(len(bins) - len(sharers) + 1):
        return None
    assert dense.cuts is not None
    launch = Launcher(device, table_program(), binned=dense.cells, n_value_bins=dense.cuts.n_value_bins)
    launch.stand(n_rows=dense.n_rows, row_bytes=dense.row_bytes)
    common, fill = _commonest_bins(launch, sharers)
    sharers, common, fill = (of_sharers[fill < 0.5] for of_sharers in (sharers, common, fill))
    if not len(sharers) or not pays(len(bins) - len(sharers) + fill.sum()):
        return None
    conflicts, n_codes = _conflicts(launch, sharers, common)
    of_all = np.full((3, len(bins)), NO_GROUP)
    of_all[:, sharers] = _groups(conflicts, n_codes.tolist()), n_codes, common
    places = places_of(of_all[0], bins.n_bins, of_all[1], of_all[2])
    return places if pays(places["column"].max() + 1) else None


def _commonest_bins(launch: Launcher, sharers: Array) -> tuple[Array, Array]:
    """In a sample of the rows, and the share of it that lies in other bins."""
    device, row_step = launch.device, -(-launch["n_rows"] // SAMPLED_ROWS)
    commonest, counts = device.empty(sharers.shape, BIN), device.empty(sharers.shape, ROW)
    launch.stand(sharers=device.upload(sharers.astype(np.int32)), n_sharers=len(sharers))
    launch.over_warps(
        "find_commonest_bins", len(sharers), row_step=row_step, commonest=commonest, n_in_commonest=counts
    )
    return device.download(commonest), 1 - device.download(counts) / -(-launch["n_rows"] // row_step)


def _conflicts(launch: Launcher, sharers: Array, common: Array) -> tuple[Array, Array]:
    """In all the rows: each feature's bits for those of its window, and its number of codes."""
    device, n_windows = launch.device, -(-len(sharers) // tuning.SHARING_WINDOW)
    conflicts = device.zeros((len(sharers), tuning.WARP_LANES), np.uint32)
    n_codes = device.zeros(sharers.shape, np.int32)
    launch.stand(sharers=device.upload(sharers.astype(np.int32)), n_sharers=len(sharers))
    launch.stand(commonest=device.upload(common), conflicts=conflicts, n_codes=n_codes)
    launch.over_warps("find_conflicts", launch["n_rows"] * n_windows)
    return device.download(conflicts), device.download(n_codes)


def _groups(conflicts: Array, n_codes: list[int]) -> list[int]:
    """Each feature takes the first group that it fits among the latest of its window."""
    groups: list[int] = []
    members: list[int] = []  # of each group, as bits
    n_taken_codes: list[int] = []
    for window in spans(len(n_codes), tuning.SHARING_WINDOW):
        first_group = len(members)
        for sharer in range(window.start, window.stop):
            barred = int.from_bytes(conflicts[sharer].tobytes(), "little")
            most_taken = MAX_SHARED_CODES - n_codes[sharer]
            tried = range(max(first_group, len(members) - TRIED_GROUPS), len(members))
            fitting = (
                group for group in tried if not members[group] & barred and n_taken_codes[group] <= most_taken
            )
            groups.append(group := next(fitting, len(members)))
            if group == len(members):
                members.append(0)
                n_taken_codes.append(0)
            members[group] |= 1 << sharer - window.start
            n_taken_codes[group] += n_codes[sharer]
    return groups


def _writer(device: Device, binned: BinnedTable) -> Launcher:
    return Launcher(
        device,
        table_program(),
        shared_cells=binned.cells,
        shared_row_bytes=binned.row_bytes,
        feature_places=binned.feature_places,
        n_features=binned.n_features,
    )
