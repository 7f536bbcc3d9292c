"""Running scores under a joint loss, and the choice among the compiled twins of such losses."""

from gputree.backends.cpu.grow.derivatives import RunningScores
from gputree.backends.cpu.grow.queries import CpuQueries
from gputree.backends.cpu.grow.risk_sets import CpuRiskSets
from gputree.backends.cpu.native.team import Team
from gputree.core.losses import Joint, Objective
from gputree.core.queries import Queries
from gputree.core.risk_sets import RiskSets
from gputree.core.types import Array


def compiled(joint: Joint, team: Team, scores: Array) -> CpuQueries | CpuRiskSets:
    """It reads the scores where they lie, whenever it is asked. The team must then be at work."""
    if isinstance(joint, Queries):
        return CpuQueries(joint, team, scores)
    assert isinstance(joint, RiskSets)
    return CpuRiskSets(joint, team, scores)


class JointScores(RunningScores):
    def __init__(self, objective: Objective, team: Team, room: Array) -> None:
        super().__init__(objective, team, room)
        assert objective.joint
        self._joint = compiled(objective.joint, team, self.scoring.scores)
        self.scoring.update(hessians=self._joint.work.hessians, gradients=self._joint.work.gradients)

    def ask_loss(self) -> None:
        self._joint.differentiate()
