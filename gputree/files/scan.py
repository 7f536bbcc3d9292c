"""Files as parts of one table, each of which can be read by itself, as often as needed."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gputree.data.schema import Kind
from gputree.files.delimited import find_separator, read_head
from gputree.files.file_table import FileTable
from gputree.files.folders import find_files, folder_columns
from gputree.files.layout import head_of, with_unique_names
from gputree.files.options import FileOptions
from gputree.files.reading import (
    JSON_START,
    STANDARD_INPUT,
    NoRows,
    read_content,
    read_file,
    without_pandas_index,
)
from gputree.files.row_bounds import mapped, row_bounds

PART_CELLS, PART_BYTES = 1 << 23, 64 << 20
MAX_ROWLESS_BYTES = 1 << 16


class Part(NamedTuple):
    path: Path
    modified: int | None  # None for a stream
    read: Callable[[Sequence[str] | None], FileTable]  # takes the names of the columns that are needed
    # If a Parquet file tells them without reading: the columns, with no rows, and the number of rows.
    outline: FileTable | None = None
    n_rows: int | None = None

    def load(self, names: Sequence[str] | None) -> FileTable:
        if self.modified is not None and self.path.stat().st_mtime_ns != self.modified:
            raise ValueError(f"{self.path} has changed since it was scanned. Scan it again.")
        return self.read(names)


@dataclass(frozen=True, repr=False)
class Scan:
    parts: list[Part]
    target: str | None
    drop: tuple[str, ...]
    na_values: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<scan of {files_in_words(self.parts)}>"


def scan(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    drop: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    na_value: Sequence[str] = (),
    skip_footer: int | None = None,
) -> Scan:
    """A table that `fit` and `predict` read in parts, so that it is never in memory whole.

    `path` is a Parquet or CSV file, a folder or a glob; files are taken in the order of their names. The
    other arguments are the command line's flags of the same names, with `decimal` as "." or ",".
    """
    if (
        decimal not in (None, ".", ",")
        or date_order not in (None, "dmy", "mdy", "ymd")
        or (skip_footer or 0) < 0
    ):
        raise ValueError(
            "decimal must be '.' or ',', date_order 'dmy', 'mdy' or 'ymd', and skip_footer at least 0."
        )
    drop, na_value = ((names,) if isinstance(names, str) else tuple(names) for names in (drop, na_value))
    options = FileOptions(decimal=decimal, date_order=date_order, na_value=na_value, skip_footer=skip_footer)
    return Scan(parts_of(find_files(Path(path).absolute()), options), target, drop, na_value)


def parts_of(paths: list[Path], options: FileOptions) -> list[Part]:
    """Among several files, one without rows is passed over."""
    parts, more_columns = list[Part](), folder_columns(paths)
    # One file shows only its own folder, and month=10 alone is no code.
    folders = FileTable(
        "",
        pa.table({name: own.cast(pa.string()) for name, own in more_columns.items()}),
        options,
        True,
        None,
        "utf_8",
    )
    categories = frozenset(name for name in folders.names if folders.kind_of(name) == Kind.CATEGORY)
    for index, path in enumerate(paths):
        if len(paths) > 1 and not path.stat().st_size:
            continue
        with suppress(NoRows):
            own = list(_parts_of(path, options))
            if len(paths) > 1 and own and path.stat().st_size < MAX_ROWLESS_BYTES:
                own[0].load(None)
            constants = {name: values[index : index + 1] for name, values in more_columns.items()}
            parts += [_with_constants(part, constants, categories) for part in own] if constants else own
    if not parts:
        raise ValueError(f"{paths[0]} has no rows.")
    return parts


def _with_constants(part: Part, constants: dict[str, pa.Array], categories: frozenset[str]) -> Part:
    """A column that the file has itself is left as it is."""

    def widened(file: FileTable) -> FileTable:
        table = file.table
        for name, value in constants.items():
            if name not in (part.outline or file).names:
                cell = value.cast(pa.string()) if file.is_text else value
                table = table.append_column(name, pa.repeat(cell[0], len(file.table)))
        return replace(file, table=table, categories=categories.difference(file.names))

    if part.outline is None:
        return part._replace(read=lambda names: widened(part.read(None)))
    outline, stored = widened(part.outline), part.outline.names

    def read(names: Sequence[str] | None) -> FileTable:
        return widened(
            part.read(names and ([name for name in outline.find(names) if name in stored] or stored[:1]))
        )

    return part._replace(read=read, outline=outline)


def files_in_words(parts: Sequence[Part]) -> str:
    n_more = len({part.path for part in parts}) - 1
    first = "standard input" if parts[0].path == STANDARD_INPUT else parts[0].path
    return f"{first}{f' and {n_more:,} more' * (n_more > 0)}"


def _parts_of(path: Path, options: FileOptions) -> Iterator[Part]:
    whole = Part(path, None, lambda names: read_file(path, options))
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

    def opened(groups: list[int], names: Sequence[str] | None) -> FileTable:
        columns = None if names is None else outline.find(names)
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                table = file.read_row_groups(groups, columns)
            table.validate(full=True)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
        return FileTable(str(path), without_pandas_index(table), options, False, None, "utf_8")

    outline, metadata = opened([], None), pyarrow.parquet.read_metadata(path)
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
    options, bounds = (
        replace(options, separator=separator, header_row=position + 1),
        row_bounds(path, len(head), separator, PART_BYTES),
    )

    def read(begin: int, end: int, names: Sequence[str] | None) -> FileTable:
        content = b"".join([head, memoryview(mapped(path))[begin:end]])
        # Only the last can end in totals.
        own = options if end == bounds[-1] else replace(options, skip_footer=0)
        return replace(read_content(content, own, f"{path} (from byte {begin:,})"), part_of=str(path))

    for begin, end in pairwise(bounds):
        yield Part(path, modified, partial(read, begin, end))
