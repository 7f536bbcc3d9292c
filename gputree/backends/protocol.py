"""What each caller may ask of a back end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from gputree.core.bags import Bags
from gputree.core.losses import Objective
from gputree.core.metrics import Metric
from gputree.core.records import (
    Channels,
    Frontier,
    HistogramJobs,
    LeafScales,
    Limits,
    Moves,
    Rows,
    SearchRules,
    Splits,
)
from gputree.core.rounds import Schedule
from gputree.core.targets import Targets
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table
from gputree.model.additive import Additive
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree


class Misses(NamedTuple):
    """Masks of where a lossless column held a value that has no bin yet."""

    rows: Array
    features: Array


class Query(NamedTuple):
    """What is wanted of an ensemble."""

    link: int
    answers: Array | None = None  # if given, the result has those of the predictions' `winners`
    bags: Bags | None = None  # if given, a tree passes over the rows that it learned from
    to_host: bool = False  # even for a device table
    offsets: Any = None  # (rows, columns): if given, they join the last columns of the baseline


class Batch(NamedTuple):
    """Trees to grow: one for each bag."""

    bins: Bins
    targets: Targets
    limits: Limits
    bags: Bags
    balance_bags: bool = False  # give the classes in each bag equal shares of its weight


class HistogramRoom(NamedTuple):
    n_buffers: int  # histograms that fit the budget
    small_rows: int  # a node with at most this many rows is searched without a stored histogram
    subtracts: bool  # a node's histogram serves its children, since it holds all that they may draw


class Residuals(Protocol):
    """What renewing a tree's leaves needs to know of its rows. A node counts once for each output."""

    def find_residuals(self, step: Ensemble) -> None:
        """Note the leaf that each row reaches in a tree that is not added yet, for the next two."""

    def count_digits(self, selected: Array, shift: int, bits: int) -> Array:
        """(nodes, 2^bits): the weight by a digit of the residuals' keys, where the higher ones are selected.

        It is asked for digit after digit, the highest first.
        """

    def sum_deviations(self, centres: Array, units: Array) -> Array:
        """For each node, the sum of its rows' `deviation_units`."""


class Scores(Residuals, Protocol):
    """Boosting's running scores, and the derivatives that each tree of a round learns from."""

    def aim(self, direction: Array) -> None:
        """With vector leaves: take the next derivatives in this direction among the scores."""

    def differentiate(self) -> Array:
        """Find the hessians and negative gradients, and return their (2, EXPONENT_STATISTICS)."""

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        """Scale them into the trees' weights and values. A hessian is at least one unit."""

    def sum_outputs(self, step: Ensemble) -> Array:
        """(nodes, 2, outputs): the hessians and negative gradients of each score, over all of a leaf's rows.

        The tree is not added yet. The sums are in the fixed point of `VectorLeaves`, and over any bounds.
        """

    def add(self, step: Ensemble) -> None:
        """Add a round's leaves, also for rows that were out of its bags."""


class Searcher(Protocol):
    """Counts and searches nodes."""

    room: HistogramRoom

    def constant_bins(self, nodes: Array) -> Array:
        """(nodes, features): the bin that all of a node's rows are in, or VARIES."""

    def build_histograms(self, jobs: HistogramJobs, drawn: Array) -> None:
        """Where nothing is subtracted, `drawn` lists each buffer's features, and only those are counted."""

    def find_splits(self, frontier: Frontier, buffers: Array, drawn: Array) -> Splits:
        """Each node's best split, from its histogram or, given NO_BUFFER, from its rows.

        A regression node whose exact targets are all equal has none.
        """


class BranchCounter(Protocol):
    def branch_totals(self, moves: Moves) -> Array:
        """(children, channels): what the children of some moves would hold. Every move must have a table."""


class LeafSums(Protocol):
    """What the values of a regression tree's leaves are made from."""

    def target_ranges(self, leaves: Array) -> tuple[Array, Array]:
        """The smallest and the largest exact target of each leaf."""

    def target_moments(self, leaves: Array, scales: LeafScales) -> Array:
        """(leaves, 2): the weighted sums of the scaled targets and of their squares, in units."""


class Grower(Searcher, BranchCounter, LeafSums, Protocol):
    """Work on a fixed number of trees at once. Which rows belong to a node is its secret."""

    def start_trees(self, bags: Bags, rules: SearchRules) -> Array:
        """Put the rows of bag i in node i, and return those nodes' totals."""

    def partition(self, moves: Moves, children: Frontier) -> None:
        """A node that this grower has searched must be moved by the split that it found."""

    def keep_scores(self, objective: Objective) -> Scores:
        """For derived targets."""


class LocalGrower(Grower, Protocol):
    """What a cluster asks of a worker's grower besides. There, a node may have none of its rows."""

    def reserve(self, n_buffers: int) -> None:
        """Replace the buffers with this many."""

    def read_histograms(self, buffers: Array) -> Array:
        """In the back end's own layout, in which those of several shards add up."""

    def write_histograms(self, histograms: Array) -> None:
        """Replace the buffers with these."""

    def read_rows(self, nodes: Array) -> Rows:
        """Node after node."""

    def regroup(self, rows: Array, counts: Array) -> None:
        """In a started tree, give node i the next `counts[i]` of these rows."""


