"""What forests and boosting share: prediction, importances and their trees."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputree.backends.protocol import Backend, Query
from gputree.backends.selection import run_prediction
from gputree.core.links import AVERAGE
from gputree.core.types import Array
from gputree.data.table import Table
from gputree.estimators.base import BaseModel
from gputree.estimators.predicting import predicting
from gputree.estimators.tasks import Classifier, Regressor
from gputree.estimators.tree import BaseDecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gputree.model.ensemble import trees_per_round
from gputree.model.fitted import FittedEnsemble
from gputree.model.importances import ensemble_importances


class Members(Sequence[Any]):
    """An ensemble's trees, indexed like an array. Each is unpacked when it is asked for."""

    def __init__(self, indices: Array, unpack: Callable[[int], BaseDecisionTree]) -> None:
        self._indices, self._unpack, self.shape = indices, unpack, indices.shape

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, key: Any) -> Any:
        chosen = self._indices[key]
        return Members(chosen, self._unpack) if chosen.ndim else self._unpack(int(chosen))

    def _fitted(self) -> NoReturn:
        raise TypeError("Expected a gputree model. Index it down to one tree, as in estimators_[0, 0].")

    def __repr__(self) -> str:
        return f"<{' x '.join(map(str, self.shape))} trees>"


class BaseEnsemble(BaseModel):
    @property
    def estimators_(self) -> Members:
        """The trees: one after another in a forest, and by round and class in boosting."""
        model = self._fitted()
        indices: Array = np.arange(len(model.ensemble))
        if model.ensemble.link != AVERAGE:
            indices = indices.reshape(-1, trees_per_round(len(model.ensemble.baseline)))
        return Members(indices, partial(_member, model, self.get_params()))

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the total fall in impurity or, in boosting, in the loss."""
        return ensemble_importances(self._fitted())

    @predicting
    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree, with the shape (rows, *estimators_.shape)."""
        ensemble, table = self._fitted().ensemble, self._table(X)

        def find_leaves(backend: Backend, own: Table) -> list[Array]:
            return [backend.predict(ensemble.tree(index), own, None) for index in range(len(ensemble))]

        leaves = run_prediction(self.backend, table, 1, self.n_jobs, find_leaves)
        return np.column_stack(leaves).astype(np.intp).reshape(table.n_rows, *self.estimators_.shape)

    def _fitted(self) -> FittedEnsemble:
        check_is_fitted(self)
        return self._model._replace(classes=getattr(self, "classes_", None))

    def _adopt(self, model: FittedEnsemble) -> Self:
        self._model = model
        return super()._adopt(model)

    def _values(self, table: Table) -> Array:
        return self._ask(table, to_host=True)

    def _ask(self, X: Any, link: int | None = None, answers: bool = False, to_host: bool = False) -> Any:
        """With `answers`, each row's likeliest class."""
        table, ensemble = self._table(X), self._model.ensemble
        link = ensemble.link if link is None else link
        query = Query(link, self.classes_ if answers else None, None, to_host)

        def predict(backend: Backend, own: Table) -> Any:
            return backend.predict_ensemble(ensemble, own, query)

        return run_prediction(self.backend, table, len(ensemble), self.n_jobs, predict)


class EnsembleClassifier(Classifier, BaseEnsemble):
    @predicting
    def predict(self, X: Any) -> Any:
        """Each row's likeliest class; of equal ones, the first in `classes_`."""
        return self._ask(X, answers=True)

    @predicting
    def predict_proba(self, X: Any) -> Any:
        """Each row's class probabilities, in the order of `classes_`."""
        return self._ask(X)


class EnsembleRegressor(Regressor, BaseEnsemble):
    @predicting
    def predict(self, X: Any) -> Any:
        """Each row's expected target."""
        return self._ask(X)[:, 0]


def _member(model: FittedEnsemble, parameters: dict[str, Any], index: int) -> BaseDecisionTree:
    member = model.member(index)
    tree = DecisionTreeRegressor() if member.classes is None else DecisionTreeClassifier()
    shared = {name: parameters[name] for name in tree.get_params() if name in parameters}
    if shared.get("class_weight") == "balanced_subsample":
        shared["class_weight"] = "balanced"
    return tree.set_params(**shared)._adopt(member)
