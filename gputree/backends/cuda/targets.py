"""Launches `kernels/targets.cu`: the steps of `core/targets.py`, for arrays on the device."""

from typing import Any, NamedTuple

import numpy as np

from gputree.backends.cuda.device import DeviceArray
from gputree.backends.cuda.launcher import Launcher
from gputree.backends.cuda.selection import weighted_median
from gputree.core.bags import COPY_BITS
from gputree.core.hashing import sample_halvings
from gputree.core.quantiles import values_of_keys
from gputree.core.records import CLASSES, QUANTITY, Channels
from gputree.core.targets import MAX_WHOLE_WEIGHT_SUM, N_EXPONENT_SUMS, Targets
from gputree.core.types import LABEL, SUM, Array


class Summary(NamedTuple):
    """Of some numbers. A NaN among them makes `highest` one."""

    lowest: float
    highest: float
    n_zeros: int
    n_fractions: int
    whole_sum: int


class _Fixed(NamedTuple):
    integers: Any
    exponent: DeviceArray  # of one element


def device_targets(
    launch: Launcher,
    y: Any,
    of_y: Summary | Array,
    weights: DeviceArray | None,
    of_weights: Summary,
    resampled: bool,
    fine: bool,
) -> Targets:
    """`of_y` is the summary of a quantity, or the counts of classes. The host waits once at most."""
    device, n_rows, none = launch.device, len(y), np.empty(0, SUM)
    spare_bits = COPY_BITS if resampled else 0
    is_weighted = resampled or (of_weights.lowest, of_weights.highest) != (1, 1)
    is_small = max(of_weights.highest, of_weights.whole_sum) <= MAX_WHOLE_WEIGHT_SUM
    whole = not is_weighted or (not fine and is_small and not of_weights.n_fractions)
    fixed_weights = _fixed_weights(launch, weights, n_rows, whole, spare_bits) if is_weighted else None
    integer_weights = fixed_weights.integers if fixed_weights else None

    def sums(labels: DeviceArray | None, amounts: DeviceArray | None, n_sums: int) -> DeviceArray:
        totals = device.zeros((n_sums,), SUM)
        launch.over_threads(
            "sum_by_class", n_rows, labels=labels, amounts=amounts, n_rows=n_rows, n_sums=n_sums, sums=totals
        )
        return totals

    def weight_exponent() -> int:
        return int(device.download(fixed_weights.exponent)[0]) if fixed_weights else 0

    row_weights: Any = integer_weights if is_weighted else none
    if not isinstance(of_y, Summary):
        totals = (
            np.append(device.download(sums(y, integer_weights, len(of_y))), n_rows) if is_weighted else of_y
        )
        channels = Channels(CLASSES, is_weighted, len(of_y))
        return Targets(
            channels, totals, y, row_weights, none, np.empty(0), whole, weight_exponent(), resampled=resampled
        )

    magnitude = int(np.frexp(max(-of_y.lowest, of_y.highest))[1])
    median_key = weighted_median(launch, y, integer_weights, 1 << sample_halvings(n_rows))
    given = {
        "median_key": median_key,
        "fixed_weights": integer_weights,
        "magnitude": magnitude,
        "whole_weights": whole,
    }
    values = _fix(launch, "fix_values", n_rows, spare_bits, numbers=y, **given)
    on_device = sums(None, integer_weights, 1), sums(None, values.integers, 1)
    weight, value = (device.download(own)[0] for own in on_device)
    # As on the host, the centre has been scaled down and up again, which may round it.
    middle = np.ldexp(values_of_keys(device.download(median_key))[0], -magnitude)
    return Targets(
        Channels(QUANTITY, is_weighted),
        np.array([weight, value, n_rows] if is_weighted else [weight, value], SUM),
        np.empty(0, LABEL),
        row_weights,
        values.integers,
        y,
        whole,
        weight_exponent(),
        int(device.download(values.exponent)[0]) - magnitude,
        float(np.ldexp(middle, magnitude)),
        resampled,
    )


def _fixed_weights(
    launch: Launcher, weights: DeviceArray | None, n_rows: int, whole: bool, spare_bits: int
) -> _Fixed:
    plain = {"median_key": None, "fixed_weights": None, "magnitude": 0, "whole_weights": False}
    return _fix(launch, "fix_weights", n_rows, None if whole else spare_bits, numbers=weights, **plain)


def _fix(launch: Launcher, kernel: str, n_rows: int, spare_bits: int | None, **given: Any) -> _Fixed:
    """Numbers as integers: scaled to fill all but the spare bits or, given None, as they are."""
    device = launch.device
    fixed = _Fixed(device.empty((n_rows,), SUM), device.zeros((1,), np.int32))
    own = Launcher(
        device, launch.program, **given, fixed=fixed.integers, exponent=fixed.exponent, n_rows=n_rows
    )
    own.stand(exponent_sums=device.zeros((N_EXPONENT_SUMS,), SUM))
    if spare_bits is not None:
        own.over_threads("count_exponents", n_rows)
        own.per_block("fit_exponent", 1, spare_bits=spare_bits)
    own.over_threads(kernel, n_rows)
    return fixed
