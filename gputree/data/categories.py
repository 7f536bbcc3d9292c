"""Give each level of a categorical feature a bin."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gputree.core.targets import Targets
from gputree.core.threads import map_on_threads
from gputree.core.types import BIN, SUM, Array
from gputree.data.columns import learn_column
from gputree.data.cuts import cut_column
from gputree.data.inputs import pick_columns
from gputree.data.levels import like_levels
from gputree.data.parts import Within
from gputree.data.schema import Schema
from gputree.data.table import Table

# Among more levels than bins, those with fewer rows share one bin, since their means would be noise.
MIN_ROWS_FOR_OWN_MEAN = 10
# Bins that mix more levels than this have little in common but their means. Subsets of them fit noise.
MAX_MIXED_LEVELS = 2


def bin_categories(
    table: Table, schema: Schema, targets: Targets, max_bins: int, n_threads: int, is_monotonic: Array
) -> tuple[Table, Schema]:
    """The table with bins in place of codes, and the schema of the levels that its rows hold.

    The bins of a feature that `is_monotonic` follow its levels' own order.
    """
    features = list(schema.features)
    indices = [
        index for index in np.flatnonzero(schema.is_categorical).tolist() if features[index].bins is None
    ]
    if not indices:  # as in a warm start
        return table, schema
    in_order = np.zeros(table.n_features, bool)
    counts = {index: sums[0] for index, sums in _level_sums(table, schema, indices, [1], n_threads).items()}
    bins = {index: _groups(own[own > 0], max_bins) for index, own in counts.items()}
    for index in (index for index in indices if is_monotonic[index]):
        rank_of = {level: rank for rank, level in enumerate(features[index].order or ())}
        seen = counts[index] > 0
        ranks = np.array([rank_of[level] for level in np.asarray(features[index].levels)[seen].tolist()])
        bins[index] = _bins_in_order(ranks.astype(float), counts[index][seen], max_bins)
        in_order[index] = True
    if crowded := [index for index in indices if bins[index].max(initial=0) >= max_bins]:
        for index, sums in _level_sums(
            table, schema, crowded, _values_and_weights(targets), n_threads
        ).items():
            group, seen = bins[index], counts[index] > 0
            value, weight = (_sum_by_level(group, own[seen], len(group))[group] for own in sums)
            bins[index] = _bins_in_order(value / weight, counts[index][seen], max_bins)
            in_order[index] = group.max() >= MAX_MIXED_LEVELS * max_bins and targets.channels.n_classes <= 2

    sources = list(table.source.schema.features if table.in_parts else table.source)
    for index in indices:
        position, seen = index if table.features is None else table.features[index], counts[index] > 0
        features[index] = replace(
            features[index],
            levels=np.asarray(features[index].levels)[seen],
            bins=bins[index].astype(BIN),
            is_ordered=bool(in_order[index]),
            order=features[index].order if is_monotonic[index] else None,
            has_gaps=bool(counts[index].sum() < table.n_rows),
        )
        if table.in_parts:
            sources[position] = features[index]
        else:
            lookup = np.full(len(seen) + 1, np.nan, np.float32)
            lookup[:-1][seen] = bins[index]
            sources[position] = sources[position]._replace(lookup=lookup)
    source = (
        replace(table.source, schema=replace(table.source.schema, features=sources))
        if table.in_parts
        else sources
    )
    return replace(table, source=source), replace(schema, features=features)


def _bins_in_order(scores: Array, counts: Array, max_bins: int) -> Array:
    """Given a score and the number of rows for each level."""
    order = np.argsort(scores)
    return np.searchsorted(cut_column(np.repeat(scores[order], counts[order]), max_bins).highest, scores)


def _groups(counts: Array, max_bins: int) -> Array:
    if len(counts) <= max_bins:
        return np.arange(len(counts))
    frequent = counts >= MIN_ROWS_FOR_OWN_MEAN
    return np.where(frequent, np.cumsum(frequent) - 1, np.count_nonzero(frequent))


def _values_and_weights(targets: Targets) -> list[Any]:
    """Integers whose sums give the mean target, or the share of the heaviest class."""
    channels = targets.channels
    weights = targets.weights if channels.weighted else 1
    if not channels.has_classes:
        return [targets.values, weights]
    is_heaviest = targets.labels == targets.totals[: channels.n_classes].argmax()
    return [is_heaviest * weights, weights]


def _level_sums(
    table: Table, schema: Schema, indices: list[int], amounts: list[Any], n_threads: int
) -> dict[int, Array]:
    """For some features, the shape (amounts, levels). An amount is one number, or one for each row."""
    positions = indices if table.features is None else table.features[indices].tolist()
    levels = [np.asarray(schema.features[index].levels) for index in indices]
    if not table.in_parts:
        rows = slice(None) if table.rows is None else table.rows
        totals = map_on_threads(
            lambda place: _sums(table.source[positions[place]].values[rows], amounts, len(levels[place])),
            range(len(indices)),
            n_threads,
        )
        return dict(zip(indices, totals, strict=True))
    parts, totals = table.source, [np.zeros((len(amounts), len(own)), SUM) for own in levels]
    arguments = {
        part: (within, [own[span] if np.ndim(own) else own for own in amounts])
        for part, span, within in parts.locate(table.rows)
    }
    work = partial(_part_sums, keys=parts.schema.keys, positions=positions)
    for found in parts.partitions.map(work, arguments, parts.names(positions)):
        for total, all_levels, (own_levels, sums) in zip(totals, levels, found, strict=True):
            total[:, np.searchsorted(all_levels, like_levels(own_levels, all_levels))] += sums
    return dict(zip(indices, totals, strict=True))


def _part_sums(
    frame: Any, within: Within, amounts: list[Any], keys: list[Any] | None, positions: list[int]
) -> list[tuple[Array, Array]]:
    """For each column, the levels that its rows hold, and their sums."""
    found = []
    for raw, key in pick_columns(frame, keys, positions):
        column, feature = learn_column(raw, key, categorical=True)
        levels, codes = np.asarray(feature.levels), column.values[within]
        seen = _sum_by_level(codes, 1, len(levels)) > 0
        found.append((levels[seen], _sums(codes, amounts, len(levels))[:, seen]))
    return found


def _sums(codes: Array, amounts: list[Any], n_levels: int) -> Array:
    return np.array([_sum_by_level(codes, own, n_levels) for own in amounts])


def _sum_by_level(codes: Array, amounts: Array | int, n_levels: int) -> Array:
    sums = np.zeros(n_levels + 1, SUM)  # the code of missing values, -1, finds the last
    np.add.at(sums, codes, amounts)
    return sums[:-1]
