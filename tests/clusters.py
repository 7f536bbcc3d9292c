"""Real Dask clusters of worker processes, on loopback."""

from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def local_cluster(n_workers):
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0, "silence_logs": 60}
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, **options) as cluster,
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
