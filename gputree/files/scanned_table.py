"""A scan as a `Table`. Numbers and dates stay in the files; the target and the categories' codes are held."""

import threading
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array
from gputree.data.columns import learn_column, read_column
from gputree.data.inputs import categorical_mask, listing
from gputree.data.schema import NUMBER, Feature, Kind, Schema
from gputree.data.table import Column, Table, exact_float_type
from gputree.files.file_table import FileTable
from gputree.files.scan import Scan

# Threads take chunks in order, so they are never far apart.
CACHED_PARTS = 2


class _LoadedParts:
    def __init__(self, lengths: list[int], load: Callable[[int], dict[int, Column]]) -> None:
        self.starts = np.cumsum([0, *lengths])
        self._load, self._lock = lru_cache(CACHED_PARTS)(load), threading.Lock()

    def load(self, part: int) -> dict[int, Column]:
        with self._lock:
            return self._load(part)


def learn_scan(scan: Scan, categorical_features: Any) -> tuple[Table, Schema]:
    """As `learn_table`. It reads only the columns whose types leave something to learn."""
    first = scan.parts[0].outline or scan.parts[0].load(None)
    all_names, left_out = (
        first.names,
        first.find([*scan.drop, *([] if scan.target is None else [scan.target])]),
    )
    del first
    if not (names := [name for name in all_names if name not in left_out]):
        raise ValueError(f"{scan.paths[0]} has no column left to learn from.")
    mask = dict(zip(names, categorical_mask(categorical_features, names, len(names)), strict=True))
    learned: dict[str, list[tuple[Column, Feature | None]]] = {name: [] for name in names}
    lengths = []
    for part in scan.parts:
        plain = (
            {} if part.outline is None else _plain_columns(part.outline, [n for n in names if not mask[n]])
        )
        file = part.load([name for name in names if name not in plain])
        if len((part.outline or file).names) != len(all_names):
            raise ValueError(
                f"{file.name} does not have the columns of {scan.paths[0]}: {listing(all_names)}."
            )
        lengths.append(part.n_rows or len(file.table))
        for name in names:
            learned[name].append(plain.get(name) or _learn_part(file, name, mask[name]))

    columns, features = zip(*(_merged(name, learned[name], lengths) for name in names), strict=True)
    schema = Schema(list(features), names, na_values=tuple(scan.options.na_value))
    on_disk = np.flatnonzero(~schema.is_categorical).tolist()
    float_type = exact_float_type(*(column.values.dtype for column in columns))
    parts = _LoadedParts(lengths, _loader(scan, schema, on_disk, refuse_unknown=False))
    return Table(list(columns), sum(lengths), len(names), float_type, parts=parts), schema


def read_scan(scan: Scan, schema: Schema, refuse_unknown: bool) -> Table:
    if schema.names is None:
        raise ValueError("A scan's columns are matched by name, but the model was trained without names.")
    scan = replace(scan, options=scan.options.with_na_values(schema.na_values))
    lengths = [part.n_rows or len(part.load([]).table) for part in scan.parts]
    positions = range(len(schema.names))
    parts = _LoadedParts(lengths, _loader(scan, schema, list(positions), refuse_unknown))
    return Table([None] * len(positions), sum(lengths), len(positions), np.dtype(np.float64), parts=parts)


def read_target(scan: Scan) -> tuple[Any, Array | None]:
    """The targets that are present and, unless all are, their rows."""
    assert scan.target is not None
    chunks = []
    for part in scan.parts:
        file = part.load([scan.target])
        [name] = file.find([scan.target])
        column = file.read(name, file.kind_of(name))
        chunks.append(
            pa.table(
                {"y": column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column}
            )
        )
    try:
        y = pa.concat_tables(chunks, promote_options="permissive")["y"]
    except pa.ArrowException as error:
        raise ValueError(f"Column {scan.target!r} is not of one kind throughout the scan: {error}") from error
    is_present = pc.invert(pc.is_null(y, nan_is_null=True))
    if not (n_missing := len(y) - pc.sum(is_present).as_py()):
        return y, None
    if n_missing == len(y):
        raise ValueError(f"Column {scan.target!r} has no values.")
    warnings.warn(
        f"Leaving out {n_missing:,} of {len(y):,} rows, which have no {scan.target!r}.", stacklevel=4
    )
    return y.filter(is_present), np.flatnonzero(is_present)


def _series(column: pa.ChunkedArray) -> nw.Series[Any]:
    return nw.from_native(column, series_only=True)


def _plain_columns(outline: FileTable, names: list[str]) -> dict[str, tuple[Column, Feature | None]]:
    types = {name: outline.table[own].type for name, own in zip(names, outline.find(names), strict=True)}
    return {
        name: (Column(np.empty(0, type_.to_pandas_dtype())), NUMBER)
        for name, type_ in types.items()
        if pa.types.is_integer(type_) or pa.types.is_floating(type_)
    }


def _learn_part(file: FileTable, name: str, categorical: bool | None) -> tuple[Column, Feature | None]:
    """Codes are kept, and of other columns only the type. A part without values says nothing of the kind."""
    [own] = file.find([name])
    cells = file.read_classes(own) if categorical else file.read(own, file.kind_of(own))
    if cells.null_count == len(cells) and (file.is_text or pa.types.is_null(cells.type)):
        return Column(np.empty(0, np.int8)), None
    column, feature = learn_column(_series(cells), name, categorical)
    return column if feature.kind == Kind.CATEGORY else Column(np.empty(0, column.values.dtype)), feature


def _merged(
    name: str, parts: list[tuple[Column, Feature | None]], lengths: list[int]
) -> tuple[Column, Feature]:
    features = [feature for _, feature in parts if feature is not None]
    kinds = {feature.kind for feature in features} or {Kind.NUMBER}
    kinds -= {Kind.DATE} if Kind.DATETIME in kinds else set()
    levels = [feature.levels for feature in features if feature.levels is not None and len(feature.levels)]
    if len(kinds) > 1 or len({own.dtype == object for own in levels}) > 1:
        raise ValueError(
            f"Column {name!r} is not of one kind throughout the scan, but {' and '.join(sorted(kinds))}"
            f"{' of text and of numbers' * (len(kinds) == 1)}. Mend its cells, or pass drop={name!r}."
        )
    if (kind := kinds.pop()) != Kind.CATEGORY:
        return Column(np.empty(0, exact_float_type(*(column.values.dtype for column, _ in parts)))), Feature(
            kind
        )
    all_levels = np.unique(np.concatenate(levels or [np.asarray(features[0].levels)]))
    codes = np.full(sum(lengths), -1, np.min_scalar_type(-len(all_levels) - 1))
    for destination, (column, feature) in zip(np.split(codes, np.cumsum(lengths)[:-1]), parts, strict=True):
        if feature is not None and feature.levels is not None:
            destination[:] = np.append(np.searchsorted(all_levels, feature.levels), -1)[column.values]
    return Column(codes), Feature(Kind.CATEGORY, all_levels)


def _loader(
    scan: Scan, schema: Schema, positions: list[int], refuse_unknown: bool
) -> Callable[[int], dict[int, Column]]:
    names = [schema.display_names[position] for position in positions]

    def load(part: int) -> dict[int, Column]:
        file, columns = scan.parts[part].load(names), {}
        for position, name in zip(positions, file.find(names), strict=True):
            feature = schema.features[position]
            columns[position] = read_column(
                _series(file.read_as(name, feature)), name, feature, refuse_unknown
            )
        return columns

    return load
