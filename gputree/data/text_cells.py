"""A CSV column's text as numbers, booleans or labels. What could be misread is refused."""

import pyarrow as pa
import pyarrow.compute as pc

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
WHOLE_NUMBER = r"^-?\d{1,18}$"
CODE_WITH_LEADING_ZERO = r"^0\d+$"
MAYBE_GROUPED_THOUSANDS = r"^[+-]?(0|[1-9]\d{0,2}(\.\d{3})*)$"


def parse_numbers(column: pa.ChunkedArray, name: str, separator: str) -> pa.ChunkedArray:
    """Whole numbers, floats or booleans, with nulls for the usual words for a missing value."""
    cells = _without(column, MISSING_WORDS)
    if _all_match(cells, WHOLE_NUMBER):
        return cells.cast(pa.int64())
    if _all_match(cells, "(?i)^(true|false)$"):
        return cells.cast(pa.bool_())
    is_number = pc.match_substring_regex(cells, NUMBER)
    if (row := pc.index(is_number, False).as_py()) >= 0:
        n_numbers = pc.sum(is_number).as_py()
        n_texts = len(cells) - cells.null_count - n_numbers
        found = f"holds numbers in {n_numbers:,} rows but text in {n_texts:,}" if n_numbers else "holds text"
        raise ValueError(
            f"Column {name!r} {found}, first in row {row + 1:,}: {cells[row].as_py()[:40]!r}. "
            "Numbers must be written like 1234.5, without units or thousands separators."
        )
    # Where commas do not separate cells, they may be the decimal mark, and a point may group thousands.
    if separator != "," and _all_match(cells, MAYBE_GROUPED_THOUSANDS):
        row = pc.index(pc.match_substring(cells, "."), True).as_py()
        if row >= 0:
            raise ValueError(
                f"Column {name!r} is ambiguous: in {cells[row].as_py()!r}, row {row + 1:,}, the point may "
                "mark decimals or thousands. Save it with commas between cells and no thousands separators."
            )
    return cells.cast(pa.float64())


def parse_labels(column: pa.ChunkedArray, name: str, separator: str, are_classes: bool) -> pa.ChunkedArray:
    """Text if most cells are text or any is a code like 007. There, only an empty cell is missing.

    Some text among numbers is an error, unless the column is known to hold classes, such as 1, 2 and 3+.
    """
    cells = _without(column, MISSING_WORDS)
    share_of_numbers = pc.mean(
        pc.match_substring_regex(cells, r"(?i)^([+-]?[\d.,]*\d\.?(e[+-]?\d+)?|true|false)$")
    )
    has_codes = pc.any(pc.match_substring_regex(cells, CODE_WITH_LEADING_ZERO)).as_py()
    share = share_of_numbers.as_py() or 0
    if (share == 1 if are_classes else share > 0.5) and not has_codes:
        return parse_numbers(column, name, separator)
    return _without(column, ("",))


def _without(column: pa.ChunkedArray, missing_words: tuple[str, ...]) -> pa.ChunkedArray:
    trimmed = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(pc.ascii_lower(trimmed), pa.array(missing_words)), None, trimmed)


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py()
