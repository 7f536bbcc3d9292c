"""What a user may say about a file: how it is written, and which of its columns are no features.

A field's annotation describes it once, for the commands' help and for `scan`'s.
"""

import codecs
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

MARK_NAMES = {".": "point", ",": "comma"}


class Roles(NamedTuple):
    """The names of the columns that tell of a row's outcome."""

    target: Annotated[Sequence[str], "What to predict. Boosting takes several. Models remember it."] = ()
    event: Annotated[str | None, "For survival: 1 if the event was seen at the target's time, else 0."] = None
    weight: Annotated[str | None, "The column of the rows' weights."] = None
    offset: Annotated[str | None, "The column of a booster's offset. Models remember it."] = None
    groups: Annotated[str | None, "The column of a ranker's queries, or of rows that stay together."] = None

    def pairs(self) -> list[tuple[str, str]]:
        """Each column's role and name."""
        others = [(role, name) for role, name in self._asdict().items() if isinstance(name, str)]
        return [("target", name) for name in self.target] + others

    def completed(self, others: "Roles") -> "Roles":
        return others._replace(**{role: names for role, names in self._asdict().items() if names})

    def renamed(self, find: Callable[[Sequence[str]], list[str]]) -> "Roles":
        """As a file spells them."""
        return Roles(find(self.target), *(name and find([str(name)])[0] for name in self[1:]))


@dataclass(frozen=True)
class FileOptions:
    """None leaves it to the reader."""

    separator: Annotated[str | None, "The character between the cells of a text file.", "CHAR"] = None
    encoding: Annotated[str | None, "That of a text file, such as cp1250.", "NAME"] = None
    decimal: Annotated[str | None, "The decimal mark: point or comma.", "MARK"] = None
    date_order: Annotated[str | None, "For dates like 01/02/24: dmy, mdy or ymd.", "ORDER"] = None
    first_year: Annotated[int | None, "The earliest that two digits stand for. Otherwise 1969.", "N"] = None
    na_value: Annotated[Sequence[str], "Cells that mean missing, such as -999.", "TEXT"] = ()
    sheet: Annotated[str | None, "A workbook's sheet.", "NAME"] = None
    header_row: Annotated[int | None, "The row with the names. The first is 1, and 0 is none.", "N"] = None
    skip_footer: Annotated[int | None, "Rows at the end to leave out, such as totals.", "N"] = None
    ragged_rows: Annotated[str | None, "For rows of another length: fill or skip.", "RULE"] = None
    number_duplicates: Annotated[bool | None, "Calls a repeated column 'x (2)'."] = None
    # These three are no flags.
    document_mark: str | None = None  # that of the text cells in a model's training workbook or JSON
    number_names: Collection[str] = ()  # of the columns that need not come as text
    has_threads: bool = True

    def checked(self) -> "FileOptions":
        """With each value as the readers take it."""
        separator = "\t" if self.separator and self.separator.lower() in ("tab", "\\t") else self.separator
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n'):
            raise ValueError(f"--separator must be one character, or tab; got {separator!r}.")
        try:
            encoding = self.encoding and codecs.lookup(self.encoding).name.removesuffix("-sig")
        except LookupError as error:
            raise ValueError(f"--encoding names an {error}.") from error
        if min(self.skip_footer or 0, self.header_row or 0) < 0:
            raise ValueError("--skip-footer and --header-row must be at least 0.")
        if self.first_year is not None and not 1000 <= self.first_year <= 9900:
            raise ValueError(f"--first-year must have four digits, as 1930 has; got {self.first_year}.")
        return replace(
            self,
            separator=separator,
            encoding=encoding,
            decimal=_choice("--decimal", self.decimal, MARK_NAMES),
            date_order=_choice("--date-order", self.date_order, {own: own for own in ("dmy", "mdy", "ymd")}),
            ragged_rows=_choice("--ragged-rows", self.ragged_rows, {own: own for own in ("fill", "skip")}),
        )

    @property
    def given(self) -> dict[str, Any]:
        unsaved = ("na_value", "document_mark", "number_names", "has_threads")
        return {name: own for name, own in vars(self).items() if own is not None and name not in unsaved}


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def as_flags(values: Mapping[str, Any]) -> str:
    """The flags that give these options or parameters."""

    def words(name: str, value: Any) -> str:
        if isinstance(value, list | tuple):
            return " ".join(words(name, own) for own in value)
        if isinstance(value, bool):
            return flag_of(name if value else f"no_{name}")
        text = "none" if value is None else MARK_NAMES[value] if name == "decimal" else str(value)
        return f"{flag_of(name)} {shlex.quote(text)}"

    return " ".join(words(name, value) for name, value in values.items())


def _choice(flag: str, text: str | None, names: Mapping[str, str]) -> str | None:
    """One of the values that `names` has, given as it is or by its name."""
    chosen = next((value for value, name in names.items() if str(text).lower() in (value, name)), None)
    if text is not None and chosen is None:
        raise ValueError(f"{flag} must be {' or '.join(names.values())}; got {text!r}.")
    return chosen
