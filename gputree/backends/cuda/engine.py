"""The resident engine's planter and booster."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.binned import BinnedTable
from gputree.backends.cuda.boosting import CudaScores
from gputree.backends.cuda.device import Device, GpuMemoryError
from gputree.backends.cuda.packing import NO_STEPPING, Packer, Sizes
from gputree.backends.cuda.replay import Replay
from gputree.backends.cuda.resident import LEVELS_UNASKED, ResidentGrower
from gputree.backends.cuda.tables import TableFeed
from gputree.backends.cuda.watching import DeviceWatch
from gputree.backends.protocol import Batch, Boosting
from gputree.core.bags import Bags
from gputree.core.links import AVERAGE
from gputree.core.records import Limits
from gputree.core.rounds import check_finite
from gputree.core.targets import derived_targets
from gputree.core.types import Array
from gputree.model.ensemble import Ensemble, joined
from gputree.model.tree import Tree

Part = TypeVar("Part")

# A node's share of an ensemble's arrays, without categories, and what each further output adds to a leaf.
PACKED_NODE_BYTES, ENTRY_BYTES = 32, 10
# With early stopping, the number of rounds asked for may be far beyond any that is grown.
MAX_HELD_ROUNDS = 4096


class CudaPlanter:
    n_at_once = 1

    def __init__(self, device: Device, binned: BinnedTable, batch: Batch, batch_trees: int) -> None:
        """The batch's targets must be on the device."""
        self._device, self._binned, self._batch = device, binned, batch
        self._n_values = batch.targets.channels.n_leaf_values
        self.batch_trees = self._fitting_trees = batch_trees

    def grow_trees(self, bags: Bags, on_level: Callable[[int, int], None]) -> list[Tree]:
        parts = self._in_fitting_parts(bags, on_level, lambda packer: packer.trees(self._n_values))
        return [tree for part in parts for tree in part]

    def grow_packed(self, bags: Bags, on_level: Callable[[int, int], None]) -> Ensemble:
        def pack(packer: Packer) -> Ensemble:
            packer.make_room(sizes := packer.sizes(1))
            packer.write(**NO_STEPPING)
            return packer.ensemble(sizes, np.zeros(self._n_values), AVERAGE)

        return joined(self._in_fitting_parts(bags, on_level, pack))

    def _in_fitting_parts(
        self, bags: Bags, on_level: Callable[[int, int], None], fetch: Callable[[Packer], Part]
    ) -> list[Part]:
        """A part that turns out too big for the card is halved, and so are all later ones."""
        parts, n_done = [], 0
        while len(keys := bags.keys[n_done : n_done + self._fitting_trees]):
            try:
                parts.append(fetch(self._placed(bags._replace(keys=keys), on_level)))
                n_done += len(keys)
            except GpuMemoryError:
                if len(keys) == 1:
                    raise
                self._fitting_trees = len(keys) // 2
        return parts

    def _placed(self, bags: Bags, on_level: Callable[[int, int], None]) -> Packer:
        bins, targets, limits, _, balance_bags = self._batch
        grower = ResidentGrower(self._device, self._binned, bins, targets, limits, len(bags.keys))
        grower.stages.use_bags(bags)
        if balance_bags:
            grower.balance_bags()
        n_rows = len(bags.keys) * self._binned.n_rows  # the host hears of no fewer
        grower.grow(lambda depth: on_level(depth, n_rows))
        packer = Packer(self._device, grower, 1)
        packer.place(0)
        return packer


class _Rounds(NamedTuple):
    """Those that are queued in full. It is replaced in one step, so it is true wherever Ctrl-C strikes."""

    n_queued: int = 0
    handed_over: tuple[Ensemble, ...] = ()
    n_held: int = 0  # the last ones, which lie in the packer's room
    held_nodes: int = 0  # at most


def _with_implied_depth(limits: Limits) -> Limits:
    """A small leaf budget is a limit of depth too, under which a round asks nothing and can be a graph.

    Most of its levels are then empty, but a graph runs those without the host.
    """
    if limits.max_depth or not limits.max_leaves or limits.max_leaves - 1 > LEVELS_UNASKED:
        return limits
    return replace(limits, max_depth=int(limits.max_leaves) - 1)


