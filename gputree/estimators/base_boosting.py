"""What every boosting estimator shares: its parameters, `fit`, and the way to its scores."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from gputree.backends.local import in_one_order, on_host, readable_by
from gputree.backends.protocol import Query
from gputree.core.links import IDENTITY, linked, winners
from gputree.core.losses import Huber
from gputree.core.threads import thread_count
from gputree.core.types import LABEL, Array
from gputree.data.groups import read_groups
from gputree.data.labels import as_vector, as_weights
from gputree.data.names import listing
from gputree.data.outcomes import HostOutcomes
from gputree.data.table import Table
from gputree.data.target_columns import known_targets
from gputree.estimators.automatic import fit_booster
from gputree.estimators.base import with_parameters
from gputree.estimators.boosting_fit import Request
from gputree.estimators.ensemble import BaseEnsemble
from gputree.estimators.foreign_names import naming_ours
from gputree.estimators.objectives import read_offsets
from gputree.estimators.training import Binned, Examples
from gputree.estimators.validation import WatchedRows
from gputree.files.options import Roles
from gputree.files.parts import Scan
from gputree.files.rows import FileRows, Reader, read_for_model
from gputree.growth.boosting import Callback
from gputree.model.ensemble import without_baseline, without_trees
from gputree.model.fitted import FittedEnsemble


class RawRows(NamedTuple):
    """A table and what belongs to its rows, as the user holds them."""

    X: Any
    y: Any
    weights: Any
    offset: Any
    groups: Any = None


def as_named(given: RawRows) -> RawRows:
    """A scan with a target holds all that belongs to its rows. Until it is read, the names stand for that."""
    if not (isinstance(given.X, Scan) and (roles := given.X.roles).target):
        return given
    if any(own is not None for own in given[1:]):
        raise ValueError("X_val is a scan with a target, so name its weight, offset and groups there too.")
    return RawRows(given.X, roles.target, roles.weight, roles.offset, roles.groups)


@with_parameters
class BaseBoosting(BaseEnsemble):
    """What all boosters share.

    Parameters
    ----------
    n_estimators : int or "auto"
        The number of rounds. A round grows one tree, or one for each of more than two classes unless it has
        vector leaves. "auto" is the automatic fit: it finds the rounds and every other "auto" setting on
        held-out rows, and then fits all the rows.
    learning_rate : float or "auto"
        Shrinks each leaf's step. A lower rate needs more rounds, and often scores better. Beside a number of
        rounds, "auto" is 0.1.
    max_depth : int, "auto" or None
        The most splits between a tree's root and a leaf. Beside a number of rounds, "auto" is 6. With
        `max_leaf_nodes` it is no limit.
    max_leaf_nodes : int or None
        The most leaves of a tree. The best splits are made first.
    min_samples_leaf : int, float or "auto"
        The fewest rows, or the least share of all rows, in a leaf. Beside a number of rounds, "auto" is 20,
        or a fifth of a smaller table.
    l1_regularization : float
        Moves each leaf's sum of gradients towards 0 by this much.
    l2_regularization : float or "auto"
        Is added to each leaf's sum of hessians. "auto" is the mean weight. For Poisson's and Tweedie's losses
        it follows the unit of `y` too, as their hessians do.
    min_split_gain : float
        What a split must gain, in the units of XGBoost's `gamma`.
    interaction_cst : lists of names or positions, "pairwise", "no_interactions" or None
        The features on a path all come from one list. Unlisted features form one more.
    subsample : float or "auto"
        The chance that a tree takes a row. Beside a number of rounds, "auto" is 1.
    max_features : int, float, "sqrt", "log2", "auto" or None
        How many features each node draws and tries: a number, a share, a function of their number, or all.
        Beside a number of rounds, "auto" is all.
    max_features_per_tree : int, float, "sqrt", "log2" or None
        The same for each tree. Its nodes then draw from those.
    early_stopping : bool or "auto"
        Stops once the validation score no longer rises, and keeps the best round. "auto" is on in the
        automatic fit, and if `n_iter_no_change` is given.
    scoring : "loss", a scikit-learn scorer or its name
        What validation measures.
    validation_fraction : float or "auto"
        The share of rows that early stopping sets aside if `fit` gets no `X_val`. "auto" is a fifth, up to
        50,000 rows, in the automatic fit, and otherwise a tenth.
    n_iter_no_change : int or "auto"
        The rounds without a better score after which early stopping stops. Beside a number of rounds,
        "auto" is 10.

    Attributes
    ----------
    n_estimators_ : int
        The rounds that were kept.
    train_score_ : array
        With validation, the training score before any tree and after each round. Higher is better.
    validation_score_ : array
        The same for the validation rows. After an automatic fit both describe its search, and these rows
        have chosen the model.
    chosen_params_ : dict
        What the "auto" settings became. After a refit on all rows, a plain fit with them gives this model.
    """

    _auto_categories = "auto"  # the automatic fit may choose it

    loss: str | Callable[[Any, Any], Any] = "squared_error"
    n_estimators: int | str = "auto"
    learning_rate: float | str = "auto"
    max_depth: int | str | None = "auto"
    max_leaf_nodes: int | None = None
    min_samples_leaf: float | str = "auto"
    l1_regularization: float = 0.0
    l2_regularization: float | str = "auto"
    min_split_gain: float = 0.0
    interaction_cst: Any = None
    subsample: float | str = "auto"
    max_features: float | str | None = "auto"
    max_features_per_tree: float | str | None = None
    early_stopping: bool | str = "auto"
    scoring: str | Callable[..., float] = "loss"
    validation_fraction: float | str = "auto"
    n_iter_no_change: int | str = "auto"
    random_state: int | np.random.RandomState | None = 0

    @naming_ours
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Boost, and return the estimator. Validation rows are scored after each round.

        Parameters
        ----------
        groups : array of shape (rows,)
            A label for each row, such as its customer. The rows of one label stay on one side of every
            hold-out, so the model is chosen for how it does on new groups.
        sample_weight_val : array of shape (rows,)
            The weights of the validation rows.
        offset_val : array of shape (rows,) or (rows, classes)
            Their offsets, which are needed if there is an `offset`.
        callback : function
            Is called after each round as `callback(number, scores)`, and ends the fit by returning True.
        """
        validation = RawRows(X_val, y_val, sample_weight_val, offset_val)
        return self._fit(RawRows(X, y, sample_weight, offset, groups), validation, callback)

    def _fit(self, training: RawRows, validation: RawRows, callback: Callback | None) -> Self:
        if isinstance(training.X, Scan | FileRows):
            rows = self._opened(training.X)
            offset, groups = rows.known.beside(offset=training.offset, groups=training.groups)
            training = training._replace(X=rows, offset=offset, groups=groups)
        X_val, y_val, sample_weight_val, offset_val, _ = as_named(validation)
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val go together, and sample_weight_val needs both.")
        if (offset_val is not None) != (training.offset is not None and X_val is not None):
            raise ValueError("offset_val is needed if there are both an offset and X_val, and only then.")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be one function, not a {type(callback).__name__}.")
        X, y, sample_weight, offset, groups = self._checked(training, "")
        given = self._checked(validation, "_val")

        def learn(examples: Examples, parameters: dict[str, Any]) -> FittedEnsemble:
            if groups is not None:
                numbers = read_groups(on_host(groups), "groups", examples.n_given_rows)
                examples = examples.with_outcomes(examples.outcomes.on_host().with_groups(numbers))
            self._check_examples(examples)
            read = None if X_val is None else partial(self._read_validation, given, examples.classes)
            request = Request(X, offset, read, callback, self._continued())
            return fit_booster(request, examples, parameters)

        return self._adopt(self._learn(X, y, sample_weight, learn))

    def _checked(self, given: RawRows, suffix: str) -> RawRows:
        """The suffix is that of the arguments' names."""
        return RawRows(*in_one_order(*given))

    def _check_examples(self, examples: Examples) -> None:
        self._check_warm_start(examples.classes)

    def without_offset(self) -> Self:
        """A copy that predicts with an offset of 0, for tools that cannot pass one.

        With the logarithm of an exposure as offset, the copy gives the rate for one unit of exposure.
        """
        model = self._fitted()
        if model.schema.has_offset:
            schema = replace(model.schema, has_offset=False, offset=None, holdout_scores=None)
            model = model._replace(schema=schema)
        return copy(self)._adopt(model)

    def _read_validation(self, given: RawRows, classes: Array | None, ready: Binned) -> WatchedRows:
        if isinstance(given.X, Scan) and given.X.roles.target:
            reader = Reader(thread_count(self.n_jobs))
            table, known = read_for_model(given.X, given.X.roles, ready.schema, classes, reader).known_rows()
            given = self._checked(RawRows(table, *known[:-1]), "_val")
        table = readable_by(ready.name, self._read(given.X, ready.schema, False, "X_val"))
        y, outputs = on_host(given.y), ready.schema.outputs
        raw = (
            known_targets(outputs, y, "y_val", table.n_rows)
            if outputs
            else as_vector(y, "y_val", table.n_rows)
        )
        weights = (
            None
            if given.weights is None
            else as_weights(on_host(given.weights), table.n_rows, "sample_weight_val")
        )
        outcomes = HostOutcomes(raw, weights, None, classes)
        outcomes = outcomes if outputs else self._validation_outcomes(outcomes)
        if given.groups is not None:
            outcomes = outcomes.with_groups(read_groups(on_host(given.groups), "groups_val", table.n_rows))
        counted = outcomes.without_weightless_rows() if outcomes.weight_range()[1] else outcomes
        if (factors := self._class_factors(counted)) is not None:
            outcomes = outcomes.times_class_weights(factors)
        offsets = read_offsets(given.offset, "offset_val", table.n_rows, classes, table.on_device, outputs)
        return WatchedRows(table, outcomes, offsets, given.X, outputs)

    def _validation_outcomes(self, raw: HostOutcomes) -> HostOutcomes:
        y = self._known_target(raw.y, raw.classes, "y_val")
        if raw.classes is not None and (y < 0).any():
            raise ValueError(f"y_val holds {listing(np.unique(raw.y[y < 0]).tolist())}, which y lacks.")
        return raw._replace(y=y if raw.classes is None else y.astype(LABEL))

    def _adopt(self, model: FittedEnsemble) -> Self:
        self.n_estimators_ = model.n_rounds
        for name in ("train_score_", "validation_score_", "huber_delta_"):
            self.__dict__.pop(name, None)
        if model.history:
            self.train_score_, self.validation_score_ = model.history
        self.chosen_params_ = dict(model.chosen)
        if self.loss == Huber.name:
            self.huber_delta_ = (self._parameters() | model.chosen)["huber_delta"]
        return super()._adopt(model)

    def _ask(self, X: Any, offset: Any, link: int | None = None, answers: Array | None = None) -> Any:
        """With `answers`, that of each row's likeliest class."""
        X, offset = self._with_offset(X, offset)
        ensemble, table = self._fitted().ensemble, self._table(X)
        query = Query(ensemble.link if link is None else link, answers, offsets=self._offsets(offset, table))
        return self._predict(ensemble, table, query)

    def _stages(
        self, X: Any, offset: Any, link: int | None = None, answers: Array | None = None
    ) -> Iterator[Any]:
        """`_ask` after each round. A round's scores are the next one's offsets."""
        X, offset = self._with_offset(X, offset)
        ensemble, table = self._fitted().ensemble, self._table(X).in_memory()
        link, n_trees = ensemble.link if link is None else link, ensemble.trees_per_round
        scores, no_trees = self._offsets(offset, table), without_trees(0.0 * ensemble.baseline, link)
        for first in range(0, len(ensemble), n_trees):
            step = ensemble.part(first, n_trees)
            scores = self._predict(
                without_baseline(step) if first else step, table, Query(IDENTITY, offsets=scores)
            )
            if isinstance(scores, np.ndarray):
                predictions = linked(link, scores.copy())
                yield predictions if answers is None else answers[winners(link, predictions)]
            else:
                yield self._predict(no_trees, table, Query(link, answers, offsets=scores))

    def _with_offset(self, X: Any, offset: Any) -> Sequence[Any]:
        if not (isinstance(X, Scan) and X.roles.offset):
            return in_one_order(X, offset)
        rows = read_for_model(X, Roles(offset=X.roles.offset), self._fitted().schema, None, self._reader())
        return rows.table(), *rows.known.beside(offset=offset)

    def _offsets(self, offset: Any, table: Table) -> Any:
        if offset is None and self._schema.has_offset:
            raise ValueError(
                "The model was fitted with an offset, so it needs each row's to predict. Pass offset=, or "
                "use model.without_offset() to predict with an offset of 0."
            )
        return read_offsets(
            offset, "offset", table.n_rows, self._model.classes, table.on_device, self._schema.outputs
        )
