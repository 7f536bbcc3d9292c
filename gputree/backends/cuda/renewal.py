"""Launches `kernels/renewal.cu`."""

from typing import Any

import numpy as np

from gputree.backends.cuda.device import Device, DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.program import boosting_program
from gputree.core.losses import Loss
from gputree.core.quantiles import KEY_BITS, digit_bits
from gputree.core.types import KEY, NODE, SUM, Array


class CudaResiduals:
    """The rows of one tree's leaves. `fields` are those of `scores.cuh`, and each output's settings."""

    def __init__(self, device: Device, loss: Loss, n_nodes: int, fields: dict[str, Any]) -> None:
        self._device, self._n_rows, self._is_huber = device, fields["n_rows"], bool(loss.huber_delta)
        self._n_nodes = n_nodes = n_nodes * fields["leaf_outputs"]
        self._launch = Launcher(
            device,
            boosting_program(),
            **fields,
            leaf_of_row=device.empty((self._n_rows,), NODE),
            deviations=device.zeros((n_nodes,), SUM),
            **dict.fromkeys(["digit_sums", "selected", "ranks", "leaf_weights", "centres", "units"]),
            n_nodes=n_nodes,
            digit_bits=0,
        )
        self._launch.over_threads("note_leaves", self._n_rows)

    def renewed_steps(self) -> DeviceArray:
        """Each leaf's, without a wait."""
        device, launch, shape = self._device, self._launch, (self._n_nodes,)
        bits = digit_bits(self._n_nodes, self._n_rows)
        self._use_digits(device.zeros(shape, KEY), bits)
        launch.stand(ranks=device.empty(shape, SUM), leaf_weights=device.empty(shape, SUM))
        launch.stand(centres=device.empty(shape, np.float64), units=device.empty(shape, np.float64))
        with device.stage("renewal"):
            for shift in range(KEY_BITS - bits, -1, -bits):
                launch.over_threads("count_residual_digits", self._n_rows, shift=shift)
                launch.over_threads("pick_residual_digits", self._n_nodes, shift=shift)
            if self._is_huber:
                launch.over_threads("sum_deviations", self._n_rows)
                launch.over_threads("take_huber_steps", self._n_nodes)
        return launch["centres"]

    def count_digits(self, selected: Array, shift: int, bits: int) -> Array:
        self._use_digits(self._device.upload(selected), bits)
        self._launch.over_threads("count_residual_digits", self._n_rows, shift=shift)
        return self._device.download(self._launch["digit_sums"])

    def sum_deviations(self, centres: Array, units: Array) -> Array:
        self._launch.stand(centres=self._device.upload(centres), units=self._device.upload(units))
        self._launch.over_threads("sum_deviations", self._n_rows)
        return self._device.download(self._launch["deviations"])

    def _use_digits(self, selected: DeviceArray, bits: int) -> None:
        sums = self._device.zeros((self._n_nodes, 1 << bits), SUM)
        self._launch.stand(selected=selected, digit_sums=sums, digit_bits=bits)
