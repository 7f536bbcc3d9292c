"""The two single-tree estimators."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gputree.core.criteria import (
    ENTROPY,
    GAIN_RATIO,
    GINI,
    KOLMOGOROV_SMIRNOV,
    MISCLASSIFICATION,
    SQUARED_ERROR,
)
from gputree.core.types import Array
from gputree.data.inputs import listing
from gputree.data.labels import encode_classes, finite_numbers
from gputree.estimators.base import BaseDecisionTree
from gputree.estimators.training import Examples


class DecisionTreeClassifier(ClassifierMixin, BaseDecisionTree):
    """A classification tree on numbers, categories and dates, with missing values.

    Parameters
    ----------
    criterion : "gini", "entropy" (or "log_loss"), "gain_ratio", "misclassification", "ks", "half_sum_squares"
    max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, max_features, \
max_leaf_nodes, min_impurity_decrease, class_weight, ccp_alpha
        As in scikit-learn.
    categorical_features : "from_dtype", or names, positions or a mask
        By default, the text and category columns.
    handle_unknown : "missing" or "error"
        What to do with a category that training never saw.
    multiway : bool
        Give each category a branch of its own, in place of two subsets.
    monotonic_cst : list, or dict by name, of -1, 0 and 1
        Make the prediction fall or rise with a feature. For regression and two classes.
    pruning : None, "cv", "significance" or "pessimistic"
        The second uses `significance_level`, and the third `confidence`.
    max_bins : int, 2 to 255
        A column with at most this many distinct values loses nothing to binning.
    backend : "auto", "cuda", "cpu" or "numpy"
        All give the same model. "auto" takes a usable GPU for a large job; "cuda" never falls back.
    n_jobs : int or None
        Threads. None and -1 mean every core.
    random_state : int, RandomState or None
        Seeds `max_features` and the folds of `pruning="cv"`.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    tree_, classes_, n_classes_, n_features_in_, feature_names_in_, feature_importances_
        As in scikit-learn.
    backend_ : str
        The back end that grew the tree.
    """

    _criteria = {
        "gini": GINI,
        "entropy": ENTROPY,
        "log_loss": ENTROPY,
        "gain_ratio": GAIN_RATIO,
        "misclassification": MISCLASSIFICATION,
        "ks": KOLMOGOROV_SMIRNOV,
        "half_sum_squares": GINI,  # half the weighted Gini gain, so it grows the same tree
    }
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
        categorical_features: Any = "from_dtype",
        handle_unknown: str = "missing",
        multiway: bool = False,
        monotonic_cst: Any = None,
        ccp_alpha: float = 0.0,
        pruning: str | None = None,
        significance_level: float = 0.05,
        confidence: float = 0.25,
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
            categorical_features=categorical_features,
            handle_unknown=handle_unknown,
            multiway=multiway,
            monotonic_cst=monotonic_cst,
            ccp_alpha=ccp_alpha,
            pruning=pruning,
            significance_level=significance_level,
            confidence=confidence,
            max_bins=max_bins,
            backend=backend,
            n_jobs=n_jobs,
            random_state=random_state,
            verbose=verbose,
        )

    def predict(self, X: Any) -> Any:
        """The heaviest class of each row's leaf; of equal ones, the first in `classes_`."""
        return self._answer(
            self._table(X), lambda nodes: self.classes_[self.tree_.value[nodes, 0].argmax(axis=1)]
        )

    def predict_proba(self, X: Any) -> Any:
        """The class shares of each row's leaf, in the order of `classes_`."""
        return self._answer(self._table(X), lambda nodes: self.tree_.value[nodes, 0])

    def _encode_target(self, examples: Examples) -> Examples:
        classes, labels = encode_classes(examples.y)
        weights = examples.weights
        if self.class_weight is not None:
            of_class = _class_weights(self.class_weight, classes, labels)[labels]
            with np.errstate(over="ignore"):
                weights = of_class if weights is None else finite_numbers(of_class * weights, "The weight")
        return examples._replace(y=labels, weights=weights, classes=classes).without_weightless_rows()

    def _known_target(self, y: Array) -> Array:
        """Indices into `classes_`, and -1 for a class that training never saw."""
        classes, labels = encode_classes(y)
        index_of = {label: index for index, label in enumerate(self.classes_.tolist())}
        indices = np.array([index_of.get(label, -1) for label in classes.tolist()])
        if (indices < 0).all():
            raise ValueError(
                f"y holds {listing(classes.tolist())}, but the model's classes are {listing(list(index_of))}."
            )
        return indices[labels]


class DecisionTreeRegressor(RegressorMixin, BaseDecisionTree):
    """A regression tree on numbers, categories and dates, with missing values.

    `criterion` is "squared_error". The other parameters and the attributes are those of
    `DecisionTreeClassifier`, less the ones about classes.
    """

    _criteria = {"squared_error": SQUARED_ERROR}
    _kind = "tree_regressor"
    score = BaseDecisionTree.score

    def predict(self, X: Any) -> Any:
        """The weighted mean target of each row's leaf."""
        return self._answer(self._table(X), lambda nodes: self.tree_.value[nodes, 0, 0])

    def _encode_target(self, examples: Examples) -> Examples:
        return examples._replace(y=self._known_target(examples.y))

    def _known_target(self, y: Array) -> Array:
        return finite_numbers(y, "y")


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
