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
from gputree.cli.model_table import Rows, offset_of, read_for
from gputree.core.atomic_file import replacing
from gputree.data.names import listing
from gputree.files.cells import matches
from gputree.files.columns import Wanted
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
    parts = read_for(
        model, paths, reading, offset_of(model, offset), [Wanted(name) for name in dict.fromkeys(keep)]
    )
    tables = (_results(model, rows, proba) for rows in parts)
    if output is None:
        _write_csv(tables, sys.stdout.buffer)
        return
    with replacing(output) as stream:
        (_write_parquet if output.suffix.lower() == ".parquet" else _write_csv)(tables, stream)


def _results(model: Any, rows: Rows, proba: bool) -> pa.Table:
    predicted = model.predict(rows.X, **rows.offset)
    results = {"prediction": predicted.astype(str) if type(predicted[0]) is int else predicted}
    if proba:
        names = [f"probability_{label}" for label in model.classes_]
        results |= zip(names, model.predict_proba(rows.X, **rows.offset).T, strict=True)
    if clashes := [name for name in rows.others.column_names if name in results]:
        raise ValueError(f"--keep {listing(clashes)} clashes with a column of the output.")
    return pa.table(dict(zip(rows.others.column_names, rows.others.columns, strict=True)) | results)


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
