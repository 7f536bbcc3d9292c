"""Launches the stages of growth. Resident and stepwise growth share them, and write their own work lists.

A method takes bounds on the lengths of the lists. They size the grid, and the kernels read the true ones.
"""

import numpy as np

from gputree.backends.cuda import tuning
from gputree.backends.cuda.binned import BinnedTable
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import growth_program
from gputree.backends.cuda.tiling import WORD_BYTES, shared_bytes, tiles_of
from gputree.backends.sharing import OWN_COLUMN, column_starts, slot_features
from gputree.backends.sizing import histogram_layout
from gputree.core.bags import Bags
from gputree.core.criteria import ENTROPY, GAIN_RATIO, XLOG2X_TABLE_SIZE
from gputree.core.records import CATEGORICAL, MASK_WORDS, SearchRules
from gputree.core.rounds import Schedule
from gputree.core.segments import starts
from gputree.core.targets import Targets
from gputree.core.types import ROW, SUM
from gputree.data.cuts import Bins

BLOCK_WARPS = tuning.BLOCK_THREADS // tuning.WARP_LANES
# The fields of `Growth` in work.cuh that are left to whoever writes the lists.
_LISTED = (
    "histograms nodes splits totals left_totals node_groups split_masks cursors "
    "tally jobs drawn large medium tiny moves tables"
)


