"""Find each node's best split. A feature's cuts are scored together, in loops that vectorise."""

from typing import Any

import numpy as np

from gputree.backends.cpu.histogram import histogram_steps
from gputree.backends.cpu.intrinsics import Pointer, at, float_bits
from gputree.backends.cpu.jit import inline, kernel
from gputree.backends.cpu.running_sums import (
    Scratch,
    gather_rows,
    list_channels,
    sums_from_histogram,
    sums_from_rows,
)
from gputree.backends.cpu.state import TrainingData
from gputree.backends.row_ranges import NODE_BUFFER, NODE_COUNT, NODE_KEY, NODE_START, NODE_TOTALS
from gputree.core import criteria
from gputree.core.hashing import drawn_feature
from gputree.core.records import (
    MISSING_LEFT,
    MISSING_RIGHT,
    NO_BUFFER,
    NO_FEATURE,
    NONE_MISSING,
    SPLIT_BIN,
    SPLIT_FEATURE,
    SPLIT_GAIN,
    SPLIT_LEFT,
    SPLIT_MISSING,
    SPLIT_NEXT_BIN,
    VALUE_CHANNEL,
    WEIGHT_CHANNEL,
    SearchRules,
)
from gputree.core.types import BYTE_VALUES, KEY, Array


@kernel
def search_nodes(
    data: TrainingData,
    rules: SearchRules,
    xlog2x_table: Array,
    nodes: Array,
    histograms: Array,
    scratch: Scratch,
    records: Array,
) -> None:
    """`records` must hold no splits beforehand."""
    offsets, n_features = at(data.offsets, 0), data.n_features
    slot_step, channel_step = histogram_steps(data, offsets[n_features])
    for index in range(len(nodes)):
        node, record = at(nodes, index * nodes.shape[1]), at(records, index * records.shape[1])
        rows, n_rows = at(data.rows, node[NODE_START]), node[NODE_COUNT]
        if not data.n_classes and _all_equal(at(data.exact, 0), rows, n_rows):
            continue
        n_used = list_channels(data, at(node, NODE_TOTALS), scratch)
        is_small = node[NODE_BUFFER] == NO_BUFFER
        if is_small:
            gather_rows(data, rows, n_rows, scratch)

        any_varied = False
        for position in range(n_features):
            feature: Any = position
            if rules.max_features < n_features:
                if position >= rules.max_features and any_varied:
                    break
                feature = np.int64(
                    drawn_feature(KEY(np.int64(node[NODE_KEY])), KEY(position), KEY(n_features))
                )
            n_slots = offsets[feature + 1] - offsets[feature]
            if not is_small:
                slots = at(histograms, node[NODE_BUFFER] * histograms.shape[1] + offsets[feature] * slot_step)
                n_occupied = sums_from_histogram(
                    data, slots, n_slots, slot_step, channel_step, n_used, scratch
                )
            elif at(scratch.varies, feature)[0]:
                n_occupied = sums_from_rows(data, feature, n_rows, n_used, scratch)
            else:
                continue
            if n_occupied > 1:
                any_varied = True
                _search_feature(
                    data, rules, xlog2x_table, feature, n_slots - 1, n_occupied, n_used, scratch, record
                )


@inline
def _all_equal(exact: Pointer, rows: Pointer, n_rows: int) -> bool:
    position = 1
    while position < n_rows and exact[rows[position]] == exact[rows[0]]:
        position += 1
    return position == n_rows


