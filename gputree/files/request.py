"""One part of a table with the wanted columns typed, and notes on what its text showed."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from gputree.core.threads import map_on_threads
from gputree.data.names import listing
from gputree.data.schema import Kind, Source
from gputree.files.cells import SAMPLE_CELLS, Parsed
from gputree.files.columns import Wanted, parse_column, parsed_markers, with_nulls_for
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
    errors: list[str]  # a column that has one holds nulls. Another guess of its kind may still fit.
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
    saved: Source | None = field(default_factory=Source)  # of the model's training files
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

    def markers(self, name: str, spelling: str | None) -> list[dict[str, list[float]]]:
        """A model's own are not parsed again, since this file may have another spelling."""
        if not (self.saved and name in self.saved.readings):
            return [parsed_markers(tuple(self.options.na_value), spelling)]
        given = tuple(text for text in self.options.na_value if text not in self.saved_markers)
        return [dict(self.saved.readings[name].markers), parsed_markers(given, spelling)]

    def read(self, file: FileTable, path: str) -> pa.Table:
        """`path` is that of the whole file."""
        own_names, errors, readings = (
            self.find(file),
            dict[int, str](),
            self.saved.readings if self.saved else {},
        )

        def parse(index: int) -> Parsed:
            wanted = self.columns[index]
            before = readings[wanted.name].spelling if wanted.name in readings else None
            try:
                return parse_column(file, own_names[index], wanted, self.options, before)
            except ValueError as error:
                errors[index] = f"{error}{wanted.remedy}"
                return Parsed(lambda spelling: pa.chunked_array([pa.nulls(len(file.table))]))

        indices = range(len(self.columns))
        parsed = map_on_threads(parse, indices, self.n_threads)
        is_parsed = [own.is_parsed_in(file, name) for own, name in zip(self.columns, own_names, strict=True)]
        clues = Clues(
            path,
            file.form,
            {self.columns[own].name: parsed[own].clue for own in indices if is_parsed[own]},
            {},
        )
        if (
            any(own.clue.doubt for own in parsed)
            and not clues.marks()
            and (self.all_names or self.saved is None)
        ):
            clues = clues._replace(
                unused_marks=self._marks(file, [name for name in file.names if name not in own_names])
            )
        spellings = (self.spellings or settle([clues], self.saved, lambda warning: None)).get(path, {})

        def finish(index: int) -> pa.ChunkedArray:
            name, spelling = self.columns[index].name, spellings.get(self.columns[index].name)
            column = parsed[index].values(spelling if spelling in parsed[index].clue.fits else None)
            return (
                with_nulls_for(column, self.markers(name, spelling)) if self.columns[index].kind else column
            )

        names = [
            own.name if own.kind else stored for own, stored in zip(self.columns, own_names, strict=True)
        ]
        table = pa.table(map_on_threads(finish, indices, self.n_threads), names)
        notes = Notes(
            file.name,
            clues,
            file.encoding,
            spellings,
            self.samples(file, self.sample_cells),
            [errors[index] for index in sorted(errors)],
            None
            if file.form == TYPED
            else sums_of(table.select([own for own in indices if self.columns[own].kind])),
            file.may_end_in_totals,
        )
        return table.replace_schema_metadata({"notes": pickle.dumps(notes)})

    def _marks(self, file: FileTable, names: Sequence[str]) -> dict[str, str]:
        marks = {}
        for name in names if file.form != TYPED else ():
            sample = sample_of(file.number_cells(name), self.options.na_value, SAMPLE_CELLS, False)
            if len(fits := fitting_marks(sample.cells)) == 1 and kind_of(sample) == Kind.NUMBER:
                marks[fits[0]] = name
        return marks
