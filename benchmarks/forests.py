"""Held-out loss of the default forest, beside scikit-learn's.

    python -m benchmarks.forests [main|more|fresh] [PARAMETER=VALUE]...

Parameters, such as max_categories=255, go to gputree. scikit-learn gets the categories one-hot encoded.
To compare two versions of gputree, run this with each.
"""

import argparse
import ast
import time
import warnings
from typing import Any

import numpy as np
from sklearn import ensemble

import gputree
from benchmarks.public_tables import GROUPS, Split, one_hot_encoded, split_of
from gputree.data import UnseenLevels


def loss_and_seconds(library: Any, split: Split, **parameters: Any) -> tuple[float, float]:
    name = "RandomForestClassifier" if split.has_classes else "RandomForestRegressor"
    model, start = getattr(library, name)(n_jobs=-1, random_state=0, **parameters), time.perf_counter()
    model.fit(split.X, split.y)
    seconds = time.perf_counter() - start
    return split.loss_of(model), seconds


def main(group: str, *settings: str) -> None:
    parameters = {name: ast.literal_eval(value) for name, value in (own.split("=") for own in settings)}
    print("| Table | Loss | Seconds | Loss over scikit-learn's | Time over scikit-learn's |")
    print("|---|--:|--:|--:|--:|")
    rows = []
    for name in GROUPS[group]:
        split = split_of(name)
        ours = np.array(loss_and_seconds(gputree, split, **parameters))
        rows.append([*ours, *ours / loss_and_seconds(ensemble, one_hot_encoded(split))])
        print(f"| {name} | {' | '.join(f'{figure:.4g}' for figure in rows[-1])} |", flush=True)
    print(f"| Geometric mean | {' | '.join(f'{mean:.4g}' for mean in np.exp(np.log(rows).mean(axis=0)))} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UnseenLevels)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", nargs="?", default="main", choices=GROUPS)
    main(parser.parse_args().group)
