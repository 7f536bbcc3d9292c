"""The rows of some files for a saved model, with their targets, weights and offsets."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gputree.cli.console import notice
from gputree.core.progress import progress_bar
from gputree.core.threads import thread_count
from gputree.core.types import Array
from gputree.data.labels import as_vector, finite_numbers
from gputree.data.schema import Feature, Kind, LevelType
from gputree.files.columns import Wanted
from gputree.files.for_model import feature_request, recalling_flags, tell_unseen
from gputree.files.options import FileOptions
from gputree.files.parts import parts_of
from gputree.files.pipeline import read_each
from gputree.files.scan import Scan
from gputree.files.targets import joined_targets, plain_target


class Rows(NamedTuple):
    """One part."""

    X: pa.Table
    others: pa.Table
    offset: dict[str, Array]  # as keywords for a method of prediction


def read_for(
    model: Any, paths: list[Path], reading: FileOptions, offset: str | None, others: Sequence[Wanted] = ()
) -> Iterator[Rows]:
    schema, told = model._fitted().schema, set[str]()
    n_features, offsets = len(schema.features), [Wanted(offset, Kind.NUMBER)] if offset else []
    with recalling_flags(schema, reading):
        scan = Scan(parts_of(paths, reading), reading)
        request = feature_request(scan, schema, thread_count(model.n_jobs), [*others, *offsets])
        with progress_bar(len(scan.parts) > 1 and sys.stderr.isatty(), transient=True) as report:
            for index, table in enumerate(read_each(scan.parts, request), 1):
                report(f"Read part {index:,} of {len(scan.parts):,}", index / len(scan.parts))
                X = table.select(range(n_features))
                if model.handle_unknown == "missing":
                    tell_unseen(X, schema, notice, told)
                given = (
                    {"offset": joined_numbers([numbers_with_gaps(table.columns[-1])], offset)}
                    if offset
                    else {}
                )
                yield Rows(X, table.select(range(n_features, n_features + len(others))), given)


def offset_of(model: Any, flag: str | None) -> str | None:
    """The column that holds a booster's offset."""
    schema = model._fitted().schema
    if flag and not hasattr(model, "staged_predict"):
        raise ValueError("--offset needs a model that was trained with --model boosting.")
    if schema.has_offset and not (flag or schema.offset):
        raise ValueError("The model was fitted with an offset. Name its column with --offset COLUMN.")
    return flag or schema.offset


class KnownValues:
    """Gathers a target and some columns of numbers, part by part."""

    def __init__(self, target: str, classes: Array | None, *numbers: str | None) -> None:
        self._targets, self._numbers = list[pa.Table](), {name: list[Array]() for name in numbers if name}
        wanted = Wanted(target, Kind.NUMBER)
        is_whole = classes is not None and type(classes[:1].tolist()[0]) is int
        self._are_long = is_whole and np.abs(np.asarray(classes, float)).max() >= 2**53
        if classes is not None and (classes.dtype.kind in "OU" or self._are_long):
            levels = classes.astype(str).astype(object)
            wanted = Wanted.like(target, Feature(Kind.CATEGORY, levels, level_type=LevelType.TEXT))
        self.columns = [wanted, *(Wanted(name, Kind.NUMBER) for name in self._numbers)]

    def add(self, table: pa.Table) -> None:
        self._targets.append(plain_target(table.column(0)))
        for parts, column in zip(self._numbers.values(), table.columns[1:], strict=True):
            parts.append(numbers_with_gaps(column))

    def joined(self) -> tuple[Array, Array, dict[str | None, Array]]:
        """The targets, a mask of the rows that have one, and the numbers of all rows."""
        name = self.columns[0].name
        labels, rows = joined_targets(self._targets, name, notice)
        has_target = np.zeros(sum(map(len, self._targets)), bool)
        has_target[slice(None) if rows is None else rows] = True
        labels = labels.cast(pa.decimal256(76)) if self._are_long else labels
        numbers: dict[Any, Array] = {
            own: joined_numbers(parts, own, rows) for own, parts in self._numbers.items()
        }
        return as_vector(labels, f"Column {name!r}", len(labels)), has_target, numbers


def numbers_with_gaps(cells: pa.ChunkedArray) -> Array:
    return np.array(cells.cast(pa.float64(), safe=False))


def joined_numbers(parts: list[Array], name: str | None, rows: Array | None = None) -> Array:
    """For all rows. If `rows` are given, only those need a value, and the others get 0."""
    numbers, column = np.concatenate(parts), f"Column {name!r}"
    if rows is not None:
        numbers = np.where(np.isin(np.arange(len(numbers)), rows), numbers, 0.0)
    return finite_numbers(as_vector(numbers, column, len(numbers)), column)
