"""Launches `kernels/boosting.cu`. Scores and derivatives never leave the device."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gputree.backends.byte_routes import byte_routes
from gputree.backends.cuda.binned import BinnedTable
from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.joint import on_device
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.outcomes import read_finite_matrix, read_matrix
from gputree.backends.cuda.program import boosting_program, loss_fields
from gputree.backends.cuda.renewal import CudaResiduals
from gputree.backends.cuda.stages import Stages
from gputree.backends.custom_loss import call_loss
from gputree.core.losses import Loss, Objective
from gputree.core.rounds import EXPONENT_STATISTICS, Schedule
from gputree.core.several_losses import SeveralLosses
from gputree.core.types import KEY, SUM, Array
from gputree.data.cuts import Bins
from gputree.data.inputs import is_device_array
from gputree.data.labels import as_matrix, check_matrix_shape
from gputree.model.ensemble import Ensemble


def output_fields(device: Device, loss: Loss, y: Any) -> dict[str, Any]:
    """Those of `Outputs` in `scores.cuh`."""
    names = "settings", "direction_scales", "loss_factors", "derivative_bounds"
    fields: dict[str, Any] = dict.fromkeys(names)
    if isinstance(loss, SeveralLosses):
        arrays = loss.settings, loss.scales, loss.factors, loss.bounds
        fields = dict(zip(names, map(device.upload, arrays), strict=True))
    return fields | {"n_targets": math.prod(y.shape[1:]), "has_unit_hessians": loss.has_unit_hessians}


class CudaScores:
    """`Scores` for stepwise growth. Resident growth has the methods from `start_round` on instead."""

    def __init__(self, objective: Objective, binned: BinnedTable, bins: Bins, stages: Stages) -> None:
        self._device = device = stages.launch.device
        self._objective, self._bins, self._is_first = objective, bins, True
        self._n_derivatives = objective.trees_per_round * binned.n_rows
        self.overflow = device.zeros((1,), boosting_program().dtype("Overflow"))
        self._launch = Launcher(
            device,
            boosting_program(),
            **loss_fields(objective.loss),
            **output_fields(device, objective.loss, objective.exact),
            labels=device.upload(objective.labels),
            exact=device.upload(objective.exact),
            row_weights=device.upload(objective.weights),
            n_rows=binned.n_rows,
            scores=device.empty((objective.n_scores * binned.n_rows,), np.float64),
            weights=stages.launch["weights"],
            values=stages.launch["values"],
            amount_step=stages.amount_step,
            statistics=device.zeros((2, EXPONENT_STATISTICS), KEY),
            scale=None,
            overflow=self.overflow,
            baseline=device.upload(objective.baseline),
            offsets=device.upload(objective.offsets),
            n_trees=objective.trees_per_round,
            leaf_outputs=objective.leaf_outputs,
            binned=binned.cells,
            feature_places=binned.feature_places,
            row_bytes=binned.row_bytes,
            **dict.fromkeys(["step_roots", "step_routes", "step_values"]),
        )
        self._joint = on_device(device, objective.joint) if objective.joint else None
        if self._joint:
            hessians, gradients = (device.empty((binned.n_rows,), np.float64) for _ in range(2))
            self._launch.stand(hessians=hessians, gradients=gradients)
        losses = objective.loss.members if objective.loss.leaf_quantile else []
        self._of_renewal = {
            "leaf_quantiles": device.upload(np.array([own.leaf_quantile for own in losses])),
            "huber_deltas": device.upload(np.array([own.huber_delta for own in losses])),
        }
        if objective.vector_leaves:
            direction = device.zeros((objective.n_scores,), np.float64)
            self._launch.stand(direction=direction, **objective.vector_leaves._asdict())

    def aim(self, direction: Array) -> None:
        self._launch.stand(direction=self._device.upload(direction))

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
        self._launch.over_threads("round_derivatives", self._n_derivatives)

    def sum_outputs(self, step: Ensemble) -> Array:
        roots, routes, _ = byte_routes(step, self._bins)
        device = self._device
        return device.download(self._output_sums(device.upload(roots), device.upload(routes), len(routes)))

    def add(self, step: Ensemble) -> None:
        if self._launch["step_roots"] is not None:  # as when a cluster replays rounds for a lost shard
            self._differentiate()
        self.add_routes(*map(self._device.upload, byte_routes(step, self._bins)))

    def find_residuals(self, step: Ensemble) -> None:
        roots, routes, _ = byte_routes(step, self._bins)
        self._residuals = self.residuals(self._device.upload(roots), self._device.upload(routes), len(routes))

    def count_digits(self, selected: Array, shift: int, bits: int) -> Array:
        return self._residuals.count_digits(selected, shift, bits)

    def sum_deviations(self, centres: Array, units: Array) -> Array:
        return self._residuals.sum_deviations(centres, units)

    def start_round(self, scale: DeviceArray, schedule: Schedule, n_rounds: DeviceArray) -> None:
        """Give the trees their weights and values, and write the scale of these, without a wait."""
        objective = self._objective
        if self._is_first:
            self._use_scale(scale, schedule)
        with self._device.stage("gradients"):
            if objective.vector_leaves:
                first = {"schedule_key": schedule.key[0], "first_tree": schedule.n_earlier_trees}
                self._launch.per_block("draw_direction", 1, n_rounds=n_rounds, **first)
            self._differentiate()
            self._launch.per_block("set_scale", 1)
            self._launch.over_threads("round_derivatives", self._n_derivatives)

    def residuals(self, roots: DeviceArray, routes: DeviceArray, n_nodes: int) -> CudaResiduals:
        """In the leaves of a tree that is not added yet."""
        fields = self._launch.fields_of("Boosting", "Outcomes", "Outputs", "Step") | self._of_renewal
        fields |= {"step_roots": roots, "step_routes": routes}
        return CudaResiduals(self._device, self._objective.loss, n_nodes, fields)

    def newton_steps(self, roots: DeviceArray, routes: DeviceArray, n_nodes: int) -> DeviceArray:
        """(nodes, outputs), for the vector leaves of a tree that is not added yet."""
        n_steps = n_nodes * self._objective.leaf_outputs
        with self._device.stage("vector leaves"):
            sums, steps = (
                self._output_sums(roots, routes, n_nodes),
                self._device.empty((n_steps,), np.float64),
            )
            self._launch.over_threads(
                "take_newton_steps", n_steps, output_sums=sums, n_nodes=n_nodes, newton_steps=steps
            )
        return steps

    def add_routes(self, roots: DeviceArray, routes: DeviceArray, values: DeviceArray) -> None:
        """The pass that takes the next derivatives adds them."""
        self._launch.stand(step_roots=roots, step_routes=routes, step_values=values)

    def _use_scale(self, scale: DeviceArray, schedule: Schedule) -> None:
        objective = self._objective
        self._launch.stand(scale=scale, l2=schedule.l2, l1=schedule.l1, min_hessian=schedule.min_hessian)
        self._launch.stand(row_bits=objective.n_rows.bit_length(), has_hessians=objective.has_hessians)

    def _output_sums(self, roots: DeviceArray, routes: DeviceArray, n_nodes: int) -> DeviceArray:
        sums = self._device.zeros((n_nodes, 2, self._objective.leaf_outputs), SUM)
        tree: dict[str, Any] = {"step_roots": roots, "step_routes": routes, "n_nodes": n_nodes}
        self._launch.over_threads("sum_outputs", self._objective.n_rows, output_sums=sums, **tree)
        return sums

    def _differentiate(self) -> None:
        if function := self._objective.loss.function:
            self._ask_function(function)
        elif self._joint:
            launch, n_rows = self._launch, self._objective.n_rows
            launch.over_threads("update_scores", n_rows, is_first=self._is_first)
            self._joint.differentiate(launch["scores"], launch["hessians"], launch["gradients"])
            launch.over_threads("take_derivatives", n_rows)
        else:
            kernel = "differentiate_along" if self._objective.vector_leaves else "differentiate"
            self._launch.over_threads(kernel, self._objective.n_rows, is_first=self._is_first)
        self._launch.stand(step_roots=None, step_routes=None, step_values=None)
        self._is_first = False

    def _ask_function(self, function: Callable[[Any, Any], Any]) -> None:
        device, objective = self._device, self._objective
        n_rows, n_trees, has_labels = objective.n_rows, len(objective.baseline), len(objective.labels) > 0

        def shown(shape: tuple[int, ...], dtype: type) -> tuple[Any, DeviceArray]:
            if objective.came_from_device:
                return device.result(shape, dtype)
            return None, device.empty(shape, dtype)

        def read(values: Any, name: str) -> DeviceArray:
            if not is_device_array(values):
                return read_matrix(device, as_matrix(values, name, n_rows, n_trees), None)
            check_matrix_shape(tuple(values.__cuda_array_interface__["shape"]), name, n_rows, n_trees)
            return read_finite_matrix(device, values, name, None)

        y, own_y = shown((n_rows,), np.int64 if has_labels else np.float64)
        scores, own_scores = shown((n_rows,) if n_trees == 1 else (n_rows, n_trees), np.float64)
        outputs: dict[str, Any] = {"shown_scores": own_scores, "shown_exact": None, "shown_labels": None}
        outputs["shown_labels" if has_labels else "shown_exact"] = own_y
        self._launch.over_threads("show_scores", n_rows, is_first=self._is_first, **outputs)
        if not objective.came_from_device:
            y, scores = device.download(own_y), device.download(own_scores)
        hessians, gradients = call_loss(function, y, scores, read)
        self._launch.over_threads("take_derivatives", n_rows, hessians=hessians, gradients=gradients)
