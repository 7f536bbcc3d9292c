"""Resident growth on a CPU: Python starts the steps, and handles no node."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gputree.backends.cpu.grow.books import N_COUNTERS, N_NODES, N_PENDING, N_SUBTREES, N_WAVE, Books
from gputree.backends.cpu.grow.histogram import Counting, count_step
from gputree.backends.cpu.grow.packer import Packer
from gputree.backends.cpu.grow.partition import Moving, move_step
from gputree.backends.cpu.grow.state import CountTask, Node, Piece
from gputree.backends.cpu.grow.subtrees import subtree_step
from gputree.backends.cpu.grow.waves import open_roots, plan_moves, plan_wave, settle_step
from gputree.backends.cpu.grow.workspace import Workspace
from gputree.core.bags import Bags, balanced
from gputree.core.records import Limits
from gputree.core.types import BIN, BYTE_VALUES, MAX_ROWS, SUM, Array


class ResidentGrower:
    """Grows the workspace's number of trees, again and again. Its team must be at work."""

    def __init__(self, workspace: Workspace, limits: Limits) -> None:
        self.workspace, self._limits = workspace, limits
        growth, targets, tune = workspace.growth, workspace.targets, workspace.tuning
        n_rows, subtree_rows = workspace.n_trees * growth.table.n_rows, self._subtree_rows()
        most_waiting = n_rows // (subtree_rows + 1)
        self.books = Books(
            growth=growth,
            max_depth=min(MAX_ROWS if limits.max_depth is None else limits.max_depth, MAX_ROWS),
            min_rows_to_split=min(limits.min_rows_to_split, MAX_ROWS + 1),
            min_impurity_decrease=limits.min_impurity_decrease,
            is_categorical=limits.is_categorical.astype(np.uint8),
            derived=targets.derived,
            weight_exponent=targets.weight_exponent,
            value_exponent=targets.value_exponent,
            counters=np.zeros(N_COUNTERS, np.int64),
            n_buffers=workspace.room.n_buffers,
            is_buffer_taken=np.zeros(workspace.room.n_buffers, np.int64),
            leaves_need_rows=targets.has_exact,
            pending=np.empty(most_waiting, np.int64),
            wave=np.empty(2 * most_waiting, np.int64),
            counted=np.empty(2 * most_waiting, np.int64),
            count_tasks=CountTask.empty(workspace.most_count_tasks(most_waiting)),
            pieces=Piece.empty(2 * most_waiting + n_rows // tune.piece_rows),
            subtree_rows=subtree_rows,
            n_tasks=workspace.n_tasks,
            min_task_cells=workspace.min_task_cells,
            max_task_cells=tune.max_task_cells,
            max_task_rows=workspace.max_task_rows,
        )
        self._counting = Counting(growth=growth, tasks=self.books.count_tasks)
        self._moving = Moving(growth=growth, pieces=self.books.pieces)
        self.packer = Packer(self.books, workspace.bins, workspace.team)
        # Memory that is never touched costs nothing. Boosting cannot start a tree again, so it takes all.
        node_bytes = Node.dtype.itemsize + 8 * (growth.width + growth.rules.n_group_words)
        self._make_room(self._most_nodes() if targets.derived else tune.node_budget_bytes // node_bytes)

    def grow(self, bags: Bags, balance_bags: bool, on_level: Callable[[int, int], None] | None) -> None:
        """Tree i then has its root in node i. `on_level` gets the depth reached, and the rows in play."""
        workspace, books = self.workspace, self.books
        channels = workspace.targets.channels
        if balance_bags:
            bags = balanced(bags, workspace.fill_bags(bags)[:, : channels.n_classes])
        while True:
            self._grow_from(bags, on_level)
            if books.counters[N_NODES] <= books.node_capacity:
                return
            self._make_room(workspace.tuning.node_room_factor * books.node_capacity)

    def _grow_from(self, bags: Bags, on_level: Callable[[int, int], None] | None) -> None:
        workspace, books, team = self.workspace, self.books, self.workspace.team
        root_totals, counters = workspace.fill_bags(bags), books.counters
        n_trees = len(root_totals)
        books.growth.totals[:n_trees] = root_totals
        books.growth.node_groups[:n_trees] = -1
        counters[:] = 0
        counters[N_NODES] = n_trees
        report = self._reporter(on_level, root_totals) if on_level else None

        open_roots(books, workspace.bagging.keys, n_trees)
        books.update(n_reserved=-(-books.n_buffers // 4))
        while counters[N_PENDING]:
            team.run(count_step, self._counting, plan_wave(books), report)
            team.run(settle_step, books, int(counters[N_WAVE]), report)
            team.run(move_step, self._moving, plan_moves(books), report)
            if report:
                report()
        books.update(n_reserved=0)
        books.subtrees[: counters[N_SUBTREES]].sort()
        team.run(subtree_step, books, int(counters[N_SUBTREES]), report)
        if report:
            report()

    def _reporter(self, on_level: Callable[[int, int], None], root_totals: Array) -> Callable[[], None]:
        n_rows = int(self.workspace.targets.channels.count(root_totals).sum())
        walks: list[Any] = [scratch.walk for scratch in self.workspace.team.scratches]
        for walk in walks:
            walk[:] = 0
        depths, closed_rows = ([walk[name] for walk in walks] for name in ("depth", "n_closed_rows"))

        def report() -> None:
            on_level(max(map(np.ndarray.item, depths)), n_rows - sum(map(np.ndarray.item, closed_rows)))

        return report

    def _subtree_rows(self) -> int:
        workspace, growth = self.workspace, self.workspace.growth
        tune, n_threads = workspace.tuning, len(workspace.team.scratches)
        most_rows = tune.max_task_cells // growth.histograms.n_columns
        if not growth.histograms.counts_drawn:
            most_rows = min(most_rows, tune.max_task_rows)
        if n_threads > 1:
            n_rows = workspace.n_trees * growth.table.n_rows
            most_rows = min(most_rows, n_rows // (n_threads * tune.subtrees_per_thread))
        return max(most_rows, 1)

    def _most_nodes(self) -> int:
        n_leaves = max(self.workspace.growth.table.n_rows // self._limits.search.min_rows, 1)
        n_leaves = min(n_leaves, 1 << min(self.books.max_depth, MAX_ROWS.bit_length()))
        return self.workspace.n_trees * (2 * n_leaves - 1)

    def _make_room(self, n_nodes: int) -> None:
        growth = self.workspace.growth
        n_nodes = min(max(n_nodes, self.workspace.n_trees), self._most_nodes(), MAX_ROWS)
        n_tables = n_nodes // 2 if self._limits.is_categorical.any() else 0
        growth.update(
            nodes=Node.empty(n_nodes),
            totals=np.empty((n_nodes, growth.width), SUM),
            node_groups=np.empty((n_nodes, growth.rules.n_group_words), np.int64),
            tables=np.empty((n_tables, BYTE_VALUES), BIN),
            cursors=np.empty(n_nodes, np.int64),
        )
        self.books.update(
            node_capacity=n_nodes,
            moments=np.empty(2 * n_nodes if not growth.n_classes else 0),
            subtrees=np.empty(n_nodes, np.int64),
        )
