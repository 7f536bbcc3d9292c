"""`gputree train --validation FILE` as arguments of `fit`."""

from pathlib import Path
from typing import Any

import numpy as np

from gputree.cli.console import notice
from gputree.cli.model_table import target_in
from gputree.cli.number_columns import NumberColumns
from gputree.cli.training_table import TrainingTable
from gputree.data.inputs import listing
from gputree.data.labels import as_vector
from gputree.files.options import FileOptions
from gputree.files.scan import Scan, parts_of
from gputree.files.targets import joined_targets


def validation_arguments(paths: list[Path], reading: FileOptions, table: TrainingTable) -> dict[str, Any]:
    """A row without a target gets another's, and a weight of 0."""
    parts, chunks, weight = parts_of(paths, reading), [], table.weight
    numbers = NumberColumns(weight, table.offset)
    for part in parts:
        file = part.load([table.target, *numbers.parts])
        chunks.append(target_in(file, file.find([table.target])[0], table.classes))
        numbers.read(file)
    labels, rows = joined_targets(chunks, table.target, notice)
    known = as_vector(labels, f"Column {table.target!r}", len(labels))
    if table.classes is not None:
        if len(unseen := np.setdiff1d(known, table.classes)):
            raise ValueError(
                f"The --validation file holds {listing(unseen.tolist())}, which the training rows lack."
            )
        known = np.searchsorted(table.classes, known)
    y, weights = np.full(sum(map(len, chunks)), known[0]), np.zeros(sum(map(len, chunks)))
    with_target = slice(None) if rows is None else rows
    y[with_target], weights[with_target] = known, 1.0
    return {
        "X_val": Scan(parts, None, (), tuple(reading.na_value)),
        "y_val": y,
        "sample_weight_val": numbers.joined(weight, rows) if weight else weights,
        "offset_val": numbers.joined(table.offset, rows) if table.offset else None,
    }
