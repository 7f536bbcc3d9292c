"""The stepwise engine: the scheduler makes every decision, and any back end lends it a grower."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from gputree.backends.protocol import Backend, Batch, Booster, Boosting
from gputree.backends.renewal import renewed
from gputree.backends.sparse_features import renumbered
from gputree.backends.watching import HostWatch
from gputree.core.bags import Bags, balanced
from gputree.core.links import AVERAGE
from gputree.core.rounds import check_finite, scale_of
from gputree.core.several_losses import SeveralLosses
from gputree.core.targets import derived_targets
from gputree.core.types import Array
from gputree.core.vector_leaves import drawn_direction, newton_step
from gputree.growth.scheduler import grow_trees
from gputree.model.ensemble import Ensemble, joined, pack, with_vector_leaves
from gputree.model.tree import UNDEFINED, Tree


class StepwiseEngine:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def planter(self, batch: Batch) -> "StepwisePlanter":
        return StepwisePlanter(self._backend, batch)

    def booster(self, job: Boosting) -> AbstractContextManager[Booster]:
        return nullcontext(StepwiseBooster(self._backend, job))


class StepwisePlanter:
    def __init__(self, backend: Backend, batch: Batch) -> None:
        self._backend, self._batch, n_trees = backend, batch, len(batch.bags.keys)
        self.batch_trees, self.n_at_once = (
            (1, 1) if n_trees == 1 else backend.share_out(n_trees, batch.targets.channels)
        )

    def grow_trees(self, bags: Bags, on_level: Callable[[int, int], None]) -> list[Tree]:
        bins, targets, limits, _, balance_bags = self._batch
        grower = self._backend.grower(bins, targets, limits.search, len(bags.keys), self.n_at_once)
        if balance_bags:
            bags = balanced(bags, grower.start_trees(bags, limits.search)[:, : targets.channels.n_classes])
        return grow_trees(grower, bins, targets, limits, bags, on_level)

    def grow_packed(self, bags: Bags, on_level: Callable[[int, int], None]) -> Ensemble:
        baseline = np.zeros(self._batch.targets.channels.n_leaf_values)
        return joined([pack(tree, baseline, AVERAGE) for tree in self.grow_trees(bags, on_level)])


class StepwiseBooster:
    queue_length = 1

    def __init__(self, backend: Backend, job: Boosting) -> None:
        self._job, self._rounds, objective = job, list[Ensemble](), job.objective
        targets = derived_targets(objective.has_hessians)
        self._grower = backend.grower(job.bins, targets, job.limits.search, objective.trees_per_round, 1)
        self._scores = self._grower.keep_scores(objective)
        self._watches = [HostWatch(backend, rows, job.start) for rows in job.watched]

    @property
    def n_finished(self) -> int:
        return len(self._rounds)

    def first_means(self) -> Sequence[float]:
        return [watch.mean() for watch in self._watches]

    def grow(self, n_rounds: int) -> Iterator[Sequence[float]]:
        for _ in range(n_rounds):
            if self._rounds:
                self._scores.add(self._rounds[-1])
            self._rounds.append(step := self._next_round())
            for watch in self._watches:
                watch.add(renumbered(step, self._job.features))
            yield [watch.mean() for watch in self._watches]

    def host_scores(self, watch: int) -> Array:
        return self._watches[watch].scores

    def finished(self) -> Ensemble:
        return joined(self._rounds)

    def _next_round(self) -> Ensemble:
        """Fit trees to the derivatives, and take a step in each leaf."""
        bins, objective, limits, schedule, start, *_ = self._job
        loss, n_trees, weighted = objective.loss, objective.trees_per_round, objective.has_hessians
        if objective.vector_leaves:
            self._scores.aim(
                loss.adjusted_direction(drawn_direction(schedule, self.n_finished, objective.n_scores))
            )
        penalties = schedule.l2, schedule.l1, schedule.min_hessian
        scale = scale_of(self._scores.differentiate(), objective.n_rows, weighted, *penalties)
        self._scores.round_derivatives(scale.weight_exponent, scale.gradient_exponent)

        search = limits.search._replace(min_weight=scale.min_weight, l2=scale.l2, l1=scale.l1)
        targets = derived_targets(weighted, scale.weight_exponent, scale.value_exponent)
        bags = schedule.bags(self.n_finished * n_trees, n_trees)
        trees = enumerate(grow_trees(self._grower, bins, targets, replace(limits, search=search), bags))
        first_column = len(start.baseline) - objective.n_scores
        step = joined([pack(tree, start.baseline, loss.link, first_column + index) for index, tree in trees])
        if loss.leaf_quantile:
            return renewed(step, self._scores, objective, schedule.learning_rate)
        if objective.vector_leaves:
            sums = self._scores.sum_outputs(step)[step.feature == UNDEFINED].astype(np.float64)
            sums *= loss.bounds if isinstance(loss, SeveralLosses) else 1.0
            _, *leaf_limits = objective.vector_leaves
            step = with_vector_leaves(step, newton_step(sums[:, 0], sums[:, 1], *leaf_limits))
        with np.errstate(over="ignore"):
            values = schedule.learning_rate * np.clip(step.entry_value, -loss.max_step, loss.max_step) + 0.0
        check_finite(np.isfinite(values).all())
        return replace(step, entry_value=values)
