"""CSV and its kin, as cells of text.

PyArrow splits a regular file on all cores. Any other goes through the `csv` module, which can say what is
wrong with which row.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, tee
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from gputree.files.cells import matches, may_hold
from gputree.files.layout import Row, find_header, head_of, is_blank, row_length, table_of, table_of_rows
from gputree.files.options import FileOptions

# Of equally good ones the first wins: commas also occur in numbers and names.
SEPARATORS = "\t;,|"
# Text is split a block at a time. Numbers are converted a sixth sooner while their block is in cache.
BLOCK_BYTES, CACHED_BYTES_PER_COLUMN = 4 << 20, 32 << 10


def read_delimited(utf8: bytes, options: FileOptions, file: str) -> tuple[pa.Table, str]:
    """The cells, and their separator."""
    lines = head_of(_lines(utf8), options)
    try:
        separator = find_separator(lines, options)
        # Python's csv module may end lines so on Windows. In a single column the gaps would be rows.
        has_gaps = "".join(lines[:2]).endswith("\r\r\n") and (options.header_row or 1) == 1
        if has_gaps and separator not in "".join(lines):
            return read_delimited(utf8.replace(b"\r\r\n", b"\n"), options, file)
        if (table := _read_regular(utf8, lines, separator, options, file)) is not None:
            return table, separator
        return table_of_rows(_checked_rows(utf8, separator, file), options, file), separator
    except csv.Error as error:
        raise ValueError(f"{file} is not readable. Is a quotation mark never closed? ({error})") from error


def find_separator(lines: list[str], options: FileOptions) -> str:
    lines = lines[(options.header_row or 1) - 1 :]  # a long title would outvote the table
    best = options.separator or max(SEPARATORS, key=lambda candidate: _regularity(lines, candidate))
    return best if options.separator or _regularity(lines, best)[0] else ","  # or it is a single column


def read_head(
    lines: list[str], separator: str, options: FileOptions, file: str
) -> tuple[Row, list[Row], int, int]:
    """The header, some rows below it, and the numbers of rows and of lines up to its end."""
    reader = _reader(lines, separator)
    counted = [(row, reader.line_num) for row in reader]
    header, n_above = find_header(head := [row for row, _ in counted], options, file)
    return header, head[n_above:], n_above, n_above and counted[n_above - 1][1]


def _lines(utf8: bytes) -> Iterable[str]:
    return io.TextIOWrapper(io.BytesIO(utf8), "utf-8", newline="")


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _regularity(lines: list[str], separator: str) -> tuple[int, int]:
    """How many rows have the commonest length, and that length. Zeros if most have one cell."""
    rows = [row for row in _reader(lines, separator) if not is_blank(row)]
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    if 2 * lengths.total() < len(rows) and len(rows) > 10:
        return 0, 0
    return max(((count, length) for length, count in lengths.items()), default=(0, 0))


def _read_regular(
    utf8: bytes, lines: list[str], separator: str, options: FileOptions, file: str
) -> pa.Table | None:
    header, body, _, n_lines = read_head(lines, separator, options, file)
    start = len("".join(lines[:n_lines]).encode())
    names = [str(index) for index in range(row_length(header, body))]
    # Converted as they are split, the numbers of a gigabyte are ready a second sooner.
    named = zip(names, header, zip(*filter(None, body), strict=False), strict=False)
    floats = [own for own, name, cells in named if name in options.number_names and _show_a_point(cells)]
    quote = utf8.find(b'"', start) >= 0 and '"'  # Arrow is quicker if it need not look for one
    parsing = ParseOptions(delimiter=separator, quote_char=quote, ignore_empty_lines=len(header) > 1)
    parsing.newlines_in_values = bool(quote)
    cached_bytes = min(max(len(names), 16) * CACHED_BYTES_PER_COLUMN, BLOCK_BYTES)
    for types in [dict.fromkeys(floats, pa.float64()), {}] if floats else [{}]:
        block_bytes = cached_bytes if types else BLOCK_BYTES
        reading = ReadOptions(use_threads=options.has_threads, block_size=block_bytes, column_names=names)
        converting = ConvertOptions(check_utf8=False, null_values=[""], strings_can_be_null=True)
        converting.column_types = dict.fromkeys(names, pa.string()) | types
        with suppress(pa.ArrowInvalid):
            table = read_csv(pa.BufferReader(pa.py_buffer(utf8)[start:]), reading, parsing, converting)
            table = table.combine_chunks() if types else table  # so that NumPy needs no copy
            has_excess = any(column.null_count < len(column) for column in table.columns[len(header) :])
            columns = _with_plain_line_ends(table.columns, separator) if quote else table.columns
            if has_excess or columns is None:
                return None
            return table_of(header[: len(names)], columns[: len(header)], options, file)
    return None


def _show_a_point(cells: Row) -> bool:
    """Whether they are numbers as programs write them, and one has a point that cannot group thousands."""
    text = " ".join(cells)
    return not re.search("[^-+.e0-9 ]", text) and bool(re.search(r"\.(\d\d?|\d{4,})\b", text))


def _with_plain_line_ends(columns: list[pa.ChunkedArray], separator: str) -> list[pa.ChunkedArray] | None:
    """None if a space precedes an opening quote, or if cells over several lines may have swallowed a row."""
    most_separators = 0
    for index, column in enumerate(columns):
        if column.type != pa.string() or not may_hold(column, b'"\r\n'):
            continue
        if len(odd := column.filter(matches(column, '^ +"|[\r\n]'))):
            most_separators += pc.max(pc.count_substring(odd, separator)).as_py()
            # The `csv` module refuses such a cell, and the cutting of a file into parts relies on that.
            is_long = pc.max(pc.binary_length(odd)).as_py() > csv.field_size_limit()
            if is_long or most_separators >= len(columns) - 1 or pc.any(matches(odd, '^ +"')).as_py():
                return None
            columns[index] = pc.replace_substring(pc.replace_substring(column, "\r\n", "\n"), "\r", "\n")
    return columns


def _checked_rows(utf8: bytes, separator: str, file: str) -> Iterator[list[str]]:
    lines, again = tee(_lines(utf8))
    reader, line = _reader(lines, separator), 0
    for row in reader:
        own_lines = list(islice(again, reader.line_num - line))
        if len(own_lines) > 1:
            row = [re.sub("\r\n?", "\n", cell) for cell in row]
            if _swallows_rows(row, own_lines, separator):
                raise ValueError(f"A quotation mark in line {line + 1:,} of {file} is not closed.")
        line = reader.line_num
        yield row


def _swallows_rows(row: Row, lines: list[str], separator: str) -> bool:
    """Whether cells over several lines hold several rows, or one and no proper closing quote."""
    swallowed = [text for cell in row for text in cell.split("\n")[1:]]
    length = max(len(row), 2)
    if 2 * sum(text.count(separator) >= length - 1 for text in swallowed) >= max(len(swallowed), 3):
        return True
    if is_blank(swallowed) or sum(cell.count(separator) for cell in row if "\n" in cell) < len(row) - 1:
        return False
    try:
        list(_reader((re.sub('" +', '"', line) for line in lines), separator, strict=True))
    except csv.Error:
        return True
    return False
