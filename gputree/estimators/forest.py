"""Random forests and extra trees."""

import warnings
from dataclasses import field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_matrix, hstack
from sklearn.metrics import accuracy_score, r2_score

from gputree.backends.local import on_host
from gputree.backends.protocol import Batch, Query
from gputree.core.bags import EVERY_ROW, Bags, bootstrap_steps
from gputree.core.docstrings import documented
from gputree.core.hashing import child_keys
from gputree.core.links import AVERAGE
from gputree.core.types import Array
from gputree.data.outcomes import Outcomes
from gputree.estimators.base import with_parameters
from gputree.estimators.ensemble import BaseEnsemble
from gputree.estimators.foreign_names import naming_ours
from gputree.estimators.parameters import (
    FOR_CLASS_FORESTS,
    FOR_REGRESSION,
    resolve_bag_share,
    resolve_limits,
)
from gputree.estimators.predicting import predicting
from gputree.estimators.tasks import Classifier, Regressor
from gputree.estimators.training import Binned, Examples, binned, continued_draws, continued_key
from gputree.estimators.tree import TreeLimits, path_matrix
from gputree.growth.engines import grow_forest
from gputree.model.ensemble import Ensemble, joined
from gputree.model.fitted import FittedEnsemble, OutOfBag


@with_parameters
class BaseForest(BaseEnsemble, TreeLimits):
    """What random forests and extra trees share.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    bootstrap : bool
        Makes each tree take each row a random number of times, drawn from a Poisson distribution.
    max_samples : int, float or None
        The rows, or the share of rows, that a bootstrap has on average. None means as many as there are.
    oob_score : bool
        Scores each row by the trees that did not see it. It needs `bootstrap`.

    Attributes
    ----------
    oob_score_ : float
        With `oob_score`, the accuracy or R² out of bag.
    """

    _random_cuts: ClassVar[bool] = False

    n_estimators: int = field(default=100, kw_only=False)
    max_features: float | str | None = 1.0
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: bool = False

    @naming_ours
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the trees, and return the estimator."""
        return self._adopt(self._learn(X, y, sample_weight, self._grow))

    def decision_path(self, X: Any) -> tuple[csr_matrix, Array]:
        """A sparse matrix with a 1 for each node that a row passes, and where each tree's columns begin."""
        ensemble, leaves = self._fitted().ensemble, self.apply(self._table(on_host(X)))
        paths = [path_matrix(ensemble.tree(index), own) for index, own in enumerate(leaves.T)]
        return hstack(paths, "csr"), np.append(0, np.cumsum(ensemble.node_count))

    def _ask(self, X: Any, answers: Array | None = None) -> Any:
        return self._predict(self._fitted().ensemble, self._table(X), Query(AVERAGE, answers))

    def _grow(self, examples: Examples, parameters: dict[str, Any]) -> FittedEnsemble:
        self._check_warm_start(examples.classes)
        n_trees, earlier = self.n_estimators, self._continued()
        n_earlier = len(earlier.ensemble) if earlier else 0
        balance_bags = parameters.get("class_weight") == "balanced_subsample"
        targets = examples.targets(resampled=bool(self.bootstrap) or balance_bags, fine=balance_bags)
        bag_share = resolve_bag_share(self.max_samples, examples.table.n_rows)
        limits = resolve_limits(parameters, targets, examples.schema, bag_share)
        limits = replace(limits, search=limits.search._replace(random_cuts=self._random_cuts))
        key = continued_key(earlier, self.random_state)
        keys = child_keys(key, np.arange(n_trees))
        bags = Bags(keys, bootstrap_steps(bag_share) if self.bootstrap else EVERY_ROW)
        with binned(examples, targets, limits, parameters) as ready:
            own_share = bag_share if self.bootstrap else 0.0
            draws = continued_draws(earlier, key, own_share, examples.read_as(ready))
            if self.oob_score and draws.share is None:
                raise ValueError(
                    "The earlier trees may have learned from rows that oob_score=True would score on. "
                    "After a warm start it needs the same rows, bootstrap and max_samples in every fit, "
                    "with the rows in one order. Turn it off, or fit anew."
                )

            def on_trees(n_done: int) -> None:
                n_done += n_earlier
                ready.report(f"Grown {n_done:,} of {n_trees:,} trees", n_done / n_trees)

            on_trees(0)
            parts = [earlier.ensemble] if earlier else []
            if n_earlier < n_trees:
                new_bags = bags._replace(keys=keys[n_earlier:])
                forest = Batch(ready.bins, targets, ready.limits, new_bags, balance_bags)
                parts.append(grow_forest(ready.engine, forest, self.ccp_alpha, on_trees))
            ensemble = joined(parts)
            out_of_bag = _out_of_bag(ready, ensemble, bags, examples) if self.oob_score else None
        return FittedEnsemble(ensemble, ready.schema, examples.classes, ready.name, draws, out_of_bag)

    def _adopt(self, model: FittedEnsemble) -> Self:
        for name in ("oob_score_", "oob_prediction_", "oob_decision_function_"):
            self.__dict__.pop(name, None)
        if model.out_of_bag and model.classes is None:
            self.oob_score_, self.oob_prediction_ = model.out_of_bag.score, model.out_of_bag.predictions[:, 0]
        elif model.out_of_bag:
            self.oob_score_, self.oob_decision_function_, _ = model.out_of_bag
        return super()._adopt(model)


