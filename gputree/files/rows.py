"""A scan's rows as a table for the estimators: with columns to learn, or as a model has learned them."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gputree.core.progress import Report, report_nothing
from gputree.core.threads import map_ahead
from gputree.core.types import Array
from gputree.data.columns import read_column
from gputree.data.levels import Unseen
from gputree.data.names import categorical_mask, goes_by_position, listing
from gputree.data.parts import Partitions, Parts, map_all
from gputree.data.schema import NUMBER, Feature, Kind, Reading, Schema, Source
from gputree.data.survey import PartColumn, learned_in_parts
from gputree.data.table import Table, exact_float_type
from gputree.files.columns import markers_of
from gputree.files.evidence import FEATURE, KEPT, Column, Evidence, Request, seen_in
from gputree.files.formats import DOCUMENT, FileTable, folded
from gputree.files.options import Roles, as_flags
from gputree.files.parts import Scan
from gputree.files.plan import Plan, only
from gputree.files.reading import Workers, read_all, read_each
from gputree.files.roles import Known, numbers_of, read_known, role_columns, warn

# A model's features, any offset as a keyword for prediction, and the columns that are kept.
PartToPredict = tuple[pa.Table, dict[str, Array], pa.Table]


class Reader(NamedTuple):
    """Who reads, and what they hear of it."""

    n_threads: int
    report: Report = report_nothing
    workers: Workers | None = None
    counts_gaps: bool = False  # also of columns that need not be read for anything else
    refuses_unseen: bool = False


class FileRows(NamedTuple):
    """What `fit` takes in place of a frame."""

    partitions: Partitions
    schema: Schema
    known: Known
    evidence: list[Evidence]
    float_types: Mapping[str, np.dtype] = {}  # by feature, where float64 may not be needed
    refuses_unseen: bool = False

    @property
    def n_rows(self) -> int:
        return sum(part.n_rows for part in self.evidence)

    def features(self) -> dict[str, Feature]:
        return dict(zip(feature_names(self.schema), self.schema.features, strict=True))

    def table(self) -> Table:
        names, starts = feature_names(self.schema), np.cumsum([0, *(part.n_rows for part in self.evidence)])
        schema = replace(self.schema, names=names, labels=None)
        parts = Parts(self.partitions, starts, schema, self.refuses_unseen)
        float_type = exact_float_type(*(self.float_types.get(name, np.dtype(float)) for name in names))
        return Table(parts, self.n_rows, len(names), float_type)

    def known_rows(self) -> tuple[Table, Known]:
        """Only those that have a target. Every array is then of these rows."""
        if (rows := self.known.rows) is None:
            return self.table(), self.known
        others = (own if own is None else own[rows] for own in self.known[1:-1])
        return self.table().take_rows(rows), Known(self.known.y, *others)

    def only(self, is_chosen: Array) -> "FileRows":
        """As if the other rows had no target."""
        rows = np.arange(self.n_rows) if self.known.rows is None else self.known.rows
        chosen = np.flatnonzero(is_chosen[rows])
        return self._replace(known=self.known._replace(y=self.known.y.take(chosen), rows=rows[chosen]))

    def without_surveys(self) -> "FileRows":
        """Those of an identifier are as large as its column."""
        return self._replace(evidence=[part._replace(columns={}) for part in self.evidence])

    def surveys(self, name: str) -> list[PartColumn]:
        return [seen.levels for seen in seen_in(self.evidence, name) if seen.levels]


def read_to_learn(
    scan: Scan, reader: Reader, task: str, choose: Callable[[FileTable, list[str]], list[Column]]
) -> FileRows:
    """`choose` says how to read the features, given the first file and their names in it."""
    first = scan.parts[0].outline or scan.parts[0].load(scan.options)
    first.check_header()
    roles, all_names = scan.roles.renamed(first.find), first.names
    left_out = {*first.find(scan.drop), *(name for _, name in roles.pairs())}
    if not (names := [name for name in all_names if name not in left_out]):
        raise ValueError(f"{first.name} has no column left to learn from.")
    features, others = choose(first, names), role_columns(roles, task, None)
    float_types = {} if reader.counts_gaps else _plain_numbers(scan, features)
    locate = partial(_locate_in_training, columns := [*features, *others], all_names)
    request = Request(columns, locate, scan.options, reader.n_threads, surveyed={*names} - {*float_types})
    partitions, plan, evidence = read_all(scan.parts, request, first, reader.workers, reader.report)
    rows = FileRows(partitions, Schema([], []), read_known(partitions, others, None), evidence)

    def learn(column: Column) -> tuple[Feature, np.dtype]:
        if (name := column.name) in float_types:
            return NUMBER, float_types[name]
        try:
            is_parsed = plan.kinds[name] == Kind.CATEGORY
            return learned_in_parts(name, rows.surveys(name), column.is_categorical, is_parsed)
        except ValueError as error:
            raise ValueError(f"{error}{column.remedy}") from error

    learned, types = zip(*map_ahead(learn, features, reader.n_threads), strict=True)
    schema = _as_read(Schema(list(learned), names), roles, request, plan, evidence)
    return rows._replace(schema=schema, float_types=dict(zip(names, types, strict=True)))


def read_to_fit(scan: Scan, reader: Reader, categorical_features: Any) -> FileRows:
    def choose(first: FileTable, names: list[str]) -> list[Column]:
        mask = categorical_mask(categorical_features, names, len(names))
        return list(map(Column.to_learn, names, mask))

    return read_to_learn(scan, reader, "auto", choose).without_surveys()


def read_for_model(
    scan: Scan, roles: Roles, schema: Schema, classes: Array | None, reader: Reader
) -> FileRows:
    """The schema of the rows is the model's, with what these files add to it in a warm start."""
    classes = schema.outputs.classes if schema.outputs else classes
    others = role_columns(roles, None, classes)
    with _model_request(scan, schema, reader, others) as request:
        partitions, plan, evidence = read_all(scan.parts, request, None, reader.workers, reader.report)
    if schema.is_categorical.any() and not reader.refuses_unseen:
        names = np.array(feature_names(schema))[schema.is_categorical].tolist()
        for notice in ChainMap(*map_all(partitions, partial(_unseen, schema), names)).values():
            warn(notice)
    known = read_known(partitions, others, classes)
    if schema.outputs and 1 < len(roles.target) == len(theirs := schema.outputs.target_columns):
        # Under other names than the model's, its targets are taken in order.
        name_of = {folded(name): name for name in theirs}
        found = [name_of.get(folded(name)) for name in roles.target]
        known = known._replace(y=known.y.rename_columns(found if {*found} == {*theirs} else theirs))
    schema = _as_read(schema, roles, request, plan, evidence)
    return FileRows(partitions, schema, known, evidence, {}, reader.refuses_unseen)


