"""Boosting's running scores, for stepwise growth."""

from functools import partial
from typing import Any

import numpy as np

from gputree.backends.byte_routes import BYTE_CHILD, BYTE_FEATURE, BYTE_MASK, byte_routes
from gputree.backends.cpu.grow.derivatives import RunningScores, differentiate
from gputree.backends.cpu.grow.routing import route_rows
from gputree.backends.cpu.grow.state import NO_NODE, Node
from gputree.backends.cpu.grow.workspace import Workspace
from gputree.backends.renewal import HostResiduals
from gputree.core.losses import Objective
from gputree.core.types import Array
from gputree.model.ensemble import Ensemble


class CpuScores(HostResiduals):
    def __init__(self, objective: Objective, workspace: Workspace) -> None:
        self._objective, self._workspace = objective, workspace
        self._running = RunningScores(objective, workspace.team, workspace.growth.table.weights)
        workspace.bagging.update(derivatives=self._running.scoring.derivatives)
        self._routing = workspace.routing(scores=self._running.scores)

    def differentiate(self) -> Array:
        with self._workspace.team:
            self._running.ask_own_loss()
            self._workspace.team.lead(partial(differentiate, self._running.scoring))
        return self._running.scoring.pooled.copy()

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        """The pass that fills the bags does it."""
        self._weight_exponent = weight_exponent
        self._workspace.use_exponents(weight_exponent, gradient_exponent - weight_exponent)

    def add(self, step: Ensemble) -> None:
        self._routing.update(notes_leaves=False)
        self._route(step)

    def find_residuals(self, step: Ensemble) -> None:
        self._routing.update(notes_leaves=True, leaves=np.empty(self._objective.n_rows, np.int32))
        self._route(step)
        leaves = self._routing.leaves.astype(np.int64)
        self.keep_residuals(self._objective, self._running.scores[0], leaves, self._weight_exponent)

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
