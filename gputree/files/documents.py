"""Workbooks and JSON as cells of text, since any of their cells may be of any type."""

import datetime
import io
import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gputree.data.names import listing
from gputree.files.layout import Grid, grid_of_rows
from gputree.files.options import FileOptions


def read_workbook(content: bytes, options: FileOptions, file: str) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [own for own in workbook.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet]
        names = [own.name for own in sheets if own.visible == SheetVisibleEnum.Visible]
        if options.sheet:
            names = [own.name for own in sheets if own.name.casefold() == options.sheet.casefold()]
        loaded = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        filled = [sheet for sheet in loaded if sheet.height]
    except CalamineError as error:
        raise ValueError(
            f"{file} is not a readable workbook ({error}). Unpack it if it is a zip file."
        ) from error
    if options.sheet and not names:
        raise ValueError(f"{file} has no sheet {options.sheet!r}. It has {listing(workbook.sheet_names)}.")
    if len(filled) > 1:
        names = [sheet.name for sheet in filled]
        raise ValueError(f"{file} has the sheets {listing(names)}. Choose one with --sheet.")
    rows = filled[0].to_python(skip_empty_area=not options.header_row) if filled else []
    fractions = set[str]()
    texts = ([_as_text(cell, options, fractions) for cell in row] for row in rows)
    return grid_of_rows(texts, options, file)._replace(fractions=fractions)


def read_json(utf8: bytes, options: FileOptions, file: str) -> Grid:
    """An object on each line, or one list of objects."""
    is_list = (whole := utf8.strip()).startswith(b"[")
    columns: dict[str, list[str | None]] = {}
    n_rows, fractions = 0, set[str]()
    for number, line in enumerate([utf8] if is_list else utf8.splitlines(), 1):
        try:
            records = json.loads(line) if is_list else [json.loads(line)] if line.strip() else []
            for record in records:
                if not is_list and line.strip() == whole and _holds_columns(record):
                    raise ValueError("it holds whole columns. Save it with orient='records'.")
                for name, value in _flattened(record):
                    cells = columns.setdefault(name, [])
                    cells += [*[None] * (n_rows - len(cells)), _as_text(value, options, fractions)]
                n_rows += 1
        except (ValueError, AttributeError, RecursionError) as error:
            raise ValueError(f"Line {number:,} of {file} is no JSON object for a row: {error}") from error
    filled = (cells + [None] * (n_rows - len(cells)) for cells in columns.values())
    return Grid(list(columns), [pa.chunked_array([cells], pa.string()) for cells in filled], None, fractions)


def _holds_columns(record: dict[str, Any]) -> bool:
    return all(isinstance(value, dict | list) for value in record.values())


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        is_nested = isinstance(value, dict)
        yield from _flattened(value, f"{prefix}{name}.") if is_nested else [(prefix + name, value)]


def _as_text(cell: Any, options: FileOptions, fractions: set[str]) -> str:
    """Adds to `fractions` the numbers whose text looks as if it might have thousands."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0").replace(".", options.decimal or options.document_mark or ".")
        if re.search(r"[.,]\d{3}$", text):
            fractions.add(text)
        return text
    if isinstance(cell, datetime.timedelta):
        return _as_text(cell.total_seconds(), options, fractions)
    return "" if cell is None else json.dumps(cell) if isinstance(cell, list) else str(cell)
