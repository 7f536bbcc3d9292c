"""Divides a histogram's columns into the tiles that blocks count; see `kernels/histogram.cu`."""

from typing import NamedTuple

import numpy as np

from gputree.backends.cuda.tuning import WORD_FEATURES
from gputree.core.records import Channels
from gputree.core.types import Array

WORD_BYTES = 4
FLUSHED_BINS = 4  # neighbours that `each_sum` takes together


class Tile(NamedTuple):
    """As in histogram.cu."""

    first_word: int
    n_words: int
    word_bits: int
    n_bins: int

    @property
    def plane_words(self) -> int:
        return self.n_bins * (WORD_FEATURES << self.word_bits)


def shared_bytes(plane_words: int, channels: Channels) -> int:
    """A wide sum takes a plane for each of its two words, but a count needs only one."""
    is_wide = channels.histogram_type.itemsize > WORD_BYTES
    return WORD_BYTES * plane_words * (2 * channels.width - 1 if is_wide else channels.width)


def tiles_of(slot_starts: Array, channels: Channels, max_bytes: int, max_words: int) -> list[Tile]:
    """Each is as wide as fits. A word that does not fit alone is counted in device memory."""
    column_bins = -(-np.diff(slot_starts) // FLUSHED_BINS) * FLUSHED_BINS
    word_bins = np.maximum.reduceat(column_bins, np.arange(0, len(column_bins), WORD_FEATURES)).tolist()

    def tile_at(first: int, n_words: int) -> Tile:
        tile = Tile(first, n_words, (n_words - 1).bit_length(), max(word_bins[first : first + n_words]))
        if shared_bytes(tile.plane_words, channels) <= max_bytes:
            return tile
        return tile_at(first, 1 << (tile.word_bits - 1)) if n_words > 1 else tile._replace(n_bins=0)

    tiles, first = [], 0
    while first < len(word_bins):
        tiles.append(tile_at(first, min(max_words, len(word_bins) - first)))
        first += tiles[-1].n_words
    return tiles
