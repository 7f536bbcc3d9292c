"""Launches `kernels/predict.cu`."""

from typing import Any

import numpy as np

from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.program import CELL_TYPES, Launcher, table_program
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.protocol import Query
from gputree.core.bags import Bags
from gputree.core.types import KEY, NODE, Array
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree, routes


def predict(device: Device, feed: TableFeed, tree: Tree, table: Table, answers: Array | None) -> Any:
    leaves = device.empty((table.n_rows,), NODE)
    category_branch = device.upload(tree.category_branch)
    launch = Launcher(
        device, table_program(), leaves=leaves, routes=device.upload(routes(tree).view(np.uint8))
    )
    for chunk in feed.chunks(table):
        launch.per_thread("find_leaves", chunk["n_rows"], category_branch=category_branch, **chunk)
    return device.download(leaves) if answers is None else _look_up(device, leaves, answers, table.on_device)


def predict_ensemble(device: Device, feed: TableFeed, ensemble: Ensemble, table: Table, query: Query) -> Any:
    walk, shape = ensemble.walk, (table.n_rows, len(ensemble.baseline))
    stays, bags = (
        table.on_device and not query.to_host,
        (query.bags or Bags(np.empty(0, KEY))).placed(shape[0]),
    )
    if stays and query.answers is None:
        result, output = device.result(shape, np.float64)
    else:
        output = device.empty((8 * shape[0] * shape[1],), np.uint8)
    winners = device.empty((table.n_rows,), NODE)
    arrays = walk._asdict() | {"routes": walk.routes.view(np.uint8), "baseline": ensemble.baseline}
    launch = Launcher(
        device,
        table_program(),
        **{name: device.upload(array) for name, array in arrays.items() if name != "unit"},
        unit=walk.unit,
        n_trees=len(ensemble),
        n_columns=shape[1],
        link=query.link,
        keys=device.upload(bags.keys),
        steps=device.upload(bags.steps),
        n_steps=len(bags.steps),
        shift=bags.runs[0, 0],
        n_table_rows=bags.n_table_rows,
        output=output,
        winners=winners,
    )
    for chunk in feed.chunks(table):
        launch.per_thread("sum_leaves", chunk["n_rows"], **chunk)
    if query.answers is not None:
        return _look_up(device, winners, query.answers, stays)
    return result if stays else device.download(output).view(np.float64).reshape(shape)


def _look_up(device: Device, indices: DeviceArray, answers: Array, on_device: bool) -> Any:
    if not on_device or not (answers.dtype.isnative and answers.dtype.str[1:] in CELL_TYPES):
        return answers[device.download(indices)]
    [n_rows], answer_bytes = indices.shape, answers[:1].nbytes
    result, output = device.result((n_rows, *answers.shape[1:]), answers.dtype)
    unit_bytes = 1 if answer_bytes % 8 else 8
    Launcher(device, table_program()).per_thread(
        "look_up_answers",
        n_rows * answer_bytes // unit_bytes,
        indices=indices,
        n_rows=n_rows,
        answers=device.upload(answers.ravel().view(np.uint8)),
        unit_bytes=unit_bytes,
        answer_units=answer_bytes // unit_bytes,
        output=output,
    )
    return result
