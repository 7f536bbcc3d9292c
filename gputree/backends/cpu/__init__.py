"""Serial Numba kernels on a thread pool."""
