"""The two single-tree estimators."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gputree.core.criteria import ENTROPY, GINI, SQUARED_ERROR
from gputree.core.targets import Targets, class_targets, regression_targets
from gputree.core.types import Array
from gputree.data.inputs import listing
from gputree.data.labels import encode_classes, finite_numbers
from gputree.data.table import Table
from gputree.estimators.base import BaseDecisionTree, without_weightless_rows


class DecisionTreeClassifier(ClassifierMixin, BaseDecisionTree):
    """A classification tree on numeric columns with missing values.

    Parameters
    ----------
    criterion : "gini", "entropy" or "log_loss" (the same as "entropy")
    max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, max_features, \
max_leaf_nodes, min_impurity_decrease, class_weight
        As in scikit-learn.
    max_bins : int, 2 to 255
        A column with at most this many distinct values loses nothing to binning.
    backend : "auto", "cuda", "cpu" or "numpy"
        All give the same model. "auto" takes a usable GPU for a large job; "cuda" never falls back.
    n_jobs : int or None
        Threads. None and -1 mean every core.
    random_state : int, RandomState or None
        Used only when `max_features` leaves features out.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    tree_, classes_, n_classes_, n_features_in_, feature_names_in_, feature_importances_
        As in scikit-learn.
    backend_ : str
        The back end that grew the tree.
    """

    _criteria = {"gini": GINI, "entropy": ENTROPY, "log_loss": ENTROPY}
    _kind = "tree_classifier"
    score = BaseDecisionTree.score  # the mixin's cannot take device arrays

    def __init__(
        self,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        max_bins: int = 255,
        backend: str = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.class_weight = class_weight
        super().__init__(
            criterion=criterion,
            max_depth=max_depth,
            min_samples_split=min_samples_split,
            min_samples_leaf=min_samples_leaf,
            min_weight_fraction_leaf=min_weight_fraction_leaf,
            max_features=max_features,
            max_leaf_nodes=max_leaf_nodes,
            min_impurity_decrease=min_impurity_decrease,
            max_bins=max_bins,
            backend=backend,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )

    def predict(self, X: Any) -> Any:
        """The heaviest class of each row's leaf; of equal ones, the first in `classes_`."""
        return self._answer(X, lambda nodes: self.classes_[self.tree_.value[nodes, 0].argmax(axis=1)])

    def predict_proba(self, X: Any) -> Any:
        """The class shares of each row's leaf, in the order of `classes_`."""
        return self._answer(X, lambda nodes: self.tree_.value[nodes, 0])

    def _targets(self, table: Table, y: Array, weights: Array | None) -> tuple[Table, Targets, Array]:
        classes, labels = encode_classes(y)
        if self.class_weight is not None:
            of_class = _class_weights(self.class_weight, classes, labels)[labels]
            with np.errstate(over="ignore"):
                weights = of_class if weights is None else finite_numbers(of_class * weights, "The weight")
            table, labels, weights = without_weightless_rows(table, labels, weights)
        return table, class_targets(labels, len(classes), weights), classes


class DecisionTreeRegressor(RegressorMixin, BaseDecisionTree):
    """A regression tree on numeric columns with missing values.

    `criterion` is "squared_error". The other parameters and the attributes are those of
    `DecisionTreeClassifier`, less the ones about classes.
    """

    _criteria = {"squared_error": SQUARED_ERROR}
    _kind = "tree_regressor"
    score = BaseDecisionTree.score

    def predict(self, X: Any) -> Any:
        """The weighted mean target of each row's leaf."""
        return self._answer(X, lambda nodes: self.tree_.value[nodes, 0, 0])

    def _targets(self, table: Table, y: Array, weights: Array | None) -> tuple[Table, Targets, None]:
        return table, regression_targets(finite_numbers(y, "y"), weights), None


def _class_weights(class_weight: dict[Any, float] | str, classes: Array, labels: Array) -> Array:
    if isinstance(class_weight, str):
        return len(labels) / (len(classes) * np.bincount(labels))
    names = classes.tolist()
    # As in scikit-learn, a class that this sample lacks may have a weight if all the others do.
    if (unknown := [key for key in class_weight if key not in names]) and not set(names) <= set(class_weight):
        raise ValueError(f"class_weight names {listing(unknown)}, but the classes are {listing(names)}.")
    for key, weight in class_weight.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise ValueError(
                f"class_weight gives {key!r} the weight {weight!r}; it must be finite and not negative."
            )
    return np.array([class_weight.get(name, 1.0) for name in names], np.float64)
