"""Check an estimator's parameters, and resolve them against a table's size."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from gputree.backends.selection import BACKEND_NAMES
from gputree.core import criteria
from gputree.core.hashing import mix
from gputree.core.links import SOFTMAX
from gputree.core.losses import CUSTOM, LOSSES
from gputree.core.records import CATEGORICAL, FALLING, FREE, RISING, Limits, SearchRules
from gputree.core.targets import Targets
from gputree.core.types import KEY, MAX_BINS, MAX_CLASSES, MAX_ROWS, Array
from gputree.data.schema import Schema
from gputree.estimators.constraints import NAMED_GROUPS, feature_roles, interaction_groups, is_group_list

CLASS_CRITERIA = {
    "gini": criteria.GINI,
    "entropy": criteria.ENTROPY,
    "log_loss": criteria.ENTROPY,
    "gain_ratio": criteria.GAIN_RATIO,
    "misclassification": criteria.MISCLASSIFICATION,
    "ks": criteria.KOLMOGOROV_SMIRNOV,
    "half_sum_squares": criteria.GINI,  # half the weighted Gini gain, so it grows the same tree
}
MAX_TREES = 1_000_000
AUTO = "auto"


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


def _list_of(member: Allowed) -> Allowed:
    return Allowed("a list of such", lambda value: _LIST.admits(value) and all(map(member.admits, value)))


def _are_quantiles(value: Any) -> bool:
    is_list = _LIST.admits(value) and 0 < len(value) <= MAX_CLASSES
    return is_list and all(map(_PART.admits, value)) and bool((np.diff(value) > 0).all())


_NONE = Allowed("None", lambda value: value is None)
_AUTO = _one_of([AUTO])
_SHARE = Allowed("a float above 0 and up to 1.0", _is_fraction)
_PART = Allowed("a float between 0 and 1", lambda value: _is_fraction(value) and value < 1)
_RATE = Allowed(
    "a number above 0 and up to 1", lambda value: isinstance(value, Real) and 0 < float(value) <= 1
)
_FLAG = Allowed("True or False", lambda value: isinstance(value, Integral | np.bool_))
_DICT = Allowed("a dict", lambda value: isinstance(value, dict))
_LIST = Allowed("a list", lambda value: np.array(value, object).ndim == 1)
_POSITIVE = Allowed("a number above 0", lambda value: isinstance(value, Real) and 0 < float(value) < math.inf)
_FINITE = Allowed("a number", lambda value: isinstance(value, Real) and math.isfinite(value))
_FUNCTION = Allowed(
    "a function", lambda value: callable(value) or (isinstance(value, str) and value == CUSTOM)
)
_ALLOWED = {
    "max_depth": [_whole(1), _NONE],
    "min_samples_split": [_whole(2), _SHARE],
    "min_samples_leaf": [_whole(1), _PART],
    "min_weight_fraction_leaf": [_number(0, 0.5)],
    "max_features": [_whole(1), _SHARE, _one_of(["sqrt", "log2"]), _NONE],
    "max_features_per_tree": [_whole(1), _SHARE, _one_of(["sqrt", "log2"]), _NONE],
    "max_leaf_nodes": [_whole(2), _NONE],
    "min_impurity_decrease": [_number(0)],
    "class_weight": [_DICT, _one_of(["balanced"]), _NONE],
    "categorical_features": [_one_of(["from_dtype"]), _LIST, _NONE],
    "max_categories": [_whole(1, MAX_BINS), _AUTO],
    "handle_unknown": [_one_of(["missing", "error"])],
    "multiway": [_FLAG],
    "monotonic_cst": [_LIST, _DICT, _NONE],
    "ccp_alpha": [_number(0)],
    "pruning": [_one_of(["cv", "best", "significance", "pessimistic"]), _NONE],
    "significance_level": [_SHARE],
    "confidence": [
        Allowed("a float above 0 and up to 0.5", lambda value: _is_fraction(value) and value <= 0.5)
    ],
    "n_estimators": [_whole(1, MAX_TREES)],
    "bootstrap": [_FLAG],
    "max_samples": [_whole(1), _SHARE, _NONE],
    "oob_score": [_FLAG],
    "learning_rate": [_POSITIVE],
    "top": [_whole(1, MAX_ROWS)],
    "quantile": [_PART, Allowed("a rising list of such", _are_quantiles)],
    "quantile_margin": [_FINITE, _list_of(_FINITE), _AUTO],
    "huber_delta": [_POSITIVE, _list_of(_POSITIVE), _AUTO],
    "tweedie_power": [
        Allowed("a number between 1 and 2", lambda value: isinstance(value, Real) and 1 < float(value) < 2)
    ],
    "l1_regularization": [_number(0)],
    "min_split_gain": [_number(0)],
    "interaction_cst": [_one_of(NAMED_GROUPS), Allowed("a list of lists of features", is_group_list), _NONE],
    "scoring": [Allowed("'loss', or a scorer's name", lambda value: isinstance(value, str)), _FUNCTION],
    "warm_start": [_FLAG],
    "l2_regularization": [_number(0), _AUTO],
    "vector_leaves": [_FLAG, _AUTO],
    "subsample": [_RATE],
    "early_stopping": [_FLAG],
    "validation_fraction": [_PART],
    "n_iter_no_change": [_whole(1)],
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
_CLASS_LOSSES = [name for name, loss in LOSSES.items() if loss.link == SOFTMAX]
_REGRESSION_LOSSES = [name for name in LOSSES if name not in _CLASS_LOSSES]
FOR_CLASSES = {
    "pruning_loss": [_one_of(["error", "log_loss", "brier"])],
    "criterion": [_one_of(CLASS_CRITERIA)],
    "loss": [_one_of(_CLASS_LOSSES), _FUNCTION],
}
FOR_REGRESSION = {
    "pruning_loss": [_one_of(["error"])],
    "criterion": [_one_of(["squared_error"])],
    "loss": [_one_of(_REGRESSION_LOSSES), _FUNCTION],
}
FOR_BOOSTING = {
    name: [_AUTO, *_ALLOWED[name]]
    for name in (
        "n_estimators",
        "learning_rate",
        "max_depth",
        "min_samples_leaf",
        "subsample",
        "max_features",
        "early_stopping",
        "validation_fraction",
        "n_iter_no_change",
    )
}
FOR_CLASS_FORESTS = FOR_CLASSES | {
    "class_weight": [_DICT, _one_of(["balanced", "balanced_subsample"]), _NONE]
}


def for_joint_loss(name: str) -> dict[str, list[Allowed]]:
    return FOR_BOOSTING | {"loss": [_one_of([name])], "scoring": [_one_of(["loss"])]}


def check_parameters(parameters: dict[str, Any], own_rules: dict[str, list[Allowed]]) -> None:
    for name, options in (_ALLOWED | own_rules).items():
        if name in parameters and not any(option.admits(parameters[name]) for option in options):
            choices = ", or ".join(option.description for option in options)
            raise ValueError(f"The parameter '{name}' must be {choices}; got {parameters[name]!r}.")
    if parameters.get("multiway") and parameters["criterion"] == "ks":
        raise ValueError("criterion='ks' compares two branches, so it cannot be used with multiway=True.")
    if parameters.get("pruning") == "pessimistic" and parameters["criterion"] == "squared_error":
        raise ValueError(
            "pruning='pessimistic' counts wrong classes. For regression use 'cv' or 'significance'."
        )
    if parameters.get("pruning") == "best" and not parameters["max_leaf_nodes"]:
        raise ValueError("pruning='best' finds the best tree of a given size, so it needs max_leaf_nodes.")
    for name in ("oob_score", "max_samples"):
        if parameters.get(name) and not parameters["bootstrap"]:
            raise ValueError(f"{name} needs bootstrap=True, since otherwise every tree sees every row.")


def resolve_limits(
    parameters: dict[str, Any], targets: Targets, schema: Schema, bag_share: float = 1.0
) -> Limits:
    """A parameter that the estimator lacks sets no limit. `bag_share` is a tree's share of the weight."""
    n_rows, weight = int(targets.channels.count(targets.totals)), int(targets.channels.weight(targets.totals))
    least_share = float(parameters.get("min_weight_fraction_leaf", 0)) * bag_share
    # Beyond 2^50 units the product's rounding could refuse a child with exactly the required share.
    min_weight = max(math.ceil(least_share * weight) - (weight >> 50), 0)
    min_rows = _rows(parameters["min_samples_leaf"], n_rows)
    roles = feature_roles(parameters["monotonic_cst"], schema, targets.channels.n_classes)
    bounded = bool(np.isin(roles, (FALLING, RISING)).any())
    tree_features = _features(parameters.get("max_features_per_tree"), len(roles))
    search = SearchRules(
        CLASS_CRITERIA.get(parameters.get("criterion", ""), criteria.SQUARED_ERROR),
        min_rows,
        min_weight,
        _features(parameters["max_features"], tree_features),
        tree_features,
        multiway=bool(parameters.get("multiway") and schema.is_categorical.any()),
        bounded=bounded,
        restricted=min_rows > 1 or min_weight > 0,
        roles=roles,
        groups=interaction_groups(parameters.get("interaction_cst"), schema),
    )
    max_depth, max_leaves = parameters["max_depth"], parameters["max_leaf_nodes"]
    most_leaves = MAX_ROWS if search.multiway else min(n_rows // min_rows, 2 ** int(min(max_depth or 31, 31)))
    return Limits(
        search,
        max_depth,
        _rows(parameters.get("min_samples_split", 2), n_rows),
        float(parameters.get("min_impurity_decrease", parameters.get("min_split_gain", 0))),
        int(max_leaves) if max_leaves and max_leaves < most_leaves else None,  # otherwise it cannot bind
        schema.is_categorical,
    )


def limits_by_column(limits: Limits, schema: Schema) -> Limits:
    """For the columns that trees split on, given those for the features, once categories are learned."""
    search, owners = limits.search, schema.owners
    roles = search.roles[owners]
    is_ordered = np.array([feature.is_ordered and not search.multiway for feature in schema.features])
    roles[(roles == CATEGORICAL) & (is_ordered[owners] | ~schema.has_subsets)] = FREE
    search = search._replace(
        # Draws take the same share of the columns as of the features.
        max_features=search.max_features * len(owners) // len(schema.features),
        tree_features=search.tree_features * len(owners) // len(schema.features),
        multiway=search.multiway and bool(schema.has_subsets.any()),
        roles=roles,
        groups=search.groups[owners] if search.groups.size else search.groups,
    )
    return replace(limits, search=search, is_categorical=schema.has_subsets)


def resolve_seed(random_state: Any) -> int:
    if _is_whole(random_state):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))


def resolve_key(random_state: Any) -> Array:
    """The hash, as an array of one, from which all of a fit's random choices follow."""
    return mix(np.array([resolve_seed(random_state)], KEY))


def resolve_bag_share(max_samples: Any, n_rows: int) -> float:
    if not _is_whole(max_samples):
        return float(max_samples or 1.0)
    if max_samples > n_rows:
        raise ValueError(f"max_samples is {max_samples:,}, but there are only {n_rows:,} rows.")
    return max_samples / n_rows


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
