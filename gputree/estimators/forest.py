"""Random forests and extra trees."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from gputree.backends.protocol import Batch, Query
from gputree.core.bags import EVERY_ROW, Bags, bootstrap_steps
from gputree.core.hashing import child_keys
from gputree.core.links import AVERAGE
from gputree.estimators.base import with_parameters
from gputree.estimators.ensemble import BaseEnsemble, EnsembleClassifier, EnsembleRegressor
from gputree.estimators.parameters import (
    FOR_CLASS_FORESTS,
    FOR_REGRESSION,
    resolve_bag_share,
    resolve_key,
    resolve_limits,
)
from gputree.estimators.training import Binned, Examples, binned
from gputree.estimators.tree import TreeLimits
from gputree.growth.forest import grow_forest
from gputree.model.ensemble import Ensemble
from gputree.model.fitted import FittedEnsemble, OutOfBag


@with_parameters
class BaseForest(BaseEnsemble, TreeLimits):
    _random_cuts: ClassVar[bool] = False

    n_estimators: int = 100
    max_features: float | str | None = 1.0
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: bool = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the trees. The arguments are those of `DecisionTreeClassifier.fit`."""
        return self._adopt(self._learn(X, y, sample_weight, self._grow))

    def _grow(self, examples: Examples, parameters: dict[str, Any]) -> FittedEnsemble:
        n_trees = self.n_estimators
        balance_bags = parameters.get("class_weight") == "balanced_subsample"
        targets = examples.targets(resampled=bool(self.bootstrap) or balance_bags, fine=balance_bags)
        bag_share = resolve_bag_share(self.max_samples, examples.table.n_rows)
        limits = resolve_limits(parameters, targets, examples.schema, bag_share)
        limits = replace(limits, search=limits.search._replace(random_cuts=self._random_cuts))
        keys = child_keys(resolve_key(self.random_state), np.arange(n_trees))
        bags = Bags(keys, bootstrap_steps(bag_share) if self.bootstrap else EVERY_ROW)
        with binned(examples, targets, limits, parameters) as ready:

            def on_trees(n_done: int) -> None:
                ready.report(f"Grown {n_done:,} of {n_trees:,} trees", n_done / n_trees)

            on_trees(0)
            forest = Batch(ready.bins, targets, ready.limits, bags, balance_bags)
            ensemble = grow_forest(ready.backend, forest, self.ccp_alpha, on_trees)
            out_of_bag = _out_of_bag(ready, ensemble, bags, examples) if self.oob_score else None
        return FittedEnsemble(ensemble, ready.schema, examples.classes, ready.name, out_of_bag)

    def _adopt(self, model: FittedEnsemble) -> Self:
        for name in ("oob_score_", "oob_prediction_", "oob_decision_function_"):
            self.__dict__.pop(name, None)
        if model.out_of_bag and model.classes is None:
            self.oob_score_, self.oob_prediction_ = model.out_of_bag.score, model.out_of_bag.predictions[:, 0]
        elif model.out_of_bag:
            self.oob_score_, self.oob_decision_function_ = model.out_of_bag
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
    return OutOfBag(float(score), predictions)


@with_parameters
class BaseForestClassifier(EnsembleClassifier, BaseForest):
    _allowed = FOR_CLASS_FORESTS

    criterion: str = "gini"
    max_features: float | str | None = "sqrt"
    class_weight: dict[Any, float] | str | None = None


@with_parameters
class RandomForestClassifier(BaseForestClassifier):
    """The mean class shares of trees that each see a bootstrap of the rows, and some features at each node.

    Parameters
    ----------
    n_estimators, bootstrap, max_samples, oob_score
        As in scikit-learn, except that a tree takes each row a Poisson number of times.
    class_weight : dict, "balanced", "balanced_subsample" or None
    The others are those of `DecisionTreeClassifier`, without `multiway` and `pruning`.

    Attributes
    ----------
    estimators_ : sequence of DecisionTreeClassifier
    oob_score_, oob_decision_function_
        With `oob_score=True`.
    """

    _kind = "forest_classifier"


@with_parameters
class RandomForestRegressor(EnsembleRegressor, BaseForest):
    """The mean of regression trees that each see a bootstrap of the rows.

    See `RandomForestClassifier`. With `oob_score=True` it has `oob_score_` and `oob_prediction_`.
    """

    _kind, _allowed = "forest_regressor", FOR_REGRESSION


@with_parameters
class ExtraTreesClassifier(BaseForestClassifier):
    """A forest whose nodes try one random cut of each drawn feature. See `RandomForestClassifier`."""

    _kind, _random_cuts = "extra_trees_classifier", True

    bootstrap: bool = False


@with_parameters
class ExtraTreesRegressor(EnsembleRegressor, BaseForest):
    """A forest whose nodes try one random cut of each drawn feature. See `RandomForestRegressor`."""

    _kind, _allowed, _random_cuts = "extra_trees_regressor", FOR_REGRESSION, True

    bootstrap: bool = False
