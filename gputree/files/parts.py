"""A scan: the files of a folder or glob as parts of one table, each of which can be read by itself."""

import csv
import errno
import glob
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gputree.core.docstrings import documented_by
from gputree.files import formats
from gputree.files.delimited import find_separator, read_head
from gputree.files.formats import STANDARD_INPUT, TYPED, FileTable
from gputree.files.layout import head_of, with_unique_names
from gputree.files.options import FileOptions, Roles

PART_CELLS, PART_BYTES = 1 << 23, 24 << 20
MAX_ROWLESS_BYTES = 1 << 16
# A part ends at the first row's end in the last eighth of a block, so that the last part is never short.
LINE_SEARCH_SHARE = 8
# A line end that follows a cell with something in it.
FILLED_LINE_END = re.compile(rb"[^\s,;|][ \t,;|]*\r?\n")


class Part(NamedTuple):
    path: Path
    modified: int | None  # None for a stream
    read: Callable[[FileOptions, Sequence[str] | None], FileTable]  # takes the columns that are needed
    constants: Mapping[str, pa.Scalar]  # from its folders' names
    outline: FileTable | None = None  # a Parquet file's columns, without their rows
    is_slice: bool = False  # of a large text file, so that its size is bounded

    def load(self, options: FileOptions, names: Sequence[str] | None = None) -> FileTable:
        if self.modified is not None and self.path.stat().st_mtime_ns != self.modified:
            raise ValueError(f"{self.path} has changed since it was scanned. Scan it again.")
        return _with_constants(self.read(options, names), self.constants)


def find_files(path: Path) -> list[Path]:
    """A file or stream, or those of a folder or glob, with part.2 before part.10."""
    if path == STANDARD_INPUT or (path.exists() and not path.is_dir()):
        return [path]
    pattern = f"{glob.escape(str(path))}/**" if path.is_dir() else str(path)
    # Spark and others leave files such as _SUCCESS, which count only if they are asked for.
    n_asked = sum(name.startswith("_") for name in path.parts)
    found = [own for own in map(Path, glob.glob(pattern, recursive=True)) if own.is_file()]
    if not (found := [own for own in found if sum(name.startswith("_") for name in own.parts) == n_asked]):
        raise FileNotFoundError(errno.ENOENT, "No such file, and no file matches it", str(path))

    def with_numbers(name: str) -> tuple[list[str | int], str]:
        return [int(own) if index % 2 else own for index, own in enumerate(re.split("([0-9]+)", name))], name

    return sorted(found, key=lambda own: list(map(with_numbers, own.parts)))


def parts_of(paths: Sequence[Path], options: FileOptions) -> list[Part]:
    """Among several files, one without rows is passed over."""
    parts, more_columns = list[Part](), _folder_columns(paths)
    for index, path in enumerate(paths):
        if len(paths) > 1 and not path.stat().st_size:
            continue
        with suppress(formats.NoRows):
            constants = {name: values[index] for name, values in more_columns.items()}
            of_file = list(_parts_of(path, constants, options))
            if len(paths) > 1 and of_file and path.stat().st_size < MAX_ROWLESS_BYTES:
                of_file[0].load(options)
            parts += of_file
    if not parts:
        raise ValueError(f"{paths[0]} has no rows.")
    return parts


def _folder_columns(paths: Sequence[Path]) -> dict[str, pa.Array]:
    """A value for each file, from folders like year=2020 below the one that holds them all."""
    root = os.path.commonpath([path.parent.absolute() for path in paths])
    folders = [f"{path.parent.absolute().relative_to(root).as_posix()}/" for path in paths]
    if not (keys := [unquote(key) for folder in folders for key in re.findall("([^/=]+)=[^/]*", folder)]):
        return {}
    from pyarrow.dataset import HivePartitioning, get_partition_keys

    hive = HivePartitioning(schema := pa.schema(dict.fromkeys(keys, pa.string())))
    texts = pa.Table.from_pylist([get_partition_keys(hive.parse(folder)) for folder in folders], schema)
    columns = {}
    for key in schema.names:  # Arrow's own guess would make the code 007 a number
        are_whole = all(re.fullmatch("0|-?[1-9][0-9]{0,14}", str(own)) for own in texts[key].drop_null())
        columns[key] = texts[key].cast(pa.int64() if are_whole else pa.string())
    return columns


