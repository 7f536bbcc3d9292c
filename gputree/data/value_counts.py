"""Add up the counts of values that the parts of a table have made, where the values may be millions."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.hashing import mix
from gputree.core.types import KEY, Array
from gputree.data.levels import TEXT

WORD_BYTES = 8


def merged_counts(chunks: Sequence[pa.Array], counts: Array) -> tuple[pa.ChunkedArray, Array]:
    """The distinct values and their sums of `counts`. The chunks hold text, int64 or float64, and no null."""
    widest = next(own for own in (TEXT, pa.float64(), pa.int64()) if own in {each.type for each in chunks})
    values = pa.chunked_array([own.cast(widest, safe=False) for own in chunks])
    may_recur = _may_recur(values) if widest == TEXT and len(values) else np.ones(len(values), bool)
    if not may_recur.any():
        return values, counts
    encoded = values.filter(may_recur).dictionary_encode().chunks  # they share one dictionary
    sums = np.zeros(len(distinct := encoded[0].dictionary), np.int64)
    np.add.at(sums, np.concatenate([own.indices.to_numpy() for own in encoded]), counts[may_recur])
    others = values.filter(~may_recur)
    return pa.chunked_array([distinct, *others.chunks]), np.append(sums, counts[~may_recur])


def _may_recur(texts: pa.ChunkedArray) -> Array:
    """A text occurs once if no other has its two ends.

    Sorting those as numbers takes half the time of hashing an identifier, and a quarter of the memory.
    """
    keys = np.concatenate([mix(_word(own, 0, WORD_BYTES)) ^ _word(own, -WORD_BYTES) for own in texts.chunks])
    ordered = np.sort(keys)
    repeated = pc.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    return pc.is_in(keys, repeated).to_numpy(zero_copy_only=False)


def _word(texts: pa.Array, *bounds: int) -> Array:
    piece = pc.binary_slice(texts.view(pa.large_binary()), *bounds)
    padded = pc.ascii_lpad(piece.view(TEXT), WORD_BYTES)
    return np.frombuffer(padded.buffers()[2], KEY, len(texts))
