"""Learn what the columns of a table in parts are, from what each part shows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gputree.core.types import Array
from gputree.data.columns import WIDER_KINDS, examine_column
from gputree.data.inputs import pick_columns
from gputree.data.levels import TEXT
from gputree.data.names import categorical_mask, labels_of_keys, match_keys, names_of_keys
from gputree.data.parts import Partitions, Parts, map_all
from gputree.data.schema import Feature, Kind, LevelType, Schema
from gputree.data.table import Table, exact_float_type
from gputree.data.texts import judged, level_counts
from gputree.data.value_counts import merged_counts


class PartColumn(NamedTuple):
    """A column in one part."""

    feature: Feature
    dtype: np.dtype
    has_values: bool
    distinct: pa.Array | None = None  # of a category, in any order
    counts: Array | None = None  # of their rows


class PartedRows(NamedTuple):
    """What `fit` takes in place of a Dask collection."""

    partitions: Partitions
    keys: list[Any] | None  # the features' names or labels
    n_features: int


def learn_parts(given: PartedRows, categorical_features: Any) -> tuple[Table, Schema]:
    """As `learn_table`."""
    mask = categorical_mask(categorical_features, given.keys, given.n_features)
    surveys = map_all(given.partitions, partial(_look, keys=given.keys, mask=mask), given.keys)
    starts = _starts([n_rows for n_rows, _ in surveys])
    by_column = zip(*(own for n_rows, own in surveys if n_rows), strict=True)
    keys: Sequence[Any] = given.keys or range(given.n_features)
    features, types = zip(*map(learned_in_parts, keys, by_column, mask), strict=True)
    schema = Schema(list(features), names_of_keys(given.keys), labels_of_keys(given.keys))
    table = Table(
        Parts(given.partitions, starts, schema), int(starts[-1]), len(keys), exact_float_type(*types)
    )
    return table, schema


def learned_in_parts(
    name: object, parts: Sequence[PartColumn], categorical: bool | None, is_parsed: bool = False
) -> tuple[Feature, np.dtype]:
    """A column's feature, and the float that holds it. If it `is_parsed`, its levels were plain text."""
    filled = [own for own in parts if own.has_values] or parts[:1]  # the others say nothing of the kind
    feature = merged = _merged_feature(name, filled)
    if merged.lacks_levels:
        counts = np.concatenate([np.asarray(own.counts) for own in filled])
        distinct, counts = merged_counts([own.distinct for own in filled], counts)
        is_text = merged.is_plain_text or (is_parsed and merged.level_type == LevelType.TEXT)
        if is_text and not categorical:  # it is judged as in a frame of all the parts
            feature = judged(name, merged, distinct, counts, categorical is None, is_parsed)
        if feature.lacks_levels:
            feature = replace(feature, levels=distinct.sort().to_numpy(zero_copy_only=False))
    types = [own.dtype for own in parts if own.has_values and own.feature.kind != Kind.CATEGORY]
    were_text = feature.kind != merged.kind  # and are dates
    return feature, np.dtype(np.float64) if were_text else exact_float_type(*types)


def read_parts_as(given: PartedRows, schema: Schema) -> Table:
    """With the columns and levels of a model that is trained further."""
    n_features = len(schema.features)
    if not (given.keys and schema.keys and match_keys(given.keys, schema.keys)):
        if given.n_features != n_features:
            raise ValueError(f"X has {given.n_features} features, but the model has {n_features}.")
        schema = replace(schema, names=None, labels=None)
    starts = _starts(map_all(given.partitions, len, given.keys and given.keys[:1]))
    return Table(Parts(given.partitions, starts, schema), int(starts[-1]), n_features, np.dtype(np.float64))


def _starts(lengths: Sequence[int]) -> Array:
    if not sum(lengths):
        raise ValueError("X has no rows.")
    return np.cumsum([0, *lengths])


def part_column(raw: Any, name: object, categorical: bool | None) -> PartColumn:
    column, feature, distinct = examine_column(raw, name, categorical)
    values = column.values
    if distinct is not None:
        counts = level_counts(values, len(distinct))[distinct.is_valid().to_numpy(zero_copy_only=False)]
        return PartColumn(feature, values.dtype, bool(counts.any()), distinct.drop_null(), counts)
    present = values if column.missing is None else values[~column.missing]
    has_values = len(present) and (present[0] == present[0] or not np.isnan(present).all())
    return PartColumn(feature, values.dtype, bool(has_values))


def _merged_feature(name: object, parts: Sequence[PartColumn]) -> Feature:
    """Without its levels."""
    features = [own.feature for own in parts]
    kinds = {feature.kind for feature in features}
    for narrow, wide in WIDER_KINDS.items():
        if wide in kinds:
            kinds.discard(narrow)
    types = {feature.level_type for feature in features}
    are_texts = {own.distinct.type == TEXT for own in parts if own.distinct is not None}
    # Whole numbers are text in the parts where some are too long for int64.
    if len(kinds) > 1 or (len(are_texts) > 1 and types != {LevelType.INTEGER}):
        found = " and ".join(sorted(kinds)) if len(kinds) > 1 else "category of text and of numbers"
        raise ValueError(
            f"Column {name!r} is not of one kind in all parts of the table, but {found}. "
            "Mend its cells, leave it out or, for codes, name it among the categorical_features."
        )
    orders = {feature.order for feature in features}
    return Feature(
        kinds.pop(),
        level_type=_common_type(types, any(are_texts)),
        order=orders.pop() if len(orders) == 1 else None,
        is_plain_text=all(feature.is_plain_text for feature in features),
    )


def _common_type(types: set[LevelType], are_texts: bool) -> LevelType:
    """pandas turns whole numbers into floats in the parts that have gaps."""
    return types.pop() if len(types) == 1 else LevelType.TEXT if are_texts else LevelType.FLOAT64


def _look(frame: Any, keys: list[Any] | None, mask: list[bool | None]) -> tuple[int, list[PartColumn]]:
    if not len(frame):
        return 0, []
    columns = zip(pick_columns(frame, keys, range(len(mask))), mask, strict=True)
    return len(frame), [part_column(raw, key, categorical) for (raw, key), categorical in columns]
