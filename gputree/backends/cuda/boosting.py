"""Launches `kernels/boosting.cu`. Scores and derivatives never leave the device."""

import numpy as np

from gputree.backends.byte_routes import byte_routes
from gputree.backends.cuda.binning import BinnedTable
from gputree.backends.cuda.device import DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import boosting_program
from gputree.backends.cuda.stages import Stages
from gputree.core.losses import Objective
from gputree.core.rounds import EXPONENT_STATISTICS
from gputree.core.types import KEY, Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import Ensemble


class CudaScores:
    """`Scores` for stepwise growth. Resident growth has `start_round` and `add_routes` instead."""

    def __init__(self, objective: Objective, binned: BinnedTable, bins: Bins, stages: Stages) -> None:
        self._device = device = stages.launch.device
        self._objective, self._bins, self._is_first = objective, bins, True
        self._n_scores = len(objective.baseline) * binned.n_rows
        self.overflowed = device.zeros((1,), np.int32)
        self._launch = Launcher(
            device,
            boosting_program(objective.loss.name),
            labels=device.upload(objective.labels),
            exact=device.upload(objective.exact),
            row_weights=device.upload(objective.weights),
            n_rows=binned.n_rows,
            scores=device.empty((self._n_scores,), np.float64),
            weights=stages.launch["weights"],
            values=stages.launch["values"],
            statistics=device.zeros((2, EXPONENT_STATISTICS), KEY),
            scale=None,
            overflowed=self.overflowed,
            baseline=device.upload(objective.baseline),
            n_trees=len(objective.baseline),
            binned=binned.cells,
            row_bytes=binned.row_bytes,
            **dict.fromkeys(["step_roots", "step_routes", "step_values"]),
        )

    def differentiate(self) -> Array:
        self._device.fill(self._launch["statistics"], 0)
        self._differentiate()
        return self._device.download(self._launch["statistics"]).view(np.int64)

    def round_derivatives(self, weight_exponent: int, gradient_exponent: int) -> None:
        scale = np.zeros(1, self._launch.program.dtype("Scale"))
        scale["weight_exponent"], scale["value_exponent"] = (
            weight_exponent,
            gradient_exponent - weight_exponent,
        )
        self._launch.stand(scale=self._device.upload(scale))
        self._launch.over_threads("round_derivatives", self._n_scores)

    def add(self, step: Ensemble) -> None:
        if self._launch["step_roots"] is not None:  # as when a cluster replays rounds for a lost shard
            self._differentiate()
        self.add_routes(*map(self._device.upload, byte_routes(step, self._bins)))

    def add_routes(self, roots: DeviceArray, routes: DeviceArray, values: DeviceArray) -> None:
        """The pass that takes the next derivatives adds them."""
        self._launch.stand(step_roots=roots, step_routes=routes, step_values=values)

    def start_round(self, scale: DeviceArray, l2: float) -> None:
        """Give the trees their weights and values, and write the scale of these, without a wait."""
        objective = self._objective
        if self._is_first:
            row_bits = objective.n_rows.bit_length()
            self._launch.stand(scale=scale, row_bits=row_bits, has_hessians=objective.has_hessians, l2=l2)
        with self._device.stage("gradients"):
            self._differentiate()
            self._launch.per_block("set_scale", 1)
            self._launch.over_threads("round_derivatives", self._n_scores)

    def _differentiate(self) -> None:
        self._launch.over_threads("differentiate", self._objective.n_rows, is_first=self._is_first)
        self._launch.stand(step_roots=None, step_routes=None, step_values=None)
        self._is_first = False
