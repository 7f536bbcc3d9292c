"""A text column as numbers or booleans."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.texts import MISSING_WORDS
from gputree.files.cells import PROBED_CELLS, Clue, all_match, cleaned, first_of, matches, may_hold
from gputree.files.options import FileOptions

_SPACES = " '\u00a0\u2009\u202f\u2019"
_SIGN = r"[+\-\x{2212}]?"
OTHER_MARK = {".": ",", ",": "."}
# Numbers by their decimal mark. Digits may be grouped in threes or, as in India, in twos before the last.
_GROUPED = r"[1-9]\d{{0,2}}([{0}]\d\d\d?)*[{0}]\d{{3}}"
WRITTEN_WITH = {
    mark: rf"^{_SIGN}(((\d+|{_GROUPED.format(other + _SPACES)})([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
    "|inf|infinity)$"
    for mark, other in OTHER_MARK.items()
}
ANY_NUMBER = "|".join(WRITTEN_WITH.values())
BOOLEAN = "^(true|false)$"
WHOLE_NUMBER = r"^\s*[+-]?\d+\s*$"
# However they are spelled, so that they are parsed or refused, and never quietly become categories.
LIKE_A_NUMBER = (
    rf"^([(<>~]?{_SIGN} ?\p{{Sc}}? ?-?[\p{{Nd}}.,{_SPACES}]*\p{{Nd}}\.?(e[+-]?\d+)?"
    rf"([{_SPACES}]?[%\p{{Sc}}]|[{_SPACES}]\pL{{1,3}})?[)-]?|[+-]?inf|true|false)$"
)
# Without a space, or in a longer word, only a known unit tells a measurement from a code like 3A or 2.0L.
_UNITS = (
    r"[kmµμ]g|[kcmµμn]m|k?m[²³23]|[mcd]l|lbs?|oz|ft|in|mi|yd|sq ?ft|[°º] ?[cf]?|km/h|m/s|[mk]ph|mpg"
    r"|[mn]s|secs?|mins?|hrs?|yrs?|[kmgt]i?b|[kmg]bps|[kmg]?hz|[km]wh?|b?hp|cc|[rbp]pm|k?cal|[hk]pa|psi|bar"
    r"|db|mah|mmhg|m(?:g|mol)/d?l|(?:kilo|centi|milli)?(?:gram|met(?:er|re)|lit(?:er|re))s?|inch(?:es)?|feet"
    r"|(?:mile|yard|acre|pound|ounce|ton|tonne|gallon|degree|percent|dollar|euro)s?"
    r"|(?:second|minute|hour|day|week|month|year)s?"
)
_CURRENCIES = r"usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|brl|mxn|zar|rs\.?|kr\.?|[a-z]{1,2}\$"
_AMOUNT = rf"{_SIGN}\d([\d.,{_SPACES}]*\d)?"
WITH_A_UNIT = (
    rf"^({_AMOUNT}[{_SPACES}]?({_UNITS}|{_CURRENCIES})\.?|({_CURRENCIES})[{_SPACES}]?{_AMOUNT}"
    rf"|{_SIGN}\d+[.,]\d+(?-i:[mgsh]))$"
)


def parse_numbers(
    column: pa.ChunkedArray, name: str, options: FileOptions, guess: str | None
) -> tuple[pa.ChunkedArray, Clue]:
    """Whole numbers, floats or booleans. The `guess` decides where both decimal marks fit."""
    if not options.na_value and (parsed := _plain(column, options.decimal)):
        return parsed
    cells = cleaned(column, (*MISSING_WORDS, *options.na_value))
    if parsed := _plain(cells, options.decimal):
        return parsed
    if all_match(cells[:PROBED_CELLS], BOOLEAN) and all_match(cells.unique(), BOOLEAN):
        return cells.cast(pa.bool_()), Clue()
    if not (marks := fitting_marks(cells, options.decimal)):
        raise _not_all_numbers(cells, name, options.decimal)
    clue = Clue(marks if len(marks) == 1 else ())
    if len(marks) > 1 and pc.any(has_mark := matches(cells, "[.,]")).as_py():
        clue = Clue(marks, first_of(cells, has_mark), has_commas=pc.any(matches(cells, ",")).as_py())
    mark = guess if guess in marks else marks[0]
    replacements = dict.fromkeys(OTHER_MARK[mark] + _SPACES, "") | {mark: ".", "\N{MINUS SIGN}": "-"}
    for old, new in replacements.items():
        cells = pc.replace_substring(cells, old, new) if may_hold(cells, old.encode()[:1]) else cells
    return _cast(cells), clue


def fitting_marks(cells: pa.ChunkedArray, decimal: str | None = None) -> tuple[str, ...]:
    return tuple(mark for mark in decimal or OTHER_MARK if all_match(cells, WRITTEN_WITH[mark]))


def _plain(cells: pa.ChunkedArray, decimal: str | None) -> tuple[pa.ChunkedArray, Clue] | None:
    """The quick way, for numbers as programs write them, unless their mark might group thousands."""
    mark = "," if may_hold(cells, b",") and not may_hold(cells, b".") else "."
    with suppress(pa.ArrowInvalid):
        numbers = _cast(cells if mark == "." else pc.replace_substring(cells, ",", "."))
        if pa.types.is_integer(numbers.type) or decimal == mark:
            return numbers, Clue(tuple(decimal or ()))
        if not (decimal or all_match(cells, WRITTEN_WITH[OTHER_MARK[mark]] + "|^nan$")):
            return numbers, Clue((mark,))
    return None


def _cast(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    first = cells[:PROBED_CELLS]
    first.cast(pa.float64())  # fails sooner than the whole would
    with suppress(pa.ArrowInvalid):
        # Arrow's whole numbers include 0x1F.
        if all_match(first, WHOLE_NUMBER) and (not may_hold(cells, b"xX") or all_match(cells, WHOLE_NUMBER)):
            return pa.chunked_array([cells.cast(pa.int64()).combine_chunks()])
    return pa.chunked_array([cells.cast(pa.float64()).combine_chunks()])  # so that NumPy needs no copy


def _not_all_numbers(cells: pa.ChunkedArray, name: str, decimal: str | None) -> ValueError:
    fits = [matches(cells, WRITTEN_WITH[mark]) for mark in decimal or OTHER_MARK]
    is_number = max(fits, key=lambda mask: pc.sum(mask).as_py())
    n_numbers, is_text = pc.sum(is_number).as_py(), pc.invert(is_number)
    n_texts, first = pc.sum(is_text).as_py(), cells.filter(is_text)[:1]
    found = f"holds numbers in {n_numbers:,} rows but text in {n_texts:,}" if n_numbers else "holds text"
    remedy = f"Fix those cells, or pass --na-value {first[0].as_py()[:40]!r}."
    if not n_numbers and pc.count_distinct(cells).as_py() > 1:  # as missing values, they would leave nothing
        remedy = "It must hold numbers here, such as 1 and 0 for yes and no."
    if all_match(first, f"{LIKE_A_NUMBER}|{WITH_A_UNIT}"):
        remedy = "Numbers need one decimal mark throughout, any sign in front, and to be without units."
    if first[0].as_py() == name:
        remedy = f"If that row repeats the header, remove it. Otherwise pass --na-value {name!r}."
    return ValueError(f"Column {name!r} {found}, first in {first_of(cells, is_text)}. {remedy}")
