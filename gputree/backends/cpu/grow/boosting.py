"""Resident boosting on a CPU: a round is one call of compiled code.

The threads share each tree. If a round has enough trees to keep them all busy, each takes whole trees.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gputree.backends.cpu.grow.assembly import (
    NODES,
    UNITS,
    Assembly,
    EnsembleArrays,
    list_levels,
    pack_tree,
    write_tree,
)
from gputree.backends.cpu.grow.bags import Bagging
from gputree.backends.cpu.grow.books import N_NODES, Books
from gputree.backends.cpu.grow.derivatives import RunningScores, Scoring, differentiate
from gputree.backends.cpu.grow.packer import Packer
from gputree.backends.cpu.grow.partition import most_pieces
from gputree.backends.cpu.grow.renewal import Renewal, renew_steps
from gputree.backends.cpu.grow.resident import ResidentGrower
from gputree.backends.cpu.grow.routing import Routing, add_to_listed_rows, route_rows
from gputree.backends.cpu.grow.state import FOR_LASSO, Piece
from gputree.backends.cpu.grow.vector_leaves import VectorScores, VectorScoring, sum_leaves, take_newton_steps
from gputree.backends.cpu.grow.watching import Walking, Watch, add_tree, sum_losses, watch_over
from gputree.backends.cpu.grow.waves import Waves, grow_tree
from gputree.backends.cpu.grow.workspace import Problem, Workspace
from gputree.backends.cpu.native.intrinsics import address, at, bit_length, call_step
from gputree.backends.cpu.native.jit import inline
from gputree.backends.cpu.native.routines import RareRoutines, routine
from gputree.backends.cpu.native.structs import Ints, Key, Record, Struct
from gputree.backends.cpu.native.team import Crew, is_cancelled, lock, share, unlock
from gputree.backends.cpu.table.binned import BinnedTable
from gputree.backends.protocol import Boosting, Predictor
from gputree.backends.watching import HostWatch
from gputree.core.hashing import mix
from gputree.core.rounds import (
    EXPONENT_STATISTICS,
    INFINITE_EXPONENT,
    LARGEST_EXPONENT,
    check_finite,
    scale_exponent,
    scaled_min_weight,
    scaled_penalty,
)
from gputree.core.segments import starts
from gputree.core.targets import derived_targets
from gputree.core.types import KEY, Array
from gputree.core.vector_leaves import drawn_direction
from gputree.model.ensemble import Ensemble
from gputree.model.tree import NO_CHILD

# Threads take whole trees if that keeps at least this share of them busy.
MIN_BUSY_SHARE = 0.8

FOR_VECTOR_LEAVES = RareRoutines()


class Planting(Struct):
    """What grows a round's trees, one at a time."""

    waves: Waves
    bagging: Bagging
    assembly: Assembly
    routing: Routing
    # Addresses of routines that most fits need not compile, or 0.
    renew: int
    renewal: Renewal
    route: int
    watch: int
    walking: Walking


class RoundState(Record):
    first_tree: int  # through all rounds, with those of a warm start
    has_overflowed: int


class Round(Struct):
    crew: Crew  # whose threads take whole trees
    scoring: Scoring
    has_vector_leaves: bool
    vectors: VectorScoring
    plantings: Planting
    packed: EnsembleArrays
    is_packing: Ints  # a lock
    state: RoundState
    key: Key
    first_column: int
    has_hessians: bool
    learning_rate: float
    max_step: float
    l2: float
    l1: float
    min_hessian: float


@routine
def _grow_round(round_: Round) -> None:
    scoring = round_.scoring
    if not differentiate(scoring):
        return
    of_hessians, of_gradients = scoring.pooled, at(scoring.pooled, EXPONENT_STATISTICS)
    if max(of_hessians[LARGEST_EXPONENT], of_gradients[LARGEST_EXPONENT]) >= INFINITE_EXPONENT:
        round_.state.has_overflowed = True
        return
    row_bits = bit_length(scoring.n_rows)
    weight_exponent = scale_exponent(of_hessians, row_bits) if round_.has_hessians else 0
    gradient_exponent = scale_exponent(of_gradients, row_bits)
    for thread in range(round_.crew.n_threads):
        scale = round_.plantings[thread].bagging.growth.rules.scale
        scale.weight_exponent, scale.value_exponent = weight_exponent, gradient_exponent - weight_exponent
        scale.min_weight = scaled_min_weight(round_.min_hessian, weight_exponent)
        scale.l2, scale.l1 = (
            scaled_penalty(round_.l2, weight_exponent),
            scaled_penalty(round_.l1, gradient_exponent),
        )
    share(round_.crew, address(_tree_step), address(round_), scoring.n_trees)
    round_.state.first_tree += scoring.n_trees


