"""What the scheduler may ask of a back end."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from gputree.core.records import Frontier, HistogramJobs, LeafScales, Moves, SearchRules, Splits
from gputree.core.targets import Targets
from gputree.core.types import Array
from gputree.data.cuts import Bins, ColumnCuts
from gputree.data.table import Table
from gputree.model.tree import Tree

# Takes a column's index and its sorted values, NaN last.
CutRule = Callable[[int, Array], ColumnCuts]


class Misses(NamedTuple):
    """Masks of where a lossless column held a value that has no bin yet."""

    rows: Array
    features: Array


class HistogramRoom(NamedTuple):
    n_buffers: int  # histograms that fit the budget
    small_rows: int  # a node with at most this many rows is searched without a stored histogram


class Backend(Protocol):
    """One fit's or one prediction's work. Which rows belong to a node is the back end's secret."""

    def start_binning(self, n_rows: int, n_features: int) -> Array:
        """Make room for the binned table, and return the rows of the cut-point sample."""

    def cut_columns(self, sample: Table, rule: CutRule) -> list[ColumnCuts]:
        """Sort each column and apply the rule to it."""

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        """Bin the table's columns into the given columns of the binned table."""

    def start_tree(self, bins: Bins, targets: Targets, rules: SearchRules) -> HistogramRoom:
        """Put every row in node 0."""

    def build_histograms(self, jobs: HistogramJobs) -> None: ...

    def find_splits(self, frontier: Frontier, buffers: Array) -> Splits:
        """Each node's best split, from its histogram or, given NO_BUFFER, from its rows.

        A regression node whose targets are all equal has none.
        """

    def branch_totals(self, moves: Moves) -> Array:
        """(children, channels): what the children of some multiway moves would hold."""

    def partition(self, moves: Moves, children: Frontier) -> None: ...

    def target_ranges(self, leaves: Array) -> tuple[Array, Array]:
        """The smallest and the largest exact target of each leaf."""

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        """(leaves, 2): the weighted sums of the scaled targets and of their squares, in units."""

    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Any:
        """Each row's leaf, or `answers[leaf]`. A device table gives a device array, unless that is text."""
