"""One column of one part, read as some kind or as a model learned it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import product, starmap
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.columns import is_text, kind_of_type, quantities, without_markers
from gputree.data.levels import as_floats, moments_as_levels, positions_in
from gputree.data.schema import Feature, Kind
from gputree.data.survey import part_column
from gputree.files.cells import Clue, all_match, cleaned, is_among, matches
from gputree.files.dates import MOMENTS, parse_moments
from gputree.files.evidence import KEPT, Column, Request, Seen, tally_of
from gputree.files.formats import DOCUMENT, TYPED, FileTable
from gputree.files.kinds import sample_of
from gputree.files.numbers import parse_numbers
from gputree.files.options import FileOptions

Markers = dict[str, list[float]]  # by kind
UNPADDED_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?$"
_LEVEL_KEYS = WeakKeyDictionary[Feature, tuple[pa.Array, pa.Array | None]]()  # all the parts need them


def read_cells(
    file: FileTable, name: str, column: Column, request: Request, guess: Seen, n_sampled: int
) -> tuple[pa.ChunkedArray, Seen]:
    """A column's values, and what they show. If they do not fit the guess, they are nulls and it says why."""
    kind, sample, levels = column.kind, None, None
    if column.role == KEPT:
        return file.table[name], Seen(kind)
    if kind is None and file.form != TYPED:
        sample = sample_of(file.table[name], request.options.na_value, n_sampled, column.is_categorical)
        kind = guess.kind or column.kind_in(sample)
    try:
        cells, clue = _parse_column(file, name, column._replace(kind=kind), request, guess.spelling)
        spelling = clue and clue.taken(guess.spelling)
        cells = _with_nulls_for(cells, markers_of(column, spelling, request))
        if column.key in request.surveyed:
            is_categorical = kind == Kind.CATEGORY or column.is_categorical
            levels = part_column(cells, column.name, is_categorical)
    except ValueError as error:
        return pa.nulls(len(file.table)), Seen(kind, sample, str(error))
    tally = tally_of(cells) if levels or file.form != TYPED else None
    return cells, Seen(kind, sample, None, clue, spelling, tally, levels)


def needs_parsing(cells: pa.ChunkedArray, kind: Kind | None) -> bool:
    return kind not in (None, Kind.CATEGORY) and is_text(cells.type)


def _parse_column(
    file: FileTable, name: str, column: Column, request: Request, guess: str | None
) -> tuple[pa.ChunkedArray, Clue | None]:
    """Text becomes numbers, moments or categories, with nulls for the words that mean missing."""
    cells, kind, options = file.table[name], column.kind, request.options
    if kind in (Kind.DURATION, Kind.FINE_DURATION) and is_text(cells.type):
        raise ValueError(f"Column {name!r} is a duration, which text has no form for. Use a Parquet file.")
    if kind in MOMENTS and is_text(cells.type):
        return parse_moments(cells, column.name, kind, options, guess or request.trained(column).spelling)
    if needs_parsing(cells, kind):
        return parse_numbers(file.number_cells(name), column.name, options, guess)
    if kind == Kind.CATEGORY and column.feature:
        return _as_levels(cells, column.name, column.feature, file.form, options.na_value), None
    if kind == Kind.CATEGORY and file.form != TYPED:  # each value is cleaned, and later looked up, only once
        encoded = cells.dictionary_encode().combine_chunks()
        return _with_values(encoded, cleaned(encoded.dictionary, options.na_value)), None
    if options.na_value and is_text(value_type(cells)):
        trimmed = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
        return pc.if_else(is_among(trimmed, options.na_value), None, cells), None
    return cells, None if file.form == TYPED else Clue((".",))  # converted as the file was split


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
    parsers = {kind: partial(parse_moments, kind=kind) for kind in (Kind.DATETIME, Kind.INSTANT, Kind.TIME)}
    for (kind, parse), text in product([(Kind.NUMBER, parse_numbers), *parsers.items()], texts):
        with suppress(ValueError):
            cells = parse(pa.chunked_array([[text]]), "", options=options, guess=spelling)[0].combine_chunks()
            if not cells.null_count and cells.type != pa.bool_() and np.isfinite(quantities(cells).values[0]):
                markers.setdefault(kind, []).append(float(quantities(cells).values[0]))
    return markers


