"""`gputree evaluate`."""

import json
from pathlib import Path

import numpy as np

from gputree import load
from gputree.cli.console import notice
from gputree.cli.model_table import offset_of, read_for, target_in
from gputree.cli.number_columns import NumberColumns
from gputree.cli.scores import class_scores, regression_scores, scores_in_words
from gputree.data.inputs import listing
from gputree.data.labels import as_vector, as_weights
from gputree.files.folders import find_files
from gputree.files.options import FileOptions
from gputree.files.targets import joined_targets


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
    chunks, predictions, numbers = [], [], NumberColumns(weight, offset)
    for file, X in read_for(model, find_files(data), reading, [target, *numbers.parts]):
        [target] = file.find([target])
        chunks.append(target_in(file, target, classes))
        numbers.read(file)
        # A gap is refused below, unless its row has no target.
        predictions.append(predict(X, np.nan_to_num(numbers.parts[offset][-1])) if offset else predict(X))
    labels, rows = joined_targets(chunks, target, notice)
    scored = slice(None) if rows is None else rows
    columns = {name: numbers.joined(name, rows)[scored] for name in numbers.parts}
    given = as_vector(labels, f"Column {target!r}", len(labels))
    weights = as_weights(columns[weight], len(given)) if weight else None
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
