"""A numeric tree or forest as scikit-learn's own estimator."""

from typing import Any

import numpy as np
import sklearn.ensemble
import sklearn.tree
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as SklearnTree

from gputree.core.docstrings import documented
from gputree.core.links import AVERAGE
from gputree.data.names import listing
from gputree.data.schema import Kind
from gputree.estimators.access import own_parameters
from gputree.estimators.base import BaseModel
from gputree.export.deployed import SKLEARN_RELEASE
from gputree.model.additive import Additive, additive
from gputree.model.fitted import FittedModel
from gputree.model.tree import NO_CHILD, Tree

# From here on, float32 has no room for a threshold between two whole numbers.
FIRST_COARSE_FLOAT32 = 2.0**23
# Not copied: their meanings differ, or they would only matter to another fit.
OWN_PARAMETERS = ("categorical_features", "monotonic_cst", "n_jobs", "verbose", "criterion", "oob_score")
CRITERIA = {"entropy": "entropy", "log_loss": "log_loss", "gain_ratio": "entropy"}


@documented
def to_sklearn(model: BaseModel) -> Any:
    """A tree or a forest as scikit-learn's estimator of the same name.

    For float32 input it reaches the same leaves. scikit-learn rounds any other input to float32, and a model
    whose splits need more than that is refused.

    Parameters
    ----------
    model : estimator
        A fitted tree or forest on numbers and booleans.

    Returns
    -------
    estimator
        A fitted model that needs no gputree.

    Examples
    --------
    >>> import gputree
    >>> model = gputree.DecisionTreeRegressor().fit([[1], [2]], [10, 20])
    >>> gputree.to_sklearn(model).predict([[2]]).tolist()
    [20.0]
    """
    parts = additive(model)
    schema, is_tree = parts.schema, isinstance(parts.model, FittedModel)
    if parts.link != AVERAGE:
        raise ValueError(
            "to_sklearn takes trees and forests. Export boosting with export_onnx or export_sql."
        )
    if not schema.is_numeric:
        named = zip(schema.display_names, schema.features, strict=True)
        others = [name for name, feature in named if feature.kind not in (Kind.NUMBER, Kind.BOOLEAN)]
        raise ValueError(
            f"scikit-learn's trees take only numbers, unlike {listing(others)}. Use export_onnx."
        )
    if is_tree:
        return _tree_estimator(
            model, getattr(sklearn.tree, type(model).__name__), parts, next(parts.trees())[0]
        )
    forest = _estimator(model, getattr(sklearn.ensemble, type(model).__name__), parts)
    forest.estimator_ = forest.estimator
    forest.estimators_ = [
        _tree_estimator(model, type(forest.estimator), parts, tree) for tree, _ in parts.trees()
    ]
    for member in forest.estimators_:
        # As in scikit-learn's own forests, members see arrays and numbered classes.
        vars(member).pop("feature_names_in_", None)
        if parts.model.classes is not None:
            member.classes_ = np.arange(len(parts.model.classes), dtype=np.float64)
    return forest


def _estimator(model: BaseModel, kind: Any, parts: Additive) -> Any:
    estimator, given = kind(), own_parameters(model)
    shared = {
        name: given[name] for name in estimator.get_params() if name in given and name not in OWN_PARAMETERS
    }
    if given["criterion"] in CRITERIA:
        shared["criterion"] = CRITERIA[given["criterion"]]
    estimator.set_params(**shared)
    estimator.n_features_in_, estimator.n_outputs_ = len(parts.schema.features), 1
    if SKLEARN_RELEASE >= (1, 10):
        estimator.is_categorical_ = None
    if parts.schema.names:
        estimator.feature_names_in_ = np.array(parts.schema.names, object)
    if parts.model.classes is not None:
        estimator.classes_, estimator.n_classes_ = parts.model.classes.copy(), len(parts.model.classes)
    return estimator


def _tree_estimator(model: BaseModel, kind: Any, parts: Additive, tree: Tree) -> Any:
    _check_precision(tree, parts.schema.display_names)
    nodes = np.zeros(tree.node_count, NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = tree.children_left, tree.children_right
    for name in ("feature", "threshold", "impurity", "n_node_samples", "weighted_n_node_samples"):
        nodes[name] = getattr(tree, name)
    nodes["missing_go_to_left"] = (tree.missing_child == tree.children_left) & (
        tree.children_left != NO_CHILD
    )
    estimator = _estimator(model, kind, parts)
    shape = [estimator.n_features_in_, np.array([tree.value.shape[2]], np.intp), 1]
    if SKLEARN_RELEASE >= (1, 10):
        shape.append(np.full(estimator.n_features_in_, -1, np.intp))  # no feature has categories
    estimator.tree_ = SklearnTree(*shape)
    state = {
        "max_depth": tree.max_depth,
        "node_count": tree.node_count,
        "nodes": nodes,
        "values": tree.value.copy(),
    }
    estimator.tree_.__setstate__(state)
    return estimator


def _check_precision(tree: Tree, names: list[str]) -> None:
    """A threshold's last digit tells how fine a difference it was made for."""
    splits = np.flatnonzero((tree.children_left != NO_CHILD) & np.isfinite(tree.threshold))
    feature, threshold = tree.feature[splits], tree.threshold[splits]
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = threshold.astype(np.float32)
        step = 10.0 ** np.ceil(np.log10(np.spacing(np.abs(narrow)).astype(np.float64)))
        lost = np.isinf(narrow) | ((np.abs(threshold) >= FIRST_COARSE_FLOAT32) & (threshold % step != 0))
    order = np.lexsort((threshold, feature))
    merged = (
        (np.diff(feature[order]) == 0)
        & (narrow[order][1:] == narrow[order][:-1])
        & (np.diff(threshold[order]) > 0)
    )
    lost[order[1:][merged]] = True
    if lost.any():
        raise ValueError(
            f"scikit-learn rounds to float32, which cannot hold the split of {names[feature[lost][0]]!r} at "
            f"{threshold[lost][0]}. Use export_onnx, or round or shift that column and train again."
        )
