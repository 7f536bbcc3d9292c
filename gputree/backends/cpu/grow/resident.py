"""Resident growth on a CPU: Python makes room, and compiled code grows a whole tree."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from gputree.backends.cpu import tuning
from gputree.backends.cpu.grow.books import DEPTH, N_CLOSED_ROWS, N_COUNTERS, N_NODES, Books
from gputree.backends.cpu.grow.leaf_budget import Budget, Heap
from gputree.backends.cpu.grow.packer import Packer, Writer
from gputree.backends.cpu.grow.partition import Moving, most_pieces
from gputree.backends.cpu.grow.state import FOR_BUDGETS, FOR_COPIES, Node, Piece, record_words
from gputree.backends.cpu.grow.subtrees import Subtrees, SubtreeScratch
from gputree.backends.cpu.grow.waves import N_WAVE_COUNTERS, Waves, grow_tree
from gputree.backends.cpu.grow.workspace import Problem, Workspace
from gputree.backends.cpu.table.binned import BinnedTable
from gputree.backends.protocol import Batch
from gputree.core.bags import Bags, balanced
from gputree.core.links import AVERAGE
from gputree.core.records import Limits
from gputree.core.types import BIN, BYTE_VALUES, MAX_ROWS, SUM
from gputree.model.ensemble import Ensemble
from gputree.model.tree import Tree

# Calls from Python take a small forest's trees in batches of about so many rows.
BATCH_ROWS = 1 << 16


class ResidentGrower:
    """Grows one tree after another. Its team must be at work."""

    def __init__(self, workspace: Workspace, limits: Limits) -> None:
        self.workspace, self._limits = workspace, limits
        growth, targets, tune = workspace.growth, workspace.targets, workspace.tuning
        FOR_BUDGETS.link_if(limits.max_leaves)
        n_buffers = workspace.room.n_buffers
        self.books = books = Books.scratch(
            growth=growth,
            max_depth=min(MAX_ROWS if limits.max_depth is None else limits.max_depth, MAX_ROWS),
            min_rows_to_split=min(limits.min_rows_to_split, MAX_ROWS + 1),
            min_impurity_decrease=limits.min_impurity_decrease,
            is_categorical=limits.is_categorical.astype(np.uint8),
            derived=targets.derived,
            counters=N_COUNTERS,
            n_buffers=n_buffers,
            is_buffer_taken=n_buffers,
        )
        self._is_best_first = bool(limits.max_leaves) and not targets.has_exact
        # Its columns are work enough for all threads, and are searched tile by tile while they are in cache.
        self._is_wide = (
            workspace.room.subtracts and workspace.buffers[:1].nbytes > tune.cached_histogram_bytes
        )
        max_members = min(
            2 if self._is_best_first or self._is_wide else tune.max_wave_nodes, self.most_leaves
        )
        counting = workspace.counting(max_members)
        self.waves = Waves.scratch(
            books=books,
            budget=Budget.scratch(books=books, max_splits=(limits.max_leaves or 1) - 1, n_splits=1),
            subtrees=Subtrees(books=books, counting=counting, scratches=self._subtree_scratches()),
            counting=counting,
            moving=Moving(growth=growth, scratches=workspace.move_scratches),
            scratches=workspace.search_scratches,
            subtree_rows=self._subtree_rows(),
            max_members=max_members,
            n_reserved=min(n_buffers, 1) if self._is_best_first else -(-n_buffers // 4),
            counters=N_WAVE_COUNTERS,
            members=max_members,
            records=workspace.n_threads * 2 * max_members * record_words(growth),
        )
        self.writer = Writer(books, workspace.bins)
        # Memory that is never touched costs nothing. Boosting cannot start a tree again, so it takes all.
        node_bytes = Node.dtype.itemsize + 8 * (growth.width + growth.rules.n_group_words)
        self._make_room(MAX_ROWS if targets.derived else tune.node_budget_bytes // node_bytes)

    @property
    def most_leaves(self) -> int:
        """With those of proposed splits."""
        n_leaves = max(self.workspace.growth.table.n_rows // self._limits.search.min_rows, 1)
        n_leaves = min(n_leaves, 1 << min(self.books.max_depth, MAX_ROWS.bit_length()))
        return min(n_leaves, 2 * (self._limits.max_leaves or 0)) if self._is_best_first else n_leaves

    def grow(self, bag: Bags, balance_bag: bool, on_level: Callable[[int, int], None]) -> None:
        """`on_level` gets the depth reached, and the rows in play."""
        workspace, books = self.workspace, self.books
        if balance_bag:
            bag = balanced(bag, workspace.fill_bags(bag)[:, : workspace.growth.n_classes])
        workspace.use_bags(bag)

        def report() -> None:
            on_level(
                int(books.counters[DEPTH]), workspace.growth.table.n_rows - int(books.counters[N_CLOSED_ROWS])
            )

        while True:
            workspace.team.lead(partial(grow_tree, self.waves, workspace.bagging), report)
            if books.counters[N_NODES] <= books.node_capacity:
                # The counters lag, since subtrees report only now and then.
                nodes: Any = workspace.growth.nodes
                return on_level(max(int(nodes["depth"][: books.counters[N_NODES]].max()) - 1, 0), 0)
            self._make_room(workspace.tuning.node_room_factor * books.node_capacity)

    def _subtree_rows(self) -> int:
        workspace, n_rows = self.workspace, self.workspace.growth.table.n_rows
        if self._limits.max_leaves:
            return 0
        if workspace.n_threads > 1:
            n_rows //= workspace.n_threads * workspace.tuning.subtrees_per_thread
        if self._is_wide:
            n_rows = min(n_rows, workspace.room.small_rows)
        n_rows = min(n_rows, workspace.tuning.max_task_cells // workspace.growth.histograms.row_cells)
        return min(n_rows, workspace.tuning.boosting_subtree_rows) if workspace.targets.derived else n_rows

    def _subtree_scratches(self) -> Any:
        workspace, growth, tune = self.workspace, self.workspace.growth, self.workspace.tuning
        row_bytes = growth.table.row_bytes + (2 if growth.is_plain else 16)
        # Boosting's scores, and the lists of a packed table, go by the table's own numbers of rows.
        may_copy = not (workspace.targets.derived or growth.layout.is_packed)
        repays = may_copy and growth.table.n_rows * row_bytes > tune.compact_bytes
        FOR_COPIES.link_if(repays)
        return SubtreeScratch.several(
            SubtreeScratch.allocate(
                growth,
                tune.compact_bytes // row_bytes if repays else 0,
                search=workspace.search_scratches[thread],
                moves=workspace.move_scratches[thread],
                first_buffer=thread * workspace.room.n_buffers // workspace.n_threads,
            )
            for thread in range(workspace.n_threads)
        )

    def _make_room(self, n_nodes: int) -> None:
        growth, waves = self.workspace.growth, self.waves
        n_nodes = min(max(n_nodes, 1), 2 * self.most_leaves - 1, MAX_ROWS)
        n_leaves = n_nodes // 2 + 1
        growth.update(
            nodes=Node.empty(n_nodes),
            totals=np.empty((n_nodes, growth.width), SUM),
            node_groups=np.empty((n_nodes, growth.rules.n_group_words), np.int64),
            tables=np.empty((n_leaves if self._limits.is_categorical.any() else 0, BYTE_VALUES), BIN),
            cursors=np.empty(n_nodes, np.int64),
        )
        moments = np.empty(2 * n_nodes if growth.has_exact else 0)
        self.books.update(node_capacity=n_nodes, gains=np.empty(n_nodes), moments=moments)
        # Without a budget, only nodes that are too large for a subtree have children in these lists.
        n_listed = min(n_leaves, (growth.table.n_rows // (waves.subtree_rows + 1) + 1))
        waves.update(pending=np.empty(n_listed, np.int64), chosen=np.empty(2 * n_listed, np.int64))
        waves.moving.update(pieces=Piece.empty(most_pieces(growth, 2 * n_listed, growth.table.n_rows)))
        waves.subtrees.update(by_rows=Heap.allocate(n_leaves), roots=np.empty(n_leaves, np.int64))
        n_ranked = n_leaves if self._limits.max_leaves else 0
        waves.budget.update(
            proposals=Heap.allocate(n_ranked),
            priorities=np.empty(2 * n_ranked),
            best_priorities=Heap.allocate(n_ranked + 1),
        )


class CpuPlanter:
    """The threads share one tree, or each take trees of a forest."""

    def __init__(self, table: BinnedTable, batch: Batch, n_threads: int) -> None:
        self._batch, n_trees = batch, len(batch.bags.keys)
        self.n_at_once = min(n_threads, n_trees)
        fair_trees = n_trees // (self.n_at_once * tuning.TUNING.tasks_per_thread)
        self.batch_trees = max(min(BATCH_ROWS // len(table.rows), fair_trees), 1)
        self._problem = Problem(table, batch.bins, batch.targets, batch.limits.search)
        self._n_threads_each = n_threads // self.n_at_once
        self._idle = list[tuple[ResidentGrower, Packer]]()

    def grow_trees(self, bags: Bags, on_level: Callable[[int, int], None]) -> list[Tree]:
        with self._grower() as (grower, _):
            return [grower.writer.tree() for _ in self._grown(grower, bags, on_level)]

    def grow_packed(self, bags: Bags, on_level: Callable[[int, int], None]) -> Ensemble:
        with self._grower() as (grower, packer):
            packer.empty()
            for _ in self._grown(grower, bags, on_level):
                grower.writer.pack_into(packer)
            return packer.ensemble(np.zeros(self._batch.targets.channels.n_leaf_values), AVERAGE)

    def _grown(
        self, grower: ResidentGrower, bags: Bags, on_level: Callable[[int, int], None]
    ) -> Iterator[None]:
        for key in bags.keys[:, None]:
            grower.grow(bags._replace(keys=key), self._batch.balance_bags, on_level)
            yield

    @contextmanager
    def _grower(self) -> Iterator[tuple[ResidentGrower, Packer]]:
        try:
            grower, packer = self._idle.pop()
        except IndexError:
            workspace = Workspace(
                self._problem, 1, self._problem.team(self._n_threads_each, 1, self._batch.limits.max_depth)
            )
            grower, packer = ResidentGrower(workspace, self._batch.limits), Packer()
        with grower.workspace.team:
            yield grower, packer
        self._idle.append((grower, packer))
