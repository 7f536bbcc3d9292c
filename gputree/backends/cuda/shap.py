"""Launches `kernels/shap.cu`."""

from functools import partial

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.kept import Form, Group, Keeper
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import shap_program
from gputree.backends.cuda.tables import TableFeed, row_groups
from gputree.backends.cuda.tours import tour_starts, tours
from gputree.backends.treeshap import Factors, values_shape
from gputree.core.types import Array
from gputree.data.table import Table
from gputree.model.additive import Additive

# The host needs several times this to lay a group out.
MAX_GROUP_BYTES = 64 << 20


def shap_values(feed: TableFeed, keeper: Keeper, model: Additive, table: Table, has_pairs: bool) -> Array:
    device, trees = feed.device, model.stored
    values = np.empty(values_shape(model, table.n_rows, has_pairs))
    form = Form("shap", tour_starts(model), partial(tours, model), MAX_GROUP_BYTES)
    cell_bytes = 0 if table.on_device or table.is_sparse else table.n_features * table.float_type.itemsize
    for span, part in row_groups(device, table, values[:1].nbytes + cell_bytes):
        launch = Launcher(
            device,
            shap_program(),
            **feed.whole(part).fields(device, upload=partial(keeper.copy_of, trees)),
            values=device.zeros(values[span].shape, np.float64),
            n_features=values.shape[1],
            n_columns=values.shape[-1],
            has_pairs=int(has_pairs),
        )
        with device.stage("shap"):
            for group in keeper.groups(trees, form):
                _add_group(launch, group)
        device.download(launch["values"], values[span])
        del launch, group
    return values


def _add_group(launch: Launcher, group: Group) -> None:
    """A block's room lies in shared memory if it fits there. Deep trees get fewer blocks, not more memory."""
    device, tune, n_threads = launch.device, tuning.TUNING, tuning.SHAP_THREADS
    tile_points = max(tuning.SHAP_TILE_POINTS, group["most_points"])
    has_pairs, n_players = launch["has_pairs"], len(group["players"])
    room_floats = len(Factors._fields) * tile_points + group["most_path_floats"] * (1 + has_pairs) * n_threads
    is_shared = 8 * room_floats <= min(tune.shap_room_bytes, device.max_shared_bytes)
    credit_floats = max(n_players * (n_players + 1) // 2 if has_pairs else n_players, 1) * n_threads
    block_bytes = 8 * (credit_floats + (0 if is_shared else room_floats))
    fitting = tune.budget(tune.shap_budget_bytes, device.free_bytes()) // block_bytes
    n_tasks = -(-launch["n_rows"] // n_threads) * launch["n_columns"]
    n_blocks = max(min(n_tasks, launch.max_blocks, fitting), 1)
    launch.per_block(
        "add_shap_values",
        n_blocks,
        8 * room_floats * is_shared,
        **group,
        n_players=n_players,
        rooms=None if is_shared else device.empty((n_blocks, room_floats), np.float64),
        credits=device.empty((n_blocks, credit_floats), np.float64),
        room_floats=room_floats,
        tile_points=tile_points,
    )
