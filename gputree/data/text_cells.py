"""A CSV column's text as numbers, booleans, dates or categories. What could be misread is refused."""

import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.schema import Kind

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
WHOLE_NUMBER = r"^-?\d{1,18}$"
CODE_WITH_LEADING_ZERO = r"^0\d+$"
# However they are spelled, so that they are parsed or refused, and never quietly become categories.
LIKE_A_NUMBER = (
    r"(?i)^([(+\-\x{2212}]?\p{Sc}? ?-?[\p{Nd}.,'\x{a0}\x{202f} ]*\p{Nd}\.?(e[+-]?\d+)? ?[%\p{Sc})]?"
    r"|[+-]?inf|true|false)$"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
LIKE_A_DATE = (
    r"(?i)^(\d{4}[./-]\d\d?[./-]\d\d?|\d\d?[./-] ?\d\d?[./-] ?(\d\d|\d{4})"
    rf"|\d\d?[ .-]+{_MONTH}[ .,-]+\d{{2,4}}|{_MONTH}\.? \d\d?,? \d{{4}})([ T,].*)?$"
)
_DATE, _CLOCK = r"\d{4}[-/]\d\d[-/]\d\d", r"\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
MOMENTS = {
    Kind.DATE: (f"^{_DATE}([ T]{_CLOCK})?$", "2024-12-31"),
    Kind.DATETIME: (f"^{_DATE}([ T]{_CLOCK})?$", "2024-12-31 or 2024-12-31 23:59:00"),
    Kind.INSTANT: (f"^{_DATE}[ T]{_CLOCK}(Z|[+-]\\d\\d(:?\\d\\d)?)$", "2024-12-31 23:59:00+01:00"),
    Kind.TIME: (f"^{_CLOCK}$", "23:59:00"),
}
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


def parse_moments(column: pa.ChunkedArray, name: str, kind: Kind) -> pa.ChunkedArray:
    """Dates and times in ISO 8601 order, the only one that cannot be misread."""
    cells = _without(column, MISSING_WORDS)
    pattern, example = MOMENTS[kind]
    if (row := pc.index(pc.match_substring_regex(cells, pattern), False).as_py()) >= 0:
        raise ValueError(
            f"Column {name!r} holds {cells[row].as_py()[:40]!r} in row {row + 1:,}. "
            f"A {kind} must be written like {example}."
        )
    try:
        if kind == Kind.TIME:
            return (
                pc.binary_join_element_wise("1970-01-01 ", cells, "")
                .cast(pa.timestamp("ns"))
                .cast(pa.time64("ns"))
            )
        cells = pc.replace_substring_regex(pc.replace_substring(cells, "/", "-"), r"(\.\d{6})\d+", r"\1")
        return cells.cast(pa.timestamp("us", "UTC" if kind == Kind.INSTANT else None))
    except pa.ArrowInvalid as error:
        raise ValueError(f"Column {name!r} holds an impossible {kind}. {error}") from error


def parse_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Only an empty cell is missing: among text, NA may be Namibia."""
    return _without(column, ("",))


def guess_kind(column: pa.ChunkedArray) -> Kind:
    """What most of the cells are. Parsing them as that then refuses the others."""
    cells = _without(column, MISSING_WORDS)

    def share(pattern: str) -> float:
        return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0

    if cells.null_count == len(cells):
        return Kind.NUMBER
    if share(LIKE_A_NUMBER) > 0.5 and share(LIKE_A_DATE) <= 0.5:
        return Kind.CATEGORY if share(CODE_WITH_LEADING_ZERO) else Kind.NUMBER
    for kind in (Kind.INSTANT, Kind.TIME):
        if share(MOMENTS[kind][0]) > 0.5:
            return kind
    return Kind.DATETIME if share(LIKE_A_DATE) > 0.5 else Kind.CATEGORY


def is_all_numbers(column: pa.ChunkedArray) -> bool:
    return _all_match(_without(column, MISSING_WORDS), LIKE_A_NUMBER)


def _without(column: pa.ChunkedArray, missing_words: tuple[str, ...]) -> pa.ChunkedArray:
    trimmed = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(pc.ascii_lower(trimmed), pa.array(missing_words)), None, trimmed)


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py()
