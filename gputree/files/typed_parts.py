"""The parts of some files as tables of numbers, dates and categories, for training or for a model."""

import json
import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from gputree.core.progress import Report, report_nothing
from gputree.core.threads import map_on_threads
from gputree.data.inputs import listing
from gputree.data.parts import LocalPartitions, Partitions
from gputree.data.schema import Kind
from gputree.files.file_table import FileTable
from gputree.files.scan import Part
from gputree.files.totals import Footing, footing_of, refuse_totals

# Types some of a file's columns, or all that are of use.
Typing = Callable[[FileTable, Sequence[str] | None], pa.Table]


class Origin(NamedTuple):
    """What typing has left behind. It rides in the table's metadata, to a spill file or a worker."""

    file: str
    encoding: str
    may_end_in_totals: bool
    codes: dict[str, str]  # for a column of codes, a cell that shows it

    @classmethod
    def of(cls, table: pa.Table) -> "Origin":
        return cls(*json.loads(table.schema.metadata[b"origin"]))


@dataclass(frozen=True)
class TrainingColumns:
    """A `Typing`. The names are those of the first file."""

    all_names: list[str]
    features: list[str]
    target: str | None
    n_threads: int
    task: str = "auto"
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    as_text: Sequence[str] = ()

    def __call__(self, file: FileTable, names: Sequence[str] | None) -> pa.Table:
        if names is None:
            self.check_names(file)
            names = [*self.features, *([] if self.target is None else [self.target])]
        tasks = list(zip(names, file.find(names), strict=True))
        table = pa.table(map_on_threads(lambda task: self._read(file, *task), tasks, self.n_threads), names)
        is_guessed = [
            name not in self.categorical and _is_text(table[name]) and file.is_text for name in names
        ]
        codes = {
            name: file.code_in(own) for (name, own), guessed in zip(tasks, is_guessed, strict=True) if guessed
        }
        origin = file.name, file.encoding, file.may_end_in_totals, codes
        return table.replace_schema_metadata({"origin": json.dumps(origin)})

    def check_names(self, file: FileTable) -> None:
        file.find(self.features)
        if len(file.names) != len(self.all_names):
            raise ValueError(
                f"{file.name} does not have the columns of the first file: {listing(self.all_names)}."
            )

    def _read(self, file: FileTable, name: str, own: str) -> pa.ChunkedArray:
        if name in self.as_text:
            return file.read(own, Kind.CATEGORY)
        if name == self.target:
            return _read_target(file, own, self.task)
        if name in self.categorical:
            return file.read_classes(own)
        with remedies(name):
            return file.read(own, Kind.NUMBER if name in self.numeric else file.kind_of(own))


@contextmanager
def remedies(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        remedy = f"--drop {name!r} leaves the column out, and --categorical {name!r} reads it as categories."
        raise ValueError(f"{error} {remedy}") from error


class TypedParts:
    """Text is parsed once. Of several parts it then waits in a temporary file, and of one in memory."""

    def __init__(self, parts: Sequence[Part], typing: Typing, first: FileTable | None = None) -> None:
        self._parts, self._typing, self._kept = parts, typing, dict[int, Callable[[], pa.Table]]()
        self._spill: Any = None
        if first is not None:
            self._keep(0, first)

    def __call__(self, part: int, names: Sequence[str] | None) -> pa.Table:
        if self._parts[part].outline is not None and len(self._parts) > 1:
            return self._typing(self._parts[part].load(names), names)
        if part not in self._kept:
            self._keep(part, self._parts[part].load(None))
        return self._kept[part]()

    def _keep(self, part: int, file: FileTable) -> None:
        table = self._typing(file, None)
        if len(self._parts) == 1:
            self._kept[part] = lambda: table
            return
        if self._spill is None:
            self._spill = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._spill.close)
        start = self._spill.tell()
        with pa.ipc.new_stream(self._spill, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        self._spill.flush()
        self._kept[part] = partial(_mapped, self._spill.fileno(), start)


def training_parts(
    parts: Sequence[Part],
    columns: TrainingColumns,
    first: FileTable,
    spread: Callable[[list[Any]], Partitions] | None = None,
    report: Report = report_nothing,
) -> Partitions:
    """`first` is the first part's outline or, without one, its content. `spread` loads parts on a cluster."""
    for part in parts:
        if part.outline is not None:
            columns.check_names(part.outline)
    if len(parts) > 1:
        columns = replace(
            columns, numeric=[*columns.numeric, *filter(first.holds_fractions, columns.features)]
        )
    while True:
        if spread:
            partitions = spread(
                [lambda part=part, columns=columns: columns(part.load(None), None) for part in parts]
            )
        else:
            partitions = LocalPartitions(
                len(parts), TypedParts(parts, columns, None if parts[0].outline else first)
            )
        partitions.report = report
        others = {index: () for index, part in enumerate(parts) if part.outline is None}
        glances = partitions.map(_glance, others, None)
        if not (mixed := _text_in_some(glances, columns)):
            break
        columns = replace(columns, as_text=[*columns.as_text, *mixed])
    for path, group in groupby(zip(others, glances, strict=True), lambda pair: parts[pair[0]].path):
        own = [glance for _, glance in group]
        if own[-1].origin.may_end_in_totals:
            refuse_totals(
                own[0].origin.file if len(own) == 1 else str(path), [glance.footing for glance in own]
            )
    return partitions


class _Glance(NamedTuple):
    origin: Origin
    footing: Footing
    text: set[str]
    empty: set[str]


def _glance(table: pa.Table) -> _Glance:
    names = table.column_names
    empty = {name for name in names if table[name].null_count == len(table)}
    return _Glance(
        Origin.of(table), footing_of(table), {name for name in names if _is_text(table[name])}, empty
    )


def _text_in_some(glances: list[_Glance], columns: TrainingColumns) -> list[str]:
    """Columns that one file would have as text, and of which a part has only numbers or words like NA."""
    are_codes = {*columns.categorical, *([columns.target] * (columns.task == "classification"))}
    mixed = []
    for name in set().union(*(glance.text for glance in glances)) - set(columns.as_text):
        others = [glance for glance in glances if name not in glance.text]
        if others and (name in are_codes or all(name in glance.empty for glance in others)):
            mixed.append(name)
    return mixed


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_dictionary(column.type) or pa.types.is_string(column.type)


def _read_target(file: FileTable, target: str, task: str) -> pa.ChunkedArray:
    if task == "regression" or (task == "auto" and file.kind_of(target) == Kind.NUMBER):
        try:
            return file.read(target, Kind.NUMBER)
        except ValueError as error:
            raise ValueError(f"{error} If its values are classes, pass --task classification.") from error
    return file.read_classes(target)


def _mapped(descriptor: int, start: int) -> pa.Table:
    content = pa.py_buffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
    return pa.ipc.open_stream(content[start:]).read_all()
