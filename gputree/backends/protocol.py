"""What each caller may ask of a back end."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from gputree.core.bags import Bags
from gputree.core.losses import Loss, Objective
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
from gputree.data.cuts import Bins, ColumnCuts, Sample
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree

# Takes a column's index and its sorted values, NaN last.
CutRule = Callable[[int, Sample], ColumnCuts]


class Misses(NamedTuple):
    """Masks of where a lossless column held a value that has no bin yet."""

    rows: Array
    features: Array


class Query(NamedTuple):
    """What is wanted of an ensemble."""

    link: int
    answers: Array | None = None  # if given, each row gets the one of its highest column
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
    counts_drawn: bool  # a histogram holds `max_features` of its node's features, not all


class Residuals(Protocol):
    """What renewing a tree's leaves needs to know of its rows."""

    def find_residuals(self, step: Ensemble) -> None:
        """Note the leaf that each row reaches in a tree that is not added yet, for the next two."""

    def count_digits(self, selected: Array, shift: int, bits: int) -> Array:
        """(nodes, 2^bits): the weight by a digit of the residuals' keys, where the higher ones are selected.

        It is asked for digit after digit, the highest first.
        """

    def sum_deviations(self, centres: Array, units: Array) -> Array:
        """For each node, the sum of its rows' `deviation_units`."""


class Scores(Residuals, Protocol):
    """Boosting's running scores: one for each row and each tree of a round."""

    def differentiate(self) -> Array:
        """Find the hessians and negative gradients, and return their (2, EXPONENT_STATISTICS)."""

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        """Scale them into the trees' weights and values. A hessian is at least one unit."""

    def add(self, step: Ensemble) -> None:
        """Add a round's leaves, also for rows that were out of its bags."""


class Searcher(Protocol):
    """Counts and searches nodes."""

    def build_histograms(self, jobs: HistogramJobs, first_position: int) -> None:
        """If only drawn features are counted, they are those from this position of each node's order."""

    def find_splits(self, frontier: Frontier, buffers: Array, first_position: int) -> Splits:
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

    room: HistogramRoom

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


class Validation(Protocol):
    """The running scores of rows that boosting watches."""

    def add(self, step: Ensemble, table: Table) -> None:
        """Only the first step's baseline counts."""

    def mean_loss(self) -> float:
        """In the units of `Loss.values`."""

    def host_scores(self) -> Array:
        """(rows, columns)."""


class Resident(Protocol):
    """A back end that keeps the books: it applies the stop rules itself, and returns finished trees.

    Growth needs limits that `suit_resident_growth`, and gives the trees that stepwise growth does.
    """

    def grow_trees(self, batch: Batch, n_at_once: int, on_level: Callable[[int, int], None]) -> list[Tree]:
        """So many batches grow side by side. `on_level` gets the depth reached, and the rows in play."""

    def grow_forest(self, batch: Batch, on_trees: Callable[[int], None]) -> Ensemble:
        """In as many parts as its memory needs. `on_trees` gets the number finished so far."""

    def boost(
        self,
        bins: Bins,
        objective: Objective,
        baseline: Array,
        limits: Limits,
        schedule: Schedule,
        on_rounds: Callable[[int], None],
    ) -> Iterator[Ensemble]:
        """As `boosting_rounds` in growth/boosting.py."""

    def validation(self, outcomes: Outcomes, offsets: Any, loss: Loss) -> Validation:
        """One that keeps its scores in the back end."""


class Binner(Protocol):
    """The steps of `bin_in_steps`, for a back end that leaves the cut-point rule to the host."""

    def start_binning(self, n_rows: int, n_features: int) -> Array:
        """Make room for the binned table, and return the rows of the cut-point sample."""

    def cut_columns(self, sample: Table, rule: CutRule) -> list[ColumnCuts]:
        """Sort each column and apply the rule to it."""

    def bin_columns(self, table: Table, bins: Bins, features: Array) -> Misses:
        """Bin the table's columns into the given columns of the binned table."""


class Predictor(Protocol):
    def predict(self, tree: Tree, table: Table, answers: Array | None) -> Any:
        """Each row's leaf, or `answers[leaf]`. A device table gives a device array, unless that is text."""

    def predict_ensemble(self, ensemble: Ensemble, table: Table, query: Query) -> Any:
        """(rows, columns) of predictions, or an answer for each row. They lie where `predict` puts them."""


class Trainer(Protocol):
    """A back end that holds a binned table. It grows trees itself, or lends the scheduler a grower."""

    @property
    def resident(self) -> Resident | None: ...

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
