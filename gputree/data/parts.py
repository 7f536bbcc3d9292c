"""A table whose rows stay in parts, in files or on a cluster, and are opened a part at a time."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from gputree.core.progress import Report, report_nothing
from gputree.core.types import Array
from gputree.data.inputs import read_features
from gputree.data.schema import Schema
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
        return keys and [keys[position] for position in positions]

    def positions(self, features: Array | None) -> tuple[int, ...]:
        return tuple(range(len(self.schema.features)) if features is None else features.tolist())

    def opener(self, features: Array | None) -> Callable[[Any], Table]:
        """From a part's frame to its table. It can be sent to a worker."""
        positions = self.positions(features)
        return partial(
            read_features, schema=self.schema, positions=positions, refuse_unknown=self.refuse_unknown
        )

    def read(self, rows: Within, features: Array | None, float_type: np.dtype) -> Array:
        located = {part: (within,) for part, _, within in self.locate(rows)}
        if self.partitions.on_cluster:
            opener = self.opener(features)
            pieces = self.partitions.map(lambda frame, within: _cells(opener(frame), within), located, None)
        else:
            pieces = [_cells(self._open(part, features), within) for part, (within,) in located.items()]
        return np.require(pieces[0] if len(pieces) == 1 else np.concatenate(pieces), float_type, ["A"])

    def _open(self, part: int, features: Array | None) -> Table:
        key = part, (positions := self.positions(features))
        with self._lock:
            if key not in self._opened:
                if len(self._opened) == CACHED_PARTS:
                    del self._opened[next(iter(self._opened))]
                [self._opened[key]] = self.partitions.map(
                    self.opener(features), {part: ()}, self.names(positions)
                )
            return self._opened[key]


def rows_of(table: Table, within: Within) -> Table:
    """Given the whole of a part's table, and a slice only if that takes all of it."""
    return table if isinstance(within, slice) else table.take_rows(within)


def _cells(table: Table, within: Within) -> Array:
    return table.read(within) if isinstance(within, slice) else table.take_rows(within).read(slice(None))
