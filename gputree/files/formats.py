"""From a file's bytes to its cells. Its content tells its format, so standard input works alike.

Workbooks and JSON become cells of text, as CSV does, since any of their cells may be of any type.
"""

import codecs
import datetime
import gzip
import io
import json
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet

from gputree.data.columns import period_starts
from gputree.data.levels import is_period
from gputree.data.names import listing
from gputree.files.delimited import read_delimited
from gputree.files.layout import header_doubt, table_of, table_of_rows, with_unique_names
from gputree.files.options import FileOptions

STANDARD_INPUT = Path("-")
# The forms of files that have no separator.
TYPED, DOCUMENT = "typed", "document"
WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# How pandas and Dask store a frame's unnamed index. It numbers rows, and is no feature.
PANDAS_INDEX = "__index_level_", "__null_dask_index__"
JSON_START = rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"'
TYPED_READERS = {
    b"PAR1": ("Parquet", lambda source: pyarrow.parquet.ParquetFile(source).read()),
    b"ARROW1\0": ("Arrow", pyarrow.feather.read_table),
    b"\xff\xff\xff\xff": ("Arrow", lambda source: pa.ipc.open_stream(source).read_all()),
}
# By how they begin.
UNREAD_FORMATS = {
    "an ARFF file": rb"(?i)(\xef\xbb\xbf)?(\s|%.*+)*+@relation\s",
    "a LibSVM file": rb"(\s|#.*+)*+[-+\d.,]+([ \t]+(qid|\d+):[-+\d.eE]+)+[ \t]*(#|\r?\n|\Z)",
    "compressed with bzip2, xz or Zstandard": rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd",
}


class NoRows(ValueError):
    pass


class FileTable(NamedTuple):
    """A file's columns as they are stored."""

    name: str
    table: pa.Table  # all text, but for `number_names`, unless the form is TYPED
    form: str = TYPED  # or a text file's separator
    encoding: str = "utf-8"
    may_end_in_totals: bool = False
    header_doubt: str | None = None  # why the names may be a row of data
    fractions: Sequence[str] = ()  # cells like 1.125 that a workbook or JSON stored as numbers

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def find(self, wanted: Sequence[str]) -> list[str]:
        """The file's names for some columns. Case and outer spaces count only to tell columns apart."""
        counts, exact = Counter(map(folded, self.names)), set(self.names)
        loose = {folded(own): own for own in exact if counts[folded(own)] == 1}
        if absent := [name for name in wanted if name not in exact and folded(name) not in loose]:
            hint = " If those are not its names, see --header-row and --separator." * (len(self.form) == 1)
            problem = f"{self.name} has no column {listing(absent)}."
            raise ValueError(f"{problem} It has {listing(self.names)}.{hint}")
        found = [name if name in exact else loose[folded(name)] for name in wanted]
        if len(set(found)) < len(set(wanted)):
            raise ValueError(
                f"{self.name} has one column for several of {listing(wanted)}, which differ only in case."
            )
        return found

    def check_header(self) -> None:
        """For when no known names vouch for it."""
        if self.header_doubt:
            raise ValueError(
                f"The first row of {self.name} must hold the columns' names, but {self.header_doubt}. "
                "Pass --header-row 0 to number the columns, or --header-row 1 if those are the names."
            )

    def number_cells(self, name: str) -> pa.ChunkedArray:
        """A fourth decimal shows that a stored number's mark does not group thousands."""
        cells = self.table[name]
        if not self.fractions:
            return cells
        is_stored = pc.is_in(cells, pa.array(self.fractions))
        return pc.if_else(is_stored, pc.binary_join_element_wise(cells, "0", ""), cells)


def folded(name: str) -> str:
    return name.strip().casefold()


def read_file(path: Path, options: FileOptions) -> FileTable:
    if path == STANDARD_INPUT:
        return read_content(sys.stdin.buffer.read(), options, "standard input")
    return read_content(path.read_bytes(), options, str(path))


def read_content(content: bytes, options: FileOptions, file: str) -> FileTable:
    if content.startswith(b"\x1f\x8b"):
        with readable(file, "gzip"):
            content = gzip.decompress(content)
    if typed := next((own for magic, own in TYPED_READERS.items() if content.startswith(magic)), None):
        with readable(file, typed[0]):
            table = as_stored(typed[1](pa.BufferReader(content)))
        found = FileTable(file, table[: max(len(table) - (options.skip_footer or 0), 0)])
    else:
        found = _read_cells(content, options, file)
    if not len(found.table):
        raise NoRows(f"{file} has no rows.")
    return found._replace(table=with_unique_names(found.table, options, file))


