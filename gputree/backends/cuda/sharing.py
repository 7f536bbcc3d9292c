"""Launches `kernels/sharing.cu`: binned tables whose features share bytes, as in `backends/sharing.py`."""

import numpy as np

from gputree.backends.cuda.binned import BinnedTable, CutPoints
from gputree.backends.cuda.device import Device
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import table_program
from gputree.backends.sharing import NO_GROUP, places_of
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.data.table import Table


def bin_sparse_table(
    device: Device, table: Table, max_bins: int, given_bins: Array, n_threads: int
) -> tuple[Bins, BinnedTable]:
    """The host bins the entries and finds their places. Only their rows and codes go up."""
    # Imported here, so that a dense table does not load Numba.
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


def _writer(device: Device, binned: BinnedTable) -> Launcher:
    return Launcher(
        device,
        table_program(),
        shared_cells=binned.cells,
        shared_row_bytes=binned.row_bytes,
        feature_places=binned.feature_places,
        n_features=binned.n_features,
    )