class Watched(NamedTuple):
    """Rows whose running scores boosting keeps, beside those that it learns from."""

    table: Table  # with all the features that the model has
    outcomes: Outcomes
    offsets: Any
    metric: Metric | None  # without one, the host asks for the scores


class Boosting(NamedTuple):
    """Rounds to grow."""

    bins: Bins
    objective: Objective
    limits: Limits
    schedule: Schedule
    start: Ensemble  # the model before them
    watched: list[Watched]
    features: Array | None  # if given, the binned table and the new trees have only these of the model's


class Booster(Protocol):
    """Holds the running scores and the finished rounds."""

    queue_length: int  # the rounds that it would rather grow in one call

    @property
    def n_finished(self) -> int: ...

    def first_means(self) -> Sequence[float]:
        """Each watched table's metric before any round. One without a metric has any number here."""

    def grow(self, n_rounds: int) -> Iterator[Sequence[float]]:
        """The same after each round. It may be left early, and then no more rounds are asked for."""

    def host_scores(self, watch: int) -> Array:
        """(rows, columns), after the last round that was asked for."""

    def finished(self) -> Ensemble:
        """At least `n_finished` rounds, also after Ctrl-C."""


class Planter(Protocol):
    """Grows a `Batch`, some bags at a time. `on_level` gets the depth reached, and the rows in play."""

    batch_trees: int  # that a call should take
    n_at_once: int  # calls that may run side by side

    def grow_trees(self, bags: Bags, on_level: Callable[[int, int], None]) -> list[Tree]: ...

    def grow_packed(self, bags: Bags, on_level: Callable[[int, int], None]) -> Ensemble:
        """The same trees as part of a forest."""


class Engine(Protocol):
    """A way to grow trees. All give the same ones, and growth/engines.py chooses."""

    def planter(self, batch: Batch) -> Planter: ...

    def booster(self, job: Boosting) -> AbstractContextManager[Booster]: ...


class Binner(Protocol):
    """The steps of `bin_in_steps`, for a back end that cuts on the host."""

    def start_binning(self, n_rows: int, n_features: int) -> Array:
        """Make room for the binned table, and return the rows of the cut-point sample."""

    def cut_columns(self, sample: Table, max_bins: int) -> Bins:
        """By the rule of data/cuts.py."""

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        """Bin the table's columns into the given columns of the binned table."""


class Predictor(Protocol):
    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Any:
        """Each row's leaf, or `answers[leaf]`. A device table gives a device array, unless that is text."""

    def predict_ensemble(self, ensemble: Ensemble, table: Table, query: Query) -> Any:
        """(rows, columns) of predictions, or an answer for each row. They lie where `predict` puts them."""

    def apply(self, ensemble: Ensemble, table: Table) -> Array:
        """(rows, trees) of leaves, on the host."""
        return np.column_stack(
            [self.predict(ensemble.tree(own), table, None) for own in range(len(ensemble))]
        )


class Explainer(Predictor, Protocol):
    def shap_values(self, model: Additive, table: Table, has_pairs: bool) -> Array:
        """Of `treeshap.values_shape`, on the host, for a table with statistics in place of levels.

        With pairs, the diagonal holds each feature's whole value.
        """


class Trainer(Protocol):
    """A back end that holds a binned table. It grows trees itself, or lends the scheduler a grower."""

    @property
    def resident(self) -> Engine | None:
        """The one that applies the stop rules itself, to two-way splits, and returns finished trees."""

    def share_out(self, n_trees: int, channels: Channels) -> tuple[int, int]:
        """How many of a forest's trees a grower should take, and how many growers should run at once."""

    def grower(
        self, bins: Bins, targets: Targets, rules: SearchRules, n_trees: int, n_at_once: int
    ) -> Grower:
        """Later rules may differ from these only in `min_weight`, `restricted`, `l2` and `l1`."""


class Backend(Trainer, Predictor, Protocol):
    """All of one fit's work."""

    def free_bytes(self) -> float:
        """Of the memory that would hold the binned table."""

    def bin_table(self, table: Table, max_bins: int, given_bins: Array) -> Bins:
        """Keep the binned table, and return its bins.

        A feature with a number in `given_bins` holds the bins below it already, as categories do.
        """


class LocalBackend(Backend, Protocol):
    """What a cluster asks of a worker's back end besides."""

    def start_binning(self, n_rows: int, n_features: int) -> object:
        """Make room for the binned table."""

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses: ...

    def grower(
        self, bins: Bins, targets: Targets, rules: SearchRules, n_trees: int, n_at_once: int
    ) -> LocalGrower: ...

    def holding(self, cells: Sequence[Array]) -> "LocalBackend":
        """A back end beside this one, whose binned table is these pieces from `read_rows`."""
