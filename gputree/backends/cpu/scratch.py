"""Allocate a thread's working space."""

from typing import Any

import numpy as np

from gputree.backends.cpu.counting import BLOCK_ROWS, BLOCK_STEP, PLANE_SLOTS, planes_of
from gputree.backends.cpu.draws import DRAW_LANES
from gputree.backends.cpu.intrinsics import LINE_BYTES, STRIP_COLUMNS, STRIP_ROWS
from gputree.backends.cpu.lanes import LANE_COUNT, LANE_PLANE
from gputree.backends.cpu.running_sums import MAX_CUTS, STRIP_FEATURES
from gputree.backends.cpu.state import LOOK_AHEAD_ROWS, CountTask, Growth, Sample, Scratch, Walk
from gputree.backends.cpu.subtrees import STACK_HEIGHT
from gputree.core.criteria import GAIN_RATIO
from gputree.core.records import SPLIT_LEFT
from gputree.core.types import BIN, BYTE_VALUES, LABEL, ROW, SUM, Array


def aligned_zeros(length: int, dtype: type) -> Array:
    """They begin on a cache line, and share none with another thread's."""
    n_bytes = length * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 2 * LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % LINE_BYTES :][:n_bytes].view(dtype)


def allocate_scratch(growth: Growth, compact_rows: int, first_buffer: int) -> Scratch:
    width, n_features, histograms = growth.width, growth.n_features, growth.histograms
    n_rows = max(BLOCK_ROWS, histograms.small_rows) + STRIP_ROWS
    has_lanes = histograms.lane_slots.any()
    n_strip_rows = histograms.small_rows if has_lanes or growth.table.row_bytes > LINE_BYTES else 0
    tile_slots = histograms.tile_columns * planes_of(growth) * PLANE_SLOTS
    n_ranked_features = n_features if growth.rules.criterion == GAIN_RATIO else 0
    layout: dict[str, tuple[int, Any]] = {
        "row_starts": (n_rows, np.int64),
        "row_planes": (n_rows, np.int32),
        "row_pairs": (2 * n_rows, SUM),
        "block_cells": ((histograms.tile_columns + STRIP_COLUMNS) * BLOCK_STEP, BIN),
        "block_totals": (2 * width, SUM),
        "spread_columns": (histograms.tile_columns, np.int64),
        "tile_counts": (tile_slots if growth.is_plain else 0, np.int32),
        "tile_pairs": (0 if growth.is_plain else 2 * tile_slots, SUM),
        "column_counts": (width * BYTE_VALUES if growth.is_plain else 0, np.int32),
        "column_sums": (0 if growth.is_plain else width * BYTE_VALUES, SUM),
        "order": (n_features + DRAW_LANES, np.int64),
        "channels": (width, np.int64),
        "channel_starts": (width, np.int64),
        "varies": (n_features + LINE_BYTES, np.uint8),
        "strip": (n_strip_rows * STRIP_FEATURES, BIN),
        "small_sums": (width * BYTE_VALUES, SUM),
        "marks": (BYTE_VALUES, np.uint8),
        "lane_counts": (width * LANE_PLANE if has_lanes else 0, LANE_COUNT),
        "lane_rows": (LANE_PLANE, LANE_COUNT),
        "lane_bounds": (LANE_PLANE, np.float32),
        "occupied": (BYTE_VALUES, np.int64),
        "running": ((width + 1) * MAX_CUTS, SUM),
        "floats": (4 * MAX_CUTS, np.float64),
        "per_bin": (width * BYTE_VALUES, SUM),
        "ranks": (BYTE_VALUES, np.int64),
        "record": (SPLIT_LEFT + width, SUM),
        "feature_records": (n_ranked_features * (SPLIT_LEFT + width), SUM),
        "piece_rows": (2 * growth.piece_rows, ROW),
        "branches": (growth.piece_rows, BIN),
        "places": (BYTE_VALUES, np.int64),
        "piece_totals": (width * BYTE_VALUES, SUM),
        "run_floats": (2 * BLOCK_ROWS, np.float64),
        "walk": (1, Walk.dtype),
        "stack": (STACK_HEIGHT, np.int64),
        "count_task": (1, CountTask.dtype),
    }
    arrays = {name: aligned_zeros(*size) for name, size in layout.items()}
    return Scratch(
        **arrays,
        lane_bound_bits=arrays["lane_bounds"].view(np.int32),
        strip_starts=np.arange(n_strip_rows) * STRIP_FEATURES,
        compact=_compact_sample(growth, compact_rows),
        first_buffer=first_buffer,
    )


def _compact_sample(growth: Growth, n_rows: int) -> Sample:
    row_step = 1 if growth.n_classes else 2
    amounts = np.empty(0 if growth.is_plain else row_step * n_rows, SUM)
    return Sample(
        cells=aligned_zeros(n_rows * growth.table.row_bytes + LINE_BYTES, BIN),
        row_bytes=growth.table.row_bytes,
        n_rows=n_rows,
        rows=np.zeros(2 * n_rows + LOOK_AHEAD_ROWS, ROW),
        labels=np.empty(n_rows if growth.n_classes else 0, LABEL),
        weights=amounts,
        values=amounts[1:],
        exact=np.empty(n_rows if growth.has_exact else 0),
        row_step=row_step,
        is_compact=True,
        table_rows=np.empty(n_rows, ROW),
    )