def _with_constants(file: FileTable, constants: Mapping[str, pa.Scalar]) -> FileTable:
    """A column that the file has itself is left as it is."""
    table = file.table
    for name in (name for name in constants if name not in file.names):
        cell = constants[name] if file.form == TYPED else constants[name].cast(pa.string())
        table = table.append_column(name, pa.repeat(cell, len(table)))
    return file._replace(table=table)


def _parts_of(path: Path, constants: Mapping[str, pa.Scalar], options: FileOptions) -> Iterable[Part]:
    whole = Part(path, None, lambda options, names: formats.read_file(path, options), constants)
    if path == STANDARD_INPUT or not path.is_file():
        return [whole]
    whole = whole._replace(modified=(status := path.stat()).st_mtime_ns)
    with path.open("rb") as stream:
        start = stream.read(1 << 20)
    if start.startswith(b"PAR1") and not options.skip_footer:
        return _parquet_parts(whole, options)
    if status.st_size > PART_BYTES and b"\0" not in start and not re.match(formats.JSON_START, start):
        return _text_parts(whole, start, options)
    return [whole]  # small, or compressed or of another format that cannot be entered in the middle


def _parquet_parts(whole: Part, options: FileOptions) -> Iterator[Part]:
    name = str(whole.path)

    def opened(groups: list[int], options: FileOptions, names: Sequence[str] | None) -> FileTable:
        columns = names and [own for own in outline.names if own in names]  # the others are its folders'
        with formats.readable(name, "Parquet"), pyarrow.parquet.ParquetFile(name) as file:
            table = file.read_row_groups(groups, columns) if groups else file.schema_arrow.empty_table()
            return FileTable(name, formats.as_stored(table))

    outline, metadata = opened([], options, None), pyarrow.parquet.read_metadata(name)
    if with_unique_names(outline.table, options, name).column_names != outline.names:
        yield whole
        return
    counts = np.array([metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)], int)
    part_of_group = (np.cumsum(counts) - counts) * metadata.num_columns // PART_CELLS
    for part in np.unique(part_of_group[counts > 0]):
        groups = np.flatnonzero(part_of_group == part).tolist()
        yield whole._replace(read=partial(opened, groups), outline=_with_constants(outline, whole.constants))


def _text_parts(whole: Part, start: bytes, options: FileOptions) -> Iterator[Part]:
    """Each part is read as a file of its own, under the real one's first lines."""
    path = whole.path
    lines = [line.decode("latin-1") for line in head_of(start.splitlines(keepends=True), options)]
    separator = find_separator(lines, options)
    _, _, header_row, n_lines = read_head(lines, separator, options, str(path))
    head = "".join(lines[:n_lines]).encode("latin-1")
    bounds = _row_bounds(path, len(head), separator)

    def read(begin: int, end: int, options: FileOptions, names: Sequence[str] | None) -> FileTable:
        is_first = begin == bounds[0]
        options = replace(
            options,
            separator=separator,
            header_row=options.header_row if is_first else header_row,
            skip_footer=options.skip_footer if end == bounds[-1] else 0,
        )
        content = b"".join([head, memoryview(_mapped(path))[begin:end]])
        return formats.read_content(content, options, str(path) + f" (from byte {begin:,})" * (not is_first))

    for begin, end in pairwise(bounds):
        yield whole._replace(read=partial(read, begin, end), is_slice=True)


