"""All that a fit leaves behind."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from gputree.core.links import AVERAGE, EXPONENTIAL, IDENTITY
from gputree.core.risk_sets import Hazard
from gputree.core.types import Array
from gputree.data.schema import Feature, Kind, Schema
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree, arrays_of, keep_splits, kept_nodes


class FittedModel(NamedTuple):
    tree: Tree
    schema: Schema
    classes: Array | None  # None for regression
    backend: str
    class_rows: Array | None = None  # (nodes, classes): the training rows, unless the shares tell them
    step: str | None = None  # for a tree of a booster, what its values are added to

    def fingerprint(self) -> str:
        return _fingerprint(self.schema, self.classes, arrays_of(self.tree))

    def with_splits(self, splits: Array) -> "FittedModel":
        return self._replace(
            tree=keep_splits(self.tree, splits),
            schema=replace(self.schema, holdout_scores=None),
            class_rows=None if self.class_rows is None else self.class_rows[kept_nodes(self.tree, splits)],
        )


class OutOfBag(NamedTuple):
    score: float
    predictions: Array  # (rows, columns); NaN for a row that every tree has seen
    baseline: float | None = None  # the score of always predicting the commonest class, or the mean


class History(NamedTuple):
    """Boosting's scores before any tree and after each round. Higher is better."""

    train_score: Array
    validation_score: Array


class Draws(NamedTuple):
    """What a warm start needs to know which rows the earlier trees have seen."""

    key: int
    n_rows: int  # 0 if it is not known
    # Of a forest's bootstrap, or of the rows that boosting set aside. None unless all trees drew alike.
    share: float | None
    digest: int | None  # of the rows; None unless all trees are known to have had the same


class FittedEnsemble(NamedTuple):
    ensemble: Ensemble
    schema: Schema
    classes: Array | None
    backend: str
    draws: Draws
    out_of_bag: OutOfBag | None = None
    history: History | None = None
    chosen: dict[str, Any] = {}  # what a booster's "auto" settings became
    hazard: Hazard | None = None  # of a survival model

    @property
    def n_rounds(self) -> int:
        """Of a booster."""
        return len(self.ensemble) // self.ensemble.trees_per_round

    @property
    def is_automatic(self) -> bool:
        """Whether the rows behind its `history` chose its settings."""
        return "n_estimators" in self.chosen and self.history is not None

    def fingerprint(self) -> str:
        arrays = self.ensemble.arrays | {"link": np.array([self.ensemble.link], np.uint8)}
        return _fingerprint(
            self.schema, self.classes, arrays | (self.hazard._asdict() if self.hazard else {})
        )

    def member(self, index: int) -> FittedModel:
        """One tree. Those of boosting are regression trees of one score, whatever the task."""
        tree, schema = self.ensemble.member(index), replace(self.schema, holdout_scores=None, outputs=None)
        if self.ensemble.link == AVERAGE:
            return FittedModel(tree, schema, self.classes, self.backend)
        return FittedModel(
            tree, schema, None, self.backend, step=self.score_name(self.ensemble.member_column(index))
        )

    def score_name(self, column: int, class_names: Sequence[str] | None = None) -> str:
        """What a column of a booster's scores is."""
        if self.schema.outputs:
            return self.schema.outputs.score_name(column, self.ensemble.link)
        if self.classes is None:
            return {IDENTITY: "the prediction", EXPONENTIAL: "the logarithm of the prediction"}[
                self.ensemble.link
            ]
        name = (class_names or self.classes.tolist())[column]
        return f"the log odds of {name}" if len(self.classes) == 2 else f"the score of {name}"


Fitted = TypeVar("Fitted", bound=FittedModel | FittedEnsemble)


class Estimator(Protocol):
    """It hands over what it learned, to `fitted` alone."""

    def _fitted(self) -> FittedModel | FittedEnsemble: ...


def fitted(model: Estimator | FittedModel | FittedEnsemble) -> FittedModel | FittedEnsemble:
    if isinstance(model, FittedModel | FittedEnsemble):
        return model
    if not hasattr(model, "_fitted"):
        kind = type(model)
        inner = next(
            (own for own in (".best_estimator_", ".estimator_", ".estimator") if hasattr(model, own[1:])), ""
        )
        if hasattr(model, "steps"):
            inner = "[-1]"
        hint = f" The model inside it is model{inner}." if inner else ""
        raise TypeError(f"Expected a gputree model, not {kind.__module__}.{kind.__name__}.{hint}")
    return model._fitted()


def _fingerprint(schema: Schema, classes: Array | None, arrays: dict[str, Array]) -> str:
    """Column names and row counts are left out: a weight of 3 teaches what three copies do."""
    # A boolean column teaches what its zeros and ones do.
    features = [described(feature) for feature in schema.features]
    features = [[Kind.NUMBER] if feature == [Kind.BOOLEAN] else feature for feature in features]
    classes = schema.outputs.classes if schema.outputs else classes
    labels = None if classes is None else classes.tolist()
    digest = hashlib.sha256(json.dumps([features, labels], default=str).encode())
    for name, array in (arrays | statistics_arrays(schema)).items():
        if name not in ("n_node_samples", "leaf_rows"):
            digest.update(little_endian(array).data)
    return digest.hexdigest()


def described(feature: Feature) -> list[Any]:
    """A feature in plain values: its kind and, for categories, its levels and any bins of a byte."""
    if feature.levels is None or feature.bins is None:
        return [feature.kind]
    if feature.statistics is not None:
        return [feature.kind, feature.levels.tolist()]
    return [feature.kind, feature.levels.tolist(), feature.bins.tolist()]


def statistics_arrays(schema: Schema) -> dict[str, Array]:
    """Each feature's statistics, by their name in a model file."""
    found = {f"statistics_{index}": feature.statistics for index, feature in enumerate(schema.features)}
    return {name: array for name, array in found.items() if array is not None}


def without_unused_levels(model: Fitted) -> Fitted:
    """Such a feature is left out from then on, but keeps its columns."""
    schema = model.schema
    if not schema.has_statistics:
        return model
    columns = (model.tree if isinstance(model, FittedModel) else model.ensemble).feature
    is_used = np.bincount(schema.owners[columns[columns >= 0]], minlength=len(schema.features)) > 0
    features = list(schema.features)
    for index, feature in enumerate(features):
        if feature.is_kept_only_if_used and not is_used[index]:
            forgotten = Feature(Kind.CATEGORY, np.empty(0, object), is_left_out=True)
            statistics = np.zeros_like(np.asarray(feature.statistics)[-1:])
            features[index] = replace(forgotten.with_a_bin_for_each_level(), statistics=statistics)
    if features == schema.features:
        return model
    return cast(Fitted, model._replace(schema=replace(schema, features=features)))


def little_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("<"), copy=False)
