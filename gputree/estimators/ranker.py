"""The booster that orders the rows of each query."""

from typing import Any, Self

import numpy as np

from gputree.core.docstrings import documented
from gputree.core.joint_losses import Ndcg
from gputree.core.queries import mean_ndcg
from gputree.core.types import Array
from gputree.data.groups import varies_within
from gputree.data.labels import finite_numbers
from gputree.data.outcomes import HostOutcomes
from gputree.estimators.base import with_parameters
from gputree.estimators.base_boosting import RawRows, as_named
from gputree.estimators.foreign_names import naming_ours
from gputree.estimators.joint import BaseJointBoosting
from gputree.estimators.parameters import for_joint_loss
from gputree.estimators.training import Examples
from gputree.growth.boosting import Callback


@documented
@with_parameters
class GradientBoostingRanker(BaseJointBoosting):
    """LambdaMART: boosting that puts the most relevant rows of each query first.

    Parameters
    ----------
    loss : "ndcg"
        Pairs of a query's rows, each weighted by what its order means for the NDCG.
    top : int
        The ranks of each query that NDCG counts, in `score` and in validation.
    subsample : float or "auto"
        The chance that a tree takes a query. Beside a number of rounds, "auto" is 1.
    scoring : "loss"
        Validation measures the NDCG.

    Examples
    --------
    >>> import numpy as np
    >>> from gputree import GradientBoostingRanker
    >>> X = np.random.default_rng(0).random((600, 3))
    >>> stars, user = np.rint(4 * X[:, 0]), np.arange(600) // 20
    >>> model = GradientBoostingRanker(n_estimators=20).fit(X[:400], stars[:400], groups=user[:400])
    >>> round(model.score(X[400:], stars[400:], groups=user[400:]), 2)
    1.0
    """

    _kind, _allowed = "boosting_ranker", for_joint_loss(Ndcg.name)
    # A ranker cannot do without them, so scikit-learn's routing need not be asked.
    __metadata_request__fit = __metadata_request__score = {"groups": True}

    loss: str = Ndcg.name
    top: int = int(Ndcg.default_setting)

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
        groups_val: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Boost, and return the estimator. Validation rows are scored after each round.

        Parameters
        ----------
        y : array of shape (rows,)
            Each row's relevance, 0 or more. It is the gain of NDCG, as in scikit-learn.
        groups : array of shape (rows,)
            Each row's query, as a number or a text. The rows may come in any order.
        sample_weight_val : array of shape (rows,)
            The weights of the validation rows.
        offset_val : array of shape (rows,)
            Their offsets, which are needed if there is an `offset`.
        groups_val : array of shape (rows,)
            Their queries, which are needed with `X_val`.
        callback : function
            Is called after each round as `callback(number, scores)`, and ends the fit by returning True.
        """
        validation = RawRows(X_val, y_val, sample_weight_val, offset_val, groups_val)
        if (X_val is None) != (as_named(validation).groups is None):
            raise ValueError("X_val and groups_val go together: each validation row needs its query.")
        return self._fit(RawRows(X, y, sample_weight, offset, groups), validation, callback)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None, *, groups: Any = None
    ) -> float:
        """The mean NDCG at `top`, as scikit-learn's `ndcg_score` gives it for each query.

        Parameters
        ----------
        groups : array of shape (rows,)
            Each row's query. A query weighs the mean of its rows' weights.
        """
        self._check_parameters()
        outcomes, scores = self._scored(RawRows(X, y, sample_weight, offset, groups))
        return mean_ndcg(outcomes.y, np.asarray(outcomes.groups), outcomes.weights, self.top, scores)

    def _known_outcomes(self, y: Any, weights: Any, groups: Any, n_rows: int) -> HostOutcomes:
        return super()._known_outcomes(y, weights, _queries(groups), n_rows)

    def _known_target(self, y: Array, known: Any, name: str = "y") -> Array:
        relevance = finite_numbers(y, name)
        if (lowest := relevance.min()) < 0:
            raise ValueError(
                f"A relevance must be at least 0, but {name} holds {lowest:g}. Add a constant to it."
            )
        return relevance

    def _check_examples(self, examples: Examples) -> None:
        outcomes = examples.outcomes
        if not varies_within(_queries(outcomes.groups), outcomes.y).any():
            raise ValueError(
                "No query has two rows of different relevance, so there is no order to learn. "
                "Check that groups names each row's query, and not the row."
            )
        super()._check_examples(examples)


def _queries(groups: Any) -> Any:
    if groups is None:
        raise ValueError(
            "A ranker needs groups=, with each row's query. In a search or a pipeline of scikit-learn, "
            "set_config(enable_metadata_routing=True) hands them on."
        )
    return groups
