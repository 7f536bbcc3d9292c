"""The two single-tree estimators."""

from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from gputree.backends.local import in_one_order, on_host
from gputree.backends.selection import run_prediction
from gputree.backends.sparse_features import on_used_features
from gputree.core.docstrings import documented
from gputree.core.types import Array
from gputree.data.labels import as_vector, as_weights
from gputree.data.statistic_columns import widened
from gputree.data.table import Table
from gputree.estimators.base import BaseModel, with_parameters
from gputree.estimators.foreign_names import naming_ours
from gputree.estimators.parameters import FOR_CLASSES, FOR_REGRESSION
from gputree.estimators.predicting import predicting
from gputree.estimators.pruned import grow_and_prune, loss_of, warn_of_a_lone_leaf
from gputree.estimators.tasks import Classifier, Regressor
from gputree.estimators.training import grow
from gputree.growth.cost_complexity import pruning_path
from gputree.growth.pruning import losses_by_node, splits_worth_their_cost
from gputree.model.fitted import FittedModel
from gputree.model.importances import feature_importances
from gputree.model.shown import shown_tree, stored_tree
from gputree.model.tree import Tree, heaviest_classes, paths_to


def path_matrix(tree: Tree, reached: Array) -> csr_matrix:
    """(rows, nodes), given each row's leaf."""
    leaves, leaf_of_row = np.unique(reached, return_inverse=True)
    nodes, lengths = paths_to(tree, leaves)
    layout = np.ones(len(nodes), np.intp), nodes, np.append(0, np.cumsum(lengths))
    return csr_matrix(layout, shape=(len(leaves), tree.node_count))[leaf_of_row]


@with_parameters
class TreeLimits(BaseModel[FittedModel]):
    """The parameters that trees and forests share.

    Parameters
    ----------
    max_depth : int or None
        The most splits between the root and a leaf. None sets no limit.
    min_samples_split : int or float
        The fewest rows, or the least share of all rows, that a node needs to be split.
    min_samples_leaf : int or float
        The fewest rows, or the least share of all rows, in a leaf.
    min_weight_fraction_leaf : float
        The least share of the total weight in a leaf.
    max_features : int, float, "sqrt", "log2" or None
        How many features each node tries, drawn among those that vary in it: a number, a share, a function of
        their number, or all.
    max_leaf_nodes : int or None
        The most leaves of a tree. The best splits are made first.
    min_impurity_decrease : float
        What a split must lower the impurity by, weighted by its node's share of the rows.
    ccp_alpha : float
        Prunes the splits that lower the total impurity by at most this much for each leaf that they add.
    """

    criterion: str = "squared_error"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0


