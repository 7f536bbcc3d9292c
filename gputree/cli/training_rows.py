"""Which of a file's columns `gputree train` learns from, and what it says of how it read them."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.cli.app import notice
from gputree.cli.commands import Train
from gputree.core.types import Array
from gputree.data.names import listing
from gputree.data.parts import map_all
from gputree.data.schema import Feature, Kind
from gputree.data.survey import learned_in_parts
from gputree.data.texts import MIN_IDENTIFIER_ROWS, MISSING_WORDS
from gputree.estimators.base import BaseModel
from gputree.explain.conditions import printable
from gputree.files.evidence import Column, seen_in
from gputree.files.formats import FileTable
from gputree.files.kinds import code_in, joined_samples
from gputree.files.parts import Scan
from gputree.files.rows import FileRows, Reader, read_for_model, read_to_learn
from gputree.model.fitted import fitted

COLUMN_FLAGS = ("categorical", "numeric", "use", "increasing", "decreasing")
IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|no|nr|number)\.?)$|[a-z]I[dD]$|^\(?[uU]nnamed")
MAX_LEVELS_COMPARED = 10_000
MAX_NUMBERS_REPORTED = 60


def read_training_rows(
    scan: Scan, flags: Train, task: str, reader: Reader, earlier: BaseModel | None
) -> tuple[FileRows, dict[str, Any]]:
    """Without identifiers. With them come the parameters that say of a frame what the flags say."""
    named = {flag: getattr(flags, flag) or [] for flag in COLUMN_FLAGS}

    def choose(first: FileTable, names: list[str]) -> list[Column]:
        named.update({flag: first.find(given) for flag, given in named.items()})
        if both := [name for name in named["numeric"] if name in named["categorical"]]:
            notice(f"Ignoring --numeric for {listing(both)}, which is also --categorical.")
        kinds = dict.fromkeys(named["numeric"], Kind.NUMBER)
        are_codes = dict.fromkeys(named["categorical"], True)
        return [Column.to_learn(name, are_codes.get(name), kinds.get(name)) for name in names]

    parameters: dict[str, Any] = {}
    if earlier:
        rows = read_for_model(scan, scan.roles, fitted(earlier).schema, fitted(earlier).classes, reader)
        _report(scan, rows, rows.features())
    else:
        rows = read_to_learn(scan, reader, task, choose)
        kept = _without_identifiers(rows, {name for names in named.values() for name in names})
        _report(scan, rows, kept)
        uses_identifier = not {*kept.values()} <= {*rows.schema.features}
        if named["categorical"] or uses_identifier:
            with_levels = [name for name, own in kept.items() if own.levels is not None]
            parameters["categorical_features"] = with_levels
        rows = rows._replace(schema=replace(rows.schema, features=[*kept.values()], names=[*kept]))
    if both := [name for name in named["increasing"] if name in named["decreasing"]]:
        raise ValueError(f"{both[0]!r} cannot be both --increasing and --decreasing.")
    if directions := dict.fromkeys(named["increasing"], 1) | dict.fromkeys(named["decreasing"], -1):
        parameters["monotonic_cst"] = directions
    return rows.without_surveys(), parameters


def _without_identifiers(rows: FileRows, wanted: set[str]) -> dict[str, Feature]:
    """Unless nothing else is there."""
    features = {
        name: learned_in_parts(name, rows.surveys(name), categorical=True)[0] if own.is_left_out else own
        for name, own in rows.features().items()
        if name in wanted or not _is_identifier(rows, name, own)
    }
    return features or rows.features()


def _is_identifier(rows: FileRows, name: str, feature: Feature) -> bool:
    """Nearly distinct text, or whole numbers that count the rows or, under such a name, all differ."""
    tallies = [seen.tally for seen in seen_in(rows.evidence, name) if seen.tally]
    n_rows, is_named = rows.n_rows, IDENTIFIER_NAME.search(name)
    if feature.kind != Kind.NUMBER or n_rows < MIN_IDENTIFIER_ROWS or any(own.n_missing for own in tallies):
        return feature.is_left_out
    if not is_named and tallies[-1].last not in (n_rows - 1, n_rows):
        return False
    parts = map_all(rows.partitions, lambda part: np.array(part[name].cast(pa.float64(), safe=False)), [name])
    values = np.concatenate(parts)
    steps = np.diff(np.sort(values)) != 0 if is_named else np.diff(values) == 1
    return bool(steps.all() and (values == np.rint(values)).all())


def _report(scan: Scan, rows: FileRows, kept: dict[str, Feature]) -> None:
    encodings = " or ".join(sorted({part.file.encoding for part in rows.evidence}))
    decoded = "" if encodings == "utf-8" else f", decoded as {encodings} (see --encoding)"
    notice(f"Read {rows.n_rows:,} rows from {printable(scan.files_in_words())}{decoded}:")
    numbers = [name for name, feature in kept.items() if feature.kind == Kind.NUMBER]
    unlisted, width = {*numbers[MAX_NUMBERS_REPORTED:]}, max(map(len, map(printable, rows.features())))
    for name in (name for name in rows.features() if name not in unlisted):
        is_used = name in kept and not kept[name].is_left_out
        words = _in_words(rows, name, kept[name]) if is_used else "left out as an identifier (see --use)"
        notice(f"  {printable(name):<{min(width, 32)}}  {words}")
    if unlisted:
        notice(f"  and {len(unlisted):,} more columns of numbers")
    for name, feature in kept.items():
        if feature.levels is not None:
            warn_of_odd_values(name, feature.levels)


def _in_words(rows: FileRows, name: str, feature: Feature) -> str:
    seen = seen_in(rows.evidence, name)
    words, n_missing = str(feature.kind), sum(own.tally.n_missing for own in seen if own.tally)
    if n_missing == rows.n_rows:
        return "empty"
    if feature.levels is not None:
        words = f"{len(feature.levels):,} categories" if len(feature.levels) != 1 else "1 category"
    elif feature.kind in (Kind.DATE, Kind.DATETIME, Kind.INSTANT):
        ends = map_all(rows.partitions, lambda part: pc.min_max(part[name].drop_null()).values(), [name])
        days = [end.cast(pa.string()).as_py()[:10] for pair in ends for end in pair if end.is_valid]
        words += f" from {min(days)} to {max(days)}"
    words += f", {n_missing:,} missing" if n_missing else ""
    samples = [own.sample for own in seen if own.sample and own.sample.are_whole is None]
    code = samples and feature.levels is not None and code_in(joined_samples(samples))
    return f"{words} (codes, such as {code[:40]!r}; see --numeric)" if code else words


def warn_of_odd_values(column: str, values: Array) -> None:
    spellings = defaultdict(list)
    for value in (value for value in values[:MAX_LEVELS_COMPARED].tolist() if isinstance(value, str)):
        spellings[unicodedata.normalize("NFKC", value).casefold().strip(" .")].append(value)
        if value.lower() in MISSING_WORDS:
            remedy = f"If it means missing, pass --na-value {value!r}."
            notice(f"Warning: {value!r} counts as a value of {column!r}. {remedy}")
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        notice(f"Warning: {listing(alike)} in column {column!r} look alike, but count as different values.")
