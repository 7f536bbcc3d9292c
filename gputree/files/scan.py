"""Files as one table, for the estimators and the commands alike."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gputree.files.file_table import FileTable
from gputree.files.folders import find_files
from gputree.files.formats import STANDARD_INPUT
from gputree.files.options import FileOptions
from gputree.files.parts import Part, parts_of


@dataclass(frozen=True, repr=False)
class Scan:
    parts: list[Part]
    options: FileOptions
    target: str | None = None
    drop: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<scan of {self.files_in_words()}>"

    def files_in_words(self) -> str:
        n_more = len({part.path for part in self.parts}) - 1
        first = "standard input" if self.parts[0].path == STANDARD_INPUT else str(self.parts[0].path)
        return f"{first} and {n_more:,} more" if n_more else first

    def first(self) -> FileTable:
        """It has the columns' names, and the first part's rows unless it is Parquet."""
        return self.parts[0].outline or self.parts[0].load(self.options)


def scan(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    drop: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    na_value: Sequence[str] = (),
    skip_footer: int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header_row: int | None = None,
    ragged_rows: str | None = None,
    number_duplicates: bool = False,
) -> Scan:
    """A table that `fit` and `predict` read in parts, so that it is never in memory whole.

    `path` is a file, a folder or a glob; files are taken in the order of their names. The other arguments
    are the command line's flags of the same names.
    """
    drop, na_value = ((names,) if isinstance(names, str) else tuple(names) for names in (drop, na_value))
    options = FileOptions(
        separator=separator,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        na_value=na_value,
        sheet=sheet,
        header_row=header_row,
        skip_footer=skip_footer,
        ragged_rows=ragged_rows,
        number_duplicates=number_duplicates or None,
    ).checked()
    return Scan(parts_of(find_files(Path(path).absolute()), options), options, target, drop)
