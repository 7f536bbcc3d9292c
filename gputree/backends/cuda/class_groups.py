"""Boosting with a tree for each class, when only some of a round's trees fit the card at once.

Only the scores are held for all classes. A round is then several rounds of `CudaBooster`, one for each group.
Groups are of one size, so the last may repeat classes. For 7 classes in groups of 3:

    0 1 2 | 3 4 5 | 4 5 6

The repeated ones get gradients of zero, so their trees add nothing, and the model leaves them out.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.binned import BinnedTable
from gputree.backends.cuda.boosting import CudaScores
from gputree.backends.cuda.device import DeviceArray
from gputree.backends.cuda.engine import CudaBooster
from gputree.backends.cuda.stages import Stages
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.protocol import Boosting
from gputree.backends.sizing import batch_trees
from gputree.core.losses import Objective
from gputree.core.rounds import Schedule
from gputree.core.targets import derived_targets
from gputree.data.cuts import Bins
from gputree.data.table import spans
from gputree.model.ensemble import Ensemble


class ClassGroups(NamedTuple):
    n_classes: int
    size: int

    @property
    def per_round(self) -> int:
        return -(-self.n_classes // self.size)

    def classes(self, n_done: int) -> tuple[int, int]:
        """Of the group after so many: its first class, and how many it repeats."""
        first_new = n_done % self.per_round * self.size
        first = min(first_new, self.n_classes - self.size)
        return first, first_new - first


def fitting_booster(feed: TableFeed, binned: BinnedTable, job: Boosting) -> CudaBooster:
    """A user's loss gives all its derivatives at once, so its trees are never grouped."""
    objective, tune = job.objective, tuning.TUNING
    if (n_trees := objective.trees_per_round) == 1 or objective.loss.function:
        return CudaBooster(feed, binned, job, n_trees)
    # Offsets from the host take as much again as the scores, and watched rows have their own.
    n_scored_rows = binned.n_rows * (1 + (len(objective.offsets) > 0))
    n_scored_rows += sum(watched.table.n_rows for watched in job.watched)
    spare_bytes = feed.device.free_bytes() - 8 * n_trees * n_scored_rows
    budget, channels = tune.budget(tune.batch_budget_bytes, spare_bytes), derived_targets(True).channels
    n_fitting = batch_trees(budget, binned.n_rows, channels, n_trees, 1)
    return (CudaBooster if n_fitting == n_trees else GroupedBooster)(feed, binned, job, n_fitting)


class GroupScores(CudaScores):
    """Launches `kernels/class_groups.cu`."""

    def __init__(self, objective: Objective, binned: BinnedTable, bins: Bins, stages: Stages) -> None:
        super().__init__(objective, binned, bins, stages)
        self._groups, self._n_done = ClassGroups(objective.n_scores, stages.n_places // binned.n_rows), 0
        self._launch.over_threads("update_scores", binned.n_rows, is_first=True)
        self._launch.stand(
            n_classes=objective.n_scores,
            n_trees=self._groups.size,
            softmaxes=self._device.empty((binned.n_rows, 2), np.float64),
        )

    def start_round(self, scale: DeviceArray, schedule: Schedule, n_rounds: DeviceArray) -> None:
        launch, n_rows = self._launch, self._objective.n_rows
        first_class, n_repeated = self._groups.classes(self._n_done)
        with self._device.stage("gradients"):
            if self._n_done % self._groups.per_round == 0:
                self._use_scale(scale, schedule)
                launch.over_threads("survey_classes", n_rows)
                launch.per_block("set_scale", 1)
            launch.over_threads("differentiate_group", n_rows, first_class=first_class, n_repeated=n_repeated)
            launch.over_threads("round_derivatives", self._groups.size * n_rows)

    def add_routes(self, roots: DeviceArray, routes: DeviceArray, values: DeviceArray) -> None:
        """At once, since the next group's routes will take their place."""
        n_rows, (first_class, _) = self._objective.n_rows, self._groups.classes(self._n_done)
        self._launch.over_threads(
            "update_scores",
            n_rows,
            scores=self._launch["scores"].rows(
                first_class * n_rows, (first_class + self._groups.size) * n_rows
            ),
            step_roots=roots,
            step_routes=routes,
            step_values=values,
            is_first=False,
        )
        self._n_done += 1


class GroupedBooster(CudaBooster):
    _scores_type = GroupScores

    def __init__(self, feed: TableFeed, binned: BinnedTable, job: Boosting, n_trees: int) -> None:
        self._groups = ClassGroups(job.objective.n_scores, n_trees)
        schedule = job.schedule._replace(n_rounds=job.schedule.n_rounds * self._groups.per_round)
        super().__init__(feed, binned, job._replace(schedule=schedule), n_trees)
        self._are_rounds_alike = False

    @property
    def n_finished(self) -> int:
        return super().n_finished // self._groups.per_round

    def grow(self, n_rounds: int) -> Iterator[Sequence[float]]:
        per_round = self._groups.per_round
        stretches = [span.stop - span.start for span in spans(n_rounds * per_round, self.queue_length)]
        return islice(chain.from_iterable(map(super().grow, stretches)), per_round - 1, None, per_round)

    def finished(self) -> Ensemble:
        grown, size = super().finished(), self._groups.size
        n_repeated = np.array([self._groups.classes(group)[1] for group in range(len(grown) // size)])
        return grown.reordered(np.flatnonzero(np.arange(size) >= n_repeated[:, None]))

    def _launch_round(self) -> None:
        n_done, (n_classes, size) = self._rounds.n_queued, self._groups
        first_class, _ = self._groups.classes(n_done)
        tree = self._job.schedule.n_earlier_trees + n_done // self._groups.per_round * n_classes + first_class
        # The device adds the trees that it has grown so far, with the repeated ones.
        self._launch.stand(first_column=first_class, first_tree=(tree - n_done * size) % 2**64)
        super()._launch_round()

    def _n_sound_rounds(self) -> float:
        return super()._n_sound_rounds() * self._groups.per_round
