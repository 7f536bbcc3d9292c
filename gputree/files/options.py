"""What a user may say about a file that is ambiguous. None leaves it to the reader."""

from collections.abc import Sequence
from dataclasses import dataclass, replace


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
    number_duplicates: bool = False

    def with_na_values(self, more: Sequence[str]) -> "FileOptions":
        """What was missing in a model's training file is missing in the files that it predicts."""
        return replace(self, na_value=(*self.na_value, *more))
