"""Which of a file's columns a model learns from, how they are read, and the report of both."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.cli.console import notice
from gputree.core.threads import map_on_threads, thread_count
from gputree.core.types import MAX_BINS, Array
from gputree.data.categories import MIN_ROWS_FOR_OWN_MEAN
from gputree.data.inputs import learn_table, listing
from gputree.data.labels import as_vector, encode_classes
from gputree.data.schema import Feature, Kind
from gputree.explain.conditions import printable
from gputree.files.cells import MISSING_WORDS
from gputree.files.file_table import FileTable

# With `--task auto`, a target of more distinct whole numbers is a quantity.
MAX_WHOLE_NUMBER_CLASSES = 20
MAX_LEVELS_COMPARED = 10_000
MAX_NUMBERS_REPORTED = 60
# Text is an identifier if it has this many values, and this many per cell, and hardly any are common.
MIN_IDENTIFIER_ROWS, MIN_IDENTIFIER_SHARE, MAX_COMMON_SHARE = 20, 0.5, 0.01
IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|no|nr|number)\.?)$|[a-z]I[dD]$|^\(?[uU]nnamed")


class ColumnFlags(NamedTuple):
    target: str
    task: str
    drop: list[str]
    categorical: list[str]
    numeric: list[str]
    use: list[str]


class TrainingTable(NamedTuple):
    X: pa.Table
    y: Array  # for classes, indices into `classes`
    classes: Array | None
    target: str
    categories: list[str]


class _Read(NamedTuple):
    feature: Feature
    words: str
    is_identifier: bool


def training_table(file: FileTable, flags: ColumnFlags, n_jobs: int | None) -> TrainingTable:
    [target], categorical, numeric = (
        file.find([flags.target]),
        file.find(flags.categorical),
        file.find(flags.numeric),
    )
    left_out, wanted = {target, *file.find(flags.drop)}, {*categorical, *numeric, *file.find(flags.use)}
    if not (names := [name for name in file.names if name not in left_out]):
        raise ValueError(f"{file.name} has no column left to learn from.")

    def read(name: str) -> pa.ChunkedArray:
        if name in categorical:
            return file.read_classes(name)
        with _remedies(name):
            return file.read(name, Kind.NUMBER if name in numeric else file.kind_of(name))

    def examine(name: str) -> _Read:
        with _remedies(name):
            return _examine(file, name, table[name], name in categorical)

    columns = map_on_threads(read, names, thread_count(n_jobs))
    table = pa.table([*columns, _read_target(file, target, flags.task)], [*names, target])
    file.refuse_totals(table)
    table = rows_with_target(table, target)
    found = dict(zip(names, map_on_threads(examine, names, thread_count(n_jobs)), strict=True))
    kept = [name for name in names if name in wanted or not found[name].is_identifier] or names
    _report(file, found, set(kept))
    categories = [name for name in kept if found[name].feature.kind == Kind.CATEGORY]
    return TrainingTable(table.select(kept), *_targets(table[target], target, flags.task), target, categories)


def rows_with_target(table: pa.Table, target: str) -> pa.Table:
    has_target = pc.invert(pc.is_null(table[target], nan_is_null=True))
    if not (n_missing := len(table) - pc.sum(has_target).as_py()):
        return table
    if n_missing == len(table):
        raise ValueError(f"Column {target!r} has no values.")
    notice(f"Leaving out {n_missing:,} of {len(table):,} rows, which have no {target!r}.")
    return table.filter(has_target)


def _warn_of_lookalikes(column: str, values: Array) -> None:
    spellings = defaultdict(list)
    for value in values[:MAX_LEVELS_COMPARED].tolist():
        if isinstance(value, str):
            spellings[unicodedata.normalize("NFKC", value).casefold().strip(" .")].append(value)
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        notice(f"Warning: {listing(alike)} in column {column!r} look alike, but count as different values.")


@contextmanager
def _remedies(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        remedy = f"--drop {name!r} leaves the column out, and --categorical {name!r} reads it as categories."
        raise ValueError(f"{error} {remedy}") from error


def _read_target(file: FileTable, target: str, task: str) -> pa.ChunkedArray:
    if task == "regression" or (task == "auto" and file.kind_of(target) == Kind.NUMBER):
        try:
            return file.read(target, Kind.NUMBER)
        except ValueError as error:
            raise ValueError(f"{error} If its values are classes, pass --task classification.") from error
    return file.read_classes(target)


def _examine(file: FileTable, name: str, column: pa.ChunkedArray, is_categorical: bool) -> _Read:
    table, schema = learn_table(pa.table({name: column}), [name] if is_categorical else "from_dtype", 1)
    [feature], n_present = schema.features, len(column) - pc.sum(pc.is_null(column, nan_is_null=True)).as_py()
    words, is_identifier = str(feature.kind) if n_present else "empty", False
    if feature.levels is not None:
        n_levels = len(feature.levels)
        words = f"{n_levels:,} categories" if n_levels != 1 else "1 category"
        if file.is_text and not is_categorical and (code := file.code_in(name)):
            words += f" (codes, such as {code[:40]!r}; see --numeric)"
        counts = np.bincount(table.source[0].values + np.int64(1))[1:]
        has_many = n_levels > MAX_BINS or n_levels >= max(
            MIN_IDENTIFIER_SHARE * n_present, MIN_IDENTIFIER_ROWS
        )
        is_identifier = (
            has_many and counts[counts >= MIN_ROWS_FOR_OWN_MEAN].sum() <= MAX_COMMON_SHARE * n_present
        )
    elif feature.kind in (Kind.DATE, Kind.DATETIME, Kind.INSTANT) and n_present:
        first, last = (extreme(column).cast(pa.string()).as_py() for extreme in (pc.min, pc.max))
        words += f" from {first[:10]} to {last[:10]}"
    elif feature.kind == Kind.NUMBER and n_present == len(column) >= MIN_IDENTIFIER_ROWS:
        is_identifier = _numbers_rows(name, table.source[0].values)
    return _Read(
        feature,
        words + f", {len(column) - n_present:,} missing" * (0 < n_present < len(column)),
        is_identifier,
    )


def _numbers_rows(name: str, values: Array) -> bool:
    """Whole numbers that count the rows from 0 or 1 or, under a name like 'CustomerId', that all differ."""
    if IDENTIFIER_NAME.search(name):
        return bool((values == np.rint(values)).all()) and len(np.unique(values)) == len(values)
    return (
        values[0] in (0, 1)
        and values[-1] == float(values[0]) + len(values) - 1
        and bool((np.diff(values) == 1).all())
    )


def _report(file: FileTable, found: dict[str, _Read], kept: set[str]) -> None:
    decoded = "" if file.encoding == "utf_8" else f", decoded as {file.encoding} (see --encoding)"
    notice(f"Read {len(file.table):,} rows from {printable(file.name)}{decoded}:")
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