class CudaBooster:
    """Queues round after round. Their trees gather on the device, and come down when its room is full.

    The second round is recorded and the later ones replay it, unless the host has a part in each: to call
    a user's loss, or to ask how deep a tree has grown.
    """

    _scores_type = CudaScores

    def __init__(self, feed: TableFeed, binned: BinnedTable, job: Boosting, n_trees: int) -> None:
        self._device = device = feed.device
        self._job, self._rounds, self._room_nodes = job, _Rounds(), 0
        bins, objective, limits, schedule, *_ = job
        self._n_trees = n_trees
        # A user's loss must not be called for rounds that early stopping would never grow.
        self.queue_length = 1 if objective.loss.function else tuning.TUNING.rounds_per_wait
        self._are_rounds_alike = not objective.loss.function
        self._replay: Replay | None = None
        self._n_rounds = device.zeros((1,), np.int32)
        self._history = device.zeros((len(job.watched), self.queue_length), np.float64)
        self._watches = [
            DeviceWatch(feed, rows, job, n_trees, self._history.row(index), self._n_rounds)
            for index, rows in enumerate(job.watched)
        ]

        targets = derived_targets(objective.has_hessians)
        if self._are_rounds_alike:
            limits = _with_implied_depth(limits)
        self._grower = ResidentGrower(
            device, binned, bins, targets, limits, n_trees, bool(job.watched), objective.leaf_outputs
        )
        self._grower.stages.use_schedule(schedule, self._n_rounds)
        self._launch = self._grower.stages.launch
        self._scores = self._scores_type(objective, binned, bins, self._grower.stages)
        self._room_rounds = min(schedule.n_rounds, MAX_HELD_ROUNDS)
        self._packer = Packer(device, self._grower, self._room_rounds)
        self._roots = device.upload(np.arange(n_trees))
        self._launch.stand(
            overflow=self._scores.overflow,
            learning_rate=schedule.learning_rate,
            max_step=objective.loss.max_step,
            first_column=len(job.start.baseline) - objective.n_scores,
            renewed=None,
        )

    @property
    def n_finished(self) -> int:
        return int(min(self._rounds.n_queued, self._n_sound_rounds()))

    def first_means(self) -> Sequence[float]:
        for watch in self._watches:
            watch.measure()
        return self._device.download(self._history)[:, 0].tolist()

    def grow(self, n_rounds: int) -> Iterator[Sequence[float]]:
        n_earlier = self._rounds.n_queued
        for _ in range(n_rounds):
            with self._device.stage("round"):
                self._queue_round()
        history, n_sound = self._device.download(self._history), self._n_sound_rounds()
        # An overflow is no error in a round that early stopping does not reach.
        for n_done in range(n_earlier + 1, n_earlier + n_rounds + 1):
            check_finite(n_done <= n_sound)
            yield history[:, n_done % self.queue_length].tolist()

    def host_scores(self, watch: int) -> Array:
        return self._device.download(self._watches[watch].scores)

    def finished(self) -> Ensemble:
        if self._rounds.n_held:
            self._hand_over(self._packer.sizes(self._rounds.n_held))
        return joined(list(self._rounds.handed_over))

    def _queue_round(self) -> None:
        if self._are_rounds_alike and self._rounds.n_queued:
            self._make_room(self._grower.most_kept_nodes)  # beforehand, since it may wait
            if self._replay:
                self._replay.queue()
            else:
                self._replay = self._device.record(self._launch_round)
                self._are_rounds_alike = self._replay is not None
        else:
            self._launch_round()
        n_queued, handed_over, n_held, held_nodes = self._rounds
        held_nodes += self._grower.most_kept_nodes
        self._rounds = _Rounds(n_queued + 1, handed_over, n_held + 1, held_nodes)

    def _launch_round(self) -> None:
        schedule, launch = self._job.schedule, self._launch
        self._scores.start_round(launch["scale"], schedule, self._n_rounds)
        self._grower.grow()
        self._make_room(self._grower.most_kept_nodes)
        self._packer.place(self._rounds.n_queued - self._rounds.n_held)
        self._packer.write()
        tree = self._roots, launch["step_routes"], self._grower.most_nodes  # that writing gave the routes
        if self._job.objective.loss.leaf_quantile:
            self._packer.write(renewed=self._scores.residuals(*tree).renewed_steps())
        elif self._job.objective.vector_leaves:
            self._packer.write(renewed=self._scores.newton_steps(*tree))
        self._scores.add_routes(self._roots, launch["step_routes"], launch["step_values"])
        with self._device.stage("validation"):
            for watch in self._watches:
                watch.add(launch)
                watch.measure()

    def _n_sound_rounds(self) -> float:
        [overflow] = self._device.download(self._scores.overflow)
        return int(overflow["round"]) - 1 if overflow["has_happened"] else math.inf

    def _make_room(self, round_nodes: int) -> None:
        """For one more round. The true size of the held ones is read only when their bound leaves none."""
        *_, n_held, held_nodes = self._rounds
        if n_held == self._room_rounds:
            self._hand_over(self._packer.sizes(n_held))
        elif n_held and held_nodes + round_nodes > self._room_nodes:
            sizes = self._packer.sizes(n_held)
            self._rounds = self._rounds._replace(held_nodes=sizes.nodes)
            if 2 * sizes.nodes + round_nodes > self._room_nodes:
                self._hand_over(sizes)
        if round_nodes <= self._room_nodes:
            return
        tune, job = tuning.TUNING, self._job
        most_categories = int((job.bins.n_bins + 1)[job.limits.is_categorical].max(initial=0))  # in a split
        n_outputs = job.objective.leaf_outputs
        round_bytes = round_nodes * (
            PACKED_NODE_BYTES + (most_categories + ENTRY_BYTES * (n_outputs - 1)) // 2
        )
        fitting = tune.budget(tune.scratch_budget_bytes, self._device.free_bytes()) // round_bytes
        self._room_nodes = n_nodes = round_nodes * max(min(fitting, self._room_rounds), 1)
        # Lone roots have the most trees and leaves for their nodes, and one tree has the most splits.
        n_trees = min(n_nodes, self._room_rounds * self._n_trees)
        self._packer.make_room(
            Sizes(n_trees, n_nodes, (n_nodes + n_trees) // 2 * n_outputs, 0),
            Sizes(0, n_nodes, 0, n_nodes // 2 * most_categories),
        )

    def _hand_over(self, sizes: Sizes) -> None:
        self._replay = None  # it would go on writing after the rounds that leave here
        part = self._packer.ensemble(sizes, self._job.start.baseline, self._job.objective.loss.link)
        self._rounds = _Rounds(self._rounds.n_queued, (*self._rounds.handed_over, part))
