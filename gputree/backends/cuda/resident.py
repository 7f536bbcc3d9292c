"""Resident growth: the device keeps the books, and the host only launches level after level.

The host knows bounds on a level's size, never its nodes. It asks for the true counts when the bounds
might overflow the room for nodes, and now and then to learn whether any node is still open.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gputree.backends.byte_routes import BYTE_WIDTH
from gputree.backends.cuda import tuning
from gputree.backends.cuda.binned import BinnedTable
from gputree.backends.cuda.device import Device, GpuMemoryError
from gputree.backends.cuda.stages import Stages
from gputree.core.records import Limits
from gputree.core.targets import Targets
from gputree.core.types import BYTE_VALUES, MAX_ROWS, NODE, SUM
from gputree.data.cuts import Bins
from gputree.model.tree import ROUTE

MAX_NODES = 2**31 - 1
# A depth limit may lie far beyond the tree's true depth, so from here on the host asks in spite of it.
LEVELS_UNASKED = 32
# Under a leaf budget, room is taken at once for so many full levels.
BUDGETED_LEVELS = 64
FIRST_LEVEL_ROOM = 64


class _NodeArray(NamedTuple):
    dtype: np.dtype
    width: tuple[int, ...] = ()
    nodes_per_element: int = 1

    def shape(self, capacity: int) -> tuple[int, ...]:
        return (-(-capacity // self.nodes_per_element), *self.width)


class ResidentGrower:
    """Grows a batch of trees, as often as asked. Their nodes stay in `stages.launch` for packing."""

    def __init__(
        self,
        device: Device,
        binned: BinnedTable,
        bins: Bins,
        targets: Targets,
        limits: Limits,
        n_trees: int,
        is_watched: bool = False,
        leaf_outputs: int = 1,
    ) -> None:
        """If it `is_watched`, packing also writes a round in the form that routes raw rows."""
        assert binned.cuts is not None
        self._device, self._tuning, self._targets, self._limits = device, tuning.TUNING, targets, limits
        self.n_trees, self._n_rows, self._is_watched = n_trees, binned.n_rows, is_watched
        self.leaf_outputs = leaf_outputs  # in boosting
        self.stages = stages = Stages(device, binned, bins, targets, limits.search, n_trees)
        self._launch = stages.launch
        stages.use_rules(limits.search, targets.weight_exponent, targets.value_exponent)
        self._find_bounds()
        # What the last growth came to: the levels that were launched, and a bound on the nodes.
        self.n_levels = self.most_nodes = 0
        self._expected_levels = 2 * self._tuning.levels_per_wait

        self._launch.stand(
            **binned.cuts._asdict(),
            is_categorical=device.upload(limits.is_categorical.view(np.uint8)),
            level_starts=device.empty((FIRST_LEVEL_ROOM,), NODE),
            block_splits=device.empty((self._launch.max_blocks,), NODE),
            tally=device.empty((1,), stages.dtype("Tally")),
            max_depth=self._max_levels,
            min_rows_to_split=limits.min_rows_to_split,
            min_impurity_decrease=limits.min_impurity_decrease,
            bounded=limits.search.bounded,
            derived=targets.derived,
            kept_splits=device.empty((n_trees, self._max_splits), NODE),
            n_kept_splits=device.empty((n_trees,), NODE),
            max_splits=self._max_splits,
            watch_routes=None,
        )
        self._make_histogram_room()
        self._make_node_room()
        if self._max_levels > 1:
            stages.copy_columns(math.inf if targets.derived else n_trees)  # boosting grows round after round

    @property
    def most_kept_nodes(self) -> int:
        """Of the last growth, without those that a leaf budget has trimmed."""
        if not self._max_splits:
            return self.most_nodes
        return min(self.most_nodes, self.n_trees * (2 * self._max_splits + 1))

    def balance_bags(self) -> None:
        """Give the classes in each bag equal shares of its weight."""
        n_classes = self._targets.channels.n_classes
        self.stages.fill_bags()
        self._launch.stand(class_factors=self._device.empty((self.n_trees, n_classes), np.float64))
        self._launch.over_threads("balance_bags", self.n_trees, n_classes=n_classes)

    def grow(self, on_level: Callable[[int], None] | None = None) -> None:
        """From the bags that `stages` uses."""
        launch = self._launch
        self.stages.fill_bags()
        self._device.fill(launch["tally"], 0)
        launch.over_threads("plant_trees", self.n_trees, large_rows=self._large_rows(0))
        self.n_levels, self.most_nodes = 0, self.n_trees
        level_size = n_open = self.n_trees
        has_large, asking_depths = True, self._asking_depths()
        next_asking = next(asking_depths)
        for depth in range(self._max_levels):
            if depth == next_asking or self._nodes_after(n_open) > self._capacity:
                if depth == next_asking:
                    next_asking = next(asking_depths)
                [tally] = self._device.download(launch["tally"])
                self.most_nodes, has_large = int(tally["n_nodes"]), tally["n_large"] > 0
                n_open = int(tally["n_large"] + tally["n_medium"] + tally["n_tiny"])
                self._expected_levels = int(tally["n_levels"]) + 1
                if not n_open:
                    break
                self._enlarge(self._nodes_after(n_open))
            if on_level:
                on_level(depth)
            with self._device.stage(f"level {depth}"):
                self._search(depth, n_open, has_large)
                self._branch_out(depth, level_size, n_open)
            self.n_levels, self.most_nodes = depth + 1, self._nodes_after(n_open)
            level_size = 2 * min(n_open, self._max_level_splits)
            n_open = min(level_size, self._max_open)
        with self._device.stage("values"):
            self._find_values()

    def _find_bounds(self) -> None:
        limits, n_trees = self._limits, self.n_trees
        most_leaves = max(self._n_rows // limits.search.min_rows, 1)
        self._max_levels = int(min(limits.max_depth or MAX_ROWS, most_leaves - 1))
        self._max_open = self._max_level_splits = n_trees * (most_leaves // 2)
        most_leaves = min(most_leaves, 2 ** min(self._max_levels, 31))
        self._max_nodes = n_trees * (2 * most_leaves - 1)
        # Zero without a leaf budget, or with one that cannot bind.
        self._max_splits = (
            int(limits.max_leaves - 1) if limits.max_leaves and limits.max_leaves < most_leaves else 0
        )
        if self._max_splits and not self._targets.has_exact:  # whose ties go on growing
            self._max_levels = min(self._max_levels, self._max_splits)
            self._max_level_splits = min(self._max_level_splits, n_trees * self._max_splits)
            self._max_nodes = min(self._max_nodes, n_trees + 2 * self._max_levels * self._max_level_splits)

    def _asking_depths(self) -> Iterator[int]:
        """From just beyond the last growth's depth on, in steps that lengthen."""
        first = max(self._expected_levels, LEVELS_UNASKED if self._limits.max_depth else 0)
        step = self._tuning.levels_per_wait
        return itertools.accumulate(itertools.count(step, step), initial=first)

    def _nodes_after(self, n_open: int) -> int:
        return min(self.most_nodes + 2 * min(n_open, self._max_level_splits), self._max_nodes)

    def _search(self, depth: int, n_open: int, has_large: bool) -> None:
        n_large = 0
        if has_large and self._large_rows(depth) < self._n_rows:
            n_jobs = self._n_jobs(depth)
            n_large = min(2 * n_jobs, n_open)
            if self.stages.counts_drawn:
                self.stages.draw(n_jobs)
            if not depth:
                self.stages.clear(n_jobs)
            self.stages.count(self.stages.n_places)
        n_medium = n_open if n_large else min(n_open, self.stages.n_places // tuning.WARP_LANES)
        self.stages.search(n_large, n_medium, n_open)

    def _branch_out(self, depth: int, level_size: int, n_open: int) -> None:
        launch = self._launch
        if depth + 2 >= len(launch["level_starts"]):
            launch.stand(level_starts=self._device.enlarged(launch["level_starts"], 4 * depth))
        with self._device.stage("books"):
            if self._max_splits:
                launch.per_block("admit_splits", self.n_trees, depth=depth)
            n_blocks = 1 if level_size <= self._tuning.one_block_nodes else launch.blocks_for(level_size)
            if n_blocks > 1:
                launch.per_block("accept_splits", n_blocks, depth=depth)
            launch.per_block("branch_out", n_blocks, depth=depth, large_rows=self._large_rows(depth + 1))
        if depth + 1 < self._max_levels or self._targets.has_exact:
            self.stages.move(n_open, self._n_jobs(depth + 1))

    def _find_values(self) -> None:
        """Class shares and Newton steps need nothing more, unless they must keep an order."""
        launch, levels = self._launch, range(self.n_levels)

        def most_in(depth: int) -> int:
            return min(self.n_trees << min(depth, 31), self.most_nodes)

        if self._targets.has_exact:
            n_leaves = (self.most_nodes + self.n_trees) // 2
            launch.over_threads("list_leaves", self.most_nodes)
            launch.over_warps("target_ranges", self.stages.most_pieces(n_leaves))
            launch.over_threads("scale_leaves", n_leaves)
            launch.over_warps("target_moments", self.stages.most_pieces(n_leaves))
            launch.over_threads("value_leaves", n_leaves)
            for depth in reversed(levels):
                launch.over_threads("pool_children", most_in(depth), depth=depth)
        if self._limits.search.bounded:
            for depth in levels:
                launch.over_threads("clip_values", most_in(depth), depth=depth)

    def _n_jobs(self, depth: int) -> int:
        return min(self._most_jobs(depth), self._max_jobs)

    def _most_jobs(self, depth: int) -> int:
        """If every node above the usual size got a histogram. With subtraction, siblings share a job."""
        doublings = depth if self.stages.counts_drawn else max(depth - 1, 0)
        most_jobs = min(
            self.n_trees << min(doublings, 31), self._max_level_splits << self.stages.counts_drawn
        )
        return min(most_jobs, self.stages.n_places // (self.stages.medium_rows + 1))

    def _large_rows(self, depth: int) -> int:
        """Nodes of more rows get a histogram. It rises until the buffers cannot run short."""
        if self._most_jobs(depth) <= self._max_jobs:
            return min(self.stages.medium_rows, MAX_ROWS)
        return min(max(self.stages.medium_rows, self.stages.n_places // (self._max_jobs + 1)), MAX_ROWS)

    def _make_histogram_room(self) -> None:
        device, stages = self._device, self.stages
        # With subtraction a job has two nodes, and their parents' buffers are still in use.
        job_nodes, job_buffers = (1, 1) if stages.counts_drawn else (2, 4)
        candidate_bytes = stages.n_positions * (stages.dtype("Candidate").itemsize + 4 * stages.mask_halves)
        job_bytes = job_buffers * stages.histogram_bytes + job_nodes * candidate_bytes + stages.draw_bytes
        fitting = stages.histogram_budget() // job_bytes
        self._max_jobs = min(self._most_jobs(max(self._max_levels - 1, 0)), max(fitting, 1))
        stages.make_job_room(self._max_jobs)
        stages.make_candidate_room(job_nodes * self._max_jobs, min(self._max_open, self._max_nodes // 2))
        if stages.counts_drawn:
            stages.make_draw_room(self._max_jobs)
        self._launch.stand(
            histograms=stages.empty_histograms(job_buffers * self._max_jobs),
            jobs=device.empty((self._max_jobs,), stages.dtype("Job")),
            large=device.empty((job_nodes * self._max_jobs,), NODE),
            max_jobs=self._max_jobs,
        )

    def _node_arrays(self) -> dict[str, _NodeArray]:
        record, width = self.stages.dtype, (self._targets.channels.width,)
        arrays = {
            "nodes": _NodeArray(record("Node")),
            "splits": _NodeArray(record("Split")),
            "places": _NodeArray(record("Place")),
            "totals": _NodeArray(np.dtype(SUM), width),
            "left_totals": _NodeArray(np.dtype(SUM), width),
            "node_groups": _NodeArray(np.dtype(np.int64), (self._limits.search.groups.shape[1],)),
            "split_masks": _NodeArray(np.dtype(np.uint32), (self.stages.mask_halves,)),
            "cursors": _NodeArray(np.dtype(np.int64)),
            "medium": _NodeArray(np.dtype(NODE)),
            "tiny": _NodeArray(np.dtype(NODE)),
            "moves": _NodeArray(record("Move"), (), 2),
        }
        if self._limits.is_categorical.any():
            arrays["tables"] = _NodeArray(np.dtype(np.uint8), (BYTE_VALUES,), 2)
        if self._max_splits:
            arrays["ranks"] = _NodeArray(record("Rank"))
        if self._is_watched:
            arrays["watch_routes"] = _NodeArray(np.dtype(np.uint8), (ROUTE.itemsize,))
        if self._targets.has_exact:
            arrays["leaves"] = _NodeArray(record("Leaf"))
        if self._targets.derived:
            arrays["step_routes"] = _NodeArray(np.dtype(np.uint32), (BYTE_WIDTH,))
            arrays["step_values"] = _NodeArray(np.dtype(np.float64), (self.leaf_outputs,))
        return arrays

    def _make_node_room(self) -> None:
        """Under a depth limit, all that could be needed if the budget allows, which spares waits."""
        device, tune, arrays = self._device, self._tuning, self._node_arrays()
        pair_bytes = sum(int(np.prod(own.shape(2))) * own.dtype.itemsize for own in arrays.values())
        fitting = 2 * tune.budget(tune.node_budget_bytes, device.free_bytes()) // pair_bytes
        likely = max(self.stages.n_places // 4, BUDGETED_LEVELS * 2 * self._max_splits * self.n_trees)
        wanted = self._max_nodes if self._limits.max_depth else min(self._max_nodes, likely)
        self._capacity = max(min(wanted, fitting), self.n_trees)
        room: dict[str, Any] = {
            name: device.empty(own.shape(self._capacity), own.dtype) for name, own in arrays.items()
        }
        self._launch.stand(**room)

    def _enlarge(self, n_nodes: int) -> None:
        if n_nodes <= self._capacity:
            return
        if n_nodes > MAX_NODES:
            raise GpuMemoryError(f"A GPU can hold {MAX_NODES:,} nodes at once, and these trees need more.")
        self._capacity = min(max(n_nodes, 2 * self._capacity), self._max_nodes, MAX_NODES)
        for name, own in self._node_arrays().items():
            self._launch.stand(
                **{name: self._device.enlarged(self._launch[name], own.shape(self._capacity)[0])}
            )
