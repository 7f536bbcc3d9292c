"""Resident boosting on a CPU: the room that `rounds.py` works in, and the finished rounds.

The threads share each tree. If a round has enough trees to keep them all busy, each takes whole trees.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gputree.backends.cpu.grow.assembly import UNITS
from gputree.backends.cpu.grow.joint_scores import compiled
from gputree.backends.cpu.grow.packer import Packer
from gputree.backends.cpu.grow.partition import most_pieces
from gputree.backends.cpu.grow.renewal import Renewal, renew_steps
from gputree.backends.cpu.grow.resident import ResidentGrower
from gputree.backends.cpu.grow.rounds import FOR_VECTOR_LEAVES, Planting, Round, RoundState, grow_round
from gputree.backends.cpu.grow.routing import route_rows
from gputree.backends.cpu.grow.state import FOR_LASSO, Piece
from gputree.backends.cpu.grow.stepwise_scores import scores_for
from gputree.backends.cpu.grow.vector_leaves import VectorScores
from gputree.backends.cpu.grow.watching import Walking, Watch, add_tree, sum_losses, watch_over
from gputree.backends.cpu.grow.workspace import Problem, Workspace
from gputree.backends.cpu.table.binned import BinnedTable
from gputree.backends.protocol import Boosting, Predictor
from gputree.backends.watching import HostWatch
from gputree.core.rounds import (
    check_finite,
)
from gputree.core.segments import starts
from gputree.core.targets import derived_targets
from gputree.core.types import NODE, Array
from gputree.core.vector_leaves import drawn_direction
from gputree.model.ensemble import Ensemble

# Threads take whole trees if that keeps at least this share of them busy.
MIN_BUSY_SHARE = 0.8


class CpuBooster:
    """Its team must be at work."""

    queue_length = 1

    def __init__(self, predictor: Predictor, table: BinnedTable, job: Boosting, n_threads: int) -> None:
        self._job, self.n_finished = job, 0
        objective, schedule, n_trees = job.objective, job.schedule, job.objective.trees_per_round
        FOR_LASSO.link_if(schedule.l1)
        problem = Problem(table, job.bins, derived_targets(objective.has_hessians), job.limits.search)
        self.team = team = problem.team(n_threads, n_trees, job.limits.max_depth, schedule.n_rounds)
        are_lone = n_trees >= MIN_BUSY_SHARE * (n_trees + -n_trees % team.n_threads)
        workspaces = [Workspace(problem, 1, team, are_lone) for _ in range(team.n_threads if are_lone else 1)]
        # One tree's derivatives are rounded where they lie.
        room = (
            workspaces[0].growth.table.weights if n_trees == 1 else np.empty(2 * n_trees * objective.n_rows)
        )
        FOR_VECTOR_LEAVES.link_if(objective.vector_leaves)
        self._running = scores_for(objective, team, room)
        self._hosts = [HostWatch(predictor, rows, job.start) for rows in job.watched]
        self._watches = Watch.several(
            watch_over(rows, host, team.n_threads)
            for rows, host in zip(job.watched, self._hosts, strict=True)
        )
        for rows, host in zip(job.watched, self._hosts, strict=True):
            if rows.metric and rows.metric.joint and host.scored:
                host.scored.find_terms = compiled(rows.metric.joint, team, host.scores).terms
        self._packer, self._state = Packer(), RoundState.zeros(1)
        self._state["first_tree"] = schedule.n_earlier_trees
        self._round = Round.scratch(
            crew=team.crew if are_lone else team.loner,
            scoring=self._running.scoring,
            plantings=Planting.several(map(self._planting, workspaces)),
            packed=self._packer.packed,
            is_packing=1,
            state=self._state,
            key=schedule.key.item(),
            first_column=len(job.start.baseline) - objective.n_scores,
            has_hessians=objective.has_hessians,
            learning_rate=schedule.learning_rate,
            max_step=objective.loss.max_step,
            l2=schedule.l2,
            l1=schedule.l1,
            min_hessian=schedule.min_hessian,
        )
        if isinstance(self._running, VectorScores):
            self._round.update(has_vector_leaves=True, vectors=self._running.vectors)

    def first_means(self) -> Sequence[float]:
        return [self._mean(*both) for both in zip(self._watches, self._hosts, strict=True)]

    def grow(self, n_rounds: int) -> Iterator[Sequence[float]]:
        for _ in range(n_rounds):
            self._packer.make_room(self._round_sizes)
            self._prepare_round()
            self.team.lead(partial(grow_round, self._round))
            check_finite(not self._state["has_overflowed"][0])
            self.n_finished += 1
            yield self.first_means()

    def host_scores(self, watch: int) -> Array:
        return self._hosts[watch].scores

    def finished(self) -> Ensemble:
        """Threads have packed each round's trees as they finished them."""
        n_trees, link = self._job.objective.trees_per_round, self._job.objective.loss.link
        packed = self._packer.ensemble(self._job.start.baseline, link)
        if n_trees == 1:
            return packed
        first_entries = starts(packed.entry_count)[starts(packed.node_count // 2 + 1)]
        columns = packed.entry_column[first_entries[: self.n_finished * n_trees]].reshape(-1, n_trees)
        return packed.reordered(
            (columns.argsort(axis=1) + n_trees * np.arange(len(columns))[:, None]).ravel()
        )

    def _prepare_round(self) -> None:
        if isinstance(self._running, VectorScores):
            objective = self._job.objective
            drawn = drawn_direction(self._job.schedule, self.n_finished, objective.n_scores)
            self._running.aim(objective.loss.adjusted_direction(drawn))
        else:
            self._running.ask_loss()

    def _mean(self, watch: Watch, host: HostWatch) -> float:
        if watch.step and host.scored:
            return sum_losses(self.team.crew, watch) / host.scored.total_weight
        return host.mean()

    def _planting(self, workspace: Workspace) -> Planting:
        job, growth, loss = self._job, workspace.growth, self._job.objective.loss
        grower = ResidentGrower(workspace, job.limits)
        n_nodes, n_leaves, n_rows = grower.books.node_capacity, grower.most_leaves, growth.table.n_rows
        n_categories = n_leaves * int((job.bins.n_bins + 1).max(where=job.limits.is_categorical, initial=0))
        n_outputs = job.objective.leaf_outputs
        sizes = {"tree": 1, "node": n_nodes, "category": n_categories, "entry": n_leaves * n_outputs}
        self._round_sizes = job.objective.trees_per_round * np.array(
            [sizes.get(unit, n_leaves) for unit in UNITS]
        )
        grower.writer.assembly.update(n_values=n_outputs)
        grower.writer.make_room_to_list()
        grower.writer.make_room(n_nodes, n_categories)
        workspace.use_bags(job.schedule.bags(0, 1))
        workspace.bagging.update(derivatives=self._running.scoring.derivatives)
        routing = workspace.routing(
            nodes=growth.nodes,
            tables=growth.tables,
            steps=np.empty(n_nodes),
            scores=self._running.scoring.scores,
            holders=np.empty(n_nodes, np.int64),
            pieces=Piece.empty(most_pieces(growth, n_leaves, n_rows)),
        )
        holder: Any = routing  # of the scores, and of the leaves and the steps that change them
        if isinstance(self._running, VectorScores):
            self._running.make_room(n_nodes)
            holder = self._running.vectors
            routing.update(notes_leaves=True, leaves=holder.leaves)
        elif loss.leaf_quantile:
            routing.update(notes_leaves=True, leaves=np.empty(n_rows, NODE))
        planting = Planting(
            waves=grower.waves, bagging=workspace.bagging, assembly=grower.writer.assembly, routing=routing
        )
        if loss.leaf_quantile:
            arrays = {name: getattr(holder, name) for name in ("scores", "leaves", "steps")}
            renewal = Renewal.allocate(growth, job.objective, n_nodes, **arrays)
            planting.update(renew=renew_steps.address, renewal=renewal)
        if len(job.schedule.bag_steps):
            planting.update(route=route_rows.address)
        if job.watched:
            walking = Walking.allocate(
                n_nodes,
                workspace.n_threads,
                crew=growth.crew,
                tree=grower.writer.assembly.tree,
                leaf_outputs=n_outputs,
                features=np.arange(len(job.bins)) if job.features is None else job.features.astype(np.int64),
                watches=self._watches,
                n_watches=len(self._watches),
            )
            planting.update(watch=add_tree.address, walking=walking)
        return planting
