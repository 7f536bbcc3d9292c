"""The values that a booster's "auto" settings can take. `benchmarks/defaults.py` measures the result."""

import math
from typing import Any, NamedTuple, Self

from gputree.estimators.parameters import AUTO
from gputree.estimators.training import Examples
from gputree.growth.boosting import Patience

Settings = dict[str, Any]

PLAIN_PATIENCE = Patience(10)
PROBE_PATIENCE = Patience(15, 0.15, 1e-4)
SEARCH_PATIENCE = Patience(50, 0.15, 2e-5)


class Shape(NamedTuple):
    """All that the choices know of a table before they try anything."""

    n_rows: int
    n_features: int
    is_sparse: bool
    has_own_loss: bool

    @classmethod
    def of(cls, examples: Examples, parameters: Settings) -> Self:
        table = examples.table
        return cls(table.n_rows, table.n_features, table.is_sparse, callable(parameters["loss"]))


def plain_choices(shape: Shape, parameters: Settings) -> Settings:
    """Beside a number of rounds, or with nothing to stop on."""
    return {
        "n_estimators": 100,
        "learning_rate": 0.1,
        "max_depth": None if parameters["max_leaf_nodes"] else 6,
        "rounds_per_level": None,
        "min_samples_leaf": min(20, max(shape.n_rows // 5, 1)),
        "subsample": 1.0,
        "max_features": None,
        "vector_leaves": False,
        "validation_fraction": 0.1,
    }


def tiny_choices(shape: Shape) -> Settings:
    """For a table that can spare no rows."""
    return _common(shape) | {
        "n_estimators": 100,
        "learning_rate": 0.05,
        "max_depth": 3,
        "min_samples_leaf": 1,
    }


def probe_choices(shape: Shape, parameters: Settings) -> list[Settings]:
    common = _common(shape) | {"n_estimators": 300, "learning_rate": 0.25}
    if parameters["max_leaf_nodes"] or parameters["max_depth"] != AUTO:
        return [common | {"max_depth": None}]
    return [common | {"max_depth": 4}, common | {"max_depth": 7}]


def search_choices(shape: Shape, probed: Settings, n_rounds: int) -> Settings:
    return _common(shape) | {"n_estimators": 2000, "learning_rate": 0.05, "max_depth": probed["max_depth"]}


def final_rounds(n_best: int) -> int:
    return math.ceil(1.15 * n_best)


def _common(shape: Shape) -> Settings:
    return {
        "rounds_per_level": None,
        "min_samples_leaf": 3,
        "subsample": 0.8,
        "max_features": 0.4,
        "vector_leaves": not shape.has_own_loss,
    }