class Stages:
    def __init__(
        self,
        device: Device,
        binned: BinnedTable,
        bins: Bins,
        targets: Targets,
        rules: SearchRules,
        n_trees: int,
    ) -> None:
        """The targets' arrays must be on the device."""
        channels, has_categories = targets.channels, CATEGORICAL in rules.roles
        self._device, self._tuning = device, tuning.TUNING
        self._channels, self._has_exact = channels, targets.has_exact
        self._n_trees, self._n_rows = n_trees, binned.n_rows
        self.n_places = n_trees * binned.n_rows
        self.amount_step = 2 if channels.weighted and not channels.has_classes else 1  # as in work.cuh
        self.mask_halves = 4 * MASK_WORDS if has_categories else 0  # of a split's two masks
        n_unshared = self._lay_out_histograms(binned, bins, rules)
        self.histogram_entries = int(self.slot_starts[-1]) * channels.width
        self.histogram_bytes = self.histogram_entries * channels.histogram_type.itemsize

        self.launch = Launcher(
            device,
            growth_program(channels.has_classes, channels.weighted, has_categories),
            **dict.fromkeys(_LISTED.split()),
            binned=binned.cells,
            columns=None,
            feature_places=binned.feature_places,
            n_bins=device.upload(bins.n_bins),
            rows=device.empty((2 * self.n_places,), ROW),
            table_rows=binned.n_rows,
            row_bytes=binned.row_bytes,
            n_features=binned.n_features,
            width=channels.width,
            roles=device.upload(rules.roles),
            groups=device.upload(rules.groups),
            n_group_words=rules.groups.shape[1],
            slot_starts=device.upload(self.slot_starts),
            n_slots=int(self.slot_starts[-1]),
            n_counted=self.n_counted,
            n_unshared=n_unshared,
            n_positions=self.n_positions,
            counts_drawn=self.counts_drawn,
            n_trees=n_trees,
            n_listed=device.empty((n_trees,), ROW),
            root_sums=device.empty((channels.width, n_trees), channels.histogram_type),
            xlog2x_table=None,
        )
        self._place_amounts(targets)
        if rules.criterion in (ENTROPY, GAIN_RATIO):
            entries = device.empty((XLOG2X_TABLE_SIZE,), np.float64)
            self.launch.over_threads("tabulate_xlog2x", XLOG2X_TABLE_SIZE, entries=entries)
            self.launch.stand(xlog2x_table=entries)
        self.draw_bytes = 0  # for each job
        if self.counts_drawn:
            self._prepare_draws(binned)
        # A node that draws few of its features would search the others in vain, if they were shared out.
        self._most_slices = 1 if self.counts_drawn else -(-self.n_positions // tuning.SLICE_FEATURES)
        self._divide_into_tiles()
        self._make_block_room(int(bins.n_bins.max()) + 1, min(rules.max_features, BLOCK_WARPS))

    def dtype(self, record: str) -> np.dtype:
        return self.launch.program.dtype(record)

    def use_rules(self, rules: SearchRules, weight_exponent: int = 0, value_exponent: int = 0) -> None:
        fields = rules.min_weight, rules.l2, rules.l1, weight_exponent, value_exponent
        scale = np.array([fields], self.dtype("Scale"))
        names = (
            "criterion",
            "min_rows",
            "max_features",
            "tree_features",
            "multiway",
            "restricted",
            "random_cuts",
        )
        self.launch.stand(scale=self._device.upload(scale), **{name: getattr(rules, name) for name in names})

    def use_bags(self, bags: Bags) -> None:
        device, bags = self._device, bags.placed(self._n_rows)
        table_rows, lengths = bags.runs.T
        self.launch.stand(
            keys=device.upload(bags.keys),
            schedule_key=0,
            first_tree=0,
            n_rounds=None,
            steps=device.upload(bags.steps),
            n_steps=len(bags.steps),
            run_starts=device.upload(starts(lengths)),
            run_shifts=device.upload(table_rows - starts(lengths)),
            n_runs=len(lengths),
            row_groups=device.upload(bags.groups),
            n_units=bags.n_units,
            class_factors=device.upload(bags.class_factors),
        )

    def use_schedule(self, schedule: Schedule, n_rounds: DeviceArray) -> None:
        """The device then makes each round's keys from its own count of the rounds."""
        self.use_bags(schedule.bags(0, 0))
        self.launch.stand(
            schedule_key=schedule.key[0], first_tree=schedule.n_earlier_trees, n_rounds=n_rounds
        )

    def fill_bags(self) -> None:
        """Leaves the roots' totals in `root_sums`."""
        launch = self.launch
        with self._device.stage("bags"):
            self._device.fill(launch["n_listed"], 0)
            self._device.fill(launch["root_sums"], 0)
            n_shares = min(
                -(-self._n_rows // self._tuning.min_count_rows), -(-launch.max_blocks // self._n_trees)
            )
            launch.per_block("fill_bags", n_shares * self._n_trees)

    def histogram_budget(self) -> int:
        return self._tuning.budget(self._most_histogram_bytes, self._device.free_bytes())

    def empty_histograms(self, n_buffers: int) -> DeviceArray:
        return self._device.empty((n_buffers, self.histogram_entries), self._channels.histogram_type)

    def make_job_room(self, n_jobs: int) -> None:
        self.launch.stand(n_rows_done=self._device.zeros((n_jobs, self._n_tiles), np.int32))

    def make_candidate_room(self, n_large: int, n_small: int) -> None:
        device, tune, candidate = self._device, self._tuning, self.dtype("Candidate")
        n_spread = 0
        if self._most_slices > 1:
            fitting = tune.budget(tune.scratch_budget_bytes, device.free_bytes()) // candidate.itemsize
            n_spread = min(n_small, self.launch.max_blocks, fitting // self.n_positions)
        counters = device.zeros((n_large + n_spread,), np.int32)
        self.launch.stand(
            candidates=device.empty((n_large, self.n_positions), candidate),
            candidate_masks=device.empty((n_large, self.n_positions, self.mask_halves), np.uint32),
            n_positions_done=counters.rows(0, n_large),
            spread_candidates=device.empty((n_spread, self.n_positions), candidate),
            n_slices_done=counters.rows(n_large, len(counters)),
            max_spread=n_spread,
        )

    def copy_columns(self, n_trees: float) -> None:
        """For moving the rows of so many trees, if that pays and there is plenty of room."""
        device, tune, cells = self._device, self._tuning, self.launch["binned"]
        # The copy reads and writes each sector of a row once, and spares each tree about four.
        n_sectors = -(-cells.shape[1] // tuning.SECTOR_BYTES)
        most_bytes = tune.budget(tune.column_budget_bytes, device.free_bytes() // 4)
        if n_sectors < 2 * n_trees and tune.least_copied_bytes <= cells.nbytes <= most_bytes:
            columns = device.empty(cells.shape[::-1], cells.dtype)
            self.launch.over_threads("copy_columns", n_sectors * self._n_rows, copied=columns)
            self.launch.stand(columns=columns)

    def make_draw_room(self, n_jobs: int) -> None:
        self.launch.stand(
            varies=self._device.zeros((n_jobs, self.launch["n_features"]), np.uint8),
            drawn=self._device.empty((n_jobs, self.n_positions), np.int64),
        )

    def mark_varying(self, n_jobs: int) -> None:
        self.launch.over_warps("mark_varying", self.most_pieces(n_jobs))

    def draw(self, n_jobs: int) -> None:
        """List the features that each large node's histogram is to hold."""
        with self._device.stage("draws"):
            self.mark_varying(n_jobs)
            self.launch.over_warps("draw_features", n_jobs)

    def clear(self, n_jobs: int) -> None:
        """The jobs' histograms, where no move has done so."""
        self.launch.per_block("clear_histograms", self._clearing_blocks(n_jobs))

    def count(self, n_rows: int) -> None:
        launch, tune = self.launch, self._tuning
        filling = -(-self._device.multiprocessors * tune.count_blocks_per_multiprocessor // self._n_tiles)
        n_shares = min(filling, n_rows // tune.min_count_rows + 1)
        with self._device.stage("histogram"):
            kernel = "count_drawn_rows" if self.counts_drawn else "count_rows"
            launch.per_block(kernel, n_shares * self._n_tiles, self._tile_bytes)

    def search(self, n_large: int, n_medium: int, n_tiny: int) -> None:
        launch = self.launch
        medium = min(n_medium * self._most_slices, self._most_medium_blocks)
        large = launch.blocks_for(n_large * self.n_positions * tuning.WARP_LANES)
        tiny = launch.blocks_for(n_tiny * self._most_slices * tuning.WARP_LANES)
        with self._device.stage("split"):
            if self._has_exact:
                launch.over_warps("mark_mixed_nodes", n_large * tuning.PURITY_SLICES)
            launch.per_block(
                "search_nodes",
                medium + large + tiny,
                self._block_bytes,
                medium_blocks=medium,
                large_blocks=large,
            )

    def move(self, n_moves: int, n_jobs: int = 0) -> None:
        """Also clears the histograms of the children's jobs."""
        n_blocks = self.launch.blocks_for(self.most_pieces(n_moves) * tuning.WARP_LANES)
        with self._device.stage("partition"):
            self.launch.per_block("move_rows", max(n_blocks, self._clearing_blocks(n_jobs)))

    def most_pieces(self, n_runs: int) -> int:
        return self.n_places // tuning.PIECE_ROWS + n_runs

    def _clearing_blocks(self, n_jobs: int) -> int:
        return self.launch.blocks_for(n_jobs * self.histogram_entries // 16 + 1)

    def _lay_out_histograms(self, binned: BinnedTable, bins: Bins, rules: SearchRules) -> int:
        """Returns how many of their columns hold one feature's bins."""
        self.slot_starts, self.counts_drawn = histogram_layout(bins, rules)
        self.n_positions = rules.max_features if self.counts_drawn else rules.tree_features
        self.medium_rows = self._tuning.medium_rows
        self._most_histogram_bytes = self._tuning.histogram_budget_bytes
        self.n_counted = len(self.slot_starts) - 1
        if self.counts_drawn or binned.places is None:
            return self.n_counted
        self.slot_starts = column_starts(binned.places)
        self.n_counted = len(self.slot_starts) - 1
        # A block reads a node's rows once for each feature, and a stored histogram once for each column.
        fewer_rows = self.medium_rows * self.n_counted // binned.n_features
        self.medium_rows = min(max(fewer_rows, tuning.WARP_LANES), self.medium_rows)
        # So many more histograms must not take the memory that sharing has saved.
        in_proportion = max(binned.cells.nbytes, self._tuning.scratch_budget_bytes)
        self._most_histogram_bytes = min(self._most_histogram_bytes, in_proportion)
        return int(np.count_nonzero(binned.places["common"] == OWN_COLUMN))

    def _prepare_draws(self, binned: BinnedTable) -> None:
        places, n_features = binned.places, binned.n_features
        self.draw_bytes = n_features + 8 * self.n_positions
        if places is None:
            self.launch.stand(
                column_starts=None, slot_features=None, n_columns=n_features, n_own_columns=n_features
            )
            return
        self.launch.stand(
            column_starts=self._device.upload(column_starts(places)),
            slot_features=self._device.upload(slot_features(places)),
            n_columns=places["column"].max() + 1,
            n_own_columns=np.count_nonzero(places["common"] == OWN_COLUMN),
        )

    def _place_amounts(self, targets: Targets) -> None:
        device, launch = self._device, self.launch
        labels, exact, weights, values = map(
            device.upload, (targets.labels, targets.exact, targets.weights, targets.values)
        )
        launch.stand(labels=labels, exact=exact, whole_weights=targets.whole_weights)
        launch.stand(weights=weights, values=values, given_weights=None, given_values=None, tree_step=0)
        if targets.per_tree:
            launch.stand(given_weights=weights, given_values=values, tree_step=self._n_rows)
        n_places = self.n_places if targets.per_tree else self._n_rows
        if self.amount_step == 2:
            pairs = device.empty((2 * n_places,), SUM)
            launch.stand(weights=pairs, values=pairs.rows(min(n_places, 1), len(pairs)))
            if not targets.per_tree:
                launch.over_threads("pair_amounts", n_places, lone_weights=weights, lone_values=values)
        elif targets.per_tree:
            n_values = 0 if self._channels.has_classes else n_places
            launch.stand(weights=device.empty((n_places,), SUM), values=device.empty((n_values,), SUM))

    def _divide_into_tiles(self) -> None:
        tune, channels = self._tuning, self._channels
        max_bytes = min(tune.tile_bytes, self._device.max_shared_bytes)
        tiles = tiles_of(self.slot_starts, channels, max_bytes, tune.max_tile_words)
        self._n_tiles = len(tiles)
        plane_words = max(tile.plane_words for tile in tiles)
        self._tile_bytes = shared_bytes(plane_words, channels) or WORD_BYTES  # for `block_completes`
        self.launch.stand(
            tiles=self._device.upload(np.array(tiles, self.dtype("Tile"))),
            n_tiles=self._n_tiles,
            plane_words=plane_words,
            least_pieces=max(tune.min_count_rows // tuning.PIECE_ROWS, 1),
        )

    def _make_block_room(self, feature_slots: int, n_at_once: int) -> None:
        """In shared memory if the largest feature fits there, and otherwise in device memory."""
        device, tune, channels = self._device, self._tuning, self._channels
        slot_bytes, n_slots = channels.width * channels.histogram_type.itemsize, n_at_once * feature_slots
        room_bytes = min(tune.search_bytes, device.max_shared_bytes) - tuning.SEARCH_STATIC_BYTES
        shared_slots = room_bytes // slot_bytes
        n_blocks, self._block_bytes, in_memory = self.launch.max_blocks, 0, None
        if feature_slots <= shared_slots:
            n_slots = min(n_slots, shared_slots)
            self._block_bytes = n_slots * slot_bytes
        else:
            fitting = tune.budget(tune.scratch_budget_bytes, device.free_bytes()) // (n_slots * slot_bytes)
            n_blocks = max(min(fitting, n_blocks, self.n_places // tuning.WARP_LANES), 1)
            in_memory = device.empty((n_blocks, n_slots * channels.width), channels.histogram_type)
        self.launch.stand(block_histograms=in_memory, block_slots=n_slots)
        self._most_medium_blocks = n_blocks
