"""One column of a file, read as some kind or as a model learned it."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.columns import is_text, kind_of_type, quantities, without_markers
from gputree.data.schema import Feature, Kind, LevelType
from gputree.data.texts import MISSING_WORDS
from gputree.files.categories import as_categories, as_levels
from gputree.files.cells import Parsed, cleaned, is_among
from gputree.files.dates import MOMENTS, parse_moments
from gputree.files.file_table import TYPED, FileTable
from gputree.files.kinds import Sample, code_in, kind_of
from gputree.files.numbers import parse_numbers
from gputree.files.options import FileOptions

MARKER_KINDS = (Kind.NUMBER, Kind.DATETIME, Kind.INSTANT, Kind.TIME)
MOMENT_LEVELS = {
    LevelType.DATETIME: Kind.DATETIME,
    LevelType.INSTANT: Kind.INSTANT,
    LevelType.TIME: Kind.TIME,
}

Markers = dict[str, list[float]]  # by kind


class Wanted(NamedTuple):
    """How to read a column. Without a kind it is handed on as it is stored."""

    name: str
    kind: Kind | None = None
    feature: Feature | None = None  # whose levels it should match
    # The kind is to be told from the cells, and holds only for text files.
    is_guessed: bool = False
    # The kinds that a guess may give. Codes are numbers only if all are whole, so 1.1 and 1.10 stay apart.
    is_target: bool = False
    are_codes: bool = False
    code: str | None = None  # a cell that made the guess take whole numbers as categories
    remedy: str = ""  # ends a message about its cells

    @classmethod
    def like(cls, name: str, feature: Feature) -> "Wanted":
        if feature.levels is None or not len(feature.levels):
            return cls(name, feature.kind)
        if feature.levels.dtype != object:
            return cls(name, Kind.NUMBER, feature)
        return cls(name, MOMENT_LEVELS.get(feature.level_type, Kind.CATEGORY), feature)

    def guessed_from(self, sample: Sample) -> "Wanted":
        kind = kind_of(sample)
        if self.are_codes or self.is_target:
            is_number = kind == Kind.NUMBER and (sample.are_whole or not self.are_codes)
            return self._replace(kind=Kind.NUMBER if is_number else Kind.CATEGORY)
        return self._replace(kind=kind, code=code_in(sample) if kind == Kind.CATEGORY else None)

    def is_parsed_in(self, file: FileTable, own_name: str) -> bool:
        is_as_stored = self.kind in (None, Kind.CATEGORY) or (self.is_guessed and file.form == TYPED)
        return not is_as_stored and is_text(file.table[own_name].type)


def parse_column(
    file: FileTable, own_name: str, wanted: Wanted, options: FileOptions, saved_spelling: str | None
) -> Parsed:
    """Text becomes numbers or moments, with nulls for the words that mean missing."""
    if wanted.is_parsed_in(file, own_name):
        assert wanted.kind is not None
        column = file.table[own_name] if wanted.kind in MOMENTS else file.number_cells(own_name)
        return _parse(column, wanted.name, wanted.kind, options, saved_spelling)
    column = file.table[own_name]
    if wanted.kind == Kind.CATEGORY and wanted.feature:
        column = as_levels(column, wanted.name, wanted.feature, file.form, options.na_value)
    elif wanted.kind == Kind.CATEGORY and file.form != TYPED:
        column = as_categories(column, options.na_value)
    elif wanted.kind and options.na_value and is_text(_value_type(column)):
        column = pc.if_else(is_among(column.cast(pa.large_string()), options.na_value), None, column)
    return Parsed(lambda spelling: column)


def _parse(column: pa.ChunkedArray, name: str, kind: Kind, options: FileOptions, usual: str | None) -> Parsed:
    if kind in (Kind.DURATION, Kind.FINE_DURATION):
        raise ValueError(f"Column {name!r} is a duration, which text has no form for. Use a Parquet file.")
    if kind in MOMENTS:
        cells = cleaned(column, (*MISSING_WORDS, *options.na_value))
        return parse_moments(cells, name, kind, options.date_order, usual)
    return parse_numbers(column, name, options.na_value, options.decimal)


@lru_cache(64)
def parsed_markers(texts: tuple[str, ...], spelling: str | None) -> Markers:
    """What the markers are as numbers, and in microseconds, in a column of that spelling."""
    markers = Markers()
    for kind, text in ((kind, text) for kind in MARKER_KINDS for text in texts):
        with suppress(ValueError):
            parsed = _parse(pa.chunked_array([[text]]), "", kind, FileOptions(), spelling)
            values = parsed.values(spelling if spelling in parsed.clue.fits else None).combine_chunks()
            if (
                not values.null_count
                and values.type != pa.bool_()
                and np.isfinite(quantities(values).values[0])
            ):
                markers.setdefault(kind, []).append(float(quantities(values).values[0]))
    return markers


def with_nulls_for(column: pa.ChunkedArray, markers: Markers) -> pa.ChunkedArray:
    """A marker such as -999 is missing however it is spelled or typed."""
    if not markers or column.null_count == len(column):
        return column
    kind = kind_of_type(_value_type(column), "")
    if not (own := markers.get(Kind.DATETIME if kind == Kind.DATE else kind)):
        return column
    values = quantities(column.cast(_value_type(column)).combine_chunks())
    return pc.if_else(without_markers(values, own).missing, None, column)


def _value_type(column: pa.ChunkedArray) -> pa.DataType:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type
