"""A file's columns, read as a model learned them."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import pyarrow as pa
import pyarrow.compute as pc

from gputree.cli.console import notice
from gputree.cli.number_columns import NumberColumns
from gputree.core.progress import progress_bar
from gputree.core.threads import thread_count
from gputree.core.types import Array
from gputree.data.columns import unseen_categories
from gputree.data.inputs import listing
from gputree.data.schema import NUMBER, Feature, Kind, Schema
from gputree.files.cells import matches
from gputree.files.file_table import FileTable
from gputree.files.model_columns import ModelColumns
from gputree.files.numbers import WRITTEN_WITH
from gputree.files.options import FileOptions
from gputree.files.scan import parts_of
from gputree.files.targets import plain_target


def read_for(
    model: Any, paths: list[Path], reading: FileOptions, others: Sequence[str] = ()
) -> Iterator[tuple[FileTable, pa.Table]]:
    """Each part of the files, and its features. `others` are columns known to be no features."""
    schema, noticed = model._fitted().schema, set[str]()
    parts = parts_of(paths, reading.with_na_values(schema.na_values))
    columns_of = ModelColumns(thread_count(model.n_jobs))
    with progress_bar(len(parts) > 1 and sys.stderr.isatty(), transient=True) as report:
        for index, part in enumerate(parts):
            report(f"Reading part {index + 1:,} of {len(parts):,}", index / len(parts))
            file = part.load(None)
            names = _feature_columns(model, file, file.find(others))
            table = columns_of(file, dict(zip(names, schema.features, strict=True)))
            if model.handle_unknown == "missing":
                _notice_unseen(table, file.find(names), schema, noticed)
            yield file, table


def offset_of(model: Any, flag: str | None) -> str | None:
    """The column that holds a booster's offset."""
    schema = model._fitted().schema
    if flag and not hasattr(model, "staged_predict"):
        raise ValueError("--offset needs a model that was trained with --model boosting.")
    if schema.has_offset and not (flag or schema.offset):
        raise ValueError("The model was fitted with an offset. Name its column with --offset COLUMN.")
    return flag or schema.offset


def offsets_in(file: FileTable, name: str | None) -> dict[str, Array]:
    """As keywords for a method of prediction."""
    if name is None:
        return {}
    numbers = NumberColumns(name)
    numbers.read(file)
    return {"offset": numbers.joined(name)}


def target_in(file: FileTable, name: str, classes: Array | None) -> pa.Table:
    """For `joined_targets`, spelled as the classes are."""
    feature = NUMBER
    if classes is not None and classes.dtype.kind in "OU":
        feature = Feature(Kind.CATEGORY, classes.astype(object))
    return plain_target(pa.table({"y": file.read_as(name, feature)}), "y")


def _notice_unseen(table: pa.Table, names: list[str], schema: Schema, noticed: set[str]) -> None:
    """Once for each column."""
    for name, feature, column in zip(names, schema.features, table.columns, strict=True):
        if feature.levels is not None and name not in noticed:
            distinct = nw.from_native(pa.chunked_array([column.unique()]), series_only=True)
            if unseen := unseen_categories(distinct, name, feature):
                notice(
                    f"Column {name!r} holds {listing(unseen)}, which training never saw: routed as missing."
                )
                noticed.add(name)


def _feature_columns(model: Any, file: FileTable, others: Sequence[str]) -> list[str]:
    """The name to look for, for each feature. A model trained without names takes them in order."""
    if hasattr(model, "feature_names_in_"):
        return model.feature_names_in_.tolist()
    names = (
        file.names if len(file.names) == model.n_features_in_ else [n for n in file.names if n not in others]
    )
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"The model has no column names, so it needs its {model.n_features_in_} features in order, "
            f"but {file.name} has {len(names)} columns."
        )
    is_numbered = names == [str(position) for position in range(len(names))]
    if file.is_text and not is_numbered and pc.any(matches(pa.array(names), WRITTEN_WITH["."])).as_py():
        raise ValueError(f"The first row of {file.name} holds numbers. It must hold the columns' names.")
    return names