def read_in_turn(scan: Scan, schema: Schema, n_threads: int, keep: Sequence[str]) -> Iterator[PartToPredict]:
    """Each part, once."""
    offsets, kept = role_columns(scan.roles, None, None), [Column(name, KEPT) for name in dict.fromkeys(keep)]
    with _model_request(scan, schema, Reader(n_threads), [*offsets, *kept]) as request:
        for table in read_each(scan.parts, request):
            offset = {column.role: numbers_of(table[column.key], column) for column in offsets}
            others = table.select([own.key for own in kept]).rename_columns([own.name for own in kept])
            yield table.select(range(len(schema.features))), offset, others


def _unseen(schema: Schema, part: pa.Table) -> dict[str, str]:
    """By column, a notice of the values that training never saw."""
    unseen = Unseen(False, {})
    for name, feature in zip(feature_names(schema), schema.features, strict=True):
        if feature.levels is not None:
            read_column(part[name], name, feature, unseen)
    return unseen.notices()


def feature_names(schema: Schema) -> list[str]:
    return list(map(str, schema.keys or schema.display_names))


@contextmanager
def _model_request(scan: Scan, schema: Schema, reader: Reader, others: list[Column]) -> Iterator[Request]:
    """What was missing in a model's training file is missing in later ones, and short years mean the same."""
    saved, names = schema.source, feature_names(schema)
    options = replace(
        scan.options,
        na_value=tuple(dict.fromkeys((*schema.na_values, *scan.options.na_value))),
        first_year=scan.options.first_year or saved.flags.get("first_year"),
        document_mark=saved.flags.get("decimal") if saved.form == DOCUMENT else None,
    )
    columns = [*map(Column.like, names, schema.features), *others]
    named = [*scan.drop, *(name for _, name in scan.roles.pairs()), *(column.name for column in others)]
    locate, surveyed = partial(_locate_for_model, schema, columns, named), names if reader.counts_gaps else ()
    try:
        yield Request(columns, locate, options, reader.n_threads, saved, schema.na_values, set(surveyed))
    except ValueError as error:
        # A file's layout is not remembered, since a later file seldom has the same title or footer.
        if absent := as_flags({name: own for name, own in saved.flags.items() if name not in options.given}):
            reminder = f"Training used {absent}; a file like that one needs the same."
            raise ValueError(f"{error} {reminder}") from error
        raise


