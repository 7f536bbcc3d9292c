"""A file's columns, read as a model learned them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gputree.cli.console import notice
from gputree.core.threads import map_on_threads, thread_count
from gputree.data.inputs import listing
from gputree.files.cells import matches
from gputree.files.file_table import FileTable
from gputree.files.numbers import WRITTEN_WITH
from gputree.files.options import FileOptions
from gputree.files.reading import read_file


def read_file_for(model: Any, path: Path, reading: FileOptions) -> FileTable:
    return read_file(path, reading.with_na_values(model._fitted().schema.na_values))


def features_for(model: Any, file: FileTable, others: Sequence[str] = ()) -> pa.Table:
    """`others` are columns known to be no features."""
    names, features = _feature_columns(model, file, others), model._fitted().schema.features
    tasks = list(zip(names.values(), features, strict=True))
    table = pa.table(
        map_on_threads(lambda task: file.read_as(*task), tasks, thread_count(model.n_jobs)), list(names)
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
