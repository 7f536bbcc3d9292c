"""From a file's bytes to a table. Its content tells its format, so standard input works alike."""

import codecs
import gzip
import math
import re
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from gputree.data.columns import period_starts
from gputree.data.levels import is_period
from gputree.files.delimited import read_delimited
from gputree.files.documents import read_json, read_workbook
from gputree.files.file_table import DOCUMENT, FileTable
from gputree.files.layout import table_of_grid, with_unique_names
from gputree.files.options import FileOptions

STANDARD_INPUT = Path("-")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
ENCODING_NAMES = "UTF-8, Windows-1252 or UTF-16 with a byte-order mark"
WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# How pandas and Dask store a frame's unnamed index. It numbers rows, and is no feature.
PANDAS_INDEX = "__index_level_", "__null_dask_index__"
JSON_START = rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"'
TYPED_READERS = {
    b"PAR1": ("Parquet", lambda source: pyarrow.parquet.ParquetFile(source).read()),
    b"ARRO": ("Arrow", pyarrow.feather.read_table),
    b"\xff\xff\xff\xff": ("Arrow", lambda source: pa.ipc.open_stream(source).read_all()),
}


class NoRows(ValueError):
    pass


def read_file(path: Path, options: FileOptions) -> FileTable:
    file = "standard input" if path == STANDARD_INPUT else str(path)
    content = sys.stdin.buffer.read() if path == STANDARD_INPUT else path.read_bytes()
    return read_content(content, options, file)


def read_content(content: bytes, options: FileOptions, file: str) -> FileTable:
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{file} is not a readable gzip file: {error}") from error
    if (content[:4] in TYPED_READERS and not content.startswith(b"ARRO")) or content.startswith(b"ARROW1\0"):
        found = FileTable(file, _read_typed(content, options, file))
    else:
        form, encoding = DOCUMENT, "utf_8"
        if content.startswith(WORKBOOK_MAGIC):
            grid = read_workbook(content, options, file)
        else:
            content, encoding = _as_utf8(content, options.encoding, file)
            if re.match(JSON_START, content):
                grid = read_json(content, options, file)
            else:
                grid, form = read_delimited(content, options, file)
        table, fractions = table_of_grid(grid, options, file), pa.array(list(grid.fractions), pa.string())
        found = FileTable(file, table, form, encoding, options.skip_footer is None, fractions)
    if not len(found.table):
        raise NoRows(f"{file} has no rows.")
    return replace(found, table=with_unique_names(found.table, options, file))


def as_stored(table: pa.Table) -> pa.Table:
    """Without pandas' index, and without its periods and Polars' views, for which Arrow has few functions."""
    table = table.drop_columns([name for name in table.column_names if name.startswith(PANDAS_INDEX)])
    for index, column in enumerate(table.columns):
        if pa.types.is_string_view(getattr(column.type, "value_type", column.type)):
            table = table.set_column(index, table.column_names[index], _without_views(column))
        elif is_period(column.type):
            table = table.set_column(index, table.column_names[index], period_starts(column))
    return table


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(type_ := column.type):
        return column.cast(pa.dictionary(type_.index_type, pa.large_string(), type_.ordered))
    return column.cast(pa.large_string()) if pa.types.is_string_view(type_) else column


def _read_typed(content: bytes, options: FileOptions, file: str) -> pa.Table:
    format_name, read = TYPED_READERS[content[:4]]
    try:
        table = read(pa.BufferReader(content))
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{file} is not a readable {format_name} file: {error}") from error
    return as_stored(table)[: max(len(table) - (options.skip_footer or 0), 0)]


def _as_utf8(content: bytes, encoding: str | None, file: str) -> tuple[bytes, str]:
    from charset_normalizer import from_bytes

    # Of the encodings that can decode it the first wins, however odd the text: a table is no prose.
    encodings = [encoding] if encoding else ENCODINGS
    fitting = from_bytes(content, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
    found = min(fitting, key=lambda match: encoding or ENCODINGS.index(match.encoding), default=None)
    utf8 = content if found is None or found.encoding == "utf_8" else str(found).encode()
    if found is None or b"\0" in utf8[:1000]:
        raise ValueError(
            f"{file} is not Parquet, Arrow, a workbook, or text in {encoding or ENCODING_NAMES}. "
            "If it is text, name its encoding with --encoding."
        )
    return utf8.removeprefix(codecs.BOM_UTF8), found.encoding
