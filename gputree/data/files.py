"""Parquet and CSV files as Arrow tables."""

import glob
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from gputree.data.inputs import listing
from gputree.data.schema import Kind
from gputree.data.text_cells import (
    MOMENTS,
    guess_kind,
    is_all_numbers,
    parse_moments,
    parse_numbers,
    parse_text,
)

PARQUET_MAGIC = b"PAR1"
CSV_RULES = (
    "It must be UTF-8 with one kind of line end, and every line that is not wholly empty "
    "must have as many cells as the header."
)
UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".arrow", ".feather", ".zip", ".gtree")


@dataclass(frozen=True)
class FileTable:
    """A CSV file's cells stay text until they are asked for as some kind."""

    path: Path
    table: pa.Table
    separator: str | None  # None: the file has types of its own

    @property
    def names(self) -> list[str]:
        return self.table.column_names

    def find(self, wanted: Sequence[str]) -> list[str]:
        """The file's names for some columns. Case and outer spaces count only to tell columns apart."""
        exact, loose = set(self.names), {_folded(name): name for name in self.names}
        for key, count in Counter(map(_folded, self.names)).items():
            if count > 1:
                del loose[key]
        if absent := [name for name in wanted if name not in exact and _folded(name) not in loose]:
            hint = " Check that its first row holds the names, and each row as many cells." * bool(
                self.separator
            )
            raise ValueError(
                f"{self.path} has no column {listing(absent)}. It has {listing(self.names)}.{hint}"
            )
        found = [name if name in exact else loose[_folded(name)] for name in wanted]
        if len(set(found)) < len(set(wanted)):
            raise ValueError(
                f"{self.path} has one column for several of {listing(wanted)}, which differ only in case."
            )
        return found

    def kind_of(self, name: str) -> Kind | None:
        """None if the file's own types tell."""
        return guess_kind(self.table[name]) if self.separator else None

    def read(self, name: str, kind: Kind | None) -> pa.ChunkedArray:
        column = self.table[name]
        if not self.separator or kind is None:
            return column
        if kind == Kind.DURATION:
            raise ValueError(f"Column {name!r} is a duration, which CSV has no form for. Use a Parquet file.")
        if kind == Kind.CATEGORY:
            return parse_text(column)
        return (
            parse_moments(column, name, kind)
            if kind in MOMENTS
            else parse_numbers(column, name, self.separator)
        )

    def read_classes(self, name: str) -> pa.ChunkedArray:
        """A column known to hold categories: numbers if all are, else text, as for 1, 2 and 3+."""
        as_numbers = self.kind_of(name) == Kind.NUMBER and is_all_numbers(self.table[name])
        return self.read(name, Kind.NUMBER if as_numbers else Kind.CATEGORY)


def read_file(path: Path) -> FileTable:
    with open(path, "rb") as stream:
        start = stream.read(len(PARQUET_MAGIC))
    if not start:
        raise ValueError(f"{path} is empty.")
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES or not path.is_file():
        raise ValueError(f"{path} cannot be read: gputree takes Parquet and CSV files.")
    is_parquet = start == PARQUET_MAGIC or path.suffix.lower() in (".parquet", ".pq")
    table, separator = (_read_parquet(path), None) if is_parquet else _read_csv(path)
    if repeated := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise ValueError(f"{path} has more than one column named {listing(repeated)}. Rename one of them.")
    if not len(table):
        raise ValueError(f"{path} has no rows.")
    return FileTable(path, table, separator)


def _read_parquet(path: Path) -> pa.Table:
    try:
        table = pyarrow.parquet.ParquetFile(path).read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
    # pandas stores a frame's unnamed index like this. It numbers rows, and is no feature.
    return table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])


def _read_csv(path: Path) -> tuple[pa.Table, str]:
    import duckdb

    # The header is read as a row, because DuckDB would quietly rename empty and repeated names.
    source, options = [glob.escape(str(path.resolve()))], "header = false, all_varchar = true, comment = ''"
    try:
        with duckdb.connect() as connection:
            connection.execute("SET enable_progress_bar = false")
            [(separator,)] = connection.execute(
                f"SELECT Delimiter FROM sniff_csv(?, {options})", source
            ).fetchall()
            cells = pa.table(
                connection.sql(f"FROM read_csv(?, {options}, hive_partitioning = false)", params=source)
            )
    except duckdb.Error as error:
        cause = " ".join(str(error).split("\nPossible")[0].split("\nThe search space")[0].split())[:300]
        raise ValueError(f"{path} cannot be read as CSV. {CSV_RULES} {cause}") from error
    if cells.num_columns == 1 and pc.any(pc.match_substring_regex(cells[0][:100], "[,;\t]")).as_py():
        raise ValueError(f"{path} cannot be split into columns. {CSV_RULES}")
    return _under_header(cells, path), separator


def _under_header(cells: pa.Table, path: Path) -> pa.Table:
    """The rows below the first one with more than one filled cell, which skips titles and empty rows."""
    top = [[(cell or "").strip() for cell in row.values()] for row in cells[:100].to_pylist()]
    n_filled = [sum(map(bool, row)) for row in top]
    if not any(n_filled):
        raise ValueError(f"{path} has no header.")
    header = next(index for index, count in enumerate(n_filled) if count >= min(max(n_filled), 2))
    names, columns = [], []
    for position, (name, column) in enumerate(zip(top[header], cells[header + 1 :].columns, strict=True), 1):
        if name or pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py():
            names.append(name or f"(unnamed column {position})")
            columns.append(column)
    return pa.Table.from_arrays(columns, names)


def _folded(name: str) -> str:
    return name.strip().casefold()
