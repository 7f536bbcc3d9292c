"""The columns that a query's trees read: each feature prepared once, and many levels looked up in a join."""

from typing import Any, NamedTuple

import numpy as np

from gputree.core.types import Array
from gputree.data.schema import Feature, Kind, Schema
from gputree.export.cells import Named, bin_of_value, markers_of, named_levels, padded_levels
from gputree.export.sql_dialects import Dialect, TextCells
from gputree.model.additive import Additive

# A feature whose splits name more levels is looked up once, so that no split has to list them.
MAX_LEVELS_LISTED = 50


class Input(NamedTuple):
    """A column that splits compare. A bin that was looked up is its number from 1 on, or 0 as for missing."""

    alias: str
    sql: Dialect
    literals: dict[int, str] = {}  # of each bin that a split names
    thresholds: Array | None = None  # of a statistic, which the column holds as its rank among them

    def among(self, bins: Array, or_missing: bool) -> str:
        listed = ", ".join(self.literals[bin_] for bin_ in np.flatnonzero(bins != or_missing).tolist())
        return (
            f"{self.alias} IS NULL OR {self.alias} NOT IN ({listed})"
            if or_missing
            else f"{self.alias} IN ({listed})"
        )

    def beside(self, threshold: float, is_left: bool, or_missing: bool) -> str:
        sign = "<=" if is_left else ">"
        if self.thresholds is not None:  # it is never missing
            return f"{self.alias} {sign} {self.thresholds.searchsorted(threshold)}"
        if threshold == np.inf and or_missing != is_left:
            return f"{self.alias} IS {'NOT ' * is_left}NULL"
        comparison = f"{self.alias} {sign} {self.sql.number(threshold)}"
        return f"{comparison} OR {self.alias} IS NULL" if or_missing else comparison


class Codes(NamedTuple):
    """A column of a lookup."""

    of_value: dict[Any, int]
    otherwise: int


class Lookup(NamedTuple):
    """All that the trees, of any fold, need to know of one feature's values."""

    is_text: bool
    columns: dict[str, Codes]  # by alias

    def rows(self, sql: Dialect) -> list[str]:
        values = dict.fromkeys(value for own in self.columns.values() for value in own.of_value)
        columns = [
            [str(of_value.get(value, otherwise)) for value in values]
            for of_value, otherwise in self.columns.values()
        ]
        return [f"({', '.join(row)})" for row in zip(map(sql.literal, values), *columns, strict=True)]


class Inputs:
    """Those of all of a calibration's folds, which share a column where they prepare it alike."""

    def __init__(self, prefix: str, sql: Dialect, lists_levels: bool) -> None:
        """No feature's name begins with the prefix. Without `lists_levels`, all levels are looked up."""
        self._prefix, self._sql, self._lists_levels, self._n_named = prefix, sql, lists_levels, 0
        self.alias_of: dict[str, str] = {}  # by the expression that prepares it
        self.lookups: dict[str, Lookup] = {}  # by the alias of its key

    def add(self, parts: Additive) -> dict[int, Input]:
        """One for each column that its trees split on."""
        schema, named, found = parts.schema, named_levels(parts), dict[int, Input]()
        used = np.unique(schema.owners[parts.splits().feature]).tolist()
        self._sql.refuse_clashes([schema.display_names[index] for index in used])
        for index in used:
            found |= self._of_feature(schema, index, named[index])
        return found

    def _of_feature(self, schema: Schema, index: int, named: Named) -> dict[int, Input]:
        feature, name, sql = schema.features[index], schema.display_names[index], self._sql
        prepared = _prepared(
            feature, f"t.{sql.identifier(name)}", named.bins, TextCells.of(schema, name), sql
        )
        if prepared not in self.alias_of:
            is_free = sql.identifier(name) not in self.alias_of.values()
            self.alias_of[prepared] = sql.identifier(name) if is_free else self._new_name()
        alias = self.alias_of[prepared]
        if feature.levels is None:
            return {index: Input(alias, sql)}
        bin_of = bin_of_value(feature, named.bins)

        def looked_up(codes: Array) -> str:
            """Given one for each bin, and last for any other value."""
            *of_bin, otherwise = codes.tolist()
            if not bin_of:
                return str(otherwise)
            lookup = self.lookups.setdefault(alias, Lookup(np.asarray(feature.levels).dtype == object, {}))
            of_value = {value: of_bin[bin_] for value, bin_ in bin_of.items()}
            lookup.columns[own := self._new_name()] = Codes(of_value, otherwise)
            return own

        if feature.statistics is not None:
            return {
                column: Input(looked_up(own.of_levels), sql, thresholds=own.thresholds)
                for column, own in named.ranks.items()
            }
        literals = {bin_: list[str]() for bin_ in np.flatnonzero(named.bins).tolist()}
        if not self._lists_levels or np.count_nonzero(named.bins[feature.bins]) > MAX_LEVELS_LISTED:
            alias = looked_up(np.append(np.where(named.bins, np.arange(feature.n_bins) + 1, 0), 0))
            return {index: Input(alias, sql, {bin_: str(bin_ + 1) for bin_ in literals})}
        for value, bin_ in bin_of.items():
            literals[bin_].append(sql.literal(value))
        return {index: Input(alias, sql, {bin_: ", ".join(own) for bin_, own in literals.items()})}

    def _new_name(self) -> str:
        self._n_named += 1
        return f"{self._prefix}{self._n_named}"


def _prepared(feature: Feature, column: str, is_named: Array, text: TextCells, sql: Dialect) -> str:
    if feature.levels is None:
        prepared = sql.quantity(column, feature.kind, text)
        for marker in markers_of(feature):
            prepared = f"NULLIF({prepared}, {sql.number(marker)})"
        return prepared
    if feature.levels.dtype == object:
        category = sql.category(column, feature, padded_levels(feature, is_named), text)
        return f"{category} COLLATE {sql.exact_collation}"
    if feature.levels.dtype.kind == "f" or np.abs(feature.levels).max(initial=0) < 2**53:
        return sql.quantity(column, Kind.NUMBER, text)
    return column  # a double would merge them
