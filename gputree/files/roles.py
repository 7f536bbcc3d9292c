"""The columns that are no features, from all parts: targets, events, weights, offsets and groups."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array
from gputree.data.columns import is_text
from gputree.data.events import as_events
from gputree.data.labels import as_vector, finite_numbers
from gputree.data.parts import Partitions, map_all
from gputree.data.schema import Feature, Kind
from gputree.files.columns import value_type
from gputree.files.evidence import Column
from gputree.files.options import Roles

CLASSES_REMEDY = " If its values are classes, pass --task classification."
warn = partial(warnings.warn, stacklevel=8)


class Known(NamedTuple):
    """As `fit` takes them. `y` is of the rows that have a target, and the next three are of all rows."""

    y: Any = None  # an array, or a table of several targets
    weights: Array | None = None
    offset: Array | None = None
    groups: Array | None = None
    rows: Array | None = None  # those that have a target, unless all do

    def beside(self, **given: Any) -> list[Any]:
        """Each of these arguments of `fit`, from the files or else as it is given."""
        twice = [name for name, own in given.items() if own is not None and getattr(self, name) is not None]
        if twice:
            raise ValueError(f"The scan has a column for the {twice[0]}, so that cannot be passed as well.")
        return [getattr(self, name) if own is None else own for name, own in given.items()]


def role_columns(roles: Roles, task: str | None, classes: Array | None) -> list[Column]:
    """A `task` is given in training, and otherwise any `classes` are the model's."""
    for role, name in roles.pairs()[1:]:
        if roles.target.count(name) > (role == "target"):
            raise ValueError(f"The target {name!r} cannot also be the --{role}.")
    if roles.event and len(roles.target) != 1:
        raise ValueError("--event goes with one --target: the time.")

    def target(name: str) -> Column:
        if task:
            kind = None if task in ("auto", "classification") and not roles.event else Kind.NUMBER
            return Column(name, "target", kind, None, task == "classification", CLASSES_REMEDY)
        if classes is not None and (classes.dtype.kind in "OU" or _are_long(classes)):
            return Column.like(name, Feature(Kind.CATEGORY, classes.astype(str).astype(object)), "target")
        return Column(name, "target", Kind.DATETIME if _are_dates(classes) else Kind.NUMBER)

    others = roles._replace(target=(), groups=None).pairs()
    groups = [Column(roles.groups, "groups", Kind.CATEGORY)] if roles.groups else []
    return [*map(target, roles.target), *(Column(name, role, Kind.NUMBER) for role, name in others), *groups]


def read_known(partitions: Partitions, columns: Sequence[Column], classes: Array | None) -> Known:
    """Rows that lack a target or their event are left out, and need no other value."""
    keys = [column.key for column in columns]
    parts = map_all(partitions, partial(_plain_copy, keys), keys) if keys else []
    cells = {column: _joined([part[index] for part in parts], column) for index, column in enumerate(columns)}
    outcomes = {column: own for column, own in cells.items() if column.role in ("target", "event")}
    is_known = np.logical_not(np.any([own.is_null(nan_is_null=True) for own in outcomes.values()], axis=0))
    rows = None if is_known.all() else np.flatnonzero(is_known)
    if rows is not None:
        names = " or ".join(repr(column.name) for column in outcomes)
        if not len(rows):
            raise ValueError(f"Column {names} has no values.")
        warn(f"Leaving out {len(is_known) - len(rows):,} of {len(is_known):,} rows, which have no {names}.")
        outcomes = {column: own.take(rows) for column, own in outcomes.items()}
    y = {column: _labels(own, column, classes) for column, own in outcomes.items()}
    others = {own.role: numbers_of(cells[own], own, is_known) for own in columns if own not in outcomes}
    return Known(_as_y(y), others.get("weight"), others.get("offset"), others.get("groups"), rows)


def numbers_of(cells: pa.ChunkedArray, column: Column, is_needed: Any = True) -> Array:
    """Groups are numbered. A row that is not needed gets 0."""
    if column.role == "groups":
        cells = pc.if_else(cells.is_null(nan_is_null=True), None, pc.index_in(cells, cells.unique()))
    numbers, name = np.where(is_needed, cells.cast(pa.float64(), safe=False), 0.0), f"Column {column.name!r}"
    numbers = finite_numbers(as_vector(numbers, name, len(numbers)), name)
    return numbers.astype(np.int32) if column.role == "groups" else numbers


def _plain_copy(keys: list[str], table: pa.Table) -> list[pa.Array]:
    """So that the rest of the part can go. A column without values says nothing of its type."""
    n_rows = len(table)
    plain = [own.cast(value_type(own)) for own in table.select(keys).columns]
    return [pa.concat_arrays(own.chunks) if own.null_count < n_rows else pa.nulls(n_rows) for own in plain]


def _joined(chunks: list[pa.Array], column: Column) -> pa.ChunkedArray:
    try:
        cells = pa.concat_tables([pa.table([own], [""]) for own in chunks], promote_options="permissive")[0]
    except pa.ArrowException as error:
        problem = f"Column {column.name!r} is not of one kind in all files"
        raise ValueError(f"{problem}: {error}.{column.remedy}") from error
    return cells.cast(pa.float64()) if cells.type == pa.null() else cells


def _labels(cells: pa.ChunkedArray, column: Column, classes: Array | None) -> Array:
    is_whole_decimal = pa.types.is_decimal(cells.type) and not cells.type.scale
    if column.kind is None and (is_whole_decimal or pa.types.is_uint64(cells.type)):
        longest = max(map(abs, pc.min_max(cells).as_py().values()))
        cells = cells.cast(pa.string()) if longest >= 2 ** (53 if is_whole_decimal else 63) else cells
    if classes is not None and _are_long(classes):
        cells = cells.cast(pa.decimal256(76))
    if is_text(cells.type):  # rows share their texts, which spares a Python string for each
        encoded = cells.dictionary_encode().combine_chunks()
        return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]
    labels = as_vector(cells, f"Column {column.name!r}", len(cells))
    return labels.astype(classes.dtype) if classes is not None and _are_dates(classes) else labels


def _as_y(outcomes: dict[Column, Array]) -> Any:
    names, columns = [column.name for column in outcomes], list(outcomes.values())
    if len(columns) == 2 and list(outcomes)[1].role == "event":
        return as_events(pa.table(columns[::-1], ["event", "time"]), f"the pair {tuple(names[::-1])}")
    return pa.table(columns, names) if len(columns) > 1 else next(iter(columns), None)


def _are_long(classes: Array) -> bool:
    are_whole = classes.dtype.kind != "M" and type(classes[:1].tolist()[0]) is int
    return are_whole and np.abs(classes.astype(float)).max() >= 2**53


def _are_dates(classes: Array | None) -> bool:
    return classes is not None and classes.dtype.kind == "M"