@routine
def _tree_step(round_: Round, thread: int, tree: int) -> None:
    planting = round_.plantings[thread]
    bagging, assembly, routing = planting.bagging, planting.assembly, planting.routing
    bagging.keys[0] = mix(round_.key ^ mix(KEY(round_.state.first_tree + tree)))
    bagging.first_tree[0], routing.target.first_score = tree, tree * round_.scoring.n_rows
    if not grow_tree(planting.waves, bagging):
        return
    list_levels(assembly)
    if not write_tree(assembly):
        return
    n_nodes = assembly.books.counters[N_NODES]
    if planting.renew:
        call_step(planting.renew, address(planting.renewal), n_nodes, 0)
    _shrink_steps(round_, planting)  # which vector leaves replace
    if planting.renew:
        for row in range(0 if is_cancelled(round_.crew) else round_.scoring.n_rows):
            routing.scores[row] += routing.steps[routing.leaves[row]]
    elif planting.route:
        call_step(planting.route, address(routing), 0, 0)
    else:
        add_to_listed_rows(routing, n_nodes)
    if round_.has_vector_leaves and not _step_vector_leaves(round_, assembly):
        return
    if planting.watch:
        call_step(
            planting.watch, address(planting.walking), assembly.sizes[NODES], round_.first_column + tree
        )
    if is_cancelled(round_.crew):
        return
    lock(round_.crew, round_.is_packing)
    round_.state.has_overflowed |= not pack_tree(assembly, round_.packed, round_.first_column + tree)
    unlock(round_.is_packing)


@inline
def _shrink_steps(round_: Round, planting: Planting) -> None:
    """The leaves' final values, in the written tree and in the routing's `steps`."""
    tree, steps = planting.assembly.tree, planting.routing.steps
    for place in range(planting.assembly.sizes[NODES]):
        index = planting.assembly.order[place]
        if tree.children_left[place] == NO_CHILD:
            step = steps[index] if planting.renew else tree.value[place]
            tree.value[place] = steps[index] = _shrunk(round_, step)


@FOR_VECTOR_LEAVES.routine
def _step_vector_leaves(round_: Round, assembly: Assembly) -> bool:
    """The same for vector leaves, once routing has noted each row's. False if it was cancelled."""
    vectors, tree, n_outputs = round_.vectors, assembly.tree, assembly.n_values
    if not sum_leaves(vectors):
        return False
    for place in range(assembly.sizes[NODES]):
        if tree.children_left[place] == NO_CHILD:
            index = assembly.order[place]
            take_newton_steps(vectors, index)
            steps, values = at(vectors.steps, index * vectors.width), at(tree.value, place * n_outputs)
            for output in range(n_outputs):
                values[output] = steps[output] = _shrunk(round_, steps[output])
    return True


@inline
def _shrunk(round_: Round, step: float) -> float:
    return round_.learning_rate * min(max(step, -round_.max_step), round_.max_step) + 0.0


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
        self._running = (VectorScores if objective.vector_leaves else RunningScores)(objective, team, room)
        self._hosts = [HostWatch(predictor, rows, job.start) for rows in job.watched]
        self._watches = Watch.several(
            watch_over(rows, host, team.n_threads)
            for rows, host in zip(job.watched, self._hosts, strict=True)
        )
        self._packer, self._state = Packer(), RoundState.zeros(1)
        self._state["first_tree"] = schedule.n_earlier_trees
        self._books: list[Books] = []
        self._max_depth = 0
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
            self.team.lead(partial(_grow_round, self._round))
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
        if (max_depth := self._job.max_depth_of(self.n_finished)) != self._max_depth:
            self._max_depth = max_depth
            for books in self._books:
                books.update(max_depth=max_depth)
        if isinstance(self._running, VectorScores):
            objective = self._job.objective
            drawn = drawn_direction(self._job.schedule, self.n_finished, objective.n_scores)
            self._running.aim(objective.loss.adjusted_direction(drawn))
        else:
            self._running.ask_own_loss()

    def _mean(self, watch: Watch, host: HostWatch) -> float:
        if watch.step and host.scored:
            return sum_losses(self.team.crew, watch) / host.scored.total_weight
        return host.mean()

    def _planting(self, workspace: Workspace) -> Planting:
        job, growth, loss = self._job, workspace.growth, self._job.objective.loss
        grower = ResidentGrower(workspace, job.limits)
        self._books.append(grower.books)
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
        if isinstance(self._running, VectorScores):
            self._running.make_room(n_nodes)
            routing.update(notes_leaves=True, leaves=self._running.vectors.leaves)
        planting = Planting(
            waves=grower.waves, bagging=workspace.bagging, assembly=grower.writer.assembly, routing=routing
        )
        if loss.leaf_quantile:
            planting.update(
                renew=renew_steps.address, renewal=Renewal.allocate(routing, job.objective, n_nodes)
            )
        elif len(job.schedule.bag_steps):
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
