"""Add up the rows of each level in each fold. The sums are integers, so parts can add theirs in any order."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputree.core.threads import map_on_threads
from gputree.core.types import SUM, Array
from gputree.data.inputs import read_features
from gputree.data.parts import Within
from gputree.data.schema import Feature, Schema
from gputree.data.statistic_columns import N_SLOTS, codes_of, columns_of, slots_of
from gputree.data.table import Table


class Amounts(NamedTuple):
    """What each training row adds to its level's means."""

    folds: Array
    weights: list[Array]  # none if the rows count alike, one for all the means, or one for each
    values: list[Array]  # times the weights: one for each mean or, with `mean_of_row`, one for all
    exponents: list[int]  # for each mean, the power of two that brings it from fixed point into float32
    mean_of_row: Array | None = None  # the only one that the row's value adds to
    are_rounded: bool = False  # the means, to about what they differ by from fold to fold

    def of_rows(self, span: slice) -> "Amounts":
        return self._replace(
            folds=self.folds[span],
            weights=[own[span] for own in self.weights],
            values=[own[span] for own in self.values],
            mean_of_row=None if self.mean_of_row is None else self.mean_of_row[span],
        )


def level_sums(
    table: Table, features: Mapping[int, Feature], amounts: Mapping[int, Amounts], n_threads: int
) -> dict[int, Array]:
    """For some features, the shape (sums, levels + 1, folds + 1), with missing values as the last level.

    The sums are the rows, the weights and the values. A feature without amounts has only rows, in one fold.
    """
    indices, n_levels = (
        list(features),
        {index: len(np.asarray(own.levels)) for index, own in features.items()},
    )
    if table.in_parts:
        sums = _sums_of_parts(table, features, amounts)
    else:
        columns, rows = columns_of(table), slice(None) if table.rows is None else table.rows

        def add_up(index: int) -> Array:
            own = amounts.get(index)
            return _sums(*_slots(codes_of(columns[index])[rows], n_levels[index], own), own)

        sums = map_on_threads(add_up, indices, n_threads)
    return {
        index: own.reshape(len(own), n_levels[index] + 1, -1)
        for index, own in zip(indices, sums, strict=True)
    }


def _slots(codes: Array, n_levels: int, amounts: Amounts | None) -> tuple[Array, int]:
    """Each row's, and their number."""
    if amounts is None:
        return codes.astype(np.intp), n_levels + 1
    return slots_of(codes, amounts.folds, n_levels).astype(np.intp), (n_levels + 1) * N_SLOTS


def _sums(slots: Array, n_slots: int, amounts: Amounts | None) -> Array:
    n_sums = 1 if amounts is None else 1 + len(amounts.weights) + len(amounts.exponents)
    sums = np.zeros((n_sums, n_slots), SUM)
    np.add.at(sums[0], slots, 1)
    if amounts is None:
        return sums
    by_weight, by_value = np.split(sums[1:], [len(amounts.weights)])
    for total, weights in zip(by_weight, amounts.weights, strict=True):
        np.add.at(total, slots, weights)
    if amounts.mean_of_row is None:
        for total, values in zip(by_value, amounts.values, strict=True):
            np.add.at(total, slots, values)
    else:
        by_slot = np.zeros((n_slots, len(by_value)), SUM)
        np.add.at(by_slot.ravel(), slots * len(by_value) + amounts.mean_of_row, amounts.values[0])
        by_value[:] = by_slot.T
    return sums


def _sums_of_parts(
    table: Table, features: Mapping[int, Feature], amounts: Mapping[int, Amounts]
) -> list[Array]:
    parts, every_position = table.source, table.source.positions(table.features)
    positions, readable = [every_position[index] for index in features], list(parts.schema.features)
    for position, feature in zip(positions, features.values(), strict=True):
        readable[position] = feature if feature.bins is not None else feature.with_a_bin_for_each_level()
    # The features that have amounts all have the same, which are sent once.
    shared, has_amounts = next(iter(amounts.values()), None), [index in amounts for index in features]
    work = partial(
        _sums_of_part,
        schema=replace(parts.schema, features=readable),
        has_amounts=dict(zip(positions, has_amounts, strict=True)),
    )
    arguments = {
        part: (within, shared and shared.of_rows(span)) for part, span, within in parts.locate(table.rows)
    }
    totals: list[Array] = []
    for found in parts.partitions.map(work, arguments, parts.names(positions)):
        totals = totals or [np.zeros((len(sums), n_slots), SUM) for n_slots, _, sums in found]
        for total, (_, filled, sums) in zip(totals, found, strict=True):
            total[:, filled] += sums
    return totals


def _sums_of_part(
    frame: Any, within: Within, amounts: Amounts | None, schema: Schema, has_amounts: dict[int, bool]
) -> list[tuple[int, Array, Array]]:
    """For each column: its number of slots, those that hold rows here, and their sums."""
    columns, found = columns_of(read_features(frame, schema, list(has_amounts), False)), []
    for column, position in zip(columns, has_amounts, strict=True):
        own = amounts if has_amounts[position] else None
        slots, n_slots = _slots(codes_of(column)[within], schema.features[position].n_bins, own)
        is_filled = np.zeros(n_slots, bool)
        is_filled[slots] = True
        filled, places = np.flatnonzero(is_filled), np.cumsum(is_filled) - 1
        found.append((n_slots, filled, _sums(places[slots], len(filled), own)))
    return found