def _with_nulls_for(cells: pa.ChunkedArray, markers: Markers) -> pa.ChunkedArray:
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


def _as_levels(
    column: pa.ChunkedArray, name: str, feature: Feature, form: str, na_values: Sequence[str]
) -> pa.ChunkedArray:
    """Cells take the spelling of the text levels that they stand for. A code like 007 stays text."""
    levels, (level_keys, level_numbers) = feature.arrow_levels, _keys_of_levels(feature)
    encoded = column.dictionary_encode().combine_chunks()
    is_number = kind_of_type(encoded.dictionary.type, name) == Kind.NUMBER
    if is_number and feature.holds_text and level_numbers is not None:
        form = DOCUMENT
    elif not is_text(encoded.dictionary.type):
        return column
    cells = encoded.dictionary.cast(levels.type)
    is_other = positions_in(cells, levels) < 0
    usable, keys = cleaned(others := cells.filter(is_other), na_values), _keys(others)
    moments = moments_as_levels(usable, np.asarray(feature.levels))
    attempts = [(usable, levels), (keys, level_keys), (moments, levels)]
    # A stored number has lost its spelling. With two decimals throughout, levels are amounts and no versions.
    if level_numbers is not None and (form == DOCUMENT or all_match(levels, r"^-?\d+[.,]\d\d$")):
        attempts.append((_numbers(keys), level_numbers))
    found = [levels.take(pa.array(own, mask=own < 0)) for own in starmap(positions_in, attempts)]
    spelled = pc.replace_with_mask(cells, is_other, pc.coalesce(*found, usable))
    is_marker = is_among(pc.utf8_trim_whitespace(cells), na_values)
    result = _with_values(encoded, pc.if_else(is_marker, None, spelled))
    blank = pc.index(level_keys, "").as_py()
    if blank < 0 or column.type != pa.string() or form == TYPED or "" in na_values:
        return result
    is_blank = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True)
    if feature.has_gaps and pc.any(is_blank).as_py():
        raise ValueError(
            f"Column {name!r} has empty cells, and in training it held both empty text and missing values. "
            "Pass --na-value '' to take them all as missing, or use a Parquet file."
        )
    return pc.if_else(is_blank, levels[blank], result.cast(levels.type))


def _with_values(encoded: pa.DictionaryArray, values: pa.Array) -> pa.ChunkedArray:
    if values.equals(encoded.dictionary):
        return pa.chunked_array([encoded])
    distinct = values.dictionary_encode()
    indices = distinct.indices.take(encoded.indices)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(indices, distinct.dictionary)])


def _keys(texts: pa.Array) -> pa.Array:
    """Without what another program that writes a file changes: spaces, accents' form, the decimal mark."""
    words = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFD"), r"[\s\pZ]+", " ")
    keys = pc.replace_substring_regex(pc.utf8_trim_whitespace(words), r"^(-?\d+)[.,]0$", r"\1")
    keys = pc.replace_substring_regex(keys, r"^(-?\d+),(\d+)$", r"\1.\2")
    return pc.if_else(matches(keys, "^(true|false)$"), pc.utf8_lower(keys), keys)


def _numbers(keys: pa.Array) -> pa.Array:
    return as_floats(pc.if_else(matches(keys, UNPADDED_NUMBER), keys, None))


def _keys_of_levels(feature: Feature) -> tuple[pa.Array, pa.Array | None]:
    """And their numbers, if some are numbers and those lose nothing as such."""
    if feature not in _LEVEL_KEYS:
        numbers = _numbers(keys := _keys(feature.arrow_levels))
        are_apart = 0 < pc.count(numbers).as_py() == pc.count_distinct(numbers).as_py()
        are_plain = are_apart and not pc.any(matches(keys, r"^0\d+$")).as_py()
        _LEVEL_KEYS[feature] = keys, numbers if are_plain else None
    return _LEVEL_KEYS[feature]