@inline
def _search_feature(
    data: TrainingData,
    rules: SearchRules,
    xlog2x_table: Array,
    feature: int,
    missing_bin: int,
    n_occupied: int,
    n_used: int,
    scratch: Scratch,
    record: Pointer,
) -> None:
    """Improve the record with this feature's cuts. Cut i sends the occupied bins up to i left."""
    occupied, running, gains = at(scratch.occupied, 0), at(scratch.running, 0), at(scratch.floats, 0)
    n_classes = n_used - data.weighted if data.n_classes else 0
    weights = at(running, (n_used if n_classes else WEIGHT_CHANNEL) * n_occupied)
    counts = at(running, (n_used - 1) * n_occupied) if data.weighted else weights
    if n_classes:
        for cut in range(n_occupied):
            weights[cut] = running[cut]
        for used in range(1, n_classes):
            sums = at(running, used * n_occupied)
            for cut in range(n_occupied):
                weights[cut] += sums[cut]

    last = n_occupied - 1
    has_missing = occupied[last] == missing_bin
    for missing_left in range(1 + has_missing):
        if missing_left:
            _move_missing_left(running, n_used + (n_classes > 0), n_occupied)
        # Sums only grow from cut to cut, so the cuts that leave both children enough form a range.
        first, end = 0, last - missing_left
        while first < end and (counts[first] < rules.min_rows or weights[first] < rules.min_weight):
            first += 1
        while first < end and (
            counts[last] - counts[end - 1] < rules.min_rows
            or weights[last] - weights[end - 1] < rules.min_weight
        ):
            end -= 1
        if first == end:
            continue

        _score_cuts(rules.criterion, xlog2x_table, running, weights, n_classes, n_occupied, end, gains)
        best = 0
        for cut in range(first, end):
            best = max(best, float_bits(gains[cut]))
        if best < record[SPLIT_GAIN]:
            continue
        while float_bits(gains[first]) != best:
            first += 1
        is_earlier = feature < record[SPLIT_FEATURE] or (
            feature == record[SPLIT_FEATURE] and occupied[first] < record[SPLIT_BIN]
        )
        if best > record[SPLIT_GAIN] or record[SPLIT_FEATURE] == NO_FEATURE or is_earlier:
            record[SPLIT_GAIN], record[SPLIT_FEATURE] = best, feature
            record[SPLIT_BIN], record[SPLIT_NEXT_BIN] = occupied[first], occupied[first + 1]
            record[SPLIT_MISSING] = (
                MISSING_LEFT if missing_left else MISSING_RIGHT if has_missing else NONE_MISSING
            )
            for used in range(n_used):
                record[SPLIT_LEFT + at(scratch.channels, used)[0]] = running[used * n_occupied + first]


@inline
def _move_missing_left(running: Pointer, n_sums: int, n_occupied: int) -> None:
    for index in range(n_sums):
        sums = at(running, index * n_occupied)
        missing = sums[n_occupied - 1] - sums[n_occupied - 2]
        for cut in range(n_occupied - 2):
            sums[cut] += missing


@inline
def _score_cuts(
    criterion: int,
    xlog2x_table: Array,
    running: Pointer,
    weights: Pointer,
    n_classes: int,
    n_occupied: int,
    n_cuts: int,
    gains: Pointer,
) -> None:
    weight = weights[n_occupied - 1]
    if criterion == criteria.SQUARED_ERROR:
        sums = at(running, VALUE_CHANNEL * n_occupied)
        total = sums[n_occupied - 1]
        for cut in range(n_cuts):
            gains[cut] = criteria.squared_error_gain(
                float(sums[cut]), float(total - sums[cut]), float(weights[cut]), float(weight - weights[cut])
            )
        return

    left_weights, right_weights = at(gains, BYTE_VALUES), at(gains, 2 * BYTE_VALUES)
    for cut in range(n_cuts):
        gains[cut] = 0.0
        left_weights[cut], right_weights[cut] = weights[cut], weight - weights[cut]
    for used in range(n_classes):
        sums = at(running, used * n_occupied)
        total = sums[n_occupied - 1]
        if criterion == criteria.GINI:
            for cut in range(n_cuts):
                gains[cut] += criteria.gini_term(
                    float(sums[cut]), float(total - sums[cut]), left_weights[cut], right_weights[cut]
                )
        else:
            total_xlog2x = _xlog2x(xlog2x_table, total)
            for cut in range(n_cuts):
                gains[cut] += _entropy_term(xlog2x_table, sums[cut], total, total_xlog2x)
    if criterion == criteria.GINI:
        for cut in range(n_cuts):
            gains[cut] = criteria.gini_gain(gains[cut], left_weights[cut], right_weights[cut])
    else:
        weight_xlog2x = _xlog2x(xlog2x_table, weight)
        for cut in range(n_cuts):
            weight_term = _entropy_term(xlog2x_table, weights[cut], weight, weight_xlog2x)
            gains[cut] = criteria.entropy_gain(gains[cut], weight_term)


@inline
def _entropy_term(table: Array, left: int, total: int, total_xlog2x: float) -> float:
    return criteria.entropy_term(_xlog2x(table, left), _xlog2x(table, total - left), total_xlog2x)


@inline
def _xlog2x(table: Array, number: int) -> float:
    return at(table, number)[0] if number < len(table) else criteria.xlog2x(float(number))
