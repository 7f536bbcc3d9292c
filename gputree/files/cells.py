"""What the readers of a column share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPREADSHEET_ERRORS = (
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
    *("#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#nom?", "#nombre!"),
)
SAMPLE_CELLS = 2000


class Clue(NamedTuple):
    """What a column's cells show of their spelling."""

    fits: tuple[str, ...] = ()  # decimal marks or date orders; none if all give the same
    doubt: str | None = None  # where the first cell is that they read differently
    date_shape: str | None = None  # None for numbers
    has_commas: bool = False


class Parsed(NamedTuple):
    values: Callable[[str | None], pa.ChunkedArray]  # takes one of the spellings that fit, or None for any
    clue: Clue = Clue()
    error: str | None = None  # if it has one, its values are nulls


def cleaned(column: pa.ChunkedArray, missing_words: Sequence[str]) -> pa.ChunkedArray:
    """Without outer spaces, and with nulls for empty cells, spreadsheet errors and these words."""
    trimmed = pc.utf8_trim_whitespace(column)
    missing = pc.utf8_lower(pa.array(["", *SPREADSHEET_ERRORS, *map(str.strip, missing_words)]))
    return pc.if_else(pc.is_in(pc.utf8_lower(trimmed), missing), None, trimmed)


def is_among(cells: pa.ChunkedArray, words: Sequence[str]) -> pa.ChunkedArray:
    """Whatever their case and outer spaces."""
    return pc.is_in(
        *(pc.utf8_lower(pc.utf8_trim_whitespace(own)) for own in (cells, pa.array(words, cells.type)))
    )


def some_cells(column: pa.ChunkedArray, n_cells: int) -> pa.Array:
    """From all over the column, in one chunk: a pattern is compiled anew for each."""
    chunks = column.chunks
    if len(column) > n_cells:
        per_chunk, rng = n_cells // len(chunks) + 1, np.random.default_rng(0)
        chunks = [chunk.take(rng.integers(0, len(chunk), per_chunk)) for chunk in chunks if len(chunk)]
    return pa.chunked_array(chunks, column.type).combine_chunks()


def matches(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, pattern, ignore_case=True)


def all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    # The first cells usually say no.
    return all(pc.all(matches(part, pattern), min_count=0).as_py() for part in (cells[:SAMPLE_CELLS], cells))


def first_of(cells: pa.ChunkedArray, mask: pa.ChunkedArray) -> str:
    """Where the first of some cells is, and what it holds."""
    row = pc.index(mask, True).as_py()
    return f"row {row + 1:,}: {cells[row].as_py()[:40]!r}"
