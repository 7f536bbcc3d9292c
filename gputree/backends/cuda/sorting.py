"""Launches `kernels/sorting.cu`."""

from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import table_program
from gputree.core.types import KEY


def sorted_keys(device: Device, keys: DeviceArray) -> DeviceArray:
    """Sort each row of a matrix, which is used up."""
    n_columns, length = keys.shape
    launch = Launcher(device, table_program(), n_columns=n_columns, column_length=length)
    launch.stand(features=None, n_earlier=0)
    n_tiles, run = n_columns * -(-length // tuning.SORT_TILE_KEYS), tuning.SORT_TILE_KEYS
    launch.per_block("sort_tiles", n_tiles, 0, keys=keys)
    spare = device.empty(keys.shape if run < length else (0,), KEY)
    while run < length:
        launch.per_block("merge_runs", n_tiles, 0, keys=keys, merged=spare, run=run)
        keys, spare = spare, keys
        run *= 2
    return keys
