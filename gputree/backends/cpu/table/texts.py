"""Find a column's distinct short texts by comparing whole words.

Predicting a frame with text columns is 1.2 to 1.5 times as fast with it as with Arrow's dictionary encoding.
"""

import numpy as np
import pyarrow as pa

from gputree.backends.cpu.native.intrinsics import Pointer, at, load_word
from gputree.backends.cpu.native.jit import inline, kernel
from gputree.backends.cpu.native.structs import read_only
from gputree.core.hashing import GOLDEN_STEP
from gputree.core.types import KEY, Array

WORD_BYTES, KEY_BYTES = 8, 24
# The table fits the second-level cache and stays mostly empty.
SLOT_BITS, MAX_TEXTS, MAX_PROBES = 17, (1 << 15) - 1, 64
EMPTY = DECLINED = -1


def index_texts(cells: pa.Array) -> tuple[pa.Array, Array] | None:
    """A `TextIndexer`. It declines a column of very many texts, or with one of KEY_BYTES or more."""
    _, offsets, letters = cells.buffers()
    is_missing = cells.is_null().to_numpy(zero_copy_only=False) if cells.null_count else np.empty(0, bool)
    first_rows, index = np.empty(MAX_TEXTS, np.int64), np.empty(len(cells), np.int16)
    n_texts = _index_texts(
        read_only(np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)),
        read_only(np.frombuffer(letters or b"", np.uint8)),
        read_only(is_missing),
        np.full(1 << SLOT_BITS, EMPTY, np.int16),
        np.empty(3 * MAX_TEXTS, KEY),
        first_rows,
        index,
    )
    return None if n_texts == DECLINED else (cells.take(first_rows[:n_texts]), index)


@kernel
def _index_texts(
    offsets: Array,
    all_letters: Array,
    is_missing: Array,
    table: Array,
    keys: Array,
    first_rows: Array,
    index: Array,
) -> int:
    starts, letters, slots, n_texts = at(offsets, 0), at(all_letters, 0), at(table, 0), 0
    for row in range(len(index)):
        if len(is_missing) and is_missing[row]:
            at(index, row)[0] = -1
            continue
        text, length = at(letters, starts[row]), starts[row + 1] - starts[row]
        if length >= KEY_BYTES:
            return DECLINED
        first, second, third = _key(text, length, len(all_letters) - starts[row])
        stirred = third if length < WORD_BYTES else third ^ _stirred(_stirred(first) ^ second)
        slot = np.int64((stirred * KEY(GOLDEN_STEP)) >> KEY(64 - SLOT_BITS))
        for _ in range(MAX_PROBES):
            if slots[slot] == EMPTY:
                if n_texts == MAX_TEXTS:
                    return DECLINED
                new = at(keys, 3 * n_texts)
                new[0], new[1], new[2] = first, second, third
                slots[slot], first_rows[n_texts] = n_texts, row
                n_texts += 1
            known = at(keys, 3 * slots[slot])
            if not (known[0] ^ first) | (known[1] ^ second) | (known[2] ^ third):
                break
            slot = (slot + 1) & ((1 << SLOT_BITS) - 1)
        else:
            return DECLINED
        at(index, row)[0] = slots[slot]
    return n_texts


@inline
def _key(text: Pointer, length: int, n_readable: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Three words that no other text has: the whole words, and last the remaining bytes below the length."""
    if length < WORD_BYTES:
        return KEY(0), KEY(0), _short_word(text, length, n_readable) | KEY(length << 56)
    second = load_word(at(text, WORD_BYTES)) if length >= 2 * WORD_BYTES else KEY(0)
    n_whole = length & -WORD_BYTES
    rest = _short_word(at(text, n_whole), length - n_whole, n_readable - n_whole)
    return load_word(text), second, rest | KEY(length << 56)


@inline
def _short_word(text: Pointer, length: int, n_readable: int) -> np.uint64:
    if n_readable >= WORD_BYTES:
        return load_word(text) & KEY((1 << 8 * length) - 1)
    word = KEY(0)
    for place in range(length):
        word |= KEY(text[place]) << KEY(8 * place)
    return word


@inline
def _stirred(key: np.uint64) -> np.uint64:
    key *= KEY(GOLDEN_STEP)
    return key ^ (key >> KEY(32))
