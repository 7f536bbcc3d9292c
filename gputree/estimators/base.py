"""What the classifier and the regressor share: fitting, routing rows, pruning, and the fitted attributes."""

import os
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from gputree.backends.selection import backend_for_prediction, on_host, open_backend
from gputree.core.threads import thread_count
from gputree.core.types import MAX_ROWS, Array
from gputree.data.inputs import learn_table, read_table
from gputree.data.labels import as_vector, as_weights
from gputree.data.table import Table
from gputree.estimators.parameters import check_parameters
from gputree.estimators.pruned import grow_and_prune
from gputree.estimators.training import Examples, grow
from gputree.growth.cost_complexity import pruning_path
from gputree.growth.pruning import losses_by_node, prune_by_cost
from gputree.model.file import write_model
from gputree.model.fitted import FittedModel
from gputree.model.importances import feature_importances
from gputree.model.tree import Tree, paths_to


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
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown
        self.multiway = multiway
        self.monotonic_cst = monotonic_cst
        self.ccp_alpha = ccp_alpha
        self.pruning = pruning
        self.significance_level = significance_level
        self.confidence = confidence
        self.max_bins = max_bins
        self.backend = backend
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @abstractmethod
    def _encode_target(self, examples: Examples) -> Examples:
        """The examples with `y` as the growth needs it."""

    @abstractmethod
    def _known_target(self, y: Array) -> Array:
        """New targets in the fitted model's terms."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree, and prune it if the parameters say so.

        `X` is an array, a data frame or a device array of shape (rows, features), in which NaN and null
        are missing values. Rows whose `sample_weight` is 0 have no effect on the model.
        """
        examples = self._examples(X, y, sample_weight)
        # Attributes are set last, so that a fit that fails leaves the previous model whole.
        return self._adopt(grow_and_prune(examples, self.get_params(), self._criteria[self.criterion]))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, R² for a regressor."""
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(on_host(y), on_host(self.predict(X)), sample_weight=on_host(sample_weight)))

    def apply(self, X: Any) -> Any:
        """The index in `tree_` of the leaf that each row reaches."""
        return self._answer(self._table(X), lambda nodes: nodes.astype(np.intp))

    def decision_path(self, X: Any) -> csr_matrix:
        """A sparse matrix of shape (rows, nodes), with a 1 for each node that a row passes."""
        leaves, leaf_of_row = np.unique(self._leaves(self._table(X)), return_inverse=True)
        nodes, lengths = paths_to(self.tree_, leaves)
        layout = np.ones(len(nodes), np.intp), nodes, np.append(0, np.cumsum(lengths))
        return csr_matrix(layout, shape=(len(leaves), self.tree_.node_count))[leaf_of_row]

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which an unpruned tree on these rows shrinks, and its leaves' `impurities`."""
        grown = grow(self._examples(X, y, sample_weight), self.get_params(), self._criteria[self.criterion])
        path = pruning_path(grown.model.tree)
        return Bunch(ccp_alphas=path.alphas, impurities=path.impurities)

    def prune(self, X_val: Any, y_val: Any, sample_weight: Any = None) -> Self:
        """A new model with the smallest subtree that makes the least error on these rows."""
        model, table = self._fitted(), self._table(X_val)
        y = self._known_target(as_vector(on_host(y_val), "y", table.n_rows))
        weights = as_weights(1.0 if sample_weight is None else on_host(sample_weight), table.n_rows)
        losses, _ = losses_by_node(model.tree, self._leaves(table), y, weights, model.classes is None)
        return clone(self)._adopt(model._replace(tree=prune_by_cost(model.tree, losses)))

    def get_depth(self) -> int:
        return self._fitted().tree.max_depth

    def get_n_leaves(self) -> int:
        return self._fitted().tree.n_leaves

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the total fall in impurity."""
        model = self._fitted()
        return feature_importances(model.tree, self.n_features_in_, regression=model.classes is None)

    def fingerprint(self) -> str:
        """A hex digest of what was learned, the same on every back end, thread count and platform."""
        return self._fitted().fingerprint()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `gputree.load` opens on any machine."""
        check_parameters(self.get_params(), self._criteria)  # they may have been changed since the fit
        write_model(path, self._kind, self.get_params(), self._fitted())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, a fitted tree shows its top."""
        if not hasattr(self, "tree_"):
            return super()._repr_mimebundle_(**options)
        from gputree.explain.tree_picture import preview_svg

        svg = preview_svg(self._fitted())
        return {"text/plain": repr(self), "image/svg+xml": svg, "text/html": svg}

    def _examples(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        check_parameters(self.get_params(), self._criteria)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table, schema = learn_table(X, self.categorical_features, thread_count(self.n_jobs))
        if table.n_rows > MAX_ROWS:
            raise ValueError(f"X has {table.n_rows:,} rows, and the limit is {MAX_ROWS:,}.")
        y = as_vector(on_host(y), "y", table.n_rows)
        weights = None if sample_weight is None else as_weights(on_host(sample_weight), table.n_rows)
        return self._encode_target(Examples(table, schema, y, weights, None).without_weightless_rows())

    def _fitted(self) -> FittedModel:
        check_is_fitted(self)
        return FittedModel(self.tree_, self._schema, getattr(self, "classes_", None), self.backend_)

    def _adopt(self, model: FittedModel) -> Self:
        self.tree_, self._schema, self.backend_ = model.tree, model.schema, model.backend
        self.n_features_in_ = len(model.schema.features)
        if model.classes is not None:
            self.classes_, self.n_classes_ = model.classes, len(model.classes)
        if model.schema.names is not None:
            self.feature_names_in_ = np.array(model.schema.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _table(self, X: Any) -> Table:
        schema, refuse_unknown = self._fitted().schema, self.handle_unknown == "error"
        table, by_name = read_table(X, schema, refuse_unknown, thread_count(self.n_jobs), type(self).__name__)
        if schema.names and not by_name and not table.on_device:
            message = "X does not have valid feature names, so columns are taken in the order of training."
            warnings.warn(message, stacklevel=3)
        return table

    def _leaves(self, table: Table) -> Array:
        """On the host, wherever the table is."""
        return self._route(table, None)

    def _answer(self, table: Table, answers_at: Callable[[Array], Array]) -> Any:
        """The answer at each row's leaf, given a function from node indices to answers."""
        # The function is applied to the rows' leaves or to all nodes, whichever are fewer.
        if table.n_rows < self.tree_.node_count and not table.on_device:
            return answers_at(self._leaves(table))
        return self._route(table, answers_at(np.arange(self.tree_.node_count)))

    def _route(self, table: Table, answers: Array | None) -> Any:
        with open_backend(backend_for_prediction(self.backend, table), self.n_jobs) as backend:
            return backend.predict(self.tree_, table, answers)
