"""One part of a table with the wanted columns typed, and notes on what its text showed."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from gputree.core.threads import map_on_threads
from gputree.data.names import listing
from gputree.data.schema import Kind, Reading, Source
from gputree.files.cells import SAMPLE_CELLS, Parsed
from gputree.files.columns import Markers, Wanted, parse_column, parsed_markers, with_nulls_for
from gputree.files.file_table import TYPED, FileTable
from gputree.files.kinds import Sample, kind_of, sample_of
from gputree.files.numbers import fitting_marks
from gputree.files.options import FileOptions
from gputree.files.spelling import Clues, Spellings, settle
from gputree.files.totals import Sums, sums_of


class Notes(NamedTuple):
    """They ride in the part's metadata, to a temporary file or from a worker."""

    name: str
    clues: Clues
    encoding: str
    spellings: dict[str, str | None]  # those that were used
    samples: dict[str, Sample]
    error: str | None  # of the first column that has one. Another guess of its kind may still fit.
    sums: Sums | None
    may_end_in_totals: bool

    @classmethod
    def of(cls, table: pa.Table) -> "Notes":
        return pickle.loads(table.schema.metadata[b"notes"])

    @property
    def doubtful(self) -> list[str]:
        return [name for name, clue in self.clues.columns.items() if clue.doubt]


@dataclass(frozen=True)
class Request:
    columns: list[Wanted]
    options: FileOptions  # with the model's markers
    n_threads: int
    saved: Source = field(default_factory=Source)  # of the model's training files
    saved_markers: tuple[str, ...] = ()
    # In training, the first file's. Every file must have as many.
    all_names: list[str] | None = None
    locate: Callable[[FileTable, list[str]], list[str]] = FileTable.find
    # What is known from other parts: a part goes by itself until then.
    sample_cells: int = 0
    spellings: Spellings | None = None

    def find(self, file: FileTable) -> list[str]:
        found = self.locate(file, [own.name for own in self.columns])
        if self.all_names and len(file.names) != len(self.all_names):
            raise ValueError(
                f"{file.name} does not have the columns of the first file: {listing(self.all_names)}."
            )
        return found

    def samples(self, file: FileTable, n_cells: int) -> dict[str, Sample]:
        def draw(task: tuple[Wanted, str]) -> Sample:
            return sample_of(file.table[task[1]], self.options.na_value, n_cells, task[0].are_codes)

        tasks = [task for task in zip(self.columns, self.find(file), strict=True) if task[0].is_guessed]
        tasks = tasks if n_cells and file.form != TYPED else []
        return dict(
            zip((own.name for own, _ in tasks), map_on_threads(draw, tasks, self.n_threads), strict=True)
        )

    def markers(self, name: str, spelling: str | None) -> Markers:
        """A model's own are not parsed again, since this file may have another spelling."""
        if not (reading := self._reading(name)):
            return parsed_markers(tuple(self.options.na_value), spelling)
        given = parsed_markers(
            tuple(own for own in self.options.na_value if own not in self.saved_markers), spelling
        )
        return {
            kind: [*reading.markers.get(kind, ()), *given.get(kind, ())]
            for kind in {*reading.markers, *given}
        }

    def read(self, file: FileTable, path: str) -> pa.Table:
        """`path` is that of the whole file."""
        found = list(zip(self.columns, self.find(file), strict=True))
        parsed = map_on_threads(lambda column: self._parse(file, *column), found, self.n_threads)
        clues = self._clues(file, path, found, parsed)
        spellings = (self.spellings or settle([clues], self.saved)).get(path, {})
        pairs = list(zip(self.columns, parsed, strict=True))
        columns = map_on_threads(
            lambda pair: self._values(*pair, spellings.get(pair[0].name)), pairs, self.n_threads
        )
        table = pa.table(columns, [wanted.name if wanted.kind else stored for wanted, stored in found])
        typed = table.select([index for index, wanted in enumerate(self.columns) if wanted.kind])
        notes = Notes(
            name=file.name,
            clues=clues,
            encoding=file.encoding,
            spellings=spellings,
            samples=self.samples(file, self.sample_cells),
            error=next((own.error for own in parsed if own.error), None),
            sums=None if file.form == TYPED else sums_of(typed),
            may_end_in_totals=file.may_end_in_totals,
        )
        return table.replace_schema_metadata({"notes": pickle.dumps(notes)})

    def _reading(self, name: str) -> Reading | None:
        return self.saved.readings.get(name)

    def _parse(self, file: FileTable, wanted: Wanted, stored: str) -> Parsed:
        reading = self._reading(wanted.name)
        try:
            return parse_column(file, stored, wanted, self.options, reading.spelling if reading else None)
        except ValueError as error:
            nulls = pa.chunked_array([pa.nulls(len(file.table))])
            return Parsed(lambda spelling: nulls, error=f"{error}{wanted.remedy}")

    def _values(self, wanted: Wanted, parsed: Parsed, spelling: str | None) -> pa.ChunkedArray:
        column = parsed.values(spelling if spelling in parsed.clue.fits else None)
        return with_nulls_for(column, self.markers(wanted.name, spelling)) if wanted.kind else column

    def _clues(
        self, file: FileTable, path: str, found: list[tuple[Wanted, str]], parsed: list[Parsed]
    ) -> Clues:
        pairs = zip(found, parsed, strict=True)
        shown = {
            wanted.name: own.clue for (wanted, stored), own in pairs if wanted.is_parsed_in(file, stored)
        }
        clues = Clues(path, file.form, shown, set())
        is_training = self.all_names is not None
        if is_training and any(clue.doubt for clue in shown.values()) and not clues.marks():
            used = {stored for _, stored in found}
            return clues._replace(
                unused_marks=self._marks(file, [own for own in file.names if own not in used])
            )
        return clues

    def _marks(self, file: FileTable, names: Sequence[str]) -> set[str]:
        marks = set()
        for name in names if file.form != TYPED else ():
            sample = sample_of(file.number_cells(name), self.options.na_value, SAMPLE_CELLS, False)
            if len(fits := fitting_marks(sample.cells)) == 1 and kind_of(sample) == Kind.NUMBER:
                marks.add(fits[0])
        return marks
