"""Parts read by a plan. Each gives a table and evidence, and is read again only if its guess was wrong."""

import math
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import pyarrow as pa

from gputree.core.progress import Report, report_nothing
from gputree.core.threads import map_ahead, map_on_threads
from gputree.data.parts import LocalPartitions, Partitions
from gputree.data.schema import Kind
from gputree.files.cells import SAMPLE_CELLS
from gputree.files.columns import markers_of, needs_parsing, read_cells
from gputree.files.evidence import Column, Evidence, Request, Seen
from gputree.files.formats import TYPED, FileTable, folded
from gputree.files.kinds import marks_shown
from gputree.files.options import FileOptions
from gputree.files.parts import Part
from gputree.files.plan import Plan, check_plan, make_plan

MIN_SAMPLE_CELLS = 50

Readers = Mapping[int, Callable[..., tuple[pa.Table, Evidence]]]  # by part


class Workers(Partitions, Protocol):
    def load(self, readers: Readers) -> list[Evidence]:
        """Runs each reader, and keeps its table as that part."""


def read_part(
    part: Part, request: Request, plan: Plan, n_sampled: int = SAMPLE_CELLS, loaded: FileTable | None = None
) -> tuple[pa.Table, Evidence]:
    """The table's columns are named by their keys. A file that the plan lacks follows its own evidence."""
    file, path = part.outline or loaded or part.load(_for_loading(request, plan)), str(part.path)
    names = request.locate(file)
    if part.outline and not request.needs_table:
        parsed = [own.key for own in request.columns if needs_parsing(file.table[names[own.key]], own.kind)]
        request = request.of({*parsed, *request.surveyed})
    if part.outline:
        file = part.load(request.options, [names[column.key] for column in request.columns])
    trained_on = request.saved and request.saved.flags.get("encoding")
    if file.encoding == "cp1252" and not request.options.encoding and trained_on not in (None, "cp1252"):
        raise ValueError(f"{file.name} is not in UTF-8, so it needs --encoding.")

    def read(column: Column) -> tuple[pa.ChunkedArray, Seen]:
        guess = Seen(plan.kinds.get(column.key), spelling=plan.spellings.get(path, {}).get(column.key))
        return read_cells(file, names[column.key], column, request, guess, n_sampled)

    keys = [own.key for own in request.columns]
    found = map_on_threads(read, request.columns, request.n_threads)
    seen = {key: own for key, (_, own) in zip(keys, found, strict=True)}
    evidence = Evidence(path, file._replace(table=None, fractions=()), len(file.table), seen)
    if request.saved is None and file.form != TYPED and _has_doubts(evidence):
        unused = [file.number_cells(name) for name in file.names if name not in names.values()]
        evidence = evidence._replace(unused_marks=marks_shown(unused, request.options.na_value))
    if path not in plan.spellings and _is_stale(evidence, own := make_plan(request, [evidence]), request):
        return read_part(part, request, own, n_sampled, file)
    return pa.table([cells for cells, _ in found], keys), evidence


def _for_loading(request: Request, plan: Plan) -> FileOptions:
    """With the names of the columns that are wanted only as numbers, unless the flags need their text."""
    options = replace(request.options, has_threads=request.n_threads > 1)
    if options.na_value or options.decimal == ",":
        return options
    kinds = [(column, column.kind or plan.kinds.get(column.key)) for column in request.columns]
    others = {folded(column.name) for column, kind in kinds if kind != Kind.NUMBER or column.is_categorical}
    return replace(options, number_names={own.name for own, _ in kinds if folded(own.name) not in others})


