"""A scan as `fit` and `predict` take it."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gputree.data.inputs import categorical_mask
from gputree.data.parts import LocalPartitions, Parts
from gputree.data.schema import Schema
from gputree.data.survey import PartedRows
from gputree.data.table import Table
from gputree.files.file_table import FileTable
from gputree.files.model_columns import ModelColumns
from gputree.files.scan import Part, Scan
from gputree.files.targets import read_target
from gputree.files.typed_parts import TrainingColumns, TypedParts, training_parts


def open_scan(scan: Scan, categorical_features: Any, n_threads: int) -> tuple[PartedRows, Any]:
    """Its rows and, if it has one, its target."""
    first = scan.parts[0].outline or scan.parts[0].load(None)
    target = None if scan.target is None else first.find([scan.target])[0]
    names = first.names_without([*first.find(scan.drop), target])
    mask = categorical_mask(categorical_features, names, len(names))
    categorical = [name for name, is_categorical in zip(names, mask, strict=True) if is_categorical]
    partitions = training_parts(
        scan.parts, TrainingColumns(first.names, names, target, n_threads, "auto", categorical), first
    )
    y, rows = None, None
    if target is not None:
        y, rows = read_target(partitions, target, lambda message: warnings.warn(message, stacklevel=7))
    return PartedRows(partitions, names, len(names), _number_types(scan.parts, names), rows), y


def read_scan(scan: Scan, schema: Schema, refuse_unknown: bool) -> Table:
    if schema.names is None:
        raise ValueError("A scan's columns are matched by name, but the model was trained without names.")
    feature_of, columns_of = dict(zip(schema.names, schema.features, strict=True)), ModelColumns(1)

    def typing(file: FileTable, names: Sequence[str] | None) -> pa.Table:
        file = replace(file, options=file.options.with_na_values(schema.na_values))
        return columns_of(file, {name: feature_of[name] for name in names or feature_of})

    load = TypedParts(scan.parts, typing)
    starts = np.cumsum([0, *(part.n_rows or len(load(index, None)) for index, part in enumerate(scan.parts))])
    parts = Parts(LocalPartitions(len(scan.parts), load), starts, schema, refuse_unknown)
    return Table(parts, int(starts[-1]), len(feature_of), np.dtype(np.float64))


def _number_types(parts: Sequence[Part], names: list[str]) -> dict[str, np.dtype]:
    """Of the columns that every part's outline shows to be plain numbers."""
    found: dict[str, list[Any]] = {name: [] for name in names}
    for outline in (part.outline for part in parts if part.outline is not None):
        for name, own in zip(names, outline.find(names), strict=True):
            if pa.types.is_integer(type_ := outline.table[own].type) or pa.types.is_floating(type_):
                found[name].append(type_.to_pandas_dtype())
    return {name: np.result_type(*set(types)) for name, types in found.items() if len(types) == len(parts)}
