"""Learn what the columns of a table in parts are, from what each part shows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputree.core.types import Array
from gputree.data.columns import learn_column
from gputree.data.inputs import pick_columns
from gputree.data.levels import like_levels
from gputree.data.names import categorical_mask, labels_of_keys, match_keys, names_of_keys
from gputree.data.parts import Partitions, Parts, map_all
from gputree.data.schema import NUMBER, Feature, Kind, LevelType, Schema, Source
from gputree.data.table import Column, Table, exact_float_type


class PartColumn(NamedTuple):
    """A column in one part."""

    feature: Feature
    dtype: np.dtype
    has_values: bool


class PartedRows(NamedTuple):
    """What `fit` takes in place of a frame, whether it began as a scan or as a Dask collection."""

    partitions: Partitions
    keys: list[Any] | None  # the features' names or labels
    n_features: int
    number_types: Mapping[str, np.dtype] = {}  # of columns known to hold plain numbers in every part
    rows: Array | None = None  # if given, `y` is of only these
    # For the schema, if they are files.
    target: str | None = None
    na_values: tuple[str, ...] = ()
    source: Source = Source()


def learn_parts(given: PartedRows, categorical_features: Any) -> tuple[Table, Schema]:
    """As `learn_table`. It reads only the columns whose types leave something to learn."""
    keys: Sequence[Any] = given.keys or range(given.n_features)
    mask = categorical_mask(categorical_features, given.keys, given.n_features)
    # Some column must tell each part's length.
    unknown = [index for index, key in enumerate(keys) if mask[index] or key not in given.number_types] or [0]
    look = partial(_look, keys=given.keys, wanted={index: mask[index] for index in unknown})
    surveys = map_all(given.partitions, look, given.keys and [keys[index] for index in unknown])
    starts = np.cumsum([0, *(n_rows for n_rows, _ in surveys)])
    if not starts[-1]:
        raise ValueError("X has no rows.")
    features, types = [NUMBER] * len(keys), list(given.number_types.values())
    for index, parts in zip(
        unknown, zip(*(own for n_rows, own in surveys if n_rows), strict=True), strict=True
    ):
        features[index] = merged_feature(keys[index], parts)
        types += [own.dtype for own in parts if own.has_values and own.feature.kind != Kind.CATEGORY]
    schema = Schema(features, names_of_keys(given.keys), labels_of_keys(given.keys))
    return Table(
        Parts(given.partitions, starts, schema), int(starts[-1]), len(keys), exact_float_type(*types)
    ), schema


def read_parts_as(table: Table, schema: Schema) -> Table:
    """With the columns and levels of a model that is trained further."""
    keys, n_features = table.source.schema.keys, len(schema.features)
    is_matched = keys and schema.keys and match_keys(keys, schema.keys)
    if not is_matched and table.n_features != n_features:
        raise ValueError(f"X has {table.n_features} features, but the model has {n_features}.")
    return replace(table, source=replace(table.source, schema=schema), n_features=n_features)


def part_column(column: Column, feature: Feature) -> PartColumn:
    values = column.values
    if feature.kind == Kind.CATEGORY:
        has_values = values.max() >= 0
    elif column.missing is not None:
        has_values = not column.missing.all()
    else:
        has_values = values[0] == values[0] or not np.isnan(values).all()
    return PartColumn(feature, values.dtype, bool(has_values))


def merged_feature(name: object, parts: Sequence[PartColumn]) -> Feature:
    """A part without values says nothing of the kind."""
    features = [own.feature for own in parts if own.has_values] or [parts[0].feature]
    kinds = {feature.kind for feature in features}
    for narrow, wide in ((Kind.DATE, Kind.DATETIME), (Kind.BOOLEAN, Kind.NUMBER)):
        if wide in kinds:
            kinds.discard(narrow)
    levels = [feature.levels for feature in features if feature.levels is not None]
    types = {feature.level_type for feature in features}
    if types == {LevelType.INTEGER} and (texts := [own for own in levels if own.dtype == object]):
        levels = [like_levels(own, texts[0]) for own in levels]
    if len(kinds) > 1 or len({own.dtype == object for own in levels}) > 1:
        found = " and ".join(sorted(kinds)) if len(kinds) > 1 else "category of text and of numbers"
        raise ValueError(
            f"Column {name!r} is not of one kind in all parts of the table, but {found}. "
            "Mend its cells, leave it out or, for codes, name it among the categorical_features."
        )
    orders = {feature.order for feature in features}
    return Feature(
        kinds.pop(),
        np.unique(np.concatenate(levels)) if levels else None,
        level_type=_common_type(types),
        order=orders.pop() if len(orders) == 1 else None,
    )


def _common_type(types: set[LevelType | None]) -> LevelType | None:
    """pandas turns whole numbers into floats in the parts that have gaps."""
    if types == {LevelType.INTEGER, LevelType.FLOAT64}:
        return LevelType.FLOAT64
    return types.pop() if len(types) == 1 else None


def _look(frame: Any, keys: list[Any] | None, wanted: dict[int, bool | None]) -> tuple[int, list[PartColumn]]:
    if not len(frame):
        return 0, []
    columns = zip(pick_columns(frame, keys, list(wanted)), wanted.values(), strict=True)
    return len(frame), [part_column(*learn_column(*column, categorical)) for column, categorical in columns]
