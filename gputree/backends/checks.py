"""What the kernels take on trust, checked once where data enters a back end.

Compiled kernels read through raw pointers, so a broken promise would corrupt memory instead of raising.
`Bins` checks itself, and a model file is checked when it is read.
"""

import numpy as np

from gputree.core.records import CATEGORICAL, FALLING, RISING, SearchRules
from gputree.core.targets import Targets
from gputree.core.types import LABEL, MAX_CLASSES, MAX_ROWS, SUM, Array
from gputree.data.table import Table
from gputree.model.tree import BY_CATEGORY


def check_table(table: Table) -> None:
    _require(0 < table.n_rows <= MAX_ROWS, "a number of rows that fits 31 bits")
    _require(0 < table.n_features <= BY_CATEGORY, "a number of features that fits 30 bits")
    if not isinstance(table.source, np.ndarray):
        return
    counts = table.n_rows, table.n_features
    for chosen, count, available in zip(
        (table.rows, table.features), counts, table.source.shape, strict=True
    ):
        if chosen is None:
            _require(count == available, "a table of its array's shape")
        else:
            is_within = chosen.min() >= 0 and chosen.max() < available
            _require(len(chosen) == count and is_within, "rows and features that lie in the array")


def check_targets(targets: Targets, n_rows: int) -> None:
    channels = targets.channels
    is_regression = not channels.has_classes
    _require(channels.n_classes <= MAX_CLASSES, "no more classes than the limit")
    _require_each_row(targets.labels, LABEL, 0 if is_regression else n_rows)
    _require_each_row(targets.weights, SUM, n_rows if channels.weighted else 0)
    _require_each_row(targets.values, SUM, n_rows if is_regression else 0)
    _require_each_row(targets.exact, np.float64, n_rows if is_regression else 0)
    _require(channels.count(targets.totals) == n_rows, "totals of all the rows")
    if isinstance(targets.labels, np.ndarray) and not is_regression:
        _require(targets.labels.max() < channels.n_classes, "labels below the number of classes")
    if isinstance(targets.weights, np.ndarray) and channels.weighted:
        # A bin is taken to be empty if it has no weight.
        _require(targets.weights.min() > 0, "positive weights")


def check_rules(rules: SearchRules, n_features: int, n_classes: int) -> None:
    _require(rules.roles.shape == (n_features,), "a role for each feature")
    _require(rules.roles.min() >= FALLING and rules.roles.max() <= CATEGORICAL, "known roles")
    _require(
        1 <= rules.max_features <= rules.tree_features <= n_features,
        "a number of drawn features that the table has",
    )
    _require(rules.min_rows >= 1, "children that hold a row")
    if np.isin(rules.roles, (FALLING, RISING)).any():
        _require(n_classes in (0, 2), "a single mean wherever a direction is set")


def _require_each_row(array: Array, dtype: type, length: int) -> None:
    _require(array.shape == (length,) and array.dtype == dtype, f"{length:,} values of {np.dtype(dtype)}")
    if isinstance(array, np.ndarray):
        _require(array.flags.c_contiguous and array.flags.aligned, "contiguous, aligned targets")


def _require(holds: bool | np.bool_, promise: str) -> None:
    if not holds:
        raise RuntimeError(f"The kernels need {promise}, and did not get that. This is a bug in gputree.")
