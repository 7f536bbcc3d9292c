"""The one loop over boosting's rounds. It follows the watched scores, tells a callback, and stops early."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gputree.backends.protocol import Booster
from gputree.core.metrics import Metric
from gputree.core.types import Array
from gputree.model.fitted import History

Callback = Callable[[int, dict[str, float]], Any]

WATCH_NAMES = "train", "validation"
# An engine that queues rounds gets at least so many at once, though the patience may end sooner.
MIN_QUEUED_ROUNDS = 8


class Judge(NamedTuple):
    """Scores a watched table: by the engine's metric, or by a function of its (rows, columns) of scores."""

    metric: Metric | None
    magnitude: int
    scorer: Callable[[Array], float] | None

    def score(self, merit: float) -> float:
        return self.metric.score(merit, self.magnitude) if self.metric else merit


class Patience(NamedTuple):
    """When early stopping gives up."""

    n_rounds: int  # without a better score
    share: float = 0.0  # of the rounds up to that score, if that is more
    tolerance: float = 0.0  # a score is no better if it adds less than this share to all the gain so far

    def last_round(self, n_improved: int) -> int:
        return n_improved + max(self.n_rounds, int(self.share * n_improved))


class Rounds:
    def __init__(
        self, judges: list[Judge], patience: Patience | None, callback: Callback | None, n_earlier: int
    ) -> None:
        """There is a judge for each of WATCH_NAMES, or none. A warm start has `n_earlier` rounds."""
        self._judges, self._patience, self._callback, self._n_earlier = judges, patience, callback, n_earlier
        self._merits: list[list[float]] = []  # before any new round, and after each
        self._best_merit, self._n_best = -math.inf, 1  # a new model keeps a round whatever it scores
        self._improved_merit, self._n_improved = -math.inf, 1  # the last that the patience counted as better

    @property
    def n_judged(self) -> int:
        return max(len(self._merits) - 1, 0)

    @property
    def gain(self) -> float:
        """With a patience, how far the best validation merit lies above the first; without one, 0."""
        if not self._patience:
            return 0.0
        first = self._merits[0][-1]
        return self._best_merit - (0.0 if math.isnan(first) else first)

    def run(self, booster: Booster, n_rounds: int, on_rounds: Callable[[int], None]) -> int:
        """Grow up to so many, and return how many to keep. `on_rounds` gets the number done so far."""
        self._judge(booster, booster.first_means())
        if self._patience and self._n_earlier:
            self._best_merit = self._improved_merit = self._merits[0][-1]
            self._n_best = self._n_improved = 0
        goes_on = True
        while goes_on and self.n_judged < n_rounds:
            for means in booster.grow(min(self._stretch(booster), n_rounds - self.n_judged)):
                self._judge(booster, means)
                if not (goes_on := self._goes_on()):
                    break
            on_rounds(self.n_judged)
        return self._n_best if self._patience else self.n_judged

    def latest_scores(self) -> dict[str, float]:
        latest = zip(WATCH_NAMES, self._judges, self._merits[-1], strict=False) if self._merits else ()
        return {name: judge.score(merit) for name, judge, merit in latest}

    def history(self, earlier: History | None) -> History | None:
        """Earlier rounds that had no validation get NaN."""
        if not self._judges:
            return None
        before = earlier or [np.full(self._n_earlier, np.nan)] * len(self._judges)
        new = (
            [judge.score(merits[index]) for merits in self._merits]
            for index, judge in enumerate(self._judges)
        )
        return History(
            *(np.append(old[: self._n_earlier], own) for old, own in zip(before, new, strict=True))
        )

    def _stretch(self, booster: Booster) -> int:
        """How many rounds can pass before the host must look."""
        if self._callback or any(judge.scorer for judge in self._judges):
            return 1
        if not self._patience:
            return booster.queue_length
        n_left = self._patience.last_round(self._n_improved) - self.n_judged
        return min(booster.queue_length, max(n_left, MIN_QUEUED_ROUNDS))

    def _judge(self, booster: Booster, means: Sequence[float]) -> None:
        merits = []
        for index, (metric, _, scorer) in enumerate(self._judges):
            if scorer:
                merits.append(scorer(booster.host_scores(index)))
            elif metric:
                merits.append(metric.merit(means[index]))
        # Before any tree all predictions may be equal, and then a score such as a correlation has no value.
        if self._merits or self._n_earlier:
            self._check_defined(merits)
        self._merits.append(merits)

    def _check_defined(self, merits: list[float]) -> None:
        for name, merit in zip(WATCH_NAMES, merits, strict=False):
            if math.isnan(merit):
                number = self._n_earlier + len(self._merits)
                raise ValueError(
                    f"The {name} score is undefined (NaN) after round {number:,}, as an AUC is on rows of "
                    "one class, or R2 on one row. Choose another scoring, or validate on more rows, with "
                    "some of every class."
                )

    def _goes_on(self) -> bool:
        if self._patience and (merit := self._merits[-1][-1]) > self._best_merit:
            self._best_merit, self._n_best = merit, self.n_judged
            least_rise = self._patience.tolerance * (merit - self._merits[0][-1])
            if not merit - self._improved_merit < least_rise < math.inf:
                self._improved_merit, self._n_improved = merit, self.n_judged
        answer = self._callback and self._callback(self._n_earlier + self.n_judged, self.latest_scores())
        if answer is True or answer is np.True_:  # not what a call such as `write` happens to return
            return False
        return not self._patience or self.n_judged < self._patience.last_round(self._n_improved)
