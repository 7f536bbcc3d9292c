"""This machine's back ends, and data brought into its memory."""

from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from gputree.backends.cuda import opening as gpu
from gputree.backends.cuda.device import Device
from gputree.backends.protocol import Explainer, LocalBackend
from gputree.core.threads import thread_count
from gputree.data.inputs import is_dask_collection, is_device_array
from gputree.data.labels import as_weights
from gputree.data.outcomes import Outcomes
from gputree.data.table import Table


@contextmanager
def open_local_backend(
    name: str, n_jobs: int | None, near: Any = None, job: Hashable | None = None
) -> Iterator[LocalBackend]:
    """`near` and `job` are as for `open_device`."""
    # Imported here, so that a back end's libraries load only when it is used.
    if name == "cuda":
        with closing(gpu.open_device(near, job)) as device:
            yield backend_on(device, n_jobs)
    elif name == "cpu":
        from gputree.backends.cpu.backend import CpuBackend

        yield CpuBackend(thread_count(n_jobs))
    else:
        from gputree.backends.numpy.backend import NumpyBackend

        yield NumpyBackend()


def backend_on(device: Device, n_jobs: int | None) -> LocalBackend:
    from gputree.backends.cuda.backend import CudaBackend

    return CudaBackend(device, thread_count(n_jobs))


def explainer(n_jobs: int | None) -> Explainer:
    """Only the CPU finds SHAP values."""
    from gputree.backends.cpu.predict.predictor import CpuPredictor

    return CpuPredictor(thread_count(n_jobs))


def device_outcomes(device: Device, y: Any, weights: Any, n_rows: int, are_classes: bool) -> Outcomes | None:
    """Those of a plain device `y`, encoded where it lies. None if they must be read on the host."""
    from gputree.backends.cuda.outcomes import is_readable, read_outcomes

    if not (is_device_array(y) and is_readable(device, y, n_rows)):
        return None
    if weights is not None and not (is_device_array(weights) and is_readable(device, weights, n_rows)):
        weights = as_weights(on_host(weights), n_rows)
    return read_outcomes(device, y, weights, n_rows, are_classes)


def on_host(data: Any) -> Any:
    """A copy in this machine's memory of a device array or a Dask collection; anything else as it is."""
    if is_dask_collection(data):
        data = data.compute()
    if type(data).__module__.startswith("cudf."):  # its categories, text and nulls are no plain arrays
        return data.to_pandas()
    if not is_device_array(data):
        return data
    with closing(gpu.open_device(data)) as device:
        return device.download_foreign(data)


def readable_by(name: str, table: Table) -> Table:
    return table if name == "cuda" else replace(table, source=on_host(table.source))
