"""Check an estimator's parameters, and resolve them against a table's size."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from gputree.backends.selection import BACKEND_NAMES
from gputree.core.records import CATEGORICAL, FALLING, FREE, RISING, SearchRules
from gputree.core.targets import Targets
from gputree.core.types import MAX_BINS, MAX_ROWS, Array
from gputree.data.inputs import find_features
from gputree.data.schema import Schema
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
_FLAG = Allowed("True or False", lambda value: isinstance(value, Integral | np.bool_))
_DICT = Allowed("a dict", lambda value: isinstance(value, dict))
_LIST = Allowed("a list", lambda value: np.array(value, object).ndim == 1)
_ALLOWED = {
    "max_depth": [_whole(1), _NONE],
    "min_samples_split": [_whole(2), _SHARE],
    "min_samples_leaf": [_whole(1), Allowed("a float between 0 and 1", lambda v: _is_fraction(v) and v < 1)],
    "min_weight_fraction_leaf": [_number(0, 0.5)],
    "max_features": [_whole(1), _SHARE, _one_of(["sqrt", "log2"]), _NONE],
    "max_leaf_nodes": [_whole(2), _NONE],
    "min_impurity_decrease": [_number(0)],
    "class_weight": [_DICT, _one_of(["balanced"]), _NONE],
    "categorical_features": [_one_of(["from_dtype"]), _LIST, _NONE],
    "handle_unknown": [_one_of(["missing", "error"])],
    "multiway": [_FLAG],
    "monotonic_cst": [_LIST, _DICT, _NONE],
    "ccp_alpha": [_number(0)],
    "pruning": [_one_of(["cv", "significance", "pessimistic"]), _NONE],
    "significance_level": [_SHARE],
    "confidence": [
        Allowed("a float above 0 and up to 0.5", lambda value: _is_fraction(value) and value <= 0.5)
    ],
    "max_bins": [_whole(2, MAX_BINS)],
    "backend": [_one_of(["auto", *BACKEND_NAMES])],
    "n_jobs": [Allowed("a whole number other than 0", lambda value: _is_whole(value) and value != 0), _NONE],
    "random_state": [
        _whole(0, 2**32 - 1),
        Allowed("a RandomState", lambda value: isinstance(value, np.random.RandomState)),
        _NONE,
    ],
    "verbose": [_FLAG],
}


def check_parameters(parameters: dict[str, Any], criteria: Collection[str]) -> None:
    allowed = _ALLOWED | {"criterion": [_one_of(criteria)]}
    for name, options in allowed.items():
        if name in parameters and not any(option.admits(parameters[name]) for option in options):
            choices = ", or ".join(option.description for option in options)
            raise ValueError(f"The parameter '{name}' must be {choices}; got {parameters[name]!r}.")
    if parameters["criterion"] == "ks" and parameters["multiway"]:
        raise ValueError("criterion='ks' compares two branches, so it cannot be used with multiway=True.")
    if parameters["criterion"] == "squared_error" and parameters["pruning"] == "pessimistic":
        raise ValueError(
            "pruning='pessimistic' counts wrong classes. For regression use 'cv' or 'significance'."
        )


def resolve_limits(parameters: dict[str, Any], criterion: int, targets: Targets, schema: Schema) -> Limits:
    n_rows, weight = int(targets.channels.count(targets.totals)), int(targets.channels.weight(targets.totals))
    # Beyond 2^50 units the product's rounding could refuse a child with exactly the required share.
    min_weight = max(math.ceil(float(parameters["min_weight_fraction_leaf"]) * weight) - (weight >> 50), 0)
    min_rows = _rows(parameters["min_samples_leaf"], n_rows)
    roles = _roles(parameters["monotonic_cst"], schema, targets.channels.n_classes)
    bounded = bool(np.isin(roles, (FALLING, RISING)).any())
    search = SearchRules(
        criterion,
        min_rows,
        min_weight,
        _features(parameters["max_features"], len(roles)),
        multiway=bool(parameters["multiway"] and schema.is_categorical.any()),
        bounded=bounded,
        restricted=min_rows > 1 or min_weight > 0,
        roles=roles,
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


def _roles(monotonic_cst: Any, schema: Schema, n_classes: int) -> Array:
    n_features = len(schema.features)
    roles = np.where(schema.is_categorical, CATEGORICAL, FREE)
    if monotonic_cst is None:
        return roles
    if not isinstance(monotonic_cst, dict):
        if len(monotonic_cst) != n_features:
            raise ValueError(
                f"monotonic_cst has {len(monotonic_cst)} entries, but X has {n_features} features."
            )
        monotonic_cst = dict(enumerate(monotonic_cst))
    features = find_features(list(monotonic_cst), schema.names, n_features, "monotonic_cst")
    for feature, direction in zip(features, monotonic_cst.values(), strict=True):
        if direction not in (FALLING, FREE, RISING):
            raise ValueError(f"monotonic_cst takes -1, 0 and 1; got {direction!r}.")
        if direction == FREE or n_classes == 1:
            continue
        if n_classes > 2:
            raise ValueError(f"monotonic_cst needs regression or two classes, but y has {n_classes}.")
        if schema.is_categorical[feature]:
            raise ValueError(
                f"monotonic_cst constrains {schema.display_names[feature]!r}, but categories have no order."
            )
        roles[feature] = direction
    return roles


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
