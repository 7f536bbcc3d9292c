"""The short way for one row, of a float array or as a dict, which is what a service sends.

On a Zen 5 core, an array's row takes 1.4 microseconds in place of 37 in a tree, and 3.4 in place of 24 in 100
boosted trees.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gputree.core.links import IDENTITY, winners
from gputree.core.threads import uninterrupted
from gputree.core.types import Array
from gputree.model.fitted import FittedEnsemble, FittedModel
from gputree.model.tree import heaviest_classes, routes

FLOAT_TYPES = np.dtype(np.float32), np.dtype(np.float64)


class RowAnswers(dict[str, Callable[[Array], Array] | None]):
    """A fitted model's short ways by their method's name. They are made at first use, and not pickled."""

    def __init__(self, model: FittedModel | FittedEnsemble) -> None:
        self._model, self.classes = model, model.classes
        # With names or other kinds of column, an array needs a warning or a conversion.
        is_plain = model.schema.names is None and model.schema.is_numeric
        self.shape = (1, len(model.schema.features)) if is_plain else None

    def __missing__(self, method: str) -> Callable[[Array], Array] | None:
        make: Callable[..., Any] = _of_tree if isinstance(self._model, FittedModel) else _of_ensemble
        has_none = method == "apply" or self._model.schema.has_offset  # which must be given
        return self.setdefault(method, None if has_none else make(self._model, method))


def _of_tree(model: FittedModel, method: str) -> Callable[[Array], Array]:
    with uninterrupted():
        from gputree.backends.cpu.predict.few_rows import find_leaf

    tree = model.tree
    answers = tree.value[:, 0, 0] if model.classes is None else tree.value[:, 0]
    if model.classes is not None and method == "predict":
        answers = model.classes[heaviest_classes(tree)]
    leaf_of, by_leaf = partial(find_leaf, routes(tree), tree.category_branch), answers[:, None]
    return lambda row: by_leaf[leaf_of(row)].copy()


def _of_ensemble(model: FittedEnsemble, method: str) -> Callable[[Array], Array]:
    with uninterrupted():
        from gputree.backends.cpu.predict.plans import plan_of

    classes, baseline = model.classes, model.ensemble.baseline[None]
    score = plan_of(model.ensemble).score_few
    link = IDENTITY if method == "decision_function" else model.ensemble.link

    def scores_of(row: Array) -> Array:
        score(link, row, scores := baseline.copy())
        return scores

    if outputs := model.schema.outputs:
        if method == "predict" and (answers := outputs.classes) is not None:
            return lambda row: answers[winners(link, scores_of(row))]
        return scores_of
    if classes is None or (method == "decision_function" and len(classes) == 2):
        return lambda row: scores_of(row)[:, -1]
    if method != "predict":
        return scores_of
    by_class = classes[:, None]
    return lambda row: by_class[scores_of(row).argmax()].copy()
