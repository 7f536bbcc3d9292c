"""Sum each row's channels into the slot of each of its cells."""

import numpy as np

from gputree.core.records import VALUE_CHANNEL, WEIGHT_CHANNEL
from gputree.core.targets import Targets
from gputree.core.types import SUM, Array
from gputree.data.table import CHUNK_CELLS, spans


def add_rows(
    histograms: Array, buffer_of_row: Array, rows: Array, binned: Array, offsets: Array, targets: Targets
) -> None:
    """`histograms` has the shape (buffers, slots, channels)."""
    _, n_slots, width = histograms.shape
    for span in spans(len(rows), max(CHUNK_CELLS // binned.shape[1], 1)):
        slots = buffer_of_row[span, None] * n_slots + offsets[:-1] + binned[rows[span]]
        for channel, amount in amounts(targets, rows[span, None]):
            cells = slots * width + channel
            np.add.at(histograms.reshape(-1), cells.ravel(), np.broadcast_to(amount, cells.shape).ravel())


def amounts(targets: Targets, rows: Array) -> list[tuple[Array | int, Array]]:
    """What the rows add, and to which channels."""
    channels = targets.channels
    one = np.ones(rows.shape, SUM)
    weight = targets.weights[rows] if channels.weighted else one
    added: list[tuple[Array | int, Array]]
    if channels.n_classes:
        added = [(targets.labels[rows], weight)]
    else:
        added = [(WEIGHT_CHANNEL, weight), (VALUE_CHANNEL, targets.values[rows])]
    if channels.weighted:
        added.append((channels.width - 1, one))
    return added
