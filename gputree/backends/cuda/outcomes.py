"""`y` and the weights of a device table, which never come to the host. The twin of `data/outcomes.py`."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.device import Cells, Device, DeviceArray
from gputree.backends.cuda.keys import labels_of_keys
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import CELL_TYPES, outcomes_program
from gputree.backends.cuda.selection import mark_lowest_draws
from gputree.backends.cuda.tables import DeviceTable, TableFeed
from gputree.backends.cuda.targets import Summary, device_targets
from gputree.core.quantiles import values_of_keys
from gputree.core.targets import Targets
from gputree.core.types import KEY, LABEL, MAX_CLASSES, ROW, SUM, Array
from gputree.data.digest import Sample
from gputree.data.outcomes import HostOutcomes
from gputree.data.table import Table

_ALL_ONES = Summary(1.0, 1.0, 0, 0, 0)


class _Rows(NamedTuple):
    y: Any  # labels, or float64
    weights: Any
    rows: Any


@dataclass(frozen=True)
class DeviceOutcomes:
    launch: Launcher
    y: DeviceArray
    weights: DeviceArray | None
    rows: DeviceArray | None
    classes: Array | None
    # What the host has been told.
    of_y: Summary | Array  # for classes, their counts
    of_weights: Summary
    groups = times = None  # outcomes with either lie on the host

    @property
    def device(self) -> Device:
        return self.launch.device

    def targets(self, resampled: bool, fine: bool) -> Targets:
        with self.device.stage("targets"):
            return device_targets(
                self.launch, self.y, self.of_y, self.weights, self.of_weights, resampled, fine
            )

    def stratum_sizes(self) -> Array:
        return np.array([len(self.y)]) if isinstance(self.of_y, Summary) else self.of_y

    def target_range(self) -> tuple[float, float]:
        if isinstance(self.of_y, Summary):
            return self.of_y.lowest, self.of_y.highest
        return 0.0, len(self.of_y) - 1.0

    def weight_range(self) -> tuple[float, float]:
        return self.of_weights.lowest, self.of_weights.highest

    def with_class_weights(self, factors: Array) -> Any:
        device, n_rows = self.device, len(self.y)
        products = device.empty((n_rows,), np.float64)
        given = {"labels": self.y, "factors": device.upload(factors), "weights": self.weights}
        self.launch.over_threads("weigh_classes", n_rows, n_rows=n_rows, products=products, **given)
        weighted = _described(self.launch, _Rows(self.y, products, self.rows), self.classes)
        if not 0 < weighted.of_weights.highest < np.inf:
            return self.on_host().with_class_weights(factors)  # which says what is wrong
        if not weighted.of_weights.n_zeros:
            return weighted
        return _described(self.launch, weighted._without_weightless_rows(), self.classes)

    def set_aside(self, n_held: Array, key: Array) -> tuple["DeviceOutcomes", "DeviceOutcomes"]:
        n_rows, n_all_held = len(self.y), int(n_held.sum())
        marks = mark_lowest_draws(self.launch, n_rows, None if self.classes is None else self.y, n_held, key)
        kept, held = self._thinned(marks, 0, n_rows - n_all_held), self._thinned(marks, 1, n_all_held)
        return _described(self.launch, kept, self.classes), _described(self.launch, held, self.classes)

    def own_offsets(self, offsets: Any) -> DeviceArray:
        return read_finite_matrix(self.device, offsets, "offset", self.rows)

    def sample(self, numbers: DeviceArray, row_step: int) -> Array:
        cells = Cells(numbers.as_bytes(), 0, numbers.dtype, (row_step * numbers.dtype.itemsize,))
        spaced = DeviceTable(cells, -(-len(numbers) // row_step), np.zeros(1, int), None)
        return self.device.download(_read_numbers(self.launch, spaced.fields(self.device)))

    def on_host(self) -> HostOutcomes:
        weights, rows = (
            None if own is None else self.device.download(own) for own in (self.weights, self.rows)
        )
        return HostOutcomes(self.device.download(self.y), weights, rows, self.classes)

    def _without_weightless_rows(self) -> _Rows:
        n_rows = len(self.y)
        marks = self.device.empty((n_rows,), np.uint8)
        self.launch.over_threads(
            "mark_weightless_rows", n_rows, weights=self.weights, n_rows=n_rows, marks=marks
        )
        return self._thinned(marks, 0, n_rows - self.of_weights.n_zeros)

    def _thinned(self, marks: DeviceArray, kept_mark: int, n_kept: int) -> _Rows:
        device, n_rows = self.device, len(self.y)
        weights = None if self.weights is None else device.empty((n_kept,), np.float64)
        kept = _Rows(device.empty((n_kept,), self.y.dtype), weights, device.empty((n_kept,), ROW))
        y_name = "exact" if self.classes is None else "labels"
        fields: dict[str, Any] = dict.fromkeys(["labels", "exact", "kept_labels", "kept_exact"])
        fields |= {y_name: self.y, "weights": self.weights, "rows": self.rows}
        fields |= {f"kept_{y_name}": kept.y, "kept_weights": kept.weights, "kept_rows": kept.rows}
        fields |= {"marks": marks, "kept_mark": kept_mark, "n_rows": n_rows}
        fields["block_counts"] = device.empty((self.launch.max_blocks,), ROW)
        self.launch.over_threads("count_kept_rows", n_rows, **fields)
        self.launch.over_threads("keep_rows", n_rows, **fields)
        return kept


def is_readable(device: Device, vector: Any, n_rows: int) -> bool:
    """Whether a device array holds a plain number for each row, on this card."""
    interface = vector.__cuda_array_interface__
    is_plain = interface["typestr"][1:] in CELL_TYPES and interface.get("mask") is None
    return is_plain and tuple(interface["shape"]) == (n_rows,) and device.holds(vector)


def read_outcomes(
    device: Device, y: Any, weights: Any, n_rows: int, are_classes: bool
) -> DeviceOutcomes | None:
    """Without the rows of weight zero. None if anything is amiss, which the host's checks then put in words.

    `y` is a readable device array. The weights are another, checked host weights, or None.
    """
    launch = Launcher(device, outcomes_program())
    with device.stage("outcomes"):
        if isinstance(weights, np.ndarray):
            weights = device.upload(weights)
        elif weights is not None:
            weights = _read_numbers(launch, _vector(device, weights, None, n_rows))
        outcomes = _read(launch, y, _Rows(None, weights, None), n_rows, are_classes)
        if outcomes is None or not outcomes.of_weights.n_zeros:
            return outcomes
        # A class that only such rows have is no class.
        kept = outcomes._without_weightless_rows()
        return _read(launch, y, kept, len(kept.y), are_classes)


def _read(launch: Launcher, y: Any, rows: _Rows, n_rows: int, are_classes: bool) -> DeviceOutcomes | None:
    device, vector = launch.device, _vector(launch.device, y, rows.rows, n_rows)
    if are_classes:
        fields = {
            "witnesses": device.zeros((tuning.CLASS_SLOTS,), ROW),
            "n_found": device.zeros((1,), ROW),
            "found_keys": device.empty((MAX_CLASSES,), KEY),
            "sorted_keys": device.empty((MAX_CLASSES,), KEY),
        }
        labels, counts = device.empty((n_rows,), LABEL), device.zeros((MAX_CLASSES,), SUM)
        launch.over_threads("find_classes", n_rows, **vector, **fields)
        launch.over_threads("sort_classes", min(n_rows, MAX_CLASSES), **fields)
        launch.over_threads("encode_labels", n_rows, labels=labels, counts=counts, **vector, **fields)
        of_weights = _summarise(launch, rows.weights)
        [n_classes] = device.download(fields["n_found"]).tolist()
        if n_classes > MAX_CLASSES:
            return None
        keys, counted = (device.download(own.rows(0, n_classes)) for own in (fields["sorted_keys"], counts))
        classes = labels_of_keys(keys, np.dtype(y.__cuda_array_interface__["typestr"]))
        if classes.dtype.kind == "f" and not (np.isfinite(classes) & (classes == np.rint(classes))).all():
            return None
        outcomes = DeviceOutcomes(
            launch, labels, rows.weights, rows.rows, classes, counted, _fetch(device, of_weights)
        )
    else:
        outcomes = _described(launch, rows._replace(y=_read_numbers(launch, vector)), None)
    lightest, heaviest = outcomes.weight_range()
    is_sound = np.isfinite(outcomes.target_range()).all() and lightest >= 0 and 0 < heaviest < np.inf
    return outcomes if is_sound else None


def read_matrix(device: Device, given: Any, rows: DeviceArray | None) -> DeviceArray:
    """Some rows of a vector or a matrix, on the host or on the device, as (rows, columns) of float64."""
    if isinstance(given, np.ndarray):
        shape, given = given.shape, np.ascontiguousarray(given, np.float64)
        cells = Cells(device.upload(given).as_bytes(), 0, given.dtype, given.strides)
    else:
        shape, cells = given.__cuda_array_interface__["shape"], device.adopt(given)
    n_rows, n_columns = shape[0] if rows is None else len(rows), math.prod(shape[1:])
    numbers = device.empty((n_rows, n_columns), np.float64)
    fields = DeviceTable(cells, n_rows, np.arange(n_columns), rows).fields(device) | {"n_columns": n_columns}
    Launcher(device, outcomes_program()).over_threads("read_numbers", n_rows, numbers=numbers, **fields)
    return numbers


def read_finite_matrix(device: Device, given: Any, name: str, rows: DeviceArray | None) -> DeviceArray:
    numbers = read_matrix(device, given, rows)
    summary = _fetch(device, _summarise(Launcher(device, outcomes_program()), numbers))
    if not np.isfinite([summary.lowest, summary.highest]).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return numbers


def digest_on_device(device: Device, sampled: list[tuple[Table | DeviceArray, Sample]]) -> int:
    """The sum of `digest_of` some tables and vectors that lie on the device."""
    launch, digest = Launcher(device, outcomes_program()), device.zeros((1,), SUM)
    for given, (n_taken, features, salt) in sampled:
        if isinstance(given, Table):
            table = TableFeed(device, 1).whole(given)
        else:
            cells = Cells(given.as_bytes(), 0, given.dtype, (given.dtype.itemsize,))
            table = DeviceTable(cells, len(given), features)
        fields = table.fields(device, features) | {"n_taken": n_taken, "salt": salt}
        n_cells = n_taken * len(features)
        launch.over_threads("digest_cells", n_cells, n_columns=len(features), digest=digest, **fields)
    return int(device.download(digest)[0])


def _vector(device: Device, foreign: Any, rows: DeviceArray | None, n_rows: int) -> dict[str, Any]:
    return DeviceTable(device.adopt(foreign), n_rows, np.zeros(1, int), rows).fields(device)


def _read_numbers(launch: Launcher, vector: dict[str, Any]) -> DeviceArray:
    numbers = launch.device.empty((vector["n_rows"],), np.float64)
    launch.over_threads("read_numbers", len(numbers), numbers=numbers, n_columns=1, **vector)
    return numbers


def _described(launch: Launcher, rows: _Rows, classes: Array | None) -> DeviceOutcomes:
    """Everything is queued before anything is fetched, so that the host waits once."""
    device, n_rows = launch.device, len(rows.y)
    of_weights = _summarise(launch, rows.weights)
    of_y: Summary | Array
    if classes is None:
        of_y = _fetch(device, _summarise(launch, rows.y))
    else:
        counts = device.zeros((len(classes),), SUM)
        given = {"labels": rows.y, "amounts": None, "n_rows": n_rows, "n_sums": len(classes)}
        launch.over_threads("sum_by_class", n_rows, sums=counts, **given)
        of_y = device.download(counts)
    return DeviceOutcomes(launch, rows.y, rows.weights, rows.rows, classes, of_y, _fetch(device, of_weights))


def _summarise(launch: Launcher, numbers: DeviceArray | None) -> DeviceArray | None:
    if numbers is None:
        return None
    summary = launch.device.zeros((1,), launch.program.dtype("Summary"))
    count = math.prod(numbers.shape)
    launch.over_threads("summarise", count, numbers=numbers, n_rows=count, summary=summary)
    return summary


def _fetch(device: Device, summary: DeviceArray | None) -> Summary:
    if summary is None:
        return _ALL_ONES
    found = device.download(summary)
    lowest, highest = values_of_keys(np.concatenate([~found["inverted_lowest"], found["highest"]])).tolist()
    return Summary(lowest, highest, *(int(found[name][0]) for name in Summary._fields[2:]))
