"""What every estimator shares: common parameters, reading examples, saving, and the fitted attributes."""

import os
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from gputree.backends.cuda import opening as gpu
from gputree.backends.local import device_outcomes, in_one_order, on_host, readable_by
from gputree.backends.selection import check_host_memory, falling_back, text_indexer
from gputree.core.threads import thread_count
from gputree.core.types import MAX_BINS, MAX_ROWS, Array
from gputree.data import UnseenLevels
from gputree.data.inputs import is_dask_collection, learn_table, read_table
from gputree.data.labels import as_vector, as_weights
from gputree.data.levels import Unseen
from gputree.data.names import listing
from gputree.data.outcomes import HostOutcomes, Outcomes
from gputree.data.outputs import Outputs
from gputree.data.schema import Schema
from gputree.data.survey import PartedRows, learn_parts, read_parts_as
from gputree.data.table import Table
from gputree.estimators.constraints import by_label
from gputree.estimators.foreign_names import check_not_foreign, naming_ours
from gputree.estimators.one_row import RowAnswers
from gputree.estimators.parameters import AUTO, Allowed, check_parameters
from gputree.estimators.training import Examples, job_key
from gputree.files.options import Roles
from gputree.files.parts import Scan
from gputree.files.rows import FileRows, Reader, read_for_model, read_to_fit
from gputree.model.file import write_model
from gputree.model.fitted import Fitted, FittedEnsemble, without_unused_levels

Estimator = TypeVar("Estimator")
Learned = TypeVar("Learned")


class _Given(NamedTuple):
    """A checked table, with `y` and the weights as the user holds them."""

    table: Table
    schema: Schema
    y: Any
    weights: Any
    rows_with_target: Array | None  # if given, `y` is that of these rows only


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def with_parameters(estimator: type[Estimator]) -> type[Estimator]:
    """Write the `__init__` that scikit-learn expects, from the annotated attributes of a class."""
    made: Any = dataclass(kw_only=True, eq=False, repr=False)(estimator)
    made.__init__ = naming_ours(made.__init__)
    return made


