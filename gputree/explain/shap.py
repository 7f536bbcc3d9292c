"""How much each feature adds to each row's prediction."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from gputree.backends.local import on_host
from gputree.backends.selection import run_shap
from gputree.core.docstrings import documented
from gputree.core.links import SOFTMAX
from gputree.core.types import Array
from gputree.data.inputs import is_device_array
from gputree.data.schema import Feature, Kind
from gputree.data.statistic_columns import widened
from gputree.explain.conditions import decoded, spelled
from gputree.explain.describer import class_names_of, names_of
from gputree.model.additive import additive
from gputree.model.fitted import fitted


@documented
def shap_values(model: Any, X: Any) -> tuple[Array, Array]:
    """How much each feature adds to each row's prediction, by exact path-dependent TreeSHAP.

    A row's values and its base value add up to its prediction or probabilities or, in boosting, to its scores
    before the offset and the link. They are NumPy arrays, with the same bits from a CPU and from a GPU.

    Returns
    -------
    values : array of shape (rows, features) or (rows, features, classes)
        Classifiers have the axis of classes, except for boosting with two, whose values are the second's.
    base_values : array of shape (rows,) or (rows, classes)
        What the model gives without knowing any feature. Without weights or drawn rows, it is the mean of
        that sum over the training rows.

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
    parts = additive(model)
    table = model._table(X if is_device_array(X) and parts.schema.is_numeric else on_host(X))
    values = run_shap(model.backend, widened(table, parts.schema), parts, model.n_jobs)
    base = parts.mean_scores()
    bases = np.tile(base, (table.n_rows, 1))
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
    table = model._read(X, replace(learned.schema, features=features), False, "X", warns=False)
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
