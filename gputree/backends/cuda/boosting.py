"""Launches `kernels/boosting.cu`. Scores and derivatives never leave the device."""

import numpy as np

from gputree.backends.byte_routes import byte_routes
from gputree.backends.cuda import tuning
from gputree.backends.cuda.binning import BinnedTable
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.program import Launcher, table_program
from gputree.core.losses import Objective
from gputree.core.rounds import EXPONENT_STATISTICS
from gputree.core.types import KEY, Array
from gputree.data.cuts import Bins
from gputree.model.ensemble import Ensemble


class CudaScores:
    def __init__(
        self,
        device: Device,
        objective: Objective,
        binned: BinnedTable,
        bins: Bins,
        weights: DeviceArray,
        values: DeviceArray,
    ) -> None:
        self._device, self._bins, self._n_rows, self._n_scores = device, bins, binned.n_rows, values.shape[0]
        self._launch = Launcher(
            device,
            table_program(),
            link=objective.loss.link,
            labels=device.upload(objective.labels),
            exact=device.upload(objective.exact),
            row_weights=device.upload(objective.weights),
            has_row_weights=len(objective.weights) > 0,
            n_rows=binned.n_rows,
            n_trees=len(objective.baseline),
            binned=binned.cells,
            row_bytes=binned.row_bytes,
            scores=device.empty(values.shape, np.float64),
            weights=weights,
            values=values,
        )
        self._launch.per_thread("start_scores", self._n_scores, baseline=device.upload(objective.baseline))

    def differentiate(self) -> Array:
        statistics = self._device.zeros((2, EXPONENT_STATISTICS), KEY)
        n_warps = -(-self._n_rows // tuning.DERIVATIVE_PIECE_ROWS)
        self._launch.per_warp("differentiate", n_warps, statistics=statistics)
        return self._device.download(statistics).view(np.int64)

    def round_derivatives(self, hessian_scale: float, gradient_scale: float) -> None:
        self._launch.per_thread(
            "round_derivatives", self._n_scores, hessian_scale=hessian_scale, gradient_scale=gradient_scale
        )

    def add(self, step: Ensemble) -> None:
        roots, routes, steps = map(self._device.upload, byte_routes(step, self._bins))
        self._launch.per_thread("add_steps", self._n_scores, roots=roots, routes=routes, steps=steps)
