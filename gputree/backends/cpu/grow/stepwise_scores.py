"""Boosting's running scores, for stepwise growth."""

from functools import partial
from typing import Any

import numpy as np

from gputree.backends.byte_routes import BYTE_CHILD, BYTE_FEATURE, BYTE_MASK, byte_routes
from gputree.backends.cpu.grow.derivatives import RunningScores, differentiate
from gputree.backends.cpu.grow.joint_scores import JointScores
from gputree.backends.cpu.grow.outputs import OutputScores
from gputree.backends.cpu.grow.routing import route_rows
from gputree.backends.cpu.grow.state import NO_NODE, Node
from gputree.backends.cpu.grow.vector_leaves import VectorScores, VectorScoring, sum_leaves
from gputree.backends.cpu.grow.workspace import Workspace
from gputree.backends.cpu.native.team import Team
from gputree.backends.renewal import HostResiduals
from gputree.core.losses import Objective
from gputree.core.types import Array
from gputree.model.ensemble import Ensemble


def scores_for(objective: Objective, team: Team, room: Array) -> RunningScores | VectorScores:
    """For either engine."""
    if objective.vector_leaves:
        return (OutputScores if len(objective.loss.members) > 1 else VectorScores)(objective, team, room)
    return (JointScores if objective.joint else RunningScores)(objective, team, room)


class CpuScores(HostResiduals):
    def __init__(self, objective: Objective, workspace: Workspace) -> None:
        self._objective, self._workspace = objective, workspace
        self._running = scores_for(objective, workspace.team, workspace.growth.table.weights)
        workspace.bagging.update(derivatives=self._running.scoring.derivatives)
        self._routing = workspace.routing(scores=self._running.scoring.scores)
        self._has_steps = False  # of vector leaves, which the next derivatives add

    def aim(self, direction: Array) -> None:
        self._vector_scores.aim(direction)

    def differentiate(self) -> Array:
        with self._workspace.team:
            if isinstance(self._running, RunningScores):
                self._running.ask_loss()
            self._workspace.team.lead(partial(differentiate, self._running.scoring))
        if self._has_steps:
            self._vector_scores.vectors.steps[:], self._has_steps = 0.0, False
        return self._running.scoring.pooled.copy()

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        """The pass that fills the bags does it."""
        self._weight_exponent = weight_exponent
        self._workspace.use_exponents(weight_exponent, gradient_exponent - weight_exponent)

    def sum_outputs(self, step: Ensemble) -> Array:
        vectors = self._note_vector_leaves(step)
        with self._workspace.team:
            self._workspace.team.lead(partial(sum_leaves, vectors))
        return vectors.sums[..., : vectors.n_outputs].sum(axis=0)

    def add(self, step: Ensemble) -> None:
        if not self._objective.vector_leaves:
            self._routing.update(notes_leaves=False)
            return self._route(step)
        if self._has_steps:  # as when a cluster replays rounds for a lost shard
            self.differentiate()
        vectors = self._note_vector_leaves(step)
        vectors.steps[:, : vectors.n_outputs], self._has_steps = self._routing.steps, True

    def find_residuals(self, step: Ensemble) -> None:
        if self._objective.vector_leaves:
            scores = self._note_vector_leaves(step).scores
        else:
            self._routing.update(notes_leaves=True, leaves=np.empty(self._objective.n_rows, np.int32))
            self._route(step)
            scores = self._routing.scores
        leaves = self._routing.leaves.astype(np.int64)
        self.keep_residuals(self._objective, scores, leaves, self._weight_exponent)

    @property
    def _vector_scores(self) -> VectorScores:
        assert isinstance(self._running, VectorScores)
        return self._running

    def _note_vector_leaves(self, step: Ensemble) -> VectorScoring:
        vectors = self._vector_scores.vectors
        self._vector_scores.make_room(len(step.feature))
        self._routing.update(notes_leaves=True, leaves=vectors.leaves)
        self._route(step)
        return vectors

    def _route(self, step: Ensemble) -> None:
        roots, routes, values = byte_routes(step, self._workspace.bins)
        nodes, numbers = Node.zeros(len(routes)), np.arange(len(routes))
        nodes["first_child"] = np.where(
            routes[:, BYTE_CHILD] == numbers, NO_NODE, routes[:, BYTE_CHILD].astype(np.int64)
        )
        nodes["feature"], nodes["table"] = routes[:, BYTE_FEATURE], numbers
        tables = np.unpackbits(routes[:, BYTE_MASK:].astype("<u4").view(np.uint8), bitorder="little")
        self._routing.update(nodes=nodes, tables=tables, steps=values)
        target: Any = self._routing.target
        with self._workspace.team:
            for tree, root in enumerate(roots):
                target["root"], target["first_score"] = root, tree * self._objective.n_rows
                self._workspace.team.lead(partial(route_rows, self._routing, 0, 0))
