"""What the kernels take on trust is checked before they see it, and holds near every limit."""

from dataclasses import replace

import numpy as np
import pytest

from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.backends.checks import check_rules, check_table, check_targets
from gputree.core.records import RISING, SearchRules
from gputree.core.targets import class_targets
from gputree.core.types import LABEL
from gputree.data.cuts import Bins, ColumnCuts
from gputree.data.table import Table
from tests.problems import table_near_the_limits

TABLE = Table(np.zeros((4, 2)), 4, 2, np.dtype(float))
TARGETS = class_targets(np.array([0, 1, 2, 1], LABEL), 3, np.array([1.0, 2, 3, 4]))
RULES = SearchRules(0, 1, 0, 2, 2, multiway=False, bounded=False, restricted=False, roles=np.zeros(2, int))


def check(table=TABLE, targets=TARGETS, rules=RULES):
    check_table(table)
    check_targets(targets, table.n_rows)
    check_rules(rules, table.n_features, targets.channels.n_classes)


@pytest.mark.parametrize(
    "broken",
    [
        {"table": replace(TABLE, rows=np.array([0, 1, 2, 4]))},
        {"table": replace(TABLE, features=np.array([-1, 0]))},
        {"table": replace(TABLE, source=np.zeros((3, 2)))},
        {"targets": replace(TARGETS, labels=np.array([0, 1, 3, 1], LABEL))},
        {"targets": replace(TARGETS, labels=np.array([0, 1, 2], LABEL))},
        {"targets": replace(TARGETS, labels=np.array([0, 1, 2, 1]))},
        {"targets": replace(TARGETS, weights=np.array([1, 0, 1, 1]))},
        {"targets": replace(TARGETS, weights=np.ones(8, np.int64)[::2])},
        {"rules": RULES._replace(max_features=3)},
        {"rules": RULES._replace(tree_features=3)},
        {"rules": RULES._replace(min_rows=0)},
        {"rules": RULES._replace(roles=np.zeros(1, int))},
        {"rules": RULES._replace(roles=np.array([0, RISING]))},
    ],
)
def test_a_broken_promise_is_an_error(broken):
    check()
    with pytest.raises(RuntimeError, match="The kernels need"):
        check(**broken)


def test_a_column_cannot_take_the_byte_of_missing_values():
    values = np.arange(256.0)
    with pytest.raises(RuntimeError, match="number of bins"):
        Bins.of([ColumnCuts(values, values)])


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("max_bins", [2, 3, 31, 32, 33, 254, 255])
def test_tables_near_the_limits_give_the_reference_model(backend, max_bins):
    X, y = table_near_the_limits(max_bins, max_bins)
    for model in (
        DecisionTreeClassifier(max_bins=max_bins),
        DecisionTreeRegressor(max_bins=max_bins, max_depth=4, categorical_features=[2, 3]),
    ):
        assert (
            len({model.set_params(backend=name).fit(X, y).fingerprint() for name in ("numpy", backend)}) == 1
        )
