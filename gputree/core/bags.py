"""Which rows a tree learns from, and how often. `kernels/hashing.cuh` holds the CUDA twin of `copies`."""

from typing import Any, NamedTuple

import numpy as np

from gputree.core.hashing import draw, scale_below
from gputree.core.links import exp
from gputree.core.segments import ranges
from gputree.core.types import KEY, ROW, Array

# One row in a million would be drawn more often.
COPY_BITS = 3
MAX_COPIES = 1 << COPY_BITS

EVERY_ROW = np.empty(0, KEY)
NO_GROUPS = np.empty(0, ROW)


class Bags(NamedTuple):
    """The rows of some trees."""

    keys: Array  # per tree; they also seed the trees' other choices
    steps: Array = EVERY_ROW  # a row has a copy for each of these that its draw reaches
    class_factors: Array = np.empty((0, 0))  # (trees, classes): if given, they scale the rows' weights
    # Where only some of a table's rows are at hand: each run's first row and length, and the table's length.
    runs: Array = np.empty((0, 2), np.int64)
    n_table_rows: int = 0
    # If there are any, groups are drawn in place of rows: that of each row at hand, and the table's number.
    groups: Array = NO_GROUPS
    n_groups: int = 0

    @property
    def n_units(self) -> int:
        """The table's groups or rows, whichever are drawn."""
        return self.n_groups or self.n_table_rows

    def placed(self, n_rows: int) -> "Bags":
        """Unless they say otherwise, the rows at hand are the whole table."""
        return self if len(self.runs) else self._replace(runs=np.array([[0, n_rows]]), n_table_rows=n_rows)

    def counts(self, trees: Any) -> Array:
        """(trees, rows at hand): the copies of each row."""
        units = self.groups if self.n_groups else ranges(*self.runs.T)
        return copies(self.keys[trees, None], units.astype(KEY), KEY(self.n_units), self.steps)


def bootstrap_steps(rate: float) -> Array:
    """Poisson counts with this mean. Unlike n draws from n rows, they need no row to know of another."""
    chances = np.cumprod([exp(np.float64(-rate)), *(rate / np.arange(1, MAX_COPIES))])
    return _steps(np.cumsum(chances))


def subsample_steps(share: float) -> Array:
    return EVERY_ROW if share == 1 else _steps(np.array([1.0 - share]))


def copies(tree_key: Any, row: Any, n_rows: Any, steps: Any) -> Any:
    """How often a tree takes a row."""
    drawn, count = draw(tree_key, row), 0
    for step in steps:
        count = count + (drawn >= step)
    return np.maximum(count, is_kept(tree_key, row, n_rows) | (len(steps) == 0))


def is_kept(tree_key: Any, row: Any, n_rows: Any) -> Any:
    """A tree always takes one row, so that none is empty."""
    return row == scale_below(tree_key, n_rows)


def balanced(bags: Bags, class_weights: Array) -> Bags:
    """With equal weight for the classes in each bag, given their weights by tree and class."""
    fair = class_weights.sum(axis=1) / np.count_nonzero(class_weights, axis=1)
    return bags._replace(class_factors=(class_weights > 0) * fair[:, None] / np.maximum(class_weights, 1))


def scaled_weight(weight: Any, factor: Any) -> Any:
    return np.maximum(np.int64(np.rint(weight * factor)), 1)


def _steps(chances: Array) -> Array:
    return np.array([min(int(chance * 2.0**64), 2**64 - 1) for chance in chances], KEY)
