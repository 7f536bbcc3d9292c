"""What a column of text holds: dates, numbers that were never converted, identifiers or categories.

The verdict rests on the distinct values and their counts, so a table in parts gets that of its frame.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import BIN, MAX_BINS, Array
from gputree.data.schema import Feature, Kind

# Among text these are categories: NA may be Namibia.
MISSING_WORDS = ("na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "?", "\\n")
PLACEHOLDERS = frozenset({"", "-", "unknown", *MISSING_WORDS})
MAX_PLACEHOLDERS = 4

# Text is an identifier if it has this many values, and this many per cell, and hardly any are common.
MIN_IDENTIFIER_ROWS, MIN_IDENTIFIER_SHARE, MAX_COMMON_SHARE = 20, 0.5, 0.01
MIN_COMMON_ROWS = 10
# So many different values, of which this share are numbers or dates, are no categories.
MIN_QUANTITIES, MIN_QUANTITY_SHARE = 20, 0.8
# Beside this many different words, numbers are codes.
MIN_CODE_TEXTS = 20
PROBED_LEVELS = 16

_DAY = r"[0-9]{4}-(0[1-9]|1[0-2])-[0-3][0-9]"
_CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]+)?)?"
_CALENDAR = rf"^({_DAY}([T ]{_CLOCK})?|[12][0-9]{{3}}-(0[1-9]|1[0-2]))$"
# Each with an example.
ISO_8601 = {
    Kind.DATETIME: (_CALENDAR, "2024-12-31 23:59:00"),
    Kind.DATE: (_CALENDAR, "2024-12-31"),
    Kind.INSTANT: (rf"^{_DAY}[T ]{_CLOCK}(Z|[+-][0-9]{{2}}(:?[0-9]{{2}})?)$", "2024-12-31 23:59:00+01:00"),
    Kind.TIME: (rf"^{_CLOCK}$", "23:59:00"),
}
_ANY_MOMENT = r"^(\d{4}[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d|\d\d?:\d\d)([ T:].*)?$"
_AMOUNT = r"^[+-]?[$€£¥₹]? ?(\d*|\d{1,3}([,' ]\d{3})+|\d{1,3}(\.\d{3})+,)[.,]?\d+([eE][+-]\d+)? ?[%€]?$"


def judged(
    name: object, feature: Feature, levels: pa.Array, counts: Array, may_be_categories: bool, is_parsed: bool
) -> Feature:
    """What a column of plain text is, given its distinct values, in any order, and their rows.

    It `is_parsed` if the reader of a text file has already found it to hold neither numbers nor dates.
    """
    if not is_parsed and _mostly_has_digits(cells := filled(levels)):
        for kind in (Kind.DATETIME, Kind.INSTANT, Kind.TIME):
            if (moments := iso_moments(cells, kind)) is not None:
                are_days = kind == Kind.DATETIME and moments.equals(pc.floor_temporal(moments, unit="day"))
                return Feature(Kind.DATE if are_days else kind)
        _refuse_unconverted(name, levels, cells)
    if _is_identifier(levels, counts):
        return Feature(Kind.CATEGORY, np.empty(0, object), np.empty(0, BIN), is_left_out=True)
    if not may_be_categories:
        raise ValueError(f"Column {name!r} holds text, but is not among the categorical_features.")
    return replace(feature, is_plain_text=False)


def level_counts(codes: Array, n_levels: int) -> Array:
    return np.bincount(codes + np.int64(1), minlength=n_levels + 1)[1:]


def counts_to_judge(codes: Array, levels: pa.Array) -> Array:
    """Those of the first rows, where they show already that a whole column is no identifier."""
    first = level_counts(codes[: 10 * MIN_COMMON_ROWS * len(levels)], len(levels))
    is_settled = len(levels) < MIN_IDENTIFIER_ROWS or _common_and_all_rows(levels, first)[0] > len(levels)
    return first if is_settled else level_counts(codes, len(levels))


def filled(texts: pa.Array) -> pa.Array:
    """Without outer spaces, and with nulls for empty cells."""
    trimmed = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def iso_moments(texts: pa.Array, kind: Kind) -> pa.Array | None:
    """Dates or times of that kind, or None unless every cell that is not null is one."""
    type_ = pa.timestamp("us", "UTC" if kind == Kind.INSTANT else None)
    if kind != Kind.TIME:
        with suppress(pa.ArrowInvalid):
            texts[:PROBED_LEVELS].cast(type_)  # Arrow words an error for every cell that fails
            return texts.cast(type_)
    for some in (texts[:PROBED_LEVELS], texts):
        if not pc.all(pc.match_substring_regex(some, ISO_8601[kind][0]), min_count=0).as_py():
            return None
    # Arrow reads no months, no times alone and no digits beyond the unit.
    completed = (r"^(\d\d:.*)", r"1970-01-01 \1") if kind == Kind.TIME else (r"^(\d{4}-\d\d)$", r"\1-01")
    texts = pc.replace_substring_regex(pc.replace_substring_regex(texts, *completed), r"(\.\d{6})\d+", r"\1")
    with suppress(pa.ArrowInvalid):
        return texts.cast(type_).cast(pa.time64("us") if kind == Kind.TIME else type_)
    return None


def read_moments(texts: pa.Array, name: object, kind: Kind) -> pa.Array:
    """Text where a model learned dates or times."""
    cells = filled(texts.cast(pa.large_string()))
    if (moments := iso_moments(cells, kind)) is not None:
        return moments
    first, n_suspects = 0, len(cells)
    while n_suspects > 1:
        half = n_suspects // 2
        is_in_first_half = iso_moments(cells.slice(first, half), kind) is None
        first, n_suspects = (first, half) if is_in_first_half else (first + half, n_suspects - half)
    raise ValueError(
        f"Column {name!r} was a {kind} in training, but holds {cells[first].as_py()[:40]!r} here, first at "
        f"position {first:,}. Convert the column, or write its cells like {ISO_8601[kind][1]}."
    )


def _mostly_has_digits(cells: pa.Array) -> bool:
    """As numbers and dates begin. It spares other texts the longer patterns."""
    return (pc.mean(pc.match_substring_regex(cells, r"^\W{0,4}\d")).as_py() or 0) > MIN_QUANTITY_SHARE


def _refuse_unconverted(name: object, levels: pa.Array, cells: pa.Array) -> None:
    """As categories, such values would lose their order, and later ones would be unseen."""
    if len(cells) < MIN_QUANTITIES:
        return
    for what, pattern, function in (
        ("dates", _ANY_MOMENT, "to_datetime"),
        ("numbers", _AMOUNT, "to_numeric"),
    ):
        fits = pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)
        others = levels.filter(~fits)
        if fits.mean() <= MIN_QUANTITY_SHARE or (
            what == "numbers" and _are_codes(cells.filter(fits), others)
        ):
            continue
        found = f"as text, such as {pc.max(levels).as_py()[:40]!r}"
        if len(others):
            found = f"as text, but also {pc.min(others).as_py()[:40]!r}"
        raise ValueError(
            f"Column {name!r} holds {what} {found}. Convert it, as pandas.{function} does, "
            "or give it a category type."
        )


def _are_codes(numbers: pa.Array, others: pa.Array) -> bool:
    """Whole numbers that nothing kept from being converted, those like 007, and any among many words."""
    if len(others) >= MIN_CODE_TEXTS or pc.any(pc.match_substring_regex(numbers, r"^0\d")).as_py():
        return True
    return not len(others) and pc.all(pc.match_substring_regex(numbers, r"^[+-]?\d+$")).as_py()


def _is_identifier(levels: pa.Array, counts: Array) -> bool:
    if len(levels) < MIN_IDENTIFIER_ROWS:
        return False
    n_common, n_rows = _common_and_all_rows(levels, counts)
    n_levels = int(np.count_nonzero(counts))
    has_many = n_levels >= max(MIN_IDENTIFIER_SHARE * n_rows, MIN_IDENTIFIER_ROWS)
    # More levels than bins go by their statistics, which fit no noise, but say nothing of a level's only row.
    if n_levels > MAX_BINS:
        has_many = int(np.count_nonzero(counts == 1)) > MIN_IDENTIFIER_SHARE * n_rows
    return has_many and n_common <= MAX_COMMON_SHARE * n_rows


def _common_and_all_rows(levels: pa.Array, counts: Array) -> tuple[int, int]:
    """Those that hold a word for "no value" do not count."""
    counts = counts.copy()
    commonest_first = [("count", "descending"), ("level", "ascending")]
    table = pa.table({"count": counts, "level": levels})
    for index in pc.select_k_unstable(table, MAX_PLACEHOLDERS, commonest_first).to_pylist():
        if levels[index].as_py().strip().lower() in PLACEHOLDERS:
            counts[index] = 0
    return int(counts[counts >= MIN_COMMON_ROWS].sum()), int(counts.sum())
