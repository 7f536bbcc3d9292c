"""Which of a file's columns a model learns from, how they are read, and the report of both."""

import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.cli.column_facts import Facts, Verdict, facts_of, numbers_in, verdict_on
from gputree.cli.console import notice
from gputree.core.progress import progress_bar
from gputree.core.threads import map_on_threads
from gputree.core.types import Array
from gputree.data.labels import as_vector, as_weights, encode_classes
from gputree.data.names import listing
from gputree.data.parts import map_all
from gputree.data.schema import Kind
from gputree.data.survey import PartedRows
from gputree.data.texts import MISSING_WORDS
from gputree.explain.conditions import printable
from gputree.files.for_training import Choices, column_remedy, training_rows
from gputree.files.pipeline import Spread, TypedParts
from gputree.files.scan import Scan
from gputree.files.targets import is_present, joined_numbers, numbers_with_gaps

# With `--task auto`, a target of more distinct whole numbers is a quantity.
MAX_WHOLE_NUMBER_CLASSES = 20
MAX_LEVELS_COMPARED = 10_000
MAX_NUMBERS_REPORTED = 60


class ColumnFlags(NamedTuple):
    target: str
    task: str
    weight: str | None
    offset: str | None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    use: Sequence[str] = ()
    increasing: Sequence[str] = ()
    decreasing: Sequence[str] = ()


class TrainingTable(NamedTuple):
    X: PartedRows
    y: Array  # for classes, indices into `classes`
    classes: Array | None
    target: str
    categories: list[str] | None  # None if their types tell them
    directions: dict[str, int]
    part_rows: list[int]
    # These two are of all rows, also those without a target.
    weights: Array | None
    offsets: Array | None
    # Their columns.
    weight: str | None
    offset: str | None


def training_table(
    scan: Scan, flags: ColumnFlags, earlier: Any, n_threads: int, spread: Spread | None
) -> TrainingTable:
    first = scan.first()
    [target], categorical, numeric = map(first.find, ([flags.target], flags.categorical, flags.numeric))
    if both := [name for name in numeric if name in categorical]:
        notice(f"Ignoring --numeric for {listing(both)}, which is also --categorical.")
    rising, falling = first.find(flags.increasing), first.find(flags.decreasing)
    if both := [name for name in rising if name in falling]:
        raise ValueError(f"{both[0]!r} cannot be both --increasing and --decreasing.")
    wanted = {*categorical, *numeric, *first.find(flags.use), *rising, *falling}
    weight, offset = (name and first.find([name])[0] for name in (flags.weight, flags.offset))
    if target in (weight, offset):
        raise ValueError(f"The target {target!r} cannot also be the --weight or the --offset.")
    choices = Choices(flags.task, categorical, numeric, list(filter(None, {weight, offset})))
    if earlier:
        choices = choices._replace(
            earlier=earlier._fitted().schema, classes=getattr(earlier, "classes_", None)
        )
    with progress_bar(sys.stderr.isatty(), transient=True) as report:
        X, y, typed = training_rows(scan, first, choices, n_threads, notice, spread, report)
        del first  # its text is as large as its table
        names = X.keys or []
        look = partial(_look, names=names, target=target, categorical=categorical, n_threads=n_threads)
        part_rows, facts = zip(*map_all(X.partitions, look, None), strict=True)

    def whole_column(name: str) -> Array:
        return np.concatenate(map_all(X.partitions, lambda table: numbers_in(table[name]), [name]))

    def extra_column(name: str) -> Array:
        parts = map_all(X.partitions, lambda table: numbers_with_gaps(table[name]), [name])
        return joined_numbers(parts, name, X.rows)

    found = {}
    for name, own in zip(names, zip(*filter(None, facts), strict=True), strict=True):
        with _remedies(name):
            found[name] = verdict_on(name, own, partial(whole_column, name), name in X.parsed_text)
    kept = [name for name in names if name in wanted or not found[name].is_identifier] or names
    _report(f"{sum(part_rows):,} rows from {printable(scan.files_in_words())}", typed, found, set(kept))
    numbers = {name: found[name].float_type for name in kept if found[name].feature.kind == Kind.NUMBER}
    categories = [name for name in kept if found[name].feature.kind == Kind.CATEGORY]
    used = wanted.intersection(categories)
    return TrainingTable(
        X._replace(keys=kept, n_features=len(kept), number_types=numbers),
        *_targets(y, target, flags.task),
        target=target,
        categories=categories if categorical or any(found[name].is_identifier for name in used) else None,
        directions=dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1),
        part_rows=list(part_rows),
        weights=as_weights(extra_column(weight), sum(part_rows)) if weight else None,
        offsets=extra_column(offset) if offset else None,
        weight=weight,
        offset=offset,
    )


@contextmanager
def _remedies(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{error}{column_remedy(name)}") from error


def _look(
    table: pa.Table, names: list[str], target: str, categorical: list[str], n_threads: int
) -> tuple[int, list[Facts]]:
    """A part's rows, and the facts of those that have a target, if any do."""
    has_target = is_present(table[target])
    used = table if pc.all(has_target).as_py() else table.filter(has_target)

    def examine(name: str) -> Facts:
        with _remedies(name):
            return facts_of(name, used[name], table[name], name in categorical)

    return len(table), map_on_threads(examine, names if len(used) else [], n_threads)


def _warn_of_odd_values(column: str, values: Array) -> None:
    spellings = defaultdict(list)
    for value in values[:MAX_LEVELS_COMPARED].tolist():
        if isinstance(value, str):
            spellings[unicodedata.normalize("NFKC", value).casefold().strip(" .")].append(value)
            if value.lower() in MISSING_WORDS:
                notice(
                    f"Warning: {value!r} counts as a value of {column!r}. "
                    f"If it means missing, pass --na-value {value!r}."
                )
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        notice(f"Warning: {listing(alike)} in column {column!r} look alike, but count as different values.")


def _report(rows: str, typed: TypedParts, found: dict[str, Verdict], kept: set[str]) -> None:
    encodings = " or ".join(sorted({part.encoding for part in typed.notes} or {"utf_8"}))
    decoded = "" if encodings == "utf_8" else f", decoded as {encodings} (see --encoding)"
    notice(f"Read {rows}{decoded}:")
    codes = {
        own.name: f" (codes, such as {own.code[:40]!r}; see --numeric)"
        for own in typed.request.columns
        if own.code
    }
    width, counts = min(max(len(printable(name)) for name in found), 32), Counter[bool]()
    for name, read in found.items():
        counts[is_number := read.feature.kind == Kind.NUMBER and name in kept] += 1
        if not is_number or counts[True] <= MAX_NUMBERS_REPORTED:
            words = (
                read.words + codes.get(name, "") if name in kept else "left out as an identifier (see --use)"
            )
            notice(f"  {printable(name):<{width}}  {words}")
    if counts[True] > MAX_NUMBERS_REPORTED:
        notice(f"  and {counts[True] - MAX_NUMBERS_REPORTED:,} more columns of numbers")
    for name, read in found.items():
        if name in kept and read.feature.levels is not None:
            _warn_of_odd_values(name, read.feature.levels)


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
    _warn_of_odd_values(target, classes)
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
