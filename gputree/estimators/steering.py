"""Follow boosting round by round: score some rows, tell a callback, and stop early."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gputree.backends.protocol import Backend
from gputree.backends.validation import HostValidation, magnitude_of
from gputree.core.losses import Loss
from gputree.core.types import Array
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table
from gputree.estimators.scoring import Scorer, apply_scorer
from gputree.estimators.sparse_features import on_used_features
from gputree.estimators.training import Examples
from gputree.model.ensemble import Ensemble
from gputree.model.fitted import History

# The training score is taken on about so many rows at most, so that it costs a large fit little.
MAX_SCORED_TRAINING_ROWS = 10_000

Callback = Callable[[int, dict[str, float]], Any]


def set_aside(examples: Examples, share: float, key: Array) -> tuple[Examples, Examples]:
    """Training and validation rows. Each class gives up its share, but never its last row."""
    sizes = examples.outcomes.group_sizes()
    n_held = np.minimum(np.rint(share * sizes), sizes - 1).clip(0).astype(np.int64)
    if not n_held.any():
        raise ValueError(
            f"validation_fraction={share} sets aside none of the {examples.table.n_rows:,} rows. "
            "Raise it, or pass X_val and y_val."
        )
    kept, held = examples.outcomes.set_aside(n_held, key)
    return examples.with_outcomes(kept), examples.with_outcomes(held)


def scored_part(examples: Examples, key: Array) -> Examples:
    """Of the training rows, with some of every class."""
    sizes, n_rows = examples.outcomes.group_sizes(), examples.table.n_rows
    n_scored = -(-sizes * MAX_SCORED_TRAINING_ROWS // n_rows)
    if n_scored.sum() >= n_rows:
        return examples
    return examples.with_outcomes(examples.outcomes.set_aside(n_scored, key)[1])


class WatchedRows(NamedTuple):
    table: Table
    outcomes: Outcomes
    offsets: Any
    X: Any  # what a scorer gets to see of them


class Watch:
    """The score of some rows, which is kept up where the table is."""

    def __init__(self, backend: Backend, rows: WatchedRows, loss: Loss, scorer: Scorer | None) -> None:
        outcomes = rows.outcomes
        if not outcomes.weight_range()[1]:
            raise ValueError("Every validation row has a weight of zero.")
        self._table, self._X, self._scorer = rows.table.in_memory(), rows.X, scorer
        self._outcomes = outcomes.on_host() if scorer else None
        self._exponent = 0 if scorer else loss.value_exponent(magnitude_of(outcomes))
        self._validation = (
            backend.resident.validation(outcomes, rows.offsets, loss)
            if backend.resident
            else HostValidation(backend, outcomes, rows.offsets, loss)
        )
        # They order as the scores do, and stay within floats where a squared error does not.
        self.merits: list[float] = []

    def add(self, step: Ensemble) -> None:
        self._validation.add(*on_used_features(step, self._table))
        if self._scorer and self._outcomes:
            scores = self._validation.host_scores()
            self.merits.append(apply_scorer(self._scorer, self._X, self._outcomes, scores, step.link))
        else:
            self.merits.append(-self._validation.mean_loss())

    def scores(self, first: int = 0) -> Array:
        with np.errstate(over="ignore"):
            return np.ldexp(self.merits[first:], self._exponent)


class Steering:
    def __init__(self, watches: dict[str, Watch], patience: int | None, callback: Callback | None) -> None:
        """There is a watch for "train" and one for "validation", or none."""
        self._watches, self._patience, self._callback = watches, patience, callback
        self.steps: list[Ensemble] = []
        self.latest_scores: dict[str, float] = {}

    @property
    def needs_each_round(self) -> bool:
        return bool(self._watches) or self._callback is not None

    def follow(self, start: Ensemble, n_earlier: int, steps: Iterator[Ensemble]) -> list[Ensemble]:
        """The steps to keep. `start` is the model before them, of `n_earlier` rounds."""
        self._score(start)
        # A new model keeps a round whatever it scores.
        best_merit, n_best = (self._merit(), 0) if n_earlier and self._patience else (-np.inf, 1)
        for step in steps:
            self.steps.append(step)
            self._score(step)
            if self._patience and self._merit() > best_merit:
                best_merit, n_best = self._merit(), len(self.steps)
            answer = self._callback and self._callback(n_earlier + len(self.steps), dict(self.latest_scores))
            if answer is True or answer is np.True_:  # not what a call such as `write` happens to return
                break
            if self._patience and len(self.steps) - n_best >= self._patience:
                break
        if self._patience and not n_earlier and not best_merit > self._watches["validation"].merits[0]:
            warnings.warn(
                "No round raised the validation score, so early stopping keeps hardly any. Check scoring, "
                "or raise n_iter_no_change.",
                stacklevel=2,
            )
        return self.steps[:n_best] if self._patience else self.steps

    def history(self, earlier: History | None, n_earlier: int) -> History | None:
        """Earlier rounds that had no validation get NaN."""
        if not self._watches:
            return None
        before = [own[:n_earlier] for own in earlier] if earlier else [np.full(n_earlier, np.nan)] * 2
        watches = self._watches["train"], self._watches["validation"]
        return History(*(np.append(own, watch.scores()) for own, watch in zip(before, watches, strict=True)))

    def _score(self, step: Ensemble) -> None:
        for name, watch in self._watches.items():
            watch.add(step)
            self.latest_scores[name] = watch.scores(-1).item()

    def _merit(self) -> float:
        return self._watches["validation"].merits[-1]
