"""Learn what the columns of a table in parts are, from what each part shows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputree.core.types import Array
from gputree.data.columns import learn_column
from gputree.data.inputs import categorical_mask, listing, pick_columns
from gputree.data.parts import Partitions, Parts, map_all
from gputree.data.schema import NUMBER, Feature, Kind, Schema
from gputree.data.table import Column, Table, exact_float_type


class Sighting(NamedTuple):
    """A column in one part."""

    feature: Feature
    dtype: np.dtype
    has_values: bool


class PartedRows(NamedTuple):
    """What `fit` takes in place of a frame, whether it began as a scan or as a Dask collection."""

    partitions: Partitions
    names: list[str] | None
    n_features: int
    number_types: Mapping[str, np.dtype] = {}  # of columns known to hold plain numbers in every part
    rows: Array | None = None  # if given, `y` is of only these


def learn_parts(given: PartedRows, categorical_features: Any) -> tuple[Table, Schema]:
    """As `learn_table`. It reads only the columns whose types leave something to learn."""
    keys: Sequence[Any] = given.names or range(given.n_features)
    mask = categorical_mask(categorical_features, given.names, given.n_features)
    # Some column must tell each part's length.
    unknown = [index for index, key in enumerate(keys) if mask[index] or key not in given.number_types] or [0]
    look = partial(_look, names=given.names, wanted={index: mask[index] for index in unknown})
    surveys = map_all(given.partitions, look, given.names and [keys[index] for index in unknown])
    starts = np.cumsum([0, *(n_rows for n_rows, _ in surveys)])
    if not starts[-1]:
        raise ValueError("X has no rows.")
    features, types = [NUMBER] * len(keys), list(given.number_types.values())
    for index, sightings in zip(
        unknown, zip(*(own for n_rows, own in surveys if n_rows), strict=True), strict=True
    ):
        features[index] = merged_feature(keys[index], sightings)
        types += [own.dtype for own in sightings if own.has_values and own.feature.kind != Kind.CATEGORY]
    schema = Schema(features, given.names)
    return Table(
        Parts(given.partitions, starts, schema), int(starts[-1]), len(keys), exact_float_type(*types)
    ), schema


def read_parts_as(table: Table, schema: Schema) -> Table:
    """With the columns and levels of a model that is trained further."""
    names, n_features = table.source.schema.names, len(schema.features)
    if schema.names and (absent := [name for name in schema.names if name not in (names or ())]):
        raise ValueError(f"The model needs columns that the table lacks: {listing(absent)}.")
    if not schema.names and table.n_features != n_features:
        raise ValueError(f"X has {table.n_features} features, but the model has {n_features}.")
    return replace(table, source=replace(table.source, schema=schema), n_features=n_features)


def sight(column: Column, feature: Feature) -> Sighting:
    values = column.values
    if feature.kind == Kind.CATEGORY:
        has_values = values.max() >= 0
    elif column.missing is not None:
        has_values = not column.missing.all()
    else:
        has_values = values[0] == values[0] or not np.isnan(values).all()
    return Sighting(feature, values.dtype, bool(has_values))


def merged_feature(name: object, sightings: Sequence[Sighting]) -> Feature:
    """A part without values says nothing of the kind."""
    features = [own.feature for own in sightings if own.has_values] or [sightings[0].feature]
    kinds = {feature.kind for feature in features}
    for narrow, wide in ((Kind.DATE, Kind.DATETIME), (Kind.BOOLEAN, Kind.NUMBER)):
        kinds -= {narrow} if wide in kinds else set()
    levels = [feature.levels for feature in features if feature.levels is not None]
    if len(kinds) > 1 or len({own.dtype == object for own in levels}) > 1:
        raise ValueError(
            f"Column {name!r} is not of one kind in all parts of the table, but {' and '.join(sorted(kinds))}"
            f"{' of text and of numbers' * (len(kinds) == 1)}. "
            "Mend its cells, leave it out or, for codes, name it among the categorical_features."
        )
    return Feature(kinds.pop(), np.unique(np.concatenate(levels)) if levels else None)


def _look(frame: Any, names: list[str] | None, wanted: dict[int, bool | None]) -> tuple[int, list[Sighting]]:
    if not len(frame):
        return 0, []
    columns = zip(pick_columns(frame, names, list(wanted)), wanted.values(), strict=True)
    return len(frame), [sight(*learn_column(*column, categorical)) for column, categorical in columns]
