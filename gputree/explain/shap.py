"""How much each feature adds to each row's prediction."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from gputree.backends.cpu.shap import ShapTree, add_shap_values
from gputree.backends.local import on_host
from gputree.core.docstrings import documented
from gputree.core.links import AVERAGE, SOFTMAX
from gputree.core.threads import map_on_threads, thread_count
from gputree.core.types import Array
from gputree.data.schema import Feature, Kind
from gputree.data.table import spans
from gputree.explain.conditions import decoded, spelled
from gputree.explain.describer import class_names_of, names_of
from gputree.model.additive import additive
from gputree.model.fitted import fitted
from gputree.model.tree import NO_CHILD

# Rows times nodes in a task: enough to pay for a thread, and no more than Ctrl-C may wait for.
MIN_TASK_NODES, MAX_TASK_NODES = 20_000, 2_000_000


@documented
def shap_values(model: Any, X: Any) -> tuple[Array, Array]:
    """How much each feature adds to each row's prediction, by exact path-dependent TreeSHAP.

    A row's values and its base value add up to its prediction or probabilities or, in boosting, to its scores
    before the link.

    Returns
    -------
    values : array of shape (rows, features) or (rows, features, classes)
        Classifiers have the axis of classes, except for boosting with two, whose values are the second's.
    base_values : array of shape (rows,) or (rows, classes)
        What the model gives without knowing any feature.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> values, base_values = gputree.shap_values(model, X)
    >>> values[0, :, 0].tolist(), base_values[0].tolist()
    ([0.5, 0.0], [0.5, 0.5])
    """
    parts, n_threads = additive(model), thread_count(model.n_jobs)
    table = model._table(on_host(X))
    cells = np.array(table.read(slice(None)), np.float64, order="C")
    values, base = np.zeros((*cells.shape, len(parts.baseline))), parts.baseline.copy()
    share = 1 / parts.n_trees if parts.link == AVERAGE else 1.0
    for tree, column in parts.trees():
        leaves, weight = tree.children_left == NO_CHILD, tree.weighted_n_node_samples
        prepared = ShapTree.of(tree)._replace(value=tree.value * share)
        base[column : column + tree.value.shape[2]] += weight[leaves] / weight[0] @ prepared.value[leaves, 0]
        fewest, most = MIN_TASK_NODES // tree.node_count, MAX_TASK_NODES // tree.node_count
        task_rows = max(min(max(-(-len(cells) // n_threads), fewest), most), 1)
        tasks = [(prepared, cells[span], column, values[span]) for span in spans(len(cells), task_rows)]
        map_on_threads(lambda task: add_shap_values(*task), tasks, n_threads)
    bases = np.tile(base, (len(cells), 1))
    if parts.model.classes is None or (parts.link == SOFTMAX and len(base) == 2):
        return values[..., -1], bases[..., -1]
    return values, bases


@documented
def shap_explanation(
    model: Any, X: Any, *, feature_names: Sequence[str] | None = None, class_names: Any = None
) -> Any:
    """`shap_values` with names and data, ready for the plots of the package `shap`, which it needs.

    Returns
    -------
    shap.Explanation
        If it has an axis of classes, plot one of them, as in `explanation[:, :, 1]`.

    Examples
    --------
    >>> import gputree
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [22, 25, 47, 61], "town": ["Ulm", "Bonn", "Ulm", "Bonn"]})
    >>> y = ["left", "left", "stayed", "stayed"]
    >>> model = gputree.DecisionTreeClassifier().fit(X, y)
    >>> import shap
    >>> explanation = gputree.shap_explanation(model, X)
    >>> explanation.shape
    (4, 2, 2)
    >>> ax = shap.plots.waterfall(explanation[0, :, 1], show=False)
    """
    if find_spec("shap") is None:
        raise ImportError("shap_explanation needs the package shap. gputree.shap_values works without it.")
    from shap import Explanation

    learned, X = fitted(model), on_host(X)
    values, base_values = shap_values(model, X)
    # With a bin for each level, a cell tells its level.
    features = [
        own if own.levels is None else replace(own, bins=np.arange(len(own.levels)))
        for own in learned.schema.features
    ]
    table = model._read(X, replace(learned.schema, features=features), False, "X")
    cells = np.array(table.read(slice(None)), np.float64)
    explanation = Explanation(
        values,
        base_values,
        data=cells,
        display_data=None
        if learned.schema.is_numeric
        else np.column_stack(list(map(_in_words, cells.T, features))),
        feature_names=names_of(learned.schema, feature_names),
    )
    if values.ndim == 3:
        explanation.output_names = class_names_of(learned.classes, class_names)
    return explanation


def _in_words(cells: Array, feature: Feature) -> Array:
    if feature.kind in (Kind.NUMBER, Kind.BOOLEAN):
        return cells.astype(object)
    distinct, index = np.unique(cells, return_inverse=True)
    present = distinct[~np.isnan(distinct)]
    if feature.levels is not None:
        words = [*map(str, feature.levels[present.astype(int)]), "missing or unseen"]
    else:
        words = [
            *(str(spelled(decoded(own, feature.kind), feature.kind)) for own in present.tolist()),
            "missing",
        ]
    return np.array(words, object)[index]