def _as_read(schema: Schema, roles: Roles, request: Request, plan: Plan, evidence: list[Evidence]) -> Schema:
    """With all that a model needs to read later files alike."""
    readings = {}
    for column in request.columns:
        spelling = only(file.get(column.key) for file in plan.spellings.values())
        clues = [seen.clue for seen in seen_in(evidence, column.key) if seen.clue and seen.clue.fits]
        if (markers := markers_of(column, spelling, request)) or spelling:
            readings[column.name] = Reading(spelling, only(clue.date_shape for clue in clues), markers)
    source = Source(only(part.file.form for part in evidence), request.options.given, readings)
    named: dict[str, Any] = roles._asdict() | {"target": roles.target[0] if len(roles.target) == 1 else None}
    return replace(schema, na_values=tuple(request.options.na_value), **named).with_source(source)


def _plain_numbers(scan: Scan, features: Sequence[Column]) -> dict[str, np.dtype]:
    """The types of the columns that every part's outline shows to be numbers. They need no survey."""
    names = [column.name for column in features if not column.is_categorical]
    outlines = [part.outline for part in scan.parts if part.outline]
    types = [own.table.select(own.find(names)).schema.types for own in outlines]
    return {
        name: np.result_type(*(own.to_pandas_dtype() for own in set(of_parts)))
        for name, of_parts in zip(names, zip(*types, strict=True), strict=False)
        if sum(pa.types.is_integer(own) or pa.types.is_floating(own) for own in of_parts) == len(scan.parts)
    }


def _locate_in_training(columns: Sequence[Column], all_names: list[str], file: FileTable) -> dict[str, str]:
    found = file.find([column.name for column in columns])
    if len(file.names) != len(all_names):
        raise ValueError(f"{file.name} does not have the columns of the first file: {listing(all_names)}.")
    return {column.key: name for column, name in zip(columns, found, strict=True)}


def _locate_for_model(
    schema: Schema, columns: Sequence[Column], named: Collection[str], file: FileTable
) -> dict[str, str]:
    """A model that was trained without names takes its features in order, less the `named` columns."""
    features = feature_names(schema)
    positions = [str(position) for position in range(len(features))]
    n_absent = len({*features} - {*file.names})
    keys = range(len(features)) if file.names[: len(features)] == positions else file.names
    if schema.names or (schema.labels and not (n_absent and goes_by_position(keys, schema.labels, n_absent))):
        names = file.find(features)
    else:
        file.check_header()
        left_out = file.find([*named]) if len(file.names) != len(features) else []
        if len(names := [name for name in file.names if name not in left_out]) != len(features):
            raise ValueError(
                f"The model has no column names, so it needs its {len(features)} features in order, "
                f"but {file.name} has {len(names)} columns."
            )
        if schema.labels and features != positions:
            warn(f"{file.name} lacks the labels {listing(schema.labels)}, so its columns are taken in order.")
    # The others are found one by one, since one may be a feature under another spelling.
    others = {own.key: file.find([own.name])[0] for own in columns if own.role != FEATURE}
    return dict(zip(features, names, strict=True)) | others
