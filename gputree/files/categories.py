"""A column of a file as categories, and as the levels that a model learned."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.columns import is_text, kind_of_type
from gputree.data.levels import as_floats, moments_as_levels, respelled
from gputree.data.schema import Feature, Kind, spelling_key
from gputree.files.cells import all_match, cleaned, is_among, matches
from gputree.files.file_table import DOCUMENT, TYPED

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
    attempts = [(moments_as_levels(usable, np.asarray(feature.levels)), levels)]
    # A stored number has lost its spelling. With two decimals throughout, levels are amounts and no versions.
    if (form == DOCUMENT or all_match(levels, r"^-?\d+[.,]\d\d$")) and _are_plain_numbers(levels):
        attempts.append((_numbers(_keys(cells)), _numbers(_keys(levels))))
    found = [levels.take(pc.index_in(own, known, skip_nulls=True)) for own, known in attempts]
    spelled = pc.coalesce(respelled(cells, feature), *found, usable)
    result = _with_values(encoded, pc.if_else(is_among(cells, na_values), None, spelled))
    blank = feature.level_like("")
    if blank is None or column.type != pa.string() or form == TYPED or "" in na_values:
        return result
    is_blank = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True)
    if feature.has_gaps and pc.any(is_blank).as_py():
        raise ValueError(
            f"Column {name!r} has empty cells, and in training it held both empty text and missing values. "
            "Pass --na-value '' to take them all as missing, or use a Parquet file."
        )
    return pc.if_else(is_blank, pa.scalar(blank, levels.type), result.cast(levels.type))


def _with_values(encoded: pa.DictionaryArray, values: pa.Array) -> pa.ChunkedArray:
    distinct = values.dictionary_encode()
    return pa.chunked_array(
        [pa.DictionaryArray.from_arrays(distinct.indices.take(encoded.indices), distinct.dictionary)]
    )


def _keys(texts: pa.Array) -> pa.Array:
    return pa.array([None if text is None else spelling_key(text) for text in texts.to_pylist()], texts.type)


def _numbers(keys: pa.Array) -> pa.Array:
    return as_floats(pc.if_else(matches(keys, UNPADDED_NUMBER), keys, None))


def _are_plain_numbers(levels: pa.Array) -> bool:
    """Whether some are numbers, and those lose nothing as such."""
    keys = _keys(levels)
    numbers = _numbers(keys).drop_null()
    return 0 < len(numbers) == len(numbers.unique()) and not pc.any(matches(keys, r"^0\d+$")).as_py()
