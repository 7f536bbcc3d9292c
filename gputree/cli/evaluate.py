"""`gputree evaluate`."""

import json
from pathlib import Path

import numpy as np

from gputree import load
from gputree.cli.console import notice
from gputree.cli.model_table import offset_of, read_for, target_of
from gputree.data.labels import as_weights
from gputree.explain.scores import scores_in_words, scores_of
from gputree.files.folders import find_files
from gputree.files.options import FileOptions
from gputree.files.targets import KnownValues, numbers_with_gaps


def run_evaluate(
    model_path: Path,
    data: Path,
    reading: FileOptions,
    target: str | None,
    weight: str | None,
    offset: str | None,
    as_json: bool,
) -> None:
    model = load(model_path)
    classes, target = getattr(model, "classes_", None), target_of(model, target)
    offset = offset_of(model, offset)
    predict = model.predict if classes is None else model.predict_proba
    predictions, known = [], KnownValues(target, classes, weight, offset)
    for X, others, _ in read_for(model, find_files(data), reading, None, known.columns):
        known.add(others)
        # A gap is refused below, unless its row has no target.
        predictions.append(
            predict(X, np.nan_to_num(numbers_with_gaps(others[offset]))) if offset else predict(X)
        )
    given, scored, numbers = known.joined(notice)
    weights = as_weights(numbers[weight][scored], len(given)) if weight else None
    offsets = numbers[offset][scored] if offset else None
    _, scores = scores_of(model, given, np.concatenate(predictions)[scored], weights, offsets, notice)
    if weight and classes is not None:
        notice(f"The scores are weighted by {weight!r}, but the confusion matrix counts rows.")
    summary = {"target": target} | scores
    print(json.dumps(summary, indent=2, default=str) if as_json else scores_in_words(summary, bool(offset)))
