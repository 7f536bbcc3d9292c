"""Find the table among rows of text: under any title, above any footer, with one name to a column."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array
from gputree.data.schema import Kind
from gputree.files.cells import matches
from gputree.files.dates import LIKE_A_DATE, MOMENTS
from gputree.files.numbers import ANY_NUMBER
from gputree.files.options import FileOptions

HEAD_ROWS = 100
BATCH_ROWS = 20_000
MAX_FOOTER_ROWS = 5
TOTALS_LABEL = re.compile(
    r"(grand |overall )?(totals?|sum|summe|gesamt|gesamtergebnis|totale|totaal|average) ?:?", re.I
)
YEAR = re.compile(r"(1[89]|20)[0-9]{2}|2100")
RATINGS = ("poor", "fair", "good", "excellent", "below average", "above average")
TOTALS_REMEDY = "Pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it."

Row = Sequence[str]
Ragged = tuple[int, str] | None  # the first row of another length, and what is wrong with it
Line = TypeVar("Line")


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def head_of(rows: Iterable[Line], options: FileOptions) -> list[Line]:
    """Enough rows or lines to find the header and to see what follows it."""
    return list(islice(rows, HEAD_ROWS + (options.header_row or 0)))


def find_header(head: Sequence[Row], options: FileOptions, file: str) -> tuple[Row, int]:
    """The names, and the number of rows up to their end.

    They are in the first row that is as full as most are. It may lack its first name, that of an index.
    """
    if given := options.header_row:
        if given > len(head) or is_blank(head[given - 1]):
            raise ValueError(f"Row {given:,} of {file} is empty, so it cannot be the --header-row.")
        return head[given - 1], given
    n_filled = [sum(bool(cell.strip()) for cell in row) for row in head]
    if not (counts := sorted(filter(None, n_filled))):
        raise ValueError(f"{file} is empty.")
    if given == 0:
        return [str(position) for position in range(len(head[n_filled.index(counts[-1])]))], 0
    usual = max(counts[len(counts) // 2], min(counts[-1], 2))
    index = next(row for row, n in enumerate(n_filled) if n and n + (not head[row][0].strip()) >= usual)
    return head[index], index + 1


def header_doubt(table: pa.Table) -> str | None:
    """Why its names may be a row of data. Numbers that are years, or that count columns, are names."""
    names = pa.array([name for name in table.column_names if re.search(r"\d", name)], pa.string())
    pattern = f"{ANY_NUMBER}|{LIKE_A_DATE}|{MOMENTS[Kind.TIME][0]}"
    values = names.filter(matches(names, pattern)).to_pylist() if len(names) else []
    runs = [set(map(str, range(first, first + len(values)))) for first in (0, 1)]
    if set(values) not in runs and not all(map(YEAR.fullmatch, values)):
        return f"it holds numbers or dates, such as {values[0]!r}"
    trimmed = (pc.utf8_trim_whitespace(cells.cast(pa.string())) for cells in table.columns)
    if all(place.as_py() >= 0 for place in map(pc.index, trimmed, table.column_names)):
        return "each of them recurs in its column. If a later row repeats the header, remove that"
    return None


def row_length(header: Row, body: Sequence[Row]) -> int:
    """The header's or, if no row has that, the first row's: one of them may end in a separator."""
    lengths = [len(row) for row in body if not is_blank(row)]
    if not lengths or len(header) in lengths or not is_blank(header[lengths[0] :]):
        return len(header)
    return lengths[0]


def table_of_rows(all_rows: Iterable[Row], options: FileOptions, file: str) -> pa.Table:
    rows = iter(all_rows)
    head = head_of(rows, options)
    header, n_above = find_header(head, options, file)
    length, rows = row_length(header, head[n_above:]), chain(head[n_above:], rows)
    ragged, n_rows = None, 0
    chunks: list[list[pa.Array]] = [[] for _ in header]
    while batch := list(islice(rows, BATCH_ROWS)):
        kept: list[Row] = []
        for row in batch:
            has_excess = not is_blank(row[len(header) :])
            if len(row) != length or has_excess:
                if is_blank(row):
                    if len(header) == 1:  # that is how a single column leaves a cell empty
                        kept.append([""])
                    continue
                if options.ragged_rows == "skip":
                    continue
                if not ragged and (has_excess or options.ragged_rows != "fill"):
                    ragged = n_rows + len(kept), _raggedness(row, header, has_excess)
            kept.append([*row[: len(header)], *[""] * (len(header) - len(row))])
        n_rows += len(kept)
        for own, cells in zip(chunks, zip(*kept, strict=True), strict=False):
            own.append(pa.array(cells, pa.string()))
    return table_of(header, [pa.chunked_array(own, pa.string()) for own in chunks], options, file, ragged)


def _raggedness(row: Row, header: Row, has_excess: bool) -> str:
    found = f"has {len(row)} cells where the header has {len(header)}; it begins with {row[0][:40]!r}."
    if has_excess:
        return f"{found} Put quotes around cells that hold the separator, or pass --ragged-rows skip."
    last_named = f" It ends before column {header[len(row)].strip()!r}." if len(row) < len(header) else ""
    return f"{found}{last_named} Pass --ragged-rows fill to take absent cells as missing, or else skip."


def table_of(header: Row, columns: Any, options: FileOptions, file: str, ragged: Ragged = None) -> pa.Table:
    """Without its footer, and without columns that have neither a name nor a value."""
    table = pa.Table.from_arrays(columns, [name.strip() for name in header])
    for _ in range(min(options.skip_footer or 0, len(table))):
        table = _without_blank_end(table)[:-1]
    table = _without_blank_end(table)
    if ragged and ragged[0] < len(table):
        row, problem = ragged
        if len(table) - row <= MAX_FOOTER_ROWS:
            problem += f" If the table ends above it, pass --skip-footer {len(table) - row}."
        raise ValueError(f"Row {row + 1:,} of {file} {problem}")
    for name, column in zip(table.column_names, table.columns, strict=True):
        label = str(column[-1].as_py()).strip() if len(table) and options.skip_footer is None else ""
        if TOTALS_LABEL.fullmatch(label) and not _is_a_category(label.lower(), column[:-1]):
            raise ValueError(
                f"Row {len(table):,}, the last of {file}, looks like a totals row: "
                f"column {name!r} holds {label!r}. {TOTALS_REMEDY}"
            )
    names = table.column_names  # Arrow builds this list anew for each use
    kept = [index for index, name in enumerate(names) if name or _is_filled(table[index]).any()]
    return table.select(kept).rename_columns([names[own] or f"(unnamed column {own + 1})" for own in kept])


def with_unique_names(table: pa.Table, options: FileOptions, file: str) -> pa.Table:
    names, seen = table.column_names, Counter[str]()
    if options.number_duplicates:
        for index, name in enumerate(names):
            seen[name] += 1
            if seen[name] > 1:
                names[index] = f"{name} ({seen[name]})"
    for name, count in Counter(names).items():
        if count > 1:
            first, second, *_ = (index + 1 for index, other in enumerate(names) if other == name)
            raise ValueError(
                f"{file} has more than one column named {name!r}: columns {first} and {second}. "
                f"Rename one, or pass --number-duplicates to call the second {name + ' (2)'!r}. "
                "If the file has no header, pass --header-row 0."
            )
    return table.rename_columns(names)


def _is_a_category(label: str, above: pa.ChunkedArray) -> bool:
    """Subtotals repeat "Total" as well, but never in the first row or twice running."""
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(above))
    if label == "average":
        return bool(pc.any(pc.is_in(cells, pa.array([label, *RATINGS]))).as_py())
    rows = np.flatnonzero(pc.is_in(cells, pa.array([label])))
    return bool((np.diff(rows, prepend=-1) == 1).any())


def _is_filled(column: pa.ChunkedArray) -> Array:
    return pc.not_equal(pc.utf8_trim_whitespace(column.cast(pa.string())), "").fill_null(False).to_numpy()


def _without_blank_end(table: pa.Table) -> pa.Table:
    n_tried = 1
    while len(table) and not any(_is_filled(column[-1:]).any() for column in table.columns):
        tail = table[-n_tried:]
        is_filled = np.any([_is_filled(column) for column in tail.columns], axis=0)
        table, n_tried = table[: len(table) - len(tail) + len(np.trim_zeros(is_filled, "b"))], 8 * n_tried
    return table
