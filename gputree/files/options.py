"""What a user may say about a file that is ambiguous. None leaves it to the reader."""

import codecs
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

MARK_NAMES = {".": "point", ",": "comma"}


@dataclass(frozen=True)
class FileOptions:
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    na_value: Sequence[str] = ()
    sheet: str | None = None
    header_row: int | None = None  # the first is 1
    skip_footer: int | None = None
    ragged_rows: str | None = None
    number_duplicates: bool | None = None
    # No flag: the mark that the text cells of a model's training workbook or JSON had.
    document_mark: str | None = None

    def checked(self) -> "FileOptions":
        """With each value as the readers take it."""
        separator = "\t" if self.separator and self.separator.lower() in ("tab", "\\t") else self.separator
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n'):
            raise ValueError(f"--separator must be one character, or tab; got {separator!r}.")
        try:
            encoding = self.encoding and codecs.lookup(self.encoding).name.removesuffix("-sig")
        except LookupError as error:
            raise ValueError(f"--encoding names an {error}.") from error
        if (self.skip_footer or 0) < 0 or (self.header_row is not None and self.header_row < 1):
            raise ValueError("--skip-footer must be at least 0, and --header-row at least 1.")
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
        unsaved = ("na_value", "document_mark")
        return {
            name: value for name, value in vars(self).items() if value is not None and name not in unsaved
        }


def as_flags(options: Mapping[str, Any]) -> str:
    words = []
    for name, value in options.items():
        words.append(f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(MARK_NAMES.get(value, value) if name == "decimal" else shlex.quote(str(value)))
    return " ".join(words)


def _choice(flag: str, text: str | None, names: Mapping[str, str]) -> str | None:
    """One of the values that `names` has, given as it is or by its name."""
    chosen = next((value for value, name in names.items() if str(text).lower() in (value, name)), None)
    if text is not None and chosen is None:
        raise ValueError(f"{flag} must be {' or '.join(names.values())}; got {text!r}.")
    return chosen
