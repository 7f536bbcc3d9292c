"""The passes over exact targets from which regression leaves get their means and variances."""

from typing import Self

import numpy as np

from gputree.backends.cpu.grow.state import (
    Growth,
    Node,
    Piece,
    Sample,
    tree_start,
)
from gputree.backends.cpu.native.intrinsics import at
from gputree.backends.cpu.native.routines import routine
from gputree.backends.cpu.native.structs import Floats, Ints, Struct
from gputree.core.leaf_statistics import leaf_scales, mean_and_variance
from gputree.core.targets import weighted_units

N_SCALES = 4  # as in `LeafScales`


class LeafScratch(Struct):
    scales: Floats
    moments: Ints

    @classmethod
    def allocate(cls) -> Self:
        return cls.scratch(scales=N_SCALES, moments=2)


class LeafPass(Struct):
    growth: Growth
    pieces: Piece
    scales: Floats  # (leaves, N_SCALES)
    ranges: Floats  # (pieces, 2)
    moments: Ints  # (pieces, 2)


@routine
def _find_range(sample: Sample, start: int, n_rows: int, bounds: Floats) -> None:
    lowest, highest = np.inf, -np.inf
    for place in range(start, start + n_rows):
        target = sample.exact[sample.rows[place]]
        lowest, highest = min(lowest, target), max(highest, target)
    bounds[0], bounds[1] = lowest, highest


@routine
def _sum_moments(
    growth: Growth, sample: Sample, start: int, n_rows: int, scales: Floats, moments: Ints
) -> None:
    shrink, origin, stretch, unit = scales[0], scales[1], scales[2], scales[3]
    weights, total, total_square = at(sample.weights, tree_start(sample, start)), 0, 0
    for place in range(start, start + n_rows):
        row = sample.rows[place]
        scaled = (sample.exact[row] * shrink - origin) * stretch
        weight = weights[row * sample.row_step] if growth.weighted else 1
        total += weighted_units(scaled * unit, weight, growth.whole_weights)
        total_square += weighted_units(scaled * scaled * unit, weight, growth.whole_weights)
    moments[0], moments[1] = total, total_square


@routine
def range_step(leaves: LeafPass, thread: int, index: int) -> None:
    piece = leaves.pieces[index]
    _find_range(leaves.growth.table, piece.start, piece.count, at(leaves.ranges, 2 * index))


@routine
def moments_step(leaves: LeafPass, thread: int, index: int) -> None:
    growth, piece = leaves.growth, leaves.pieces[index]
    scales = at(leaves.scales, N_SCALES * piece.node)
    _sum_moments(growth, growth.table, piece.start, piece.count, scales, at(leaves.moments, 2 * index))


@routine
def describe_leaf(
    growth: Growth, scratch: LeafScratch, sample: Sample, node: Node, weight: float, found: Floats
) -> None:
    """Find its mean and its variance."""
    floats, moments = scratch.scales, scratch.moments
    _find_range(sample, node.start, node.count, floats)
    lowest, highest = floats[0] + 0.0, floats[1] + 0.0  # no -0.0
    scales = leaf_scales(lowest, highest, weight)
    floats[0], floats[1], floats[2], floats[3] = scales
    _sum_moments(growth, sample, node.start, node.count, floats, moments)
    found[0], found[1] = mean_and_variance(moments[0], moments[1], weight, scales, lowest, highest)
