"""A column of a file as categories, and as the levels that a model learned."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.columns import is_text, kind_of_type
from gputree.data.levels import as_floats, moments_as_levels
from gputree.data.schema import Feature, Kind
from gputree.files.cells import all_match, cleaned, is_among, matches
from gputree.files.formats import DOCUMENT, TYPED

UNPADDED_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?$"


def as_categories(column: pa.ChunkedArray, na_values: Sequence[str]) -> pa.ChunkedArray:
    """As a dictionary, so that each value is cleaned and later looked up only once."""
    encoded = column.dictionary_encode().combine_chunks()
    return _with_values(encoded, cleaned(encoded.dictionary, na_values))


def as_levels(
    column: pa.ChunkedArray, name: str, feature: Feature, form: str, na_values: Sequence[str]
) -> pa.ChunkedArray:
    """Cells take the spelling of the text levels that they stand for. A code like 007 stays text."""
    levels = pa.array(feature.levels, pa.large_string())
    encoded = column.dictionary_encode().combine_chunks()
    is_number = kind_of_type(encoded.dictionary.type, name) == Kind.NUMBER
    if is_number and feature.holds_text and _are_plain_numbers(levels):
        form = DOCUMENT
    elif not is_text(encoded.dictionary.type):
        return column
    cells = encoded.dictionary.cast(pa.large_string())
    usable = cleaned(cells, na_values)
    keys, level_keys = _keys(cells), _keys(levels)
    moments = moments_as_levels(usable, np.asarray(feature.levels))
    attempts = [(cells, levels), (usable, levels), (keys, level_keys), (moments, levels)]
    # A stored number has lost its spelling. With two decimals throughout, levels are amounts and no versions.
    if (form == DOCUMENT or all_match(levels, r"^-?\d+[.,]\d\d$")) and _are_plain_numbers(levels):
        attempts.append((_numbers(keys), _numbers(level_keys)))
    found = [levels.take(pc.index_in(own, known, skip_nulls=True)) for own, known in attempts]
    spelled = pc.coalesce(*found, usable)
    result = _with_values(encoded, pc.if_else(is_among(cells, na_values), None, spelled))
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


def _are_plain_numbers(levels: pa.Array) -> bool:
    """Whether some are numbers, and those lose nothing as such."""
    keys = _keys(levels)
    numbers = _numbers(keys).drop_null()
    return 0 < len(numbers) == len(numbers.unique()) and not pc.any(matches(keys, r"^0\d+$")).as_py()
