"""How much each feature adds to each row's prediction."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from gputree.backends.local import on_host
from gputree.backends.selection import check_shap_memory, run_shap
from gputree.backends.treeshap import values_shape
from gputree.core.docstrings import documented
from gputree.core.links import AVERAGE
from gputree.core.threads import map_on_threads, thread_count
from gputree.core.types import Array
from gputree.data.inputs import is_device_array
from gputree.data.schema import Feature, Kind
from gputree.data.statistic_columns import widened
from gputree.data.table import CHUNK_CELLS, spans
from gputree.estimators.access import table_by_schema, table_for
from gputree.estimators.base import BaseModel
from gputree.explain.conditions import decoded, spelled
from gputree.explain.describer import class_names_of, names_of
from gputree.model.additive import Additive, additive
from gputree.model.fitted import fitted


@documented
def shap_values(model: BaseModel, X: Any) -> tuple[Array, Array]:
    """How much each feature adds to each row's prediction, by exact path-dependent TreeSHAP.

    A row's values and its base value add up to its prediction or probabilities or, in boosting, to its scores
    before the offset and the link. They are NumPy arrays, with the same bits from a CPU and from a GPU.

    Returns
    -------
    values : array of shape (rows, features) or (rows, features, outputs)
        A model with several outputs has an axis for them. So has a classifier for its classes, except in
        boosting with two, where the values are the second's.
    base_values : array of shape (rows,) or (rows, outputs)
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
    values = _explained(model, parts, X, has_pairs=False)
    bases = np.tile(parts.mean_scores()[-parts.n_learned_scores :], (len(values), 1))
    return _as_predicted(parts, values), _as_predicted(parts, bases)


@documented
def shap_interaction_values(model: BaseModel, X: Any) -> Array:
    """Each row's `shap_values`, divided among the pairs of features.

    A row's matrix is symmetric, and its lines add up to the SHAP values. What two features do only together
    stands half at `[i, j]` and half at `[j, i]`, and the diagonal has what is left of each feature's value.
    A result that cannot fit in memory raises `MemoryError` before any work.

    Returns
    -------
    array of shape (rows, features, features) or (rows, features, features, outputs)
        It has a last axis of classes or outputs where `shap_values` has one.

    Examples
    --------
    >>> import gputree
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> both = gputree.DecisionTreeRegressor().fit(X, [0, 0, 0, 8])
    >>> gputree.shap_interaction_values(both, X)[3].round(9).tolist()
    [[2.0, 1.0], [1.0, 2.0]]
    """
    parts = additive(model)
    values = _explained(model, parts, X, has_pairs=True)
    diagonal = np.arange(values.shape[1])

    def leave_the_rest(span: slice) -> None:
        whole = values[span, diagonal, diagonal]
        values[span, diagonal, diagonal] = 0.0
        values[span, diagonal, diagonal] = whole - values[span].sum(axis=1)

    chunks = spans(len(values), CHUNK_CELLS // values[0].size + 1)
    map_on_threads(leave_the_rest, chunks, thread_count(model.n_jobs))
    return _as_predicted(parts, values)


def _explained(model: BaseModel, parts: Additive, X: Any, *, has_pairs: bool) -> Array:
    table = table_for(model, X if is_device_array(X) and parts.schema.is_numeric else on_host(X))
    check_shap_memory(values_shape(parts, table.n_rows, has_pairs))
    return run_shap(model.backend, widened(table, parts.schema), parts, has_pairs, model.n_jobs)


def _as_predicted(parts: Additive, array: Array) -> Array:
    """A lone score has no axis. Probabilities always have one."""
    are_probabilities = parts.link == AVERAGE and parts.model.classes is not None
    return array if are_probabilities or parts.n_learned_scores > 1 or parts.schema.outputs else array[..., 0]


@documented
def shap_explanation(
    model: BaseModel, X: Any, *, feature_names: Sequence[str] | None = None, class_names: Any = None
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
    table = table_by_schema(model, X, replace(learned.schema, features=features))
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
    if values.ndim == 3 and learned.classes is not None:
        explanation.output_names = class_names_of(learned.classes, class_names)
    elif learned.schema.outputs:
        explanation.output_names = list(learned.schema.outputs.names)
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
