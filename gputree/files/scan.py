"""Files as parts of one table, each of which can be read by itself, as often as needed."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gputree.files.delimited import find_separator, read_head
from gputree.files.file_table import FileTable
from gputree.files.layout import HEAD_ROWS
from gputree.files.options import FileOptions
from gputree.files.reading import JSON_START, PANDAS_INDEX, read_content, read_file

PART_CELLS, PART_BYTES = 1 << 23, 64 << 20
# The first line end that follows a cell with something in it.
FILLED_LINE_END = re.compile(rb"[^\s,;|][ \t,;|]*\r?\n")


class Part(NamedTuple):
    path: Path
    modified: int
    read: Callable[[Sequence[str] | None], FileTable]  # takes the names of the columns that are needed
    # If a Parquet file tells them without reading: the columns, with no rows, and the number of rows.
    outline: FileTable | None = None
    n_rows: int | None = None

    def load(self, names: Sequence[str] | None) -> FileTable:
        if self.path.stat().st_mtime_ns != self.modified:
            raise ValueError(f"{self.path} has changed since it was scanned. Scan it again.")
        return self.read(names)


@dataclass(frozen=True, repr=False)
class Scan:
    paths: tuple[Path, ...]
    target: str | None
    drop: tuple[str, ...]
    options: FileOptions

    def __repr__(self) -> str:
        return (
            f"<scan of {self.paths[0]}{f' and {len(self.paths) - 1:,} more files' * (len(self.paths) > 1)}>"
        )

    @cached_property
    def parts(self) -> list[Part]:
        parts = [part for path in self.paths for part in _parts_of(path, self.options)]
        if not parts:
            raise ValueError(f"{self.paths[0]} has no rows.")
        return parts


def scan(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    drop: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    na_value: Sequence[str] = (),
) -> Scan:
    """A table that `fit` and `predict` read in parts, so that it is never in memory whole.

    `path` is a Parquet or CSV file, a folder or a glob; files are taken in the order of their names. The
    other arguments are the command line's flags of the same names, with `decimal` as "." or ",".
    """
    if decimal not in (None, ".", ",") or date_order not in (None, "dmy", "mdy", "ymd"):
        raise ValueError("decimal must be '.' or ',', and date_order 'dmy', 'mdy' or 'ymd'.")
    given = Path(path)
    if given.is_dir():  # Spark and others leave marker files such as _SUCCESS
        found = [
            own for own in given.rglob("*") if not re.search(r"(^|/)[._]", own.relative_to(given).as_posix())
        ]
    else:
        found = [given] if given.exists() else list(map(Path, glob.glob(os.fspath(path), recursive=True)))
    if not (paths := sorted(own.absolute() for own in found if own.is_file())):
        raise FileNotFoundError(f"No file matches {os.fspath(path)!r}.")
    drop, na_value = ((names,) if isinstance(names, str) else tuple(names) for names in (drop, na_value))
    return Scan(
        tuple(paths), target, drop, FileOptions(decimal=decimal, date_order=date_order, na_value=na_value)
    )


def _parts_of(path: Path, options: FileOptions) -> Iterator[Part]:
    status = path.stat()
    with path.open("rb") as stream:
        start = stream.read(1 << 20)
    if start.startswith(b"PAR1"):
        yield from _parquet_parts(path, status.st_mtime_ns, options)
    elif status.st_size > PART_BYTES and b"\0" not in start and not re.match(JSON_START, start):
        yield from _text_parts(path, status.st_mtime_ns, start, options)
    else:  # small, or compressed or of another format that cannot be entered in the middle
        yield Part(path, status.st_mtime_ns, lambda names: read_file(path, options))


def _parquet_parts(path: Path, modified: int, options: FileOptions) -> Iterator[Part]:
    def opened(groups: list[int], names: Sequence[str] | None) -> FileTable:
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                kept = [name for name in file.schema_arrow.names if not name.startswith(PANDAS_INDEX)]
                table = file.read_row_groups(groups, kept if names is None else outline.find(names))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
        return FileTable(str(path), table, options, False, None, "utf_8")

    outline, metadata = opened([], None), pyarrow.parquet.read_metadata(path)
    counts = np.array([metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)], int)
    part_of_group = (np.cumsum(counts) - counts) * metadata.num_columns // PART_CELLS
    for part in np.unique(part_of_group[counts > 0]):
        groups = np.flatnonzero(part_of_group == part)
        yield Part(path, modified, partial(opened, groups.tolist()), outline, int(counts[groups].sum()))


def _text_parts(path: Path, modified: int, start: bytes, options: FileOptions) -> Iterator[Part]:
    """Each part is read as a file of its own, under the real one's first lines."""
    lines = [line.decode("latin-1") for line in start.splitlines(keepends=True)[:HEAD_ROWS]]
    separator = find_separator(lines, options)
    _, position, n_lines = read_head(lines, separator, options, str(path))
    head = "".join(lines[:n_lines]).encode("latin-1")
    options, bounds = (
        replace(options, separator=separator, header_row=position + 1),
        _row_bounds(path, len(head)),
    )

    def read(begin: int, end: int, names: Sequence[str] | None) -> FileTable:
        with path.open("rb") as stream:
            stream.seek(begin)
            content = head + stream.read(end - begin)
        own = (
            options if end == bounds[-1] else replace(options, skip_footer=0)
        )  # only the last can end in totals
        return read_content(content, own, f"{path} (from byte {begin:,})")

    for begin, end in pairwise(bounds):
        yield Part(path, modified, partial(read, begin, end))


def _row_bounds(path: Path, first: int) -> list[int]:
    """Places between rows, about PART_BYTES apart: outside quotation marks, and not in the last stretch."""
    bounds, offset, n_quotes = [first], first, 0
    with path.open("rb") as stream:
        stream.seek(first)
        while block := stream.read(PART_BYTES):
            counted = 0
            for line_end in (
                FILLED_LINE_END.finditer(block) if offset > first and len(block) == PART_BYTES else ()
            ):
                n_quotes, counted = n_quotes + block.count(b'"', counted, line_end.end()), line_end.end()
                if n_quotes % 2 == 0:
                    bounds.append(offset + counted)
                    break
            n_quotes, offset = n_quotes + block.count(b'"', counted), offset + len(block)
    return [*bounds, offset]
