"""Many two-way trees in compact form, whose leaves add up to a row's scores."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gputree.core.links import AVERAGE, SOFTMAX
from gputree.core.segments import ranges, starts
from gputree.core.types import NODE, Array
from gputree.model.tree import BY_CATEGORY, NO_CHILD, ROUTE, UNDEFINED, Tree, levels_of

# Each array's type, and what it has an element for.
ENSEMBLE_FIELDS: dict[str, tuple[Any, str]] = {
    "node_count": (NODE, "tree"),
    "feature": (np.int32, "node"),
    "impurity": (np.float64, "node"),
    "threshold": (np.float64, "split"),
    "missing_branch": (np.uint8, "split"),
    "category_count": (np.int16, "split"),
    "category_branch": (np.uint8, "category"),
    "leaf_rows": (np.int32, "leaf"),
    "leaf_weight": (np.float64, "leaf"),
    "entry_count": (np.int16, "leaf"),
    "entry_column": (np.uint16, "entry"),
    "entry_value": (np.float64, "entry"),
}


class Walk(NamedTuple):
    """What prediction reads.

    A leaf's route holds its entry as `child` and `threshold`, with the `feature` -1. If it has n entries,
    `feature` is -n and `threshold` says where they begin.
    """

    roots: Array
    routes: Array
    category_branch: Array
    entry_column: Array
    entry_value: Array
    unit: float  # the `summing_unit`


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """Tree after tree, with nodes in the order of `Tree`, so that a tree's split i has the children
    2i + 1 and 2i + 2.

    A leaf has entries, each a value to add to one column of the scores. Deep leaves hold one class, so
    class shares of zero are left out. A booster's leaves all have one entry, or all have one for each column.
    """

    node_count: Array
    feature: Array  # UNDEFINED in a leaf
    impurity: Array
    threshold: Array
    missing_branch: Array
    category_count: Array
    category_branch: Array
    leaf_rows: Array
    leaf_weight: Array
    entry_count: Array
    entry_column: Array
    entry_value: Array
    baseline: Array  # the scores before any tree
    link: int

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Ensemble, tuple(getattr(self, field.name) for field in fields(self))

    def __len__(self) -> int:
        return len(self.node_count)

    @property
    def arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in (*ENSEMBLE_FIELDS, "baseline")}

    @property
    def leaf_outputs(self) -> int:
        """The columns of the scores that a tree adds to."""
        return len(self.baseline) if self.link == AVERAGE else int(self.entry_count[0])

    @property
    def has_vector_leaves(self) -> bool:
        return self.link != AVERAGE and self.leaf_outputs > 1

    @property
    def n_scores(self) -> int:
        """The last columns, which are those that any tree adds to."""
        return n_boosted_scores(len(self.baseline), self.link)

    @property
    def trees_per_round(self) -> int:
        """In boosting."""
        return self.n_scores // self.leaf_outputs

    @property
    def members_per_tree(self) -> int:
        """Users see a tree with vector leaves as one for each output."""
        return self.leaf_outputs if self.has_vector_leaves else 1

    @property
    def n_members(self) -> int:
        return len(self) * self.members_per_tree

    @property
    def unit(self) -> float:
        return summing_unit(self.link, len(self))

    def part(self, first: int, n_trees: int = 1) -> "Ensemble":
        """Some trees alone."""
        chosen: dict[str, Any] = {
            name: getattr(self, name)[self.bounds[unit][first] : self.bounds[unit][first + n_trees]]
            for name, (_, unit) in ENSEMBLE_FIELDS.items()
        }
        return replace(self, **chosen)

    def reordered(self, trees: Array) -> "Ensemble":
        """These trees, in this order."""
        places = {unit: ranges(ends[trees], np.diff(ends)[trees]) for unit, ends in self.bounds.items()}
        chosen: dict[str, Any] = {
            name: getattr(self, name)[places[unit]] for name, (_, unit) in ENSEMBLE_FIELDS.items()
        }
        return replace(self, **chosen)

    def first_column(self, index: int) -> int:
        """Of the scores that a tree adds to."""
        return 0 if self.link == AVERAGE else int(self.entry_column[self.bounds["entry"][index]])

    def member_column(self, member: int) -> int:
        index, output = divmod(member, self.members_per_tree)
        return self.first_column(index) + output

    def member(self, member: int) -> Tree:
        index, output = divmod(member, self.members_per_tree)
        tree = self.tree(index)
        return replace(tree, value=tree.value[:, :, [output]]) if self.has_vector_leaves else tree

    def tree(self, index: int) -> Tree:
        """A tree in full. A split's value is the weighted mean of its children's."""
        own = self.part(index)
        is_split, n_nodes = own.feature != UNDEFINED, len(own.feature)
        left = np.where(is_split, own.first_children, NO_CHILD)
        right = np.where(is_split, left + 1, NO_CHILD)

        def spread(values: Array, where: Array, elsewhere: Any = 0) -> Array:
            per_node = np.full(n_nodes, elsewhere, values.dtype)
            per_node[where] = values
            return per_node

        n_rows, weight = spread(own.leaf_rows, ~is_split), spread(own.leaf_weight, ~is_split)
        value = np.zeros((n_nodes, self.leaf_outputs))
        column = own.entry_column - self.first_column(index)
        value[np.repeat(np.flatnonzero(~is_split), own.entry_count), column] = own.entry_value
        for level in reversed(levels_of(right)):
            nodes = level.start + np.flatnonzero(is_split[level])
            first, second = left[nodes], right[nodes]
            n_rows[nodes], weight[nodes] = n_rows[first] + n_rows[second], weight[first] + weight[second]
            value[nodes] = sum(
                value[side] * (weight[side] / weight[nodes])[:, None] for side in (first, second)
            )
        return Tree(
            left,
            right,
            left + spread(own.missing_branch, is_split),
            own.feature,
            spread(own.threshold, is_split, UNDEFINED),
            value[:, None],
            own.impurity,
            n_rows,
            weight,
            spread(own.category_count, is_split),
            own.category_branch,
        )

    @property
    def first_children(self) -> Array:
        """Each split's first child within its tree. The entries of leaves mean nothing."""
        n_splits_so_far = np.cumsum(self.feature != UNDEFINED)
        return 2 * (n_splits_so_far - np.repeat(starts(self.node_count // 2), self.node_count)) - 1

    @property
    def depths(self) -> Array:
        """The levels so far hold the root, and two children for each split of the levels before them."""
        splits_before, roots = np.append(0, np.cumsum(self.feature != UNDEFINED)), starts(self.node_count)
        depths, n_nodes = np.zeros(len(self), np.int64), np.ones(len(self), np.int64)
        while (goes_on := n_nodes < self.node_count).any():
            depths += goes_on
            n_nodes = 1 + 2 * (splits_before[roots + n_nodes] - splits_before[roots])
        return depths

    @cached_property
    def walk(self) -> Walk:
        return self.walk_in(self.unit)

    def walk_in(self, unit: float) -> Walk:
        """A part of an ensemble is summed in the unit of the whole."""
        routes, value = np.empty(len(self.feature), ROUTE), self.entry_value * unit
        splits, leaves = np.flatnonzero(self.feature != UNDEFINED), np.flatnonzero(self.feature == UNDEFINED)
        by_category, entry = self.category_count > 0, starts(self.entry_count)
        routes["threshold"][splits] = np.where(by_category, starts(self.category_count), self.threshold)
        routes["feature"][splits] = self.feature[splits] + BY_CATEGORY * by_category
        routes["child"][splits] = 2 * self.first_children[splits] + self.missing_branch
        routes["threshold"][leaves] = np.where(self.entry_count == 1, value[entry], entry)
        routes["feature"][leaves], routes["child"][leaves] = -self.entry_count, self.entry_column[entry]
        return Walk(starts(self.node_count), routes, self.category_branch, self.entry_column, value, unit)

    @cached_property
    def bounds(self) -> dict[str, Array]:
        """Where each tree's elements begin, and last where they all end."""

        def running(counts: Array) -> Array:
            return np.append(0, np.cumsum(counts, dtype=np.int64))

        splits, leaves = running(self.node_count // 2), running(self.node_count // 2 + 1)
        return {
            "tree": np.arange(len(self) + 1),
            "node": splits + leaves,
            "split": splits,
            "leaf": leaves,
            "category": running(self.category_count)[splits],
            "entry": running(self.entry_count)[leaves],
        }


def pack(tree: Tree, baseline: Array, link: int, column: int = 0) -> Ensemble:
    """One tree, whose values go to the scores from `column` on."""
    splits, leaves = np.flatnonzero(tree.feature != UNDEFINED), np.flatnonzero(tree.feature == UNDEFINED)
    value = tree.value[leaves, 0]
    leaf, columns = np.nonzero((value != 0) | (value.shape[1] == 1))
    arrays = {
        "node_count": [tree.node_count],
        "feature": tree.feature,
        "impurity": tree.impurity,
        "threshold": tree.threshold[splits],
        "missing_branch": tree.missing_child[splits] - tree.children_left[splits],
        "category_count": tree.category_count[splits],
        "category_branch": tree.category_branch,
        "leaf_rows": tree.n_node_samples[leaves],
        "leaf_weight": tree.weighted_n_node_samples[leaves],
        "entry_count": np.bincount(leaf),
        "entry_column": column + columns,
        "entry_value": value[leaf, columns],
    }
    typed = {name: np.array(array, ENSEMBLE_FIELDS[name][0]) for name, array in arrays.items()}
    return Ensemble(**typed, baseline=baseline, link=link)


def with_vector_leaves(step: Ensemble, values: Array) -> Ensemble:
    """A booster's trees with these (leaves, outputs) in place of their values."""
    n_leaves, n_outputs = values.shape
    return replace(
        step,
        entry_count=np.full(n_leaves, n_outputs, step.entry_count.dtype),
        entry_column=np.tile(np.arange(n_outputs, dtype=step.entry_column.dtype), n_leaves),
        entry_value=values.ravel(),
    )


def constant_step(values: Array, baseline: Array, link: int) -> Ensemble:
    """A round of boosting whose trees are lone leaves with these values."""
    n_trees = len(values)
    arrays: dict[str, Any] = dict.fromkeys(
        ["node_count", "leaf_rows", "leaf_weight", "entry_count"], np.ones(n_trees)
    )
    arrays |= {"feature": np.full(n_trees, UNDEFINED), "impurity": np.zeros(n_trees), "entry_value": values}
    arrays["entry_column"] = np.arange(len(baseline))[-n_trees:]
    typed = {name: np.array(arrays.get(name, ()), dtype) for name, (dtype, _) in ENSEMBLE_FIELDS.items()}
    return Ensemble(**typed, baseline=baseline, link=link)


def without_trees(baseline: Array, link: int) -> Ensemble:
    """A booster that predicts its baseline."""
    return constant_step(np.zeros(n_boosted_scores(len(baseline), link)), baseline, link)


def without_baseline(ensemble: Ensemble) -> Ensemble:
    return replace(ensemble, baseline=np.zeros_like(ensemble.baseline))


def joined(parts: list[Ensemble]) -> Ensemble:
    if len(parts) == 1:
        return parts[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in ENSEMBLE_FIELDS
    }
    return replace(parts[0], **arrays)


def summing_unit(link: int, n_trees: int) -> float:
    """A power of two that scales the values, so that their sum is finite wherever their mean is."""
    return 0.5 ** n_trees.bit_length() if link == AVERAGE and n_trees > 1 else 1.0


def n_boosted_scores(n_columns: int, link: int = SOFTMAX) -> int:
    """The first of two classes keeps the score 0."""
    return 1 if n_columns == 2 and link == SOFTMAX else n_columns
