"""`gputree predict`, `evaluate` and `export`."""

import json
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

import gputree
from gputree.cli.app import notice
from gputree.cli.commands import Evaluate, Export, Predict
from gputree.core.atomic_file import replacing
from gputree.core.progress import progress_bar
from gputree.core.threads import thread_count
from gputree.core.types import Array
from gputree.data.names import listing
from gputree.estimators.base import BaseModel
from gputree.estimators.scans import offset_column, roles_of
from gputree.explain.given_rows import read_given_rows
from gputree.explain.scores import scores_in_words
from gputree.files.cells import matches
from gputree.files.numbers import ANY_NUMBER
from gputree.files.options import Roles
from gputree.files.parts import Scan
from gputree.files.rows import PartToPredict, read_in_turn
from gputree.model.fitted import fitted

UNWRITTEN_FORMATS = ("xlsx", "xls", "ods", "json", "jsonl", "tsv", "arrow", "feather", "gz", "zip")
FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
NO_FORMULA = rf"{ANY_NUMBER}|^[-+=@/ ]+$"  # numbers, and signs with nothing to work on


def parts_for(model: BaseModel, scan: Scan, keep: Sequence[str] = ()) -> Iterator[PartToPredict]:
    with progress_bar(sys.stderr.isatty(), transient=True) as report:
        parts = read_in_turn(scan, fitted(model).schema, thread_count(model.n_jobs), keep)
        for index, part in enumerate(parts, 1):
            report(f"Read part {index:,} of {len(scan.parts):,}", index / len(scan.parts))
            yield part


def write_output(output: Path, content: str | bytes) -> None:
    with replacing(output) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def run_predict(flags: Predict) -> None:
    if (output := flags.output) and output.suffix.lower()[1:] in UNWRITTEN_FORMATS:
        raise ValueError(f"predict writes CSV or Parquet, so {output} needs to end in .csv or .parquet.")
    if flags.reading.ragged_rows == "skip":
        raise ValueError("predict writes a row for every row, so it takes --ragged-rows fill, but not skip.")
    model = gputree.load(flags.model)
    if flags.proba and not hasattr(model, "predict_proba"):
        raise ValueError(f"--proba needs a classifier, but {flags.model} holds a {type(model).__name__}.")
    if flags.at_time and not hasattr(model, "predict_survival_function"):
        raise ValueError("--at-time needs a survival model, which 'gputree train --event COLUMN' fits.")
    scan = Scan(flags.data, flags.reading, Roles(offset=offset_column(model, flags.roles.offset)))
    tables = (_results(model, flags, *part) for part in parts_for(model, scan, flags.keep or ()))
    if output is None:
        return _write_csv(tables, sys.stdout.buffer)
    with replacing(output) as stream:
        (_write_parquet if output.suffix.lower() == ".parquet" else _write_csv)(tables, stream)


def _results(
    model: BaseModel, flags: Predict, X: pa.Table, offset: dict[str, Array], kept: pa.Table
) -> pa.Table:
    predicted, outputs = model.predict(X, **offset), fitted(model).schema.outputs
    names = [f"prediction_{name}" for name in outputs.names] if outputs else ["prediction"]
    predicted = predicted.astype(str) if type(predicted.flat[0]) is int else predicted
    results = dict(zip(names, predicted.reshape(len(X), -1).T, strict=True))
    if flags.proba:
        names = [f"probability_{label}" for label in (outputs.names if outputs else model.classes_)]
        results |= zip(names, model.predict_proba(X, **offset).T, strict=True)
    if times := flags.at_time:
        chances = model.predict_survival_function(X, times, **offset)
        results |= zip((f"survival_{time:.15g}" for time in times), chances.T, strict=True)
    if clashes := [name for name in kept.column_names if name in results]:
        raise ValueError(f"--keep {listing(clashes)} clashes with a column of the output.")
    return pa.table(dict(zip(kept.column_names, kept.columns, strict=True)) | results)


def _write_parquet(tables: Iterator[pa.Table], stream: BinaryIO) -> None:
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        for table in chain([first], tables):
            if table.schema.types != first.schema.types:
                raise ValueError("A --keep column has other types in other files. Write to a .csv file.")
            writer.write_table(table)


def _write_csv(tables: Iterator[pa.Table], stream: BinaryIO) -> None:
    for index, table in enumerate(tables):
        try:
            names = _as_plain_text(pa.array(table.column_names)).to_pylist()
            plain = pa.table([_as_plain_text(column) for column in table.columns], names)
            pyarrow.csv.write_csv(plain, stream, pyarrow.csv.WriteOptions(include_header=index == 0))
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            raise ValueError(f"A column cannot be written as CSV, but as .parquet. {error}") from error


def _as_plain_text(column: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    text = column.cast(pa.string())
    if not pc.any(matches(text.unique(), FORMULA_START)).as_py():  # rows share a few classes
        return text
    is_formula = pc.and_not(matches(text, FORMULA_START), matches(text, NO_FORMULA))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)


def run_evaluate(flags: Evaluate) -> None:
    model = gputree.load(flags.model)
    given = read_given_rows(model, Scan(flags.data, flags.reading, flags.roles), None, None)
    if given.weight and "confusion_matrix" in given.scores:
        notice(f"The scores are weighted by {given.weight!r}, but the confusion matrix counts rows.")
    targets = flags.roles.target or roles_of(fitted(model).schema).target
    summary = {"target": targets[0] if len(targets) == 1 else targets} | given.scores
    if flags.as_json:
        return print(json.dumps(summary, indent=2, default=str))
    print(scores_in_words(summary, given.has_offset))


def run_export(flags: Export) -> None:
    output = flags.output
    if (suffix := output.suffix.lower()) not in (".sql", ".onnx"):
        raise ValueError(f"The output's name must end in .sql or .onnx; got {output}.")
    if suffix == ".onnx" and (flags.table or flags.dialect or flags.keep):
        raise ValueError("--table, --dialect and --keep are for .sql files.")
    offset = offset_column(model := gputree.load(flags.model), flags.roles.offset)
    if suffix == ".onnx":
        write_output(output, gputree.export_onnx(model, offset=offset).SerializeToString())
        return notice(f"Wrote {output}: an ONNX model.")
    table, dialect = flags.table or "data", flags.dialect or "duckdb"
    query = gputree.export_sql(model, table, dialect, keep=flags.keep or [], offset=offset)
    write_output(output, f"-- Dialect: {dialect}\n{query};\n")
    notice(f"Wrote {output}: a {dialect} query on the table {table!r} (see --dialect and --table).")
