"""Whether a column of text holds numbers, dates or categories, from samples of its parts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.schema import Kind
from gputree.data.texts import MIN_CODE_TEXTS, MISSING_WORDS
from gputree.files.cells import SAMPLE_CELLS, all_match, cleaned, matches, some_cells
from gputree.files.dates import DOTTED_TIME, LIKE_A_DATE, MOMENTS
from gputree.files.numbers import LIKE_A_NUMBER, WHOLE_NUMBER, WITH_A_UNIT, fitting_marks

# Whole numbers beside many different texts, which fill this share of the cells, are codes.
MIN_CODE_SHARE = 0.1
IP_ADDRESS = r"^(25[0-5]|2[0-4]\d|1?\d?\d)(\.(25[0-5]|2[0-4]\d|1?\d?\d)){3}$"
VERSION = r"^\d+(\.\d+)+\.\d\d?$"
_DAY, _MONTH = r"(0?[1-9]|[12]\d|3[01])\.", r"(0?[1-9]|1[0-2])\."
DOTTED_DATES = rf"^{_DAY}{_MONTH}\d\d$", rf"^{_MONTH}{_DAY}\d\d$"
EXACT_AS_A_FLOAT = r"^([+-]?\d{1,15}([.,]0)?|true|false)$"


class Sample(NamedTuple):
    cells: pa.Array  # text or floats, of which none is missing
    n_rows: int  # that they stand for
    padded: str | None  # a cell like 007, from anywhere in the column
    are_whole: bool | None  # of codes: every cell is a whole number that can be kept exactly, or a boolean


def sample_of(
    column: pa.ChunkedArray, na_values: Sequence[str], n_cells: int, are_codes: bool | None
) -> Sample:
    if pa.types.is_floating(column.type):  # every cell has proved to be a number
        return Sample(some_cells(column.drop_null(), n_cells), len(column) - column.null_count, None, None)
    missing = (*MISSING_WORDS, *na_values)
    drawn = some_cells(column, n_cells)
    cells = cleaned(drawn, missing).drop_null()
    n_rows = len(column) * len(cells) // len(drawn)
    if len(cells) < MIN_CODE_TEXTS:
        present = cleaned(column, missing).drop_null()
        cells, n_rows = some_cells(present, n_cells), len(present)
    padded = None
    if _has_only_whole_numbers(cells):
        column = pc.ascii_ltrim_whitespace(column)
        zeros = column.filter(pc.and_(pc.starts_with(column, "0"), pc.greater(pc.binary_length(column), 1)))
        padded = next(iter(zeros.filter(matches(zeros, r"^0\d+\s*$"))[:1].to_pylist()), None)
    are_whole = _are_whole(cleaned(column.unique(), missing)) if are_codes else None
    return Sample(cells, n_rows, padded, are_whole)


def joined_samples(samples: Sequence[Sample]) -> Sample:
    """Each part has a say in proportion to its rows."""
    n_rows = sum(own.n_rows for own in samples)
    cells = [
        own.cells[:: math.ceil(len(own.cells) * n_rows / (own.n_rows * 2 * SAMPLE_CELLS))].cast(pa.string())
        for own in samples
        if own.n_rows
    ]
    padded = next((own.padded for own in samples if own.padded), None)
    are_whole = all(own.are_whole for own in samples)
    return Sample(pa.chunked_array(cells, pa.string()).combine_chunks(), n_rows, padded, are_whole)


def kind_of(sample: Sample) -> Kind:
    """What most of the cells are; reading then refuses the others."""
    if not len(cells := sample.cells) or _are_plain_fractions(cells):
        return Kind.NUMBER
    if len(worded := cells.filter(matches(cells, r"[\pL\pN]"))):  # a dash says nothing of the kind
        cells = worded
    # Where one word stands for "unknown", most rows may hold it but most values are still numbers.
    distinct = cells.unique()
    has_many = len(distinct) >= MIN_CODE_TEXTS

    def is_mostly(pattern: str) -> bool:
        return (has_many and _share(distinct, pattern) > 0.8) or _share(cells, pattern) > 0.5

    # 18.00.00 is a time, but 12.05.24 is a date, also beside a few that are mistyped.
    time_share = _share(cells, DOTTED_TIME)
    if time_share > 0.5 and all(_share(cells, own) < 0.8 * time_share for own in DOTTED_DATES):
        return Kind.TIME
    for kind in (Kind.INSTANT, Kind.TIME, Kind.DATETIME):
        if is_mostly(LIKE_A_DATE if kind == Kind.DATETIME else MOMENTS[kind][0]):
            return kind
    # Many values, or fractions that seldom recur. A few sizes like 500ml are sound categories.
    are_measured = has_many or (_share(distinct, r"\d[.,]\d") and 2 * len(distinct) > len(cells))
    if are_measured and is_mostly(WITH_A_UNIT):
        return Kind.NUMBER
    are_bounds = _share(distinct, "^[<>]") and _share(distinct, r"^[+-]?[\d.,]+$") < 0.5
    are_bands = not has_many and (are_bounds or _share(distinct, r"^\d+ ?\+$"))  # as in <100, or 0, 1, 2+
    are_dotted_codes = all_match(cells, IP_ADDRESS) or is_mostly(VERSION)
    if are_bands or are_dotted_codes or not is_mostly(LIKE_A_NUMBER) or code_in(sample):
        return Kind.CATEGORY
    return Kind.NUMBER


def code_in(sample: Sample) -> str | None:
    """A cell that shows whole numbers to be codes: one like 007, or like 'PC 17599' among many."""
    if not _has_only_whole_numbers(cells := sample.cells):
        return None
    texts = cells.filter(pc.invert(matches(cells, LIKE_A_NUMBER)))
    if len(texts.unique()) >= MIN_CODE_TEXTS and len(texts) >= MIN_CODE_SHARE * len(cells):
        return texts[0].as_py()
    return sample.padded


def marks_shown(columns: Sequence[pa.ChunkedArray], na_values: Sequence[str]) -> set[str]:
    """The decimal marks of those that hold numbers which only one mark fits."""
    samples = [sample_of(column, na_values, SAMPLE_CELLS, False) for column in columns]
    found = [(fitting_marks(sample.cells), sample) for sample in samples]
    return {marks[0] for marks, sample in found if len(marks) == 1 and kind_of(sample) == Kind.NUMBER}


def _share(cells: pa.Array, pattern: str) -> float:
    return pc.mean(matches(cells, pattern)).as_py()


def _are_plain_fractions(cells: pa.Array) -> bool:
    """The usual case, which spares compiling the long patterns."""
    return all_match(cells, r"^-?\d+(\.\d+)?(e-?\d+)?$") and pc.any(pc.match_substring(cells, ".")).as_py()


def _has_only_whole_numbers(cells: pa.Array) -> bool:
    others = cells.filter(pc.invert(matches(cells, WHOLE_NUMBER)))
    if len(others) == len(cells) or _are_plain_fractions(cells):
        return False
    return not len(others) or not _share(others, LIKE_A_NUMBER)


def _are_whole(cells: pa.Array) -> bool:
    try:
        cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return all_match(cells, EXACT_AS_A_FLOAT)
    return True
