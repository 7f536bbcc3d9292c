"""A table whose rows stay in parts, in files or on a cluster, and are opened a part at a time."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from gputree.core.progress import Report, report_nothing
from gputree.core.types import Array
from gputree.data.inputs import read_features
from gputree.data.schema import Schema
from gputree.data.statistic_columns import OutOfFold, columns_of, wide_columns
from gputree.data.table import Table

# Threads take chunks in order, so they are never far apart.
CACHED_PARTS = 2

# Which of a part's rows are meant.
Within = slice | Array


class Partitions(Protocol):
    """Frames or arrays that hold a table's rows, in order."""

    n_parts: int
    on_cluster: bool
    report: Report

    def map(
        self, work: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]], names: Sequence[str] | None
    ) -> list[Any]:
        """`work(frame, *arguments[part])` for those parts, where they lie. It needs only these columns."""


class LocalPartitions:
    on_cluster = False

    def __init__(self, n_parts: int, load: Callable[[int, Sequence[str] | None], Any]) -> None:
        self.n_parts, self.load = n_parts, load
        self.report: Report = report_nothing

    def map(
        self, work: Callable[..., Any], arguments: Mapping[int, tuple[Any, ...]], names: Sequence[str] | None
    ) -> list[Any]:
        results = []
        for part, own in arguments.items():
            self.report(f"Reading part {part + 1:,} of {self.n_parts:,}", part / self.n_parts)
            results.append(work(self.load(part, names), *own))
        return results


def map_all(partitions: Partitions, work: Callable[[Any], Any], names: Sequence[str] | None) -> list[Any]:
    return partitions.map(work, dict.fromkeys(range(partitions.n_parts), ()), names)


@dataclass(frozen=True, eq=False)
class Parts:
    """The source of a `Table`. Its chosen rows must ascend."""

    partitions: Partitions
    starts: Array  # each part's first row, and last the number of rows
    schema: Schema  # its categories can be read once they have bins
    refuse_unknown: bool = False
    is_wide: bool = False  # its columns are those that trees split on, with statistics in place of levels
    out_of_fold: OutOfFold | None = None
    _opened: dict[Any, Table] = field(default_factory=dict, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    def locate(self, rows: Within | None) -> Iterator[tuple[int, slice, Within]]:
        """Each part that has some of these rows, their span among them, and which of its own they are."""
        if isinstance(rows, np.ndarray):
            bounds = np.searchsorted(rows, self.starts)
        else:
            first, stop, _ = (rows or slice(None)).indices(self.starts[-1])
            bounds = self.starts.clip(first, stop) - first
        for part in np.flatnonzero(np.diff(bounds)).tolist():
            span, start = slice(*bounds[part : part + 2].tolist()), int(self.starts[part])
            if isinstance(rows, np.ndarray):
                yield part, span, rows[span] - start
            else:
                yield part, span, slice(first + span.start - start, first + span.stop - start)

    def names(self, positions: Sequence[int]) -> list[Any] | None:
        keys = self.schema.keys
        return keys and [keys[position] for position in _owners(self.schema, positions)]

    def positions(self, features: Array | None) -> tuple[int, ...]:
        n_columns = self.schema.n_columns if self.is_wide else len(self.schema.features)
        return tuple(range(n_columns) if features is None else features.tolist())

    def folds(self, part: int) -> Array | None:
        return self.out_of_fold and self.out_of_fold.folds[self.starts[part] : self.starts[part + 1]]

    def opener(self, features: Array | None) -> Callable[[Any, Array | None], Table]:
        """From a part's frame and its `folds` to its table. It can be sent to a worker."""
        return _Opener(
            self.schema,
            self.positions(features),
            self.refuse_unknown,
            self.is_wide,
            self.out_of_fold.statistics if self.out_of_fold else {},
        )

    def read(self, rows: Within, features: Array | None, float_type: np.dtype) -> Array:
        located = {part: (self.folds(part), within) for part, _, within in self.locate(rows)}
        if self.partitions.on_cluster:
            opener = self.opener(features)
            pieces = self.partitions.map(
                lambda frame, folds, within: _cells(opener(frame, folds), within), located, None
            )
        else:
            pieces = [_cells(self._open(part, features), within) for part, (_, within) in located.items()]
        return np.require(pieces[0] if len(pieces) == 1 else np.concatenate(pieces), float_type, ["A"])

    def _open(self, part: int, features: Array | None) -> Table:
        key = part, (positions := self.positions(features))
        with self._lock:
            if key not in self._opened:
                if len(self._opened) == CACHED_PARTS:
                    del self._opened[next(iter(self._opened))]
                [self._opened[key]] = self.partitions.map(
                    self.opener(features), {part: (self.folds(part),)}, self.names(positions)
                )
            return self._opened[key]


@dataclass(frozen=True, eq=False)
class _Opener:
    schema: Schema
    positions: tuple[int, ...]
    refuse_unknown: bool
    is_wide: bool
    statistics_by_slot: Mapping[int, Array]

    def __call__(self, frame: Any, folds: Array | None) -> Table:
        owners = _owners(self.schema, self.positions)
        table = read_features(frame, self.schema, owners, self.refuse_unknown)
        if not self.is_wide:
            return table
        out_of_fold = None if folds is None else OutOfFold(folds, self.statistics_by_slot)
        columns = dict(zip(owners, columns_of(table), strict=True))
        wide = wide_columns(columns, self.schema, list(self.positions), out_of_fold)
        return replace(table, source=wide, n_features=len(wide), features=None)


def _owners(schema: Schema, positions: Sequence[int]) -> list[int]:
    """The features that some columns are read from."""
    return list(dict.fromkeys(schema.owners[list(positions)].tolist()))


def rows_of(table: Table, within: Within) -> Table:
    """Given the whole of a part's table, and a slice only if that takes all of it."""
    return table if isinstance(within, slice) else table.take_rows(within)


def _cells(table: Table, within: Within) -> Array:
    return table.read(within) if isinstance(within, slice) else table.take_rows(within).read(slice(None))