def _row_bounds(path: Path, first: int, separator: str) -> list[int]:
    """Places between rows, about `PART_BYTES` apart, and outside quoted cells."""
    # A quotation mark within a cell, as in 5" nail, opens nothing.
    before = b"[\\r\\n" + re.escape(separator.encode()) + b"]"
    at_start = b"(?:^|(?<=%b)|(?<=%b ))" % (before, before)
    closed = re.compile(b'(?:[^"]++|%b"(?:[^"]++|"")*+"|(?!%b)")*+' % (at_start, at_start))
    # One that follows text and is not doubled closes a cell or is a stray. Either way none is open after it.
    last_quote = re.compile(b'"(?<!%b")(?<![" ]")(?=[^"])' % before)
    # The first part is short, since the others wait for its guesses.
    bounds, size, n_bytes = [first], PART_BYTES // 8, path.stat().st_size
    while (end := bounds[-1] + size) < n_bytes:
        text, start, bound = _mapped(path), end - size // LINE_SEARCH_SHARE, None
        # A cell that was opened further back is too long to be read, and has its part refused.
        has_quotes = text.find(b'"', max(start - 4 * csv.field_size_limit(), bounds[-1]), end) >= 0
        outside = bounds[-1] if has_quotes else start
        if has_quotes and (near := last_quote.search(text, start, end)):
            outside = start = near.end()
        while start >= 0 and not bound and (line_end := FILLED_LINE_END.search(text, start, end)):
            outside = closed.match(text, outside, line_end.end()).end()  # type: ignore[union-attr]
            bound = outside if outside == line_end.end() else None
            start = text.find(b'"', line_end.end(), end)
        size = PART_BYTES if bound else 2 * size
        bounds += [bound] if bound else []
    return [*bounds, n_bytes]


def _mapped(path: Path) -> mmap.mmap:
    """Anew for each part, so that its pages are let go."""
    with path.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


@dataclass(frozen=True, repr=False)
class Scan:
    path: Path
    options: FileOptions
    roles: Roles
    drop: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"<scan of {self.files_in_words()}>"

    @cached_property
    def parts(self) -> list[Part]:
        return parts_of(find_files(self.path), self.options)

    def files_in_words(self) -> str:
        n_more = len({part.path for part in self.parts}) - 1
        first = "standard input" if self.parts[0].path == STANDARD_INPUT else str(self.parts[0].path)
        return f"{first} and {n_more:,} more" if n_more else first


@documented_by(Roles, FileOptions)
def scan(
    path: str | os.PathLike[str],
    target: str | Sequence[str] | None = None,
    *,
    weight: str | None = None,
    offset: str | None = None,
    groups: str | None = None,
    event: str | None = None,
    drop: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    first_year: int | None = None,
    na_value: Sequence[str | float] | float = (),
    skip_footer: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    ragged_rows: str | None = None,
    number_duplicates: bool = False,
) -> Scan:
    """Files as a table that `fit` and `predict` read in parts, so that it is never in memory whole.

    It reads Parquet, Arrow, CSV, JSON and workbooks as the command line does, and a model remembers how its
    training files were read. An ambiguous file is refused with the flag that settles it, which here is the
    keyword of that name: `--date-order` is `date_order`.

    Parameters
    ----------
    path : str or path
        A file, a folder or a glob. Files are taken in the order of their names.
    target : str, or list of str
        The column or columns to predict, so that `fit` needs no `y`. Rows without one are left out.
    drop : list of str
        Columns to leave out.
    na_value : str or number, or a list of them
        Cells that mean missing, such as -999.

    Returns
    -------
    Scan
        To pass as `X`.

    Examples
    --------
    >>> import gputree
    >>> from pathlib import Path
    >>> _ = Path("sales.csv").write_text("price;sold\\n1,5;yes\\n2,5;no\\n")
    >>> model = gputree.DecisionTreeClassifier().fit(gputree.scan("sales.csv", target="sold"))
    >>> model.predict({"price": 2.4}).tolist()
    ['no']
    """
    given: tuple[Any, ...] = ([] if target is None else target, drop, na_value)
    listed = ([own] if isinstance(own, str | Real) else own for own in given)
    targets, drop, markers = (tuple(map(str, own)) for own in listed)
    spelling = separator, encoding, decimal, date_order, first_year, markers
    options = FileOptions(*spelling, sheet, header_row, skip_footer, ragged_rows, number_duplicates or None)
    roles = Roles(targets, event, weight, offset, groups)
    found = Scan(Path(path).absolute(), options.checked(), roles, drop)
    _ = found.parts  # so that the files are opened now, and a later change to them is noticed
    return found
