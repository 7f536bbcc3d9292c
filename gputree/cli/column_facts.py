"""What a training column holds, gathered part by part: in words, and whether it only identifies rows."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputree.core.types import Array
from gputree.data.columns import learn_column
from gputree.data.schema import Feature, Kind
from gputree.data.survey import PartColumn, judged_in_parts, merged_feature, part_column
from gputree.data.table import exact_float_type
from gputree.data.texts import MIN_IDENTIFIER_ROWS
from gputree.files.targets import is_present

IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|no|nr|number)\.?)$|[a-z]I[dD]$|^\(?[uU]nnamed")


class Facts(NamedTuple):
    """Of one part."""

    column: PartColumn
    n_rows: int
    n_present: int
    ends: tuple[Any, Any] | None = None  # of dates, or of numbers that may identify rows


class Verdict(NamedTuple):
    feature: Feature
    float_type: np.dtype
    words: str
    is_identifier: bool


def facts_of(name: str, cells: pa.ChunkedArray, all_cells: pa.ChunkedArray, is_categorical: bool) -> Facts:
    """`cells` are those of the rows with a target."""
    column, feature = learn_column(nw.from_native(cells, series_only=True), name, is_categorical or None)
    facts = Facts(part_column(column, feature), len(cells), pc.sum(is_present(cells)).as_py())
    values = column.values
    if feature.kind in (Kind.DATE, Kind.DATETIME, Kind.INSTANT) and facts.n_present:
        first, last = (extreme(cells).cast(pa.string()).as_py()[:10] for extreme in (pc.min, pc.max))
        return facts._replace(ends=(first, last))
    if feature.kind == Kind.NUMBER and facts.n_present == len(cells):
        values = values if len(all_cells) == len(cells) else numbers_in(all_cells)
        if _may_identify(name, values):
            return facts._replace(ends=(float(values[0]), float(values[-1])))
    return facts


def verdict_on(
    name: str, parts: Sequence[Facts], whole_column: Callable[[], Array], is_parsed: bool
) -> Verdict:
    columns = [part.column for part in parts]
    merged = merged_feature(name, columns)
    judged = judged_in_parts(name, merged, columns, None, is_parsed)
    feature = merged if judged.is_left_out else judged  # --use may keep it
    n_rows, n_present = sum(part.n_rows for part in parts), sum(part.n_present for part in parts)
    words, is_identifier = str(feature.kind) if n_present else "empty", judged.is_left_out
    ends = [part.ends for part in parts if part.ends]
    if feature.levels is not None:
        words = f"{len(feature.levels):,} categories" if len(feature.levels) != 1 else "1 category"
    elif feature.kind != Kind.NUMBER and ends:
        words += f" from {min(first for first, _ in ends)} to {max(last for _, last in ends)}"
    elif len(ends) == len(parts) and n_rows >= MIN_IDENTIFIER_ROWS:
        if IDENTIFIER_NAME.search(name):
            is_identifier = len(parts) == 1 or _all_differ(whole_column())
        else:  # counting the rows from 0 or 1
            before = [0 if ends[0][0] == 1 else -1, *(last for _, last in ends[:-1])]
            is_identifier = all(first == last + 1 for (first, _), last in zip(ends, before, strict=True))
    if 0 < n_present < n_rows:
        words += f", {n_rows - n_present:,} missing"
    return Verdict(feature, exact_float_type(*(part.column.dtype for part in parts)), words, is_identifier)


def numbers_in(cells: pa.ChunkedArray) -> Array:
    return np.array(cells.filter(is_present(cells)).cast(pa.float64(), safe=False))


def _may_identify(name: str, values: Array) -> bool:
    """Whole numbers that count up or, under a name like 'CustomerId', that all differ."""
    if IDENTIFIER_NAME.search(name):
        return bool((values == np.rint(values)).all()) and _all_differ(values)
    return values[-1] == float(values[0]) + len(values) - 1 and bool((np.diff(values) == 1).all())


def _all_differ(values: Array) -> bool:
    return bool(np.diff(np.sort(values)).all())
