"""A text column as dates or times."""

import datetime
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array
from gputree.data.schema import DAY, Kind
from gputree.data.texts import MISSING_WORDS, iso_moments
from gputree.files.cells import Clue, all_match, cleaned, first_of, matches
from gputree.files.options import FileOptions

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# As in POSIX, and unless the user says otherwise, a year of two digits is one from 1969 to 2068.
FIRST_SHORT_YEAR = 1969
EPOCH = datetime.date(1970, 1, 1)
NO_ORDER = Clue(date_shape="")
NO_DAY = np.iinfo(np.int32).min

# In English, and in other languages where a name begins as the English one does.
_MONTH = (
    r"(?:jan(?:uar[yi]?|v|vier|eiro)?|feb(?:r|ruar[yi]?|rero|braio)?|mar(?:ch|s|zo?|ts|et)?|apr(?:ile?)?|mayo?"
    r"|ju[nl](?:io?|ho)?|june|july|aug(?:ust(?:i|us)?)?|sep(?:t|tember|ti?embre)?|oct(?:ober|[ou]bre)?"
    r"|nov(?:ember|i?embre|embro)?|dec(?:ember|embre)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tues?|wed(?:s|nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|montag)\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = (
    rf"(?:{_WEEKDAY},? )?"
    rf"(?P<day>\d{{4}}[./-] ?(?:\d\d?|{_MONTH})[./-] ?\d\d?|\d\d?[./-] ?\d\d?[./-] ?(?:\d{{4}}|\d\d)"
    rf"|(?:{_DAY}[ /-]?{_MONTH}|{_MONTH}[ /-]{_DAY}),?[ /-]?(?:\d{{4}}|\d\d)"
    rf"|[12]\d{{3}}[/-](?:0[1-9]|1[0-2])|(?:0[1-9]|1[0-2])/[12]\d{{3}}|{_MONTH}[ -]\d{{4}})"
)
_CLOCK = (
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"(?:[ \x{202f}]?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r" ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)"
MOMENTS = {
    Kind.DATETIME: (rf"^{_DATE}(?:[ t,]+{_CLOCK})?$", "2024-12-31 or 2024-12-31 23:59:00"),
    Kind.INSTANT: (rf"^{_DATE}[ t,]+{_CLOCK}{_ZONE}$", "2024-12-31 23:59:00+01:00"),
    Kind.TIME: (rf"^{_CLOCK.replace('[:.]', ':')}$", "23:59:00"),  # by itself, 18.30 is a number
}
MOMENTS[Kind.DATE] = MOMENTS[Kind.DATETIME]
LIKE_A_DATE = rf"^{_DATE}($|[ t,]+\d)"
DOTTED_TIME = r"^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)([.,]\d+)?$"


def parse_moments(
    cells: pa.ChunkedArray, name: str, kind: Kind, options: FileOptions, guess: str | None
) -> tuple[pa.ChunkedArray, Clue]:
    """The `guess` at the order is tried beside the usual ones, and is taken if it fits."""
    # Cleaning the cells would take three times as long as converting them.
    if not options.na_value and (moments := iso_moments(cells, kind)) is not None:
        return moments, NO_ORDER
    cells = cleaned(cells, (*MISSING_WORDS, *options.na_value))
    if kind == Kind.TIME:
        cells = pc.replace_substring_regex(cells, DOTTED_TIME, r"\1:\2:\3\4")
    if (moments := iso_moments(cells, kind)) is not None:
        return moments, NO_ORDER
    pattern, example = MOMENTS[kind]
    texts = pc.utf8_lower(cells).dictionary_encode().combine_chunks()
    if not pc.any(matches(texts.dictionary, "|".join(MONTHS))).as_py():
        pattern = pattern.replace(_MONTH, "may")  # all their names make it four times as slow
    parts = pc.extract_regex(texts.dictionary, pattern).take(texts.indices)
    if parts.null_count > cells.null_count:
        where = first_of(cells, pc.and_(parts.is_null(), cells.is_valid()))
        remedy = f"Write it like {example}, or name it with --na-value."
        raise ValueError(f"Column {name!r} holds no {kind} in {where}. {remedy}")
    is_present, parts = cells.is_valid().to_numpy(), parts.drop_null()

    def in_all_rows(values: Array) -> pa.ChunkedArray:
        spread = np.zeros(len(cells), values.dtype)
        spread[is_present] = values
        return pa.chunked_array([pa.array(spread, mask=~is_present)])

    def refuse(mask: Array, problem: str) -> None:
        if mask.any():
            raise ValueError(f"Column {name!r} {problem}, first in {first_of(cells, in_all_rows(mask))}.")

    microseconds, is_possible = _times_of_day(parts)
    refuse(~is_possible, "holds an impossible time")
    if kind == Kind.TIME:
        return in_all_rows(microseconds).cast(pa.time64("us")), NO_ORDER
    if kind == Kind.INSTANT:
        zones = parts.field("zone").dictionary_encode()
        offsets = np.array([_zone_minutes(zone) for zone in zones.dictionary.to_pylist()], np.int64)
        microseconds -= offsets[zones.indices.to_numpy()] * 60_000_000
    encoded = parts.field("day").dictionary_encode()
    readings, ends = _readings(encoded.dictionary, options, guess)
    best, index = min(readings.values(), key=lambda days: np.sum(days == NO_DAY)), encoded.indices.to_numpy()
    refuse((best == NO_DAY)[index], "holds an impossible date or dates in different orders (--date-order)")
    fits = tuple(order for order, days in readings.items() if (days != NO_DAY).all())
    shape = re.sub(r"\b99?\b", "9", re.sub(r"\d", "9", re.sub("[a-z]+", "a", parts.field("day")[0].as_py())))
    clue = Clue(fits, date_shape=shape) if len(fits) == 1 else NO_ORDER
    if (differs := np.any([readings[order] != best for order in fits], axis=0)).any():
        clue = Clue(fits, first_of(cells, in_all_rows(differs[index])), shape)
    moments = in_all_rows(microseconds + readings[guess if guess in fits else fits[0]][index] * DAY)
    zone = "UTC" if kind == Kind.INSTANT else None
    return moments.cast(pa.timestamp("us", zone)), clue._replace(short_year_ends=ends)


