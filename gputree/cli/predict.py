"""`gputree predict`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gputree import load
from gputree.cli.console import check_output
from gputree.core.atomic_file import replacing
from gputree.data.files import FileTable, read_file
from gputree.data.inputs import listing
from gputree.data.schema import Kind
from gputree.data.text_cells import NUMBER

FORMULA_START = "^[=+\\-@\t\r]"


def run_predict(model_path: Path, data: Path, output: Path | None, proba: bool, keep: list[str]) -> None:
    check_output(output, model_path, data)
    model: Any = load(model_path)
    if proba and not hasattr(model, "classes_"):
        raise ValueError(f"--proba needs a classifier, but {model_path} holds a regressor.")
    file = read_file(data)
    kept = file.find(keep)
    X = features_for(model, file, kept)

    results = {"prediction": model.predict(X)}
    if proba:
        results |= zip(
            (f"probability_{label}" for label in model.classes_), model.predict_proba(X).T, strict=True
        )
    if clashes := [name for name in kept if name in results]:
        raise ValueError(f"--keep {listing(clashes)} clashes with a column of the output.")
    table = pa.table({name: file.table[name] for name in kept} | results)
    if output is None:
        _write_csv(table, sys.stdout.buffer)
        return
    with replacing(output) as stream:
        (pyarrow.parquet.write_table if output.suffix.lower() == ".parquet" else _write_csv)(table, stream)


def features_for(model: Any, file: FileTable, kept: Sequence[str] = ()) -> pa.Table:
    """The file's columns, read as the model's schema says, so that a code like 007 stays text."""
    columns, features = {}, model._fitted().schema.features
    for (name, found), feature in zip(_feature_columns(model, file, kept).items(), features, strict=True):
        are_numbers = feature.levels is not None and len(feature.levels) and feature.levels.dtype != object
        columns[name] = file.read(found, Kind.NUMBER if are_numbers else feature.kind)
    return pa.table(columns)


def _feature_columns(model: Any, file: FileTable, kept: Sequence[str]) -> dict[str, str]:
    """The file's column for each feature. A model trained without names takes them in order."""
    if hasattr(model, "feature_names_in_"):
        names = model.feature_names_in_.tolist()
        return dict(zip(names, file.find(names), strict=True))
    names = (
        file.names if len(file.names) == model.n_features_in_ else [n for n in file.names if n not in kept]
    )
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"The model has no column names, so it needs its {model.n_features_in_} features in order, "
            f"but {file.path} has {len(names)} columns."
        )
    is_numbered = names == [str(position) for position in range(len(names))]
    if (
        file.separator
        and not is_numbered
        and pc.any(pc.match_substring_regex(pa.array(names), NUMBER)).as_py()
    ):
        raise ValueError(f"The first row of {file.path} holds numbers. It must hold the columns' names.")
    return {name: name for name in names}


def _write_csv(table: pa.Table, stream: BinaryIO) -> None:
    try:
        names = _as_plain_text(pa.array(table.column_names)).to_pylist()
        pyarrow.csv.write_csv(pa.table([_as_plain_text(column) for column in table.columns], names), stream)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise ValueError(
            f"A column cannot be written as CSV; write to a .parquet file instead. {error}"
        ) from error


def _as_plain_text(column: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    text = column.cast(pa.string())
    is_formula = pc.and_not(
        pc.match_substring_regex(text, FORMULA_START), pc.match_substring_regex(text, NUMBER)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
