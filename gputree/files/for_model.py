"""Files read as a model's training files were."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.data.columns import read_column
from gputree.data.levels import Unseen
from gputree.data.names import goes_by_position, listing
from gputree.data.parts import Parts, map_all
from gputree.data.schema import Schema
from gputree.data.table import Table
from gputree.files.cells import matches
from gputree.files.columns import Wanted
from gputree.files.file_table import DOCUMENT, TYPED, FileTable
from gputree.files.numbers import WRITTEN_WITH
from gputree.files.options import FileOptions, as_flags
from gputree.files.pipeline import read_all
from gputree.files.request import Request
from gputree.files.scan import Scan


def read_scan(
    scan: Scan, schema: Schema, refuse_unknown: bool, n_threads: int, extras: Sequence[Wanted] = ()
) -> Table:
    """The `extras` can then be found in the table's partitions."""
    names = _feature_names(schema)
    request = feature_request(scan, schema, n_threads, [own for own in extras if own.name not in names])
    with recalling_flags(schema, scan.options):
        typed = read_all(scan.parts, request)
    counts = typed.partitions.map(
        len, {index: () for index, own in enumerate(scan.parts) if own.outline is None}, None
    )[::-1]
    starts = np.cumsum([0, *(counts.pop() if part.outline is None else part.n_rows for part in scan.parts)])
    if not refuse_unknown and schema.is_categorical.any():
        categorical = np.array(names)[schema.is_categorical].tolist()
        map_all(
            typed.partitions, partial(tell_unseen, schema=schema, tell=warnings.warn, told=set()), categorical
        )
    named = replace(schema, names=names, labels=None)
    return Table(
        Parts(typed.partitions, starts, named, refuse_unknown),
        int(starts[-1]),
        len(named.features),
        np.dtype(np.float64),
    )


def feature_request(scan: Scan, schema: Schema, n_threads: int, extras: Sequence[Wanted] = ()) -> Request:
    """For a model's features, and after them some other columns."""
    features = list(map(Wanted.like, _feature_names(schema), schema.features))
    others = [name for name in (scan.target, *scan.drop, *(own.name for own in extras)) if name is not None]
    request = Request(
        [*features, *extras], scan.options, n_threads, locate=partial(_locate, schema=schema, others=others)
    )
    return model_request(request, schema)


def model_request(request: Request, schema: Schema) -> Request:
    """What was missing in a model's training file is missing in later ones."""
    saved, options = schema.source, request.options
    options = replace(
        options,
        na_value=tuple(dict.fromkeys((*schema.na_values, *options.na_value))),
        document_mark=saved.flags.get("decimal") if saved.form == DOCUMENT else None,
    )
    return replace(request, options=options, saved=saved, saved_markers=schema.na_values)


@contextmanager
def recalling_flags(schema: Schema, options: FileOptions) -> Iterator[None]:
    """A file's layout is not remembered, since a later file seldom has the same title or footer."""
    try:
        yield
    except ValueError as error:
        flags = schema.source.flags
        if absent := {name: value for name, value in flags.items() if name not in options.given}:
            raise ValueError(
                f"{error} Training used {as_flags(absent)}; a file like that one needs the same."
            ) from error
        raise


def tell_unseen(table: pa.Table, schema: Schema, tell: Callable[[str], None], told: set[str]) -> None:
    """Once for each column."""
    unseen = Unseen(False, {})
    for name, feature in zip(_feature_names(schema), schema.features, strict=True):
        if feature.levels is not None and name not in told:
            read_column(table.column(table.column_names.index(name)), name, feature, unseen)
    for name, notice in unseen.notices().items():
        tell(notice)
        told.add(name)


def _feature_names(schema: Schema) -> list[str]:
    return list(map(str, schema.keys or schema.display_names))


def _locate(file: FileTable, wanted: list[str], schema: Schema, others: Sequence[str]) -> list[str]:
    """A model that was trained without names takes its features in order."""
    features = _feature_names(schema)
    starts_numbered = file.names[: len(features)] == [str(position) for position in range(len(features))]
    n_absent = len(set(features) - set(file.names))
    keys = range(len(features)) if starts_numbered else file.names
    if schema.names or (schema.labels and not (n_absent and goes_by_position(keys, schema.labels, n_absent))):
        # Other columns are found apart, since one may be a feature under another spelling.
        return [
            *file.find(wanted[: len(features)]),
            *(file.find([own])[0] for own in wanted[len(features) :]),
        ]
    left_out = file.find(others) if len(file.names) != len(features) else []
    names = [name for name in file.names if name not in left_out]
    if len(names) != len(features):
        raise ValueError(
            f"The model has no column names, so it needs its {len(features)} features in order, "
            f"but {file.name} has {len(names)} columns."
        )
    is_numbered = names == [str(position) for position in range(len(names))]
    if file.form != TYPED and not is_numbered and pc.any(matches(pa.array(names), WRITTEN_WITH["."])).as_py():
        raise ValueError(f"The first row of {file.name} holds numbers. It must hold the columns' names.")
    if schema.labels and features != [str(position) for position in range(len(names))]:
        warnings.warn(
            f"{file.name} lacks the labels {listing(schema.labels)}, so its columns are taken in order.",
            stacklevel=1,
        )
    own_name = dict(zip(features, names, strict=True))
    return [own_name.get(name) or file.find([name])[0] for name in wanted]
