"""This machine's back ends, and data brought into its memory."""

from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from numbers import Number
from typing import Any

from gputree.backends.cuda import opening as gpu
from gputree.backends.cuda.device import Device
from gputree.backends.protocol import Explainer, LocalBackend
from gputree.core.threads import thread_count, uninterrupted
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
        with uninterrupted():
            from gputree.backends.cpu.backend import CpuBackend

        yield CpuBackend(thread_count(n_jobs))
    else:
        from gputree.backends.numpy.backend import NumpyBackend

        yield NumpyBackend()


def backend_on(device: Device, n_jobs: int | None) -> LocalBackend:
    from gputree.backends.cuda.backend import CudaBackend

    return CudaBackend(device, thread_count(n_jobs))


@contextmanager
def open_explainer(name: str, n_jobs: int | None, near: Any) -> Iterator[Explainer]:
    """For a fitted model, whose arrays stay on a card."""
    if name == "cuda":
        from gputree.backends.cuda.predict import CudaPredictor

        with closing(gpu.open_device(near)) as device:
            # The name holds it until the device is closed, as its keeper needs.
            predictor = CudaPredictor(device, thread_count(n_jobs), keeps_models=True)
            yield predictor
    elif name == "cpu":
        with uninterrupted():
            from gputree.backends.cpu.predict.predictor import CpuPredictor

        yield CpuPredictor(thread_count(n_jobs))
    else:
        from gputree.backends.numpy.backend import NumpyBackend

        yield NumpyBackend()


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


def in_one_order(*given: Any, scheduler: Any = None) -> tuple[Any, ...]:
    """A table and what belongs to its rows, with the Dask collections among them computed together.

    Computed apart, each would repeat a shuffle or a draw, and could come out in another order.
    """
    lazy = {index: own for index, own in enumerate(given) if is_dask_collection(own)}
    if not lazy or (n_given := sum(not isinstance(own, Number | None) for own in given)) == 1:
        return given
    import dask

    frames = {index: own for index, own in lazy.items() if hasattr(own, "divisions")}
    arrays = {index: own for index, own in lazy.items() if index not in frames}
    shuffles = set(map(_disk_shuffles, lazy.values()))
    if any(shuffles) and len(frames) == n_given:
        lazy = dict(zip(frames, _persisted_as_written(list(frames.values()), scheduler), strict=True))
    elif any(shuffles) and (len(arrays) < n_given or len(shuffles) > 1):
        raise ValueError(
            "Dask shuffles these rows on disk, which gives them another order each time, so they cannot "
            "be paired with an array. Pass columns of the one frame, or persist() that frame first."
        )
    else:
        for alike in (frames, arrays):
            lazy.update(zip(alike, dask.persist(*alike.values(), scheduler=scheduler), strict=True))
    return tuple(lazy.get(index, own) for index, own in enumerate(given))


def _persisted_as_written(frames: list[Any], scheduler: Any) -> list[Any]:
    """Dask's optimiser may give a frame a shuffle of its own, to move fewer columns."""
    import dask
    from dask.dataframe import from_delayed
    from dask.dataframe.utils import make_meta

    # Under their own names, Dask might answer with the partitions of an earlier computation.
    renamed = dask.delayed(lambda part: part, pure=False)
    parts = [list(map(renamed, own.to_delayed(optimize_graph=False))) for own in frames]
    # Persisted again, since Dask cannot fuse the aliases that `from_delayed` leaves in a graph.
    return [
        from_delayed(own, make_meta(frame), verify_meta=False).persist(scheduler=scheduler)
        for own, frame in zip(dask.persist(*parts, scheduler=scheduler), frames, strict=True)
    ]


def _disk_shuffles(collection: Any) -> frozenset[Hashable]:
    """The keys of their stores. Dask's other ways to shuffle keep one order."""
    keys = (key[0] if isinstance(key, tuple) else key for key in collection.__dask_graph__())
    return frozenset(key for key in keys if str(key).startswith("zpartd-"))


def readable_by(name: str, table: Table) -> Table:
    return table if name == "cuda" else replace(table, source=on_host(table.source))