def _out_of_bag(ready: Binned, ensemble: Ensemble, bags: Bags, examples: Examples) -> OutOfBag:
    predictions = ready.backend.predict_ensemble(
        ensemble, ready.table, Query(AVERAGE, None, bags, to_host=True)
    )
    is_scored = ~np.isnan(predictions[:, 0])
    if not is_scored.all():
        warnings.warn(
            f"{np.count_nonzero(~is_scored):,} rows are in every tree's bag, so they have no out-of-bag "
            "prediction and take no part in oob_score_. Use more trees.",
            stacklevel=7,
        )
    outcomes = examples.outcomes.on_host()
    y, scored, score = outcomes.y[is_scored], predictions[is_scored], np.nan
    if len(y) > 1:
        score = (
            r2_score(y, scored[:, 0])
            if examples.classes is None
            else accuracy_score(y, scored.argmax(axis=1))
        )
    if outcomes.rows is not None:  # rows of weight zero keep their places
        with_gaps = np.full((examples.n_given_rows, predictions.shape[1]), np.nan)
        with_gaps[outcomes.rows], predictions = predictions, with_gaps
    baseline = 0.0 if examples.classes is None or not len(y) else np.bincount(y).max() / len(y)
    return OutOfBag(float(score), predictions, float(baseline))


@with_parameters
class BaseForestClassifier(Classifier, BaseForest):
    """A forest whose trees' class shares are averaged.

    Parameters
    ----------
    class_weight : dict, "balanced", "balanced_subsample" or None
        A factor on the weight of each class's rows. "balanced" gives all classes the same total weight, and
        "balanced_subsample" does so in each tree's bootstrap.

    Attributes
    ----------
    oob_decision_function_ : array of shape (rows, classes)
        With `oob_score`, the training rows' probabilities out of bag.
    """

    _allowed = FOR_CLASS_FORESTS

    criterion: str = "gini"
    max_features: float | str | None = "sqrt"
    class_weight: dict[Any, float] | str | None = None

    def _class_factors(self, outcomes: Outcomes) -> Array | None:
        """As in scikit-learn, a forest balances the classes' weights, and other models their rows."""
        if self.class_weight != "balanced" or outcomes.weights is None:
            return super()._class_factors(outcomes)
        targets = outcomes.targets(resampled=False, fine=False)
        sums = targets.totals[: targets.channels.n_classes]
        return sums.sum() / (float(len(sums)) * sums.clip(1))

    @predicting
    def predict(self, X: Any) -> Any:
        """Each row's likeliest class; of equal ones, the first in `classes_`."""
        return self._ask(X, self._fitted().classes)

    @predicting
    def predict_proba(self, X: Any) -> Any:
        """Each row's class probabilities, in the order of `classes_`."""
        return self._ask(X)


class BaseForestRegressor(Regressor, BaseForest):
    """A forest whose trees' means are averaged.

    Attributes
    ----------
    oob_prediction_ : array of shape (rows,)
        With `oob_score`, the training rows' predictions out of bag.
    """

    _allowed = FOR_REGRESSION

    @predicting
    def predict(self, X: Any) -> Any:
        """Each row's expected target."""
        return self._ask(X)[:, 0]


@documented
@with_parameters
class RandomForestClassifier(BaseForestClassifier):
    """The mean class shares of trees that each see a bootstrap of the rows, and some features at each node.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gputree import RandomForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RandomForestClassifier(n_estimators=20, max_depth=5, random_state=0).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 2)
    0.97
    """

    _kind = "forest_classifier"


@documented
@with_parameters
class RandomForestRegressor(BaseForestRegressor):
    """The mean of regression trees that each see a bootstrap of the rows.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gputree import RandomForestRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = RandomForestRegressor(n_estimators=20, max_depth=5, random_state=0).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 2)
    0.37
    """

    _kind = "forest_regressor"


@documented
@with_parameters
class ExtraTreesClassifier(BaseForestClassifier):
    """A classification forest whose nodes try one random cut of each feature that they draw.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gputree import ExtraTreesClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = ExtraTreesClassifier(n_estimators=20, max_depth=5, random_state=0).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 2)
    0.97
    """

    _kind, _random_cuts = "extra_trees_classifier", True

    bootstrap: bool = False


@documented
@with_parameters
class ExtraTreesRegressor(BaseForestRegressor):
    """A regression forest whose nodes try one random cut of each feature that they draw.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gputree import ExtraTreesRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = ExtraTreesRegressor(n_estimators=20, max_depth=5, random_state=0).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 2)
    0.39
    """

    _kind, _random_cuts = "extra_trees_regressor", True

    bootstrap: bool = False
