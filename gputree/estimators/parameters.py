"""Check an estimator's parameters, and resolve them against a table's size."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from gputree.backends.selection import BACKEND_NAMES
from gputree.core.records import SearchRules
from gputree.core.targets import Targets
from gputree.core.types import MAX_BINS, MAX_ROWS
from gputree.growth.stop_rules import Limits


class Allowed(NamedTuple):
    description: str
    admits: Callable[[Any], bool]


def _whole(lowest: float, highest: float = math.inf) -> Allowed:
    description = f"a whole number from {lowest}" + (f" to {highest}" if highest < math.inf else " up")
    return Allowed(description, lambda value: _is_whole(value) and lowest <= value <= highest)


def _number(lowest: float, highest: float = math.inf) -> Allowed:
    description = f"a number from {lowest}" + (f" to {highest}" if highest < math.inf else " up")
    return Allowed(description, lambda value: isinstance(value, Real) and lowest <= float(value) <= highest)


def _one_of(names: Collection[str]) -> Allowed:
    return Allowed(" or ".join(map(repr, names)), lambda value: isinstance(value, str) and value in names)


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(0 < value <= 1)


_NONE = Allowed("None", lambda value: value is None)
_SHARE = Allowed("a float above 0 and up to 1.0", _is_fraction)
_ALLOWED = {
    "max_depth": [_whole(1), _NONE],
    "min_samples_split": [_whole(2), _SHARE],
    "min_samples_leaf": [_whole(1), Allowed("a float between 0 and 1", lambda v: _is_fraction(v) and v < 1)],
    "min_weight_fraction_leaf": [_number(0, 0.5)],
    "max_features": [_whole(1), _SHARE, _one_of(["sqrt", "log2"]), _NONE],
    "max_leaf_nodes": [_whole(2), _NONE],
    "min_impurity_decrease": [_number(0)],
    "class_weight": [Allowed("a dict", lambda value: isinstance(value, dict)), _one_of(["balanced"]), _NONE],
    "max_bins": [_whole(2, MAX_BINS)],
    "backend": [_one_of(["auto", *BACKEND_NAMES])],
    "n_jobs": [Allowed("a whole number other than 0", lambda value: _is_whole(value) and value != 0), _NONE],
    "random_state": [
        _whole(0, 2**32 - 1),
        Allowed("a RandomState", lambda value: isinstance(value, np.random.RandomState)),
        _NONE,
    ],
    "verbose": [Allowed("True or False", lambda value: isinstance(value, Integral | np.bool_))],
}


def check_parameters(parameters: dict[str, Any], criteria: Collection[str]) -> None:
    allowed = _ALLOWED | {"criterion": [_one_of(criteria)]}
    for name, options in allowed.items():
        if name in parameters and not any(option.admits(parameters[name]) for option in options):
            choices = ", or ".join(option.description for option in options)
            raise ValueError(f"The parameter '{name}' must be {choices}; got {parameters[name]!r}.")


def resolve_limits(parameters: dict[str, Any], criterion: int, targets: Targets, n_features: int) -> Limits:
    n_rows, weight = int(targets.channels.count(targets.totals)), int(targets.channels.weight(targets.totals))
    # Beyond 2^50 units the product's rounding could refuse a child with exactly the required share.
    min_weight = max(math.ceil(float(parameters["min_weight_fraction_leaf"]) * weight) - (weight >> 50), 0)
    search = SearchRules(
        criterion,
        _rows(parameters["min_samples_leaf"], n_rows),
        min_weight,
        _features(parameters["max_features"], n_features),
    )
    return Limits(
        search,
        parameters["max_depth"],
        _rows(parameters["min_samples_split"], n_rows),
        float(parameters["min_impurity_decrease"]),
        parameters["max_leaf_nodes"] and min(int(parameters["max_leaf_nodes"]), MAX_ROWS),
    )


def resolve_seed(random_state: Any) -> int:
    if _is_whole(random_state):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))


def _rows(limit: Any, n_rows: int) -> int:
    return min(int(limit), MAX_ROWS) if _is_whole(limit) else math.ceil(limit * n_rows)


def _features(max_features: Any, n_features: int) -> int:
    if max_features is None:
        return n_features
    if _is_whole(max_features):
        return min(int(max_features), n_features)
    if isinstance(max_features, str):
        return max(math.isqrt(n_features) if max_features == "sqrt" else n_features.bit_length() - 1, 1)
    return max(int(max_features * n_features), 1)
