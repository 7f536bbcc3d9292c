"""The records that the scheduler and the back ends exchange. Each holds many nodes, as arrays."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gputree.core.criteria import shrunk_sum
from gputree.core.segments import starts
from gputree.core.types import SUM, Array

# The tasks: to tell classes apart, to follow a quantity, or to follow a loss's derivatives in boosting.
CLASSES, QUANTITY, DERIVATIVES = range(3)
# Channels of the last two.
WEIGHT_CHANNEL, VALUE_CHANNEL = range(2)


@dataclass(frozen=True)
class Channels:
    """What a histogram slot, or a node's totals, sums up.

    Each class has a channel. The other tasks have the weight and the weighted target, which in boosting are
    the hessian and the negative gradient. With weights, a last channel counts rows; without, the weight is
    the count.
    """

    task: int
    weighted: bool
    n_classes: int = 0

    @property
    def has_classes(self) -> bool:
        return self.task == CLASSES

    @property
    def n_leaf_values(self) -> int:
        return self.n_classes if self.has_classes else 1

    @property
    def width(self) -> int:
        return (self.n_classes if self.has_classes else 2) + self.weighted

    @property
    def histogram_type(self) -> np.dtype:
        """Plain class counts fit 32 bits, which halves the histograms."""
        return np.dtype(np.int32 if self.has_classes and not self.weighted else SUM)

    def weight(self, sums: Array) -> Array:
        if self.has_classes:  # for few classes, this is far quicker than `sum`
            return np.einsum("...i->...", sums[..., : self.n_classes])
        return sums[..., WEIGHT_CHANNEL]

    def count(self, sums: Array) -> Array:
        return sums[..., -1] if self.weighted else self.weight(sums)

    def mean(self, sums: Array, l2: float, l1: float = 0.0) -> Array:
        """The mean target in fixed point or, for two classes, the second one's share."""
        return shrunk_sum(sums[..., VALUE_CHANNEL], l1) / (self.weight(sums) + l2)


# A feature's role. A number's is the direction in which the prediction must follow it.
FALLING, FREE, RISING, CATEGORICAL = range(-1, 3)
# Up to this many categories in a node, every subset is tried where an ordering could miss the best one.
MAX_EXHAUSTIVE_CATEGORIES = 10


class SearchRules(NamedTuple):
    """What makes a split a candidate, and how it scores."""

    criterion: int
    min_rows: int  # in each child
    min_weight: int  # in each child, in fixed point
    max_features: int  # that a node draws, among those that vary in it
    tree_features: int  # that a tree draws, for its nodes to draw from
    multiway: bool
    bounded: bool  # some feature must rise or fall
    restricted: bool  # a limit on the children's size can rule a cut out
    roles: Array
    random_cuts: bool = False  # try one cut of each feature
    l2: float = 0.0  # joins the weight in every mean, in fixed point
    l1: float = 0.0  # shrinks the value in every mean, in fixed point
    # (features, words): a bit for each group that a feature is in. The features on a path must share one.
    groups: Array = np.empty((0, 0), np.int64)


# A gain that equals `min_impurity_decrease` on paper must not fail by a rounding error.
GAIN_SLACK = 1 + 2.0**-40


@dataclass(frozen=True)
class Limits:
    search: SearchRules
    max_depth: int | None
    min_rows_to_split: int
    min_impurity_decrease: float  # in boosting, the gain that a split must exceed
    max_leaves: int | None
    is_categorical: Array  # also of features that are searched in the order of their bins


@dataclass(frozen=True)
class Frontier:
    """Nodes of one level of some trees, in order of tree. Below the roots, siblings are neighbours."""

    depth: int
    tree: Array
    node: Array  # index among the nodes of all these trees
    key: Array  # seeds the node's random choices
    tree_key: Array
    totals: Array  # (nodes, channels)
    bounds: Array  # (nodes, 2), on `Channels.mean`
    groups: Array  # (nodes, words): those of `SearchRules` that hold every feature on the node's path

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, indices: Array) -> "Frontier":
        arrays = self.tree, self.node, self.key, self.tree_key, self.totals, self.bounds, self.groups
        return Frontier(self.depth, *(array.take(indices, axis=0) for array in arrays))


class HistogramJobs(NamedTuple):
    """Count each node's rows into a buffer, then take that from its parent's to get its sibling's."""

    node: Array
    buffer: Array
    parent_buffer: Array  # NO_BUFFER: nothing to subtract from


NO_BUFFER = -1
NO_FEATURE = -1
VARIES = 256  # in place of the bin that all of a node's rows are in
# Where a split sends the node's missing values. Of two equal splits, the lower code wins.
NONE_MISSING, MISSING_RIGHT, MISSING_LEFT = range(3)
# Columns of a split record.
SPLIT_SCORE, SPLIT_TIE, SPLIT_FEATURE, SPLIT_BIN, SPLIT_NEXT_BIN, SPLIT_MISSING, SPLIT_MASKS = range(7)
MASK_WORDS = 4  # a bit for each bin
SPLIT_LEFT = SPLIT_MASKS + 2 * MASK_WORDS


class Splits:
    """Each node's best split, as rows of one int64 matrix that a device returns in one transfer."""

    def __init__(self, records: Array) -> None:
        self.records = records
        self.score = records[:, SPLIT_SCORE].view(np.float64)
        self.tie = records[:, SPLIT_TIE].view(np.float64)
        self.feature = records[:, SPLIT_FEATURE]  # NO_FEATURE: the node has no split
        # The last occupied bin on the left. For categories, the cut's number among the feature's.
        self.bin = records[:, SPLIT_BIN]
        self.next_bin = records[:, SPLIT_NEXT_BIN]  # the next occupied one, maybe the missing bin
        self.missing = records[:, SPLIT_MISSING]
        # For categories: the occupied bins, then those of them that go left.
        self.masks = records[:, SPLIT_MASKS:SPLIT_LEFT].view(np.uint8)
        self.left = records[:, SPLIT_LEFT:]  # the left child's totals, unless the split is multiway

    @classmethod
    def none(cls, n_nodes: int, channels: Channels) -> Self:
        splits = cls(np.zeros((n_nodes, SPLIT_LEFT + channels.width), SUM))
        splits.feature[:] = NO_FEATURE
        return splits

    def __getitem__(self, which: Any) -> "Splits":
        return Splits(self.records[which])


NO_TABLE = -1


class Moves(NamedTuple):
    """Accepted splits, as a back end needs them to hand each node's rows to its children."""

    node: Array
    feature: Array
    last_left_bin: Array  # of a number
    missing_branch: Array
    table: Array  # for categories a row of `tables`, else NO_TABLE
    n_children: Array
    tables: Array  # (tables, 256): each bin's branch

    @property
    def first_children(self) -> Array:
        """Each node's first child, in a list of the children of all."""
        return starts(self.n_children)

    def select(self, which: Array) -> "Moves":
        return self._replace(
            **{name: getattr(self, name)[which] for name in self._fields if name != "tables"}
        )


# Keeps a leaf's power of two and its inverse among the normal floats.
MAX_LEAF_EXPONENT = 1020


class LeafScales(NamedTuple):
    """Per leaf, `(target * shrink - origin) * stretch` lies in [0, 1], and `unit` stands for 1."""

    shrink: Array
    origin: Array
    stretch: Array
    unit: Array


class Rows(NamedTuple):
    """Binned rows, with what each adds in its tree. Arrays that the task does not use are empty."""

    cells: Array  # (rows, bytes), maybe with padding after the features
    labels: Array
    weights: Array
    values: Array
