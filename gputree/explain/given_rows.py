"""Rows with known targets, on which a report scores a model."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gputree.backends.local import on_host
from gputree.backends.protocol import Predictor
from gputree.backends.selection import run_prediction
from gputree.core.types import Array
from gputree.data.labels import as_vector
from gputree.data.outcomes import HostOutcomes
from gputree.data.outputs import Outputs
from gputree.data.statistic_columns import widened_cells
from gputree.data.table import Table, spans
from gputree.estimators.access import table_for
from gputree.estimators.base import BaseModel
from gputree.estimators.joint import joint_outcomes
from gputree.estimators.scans import rows_to_score
from gputree.explain.scores import scores_of
from gputree.files.parts import Scan
from gputree.model.fitted import fitted
from gputree.model.tree import Tree, sums_from_leaves

# So many are read at a time, and sent down all the trees.
CHUNK_CELLS = 1 << 23

_warn = partial(warnings.warn, stacklevel=4)


class GivenRows(NamedTuple):
    table: Table
    y: Array  # values, maybe of each output, or indices of classes: those that the model lacks come last
    predicted: Array  # values or probabilities
    scores: dict[str, Any]
    has_offset: bool
    joint: HostOutcomes | None = None  # for a ranker or a survival model
    outputs: Outputs | None = None
    weight: str | None = None  # the scan's column that weighs the scores

    def sums_by_node(
        self, model: BaseModel, trees: Sequence[Tree], n_classes: int, members: Sequence[int] = ()
    ) -> list[Array]:
        """For each tree and node: the rows of each class and of any other, or the rows and their sum.

        With several outputs, the trees' numbers among the `members` tell whose targets are summed.
        """
        sums = [np.zeros((tree.node_count, n_classes + 1 if n_classes else 2)) for tree in trees]

        def add(targets: Array, backend: Predictor, chunk: Table) -> None:
            for place, (tree, own) in enumerate(zip(trees, sums, strict=True)):
                y = targets[:, members[place] % targets.shape[1]] if self.outputs else targets
                leaves = backend.predict(tree, chunk, None)
                if n_classes:
                    own += sums_from_leaves(tree, leaves, None, np.minimum(y, n_classes), n_classes + 1)
                else:
                    own += np.hstack([sums_from_leaves(tree, leaves, amounts) for amounts in (None, y)])

        schema = fitted(model).schema
        for span in spans(len(self.y), max(CHUNK_CELLS // schema.n_columns, 1)):
            cells = widened_cells(self.table.read(span), schema)
            chunk = Table(cells, len(cells), schema.n_columns, cells.dtype)
            run_prediction(model.backend, chunk, len(trees), model.n_jobs, partial(add, self.y[span]))
        return sums


def read_given_rows(model: BaseModel, X: Any, y: Any, offset: Any, groups: Any = None) -> GivenRows:
    if getattr(fitted(model), "step", None):
        raise ValueError(
            "One step of a booster has no score. Pass the whole model, and the step's number as tree=."
        )
    if offset is not None and not hasattr(model, "staged_predict"):
        raise ValueError("Only boosting takes an offset.")
    if X is None:
        raise ValueError("The report needs both X and y to score the model, or a scan with a target.")
    rows, y, weights, offset, groups = rows_to_score(model, X, y, None, offset, groups)
    table = table_for(model, on_host(rows))
    predict = model.predict_proba if hasattr(model, "classes_") else model.predict
    predicted = predict(table) if offset is None else predict(table, offset=on_host(offset))
    y, groups = on_host(y), on_host(groups)
    joint = joint_outcomes(model, y, None, groups, table.n_rows)
    y = y if joint or fitted(model).schema.outputs else as_vector(y, "y", table.n_rows)
    y, scores = scores_of(model, y, predicted, weights, offset, _warn, groups)
    weight = X.roles.weight if isinstance(X, Scan) and weights is not None else None
    return GivenRows(
        table, y, predicted, scores, offset is not None, joint, fitted(model).schema.outputs, weight
    )
