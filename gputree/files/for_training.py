"""A scan as the rows that `fit` learns from."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gputree.core.progress import Report, report_nothing
from gputree.core.types import Array
from gputree.data.names import categorical_mask
from gputree.data.parts import map_all
from gputree.data.schema import Kind, Schema
from gputree.data.survey import PartedRows
from gputree.files.columns import Wanted
from gputree.files.file_table import FileTable
from gputree.files.for_model import model_request
from gputree.files.pipeline import Spread, TypedParts, read_all
from gputree.files.request import Request
from gputree.files.scan import Scan
from gputree.files.targets import KnownValues, joined_targets, plain_target


class Choices(NamedTuple):
    """Columns go by their names in the first file."""

    task: str = "auto"
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    extras: Sequence[str] = ()  # numbers that are no features, such as weights
    earlier: Schema | None = None  # of a model that is trained further
    classes: Array | None = None  # of that model


class TrainingRows(NamedTuple):
    X: PartedRows
    y: pa.ChunkedArray | None
    typed: TypedParts


def open_scan(scan: Scan, categorical_features: Any, earlier: Schema | None, n_threads: int) -> TrainingRows:
    first = scan.first()
    names = _feature_names(scan, first, ())
    mask = categorical_mask(categorical_features, names, len(names))
    choices = Choices(
        categorical=[name for name, own in zip(names, mask, strict=True) if own], earlier=earlier
    )
    return training_rows(scan, first, choices, n_threads, partial(warnings.warn, stacklevel=8))


def training_rows(
    scan: Scan,
    first: FileTable,
    choices: Choices,
    n_threads: int,
    tell: Callable[[str], None],
    spread: Spread | None = None,
    report: Report = report_nothing,
) -> TrainingRows:
    names, earlier = _feature_names(scan, first, choices.extras), choices.earlier
    learned = {}
    if earlier and earlier.names:
        learned = dict(zip(first.find(earlier.names), earlier.features, strict=True))
    columns = [
        Wanted.like(name, learned[name]) if name in learned else _feature(name, choices) for name in names
    ]
    columns += [Wanted(name, Kind.NUMBER) for name in choices.extras]
    target = None if scan.target is None else first.find([scan.target])[0]
    if target is not None and choices.classes is not None and isinstance(choices.classes[0], str):
        columns += KnownValues(target, choices.classes).columns
    elif target is not None:
        columns.append(_target(target, choices.task))
    request = Request(columns, scan.options, n_threads, all_names=first.names)
    typed = read_all(
        scan.parts, model_request(request, earlier) if earlier else request, first, spread, report
    )
    y, rows = None, None
    if target is not None:
        chunks = map_all(typed.partitions, lambda table: plain_target(table[target]), [target])
        y, rows = joined_targets(chunks, target, tell, long_as_text=choices.task != "regression")
    X = PartedRows(
        typed.partitions,
        names,
        len(names),
        _number_types(scan, names),
        rows,
        parsed_text={
            own.name for own in typed.request.columns if own.kind == Kind.CATEGORY and not own.are_codes
        },
        target=target,
        na_values=tuple(typed.request.options.na_value),
        source=typed.source(),
    )
    return TrainingRows(X, y, typed)


def column_remedy(name: str) -> str:
    return f" --drop {name!r} leaves the column out, and --categorical {name!r} reads it as categories."


def _feature_names(scan: Scan, first: FileTable, extras: Sequence[str]) -> list[str]:
    left_out = {*first.find([*scan.drop, *([] if scan.target is None else [scan.target])]), *extras}
    if not (names := [name for name in first.names if name not in left_out]):
        raise ValueError(f"{first.name} has no column left to learn from.")
    return names


def _feature(name: str, choices: Choices) -> Wanted:
    if name in choices.categorical:
        return Wanted(name, Kind.CATEGORY, is_guessed=True, are_codes=True)
    return Wanted(name, Kind.NUMBER, is_guessed=name not in choices.numeric, remedy=column_remedy(name))


def _target(name: str, task: str) -> Wanted:
    return Wanted(
        name,
        Kind.NUMBER,
        is_guessed=task != "regression",
        is_target=True,
        are_codes=task == "classification",
        remedy=" If its values are classes, pass --task classification.",
    )


def _number_types(scan: Scan, names: list[str]) -> dict[str, np.dtype]:
    """Of the columns that every part's outline shows to be plain numbers."""
    found: dict[str, list[Any]] = {name: [] for name in names}
    for outline in (part.outline for part in scan.parts if part.outline is not None):
        for name, own in zip(names, outline.find(names), strict=True):
            if pa.types.is_integer(type_ := outline.table[own].type) or pa.types.is_floating(type_):
                found[name].append(type_.to_pandas_dtype())
    return {
        name: np.result_type(*set(types)) for name, types in found.items() if len(types) == len(scan.parts)
    }