@with_parameters
class BaseDecisionTree(TreeLimits):
    """What the two single trees share.

    Parameters
    ----------
    multiway : bool
        Gives each category a branch of its own, in place of two subsets.
    pruning : None, "cv", "best", "significance" or "pessimistic"
        Cuts the grown tree back: by cross-validation, to its best subtree of at most `max_leaf_nodes` leaves,
        by a test of each split, or, for classes, by C4.5's bound on the errors. Without it or a limit, a tree
        grows until it fits the noise.
    pruning_loss : "error", "log_loss" or "brier"
        What "cv", "best" and `prune` minimise. "error" counts wrong classes, or is the squared error. The
        other two are for classes, and also keep splits that only tell a higher risk from a lower.
    significance_level : float
        The level of the tests under `pruning="significance"`.
    confidence : float
        The confidence factor under `pruning="pessimistic"`. A lower one prunes more.

    Attributes
    ----------
    tree_ : Tree
        Read-only arrays by node, as in scikit-learn: `children_left`, `children_right`, `feature`,
        `threshold`, `value`, `impurity`, `n_node_samples` and `weighted_n_node_samples`, and also
        `missing_child`.
    """

    multiway: bool = False
    pruning: str | None = None
    pruning_loss: str = "error"
    significance_level: float = 0.05
    confidence: float = 0.25

    @naming_ours
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the tree, prune it if the parameters say so, and return the estimator."""
        # Attributes are set last, so that a fit that fails leaves the previous model whole.
        return self._adopt(self._learn(X, y, sample_weight, grow_and_prune))

    @predicting
    def apply(self, X: Any) -> Any:
        """The index in `tree_` of the leaf that each row reaches."""
        return self._answer(X, np.arange(self._tree.node_count))

    def decision_path(self, X: Any) -> csr_matrix:
        """A sparse matrix of shape (rows, nodes), with a 1 for each node that a row passes."""
        return path_matrix(self._tree, self._leaves(self._table(X)))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which an unpruned tree on these rows shrinks, and its leaves' `impurities`."""
        grown = self._learn(X, y, sample_weight, grow)
        path = pruning_path(grown.model.tree)
        return Bunch(ccp_alphas=path.alphas, impurities=path.impurities)

    def prune(self, X_val: Any, y_val: Any, sample_weight: Any = None) -> Self:
        """A new model with the smallest subtree that has the least `pruning_loss` on these rows."""
        X_val, y_val, sample_weight = in_one_order(X_val, y_val, sample_weight)
        model, table = self._fitted(), self._table(X_val, "X_val")
        y = self._known_target(as_vector(on_host(y_val), "y_val", table.n_rows), model.classes, "y_val")
        weights = as_weights(1.0 if sample_weight is None else on_host(sample_weight), table.n_rows)
        self._check_parameters()
        loss = loss_of(self._parameters(), model.classes)
        losses, _ = losses_by_node(model.tree, self._leaves(table), y, weights, loss)
        pruned = model.with_splits(splits_worth_their_cost(model.tree, losses))
        if loss == "error":
            warn_of_a_lone_leaf(model.tree, pruned.tree, "pruning_loss='log_loss'")
        return clone(self)._adopt(pruned)

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return self._fitted().tree.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return self._fitted().tree.n_leaves

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the total fall in impurity."""
        model = self._fitted()
        return feature_importances(self.tree_, self.n_features_in_, regression=model.classes is None)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, a fitted tree shows its top."""
        if not hasattr(self, "tree_"):
            return super()._repr_mimebundle_(**options)
        from gputree.explain.tree_picture import preview_svg

        svg = preview_svg(self._fitted())
        return {"text/plain": repr(self), "image/svg+xml": svg, "text/html": svg}

    @property
    def _tree(self) -> Tree:
        """`tree_` as back ends take it, or scikit-learn's error for a model that is not fitted."""
        return stored_tree(self.__dict__.get("tree_") or self._fitted().tree)

    def _fitted(self) -> FittedModel:
        if "_model" not in self.__dict__:  # the check takes longer than a row's prediction
            check_is_fitted(self)
        return self._model._replace(tree=stored_tree(self.tree_), classes=getattr(self, "classes_", None))

    def _adopt(self, model: FittedModel) -> Self:
        self._model = model = self._discreet(model, may_go_on=False)
        self.tree_ = shown_tree(model.tree, model.schema)
        return super()._adopt(model)

    def _values(self, table: Table) -> Array:
        return self.tree_.value[self._leaves(table), 0]

    def _leaves(self, table: Table) -> Array:
        """On the host, wherever the table is."""
        return self._route(table, None)

    def _answer(self, X: Any, answers: Array, indices: Array | None = None) -> Any:
        """`answers[leaf]` for each row or, with an index for each node, `answers[indices[leaf]]`."""
        table = self._table(X)
        if indices is None:
            return self._route(table, answers)
        # The indices are looked up for the rows' leaves or for all nodes, whichever are fewer.
        if table.n_rows < len(indices) and not table.on_device:
            return answers[indices[self._leaves(table)]]
        return self._route(table, answers[indices])

    def _route(self, table: Table, answers: Array | None) -> Any:
        tree, table = on_used_features(self._tree, widened(table, self._schema))
        return run_prediction(
            self.backend, table, 1, self.n_jobs, lambda backend, own: backend.predict(tree, own, answers)
        )


@documented
@with_parameters
class DecisionTreeClassifier(Classifier, BaseDecisionTree):
    """A classification tree on numbers, categories and dates, with missing values.

    For a tree that people will read, prune it or limit its depth. `export_rules`, `plot_tree` and
    `export_html` explain it, and `export_sql` and `export_onnx` deploy it.

    Examples
    --------
    >>> import pandas as pd
    >>> from gputree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [25, 31, 47, None], "plan": ["free", "paid", "free", "paid"]})
    >>> model = DecisionTreeClassifier(max_depth=3).fit(X, ["left", "stayed", "left", "stayed"])
    >>> model.predict({"age": 30, "plan": "paid"}).tolist()
    ['stayed']
    """

    _kind, _allowed = "tree_classifier", FOR_CLASSES

    criterion: str = "gini"
    pruning_loss: str = "log_loss"
    class_weight: dict[Any, float] | str | None = None

    @predicting
    def predict(self, X: Any) -> Any:
        """The heaviest class of each row's leaf; of equal ones, the first in `classes_`."""
        heaviest = heaviest_classes(self._tree)
        return self._answer(X, self.classes_, heaviest)

    @predicting
    def predict_proba(self, X: Any) -> Any:
        """The class shares of each row's leaf, in the order of `classes_`."""
        return self._answer(X, self._tree.value[:, 0])


@documented
@with_parameters
class DecisionTreeRegressor(Regressor, BaseDecisionTree):
    """A regression tree on numbers, categories and dates, with missing values.

    A leaf predicts the weighted mean of its training rows.

    Examples
    --------
    >>> from gputree import DecisionTreeRegressor
    >>> model = DecisionTreeRegressor(max_depth=1).fit([[1], [2], [8], [9]], [10, 12, 30, 34])
    >>> model.predict([[0], [7]]).tolist()
    [11.0, 32.0]
    """

    _kind, _allowed = "tree_regressor", FOR_REGRESSION

    @predicting
    def predict(self, X: Any) -> Any:
        """The weighted mean target of each row's leaf."""
        return self._answer(X, self._tree.value[:, 0, 0])
