"""`gputree predict`."""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gputree import load
from gputree.cli.console import check_output
from gputree.cli.model_table import offset_of, offsets_in, read_for
from gputree.core.atomic_file import replacing
from gputree.data.inputs import listing
from gputree.files.cells import matches
from gputree.files.file_table import FileTable
from gputree.files.folders import find_files
from gputree.files.numbers import WRITTEN_WITH
from gputree.files.options import FileOptions

FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"


def run_predict(
    model_path: Path,
    data: Path,
    reading: FileOptions,
    output: Path | None,
    proba: bool,
    keep: list[str],
    offset: str | None,
) -> None:
    check_output(output, model_path, *(paths := find_files(data)))
    if reading.ragged_rows == "skip":
        raise ValueError("predict writes a row for every row, so it takes --ragged-rows fill, but not skip.")
    model = load(model_path)
    if proba and not hasattr(model, "classes_"):
        raise ValueError(f"--proba needs a classifier, but {model_path} holds a regressor.")
    offset = offset_of(model, offset)
    parts = read_for(model, paths, reading, [*keep, offset] if offset else keep)
    tables = (_results(model, file, X, proba, keep, offset) for file, X in parts)
    if output is None:
        _write_csv(tables, sys.stdout.buffer)
        return
    with replacing(output) as stream:
        (_write_parquet if output.suffix.lower() == ".parquet" else _write_csv)(tables, stream)


def _results(
    model: Any, file: FileTable, X: pa.Table, proba: bool, keep: list[str], offset: str | None
) -> pa.Table:
    offsets = offsets_in(file, offset)
    results, kept = {"prediction": model.predict(X, **offsets)}, file.find(keep)
    if proba:
        results |= zip(
            (f"probability_{label}" for label in model.classes_),
            model.predict_proba(X, **offsets).T,
            strict=True,
        )
    if clashes := [name for name in kept if name in results]:
        raise ValueError(f"--keep {listing(clashes)} clashes with a column of the output.")
    return pa.table({name: file.table[name] for name in kept} | results)


def _write_parquet(tables: Iterator[pa.Table], stream: BinaryIO) -> None:
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        for table in chain([first], tables):
            if table.schema.types != first.schema.types:
                raise ValueError(
                    "A --keep column has other types in other files. Write to a .csv file instead."
                )
            writer.write_table(table.rename_columns(first.column_names))


def _write_csv(tables: Iterator[pa.Table], stream: BinaryIO) -> None:
    for index, table in enumerate(tables):
        try:
            names = _as_plain_text(pa.array(table.column_names)).to_pylist()
            plain = pa.table([_as_plain_text(column) for column in table.columns], names)
            pyarrow.csv.write_csv(plain, stream, pyarrow.csv.WriteOptions(include_header=index == 0))
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            raise ValueError(
                f"A column cannot be written as CSV; write to a .parquet file instead. {error}"
            ) from error


def _as_plain_text(column: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    text = column.cast(pa.string())
    is_number = matches(text, "|".join(WRITTEN_WITH.values()))
    is_formula = pc.and_not(matches(text, FORMULA_START), is_number)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
