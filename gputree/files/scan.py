"""Files as one table, for the estimators and the commands alike."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gputree.core.docstrings import documented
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


@documented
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
    """Files as a table that `fit` and `predict` read in parts, so that it is never in memory whole.

    It reads Parquet, Arrow, CSV, JSON and workbooks as the command line does, and a model remembers how its
    training files were read. An ambiguous file is refused with the flag that settles it, which here is the
    keyword of that name: `--date-order` is `date_order`.

    Parameters
    ----------
    path : str or path
        A file, a folder or a glob. Files are taken in the order of their names.
    target : str
        The column to predict, so that `fit` needs no `y`. Rows without it are left out, with a warning.
    drop : list of str
        Columns to leave out.
    decimal : "." or ","
        The decimal mark.
    date_order : "dmy", "mdy" or "ymd"
        For dates like 01/02/24.
    na_value : list of str
        Cells that mean missing, such as "-999".
    skip_footer : int
        Rows at the end to leave out, such as totals.
    separator : str
        The character between the cells of a text file.
    encoding : str
        That of a text file, such as "cp1250". UTF-8, UTF-16 and Windows-1252 need not be named.
    sheet : str
        A workbook's sheet.
    header_row : int
        The row with the names. The first is 1.
    ragged_rows : "fill" or "skip"
        What to do with rows of another length.
    number_duplicates : bool
        Calls a repeated column "x (2)".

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
