"""A tree's nodes in words: their conditions, their outcomes, and the rows that those rest on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gputree.core.links import AVERAGE
from gputree.core.types import Array
from gputree.data.names import listing
from gputree.data.schema import Kind, Schema
from gputree.estimators.base import BaseModel
from gputree.explain.conditions import Condition, Demand, printable, spelled
from gputree.explain.level_sets import Bound
from gputree.model.fitted import FittedEnsemble, FittedModel, fitted
from gputree.model.shown import shown_tree
from gputree.model.tree import branch_of_bin


def names_of(schema: Schema, feature_names: Sequence[str] | None) -> list[str]:
    names = schema.display_names if feature_names is None else list(map(str, feature_names))
    if len(names) != len(schema.features):
        raise ValueError(f"The model has {len(schema.features)} features, but {len(names)} names were given.")
    return names


def class_names_of(classes: Array | None, class_names: Any) -> list[str]:
    """From a list in the order of the classes, or a dict. scikit-learn's `True` stands for their own."""
    labels = [] if classes is None else classes.tolist()
    if class_names is None or isinstance(class_names, bool) or classes is None:
        return list(map(str, labels))
    if isinstance(class_names, Mapping):
        if unknown := [label for label in class_names if label not in labels]:
            raise ValueError(f"class_names names {listing(unknown)}, but the classes are {listing(labels)}.")
        return [str(class_names.get(label, label)) for label in labels]
    if isinstance(class_names, str) or len(class_names) != len(labels):
        raise ValueError(
            f"class_names (--class-name) needs a name for each of the classes "
            f"{listing(labels)}, in that order."
        )
    return list(map(str, class_names))


class Basis(NamedTuple):
    """What a node's figure for one class rests on."""

    n_rows: int
    share: float  # of their weight
    origin: str = ""  # of that share, if it is not the rows' own
    n_of_class: int | None = None  # if it is known

    def words(self, percent: Callable[[float], str] = "{:.1%}".format, is_brief: bool = False) -> str:
        if not self.n_rows:
            return count_of_rows(0)
        if not self.origin:
            return f"{percent(self.share)} of {count_of_rows(self.n_rows)}"
        rows = count_of_rows(self.n_rows, "" if is_brief else "training ")
        if self.n_of_class is not None:
            rows = f"{self.n_of_class:,} of {rows} = {percent(self.n_of_class / self.n_rows)}"
        return f"{rows}; {self.origin} {percent(self.share)}"


class Describer:
    """Puts a tree's nodes into words."""

    def __init__(
        self,
        model: BaseModel | FittedModel,
        feature_names: Sequence[str] | None = None,
        class_names: Any = None,
    ) -> None:
        given = fitted(model)
        if isinstance(given, FittedEnsemble):
            first = "0" if given.ensemble.link == AVERAGE else "0, 0"
            raise TypeError(
                f"This takes one tree, not an ensemble. Pass one such as model.estimators_[{first}]."
            )
        self.model, self.names = given, names_of(given.schema, feature_names)
        self.tree = shown_tree(given.tree, given.schema)
        # Growth routed each row by statistics without its own label, so its leaves held other rows.
        self.is_out_of_fold = given.step is None and not np.array_equal(
            self.tree.category_count, given.tree.category_count
        )
        self.class_names = class_names_of(given.classes, class_names)
        # Balanced weights add up to the rows, so a lone leaf does not show them.
        self.has_weights = given.step is None and (
            getattr(model, "class_weight", None) is not None
            or not np.array_equal(self.tree.weighted_n_node_samples, self.tree.n_node_samples)
        )

    def children(self, node: int) -> range:
        """Empty for a leaf."""
        first = self.tree.children_left[node]
        return range(first, self.tree.children_right[node] + 1) if first >= 0 else range(0)

    def branches(self, node: int) -> list[Condition]:
        """The condition of each of a node's children."""
        tree, children = self.tree, self.children(node)
        if not children:
            return []
        takes_missing = [bool(child == tree.missing_child[node]) for child in children]
        stored, schema = self.model.tree, self.model.schema
        if tree.category_count[node] and not stored.category_count[node]:
            split = int(schema.statistic_numbers[stored.feature[node]]), float(stored.threshold[node])
            demands = [
                Demand(missing, bounds=(Bound(*split, is_upper=not branch),))
                for branch, missing in enumerate(takes_missing)
            ]
        elif tree.category_count[node]:
            branches = branch_of_bin(tree, node)
            demands = [
                Demand(missing, bins=branches == branch) for branch, missing in enumerate(takes_missing)
            ]
        else:
            threshold = float(tree.threshold[node])
            demands = [Demand(takes_missing[0], at_most=threshold), Demand(takes_missing[1], above=threshold)]
        feature = tree.feature[node]
        return [Condition(self.names[feature], schema.features[feature], demand) for demand in demands]

    def prediction(self, node: int) -> Any:
        value = self.tree.value[node, 0]
        return (
            float(value[0])
            if self.model.classes is None
            else self.model.classes[[value.argmax()]].tolist()[0]
        )

    def confidence(self, node: int) -> float | None:
        return None if self.model.classes is None else float(self.tree.value[node, 0].max())

    def label(self, node: int) -> int:
        """The index of its class."""
        return int(self.tree.value[node, 0].argmax())

    def basis(self, node: int, label: int) -> Basis:
        n_rows, share = int(self.tree.n_node_samples[node]), float(self.tree.value[node, 0, label])
        if self.model.class_rows is None:
            return Basis(n_rows, share, "weighted" if self.has_weights and 0 < share < 1 else "")
        n_of_class, origin = int(self.model.class_rows[node, label]), ""
        if abs(share * n_rows - n_of_class) > 1e-9 * n_rows:
            origin = "weighted"
            if self.model.schema.has_statistics:
                origin = "weighted, out of fold" if self.has_weights else "out of fold"
        return Basis(n_rows, share, origin, n_of_class)

    def row_shares(self, node: int) -> Array:
        """Each class's share of the rows or, if those were not counted, of their weight."""
        counts = self.model.class_rows
        return (
            self.tree.value[node, 0]
            if counts is None or not counts[node].any()
            else counts[node] / counts[node].sum()
        )

    def outcome(self, node: int) -> str:
        if self.model.classes is not None:
            label = self.label(node)
            return f"class: {printable(self.class_names[label])} ({self.basis(node, label).words()})"
        n_rows = int(self.tree.n_node_samples[node])
        rows = count_of_rows(n_rows)
        if self.has_weights and n_rows > 1 and not self.is_out_of_fold:
            rows = f"weighted mean of {count_of_rows(n_rows, 'training ')}"
        return f"value: {spelled(self.prediction(node), Kind.NUMBER)} ({rows})"


def count_of_rows(n_rows: int, kind: str = "") -> str:
    return f"{n_rows:,} {kind}rows" if n_rows > 1 else f"1 {kind}row" if n_rows else "no training rows"
