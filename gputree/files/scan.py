"""Files as one table, for the estimators and the commands alike."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gputree.core.docstrings import documented
from gputree.files.formats import STANDARD_INPUT
from gputree.files.options import FileOptions, Roles
from gputree.files.parts import Part, find_files, parts_of


@dataclass(frozen=True, repr=False)
class Scan:
    paths: Sequence[Path]
    options: FileOptions
    roles: Roles
    drop: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"<scan of {self.files_in_words()}>"

    @cached_property
    def parts(self) -> list[Part]:
        return parts_of(self.paths, self.options)

    def files_in_words(self) -> str:
        n_more = len({part.path for part in self.parts}) - 1
        first = "standard input" if self.parts[0].path == STANDARD_INPUT else str(self.parts[0].path)
        return f"{first} and {n_more:,} more" if n_more else first


@documented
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
    target : str, or list of str
        The column or columns to predict, so that `fit` needs no `y`. Rows without one are left out.
    weight : str
        The column that `fit` takes as `sample_weight`.
    offset : str
        The column that a booster takes as `offset`, in `fit` and in prediction.
    groups : str
        The column that a booster takes as `groups`.
    event : str
        For survival, the column that says whether the event was seen. The target is then the time.
    drop : list of str
        Columns to leave out.
    decimal : "." or ","
        The decimal mark.
    date_order : "dmy", "mdy" or "ymd"
        For dates like 01/02/24.
    first_year : int
        The earliest that a year of two digits may stand for. Otherwise it is 1969.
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
        The row with the names. The first is 1, and 0 numbers the columns of a file without names.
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
    given = ([] if target is None else target, drop, na_value)
    targets, drop, na_value = ((names,) if isinstance(names, str) else tuple(names) for names in given)
    spelling = separator, encoding, decimal, date_order, first_year, na_value
    options = FileOptions(*spelling, sheet, header_row, skip_footer, ragged_rows, number_duplicates or None)
    roles = Roles(targets, event, weight, offset, groups)
    found = Scan(find_files(Path(path).absolute()), options.checked(), roles, drop)
    _ = found.parts  # so that the files are opened now, and a later change to them is noticed
    return found
