"""`gputree evaluate`."""

import json
from pathlib import Path

import numpy as np

from gputree import load
from gputree.cli.console import notice
from gputree.cli.model_table import KnownValues, numbers_with_gaps, offset_of, read_for
from gputree.data.labels import as_weights
from gputree.data.names import listing
from gputree.explain.scores import class_scores, regression_scores, scores_in_words
from gputree.files.folders import find_files
from gputree.files.options import FileOptions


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
    classes, target = getattr(model, "classes_", None), target or model._fitted().schema.target
    if target is None:
        raise ValueError(f"{model_path} does not know the name of its target. Pass --target COLUMN.")
    offset = offset_of(model, offset)
    predict = model.predict if classes is None else model.predict_proba
    predictions, known = [], KnownValues(target, classes, weight, offset)
    for X, others, _ in read_for(model, find_files(data), reading, None, known.columns):
        known.add(others)
        # A gap is refused below, unless its row has no target.
        predictions.append(
            predict(X, np.nan_to_num(numbers_with_gaps(others[offset]))) if offset else predict(X)
        )
    given, scored, numbers = known.joined()
    weights = as_weights(numbers[weight][scored], len(given)) if weight else None
    if weights is not None and not weights.any():
        raise ValueError(f"Column {weight!r} gives every row a weight of zero.")
    y, predicted = model._known_target(given, classes), np.concatenate(predictions)[scored]
    if classes is None:
        scores = regression_scores(model, y, predicted, weights)
    else:
        if len(unseen := np.unique(given[y < 0])):
            notice(f"Column {target!r} holds {listing(unseen.tolist())}, which the model never predicts.")
            y = np.where(y < 0, len(classes) + np.searchsorted(unseen, given), y)
        probabilities = np.pad(predicted, [(0, 0), (0, len(unseen))])
        scores = {
            "classes": [*classes.tolist(), *unseen.tolist()],
            **class_scores(y, probabilities, len(classes), weights),
        }
    summary = {"target": target, "rows": len(y)} | scores
    print(json.dumps(summary, indent=2, default=str) if as_json else scores_in_words(summary))
