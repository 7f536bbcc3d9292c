"""Files as parts of one table, each of which can be read by itself, as often as needed."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gputree.files.delimited import find_separator, read_head
from gputree.files.file_table import TYPED, FileTable
from gputree.files.folders import folder_columns
from gputree.files.formats import (
    JSON_START,
    STANDARD_INPUT,
    NoRows,
    as_stored,
    read_content,
    read_file,
)
from gputree.files.layout import head_of, with_unique_names
from gputree.files.options import FileOptions
from gputree.files.row_bounds import mapped, row_bounds

PART_CELLS, PART_BYTES = 1 << 23, 64 << 20
MAX_ROWLESS_BYTES = 1 << 16


class Part(NamedTuple):
    path: Path
    modified: int | None  # None for a stream
    read: Callable[[FileOptions, Sequence[str] | None], FileTable]  # takes the columns that are needed
    # If a Parquet file tells them without reading: the columns, with no rows, and the number of rows.
    outline: FileTable | None = None
    n_rows: int = 0
    constants: Mapping[str, pa.Scalar] = {}  # from its folders' names

    def load(self, options: FileOptions, names: Sequence[str] | None = None) -> FileTable:
        if self.modified is not None and self.path.stat().st_mtime_ns != self.modified:
            raise ValueError(f"{self.path} has changed since it was scanned. Scan it again.")
        return _with_constants(self.read(options, names), self.constants)


def parts_of(paths: list[Path], options: FileOptions) -> list[Part]:
    """Among several files, one without rows is passed over."""
    parts, more_columns = list[Part](), folder_columns(paths)
    for index, path in enumerate(paths):
        if len(paths) > 1 and not path.stat().st_size:
            continue
        with suppress(NoRows):
            own = list(_parts_of(path, options))
            if len(paths) > 1 and own and path.stat().st_size < MAX_ROWLESS_BYTES:
                own[0].load(options)
            constants = {name: values[index] for name, values in more_columns.items()}
            for part in own:
                outline = part.outline and _with_constants(part.outline, constants)
                parts.append(part._replace(outline=outline, constants=constants))
    if not parts:
        raise ValueError(f"{paths[0]} has no rows.")
    return parts


def _with_constants(file: FileTable, constants: Mapping[str, pa.Scalar]) -> FileTable:
    """A column that the file has itself is left as it is."""
    table = file.table
    for name in (name for name in constants if name not in file.names):
        cell = constants[name] if file.form == TYPED else constants[name].cast(pa.string())
        table = table.append_column(name, pa.repeat(cell, len(table)))
    return replace(file, table=table)


def _parts_of(path: Path, options: FileOptions) -> Iterator[Part]:
    whole = Part(path, None, lambda options, names: read_file(path, options))
    if path == STANDARD_INPUT or not path.is_file():
        return iter([whole])
    whole = whole._replace(modified=(status := path.stat()).st_mtime_ns)
    with path.open("rb") as stream:
        start = stream.read(1 << 20)
    if start.startswith(b"PAR1") and not options.skip_footer:
        return _parquet_parts(whole, options)
    if status.st_size > PART_BYTES and b"\0" not in start and not re.match(JSON_START, start):
        return _text_parts(path, status.st_mtime_ns, start, options)
    return iter([whole])  # small, or compressed or of another format that cannot be entered in the middle


def _parquet_parts(whole: Part, options: FileOptions) -> Iterator[Part]:
    path = whole.path

    def opened(groups: list[int], options: FileOptions, names: Sequence[str] | None) -> FileTable:
        # The others are its folders', and some column must tell the number of rows.
        columns = names and ([name for name in outline.names if name in names] or outline.names[:1])
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                table = file.read_row_groups(groups, columns) if groups else file.schema_arrow.empty_table()
            table.validate(full=True)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
        return FileTable(str(path), as_stored(table))

    outline, metadata = opened([], options, None), pyarrow.parquet.read_metadata(path)
    if with_unique_names(outline.table, options, str(path)).column_names != outline.names:
        yield whole
        return
    counts = np.array([metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)], int)
    part_of_group = (np.cumsum(counts) - counts) * metadata.num_columns // PART_CELLS
    for part in np.unique(part_of_group[counts > 0]):
        groups = np.flatnonzero(part_of_group == part)
        yield whole._replace(
            read=partial(opened, groups.tolist()), outline=outline, n_rows=int(counts[groups].sum())
        )


def _text_parts(path: Path, modified: int, start: bytes, options: FileOptions) -> Iterator[Part]:
    """Each part is read as a file of its own, under the real one's first lines."""
    lines = [line.decode("latin-1") for line in head_of(start.splitlines(keepends=True), options)]
    separator = find_separator(lines, options)
    _, position, n_lines = read_head(lines, separator, options, str(path))
    head = "".join(lines[:n_lines]).encode("latin-1")
    bounds = row_bounds(path, len(head), separator, PART_BYTES)

    def read(begin: int, end: int, options: FileOptions, names: Sequence[str] | None) -> FileTable:
        options = replace(options, separator=separator, header_row=position + 1)
        if end != bounds[-1]:  # only the last can end in totals
            options = replace(options, skip_footer=0)
        content = b"".join([head, memoryview(mapped(path))[begin:end]])
        return read_content(content, options, f"{path} (from byte {begin:,})")

    for begin, end in pairwise(bounds):
        yield Part(path, modified, partial(read, begin, end))
