"""From the parts of some files to typed tables: one kind for each column, and one spelling in each file.

Each part is first read by what it shows itself. It is read again only if the others show something else.
"""

import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from gputree.core.progress import Report, report_nothing
from gputree.data.parts import LocalPartitions, Partitions
from gputree.data.schema import Reading, Source
from gputree.files.cells import SAMPLE_CELLS
from gputree.files.file_table import TYPED, FileTable
from gputree.files.kinds import Sample, joined_samples
from gputree.files.parts import Part
from gputree.files.request import Notes, Request
from gputree.files.spelling import Spellings, only, refuse_doubts, settle
from gputree.files.totals import refuse_totals

MIN_SAMPLE_CELLS = 50

# Loads parts on a cluster.
Spread = Callable[[list[Callable[[], pa.Table]]], Partitions]


class TypedParts(NamedTuple):
    partitions: Partitions
    request: Request  # with the kinds and spellings that were decided
    notes: list[Notes]  # of the parts that had text to parse

    def source(self) -> Source:
        """For a model to read later files by."""
        readings, settled = {}, (self.request.spellings or {}).values()
        for name in (own.name for own in self.request.columns):
            spelling = only(file.get(name) for file in settled)
            clues = [part.clues.columns[name] for part in self.notes if name in part.clues.columns]
            if (markers := self.request.markers(name, spelling)) or spelling:
                readings[name] = Reading(
                    spelling, only(clue.date_shape for clue in clues if clue.fits), markers
                )
        form = only(part.clues.form for part in self.notes) if self.notes else TYPED
        return Source(form, self.request.options.given, readings)


def read_all(
    parts: Sequence[Part],
    request: Request,
    first: FileTable | None = None,
    spread: Spread | None = None,
    report: Report = report_nothing,
) -> TypedParts:
    """For parts that are needed more than once. `first` is the first part, if it is loaded already."""
    if first is not None:
        request = _with_kinds(request, [request.samples(first, SAMPLE_CELLS)])
    if len(parts) > 1:
        request = replace(
            request, sample_cells=min(max(8 * SAMPLE_CELLS // len(parts), MIN_SAMPLE_CELLS), SAMPLE_CELLS)
        )
    while True:
        with_text = {index: () for index, part in enumerate(parts) if _has_text(part, request)}
        if spread:
            partitions = spread([partial(_read, part, request) for part in parts])
        else:
            partitions = LocalPartitions(len(parts), _KeptParts(parts, request, set(with_text), first))
        partitions.report = report
        notes = partitions.map(Notes.of, with_text, None)
        guessed = request.columns
        request = replace(_with_kinds(request, [own.samples for own in notes]), sample_cells=0)
        if [own.kind for own in guessed] != [own.kind for own in request.columns]:
            continue
        request = replace(request, spellings=_checked_spellings(notes, request, len(parts)))
        settled = request.spellings or {}
        if all(
            own.spellings[name] == settled[own.clues.file][name] for own in notes for name in own.doubtful
        ):
            _refuse_totals(notes)
            return TypedParts(partitions, request, notes)


def read_each(parts: Sequence[Part], request: Request) -> Iterator[pa.Table]:
    """For parts that are needed once, with known kinds. Only a doubt makes it look ahead."""
    for _, of_file in groupby(parts, lambda part: part.path):
        *earlier, last = of_file
        notes = []
        for part in (*earlier, last):
            table = _read(part, request)
            if Notes.of(table).doubtful and len(parts) > 1 and not request.spellings:
                of_all = [Notes.of(_read(own, request)) for own in parts if _has_text(own, request)]
                request = replace(request, spellings=_checked_spellings(of_all, request, len(parts)))
                table = _read(part, request)
            notes.append(own := Notes.of(table))
            if not request.spellings:  # at a file's end, its parts must also agree with each other
                _checked_spellings(notes if part is last else [own], request, len(parts))
            if part is last:
                _refuse_totals(notes)
            yield table


def _read(
    part: Part, request: Request, names: Sequence[str] | None = None, file: FileTable | None = None
) -> pa.Table:
    if names is not None:
        request = replace(request, columns=[own for own in request.columns if own.name in names])
    if file is None or part.outline is not None:
        found = request.find(part.outline) if part.outline else []
        file = part.load(request.options, found or None)
        if part.outline is not None:  # it holds only the wanted columns
            request = replace(request, all_names=None, locate=lambda file, names: found)
    trained_on = request.saved.flags.get("encoding")
    if file.encoding == "cp1252" and not request.options.encoding and trained_on not in (None, "cp1252"):
        raise ValueError(f"{file.name} is not in UTF-8, so it needs --encoding.")
    return request.read(file, str(part.path))


def _has_text(part: Part, request: Request) -> bool:
    """Whether it has to be parsed. A Parquet file's other columns can be read at any time, by themselves."""
    if (outline := part.outline) is None:
        return True
    return any(
        own.is_parsed_in(outline, name)
        for own, name in zip(request.columns, request.find(outline), strict=True)
    )


def _with_kinds(request: Request, parts: Sequence[dict[str, Sample]]) -> Request:
    columns = []
    for own in request.columns:
        samples = [part[own.name] for part in parts if own.name in part]
        columns.append(own.guessed_from(joined_samples(samples)) if samples else own)
    return replace(request, columns=columns)


def _checked_spellings(notes: Sequence[Notes], request: Request, n_parts: int) -> Spellings:
    if failed := next((own for own in notes if own.error), None):
        raise ValueError(failed.error if n_parts == 1 else f"In {failed.name}: {failed.error}")
    clues = [own.clues for own in notes]
    spellings = settle(clues, request.saved)
    refuse_doubts(clues, spellings, {own.name: own.remedy for own in request.columns})
    return spellings


def _refuse_totals(notes: Sequence[Notes]) -> None:
    for file, group in groupby(notes, lambda own: own.clues.file):
        if (of_file := list(group))[-1].may_end_in_totals:
            refuse_totals(file, [own.sums for own in of_file if own.sums])


class _KeptParts:
    """Text is parsed once. Of several parts it then waits in a temporary file, and of one in memory."""

    def __init__(
        self, parts: Sequence[Part], request: Request, with_text: set[int], first: FileTable | None
    ) -> None:
        self._parts, self._request, self._with_text = parts, request, with_text
        self._kept: dict[int, Callable[[], pa.Table]] = {}
        self._spill: Any = None
        if first is not None and 0 in with_text:
            self._keep(0, _read(parts[0], request, None, first))

    def __call__(self, index: int, names: Sequence[str] | None) -> pa.Table:
        if index not in self._with_text and len(self._parts) > 1:
            return _read(self._parts[index], self._request, names)
        if index not in self._kept:
            self._keep(index, _read(self._parts[index], self._request))
        return self._kept[index]()

    def _keep(self, index: int, table: pa.Table) -> None:
        if len(self._parts) == 1:
            self._kept[index] = lambda: table
            return
        if self._spill is None:
            self._spill = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._spill.close)
        start = self._spill.seek(0, os.SEEK_END)  # on Windows, mapping a file rewinds it
        with pa.ipc.new_stream(self._spill, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        self._spill.flush()
        self._kept[index] = partial(_mapped, self._spill.fileno(), start)


def _mapped(descriptor: int, start: int) -> pa.Table:
    content = pa.py_buffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
    return pa.ipc.open_stream(content[start:]).read_all()
