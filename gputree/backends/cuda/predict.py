"""Launches `kernels/predict.cu`."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.kept import Form, Group, Keeper
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.outcomes import read_finite_matrix
from gputree.backends.cuda.program import CELL_TYPES, prediction_program
from gputree.backends.cuda.shap import shap_values
from gputree.backends.cuda.tables import TableFeed, row_groups
from gputree.backends.protocol import Query
from gputree.core.bags import Bags
from gputree.core.links import LOGISTIC
from gputree.core.types import KEY, NODE, Array
from gputree.data.inputs import is_device_array
from gputree.data.table import Table
from gputree.model.additive import Additive
from gputree.model.ensemble import Ensemble
from gputree.model.tree import ROUTE, Tree, routes

ROOT_BYTES, ENTRY_BYTES = 8, 10  # in a `Walk`


class CudaPredictor:
    """Rows whose results do not fit the card are taken in groups, and so are trees."""

    def __init__(self, device: Device, n_threads: int, *, keeps_models: bool) -> None:
        self._device, self._feed = device, TableFeed(device, n_threads)
        self._keeper = Keeper(device, keeps_models)

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Any:
        leaves = self._find_leaves(tree, table, (table.n_rows,))
        if answers is None:
            return self._device.download(leaves)
        return self._look_up(tree, leaves, answers, table.on_device)

    def apply(self, ensemble: Ensemble, table: Table) -> Array:
        leaves = np.empty((table.n_rows, len(ensemble)), NODE)
        for span, part in row_groups(self._device, table, leaves[:1].nbytes):
            self._device.download(self._find_leaves(ensemble, part, leaves[span].shape), leaves[span])
        return leaves

    def predict_ensemble(self, ensemble: Ensemble, table: Table, query: Query) -> Any:
        device, n_columns = self._device, len(ensemble.baseline)
        stays = table.on_device and not query.to_host
        query = query._replace(
            bags=query.bags and query.bags.placed(table.n_rows), offsets=_read_offsets(device, query.offsets)
        )
        if stays and query.answers is None:
            result, output = device.result((table.n_rows, n_columns), np.float64)
            self._sum_leaves(ensemble, table, query, output, None)
            return result
        shape = (table.n_rows, n_columns) if query.link == LOGISTIC else (table.n_rows,)
        winners = None if query.answers is None else device.empty(shape, NODE)
        predictions = np.empty((table.n_rows if winners is None else 0, n_columns))
        for span, part in row_groups(device, table, 8 * n_columns * (1 + (query.offsets is not None))):
            output = device.empty((part.n_rows, n_columns), np.float64)
            self._sum_leaves(ensemble, part, _query_of_rows(query, span), output, _rows_of(winners, span))
            if winners is None:
                device.download(output, predictions[span])
            del output
        if winners is None or query.answers is None:
            return predictions
        return self._look_up(ensemble, winners, query.answers, stays)

    def shap_values(self, model: Additive, table: Table, has_pairs: bool) -> Array:
        return shap_values(self._feed, self._keeper, model, table, has_pairs)

    def _find_leaves(self, model: Tree | Ensemble, table: Table, shape: tuple[int, ...]) -> DeviceArray:
        launch = Launcher(self._device, prediction_program(), leaves=self._device.empty(shape, NODE))
        for arguments in self._passes(model, table):
            launch.per_thread("find_leaves", arguments["n_rows"], **arguments)
        return launch["leaves"]

    def _sum_leaves(
        self, ensemble: Ensemble, table: Table, query: Query, output: DeviceArray, winners: DeviceArray | None
    ) -> None:
        launch = _summer(self._device, ensemble, query, table.n_rows, output, winners)
        for arguments in self._passes(ensemble, table):
            launch.per_thread("sum_leaves", arguments["n_rows"], **arguments)

    def _passes(self, model: Tree | Ensemble, table: Table) -> Iterator[dict[str, Any]]:
        """Each group of trees with each chunk of the table."""
        with self._device.stage("predict"):
            for group in self._keeper.groups(model, _walk_form(model)):
                with self._feed.chunks(table, partial(self._keeper.copy_of, model)) as chunks:
                    yield from (group | chunk for chunk in chunks)

    def _look_up(self, model: Tree | Ensemble, indices: DeviceArray, answers: Array, on_device: bool) -> Any:
        device = self._device
        if not on_device or not (answers.dtype.isnative and answers.dtype.str[1:] in CELL_TYPES):
            return answers[device.download(indices)]
        n_rows, answer_bytes = math.prod(indices.shape), answers[:1].nbytes
        result, output = device.result((*indices.shape, *answers.shape[1:]), answers.dtype)
        unit_bytes = 1 if answer_bytes % 8 else 8
        Launcher(device, prediction_program()).per_thread(
            "look_up_answers",
            n_rows * answer_bytes // unit_bytes,
            indices=indices,
            n_rows=n_rows,
            answers=self._keeper.copy_of(model, answers).as_bytes(),
            unit_bytes=unit_bytes,
            answer_units=answer_bytes // unit_bytes,
            output=output.as_bytes(),
        )
        return result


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


def leaf_summer(
    device: Device,
    ensemble: Ensemble,
    query: Query,
    n_rows: int,
    output: DeviceArray,
    winners: DeviceArray | None,
) -> Launcher:
    """It has all that `sum_leaves` takes, but the table."""
    query = query._replace(offsets=_read_offsets(device, query.offsets))
    launch = _summer(device, ensemble, query, n_rows, output, winners)
    arrays = _walk_arrays(ensemble, 0, len(ensemble))
    launch.stand(**{name: device.upload(array) for name, array in arrays.items()})
    launch.stand(n_earlier_trees=0, n_trees=len(ensemble), n_later_trees=0)
    return launch


def _summer(
    device: Device,
    ensemble: Ensemble,
    query: Query,
    n_rows: int,
    output: DeviceArray,
    winners: DeviceArray | None,
) -> Launcher:
    """It lacks the trees too."""
    offsets = None if query.offsets is None else device.upload(query.offsets)
    bags = (query.bags or Bags(np.empty(0, KEY))).placed(n_rows)
    return Launcher(
        device,
        prediction_program(),
        unit=ensemble.unit,
        offsets=offsets,
        n_offsets=0 if offsets is None else offsets.shape[1],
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


def _walk_form(model: Tree | Ensemble) -> Form:
    if isinstance(model, Tree):
        arrays = {"routes": routes(model).view(np.uint8), "category_branch": model.category_branch}
        n_bytes = sum(own.nbytes for own in arrays.values())
        return Form("walk", np.array([0, n_bytes]), lambda *_: arrays | {"roots": np.zeros(1, np.int64)})
    element_bytes = {"tree": ROOT_BYTES, "node": ROUTE.itemsize, "category": 1, "entry": ENTRY_BYTES}
    tree_starts: Any = sum(size * model.bounds[unit] for unit, size in element_bytes.items())
    return Form("walk", tree_starts, partial(_walk_arrays, model))


def _walk_arrays(ensemble: Ensemble, first: int, n_trees: int) -> Group:
    is_whole = n_trees == len(ensemble)
    walk = ensemble.walk if is_whole else ensemble.part(first, n_trees).walk_in(ensemble.unit)
    arrays = {name: own for name, own in walk._asdict().items() if name != "unit"}
    return arrays | {"routes": walk.routes.view(np.uint8), "baseline": ensemble.baseline}


def _read_offsets(device: Device, offsets: Any) -> Array | DeviceArray | None:
    return read_finite_matrix(device, offsets, "offset", None) if is_device_array(offsets) else offsets


def _query_of_rows(query: Query, span: slice) -> Query:
    """Its bags must be placed."""
    bags = query.bags and query.bags._replace(runs=query.bags.runs + np.array([span.start, 0]))
    return query._replace(bags=bags, offsets=_rows_of(query.offsets, span))


def _rows_of(array: Any, span: slice) -> Any:
    if isinstance(array, DeviceArray):
        return array.rows(span.start, span.stop)
    return None if array is None else array[span]
