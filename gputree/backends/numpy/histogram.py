"""Sum each row's channels into the slot of each of its cells."""

import numpy as np

from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL, Channels
from gputree.core.types import Array
from gputree.data.table import CHUNK_CELLS, spans

# Pairs of each row's channel and what the row adds to it.
Amounts = list[tuple[Array, Array]]


def add_rows(
    histograms: Array, buffer_of_row: Array, rows: Array, binned: Array, offsets: Array, added: Amounts
) -> None:
    """`histograms` has the shape (buffers, slots, channels)."""
    _, n_slots, width = histograms.shape
    for span in spans(len(rows), max(CHUNK_CELLS // binned.shape[1], 1)):
        slots = buffer_of_row[span, None] * n_slots + offsets[:-1] + binned[rows[span]]
        for channel, amount in added:
            cells = slots * width + channel[span, None]
            np.add.at(histograms.reshape(-1), cells.ravel(), np.repeat(amount[span], binned.shape[1]))


def amounts(channels: Channels, labels: Array, weights: Array, values: Array) -> Amounts:
    one = np.ones_like(weights)
    weight = weights if channels.weighted else one
    if channels.has_classes:
        added = [(labels, weight)]
    else:
        added = [(WEIGHT_CHANNEL * one, weight), (VALUE_CHANNEL * one, values)]
    return [*added, ((channels.width - 1) * one, one)] if channels.weighted else added
