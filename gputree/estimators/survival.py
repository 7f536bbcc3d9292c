"""The booster of times to an event, some of which are censored."""

from typing import Any, Self

import numpy as np

from gputree.backends.local import on_host
from gputree.core.concordance import concordance
from gputree.core.docstrings import documented
from gputree.core.joint_losses import Cox
from gputree.core.risk_sets import MAX_LOG_RISK
from gputree.core.types import Array
from gputree.data.events import as_events
from gputree.data.labels import as_vector
from gputree.data.outcomes import HostOutcomes
from gputree.estimators.base import with_parameters
from gputree.estimators.base_boosting import RawRows
from gputree.estimators.joint import BaseJointBoosting
from gputree.estimators.parameters import for_joint_loss
from gputree.estimators.training import Examples
from gputree.model.fitted import FittedEnsemble

# Which leaves the trees room below the bound on a score.
MAX_OFFSET = MAX_LOG_RISK / 3


@documented
@with_parameters
class GradientBoostingSurvival(BaseJointBoosting):
    """Cox's proportional hazards, with boosted trees for the logarithm of the risk.

    `y` is scikit-survival's array of records, or two columns: whether the event was seen, and then the time.

    Parameters
    ----------
    loss : "cox"
        The partial likelihood, with Breslow's rule for events at one time.
    scoring : "loss"
        Validation measures the mean log partial likelihood of an event.

    Attributes
    ----------
    event_times_ : array
        The times of the training events, rising, each once.
    cumulative_hazard_ : array
        Breslow's estimate at those times, for a row whose prediction is 0.

    Examples
    --------
    >>> import numpy as np
    >>> from gputree import GradientBoostingSurvival
    >>> rng = np.random.default_rng(0)
    >>> X = rng.random((600, 3))
    >>> life = rng.exponential(np.exp(-3 * X[:, 0]))
    >>> y = np.column_stack([life < 1, np.minimum(life, 1)])
    >>> model = GradientBoostingSurvival(n_estimators=20, max_depth=2).fit(X[:400], y[:400])
    >>> round(model.score(X[400:], y[400:]), 1)
    0.7
    >>> model.predict_survival_function(X[:3], times=[0.1, 0.5]).shape
    (3, 2)
    """

    _kind, _allowed = "boosting_survival", for_joint_loss(Cox.name)

    loss: str = Cox.name

    def predict_survival_function(self, X: Any, times: Any, offset: Any = None) -> Array:
        """Each row's chance to outlast each of some times, with the shape (rows, times), on the host.

        Parameters
        ----------
        times : number or array of shape (times,)
            In the unit of training. After the last training event, the chance stays as it is.
        """
        hazard, asked = self._fitted().hazard, np.atleast_1d(on_host(times))
        asked = as_vector(asked, "times", len(asked))
        if asked.dtype.kind not in "iuf" or (asked < 0).any():
            raise ValueError("times must be numbers of at least 0, in the unit of the training times.")
        assert hazard is not None
        baseline = np.append(0.0, hazard.cumulative_hazard)[hazard.event_times.searchsorted(asked, "right")]
        risks = np.exp(on_host(self.predict(X, offset)).clip(-MAX_LOG_RISK, MAX_LOG_RISK))
        exponents = np.outer(-risks, baseline)
        return np.exp(exponents, out=exponents)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """Harrell's concordance: how often the row with the earlier event has the higher risk of two."""
        outcomes, risks = self._scored(RawRows(X, y, sample_weight, offset))
        assert outcomes.times is not None
        if np.isnan(share := concordance(outcomes.y, outcomes.times, risks, outcomes.weights)):
            raise ValueError("The concordance needs an event that another row outlasts, and y has none.")
        return share

    def _checked(self, given: RawRows, suffix: str) -> RawRows:
        given = super()._checked(given, suffix)
        offset = on_host(given.offset)
        if offset is not None and (np.abs(np.asarray(offset, float)) > MAX_OFFSET).any():
            raise ValueError(
                f"offset{suffix} is the logarithm of a relative risk, and must lie between "
                f"-{MAX_OFFSET:g} and {MAX_OFFSET:g}. Subtract its mean."
            )
        y = None if given.y is None else self._as_vector(given.y, f"y{suffix}")
        return given._replace(y=y, offset=offset)

    def _as_vector(self, y: Any, name: str) -> Array:
        return as_events(on_host(y), name)

    def _known_target(self, y: Array, known: Any, name: str = "y") -> Array:
        return as_events(y, name)

    def _encoded(self, raw: HostOutcomes, name: str) -> HostOutcomes:
        events = self._known_target(raw.y, None, name)
        return raw._replace(y=events["event"].astype(np.float64), times=events["time"].copy())

    def _check_examples(self, examples: Examples) -> None:
        if not examples.outcomes.target_range()[1]:
            raise ValueError(
                "y holds no event: every row is censored, so there is no risk to learn. "
                "Its first column must be 1 or True where the event was seen."
            )
        super()._check_examples(examples)

    def _adopt(self, model: FittedEnsemble) -> Self:
        assert model.hazard is not None
        self.event_times_, self.cumulative_hazard_ = model.hazard
        return super()._adopt(model)
