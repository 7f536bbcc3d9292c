"""One column of one part, read as some kind or as a model learned it."""

from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.columns import is_text, kind_of_type, quantities, without_markers
from gputree.data.schema import Kind
from gputree.data.texts import MISSING_WORDS
from gputree.files.categories import as_categories, as_levels
from gputree.files.cells import Clue, Parsed, cleaned, is_among
from gputree.files.dates import MOMENTS, parse_moments
from gputree.files.evidence import KEPT, Column, Request
from gputree.files.formats import TYPED, FileTable
from gputree.files.numbers import parse_numbers
from gputree.files.options import FileOptions

MARKER_KINDS = (Kind.NUMBER, Kind.DATETIME, Kind.INSTANT, Kind.TIME)

Markers = dict[str, list[float]]  # by kind


def needs_parsing(cells: pa.ChunkedArray, kind: Kind | None) -> bool:
    return kind not in (None, Kind.CATEGORY) and is_text(cells.type)


def parse_column(file: FileTable, name: str, column: Column, kind: Kind | None, request: Request) -> Parsed:
    """Text becomes numbers, moments or categories, with nulls for the words that mean missing."""
    cells, options = file.table[name], request.options
    if needs_parsing(cells, kind):
        cells = cells if kind in MOMENTS else file.number_cells(name)
        return _parse(cells, column.name, kind, options, request.trained(column).spelling)
    if kind == Kind.CATEGORY and column.feature:
        cells = as_levels(cells, column.name, column.feature, file.form, options.na_value)
    elif kind == Kind.CATEGORY and file.form != TYPED:
        cells = as_categories(cells, options.na_value)
    elif column.role != KEPT and options.na_value and is_text(value_type(cells)):
        cells = pc.if_else(is_among(cells.cast(pa.large_string()), options.na_value), None, cells)
    elif file.form != TYPED and pa.types.is_floating(cells.type):  # converted as the file was split
        cells = pa.chunked_array([cells.combine_chunks()])
        return Parsed(lambda spelling: cells, Clue((".",)))
    return Parsed(lambda spelling: cells, None)


def _parse(
    cells: pa.ChunkedArray, name: str, kind: Kind | None, options: FileOptions, usual: str | None
) -> Parsed:
    if kind in (Kind.DURATION, Kind.FINE_DURATION):
        raise ValueError(f"Column {name!r} is a duration, which text has no form for. Use a Parquet file.")
    if kind is not None and kind in MOMENTS:
        return parse_moments(cleaned(cells, (*MISSING_WORDS, *options.na_value)), name, kind, options, usual)
    return parse_numbers(cells, name, options.na_value, options.decimal)


def markers_of(column: Column, spelling: str | None, request: Request) -> Markers:
    """A model's own are not parsed again, since this file may have another spelling."""
    saved_spelling, _, saved = request.trained(column)
    known = request.saved_markers if saved_spelling or saved else ()
    texts = [own for own in request.options.na_value if own not in known]
    given = _parsed_markers(tuple(texts), spelling, request.options.first_year)
    return {kind: [*saved.get(kind, ()), *given.get(kind, ())] for kind in {**saved, **given}}


@lru_cache(64)
def _parsed_markers(texts: tuple[str, ...], spelling: str | None, first_year: int | None) -> Markers:
    """What the markers are as numbers, and in microseconds, in a column of that spelling."""
    markers, options = Markers(), FileOptions(first_year=first_year)
    for kind, text in ((kind, text) for kind in MARKER_KINDS for text in texts):
        with suppress(ValueError):
            parsed = _parse(pa.chunked_array([[text]]), "", kind, options, spelling)
            cells = parsed.spelled(spelling).combine_chunks()
            if not cells.null_count and cells.type != pa.bool_() and np.isfinite(quantities(cells).values[0]):
                markers.setdefault(kind, []).append(float(quantities(cells).values[0]))
    return markers


def with_nulls_for(cells: pa.ChunkedArray, markers: Markers) -> pa.ChunkedArray:
    """A marker such as -999 is missing however it is spelled or typed."""
    if not markers or cells.null_count == len(cells):
        return cells
    kind = kind_of_type(value_type(cells), "")
    if not (own := markers.get(Kind.DATETIME if kind == Kind.DATE else kind)):
        return cells
    values = quantities(cells.cast(value_type(cells)).combine_chunks())
    return pc.if_else(without_markers(values, own).missing, None, cells)


def value_type(cells: pa.ChunkedArray) -> pa.DataType:
    return cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
