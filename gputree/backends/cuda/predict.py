"""Launches `kernels/predict.cu`."""

from typing import Any

import numpy as np

from gputree.backends.cuda.device import Device
from gputree.backends.cuda.program import CELL_TYPES, Launcher, table_program
from gputree.backends.cuda.tables import TableFeed
from gputree.core.types import NODE, Array
from gputree.data.table import Table
from gputree.model.tree import Tree, routes


def predict(device: Device, feed: TableFeed, tree: Tree, table: Table, answers: Array | None) -> Any:
    leaves = device.empty((table.n_rows,), NODE)
    category_branch = device.upload(tree.category_branch)
    launch = Launcher(
        device, table_program(), leaves=leaves, routes=device.upload(routes(tree).view(np.uint8))
    )
    for chunk in feed.chunks(table):
        launch.per_thread("find_leaves", chunk["n_rows"], category_branch=category_branch, **chunk)
    if answers is None:
        return device.download(leaves)
    if not table.on_device or not (answers.dtype.isnative and answers.dtype.str[1:] in CELL_TYPES):
        return answers[device.download(leaves)]

    result, output = device.result((table.n_rows, *answers.shape[1:]), answers.dtype)
    answer_bytes = answers[:1].nbytes
    unit_bytes = 1 if answer_bytes % 8 else 8
    launch.per_thread(
        "look_up_answers",
        table.n_rows * answer_bytes // unit_bytes,
        n_rows=table.n_rows,
        answers=device.upload(answers.ravel().view(np.uint8)),
        unit_bytes=unit_bytes,
        answer_units=answer_bytes // unit_bytes,
        output=output,
    )
    return result