def read_all(
    parts: Sequence[Part],
    request: Request,
    first: FileTable | None = None,
    workers: Workers | None = None,
    report: Report = report_nothing,
) -> tuple[Partitions, Plan, list[Evidence]]:
    """For parts that are needed more than once. `first` is the first part, if it is loaded already.

    Text is parsed once, and then waits in a temporary file. Parquet is read anew, by the columns needed.
    """
    if workers:
        workers.report = report
        return workers, *_settled(parts, request, workers.load)
    kept: dict[int, Callable[[], pa.Table]] = {}
    firsts = {0: first}
    spill = _Spill() if len(parts) > 1 and not all(part.outline for part in parts) else None

    def load_one(readers: Readers, own: Request, index: int) -> Evidence:
        report(f"Reading part {index + 1:,} of {len(parts):,}", index / len(parts))
        if len(parts) > 1 and parts[index].outline:
            return readers[index](request=request._replace(needs_table=False))[1]
        table, evidence = readers[index](request=own, loaded=firsts.pop(index, None))
        kept[index] = spill.keep(table) if spill else partial(table.slice, 0)
        return evidence

    def load(readers: Readers) -> Iterator[Evidence]:
        # Two parts share the threads, since some steps use only one.
        n_ahead = min(request.n_threads, len(readers), 1 + all(part.is_slice for part in parts))
        shared = request._replace(n_threads=math.ceil(request.n_threads / n_ahead))
        return map_ahead(partial(load_one, readers, shared), readers, n_ahead)

    plan, evidence = _settled(parts, request, load)
    pa.default_memory_pool().release_unused()  # Arrow would keep the room of the text through the fit

    def table_of(index: int, keys: Sequence[str] | None) -> pa.Table:
        if index in kept:
            return kept[index]()
        wanted = request if keys is None else request.of(set(keys))
        return read_part(parts[index], wanted._replace(surveyed=()), plan)[0]

    return LocalPartitions(len(parts), table_of), plan, evidence


def read_each(parts: Sequence[Part], request: Request) -> Iterator[pa.Table]:
    """For parts that are needed once, with known kinds. Only a doubt makes it look ahead."""

    def look(readers: Readers) -> Iterator[Evidence]:
        return (reader()[1] for reader in readers.values())

    plan, evidence = Plan(), list[Evidence]()
    for index, part in enumerate(parts):
        table, found = read_part(part, request, plan)
        if _has_doubts(found) and len(parts) > 1 and not plan.kinds:
            plan = _settled(parts, request._replace(needs_table=False), look)[0]
            table, _ = read_part(part, request, plan)
        if not plan.kinds:
            evidence.append(found)
            judged = evidence if index == len(parts) - 1 else [found]
            check_plan(request, make_plan(request, judged), judged, len(parts))
        yield table


def _settled(
    parts: Sequence[Part], request: Request, load: Callable[[Readers], Iterable[Evidence]]
) -> tuple[Plan, list[Evidence]]:
    """The first part's plan is the guess for the others. Then parts are read until all follow one plan."""
    of_others = min(max(8 * SAMPLE_CELLS // len(parts), MIN_SAMPLE_CELLS), SAMPLE_CELLS)
    n_sampled = [SAMPLE_CELLS] + [of_others] * (len(parts) - 1)
    plan, stale, found = Plan(), [0], dict[int, Evidence]()
    while stale:
        read = partial(read_part, request=request, plan=plan)
        readers = {index: partial(read, parts[index], n_sampled=n_sampled[index]) for index in stale}
        found.update(zip(stale, load(readers), strict=True))
        plan = make_plan(request, evidence := list(found.values()))
        stale = [own for own in range(len(parts)) if own not in found or _is_stale(found[own], plan, request)]
    check_plan(request, plan, evidence, len(parts))
    return plan, evidence


def _is_stale(evidence: Evidence, plan: Plan, request: Request) -> bool:
    for column in (column for column in request.columns if column.key in evidence.columns):
        seen, spelling = evidence.columns[column.key], plan.spellings[evidence.path].get(column.key)
        if seen.sample and seen.kind != plan.kinds[column.key]:
            return True
        if seen.clue and spelling and seen.clue.taken(spelling) != seen.spelling:
            markers = [markers_of(column, own, request) for own in (seen.spelling, spelling)]
            if seen.clue.doubt or markers[0] != markers[1]:
                return True
    return False


def _has_doubts(evidence: Evidence) -> bool:
    return any(seen.clue and seen.clue.doubt for seen in evidence.columns.values())


class _Spill:
    """A temporary file of tables, each of which is mapped while it is in use."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def keep(self, table: pa.Table) -> Callable[[], pa.Table]:
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)  # on Windows, mapping a file rewinds it
            with pa.ipc.new_stream(self._file, table.schema) as writer:
                writer.write_table(table.combine_chunks())
            self._file.flush()
        return partial(self._mapped, start)

    def _mapped(self, start: int) -> pa.Table:
        content = pa.py_buffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        return pa.ipc.open_stream(content[start:]).read_all()
