"""Which of a file's columns a model learns from, how they are read, and the report of both."""

import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.cli.column_facts import Facts, Verdict, facts_of, numbers_in, verdict_on
from gputree.cli.console import notice
from gputree.cli.number_columns import joined_numbers, numbers_with_gaps
from gputree.core.progress import progress_bar
from gputree.core.threads import map_on_threads
from gputree.core.types import Array
from gputree.data.inputs import listing
from gputree.data.labels import as_vector, as_weights, encode_classes
from gputree.data.parts import Partitions, map_all
from gputree.data.schema import Kind
from gputree.data.survey import PartedRows
from gputree.explain.conditions import printable
from gputree.files.cells import MISSING_WORDS
from gputree.files.scan import Part, files_in_words
from gputree.files.targets import is_present, read_target
from gputree.files.typed_parts import Origin, TrainingColumns, remedies, training_parts

# With `--task auto`, a target of more distinct whole numbers is a quantity.
MAX_WHOLE_NUMBER_CLASSES = 20
MAX_LEVELS_COMPARED = 10_000
MAX_NUMBERS_REPORTED = 60


class ColumnFlags(NamedTuple):
    target: str
    task: str
    drop: list[str]
    categorical: list[str]
    numeric: list[str]
    use: list[str]
    directions: dict[str, int]
    weight: str | None
    offset: str | None


class TrainingTable(NamedTuple):
    X: PartedRows
    y: Array  # for classes, indices into `classes`
    classes: Array | None
    target: str
    categories: list[str]
    directions: dict[str, int]
    part_rows: list[int]
    # These two are of all rows, also those without a target.
    weights: Array | None
    offsets: Array | None
    # Their columns.
    weight: str | None
    offset: str | None


class _Seen(NamedTuple):
    """Of one part."""

    n_rows: int
    encoding: str
    facts: list[Facts]  # none if no row has a target


def training_table(
    parts: Sequence[Part],
    flags: ColumnFlags,
    n_threads: int,
    spread: Callable[[list[Any]], Partitions] | None,
) -> TrainingTable:
    first = parts[0].outline or parts[0].load(None)
    [target], categorical, numeric = map(first.find, ([flags.target], flags.categorical, flags.numeric))
    if both := [name for name in numeric if name in categorical]:
        notice(f"Ignoring --numeric for {listing(both)}, which is also --categorical.")
    directions = dict(zip(first.find(list(flags.directions)), flags.directions.values(), strict=True))
    wanted = {*categorical, *numeric, *first.find(flags.use), *directions}
    weight, offset = (name and first.find([name])[0] for name in (flags.weight, flags.offset))
    if target in (weight, offset):
        raise ValueError(f"The target {target!r} cannot also be the --weight or the --offset.")
    extras = list(dict.fromkeys(name for name in (weight, offset) if name))
    names = first.names_without([target, *extras, *first.find(flags.drop)])
    columns = TrainingColumns(
        first.names, names + extras, target, n_threads, flags.task, categorical, numeric + extras
    )
    with progress_bar(sys.stderr.isatty(), transient=True) as report:
        partitions = training_parts(parts, columns, first, spread, report)
        del first  # its text is as large as its table
        y, rows = read_target(partitions, target, notice)
        seen = map_all(partitions, partial(_look, columns=replace(columns, features=names)), None)

    def whole_column(name: str) -> Array:
        return np.concatenate(map_all(partitions, lambda table: numbers_in(table[name]), [name]))

    def extra_column(name: str) -> Array:
        return joined_numbers(
            map_all(partitions, lambda table: numbers_with_gaps(table[name]), [name]), name, rows
        )

    found = {}
    for name, facts in zip(
        names, zip(*(part.facts for part in seen if part.facts), strict=True), strict=True
    ):
        with remedies(name):
            found[name] = verdict_on(name, facts, partial(whole_column, name))
    kept = [name for name in names if name in wanted or not found[name].is_identifier] or names
    _report(files_in_words(parts), seen, found, set(kept))
    numbers = {name: found[name].float_type for name in kept if found[name].feature.kind == Kind.NUMBER}
    categories = [name for name in kept if found[name].feature.kind == Kind.CATEGORY]
    X = PartedRows(partitions, kept, len(kept), numbers, rows)
    return TrainingTable(
        X,
        *_targets(y, target, flags.task),
        target=target,
        categories=categories,
        directions=directions,
        part_rows=[part.n_rows for part in seen],
        weights=as_weights(extra_column(weight), sum(part.n_rows for part in seen)) if weight else None,
        offsets=extra_column(offset) if offset else None,
        weight=weight,
        offset=offset,
    )


