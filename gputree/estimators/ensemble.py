"""What forests and boosting share: prediction, importances and their trees."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputree.backends.local import on_host
from gputree.backends.protocol import Predictor, Query
from gputree.backends.selection import run_prediction
from gputree.backends.sparse_features import on_used_features
from gputree.core.links import AVERAGE
from gputree.core.records import FALLING, RISING
from gputree.core.types import Array
from gputree.data.names import listing
from gputree.data.statistic_columns import widened
from gputree.data.table import Table
from gputree.estimators.base import BaseModel, with_parameters
from gputree.estimators.constraints import feature_roles, interaction_groups
from gputree.estimators.parameters import AUTO
from gputree.estimators.predicting import predicting
from gputree.estimators.tree import BaseDecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gputree.model.ensemble import Ensemble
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


@with_parameters
class BaseEnsemble(BaseModel[FittedEnsemble]):
    """The parameters and attributes of every ensemble.

    Parameters
    ----------
    warm_start : bool
        Makes `fit` keep the fitted model's trees and add more, up to `n_estimators` in all.

    Attributes
    ----------
    estimators_ : sequence of trees
        Indexed like an array: `[i]` in a forest, and `[round, class]` in boosting.
    """

    n_estimators: Any = 100
    warm_start: bool = False

    @property
    def estimators_(self) -> Members:
        """The trees: one after another in a forest, and by round and class in boosting."""
        model = self._fitted()
        indices: Array = np.arange(model.ensemble.n_members)
        if model.ensemble.link != AVERAGE:
            indices = indices.reshape(-1, model.ensemble.n_scores)
        return Members(indices, partial(_member, model, self._parameters()))

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the total fall in impurity or, in boosting, in the loss."""
        return ensemble_importances(self._fitted())

    @predicting
    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree, with the shape (rows, *estimators_.shape)."""
        ensemble, table = on_used_features(self._fitted().ensemble, widened(self._table(X), self._schema))
        leaves = run_prediction(
            self.backend, table, len(ensemble), self.n_jobs, lambda backend, own: backend.apply(ensemble, own)
        )
        by_member = leaves.astype(np.intp).repeat(ensemble.members_per_tree, axis=1)
        return by_member.reshape(table.n_rows, *self.estimators_.shape)

    def _fitted(self) -> FittedEnsemble:
        if "_model" not in self.__dict__:  # the check takes longer than a row's prediction
            check_is_fitted(self)
        if self._model.schema.outputs:
            return self._model
        return self._model._replace(classes=getattr(self, "classes_", None))

    def _adopt(self, model: FittedEnsemble) -> Self:
        self._model = model = self._discreet(model, may_go_on=self.warm_start)
        self._constraints = deepcopy((self.monotonic_cst, getattr(self, "interaction_cst", None)))
        return super()._adopt(model)

    def _values(self, table: Table) -> Array:
        return self._predict(self._model.ensemble, table, Query(self._model.ensemble.link, to_host=True))

    def _continued(self) -> FittedEnsemble | None:
        return self._fitted() if self.warm_start and hasattr(self, "_model") else None

    def _check_warm_start(self, classes: Array | None) -> None:
        if self._continued() is None:
            return
        if classes is not None and classes.tolist() != self.classes_.tolist():
            raise ValueError(
                f"warm_start=True needs the model's classes, {listing(self.classes_.tolist())}, "
                f"but y has {listing(classes.tolist())}."
            )
        if name := self._added_constraint(0 if classes is None else len(classes)):
            raise ValueError(
                f"warm_start=True cannot take this {name}, since the earlier trees were not held to it. "
                "Keep the model's constraints, or fit anew."
            )
        n_done = len(self.estimators_)
        if self.n_estimators == AUTO:
            raise ValueError(
                f"With warm_start=True, n_estimators must be a number: the total, with the model's "
                f"{n_done:,} rounds so far. To fit anew, set warm_start=False."
            )
        if self.n_estimators < n_done:
            raise ValueError(
                f"With warm_start=True, n_estimators is the total, and the model has {n_done:,} already; "
                f"got {self.n_estimators:,}."
            )
        if self.n_estimators == n_done:
            warnings.warn("With warm_start=True, raise n_estimators to grow more trees.", stacklevel=2)

    def _added_constraint(self, n_classes: int) -> str | None:
        """The parameter, if any, that asks of the model what its trees so far may not keep."""
        (monotonic, interaction), schema = self._constraints, self._model.schema
        before, now = (feature_roles(own, schema, n_classes) for own in (monotonic, self.monotonic_cst))
        if (np.isin(now, (FALLING, RISING)) & (now != before)).any():
            return "monotonic_cst"
        wanted = getattr(self, "interaction_cst", None)
        is_same = np.array_equal(interaction_groups(interaction, schema), interaction_groups(wanted, schema))
        return None if wanted is None or is_same else "interaction_cst"

    def _predict(self, ensemble: Ensemble, table: Table, query: Query) -> Any:
        ensemble, table = on_used_features(ensemble, widened(table, self._schema))

        def predict(backend: Predictor, own: Table) -> Any:
            offsets = query.offsets
            if table.on_device and not own.on_device and offsets is not None:
                offsets = on_host(offsets).reshape(table.n_rows, -1)
            return backend.predict_ensemble(ensemble, own, query._replace(offsets=offsets))

        return run_prediction(self.backend, table, len(ensemble), self.n_jobs, predict)


def _member(model: FittedEnsemble, parameters: dict[str, Any], index: int) -> BaseDecisionTree:
    member, parameters = model.member(index), parameters | model.chosen
    tree = DecisionTreeRegressor() if member.classes is None else DecisionTreeClassifier()
    shared = {name: parameters[name] for name in tree.get_params() if name in parameters}
    if shared.get("class_weight") == "balanced_subsample":
        shared["class_weight"] = "balanced"
    return tree.set_params(**shared)._adopt(member)
