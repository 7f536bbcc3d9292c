"""What the readers of a column share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPREADSHEET_ERRORS = (
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
    *("#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#nom?", "#nombre!"),
)
SAMPLE_CELLS = 2000
PROBED_CELLS = 100  # they usually show already that a column does not match


class Clue(NamedTuple):
    """What a column's cells show of their spelling."""

    fits: tuple[str, ...] = ()  # decimal marks or date orders; none if all give the same
    doubt: str | None = None  # where the first cell is that they read differently
    date_shape: str | None = None  # None for numbers
    has_commas: bool = False
    short_year_ends: Mapping[str, tuple[int, int]] = {}  # by order: the first and last day with a short year

    def taken(self, guess: str | None) -> str | None:
        """The spelling that the cells are read by."""
        return guess if guess in self.fits or not self.fits else self.fits[0]


def cleaned(column: pa.ChunkedArray, missing_words: Sequence[str]) -> pa.ChunkedArray:
    """Without outer spaces, and with nulls for empty cells, spreadsheet errors and these words."""
    cells = pc.utf8_trim_whitespace(column)
    return pc.if_else(is_among(cells, ["", *SPREADSHEET_ERRORS, *missing_words]), None, cells)


def is_among(trimmed: pa.ChunkedArray, words: Sequence[str]) -> pa.ChunkedArray:
    """Whatever their case."""
    lower = pc.ascii_lower if "".join(words).isascii() else pc.utf8_lower
    return pc.is_in(lower(trimmed), lower(pc.utf8_trim_whitespace(pa.array(words, trimmed.type))))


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
    tried = (cells[:PROBED_CELLS], cells) if len(cells) > SAMPLE_CELLS else (cells,)
    return all(pc.all(matches(part, pattern), min_count=0).as_py() for part in tried)


def first_of(cells: pa.ChunkedArray, mask: pa.ChunkedArray) -> str:
    """Where the first of some cells is, and what it holds."""
    row = pc.index(mask, True).as_py()
    return f"row {row + 1:,}: {cells[row].as_py()[:40]!r}"


def may_hold(cells: pa.ChunkedArray, characters: bytes) -> bool:
    """A look at the cells' memory, which is far quicker than a pattern."""
    texts = (chunk.buffers()[2].to_pybytes() for chunk in cells.chunks if len(chunk))
    return any(character in text for text in texts for character in characters)