@contextmanager
def readable(file: str, format_name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{file} is not a readable {format_name} file: {error}") from error


def as_stored(table: pa.Table) -> pa.Table:
    """Without pandas' index, and without its periods and Polars' views, for which Arrow has few functions."""
    table.validate(full=True)
    table = table.drop_columns([name for name in table.column_names if name.startswith(PANDAS_INDEX)])
    for index, (name, type_) in enumerate(zip(table.column_names, table.schema.types, strict=True)):
        if pa.types.is_string_view(type_):
            table = table.set_column(index, name, table[index].cast(pa.large_string()))
        elif pa.types.is_dictionary(type_) and pa.types.is_string_view(type_.value_type):
            without_views = pa.dictionary(type_.index_type, pa.large_string(), type_.ordered)
            table = table.set_column(index, name, table[index].cast(without_views))
        elif is_period(type_):
            table = table.set_column(index, name, period_starts(table[index]))
    return table


def _read_cells(content: bytes, options: FileOptions, file: str) -> FileTable:
    form, encoding, is_json, fractions = DOCUMENT, "utf-8", False, set[str]()
    if content.startswith(WORKBOOK_MAGIC):
        rows = _workbook_rows(content, options, file)
        texts = ([_as_text(cell, options, fractions) for cell in row] for row in rows)
        table = table_of_rows(texts, options, file)
    else:
        utf8, encoding = _as_utf8(content, options.encoding, file)
        if is_json := bool(re.match(JSON_START, utf8)):
            table = _read_json(utf8, options, file, fractions)
        else:
            table, form = read_delimited(utf8, options, file)
    doubt = None if is_json or options.header_row is not None else header_doubt(table)
    return FileTable(file, table, form, encoding, options.skip_footer is None, doubt, tuple(fractions))


def _as_utf8(content: bytes, given: str | None, file: str) -> tuple[bytes, str]:
    """The text, and the encoding that it had."""
    if what := next((what for what, start in UNREAD_FORMATS.items() if re.match(start, content)), None):
        raise ValueError(f"{file} is {what}, which gputree does not read. Convert it to CSV or Parquet.")
    usual = ["utf-16"] if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else ["utf-8"]
    usual += ["cp1252"] * (not content.startswith(codecs.BOM_UTF8))
    for encoding in [given] if given else usual:
        with suppress(UnicodeError):
            is_ready = encoding == "utf-8" and content.isascii()
            utf8 = content if is_ready else content.decode(encoding).encode()
            if (place := utf8.find(b"\0")) >= 0:
                line = utf8.count(b"\n", 0, place) + 1
                raise ValueError(
                    f"Line {line:,} of {file} holds a NUL byte, so the file is damaged or is no text. "
                    "If it is UTF-16 without a byte-order mark, pass --encoding utf-16-le or utf-16-be."
                )
            return utf8.removeprefix(codecs.BOM_UTF8), encoding
    raise ValueError(
        f"{file} is not Parquet, Arrow, a workbook, or text in {given or ' or '.join(usual)}. "
        "If it is text, name its encoding with --encoding."
    )


def _workbook_rows(content: bytes, options: FileOptions, file: str) -> list[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [own for own in workbook.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet]
        names = [own.name for own in sheets if own.visible == SheetVisibleEnum.Visible]
        if options.sheet:
            names = [own.name for own in sheets if own.name.casefold() == options.sheet.casefold()]
        loaded = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        filled = [sheet for sheet in loaded if sheet.height]
    except CalamineError as error:
        remedy = "Unpack it if it is a zip file."
        raise ValueError(f"{file} is not a readable workbook ({error}). {remedy}") from error
    if options.sheet and not names:
        raise ValueError(f"{file} has no sheet {options.sheet!r}. It has {listing(workbook.sheet_names)}.")
    if len(filled) > 1:
        names = [sheet.name for sheet in filled]
        raise ValueError(f"{file} has the sheets {listing(names)}. Choose one with --sheet.")
    return filled[0].to_python(skip_empty_area=not options.header_row) if filled else []


def _read_json(utf8: bytes, options: FileOptions, file: str, fractions: set[str]) -> pa.Table:
    """An object on each line, or one list of objects."""
    is_list = (whole := utf8.strip()).startswith(b"[")
    columns: dict[str, list[str | None]] = {}
    n_rows = 0
    for number, line in enumerate([utf8] if is_list else utf8.splitlines(), 1):
        try:
            records = json.loads(line) if is_list else [json.loads(line)] if line.strip() else []
            for record in records:
                if not is_list and line.strip() == whole and _holds_columns(record):
                    raise ValueError("it holds whole columns. Save it with orient='records'.")
                for name, value in _flattened(record):
                    cells = columns.setdefault(name, [])
                    cells += [*[None] * (n_rows - len(cells)), _as_text(value, options, fractions)]
                n_rows += 1
        except (ValueError, AttributeError, RecursionError) as error:
            raise ValueError(f"Line {number:,} of {file} is no JSON object for a row: {error}") from error
    filled = (cells + [None] * (n_rows - len(cells)) for cells in columns.values())
    return table_of(list(columns), [pa.array(cells, pa.string()) for cells in filled], options, file)


def _holds_columns(record: dict[str, Any]) -> bool:
    return all(isinstance(value, dict | list) for value in record.values())


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        is_nested = isinstance(value, dict)
        yield from _flattened(value, f"{prefix}{name}.") if is_nested else [(prefix + name, value)]


def _as_text(cell: Any, options: FileOptions, fractions: set[str]) -> str:
    """Adds to `fractions` the numbers whose text looks as if it might have thousands."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0").replace(".", options.decimal or options.document_mark or ".")
        if re.search(r"[.,]\d{3}$", text):
            fractions.add(text)
        return text
    if isinstance(cell, datetime.timedelta):
        return _as_text(cell.total_seconds(), options, fractions)
    return "" if cell is None else json.dumps(cell) if isinstance(cell, list) else str(cell)
