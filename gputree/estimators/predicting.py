"""What every method of prediction does with a single row, and with a Dask collection."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any

import numpy as np

from gputree.backends.local import on_host
from gputree.data.inputs import is_dask_collection, pick_columns
from gputree.data.statistic_columns import widened_cells
from gputree.data.table import Table
from gputree.estimators.base import BaseModel
from gputree.estimators.one_row import FLOAT_TYPES


def predicting(method: Callable[..., Any]) -> Callable[..., Any]:
    """One plain row takes the short way. A Dask collection gives a Dask array with a chunk per partition."""
    name = method.__name__

    @wraps(method)
    def answer(model: BaseModel, X: Any, *more: Any, **named: Any) -> Any:
        if more or named:
            return method(model, X, *more, **named)
        short, classes = model.__dict__.get("_row_answers"), model.__dict__.get("classes_")
        # Users sometimes rename the classes after the fit.
        if (
            short is not None
            and (short.classes is classes or short.classes is None)
            and model.backend != "numpy"
        ):
            if type(X) is np.ndarray:
                if X.shape == short.shape and X.dtype in FLOAT_TYPES and (answer_of := short[name]):
                    return answer_of(X)
            elif type(X) is dict and (answer_of := short[name]):
                return answer_of(widened_cells(model._table(X).source, model._schema))
        return _lazy_answers(model, method, X) if is_dask_collection(X) else method(model, X)

    return answer


def _lazy_answers(model: BaseModel, method: Callable[[Any, Any], Any], X: Any) -> Any:
    import dask
    import dask.array

    from gputree.backends.cluster.partitions import row_blocks, stand_in

    # One row of missing values shows the answers' type and shape.
    n_features = len(model._fitted().schema.features)
    no_answers = method(model, Table(np.full((1, n_features), np.nan), 1, n_features, np.dtype(float)))[:0]
    if hasattr(X, "columns") and (names := model._fitted().schema.keys):
        pick_columns(stand_in(X), names, range(n_features))  # raises if one is absent
    # A copy, since the model may be fitted again before the answers are computed.
    blocks, shared = row_blocks(X), dask.delayed(copy(model), traverse=False)
    lengths = [np.nan] * len(blocks) if hasattr(X, "columns") else X.chunks[0]
    chunks = [
        dask.array.from_delayed(
            dask.delayed(_answers)(shared, method.__name__, block, no_answers),
            (length, *no_answers.shape[1:]),
            meta=no_answers,
        )
        for block, length in zip(blocks, lengths, strict=True)
    ]
    return dask.array.concatenate(chunks)


def _answers(model: BaseModel, method: str, block: Any, no_answers: Any) -> Any:
    return on_host(getattr(model, method)(block)) if len(block) else no_answers
