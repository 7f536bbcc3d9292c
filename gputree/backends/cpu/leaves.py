"""The passes over exact targets from which regression leaves get their means and variances."""

import numpy as np

from gputree.backends.cpu.intrinsics import at
from gputree.backends.cpu.jit import kernel
from gputree.backends.cpu.state import TrainingData, tree_start
from gputree.backends.row_ranges import PIECE_COUNT, PIECE_OWNER, PIECE_START
from gputree.core.records import LeafScales
from gputree.core.targets import weighted_units
from gputree.core.types import Array


@kernel
def target_ranges(data: TrainingData, pieces: Array, ranges: Array) -> None:
    exact = at(data.exact, 0)
    for piece in range(len(pieces)):
        rows = at(data.rows, pieces[piece, PIECE_START])
        lowest, highest = np.inf, -np.inf
        for position in range(pieces[piece, PIECE_COUNT]):
            target = exact[rows[position]]
            lowest, highest = min(lowest, target), max(highest, target)
        ranges[piece, 0], ranges[piece, 1] = lowest, highest


@kernel
def target_moments(
    data: TrainingData, whole_weights: bool, scales: LeafScales, pieces: Array, moments: Array
) -> None:
    exact = at(data.exact, 0)
    for piece in range(len(pieces)):
        rows, leaf = at(data.rows, pieces[piece, PIECE_START]), pieces[piece, PIECE_OWNER]
        weights = at(data.weights, tree_start(data, pieces[piece, PIECE_START]))
        shrink, origin = scales.shrink[leaf], scales.origin[leaf]
        stretch, unit = scales.stretch[leaf], scales.unit[leaf]
        total = total_square = 0
        for position in range(pieces[piece, PIECE_COUNT]):
            row = rows[position]
            scaled = (exact[row] * shrink - origin) * stretch
            weight = weights[row * data.row_step] if data.weighted else 1
            total += weighted_units(scaled * unit, weight, whole_weights)
            total_square += weighted_units(scaled * scaled * unit, weight, whole_weights)
        moments[piece, 0], moments[piece, 1] = total, total_square
