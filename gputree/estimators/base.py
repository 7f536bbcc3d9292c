"""What the classifier and the regressor share: fitting, routing rows, and the fitted attributes."""

import os
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from gputree.backends.binning import bin_table
from gputree.backends.selection import (
    backend_for_fit,
    backend_for_prediction,
    on_host,
    open_backend,
    readable_by,
)
from gputree.core.targets import Targets
from gputree.core.types import MAX_ROWS, Array
from gputree.data.inputs import as_table
from gputree.data.labels import as_vector, as_weights
from gputree.data.table import Table
from gputree.estimators.parameters import check_parameters, resolve_limits, resolve_seed
from gputree.estimators.progress import level_progress
from gputree.growth.scheduler import grow_tree
from gputree.model.file import write_model
from gputree.model.fitted import FittedModel
from gputree.model.importances import feature_importances
from gputree.model.tree import Tree


class BaseDecisionTree(BaseEstimator, metaclass=ABCMeta):
    _criteria: dict[str, int]
    _kind: str  # the model file's name for the estimator

    tree_: Tree
    backend_: str
    n_features_in_: int

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        max_bins: int = 255,
        backend: str = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.max_bins = max_bins
        self.backend = backend
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @abstractmethod
    def _targets(self, table: Table, y: Array, weights: Array | None) -> tuple[Table, Targets, Array | None]:
        """The rows that take part, what they add to histograms, and the classes if there are any."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree.

        `X` is a numeric array, data frame or device array of shape (rows, features), in which NaN and
        null are missing values. Rows whose `sample_weight` is 0 have no effect on the model.
        """
        parameters = self.get_params(deep=False)
        check_parameters(parameters, self._criteria)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table = as_table(X)
        if table.n_rows > MAX_ROWS:
            raise ValueError(f"X has {table.n_rows:,} rows, and the limit is {MAX_ROWS:,}.")
        y = as_vector(on_host(y), "y", table.n_rows)
        weights = None if sample_weight is None else as_weights(on_host(sample_weight), table.n_rows)
        table, targets, classes = self._targets(*without_weightless_rows(table, y, weights))
        limits = resolve_limits(parameters, self._criteria[self.criterion], targets, table.n_features)
        draws_features = limits.search.max_features < table.n_features
        seed = resolve_seed(self.random_state) if draws_features else 0

        name = backend_for_fit(self.backend, table)
        with (
            open_backend(name, self.n_jobs) as backend,
            level_progress(self.verbose, table.n_rows, limits.max_depth) as on_level,
        ):
            bins = bin_table(backend, readable_by(name, table), int(self.max_bins))
            tree = grow_tree(backend, bins, targets, limits, seed, on_level)
        # Set last, so that a fit that fails leaves the previous model whole.
        return self._adopt(FittedModel(tree, table.n_features, table.names, classes, name))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, R² for a regressor."""
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(on_host(y), on_host(self.predict(X)), sample_weight=on_host(sample_weight)))

    def apply(self, X: Any) -> Any:
        """The index in `tree_` of the leaf that each row reaches."""
        return self._answer(X, lambda nodes: nodes.astype(np.intp))

    def get_depth(self) -> int:
        check_is_fitted(self)
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        check_is_fitted(self)
        return self.tree_.n_leaves

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the total fall in impurity."""
        model = self._fitted()
        return feature_importances(model.tree, model.n_features, regression=model.classes is None)

    def fingerprint(self) -> str:
        """A hex digest of what was learned, the same on every back end, thread count and platform."""
        return self._fitted().fingerprint()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `gputree.load` opens on any machine."""
        parameters = self.get_params(deep=False)
        check_parameters(parameters, self._criteria)  # they may have been changed since the fit
        write_model(path, self._kind, parameters, self._fitted())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fitted(self) -> FittedModel:
        check_is_fitted(self)
        names = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None
        return FittedModel(
            self.tree_, self.n_features_in_, names, getattr(self, "classes_", None), self.backend_
        )

    def _adopt(self, model: FittedModel) -> Self:
        self.tree_, self.n_features_in_, self.backend_ = model.tree, model.n_features, model.backend
        if model.classes is not None:
            self.classes_, self.n_classes_ = model.classes, len(model.classes)
        if model.feature_names is not None:
            self.feature_names_in_ = np.array(model.feature_names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _answer(self, X: Any, answers_at: Callable[[Array], Array]) -> Any:
        """The answer at each row's leaf, given a function from node indices to answers."""
        model = self._fitted()
        table = as_table(X, model.feature_names)
        if table.n_features != model.n_features:
            raise ValueError(
                f"X has {table.n_features} features, but {type(self).__name__} is expecting "
                f"{model.n_features} features as input."
            )
        if model.feature_names and not table.names and not table.on_device:
            warnings.warn(
                "X does not have valid feature names, so columns are taken in the order of training.",
                stacklevel=3,
            )
        with open_backend(backend_for_prediction(self.backend, table), self.n_jobs) as backend:
            # The function is applied to the rows' leaves or to all nodes, whichever are fewer.
            if table.n_rows < model.tree.node_count and not table.on_device:
                return answers_at(backend.predict(model.tree, table, None))
            return backend.predict(model.tree, table, answers_at(np.arange(model.tree.node_count)))


def without_weightless_rows(
    table: Table, y: Array, weights: Array | None
) -> tuple[Table, Array, Array | None]:
    if weights is None or weights.all():
        return table, y, weights
    kept = np.flatnonzero(weights)
    if not len(kept):
        raise ValueError("Every row has a weight of zero, so there is nothing to learn from.")
    return table.take_rows(kept), y[kept], weights[kept]