def _look(table: pa.Table, columns: TrainingColumns) -> _Seen:
    origin, has_target = Origin.of(table), is_present(table[columns.target])
    used = table if pc.all(has_target).as_py() else table.filter(has_target)

    def examine(name: str) -> Facts:
        with remedies(name):
            return facts_of(
                name, used[name], table[name], name in columns.categorical, origin.codes.get(name)
            )

    names = columns.features if len(used) else []
    return _Seen(len(table), origin.encoding, map_on_threads(examine, names, columns.n_threads))


def _warn_of_lookalikes(column: str, values: Array) -> None:
    spellings = defaultdict(list)
    for value in values[:MAX_LEVELS_COMPARED].tolist():
        if isinstance(value, str):
            spellings[unicodedata.normalize("NFKC", value).casefold().strip(" .")].append(value)
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        notice(f"Warning: {listing(alike)} in column {column!r} look alike, but count as different values.")


def _report(files: str, seen: list[_Seen], found: dict[str, Verdict], kept: set[str]) -> None:
    encodings = " or ".join(sorted({part.encoding for part in seen}))
    decoded = "" if encodings == "utf_8" else f", decoded as {encodings} (see --encoding)"
    notice(f"Read {sum(part.n_rows for part in seen):,} rows from {printable(files)}{decoded}:")
    width, counts = min(max(len(printable(name)) for name in found), 32), Counter[bool]()
    for name, read in found.items():
        counts[is_number := read.feature.kind == Kind.NUMBER and name in kept] += 1
        if not is_number or counts[True] <= MAX_NUMBERS_REPORTED:
            words = read.words if name in kept else "left out as an identifier (see --use)"
            notice(f"  {printable(name):<{width}}  {words}")
    if counts[True] > MAX_NUMBERS_REPORTED:
        notice(f"  and {counts[True] - MAX_NUMBERS_REPORTED:,} more columns of numbers")
    for name, read in found.items():
        if name in kept and read.feature.levels is not None:
            _warn_of_lookalikes(name, read.feature.levels)


def _targets(column: pa.ChunkedArray, target: str, task: str) -> tuple[Array, Array | None]:
    """Text is encoded through its dictionary, which spares a Python string for each row."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = column.dictionary_encode()
    row_index: Any = slice(None)
    if pa.types.is_dictionary(column.type):
        encoded = column.combine_chunks()
        used = encoded.indices.dictionary_encode()
        column, row_index = (
            pa.chunked_array([encoded.dictionary.take(used.dictionary)]),
            used.indices.to_numpy(),
        )
    values = as_vector(column, f"Column {target!r}", len(column))
    if _choose_task(values, target, task) == "regression":
        return values[row_index], None
    classes, labels = encode_classes(values)
    notice(f"Classes of {target!r}: {listing(classes.tolist())}.")
    for label in (label for label in classes.tolist() if str(label).lower() in MISSING_WORDS):
        notice(f"Warning: {label!r} counts as a class. If it means missing, pass --na-value {label!r}.")
    _warn_of_lookalikes(target, classes)
    return labels[row_index], classes


def _choose_task(y: Array, target: str, task: str) -> str:
    if task != "auto":
        return task
    task, reason = "classification", "is not a quantity"
    if y.dtype.kind in "iuf":
        values = np.unique(y)
        if not (values == np.rint(values)).all():
            task, reason = "regression", "holds fractions"
        else:
            task = "classification" if len(values) <= MAX_WHOLE_NUMBER_CLASSES else "regression"
            reason = f"holds {len(values):,} different whole numbers"
    notice(f"Choosing {task}, since {target!r} {reason} (see --task).")
    return task
