"""Launches `kernels/predict.cu`."""

from typing import Any

import numpy as np

from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.outcomes import read_finite_matrix
from gputree.backends.cuda.program import CELL_TYPES, prediction_program
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.protocol import Query
from gputree.core.bags import Bags
from gputree.core.types import KEY, NODE, Array
from gputree.data.inputs import is_device_array
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree, routes


def predict(feed: TableFeed, tree: Tree, table: Table, answers: Array | None) -> Any:
    device = feed.device
    leaves = device.empty((table.n_rows,), NODE)
    launch = Launcher(
        device,
        prediction_program(),
        leaves=leaves,
        routes=device.upload(routes(tree).view(np.uint8)),
        category_branch=device.upload(tree.category_branch),
    )
    with device.stage("predict"), feed.chunks(table) as chunks:
        for chunk in chunks:
            launch.per_thread("find_leaves", chunk["n_rows"], **chunk)
    return device.download(leaves) if answers is None else _look_up(device, leaves, answers, table.on_device)


def count_leaf_classes(device: Device, tree: Tree, table: Table, labels: Any, n_classes: int) -> Array:
    """(nodes, classes) for a device table, with zeros in the splits. No row comes to the host."""
    counts = device.zeros((tree.node_count * n_classes,), np.int32)
    launch = Launcher(
        device,
        prediction_program(),
        routes=device.upload(routes(tree).view(np.uint8)),
        category_branch=device.upload(tree.category_branch),
        labels=device.upload(labels),
        n_classes=n_classes,
        counts=counts,
    )
    with device.stage("predict"), TableFeed(device, 1).chunks(table) as chunks:
        for chunk in chunks:
            launch.per_thread("count_leaf_classes", chunk["n_rows"], **chunk)
    return device.download(counts).reshape(-1, n_classes)


def predict_ensemble(feed: TableFeed, ensemble: Ensemble, table: Table, query: Query) -> Any:
    device, shape = feed.device, (table.n_rows, len(ensemble.baseline))
    stays = table.on_device and not query.to_host
    if query.answers is not None:
        winners = device.empty((table.n_rows,), NODE)
        _sum_leaves(feed, ensemble, table, query, device.empty(shape, np.float64), winners)
        return _look_up(device, winners, query.answers, stays)
    result, output = device.result(shape, np.float64) if stays else (None, device.empty(shape, np.float64))
    _sum_leaves(feed, ensemble, table, query, output, None)
    return result if stays else device.download(output)


def _sum_leaves(
    feed: TableFeed,
    ensemble: Ensemble,
    table: Table,
    query: Query,
    output: DeviceArray,
    winners: DeviceArray | None,
) -> None:
    launch = leaf_summer(feed.device, ensemble, query, table.n_rows, output, winners)
    with feed.device.stage("predict"), feed.chunks(table) as chunks:
        for chunk in chunks:
            launch.per_thread("sum_leaves", chunk["n_rows"], **chunk)


def leaf_summer(
    device: Device,
    ensemble: Ensemble,
    query: Query,
    n_rows: int,
    output: DeviceArray,
    winners: DeviceArray | None,
) -> Launcher:
    """It has all that `sum_leaves` takes, but the table."""
    walk, offsets = ensemble.walk, query.offsets
    if is_device_array(offsets):
        offsets = read_finite_matrix(device, offsets, "offset", None)
    elif offsets is not None:
        offsets = device.upload(offsets)
    bags = (query.bags or Bags(np.empty(0, KEY))).placed(n_rows)
    arrays = walk._asdict() | {"routes": walk.routes.view(np.uint8), "baseline": ensemble.baseline}
    return Launcher(
        device,
        prediction_program(),
        **{name: device.upload(array) for name, array in arrays.items() if name != "unit"},
        unit=walk.unit,
        offsets=offsets,
        n_offsets=0 if offsets is None else offsets.shape[1],
        n_trees=len(ensemble),
        n_columns=len(ensemble.baseline),
        link=query.link,
        keys=device.upload(bags.keys),
        steps=device.upload(bags.steps),
        n_steps=len(bags.steps),
        shift=bags.runs[0, 0],
        n_table_rows=bags.n_table_rows,
        output=output,
        winners=winners,
    )


def _look_up(device: Device, indices: DeviceArray, answers: Array, on_device: bool) -> Any:
    if not on_device or not (answers.dtype.isnative and answers.dtype.str[1:] in CELL_TYPES):
        return answers[device.download(indices)]
    [n_rows], answer_bytes = indices.shape, answers[:1].nbytes
    result, output = device.result((n_rows, *answers.shape[1:]), answers.dtype)
    unit_bytes = 1 if answer_bytes % 8 else 8
    Launcher(device, prediction_program()).per_thread(
        "look_up_answers",
        n_rows * answer_bytes // unit_bytes,
        indices=indices,
        n_rows=n_rows,
        answers=device.upload(answers.ravel().view(np.uint8)),
        unit_bytes=unit_bytes,
        answer_units=answer_bytes // unit_bytes,
        output=output.as_bytes(),
    )
    return result
