"""Launches `kernels/selection.cu`: exact order statistics, without a sort or a wait."""

from typing import Any

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.core.types import BYTE_VALUES, KEY, SUM, Array


def weighted_median(
    launch: Launcher, numbers: DeviceArray, weights: DeviceArray | None, row_step: int
) -> DeviceArray:
    """The ordered key of the median of evenly spaced rows."""
    ranks = np.array([tuning.MEDIAN_RANK])
    given = {"numbers": numbers, "key_weights": weights, "groups": None, "draw_key": 0}
    return _select(launch, ranks, len(numbers), row_step, given)["selected"]


def mark_lowest_draws(
    launch: Launcher, n_rows: int, groups: DeviceArray | None, counts: Array, key: Array
) -> DeviceArray:
    """A 1 for as many rows of each group as `counts` says: those whose draws are lowest."""
    given = {"numbers": None, "key_weights": None, "groups": groups, "draw_key": key[0]}
    marks = launch.device.empty((n_rows,), np.uint8)
    launch.over_threads(
        "mark_selected_rows", n_rows, marks=marks, **_select(launch, counts, n_rows, 1, given)
    )
    return marks


def _select(
    launch: Launcher, ranks: Array, n_rows: int, row_step: int, given: dict[str, Any]
) -> dict[str, Any]:
    """The fields of the finished `Selection`."""
    device, n_groups = launch.device, len(ranks)
    fields = given | {
        "ranks": device.upload(ranks.astype(SUM)),
        "digit_sums": device.zeros((n_groups, BYTE_VALUES), SUM),
        "selected": device.zeros((n_groups,), KEY),
        "n_rows": n_rows,
        "row_step": row_step,
        "n_groups": n_groups,
    }
    own = Launcher(device, launch.program, **fields)
    for shift in range(56, -8, -8):
        own.over_threads("count_digits", -(-n_rows // row_step), shift=shift)
        own.over_threads("pick_digits", n_groups, shift=shift)
    return fields
