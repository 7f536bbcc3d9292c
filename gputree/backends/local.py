"""This machine's back ends, and data brought into its memory."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from gputree.backends.cuda import opening as gpu
from gputree.backends.protocol import LocalBackend
from gputree.core.threads import thread_count
from gputree.data.inputs import is_dask_collection, is_device_array
from gputree.data.table import Table


@contextmanager
def open_local_backend(name: str, n_jobs: int | None) -> Iterator[LocalBackend]:
    # Imported here, so that a back end's libraries load only when it is used.
    if name == "cuda":
        from gputree.backends.cuda.backend import CudaBackend

        with closing(gpu.open_device()) as device:
            yield CudaBackend(device, thread_count(n_jobs))
    elif name == "cpu":
        from gputree.backends.cpu.backend import CpuBackend

        yield CpuBackend(thread_count(n_jobs))
    else:
        from gputree.backends.numpy.backend import NumpyBackend

        yield NumpyBackend()


def on_host(data: Any) -> Any:
    """A copy in this machine's memory of a device array or a Dask collection; anything else as it is."""
    if is_dask_collection(data):
        data = data.compute()
    if not is_device_array(data):
        return data
    with closing(gpu.open_device()) as device:
        return device.download_foreign(data)


def readable_by(name: str, table: Table) -> Table:
    return table if name == "cuda" else replace(table, source=on_host(table.source))
