"""From the evidence of all parts to the plan: a kind for each column, and its spelling in each file.

A spelling is a decimal mark, or an order of day, month and year. Nothing here reads a file.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gputree.core.threads import map_on_threads
from gputree.data.names import listing
from gputree.data.schema import Kind, Reading
from gputree.files.cells import Clue
from gputree.files.dates import FIRST_SHORT_YEAR
from gputree.files.evidence import Column, Evidence, Request, seen_in
from gputree.files.formats import DOCUMENT, TYPED
from gputree.files.kinds import joined_samples
from gputree.files.layout import TOTALS_REMEDY

MIN_ROWS_TO_TOTAL = 5
# Years of two digits that leave less than a quarter of their century free may well run across its edge.
MAX_SHORT_YEARS_DAYS = 75 * 365
NAME_THE_MARK = "Name the decimal mark with --decimal point or --decimal comma."
NAME_THE_ORDER = "Pass --date-order dmy if the day comes first, mdy if the month does, or ymd."


class Plan(NamedTuple):
    """What it lacks, a part decides by itself."""

    kinds: Mapping[str, Kind | None] = {}  # by the columns' keys
    spellings: Mapping[str, Mapping[str, str | None]] = {}  # by file, then key; None where nothing tells


def make_plan(request: Request, evidence: Sequence[Evidence]) -> Plan:
    found = map_on_threads(lambda own: (own.key, _kind(own, evidence)), request.columns, request.n_threads)
    kinds = dict(found)
    files = [_clues_of(list(parts), kinds) for _, parts in groupby(evidence, lambda part: part.path)]
    spellings = _Spellings(files, request)
    return Plan(kinds, {file.path: spellings.of_file(file) for file in files})


def _kind(column: Column, evidence: Sequence[Evidence]) -> Kind | None:
    sampled = [seen for seen in seen_in(evidence, column.key) if seen.sample]
    if len(sampled) <= 1:
        return sampled[0].kind if sampled else column.kind
    return column.kind_in(joined_samples([seen.sample for seen in sampled if seen.sample]))


class _FileClues(NamedTuple):
    """Those of all the parts of one file."""

    path: str
    form: str
    columns: dict[str, Clue]
    shown: dict[str, str]  # the spellings of the columns that only one fits
    marks: set[str]  # those of them that are decimal marks
    unused_marks: set[str]


def _clues_of(parts: Sequence[Evidence], kinds: Mapping[str, Kind | None]) -> _FileClues:
    path, columns = parts[0].path, dict[str, Clue]()
    for key, seen in (pair for part in parts for pair in part.columns.items()):
        if (clue := seen.clue) is None or seen.kind != kinds[key]:
            continue
        earlier = columns.get(key, clue)
        if earlier.fits and clue.fits:
            if not (fits := tuple(own for own in earlier.fits if own in clue.fits)):
                problem = "dates in different orders" if clue.date_shape else "two decimal marks"
                raise ValueError(f"Column {key!r} of {path} holds {problem}, and needs one throughout.")
            clue = clue._replace(fits=fits, has_commas=earlier.has_commas or clue.has_commas)
        columns[key] = clue if clue.fits else earlier
    shown = {key: clue.fits[0] for key, clue in columns.items() if len(clue.fits) == 1}
    marks = {own for key, own in shown.items() if columns[key].date_shape is None}
    unused_marks = {mark for part in parts for mark in part.unused_marks}
    return _FileClues(path, parts[0].file.form, columns, shown, marks, unused_marks)


class _Spellings:
    """Asks training and the other columns and files, in the order that docs/files.md gives."""

    def __init__(self, files: Sequence[_FileClues], request: Request) -> None:
        self._trained: dict[str, Reading] = {own.key: request.trained(own) for own in request.columns}
        self._trained_form = request.saved and request.saved.form
        self._all_marks = {mark for file in files for mark in file.marks}
        self._shown: dict[str, set[tuple[str, str]]] = defaultdict(set)  # a file's form, and its spelling
        for file in files:
            for key, spelling in file.shown.items():
                self._shown[key].add((file.form, spelling))

    def of_file(self, file: _FileClues) -> dict[str, str | None]:
        is_respelled = any(self._trained[key].spelling not in (None, own) for key, own in file.shown.items())
        is_alike = self._trained_form == file.form and not is_respelled
        found: dict[str, str | None] = {}
        for key, clue in file.columns.items():
            (trained, trained_shape, _), elsewhere = self._trained[key], self._shown[key]
            if key in file.shown:
                found[key] = file.shown[key]
            elif is_alike and trained in clue.fits and trained_shape == clue.date_shape:
                is_contradicted = any(form == file.form and own != trained for form, own in elsewhere)
                found[key] = None if is_contradicted else trained
            elif clue.date_shape is None:
                found[key] = self._decimal_mark(file, key)
            else:
                order = only(own for _, own in elsewhere)
                found[key] = order if order in clue.fits else None
        return found

    def _decimal_mark(self, file: _FileClues, key: str) -> str | None:
        clue, elsewhere = file.columns[key], self._shown[key]
        # Programs that put commas between cells write points.
        expects_point = file.form in (",", DOCUMENT, TYPED) and clue.doubt and not clue.has_commas

        def of_other_columns(theirs: set[str]) -> str | None:
            """Between commas, nothing tells their number 1,2 from the list 1,2."""
            may_be_lists = theirs == {","} and (expects_point or (file.form == "," and clue.doubt))
            return None if may_be_lists else only(theirs)

        if len(file.marks) != 1 and (agreed := only(own for _, own in elsewhere)):
            return None if expects_point and agreed == "," and (file.form, ",") not in elsewhere else agreed
        if file.marks or (len(self._all_marks) == 1 and not elsewhere):
            return of_other_columns(file.marks or self._all_marks)
        if expects_point:
            return None if self._trained[key].spelling == "," else "."
        return of_other_columns(file.unused_marks)


def only(values: Iterable[str | None]) -> str | None:
    """The value on which all agree that have one."""
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None


def check_plan(request: Request, plan: Plan, evidence: Sequence[Evidence], n_parts: int) -> None:
    """Refuses cells that do not fit it or have two readings, and what only all the parts together show."""
    cells = [(part, own, part.columns.get(own.key)) for part in evidence for own in request.columns]
    for part, column, seen in cells:
        if seen and seen.error:
            raise ValueError(f"In {part.file.name}: " * (n_parts > 1) + seen.error + column.remedy)
    for part, column, seen in cells:
        if seen and seen.clue and seen.clue.doubt and plan.spellings[part.path][column.key] is None:
            found = f"Column {column.name!r} is ambiguous, first in {seen.clue.doubt}"
            found += "." if seen.clue.date_shape else " may have decimals or thousands."
            advice = NAME_THE_ORDER if seen.clue.date_shape else NAME_THE_MARK
            place = f" That is in {part.file.name}." * (n_parts > 1)
            raise ValueError(f"{found} {advice}{place}{column.remedy}")
    if len(evidence) == n_parts:
        _refuse_unclear_years(request, plan, evidence)
        for _, of_file in groupby(evidence, lambda part: part.path):
            _refuse_totals(request, list(of_file))


def _refuse_unclear_years(request: Request, plan: Plan, evidence: Sequence[Evidence]) -> None:
    """Dates with a year of two digits can be misread in two ways that only their whole span shows."""
    for column in request.columns:
        as_planned, year_first = [], []
        for part in evidence:
            if (seen := part.columns.get(column.key)) and seen.clue and (ends := seen.clue.short_year_ends):
                order = plan.spellings[part.path][column.key] or next(iter(ends))
                as_planned.append(ends.get(order) or next(iter(ends.values())))
                year_first.append(None if order == request.trained(column).spelling else ends.get("ymd"))
        span = np.ptp(as_planned or 0)
        if as_planned and all(year_first) and 2 * np.ptp(np.array(year_first)) < span:
            raise ValueError(
                f"Column {column.name!r} is ambiguous: its dates span {span:,} days if the year is last, but "
                f"only {np.ptp(np.array(year_first)):,} if it is first. {NAME_THE_ORDER}"
            )
        if span > MAX_SHORT_YEARS_DAYS and not request.options.first_year:
            raise ValueError(
                f"Column {column.name!r} has years of two digits on both sides of {FIRST_SHORT_YEAR % 100}, "
                "so their century is unclear. Name the earliest that they may mean, as in --first-year 1930."
            )


def _refuse_totals(request: Request, parts: Sequence[Evidence]) -> None:
    """A last row that holds the sums of those above, given all the parts of a file."""
    summed, has_gap = [], False
    for column in request.columns if parts[-1].file.may_end_in_totals else ():
        if tallies := [seen.tally for seen in seen_in(parts, column.key) if seen.tally]:
            last, total = tallies[-1].last, sum(own.total for own in tallies)
            is_sum = last and np.isclose(last, total - last, 1e-4, 0)
            if is_sum and sum(own.n_nonzero for own in tallies) > MIN_ROWS_TO_TOTAL:
                summed.append(column.name)
            has_gap |= tallies[-1].ends_with_gap
    if len(summed := list(dict.fromkeys(summed))) > 1 or (summed and has_gap):
        raise ValueError(
            f"Row {sum(part.n_rows for part in parts):,}, the last of {parts[0].path}, looks like a totals "
            f"row: it holds the sum of column {listing(summed)}. {TOTALS_REMEDY}"
        )
