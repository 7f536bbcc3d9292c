"""Which decimal mark and which order of day and month each column of each file has."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    unused_marks: Mapping[str, str]  # those that the other columns show, each with one such column

    def shown(self) -> dict[str, str]:
        """The columns that only one spelling fits."""
        return {name: clue.fits[0] for name, clue in self.columns.items() if len(clue.fits) == 1}

    def marks(self) -> dict[str, str]:
        """The decimal marks that it shows, each with one such column."""
        return {own: name for name, own in self.shown().items() if self.columns[name].date_shape is None}


def settle(parts: Sequence[Clues], saved: Source | None, warn: Callable[[str], None]) -> Spellings:
    """None where nothing tells. `saved` is that of a model's training files."""
    files = _by_file(parts)
    elsewhere: dict[str | None, set[tuple[str, str]]] = defaultdict(set)  # under None, for any numbers
    respelled_forms = set()
    for file in files:
        elsewhere[None] |= {(file.form, mark) for mark in file.marks()}
        for name, spelling in file.shown().items():
            elsewhere[name].add((file.form, spelling))
            if _saved_spelling(saved, name) not in (None, spelling):
                respelled_forms.add(file.form)

    def choose(file: Clues, marks: Mapping[str, str], name: str, clue: Clue) -> str | None:
        before, is_date = _saved_spelling(saved, name), clue.date_shape is not None
        if len(clue.fits) == 1:
            return clue.fits[0]
        is_alike = saved and saved.form == file.form and file.form not in respelled_forms
        if saved and is_alike and before in clue.fits and saved.readings[name].date_shape == clue.date_shape:
            return before
        if is_date:
            order = only(own for _, own in elsewhere[name])
            return order if order in clue.fits else None
        # Programs that put commas between cells write points.
        expects_point = file.form in (",", DOCUMENT, TYPED) and clue.doubt and not clue.has_commas
        if not marks and saved is None:
            marks = file.unused_marks
        if len(marks) == 1:
            [(mark, witness)] = marks.items()
            if expects_point and mark == ",":  # nothing tells the number 1,2 from the list 1,2
                warn(
                    f"Column {name!r} is read with points between thousands, since column {witness!r} seems "
                    f"to have decimal commas. {NAME_THE_MARK}"
                )
            return mark
        others = elsewhere[name] or (set() if marks else elsewhere[None])
        if mark_of_others := only(own for _, own in others):
            is_foreign = expects_point and mark_of_others == "," and (file.form, ",") not in others
            return None if is_foreign else mark_of_others
        if expects_point and not marks:
            return None if before == "," else "."
        return None if marks else only(file.unused_marks)

    settled = {}
    for file in files:
        marks = file.marks()
        settled[file.file] = {name: choose(file, marks, name, clue) for name, clue in file.columns.items()}
    return settled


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
        files[part.file] = file._replace(unused_marks={**file.unused_marks, **part.unused_marks})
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


def _saved_spelling(saved: Source | None, name: str) -> str | None:
    return saved.readings[name].spelling if saved and name in saved.readings else None


def only(values: Iterable[str | None]) -> str | None:
    """The value on which all agree that have one."""
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None
