"""A file's columns, read as a model learned them."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gputree.cli.console import notice
from gputree.core.threads import map_on_threads, thread_count
from gputree.data.inputs import listing
from gputree.data.schema import Feature, Kind
from gputree.files.cells import matches
from gputree.files.file_table import FileTable
from gputree.files.numbers import WRITTEN_WITH


def features_for(model: Any, file: FileTable, others: Sequence[str] = ()) -> pa.Table:
    """The model's schema decides, so that a code like 007 stays text. `others` are no features."""
    names, features = _feature_columns(model, file, others), model._fitted().schema.features
    tasks = list(zip(names.values(), features, strict=True))
    table = pa.table(
        map_on_threads(lambda task: read_as(file, *task), tasks, thread_count(model.n_jobs)), list(names)
    )
    file.refuse_totals(table)
    for name, feature, column in zip(names.values(), features, table.columns, strict=True):
        if feature.levels is not None and model.handle_unknown == "missing":
            known = set(feature.levels.tolist())
            if unseen := [value for value in column.unique().drop_null().to_pylist() if value not in known]:
                notice(
                    f"Column {name!r} holds {listing(unseen)}, which training never saw: routed as missing."
                )
    return table


def read_as(file: FileTable, name: str, feature: Feature) -> pa.ChunkedArray:
    if feature.levels is None or not len(feature.levels):
        return file.read(name, feature.kind)
    if feature.levels.dtype != object:
        return file.read(name, Kind.NUMBER)
    column = file.read(name, Kind.CATEGORY)
    if not file.is_text:
        return column
    # Cells have lost their outer spaces, and booleans may be in any case, but levels from a frame have not.
    column, levels = column.cast(pa.string()), pa.array(feature.levels, pa.string())
    if set(feature.levels) <= {"true", "false"}:
        column = pc.utf8_lower(column)
    spelled = levels.take(pc.index_in(column, pc.utf8_trim_whitespace(levels)))
    return pc.if_else(pc.is_in(column, levels), column, pc.coalesce(spelled, column))


def _feature_columns(model: Any, file: FileTable, others: Sequence[str]) -> dict[str, str]:
    """The file's column for each feature. A model trained without names takes them in order."""
    if hasattr(model, "feature_names_in_"):
        names = model.feature_names_in_.tolist()
        return dict(zip(names, file.find(names), strict=True))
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
    return {name: name for name in names}
