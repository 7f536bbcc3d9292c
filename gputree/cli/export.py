"""`gputree export`."""

from pathlib import Path

import gputree
from gputree.cli.console import check_output, notice
from gputree.cli.model_table import offset_of
from gputree.core.atomic_file import replacing


def run_export(
    model_path: Path,
    output: Path,
    table: str | None,
    dialect: str | None,
    keep: list[str],
    offset: str | None,
) -> None:
    check_output(output, model_path)
    suffix = output.suffix.lower()
    if suffix not in (".sql", ".onnx"):
        raise ValueError(f"The output's name must end in .sql or .onnx; got {output}.")
    if suffix == ".onnx" and (table or dialect or keep):
        raise ValueError("--table, --dialect and --keep are for .sql files.")
    model = gputree.load(model_path)
    offset = offset_of(model, offset)
    if suffix == ".sql":
        table, dialect = table or "data", dialect or "duckdb"
        query = gputree.export_sql(model, table, dialect, keep=keep, offset=offset)
        content = f"-- Dialect: {dialect}\n{query};\n".encode()
        purpose = f"a {dialect} query on the table {table!r} (see --dialect and --table)"
    else:
        content, purpose = gputree.export_onnx(model, offset=offset).SerializeToString(), "an ONNX model"
    with replacing(output) as stream:
        stream.write(content)
    notice(f"Wrote {output}: {purpose}.")
