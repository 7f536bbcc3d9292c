"""Which decimal mark and which order of day and month each column of each file has."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gputree.data.schema import Source
from gputree.files.cells import Clue
from gputree.files.file_table import DOCUMENT, TYPED

NAME_THE_MARK = "Name the decimal mark with --decimal point or --decimal comma."

Spellings = dict[str, dict[str, str | None]]  # by file and column


class Clues(NamedTuple):
    """Of a file, or of a part of one."""

    file: str
    form: str
    columns: dict[str, Clue]
    unused_marks: set[str]  # those that the other columns show

    def shown(self) -> dict[str, str]:
        """The columns that only one spelling fits."""
        return {name: clue.fits[0] for name, clue in self.columns.items() if len(clue.fits) == 1}

    def marks(self) -> set[str]:
        """The decimal marks that it shows."""
        return {own for name, own in self.shown().items() if self.columns[name].date_shape is None}


def settle(parts: Sequence[Clues], saved: Source) -> Spellings:
    """None where nothing tells. `saved` is that of a model's training files."""
    files = _by_file(parts)
    evidence = _Evidence(files, saved)
    return {file.file: evidence.spellings_of(file) for file in files}


class _Evidence:
    """What all files show, asked in the order that docs/files.md gives."""

    def __init__(self, files: Sequence[Clues], saved: Source) -> None:
        self._saved, self._readings = saved, saved.readings
        # Pairs of a file's form and a spelling.
        self._by_column: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._all_marks = {(file.form, mark) for file in files for mark in file.marks()}
        for file in files:
            for name, spelling in file.shown().items():
                self._by_column[name].add((file.form, spelling))

    def spellings_of(self, file: Clues) -> dict[str, str | None]:
        is_respelled = any(self._trained(name) not in (None, own) for name, own in file.shown().items())
        is_alike = self._saved.form == file.form and not is_respelled
        marks, found = file.marks(), dict[str, str | None]()
        for name, clue in file.columns.items():
            trained, elsewhere = self._trained(name), self._by_column[name]
            if len(clue.fits) == 1:
                found[name] = clue.fits[0]
            elif is_alike and trained in clue.fits and self._readings[name].date_shape == clue.date_shape:
                is_contradicted = any(form == file.form and own != trained for form, own in elsewhere)
                found[name] = None if is_contradicted else trained
            elif clue.date_shape is None:
                found[name] = self._decimal_mark(file, name, marks)
            else:
                order = only(own for _, own in elsewhere)
                found[name] = order if order in clue.fits else None
        return found

    def _decimal_mark(self, file: Clues, name: str, marks: set[str]) -> str | None:
        clue = file.columns[name]
        # Programs that put commas between cells write points.
        expects_point = file.form in (",", DOCUMENT, TYPED) and clue.doubt and not clue.has_commas
        if len(marks) == 1:
            [mark] = marks
            # Between commas, nothing tells the other column's number 1,2 from the list 1,2.
            return None if mark == "," and (expects_point or (file.form == "," and clue.doubt)) else mark
        elsewhere = self._by_column[name] or (set() if marks else self._all_marks)
        if agreed := only(own for _, own in elsewhere):
            is_foreign = expects_point and agreed == "," and (file.form, ",") not in elsewhere
            return None if is_foreign else agreed
        if marks:
            return None
        if expects_point:
            return None if self._trained(name) == "," else "."
        return only(file.unused_marks)

    def _trained(self, name: str) -> str | None:
        return self._readings[name].spelling if name in self._readings else None


def refuse_doubts(parts: Sequence[Clues], spellings: Spellings, remedies: Mapping[str, str]) -> None:
    for part in parts:
        for name, clue in part.columns.items():
            if clue.doubt and spellings[part.file][name] is None:
                problem = f" may have decimals or thousands. {NAME_THE_MARK}"
                if clue.date_shape:
                    problem = ". Pass --date-order dmy if the day comes first, mdy if the month does, or ymd."
                where = f" That is in {part.file}." if len(spellings) > 1 else ""
                raise ValueError(
                    f"Column {name!r} is ambiguous, first in {clue.doubt}{problem}{where}{remedies[name]}"
                )


def _by_file(parts: Sequence[Clues]) -> list[Clues]:
    files: dict[str, Clues] = {}
    for part in parts:
        file = files.setdefault(part.file, part._replace(columns={}))
        files[part.file] = file._replace(unused_marks=file.unused_marks | part.unused_marks)
        for name, clue in part.columns.items():
            earlier = file.columns.get(name, clue)
            if earlier.fits and clue.fits:
                if not (fits := tuple(own for own in earlier.fits if own in clue.fits)):
                    needs = "order of day and month" if clue.date_shape else "decimal mark"
                    raise ValueError(
                        f"Column {name!r} of {part.file} needs one {needs} throughout, but has two."
                    )
                clue = clue._replace(fits=fits, has_commas=earlier.has_commas or clue.has_commas)
            file.columns[name] = clue if clue.fits else earlier
    return list(files.values())


def only(values: Iterable[str | None]) -> str | None:
    """The value on which all agree that have one."""
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None
