"""The rows of some files for a saved model, with their targets, weights and offsets."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from gputree.cli.console import notice
from gputree.core.progress import progress_bar
from gputree.core.threads import thread_count
from gputree.core.types import Array
from gputree.data.schema import Kind
from gputree.files.columns import Wanted
from gputree.files.for_model import feature_request, recalling_flags, tell_unseen
from gputree.files.options import FileOptions
from gputree.files.parts import parts_of
from gputree.files.pipeline import read_each
from gputree.files.scan import Scan
from gputree.files.targets import joined_numbers, numbers_with_gaps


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


def target_of(model: Any, flag: str | None) -> str:
    if (target := flag or model._fitted().schema.target) is None:
        raise ValueError("The model does not know the name of its target. Pass --target COLUMN.")
    return target


def offset_of(model: Any, flag: str | None) -> str | None:
    """The column that holds a booster's offset."""
    schema = model._fitted().schema
    if flag and not hasattr(model, "staged_predict"):
        raise ValueError("--offset needs a model that was trained with --model boosting.")
    if schema.has_offset and not (flag or schema.offset):
        raise ValueError("The model was fitted with an offset. Name its column with --offset COLUMN.")
    return flag or schema.offset