def _times_of_day(parts: pa.StructArray) -> tuple[Array, Array]:
    hour, minute, second = (
        pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64()).to_numpy()
        for name in ("hour", "minute", "second")
    )
    is_am, is_pm = (pc.equal(parts.field("half"), half).to_numpy(zero_copy_only=False) for half in "ap")
    is_possible = (hour <= np.where(is_am | is_pm, 12, 23)) & (minute < 60) & (second < 60)
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    fraction = pc.utf8_rpad(parts.field("fraction"), 6, "0").cast(pa.int64()).to_numpy()
    return ((hour * 60 + minute) * 60 + second) * 1_000_000 + fraction, is_possible


def _readings(
    distinct: pa.Array, options: FileOptions, guess: str | None
) -> tuple[dict[str, Array], dict[str, tuple[int, int]]]:
    """For each order that the dates might be in, their days since 1970 or NO_DAY; and `short_year_ends`."""
    texts, first_year = distinct.to_pylist(), options.first_year or FIRST_SHORT_YEAR
    orders = [options.date_order] if options.date_order else ["dmy", "mdy"]
    is_open = not options.date_order and (guess == "ymd" or all_match(distinct, r"^\d\d-\d\d-\d\d$"))
    # Between slashes or points the year is last, unless the span of the dates speaks against that.
    may_lead = is_open or (not options.date_order and all_match(distinct, r"^\d\d\W+\d\d?\W+\d\d$"))
    readings = {
        order: np.array([_days(text, order, first_year) for text in texts], np.int64)
        for order in orders + ["ymd"] * may_lead
    }
    is_short = np.array([not re.search(r"\d{4}", text) for text in texts])
    fitting = {order: own[is_short] for order, own in readings.items() if NO_DAY not in own}
    ends = {order: (int(own.min()), int(own.max())) for order, own in fitting.items() if len(own)}
    return {order: readings[order] for order in orders + ["ymd"] * is_open}, ends


def _days(text: str, order: str, first_year: int) -> int:
    words = re.findall(r"[a-z]{3,}|\d+", text)
    if len(words) == 2:  # a month stands for its first day
        words, order = [*words, "1"], "ymd" if len(words[0]) == 4 and words[0].isdigit() else "myd"
    elif words[0].isalpha():
        order = "mdy"
    elif len(words[0]) == 4:
        order = "ymd"
    elif words[1].isalpha() and order == "mdy":
        order = "dmy"
    year, month, day = (words[order.index(part)] for part in "ymd")
    try:
        full_year = int(year) if len(year) > 2 else first_year + (int(year) - first_year) % 100
        month_number = MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        return (datetime.date(full_year, month_number, int(day)) - EPOCH).days
    except ValueError:
        return NO_DAY


def _zone_minutes(zone: str) -> int:
    if zone.isalpha():
        return 0
    return (int(zone[1:3]) * 60 + int(zone[3:].lstrip(":") or 0)) * (-1 if zone[0] == "-" else 1)
