"""Forests and boosting by resident growth."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.binning import BinnedTable
from gputree.backends.cuda.boosting import CudaScores
from gputree.backends.cuda.device import Device, GpuMemoryError
from gputree.backends.cuda.packing import NO_STEPPING, Packer, Sizes
from gputree.backends.cuda.resident import ResidentGrower
from gputree.core.bags import Bags
from gputree.core.losses import Objective
from gputree.core.records import Limits
from gputree.core.rounds import Schedule, check_finite
from gputree.core.targets import derived_targets
from gputree.core.types import Array
from gputree.data.cuts import Bins
from gputree.model.collection import Collection
from gputree.model.ensemble import ENSEMBLE_FIELDS, Ensemble

# A node's share of an ensemble's arrays, without categories.
PACKED_NODE_BYTES = 32


def collect_forest(
    device: Device,
    grow: Callable[[Bags], ResidentGrower],
    bags: Bags,
    batch_trees: int,
    on_trees: Callable[[int], None],
) -> Collection:
    """Batch after batch. One that turns out too big for the card is halved."""
    collection, n_done = Collection(), 0

    def add_batch(keys: Array) -> None:
        grower = grow(bags._replace(keys=keys))
        grower.stages.launch.stand(**NO_STEPPING)
        packer = Packer(device, grower)
        packer.place()
        sizes = packer.sizes()
        packer.make_room({name: sizes.length(name) for name in ENSEMBLE_FIELDS})
        packer.write()
        packer.hand_over(sizes, collection)

    while len(keys := bags.keys[n_done : n_done + batch_trees]):
        try:
            add_batch(keys)
        except GpuMemoryError:
            if len(keys) == 1:
                raise
            batch_trees = len(keys) // 2
        else:
            n_done += len(keys)
            on_trees(n_done)
    return collection


class Booster:
    """Queues round after round. Their trees gather on the device, and come down when its room is full."""

    def __init__(
        self,
        device: Device,
        binned: BinnedTable,
        bins: Bins,
        objective: Objective,
        limits: Limits,
        schedule: Schedule,
    ) -> None:
        self._device, self._schedule, self._tuning = device, schedule, tuning.TUNING
        self._loss, self._n_trees = objective.loss, len(objective.baseline)
        limits = replace(limits, search=limits.search._replace(restricted=True))
        targets = derived_targets(objective.has_hessians)
        self._grower = ResidentGrower(device, binned, bins, targets, limits, self._n_trees)
        self._launch = self._grower.stages.launch
        self._scores = CudaScores(objective, binned, bins, self._grower.stages)
        self._packer = Packer(device, self._grower)
        self._roots = device.upload(np.arange(self._n_trees))
        self._most_categories = int((bins.n_bins + 1)[limits.is_categorical].max(initial=0))  # in a split
        self._room_nodes = self._held_nodes = 0

    def stretches(self, baseline: Array, length: int, on_rounds: Callable[[int], None]) -> Iterator[Ensemble]:
        """All the rounds, as ensembles of `length` rounds each."""
        schedule, collection = self._schedule, Collection()
        self._launch.stand(
            overflowed=self._scores.overflowed,
            learning_rate=schedule.learning_rate,
            max_step=self._loss.max_step,
            first_column=len(baseline) - self._n_trees,
        )
        for done in range(1, schedule.n_rounds + 1):
            with self._device.stage("round"):
                self._grow(done - 1)
                self._pack(collection, length)
            if done % length == 0 or done == schedule.n_rounds:
                self._hand_over(collection)
                on_rounds(done)
                yield collection.ensemble(baseline, self._loss.link)
                collection = Collection()
            elif done % self._tuning.rounds_per_wait == 0:
                self._held_nodes = self._checked_sizes().nodes
                on_rounds(done)

    def _grow(self, round_: int) -> None:
        n_trees, n_at_once = self._n_trees, self._tuning.rounds_per_wait
        if round_ % n_at_once == 0:
            n_rounds = min(n_at_once, self._schedule.n_rounds - round_)
            self._grower.stages.use_bags(self._schedule.bags(round_ * n_trees, n_rounds * n_trees))
            self._keys = self._launch["keys"]
        first = round_ % n_at_once * n_trees
        self._launch.stand(keys=self._keys.rows(first, first + n_trees))
        self._scores.start_round(self._launch["scale"], self._schedule)
        self._grower.grow()

    def _pack(self, collection: Collection, most_rounds: int) -> None:
        n_nodes = self._grower.most_nodes
        if self._held_nodes and self._held_nodes + n_nodes > self._room_nodes:
            self._hand_over(collection)
        if n_nodes > self._room_nodes:
            self._make_room(n_nodes, most_rounds)
        if not self._held_nodes:
            self._packer.empty()
        self._packer.place()
        self._packer.write()
        self._held_nodes += n_nodes
        routes = self._launch["step_routes"]
        if self._loss.leaf_quantile:  # the first writing gave the routes
            self._packer.write(self._scores.residuals(self._roots, routes, n_nodes).renewed_steps())
        self._scores.add_routes(self._roots, routes, self._launch["step_values"])

    def _make_room(self, round_nodes: int, most_rounds: int) -> None:
        tune = self._tuning
        round_bytes = round_nodes * (PACKED_NODE_BYTES + self._most_categories // 2)
        fitting = tune.budget(tune.scratch_budget_bytes, self._device.free_bytes()) // round_bytes
        self._room_nodes = n_nodes = round_nodes * max(min(fitting, most_rounds), 1)
        # Lone roots have the most trees and leaves for their nodes, and one tree has the most splits.
        n_trees = min(n_nodes, most_rounds * self._n_trees)
        extremes = (
            Sizes(n_trees, n_nodes, (n_nodes + n_trees) // 2, 0),
            Sizes(0, n_nodes, 0, n_nodes // 2 * self._most_categories),
        )
        self._packer.make_room(
            {name: max(sizes.length(name) for sizes in extremes) for name in ENSEMBLE_FIELDS}
        )

    def _hand_over(self, collection: Collection) -> None:
        self._packer.hand_over(self._checked_sizes(), collection)
        self._held_nodes = 0

    def _checked_sizes(self) -> Sizes:
        check_finite(not self._device.download(self._scores.overflowed)[0])
        return self._packer.sizes()
