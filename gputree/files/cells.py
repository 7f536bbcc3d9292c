"""What the readers of a column share."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.columns import as_floats

SPREADSHEET_ERRORS = (
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
    *("#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#nom?", "#nombre!"),
)
# Among text these are categories: NA may be Namibia.
MISSING_WORDS = ("na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "?", "\\n")
NUMBER_MARKER = r"-?\d+(\.\d+)?([eE][+-]?\d+)?"
SAMPLE_CELLS = 2000


def cleaned(column: pa.ChunkedArray, missing_words: Sequence[str]) -> pa.ChunkedArray:
    """Without outer spaces, and with nulls for empty cells, spreadsheet errors and these words."""
    trimmed = pc.utf8_trim_whitespace(column)
    missing = pc.utf8_lower(pa.array(["", *SPREADSHEET_ERRORS, *map(str.strip, missing_words)]))
    return pc.if_else(pc.is_in(pc.utf8_lower(trimmed), missing), None, trimmed)


def as_categories(column: pa.ChunkedArray, missing_words: Sequence[str]) -> pa.ChunkedArray:
    """`cleaned`, as a dictionary, so that each value is cleaned and later looked up only once."""
    encoded = column.dictionary_encode().combine_chunks()
    levels = cleaned(encoded.dictionary, missing_words).dictionary_encode()
    return pa.chunked_array(
        [pa.DictionaryArray.from_arrays(levels.indices.take(encoded.indices), levels.dictionary)]
    )


def without_markers(column: pa.ChunkedArray, markers: Sequence[str]) -> pa.ChunkedArray:
    """Nulls for these cells of a typed column. A marker such as -999 is missing however it is spelled."""
    is_, type_ = pa.types, column.type
    if not markers:
        return column
    if is_.is_dictionary(type_):
        return without_markers(column.cast(type_.value_type), markers).dictionary_encode()
    if is_.is_string_view(type_):
        return without_markers(column.cast(pa.large_string()), markers)
    if is_.is_string(type_) or is_.is_large_string(type_):
        cells, missing = (pc.utf8_lower(pc.utf8_trim_whitespace(own)) for own in (column, pa.array(markers)))
    elif is_.is_integer(type_) or is_.is_floating(type_) or is_.is_decimal(type_):
        numbers = np.array([float(text) for text in markers if re.fullmatch(NUMBER_MARKER, text)])
        with np.errstate(over="ignore"):  # as the column would round them
            numbers = numbers.astype(type_.to_pandas_dtype() if is_.is_floating(type_) else float)
        cells, missing = as_floats(column), pa.array(numbers[np.isfinite(numbers)].astype(float))
    else:
        return column
    return pc.if_else(pc.is_in(cells, missing), None, column)


def sample_of(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells from all over the column, in one chunk: a pattern is compiled anew for each."""
    chunks = column.chunks
    if len(column) > SAMPLE_CELLS:
        per_chunk, rng = SAMPLE_CELLS // len(chunks) + 1, np.random.default_rng(0)
        chunks = [chunk.take(rng.integers(0, len(chunk), per_chunk)) for chunk in chunks if len(chunk)]
    return pa.chunked_array([pa.chunked_array(chunks, column.type).combine_chunks()])


def matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, pattern, ignore_case=True)


def all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    # The first cells usually say no.
    return all(pc.all(matches(part, pattern), min_count=0).as_py() for part in (cells[:SAMPLE_CELLS], cells))


def first_of(cells: pa.ChunkedArray, mask: pa.ChunkedArray) -> str:
    """Where the first of some cells is, and what it holds."""
    row = pc.index(mask, True).as_py()
    return f"row {row + 1:,}: {cells[row].as_py()[:40]!r}"
