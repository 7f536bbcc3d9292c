"""The values that a booster's "auto" settings take. `benchmarks/defaults.py` measures the result."""

import math
from typing import Any, NamedTuple, Self

from gputree.estimators.parameters import AUTO
from gputree.estimators.training import Examples
from gputree.growth.boosting import Patience

Settings = dict[str, Any]

# The middle two are always tried. One further out follows if its neighbour has led by a share of the gain.
DEPTHS = 2, 4, 7, 10
MIN_LEAD = 0.002
TRIAL_RATE, MAX_TRIAL_ROUNDS = 0.15, 200
LOWEST_RATE, HIGHEST_RATE = 0.03, 0.25
AIM, CAP = 500, 2000
FEATURES = {2: 0.4, 4: 0.4, 7: 0.5, 10: 0.7}
SUBSAMPLE = {2: 0.8, 4: 0.8, 7: 0.8, 10: 1.0}
LEAF = 3


class Shape(NamedTuple):
    """All that the choices know of a table before they try anything."""

    n_rows: int
    n_features: int
    is_sparse: bool

    @classmethod
    def of(cls, examples: Examples) -> Self:
        return cls(examples.table.n_rows, examples.table.n_features, examples.table.is_sparse)


class Trial(NamedTuple):
    """A quick fit at a high rate."""

    depth: int
    n_rows: int
    n_rounds: int  # up to the best
    score: float
    first_score: float  # before any tree


def plain_choices(shape: Shape, parameters: Settings) -> Settings:
    """Beside a number of rounds, or with nothing to stop on."""
    return {
        "n_estimators": 100,
        "learning_rate": 0.1,
        "max_depth": None if parameters["max_leaf_nodes"] else 6,
        "min_samples_leaf": min(20, max(shape.n_rows // 5, 1)),
        "subsample": 1.0,
        "max_features": None,
        "vector_leaves": False,
        "validation_fraction": 0.1,
        "n_iter_no_change": 10,
    }


def tiny_choices(shape: Shape, parameters: Settings) -> Settings:
    """For a table that can spare no rows."""
    return trial_choices(shape, parameters, 4) | {"n_estimators": 100, "learning_rate": 0.05}


def next_depth(trials: list[Trial], parameters: Settings) -> int | None:
    """None when enough are tried. If the user has shaped the trees, one trial is left to find the rate."""
    if len(trials) < (2 if parameters["max_depth"] == AUTO and not parameters["max_leaf_nodes"] else 1):
        return DEPTHS[1 + len(trials)]
    if len(trials) != 2:
        return None
    shallow, deep = trials
    lead = MIN_LEAD * (max(shallow.score, deep.score) - shallow.first_score)
    if deep.score - shallow.score > lead:
        return DEPTHS[-1]
    return (
        DEPTHS[0] if shallow.score - deep.score > lead and shallow.n_rounds < MAX_TRIAL_ROUNDS // 2 else None
    )


def trial_choices(shape: Shape, parameters: Settings, depth: int) -> Settings:
    return {
        "n_estimators": MAX_TRIAL_ROUNDS,
        "learning_rate": TRIAL_RATE,
        "max_depth": None if parameters["max_leaf_nodes"] else depth,
        "min_samples_leaf": min(LEAF, max(shape.n_rows // 20, 1)),
        "subsample": SUBSAMPLE[depth],
        "max_features": None
        if shape.is_sparse
        else min(math.ceil(FEATURES[depth] * shape.n_features) / shape.n_features + 1e-9, 1.0),
        "vector_leaves": not callable(parameters["loss"]),
    }


def search_choices(shape: Shape, parameters: Settings, trial: Trial) -> Settings:
    rate = min(max(TRIAL_RATE * trial.n_rounds / AIM, LOWEST_RATE), HIGHEST_RATE)
    return trial_choices(shape, parameters, trial.depth) | {
        "n_estimators": CAP,
        "learning_rate": round(rate, 3),
    }


def patience_at(learning_rate: float) -> Patience:
    """A lower rate needs more rounds to show the same gain."""
    return Patience(min(math.ceil(2 / learning_rate), 200), share=0.15, tolerance=2e-5)


def final_rounds(n_best: int) -> int:
    """All the rows bear more rounds than the search's did."""
    return math.ceil(1.15 * n_best) + 10
