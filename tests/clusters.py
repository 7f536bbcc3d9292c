"""Real Dask clusters of worker processes, on loopback."""

import pickle
from contextlib import contextmanager
from unittest import mock

import dask
from distributed import Client, LocalCluster
from distributed.protocol import to_serialize


@contextmanager
def local_cluster(n_workers, processes=True):
    options = {
        "memory_limit": 0,
        "silence_logs": 60,
        "dashboard_address": None,
        "host": "127.0.0.1" if processes else None,
    }
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its HTTP server, which always runs
    with (
        # After 15 s Dask gives up on a killed worker, which a busy machine may need longer to restart.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "5 minutes"}),
        LocalCluster(n_workers=n_workers, threads_per_worker=1, processes=processes, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def emulate_gpu(dask_worker):
    """For `client.run`. It lasts until `forget_gpu`."""
    from tests.emulator import emulated_gpu

    dask_worker.gpu = emulated_gpu()
    dask_worker.devices = dask_worker.gpu.__enter__()


def forget_gpu(dask_worker):
    """The kernels launched, and the bytes still in use."""
    dask_worker.gpu.__exit__(None, None, None)
    devices = dask_worker.devices
    return {name for device in devices for name in device.launches}, sum(own.used_bytes() for own in devices)


def count_fetched_bytes(dask_worker):
    """The first call starts to count what the worker sends to its peers, and the second ends that."""
    if hasattr(dask_worker, "counting"):
        dask_worker.counting.stop()
        del dask_worker.counting
        return sum(dask_worker.sent)

    def counted(answer):
        dask_worker.sent.append(len(pickle.dumps(answer)))
        return to_serialize(answer)

    dask_worker.sent, dask_worker.counting = (
        [],
        mock.patch("gputree.backends.cluster.link.to_serialize", counted),
    )
    dask_worker.counting.start()
