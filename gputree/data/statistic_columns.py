"""The table that trees are grown on and walked over, where a feature of many levels is a few numeric columns.

Its first statistic takes its place, and the others follow the last feature, as `Schema.owners` says.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gputree.core.threads import map_on_threads
from gputree.core.types import Array
from gputree.data.schema import Feature, Schema
from gputree.data.sparse import SparseColumn, as_sparse
from gputree.data.table import Column, Table

N_FOLDS = 5
# Rows that are not learned from lie in one more fold, so all training rows are in their other folds.
N_SLOTS = N_FOLDS + 1


class OutOfFold(NamedTuple):
    """What a fit's rows get in place of the features' own statistics."""

    folds: Array  # of each of the source's rows
    statistics: Mapping[int, Array]  # by feature: (statistics, slots), as `slots_of` counts them


def slots_of(codes: Array, folds: Array, n_levels: int) -> Array:
    """A number for each row's level and fold. Those of missing values are negative, and so find the last."""
    slots = codes.astype(np.min_scalar_type(-(n_levels + 1) * N_SLOTS))
    slots *= N_SLOTS
    slots += folds
    return slots


def codes_of(column: Column | SparseColumn) -> Array:
    """Each row's position among its feature's levels, or -1."""
    values, missing, lookup, _ = Column(column.dense()) if isinstance(column, SparseColumn) else column
    codes = _as_codes(values) if lookup is None else _as_codes(lookup).take(values, mode="wrap")
    return codes if missing is None else np.where(missing, -1, codes)


def _as_codes(cells: Array) -> Array:
    return np.fmax(cells, -1).astype(np.int32) if cells.dtype.kind == "f" else cells


def columns_of(table: Table) -> list[Any]:
    """The features of a table in memory, each with all of its source's rows."""
    columns = table.source
    if not isinstance(columns, list):
        columns = columns.columns() if table.is_sparse else list(map(Column, columns.T))
    return columns if table.features is None else [columns[position] for position in table.features]


def widened(table: Table, schema: Schema, out_of_fold: OutOfFold | None = None, n_threads: int = 1) -> Table:
    """With statistics in place of levels, unless the table has them already."""
    if not schema.has_statistics or table.n_features == schema.n_columns:
        return table
    if table.in_parts:
        return _widened_parts(table, schema, out_of_fold)
    if isinstance(table.source, np.ndarray) and not out_of_fold:
        cells = widened_cells(table.read(slice(None)), schema)
        return Table(cells, len(cells), schema.n_columns, cells.dtype)
    columns = dict(enumerate(columns_of(table)))
    source = wide_columns(columns, schema, range(schema.n_columns), out_of_fold, n_threads)
    return as_sparse(replace(table, source=source, n_features=schema.n_columns, features=None))


def widened_cells(cells: Array, schema: Schema) -> Array:
    """For an array of floats with the shape (rows, features)."""
    if not schema.has_statistics:
        return cells
    columns, first_rows, statistics = schema.all_statistics
    wide = cells.take(schema.owners, axis=1)
    wide[:, columns] = statistics[first_rows + _as_codes(wide[:, columns])]
    return wide


def wide_columns(
    columns: Mapping[int, Any],
    schema: Schema,
    wanted: Sequence[int],
    out_of_fold: OutOfFold | None,
    n_threads: int = 1,
) -> list[Any]:
    """Some of the wide table's columns, given those of their owners."""

    def spread(index: int) -> list[Any]:
        column, feature = columns[index], schema.features[index]
        if out_of_fold is None:
            return _own_statistics(column, feature)
        slots = slots_of(codes_of(column), out_of_fold.folds, feature.n_bins)
        bounds = -N_SLOTS, feature.n_bins * N_SLOTS - 1
        return [Column(slots, lookup=own, bounds=bounds) for own in out_of_fold.statistics[index]]

    indices = [index for index in columns if schema.features[index].statistics is not None]
    spreads = dict(zip(indices, map_on_threads(spread, indices, n_threads), strict=True))
    places = zip(schema.owners[wanted].tolist(), schema.statistic_numbers[wanted].tolist(), strict=True)
    return [spreads[owner][number] if owner in spreads else columns[owner] for owner, number in places]


def _own_statistics(column: Column | SparseColumn, feature: Feature) -> list[Column]:
    statistics = np.asarray(feature.statistics)
    if isinstance(column, Column) and column.lookup is not None:  # then no row needs to be touched
        return [column._replace(lookup=own) for own in statistics[_as_codes(column.lookup)].T.copy()]
    codes = codes_of(column)
    return [Column(codes, lookup=own) for own in statistics.T.copy()]


def _widened_parts(table: Table, schema: Schema, out_of_fold: OutOfFold | None) -> Table:
    """Each part is widened when it is opened, by the schema of all the source's columns."""
    parts, features = table.source, None
    if table.features is not None:
        features = np.flatnonzero(np.isin(parts.schema.owners, table.features))
        if out_of_fold:
            by_position = {int(table.features[index]): own for index, own in out_of_fold.statistics.items()}
            out_of_fold = out_of_fold._replace(statistics=by_position)
    source = replace(parts, is_wide=True, out_of_fold=out_of_fold)
    return replace(table, source=source, n_features=schema.n_columns, features=features)