@with_parameters
class BaseModel(BaseEstimator, Generic[Fitted], metaclass=ABCMeta):
    """The parameters and attributes of every estimator.

    Parameters
    ----------
    categorical_features : "from_dtype", list of names or positions, mask, or None
        The columns whose values are categories. By default, those of a category type, and those of text
        that holds no dates and whose values repeat.
    max_categories : "auto" or int, 1 to 255
        The most levels that are split by subsets. A column with more, or with more than `max_bins`, is split
        by each level's mean target and rows. "auto" is 255 in trees and forests. In boosting it is 16,
        unless the automatic fit does better with more.
    handle_unknown : "missing" or "error"
        Whether a category that training never saw is routed as a missing value, or refused.
    monotonic_cst : list, or dict by name, of -1, 0 and 1
        Makes the prediction, or the second class's probability, fall (-1) or rise (1) with a feature. For
        regression and two classes.
    max_bins : int, 2 to 255
        A column is split at no more than this many places. One with no more distinct values loses nothing.
    backend : "auto", "cuda", "cpu" or "numpy"
        All give the same model. "auto" takes a usable GPU for a large job; "cuda" never falls back.
    n_jobs : int or None
        Threads. -1 means every core, and so does None unless `OMP_NUM_THREADS` is lower.
    random_state : int, RandomState or None
        Seeds the draws of rows and features, and the folds of `pruning="cv"`.
    verbose : bool
        Shows a progress bar. A number does so if it is above 0.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : array of str
        Their names, if they had any.
    feature_importances_ : array of shape (features,)
        Each feature's share of the fall in impurity or, in boosting, in the loss.
    n_outputs_ : int
        1, unless a booster has several targets, labels or quantiles.
    backend_ : str
        The back end that trained the model.
    """

    _kind: ClassVar[str]  # the model file's name for the estimator
    _allowed: ClassVar[dict[str, list[Allowed]]]  # for parameters whose values depend on the estimator
    _auto_categories: ClassVar[int | str] = MAX_BINS

    categorical_features: Any = "from_dtype"
    max_categories: int | str = "auto"
    handle_unknown: str = "missing"
    monotonic_cst: Any = None
    max_bins: int = 255
    backend: str = "auto"
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: bool = False

    @abstractmethod
    def _encode_target(self, outcomes: HostOutcomes) -> HostOutcomes:
        """With `y` as the growth needs it."""

    @abstractmethod
    def _class_factors(self, outcomes: Outcomes) -> Array | None:
        """What `class_weight` makes of each class's weights, if anything."""

    @abstractmethod
    def _known_target(self, y: Array, classes: Array | None, name: str = "y") -> Array:
        """New targets in a model's terms."""

    @abstractmethod
    def _fitted(self) -> Fitted: ...

    @abstractmethod
    def _values(self, table: Table) -> Array:
        """(rows, columns) of class shares or predictions, on the host."""

    def fingerprint(self) -> str:
        """A hex digest of what was learned, the same on every back end, thread count and platform."""
        return without_unused_levels(self._fitted()).fingerprint()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `gputree.load` opens on any machine and in any later release.

        Parameters
        ----------
        path : str or path
            By convention it ends in `.gtree`. The file is written whole or not at all.
        """
        self._check_parameters()  # they may have been changed since the fit
        parameters, model = self._parameters(), self._fitted()
        # A Series would lose its labels.
        parameters["monotonic_cst"] = by_label(self.monotonic_cst, model.schema) or self.monotonic_cst
        write_model(path, self._kind, parameters, self._discreet(model, may_go_on=False))

    def set_params(self, **parameters: Any) -> Self:
        """Change some parameters, and return the estimator.

        Parameters
        ----------
        parameters : keyword arguments
            Any of the constructor's.
        """
        check_not_foreign(self, "set_params", parameters, self.get_params(deep=False), ValueError)
        return super().set_params(**parameters)

    def __getstate__(self) -> dict[str, Any]:
        """Without the short ways for one row, which hold compiled code."""
        return {name: value for name, value in super().__getstate__().items() if name != "_row_answers"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_schema" in state:
            self._row_answers = RowAnswers(self._fitted())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _parameters(self) -> dict[str, Any]:
        """Those of gputree's own class. A user's subclass may have fewer, or others."""
        own_class = next(kind for kind in type(self).__mro__ if "_kind" in vars(kind))
        return {name: getattr(self, name) for name in sorted(own.name for own in fields(own_class))}

    def _check_parameters(self) -> None:
        check_parameters(self._parameters(), self._allowed)

    def _continued(self) -> FittedEnsemble | None:
        """The model that a warm start goes on from."""
        return None

    def _read_outputs(self, y: Any, n_rows: int) -> tuple[Any, Outputs | None]:
        """With several outputs, `y` as the growth needs it."""
        return y, None

    def _learn(
        self, X: Any, y: Any, sample_weight: Any, learn: Callable[[Examples, dict[str, Any]], Learned]
    ) -> Learned:
        """`learn` takes the examples and the parameters. It is called anew if a GPU turns out too small."""
        parameters = self._parameters()
        check_parameters(parameters, self._allowed)
        if parameters["max_categories"] == AUTO:
            parameters["max_categories"] = self._auto_categories
        given = self._given(X, y, sample_weight)
        if sample_weight is None:  # weights of zero may drop most rows
            check_host_memory(self.backend, given.table)
        random_state = parameters["random_state"]
        drawn_from = random_state.get_state() if isinstance(random_state, np.random.RandomState) else None

        def attempt(backend: str) -> Learned:
            if drawn_from is not None:
                random_state.set_state(drawn_from)
            own = parameters | {"backend": backend}
            with ExitStack() as resources:
                return learn(self._examples(given, own, resources), own)

        advice = "Use backend='cpu', a Dask cluster, fewer rows or columns or, in boosting, fewer classes."
        return falling_back(self.backend, self.backend == "cuda", attempt, advice)

    def _opened(self, X: Scan | FileRows) -> FileRows:
        if isinstance(X, FileRows):
            return X
        if (X.roles.offset or X.roles.groups) and not hasattr(self, "loss"):
            raise ValueError("Only a booster takes a scan's offset or groups. Put the column in drop.")
        if X.roles.event and not hasattr(self, "predict_survival_function"):
            raise ValueError("Only GradientBoostingSurvival takes a scan's event. Put the column in drop.")
        self._check_parameters()
        reader = Reader(thread_count(self.n_jobs))
        if earlier := self._continued():
            return read_for_model(X, X.roles, earlier.schema, earlier.classes, reader)
        return read_to_fit(X, reader, self.categorical_features)

    def _reader(self) -> Reader:
        """For files that the model predicts."""
        return Reader(thread_count(self.n_jobs), refuses_unseen=self.handle_unknown == "error")

    def _given(self, X: Any, y: Any, sample_weight: Any) -> _Given:
        n_threads, earlier = thread_count(self.n_jobs), self._continued()
        if isinstance(X, Scan | FileRows):
            X = self._opened(X)
            y, sample_weight = X.known.beside(y=y, weights=sample_weight)
        elif is_dask_collection(X):
            from gputree.backends.cluster.partitions import open_collections

            X, (y, sample_weight) = open_collections(X, y, sample_weight)
        else:
            X, y, sample_weight = in_one_order(X, y, sample_weight)
        name, rows_with_target = getattr(y, "name", None), None
        if isinstance(X, FileRows):
            table, schema, name, rows_with_target = X.table(), X.schema, X.schema.target or name, X.known.rows
        elif isinstance(X, PartedRows):
            if earlier:
                table, schema = read_parts_as(X, earlier.schema), earlier.schema
            else:
                table, schema = learn_parts(X, self.categorical_features)
        elif earlier:
            table, schema = self._table(X), earlier.schema
        else:
            table, schema = learn_table(X, self.categorical_features, n_threads, text_indexer(self.backend))
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if table.n_rows > MAX_ROWS:
            raise ValueError(f"X has {table.n_rows:,} rows, and the limit is {MAX_ROWS:,}.")
        if not earlier:
            _tell_left_out(schema)
        y, outputs = self._read_outputs(
            y, table.n_rows if rows_with_target is None else len(rows_with_target)
        )
        target = name if isinstance(name, str) and name else None
        schema = replace(schema, target=target, holdout_scores=None, outputs=outputs)
        return _Given(table, schema, y, sample_weight, rows_with_target)

    def _examples(self, given: _Given, parameters: dict[str, Any], resources: ExitStack) -> Examples:
        """If they stay on a device, `resources` gets its closing."""
        table, device = given.table, None
        outcomes: Outcomes | None = None
        if table.on_device and parameters["backend"] != "auto":
            table = readable_by(parameters["backend"], table)
        # Cross-validation deals the rows out on the host.
        if table.on_device and parameters.get("pruning") != "cv":
            device = resources.enter_context(
                closing(gpu.open_device(table.source, job_key(table, parameters)))
            )
            outcomes = device_outcomes(
                device, given.y, given.weights, table.n_rows, isinstance(self, ClassifierMixin)
            )
        if outcomes is None:
            outcomes = _host_outcomes(given, thread_count(self.n_jobs)).without_weightless_rows()
            outcomes = outcomes if given.schema.outputs else self._encode_target(outcomes)
        if (factors := self._class_factors(outcomes)) is not None:
            outcomes = outcomes.with_class_weights(factors)
        given_y = given.y, given.rows_with_target
        return Examples(table, given.schema, outcomes, table.n_rows, device, given_y).with_outcomes(outcomes)

    def _discreet(self, model: Fitted, may_go_on: bool) -> Fitted:
        """Without levels that no split uses, unless more trees may, or other values are to be refused."""
        return model if may_go_on or self.handle_unknown == "error" else without_unused_levels(model)

    def _adopt(self, model: Fitted) -> Self:
        self._schema, self.backend_ = model.schema, model.backend
        self.n_features_in_, self.n_outputs_ = len(model.schema.features), 1
        self._row_answers = RowAnswers(model)
        if model.classes is not None:
            self.classes_, self.n_classes_ = model.classes, len(model.classes)
        if model.schema.names is not None:
            self.feature_names_in_ = np.array(model.schema.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _table(self, X: Any, name: str = "X") -> Table:
        return self._read(X, self._fitted().schema, self.handle_unknown == "error", name)

    def _read(self, X: Any, schema: Schema, refuse_unknown: bool, name: str, warns: bool = True) -> Table:
        if isinstance(X, Table):
            assert X.n_features == len(schema.features), "kernels read every feature that the model names"
            return X
        n_threads = thread_count(self.n_jobs)
        if isinstance(X, Scan):
            return read_for_model(
                X, Roles(), schema, None, Reader(n_threads, refuses_unseen=refuse_unknown)
            ).table()
        if is_dask_collection(X) or schema.has_markers:
            X = on_host(X)
        indexer, unseen = text_indexer(self.backend), Unseen(refuse_unknown, {})
        table, warning = read_table(X, schema, unseen, n_threads, indexer, type(self).__name__)
        if warning and warns:
            warnings.warn(f"{name} {warning}", stacklevel=6)
        if unseen.found and warns:
            for column, notice in unseen.notices().items():
                warnings.warn(UnseenLevels(notice, column), stacklevel=6)
        return table


def _tell_left_out(schema: Schema) -> None:
    keys = schema.keys or range(len(schema.features))
    if left_out := [key for key, feature in zip(keys, schema.features, strict=True) if feature.is_left_out]:
        warnings.warn(
            f"Leaving out column {listing(left_out)}, whose texts seldom repeat. "
            "To keep it, give it a category type or name it in categorical_features.",
            stacklevel=6,
        )


def _host_outcomes(given: _Given, n_threads: int) -> HostOutcomes:
    table, rows = given.table, given.rows_with_target
    weights = None if given.weights is None else as_weights(on_host(given.weights), table.n_rows)
    if rows is not None:
        table = table.take_rows(rows)
        weights = None if weights is None else weights[rows]
    y = given.y if given.schema.outputs else as_vector(on_host(given.y), "y", table.n_rows)
    return HostOutcomes(y, weights, table.rows, None, n_threads)
