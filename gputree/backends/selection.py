"""Which back end does a job, and its opening and closing."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from gputree.backends.cuda import opening as gpu
from gputree.backends.local import open_local_backend
from gputree.backends.protocol import Backend
from gputree.core.types import Array
from gputree.data.columns import TextIndexer
from gputree.data.table import Table

BACKEND_NAMES = ("cuda", "cpu", "numpy")

# Below this a CPU is done in about the time that CUDA takes to start. An estimate, not a measured crossover.
MIN_CELLS_FOR_GPU = 20_000_000
# More trees do not make up for a smaller table, since each level has a price in launches.
MAX_TREES_COUNTED = 10
# Below this, setting up the kernel's table takes as long as Arrow does.
MIN_ROWS_FOR_TEXT_KERNEL = 10_000


def backend_for_fit(requested: str, table: Table, n_trees: int) -> str:
    if requested != "auto":
        return requested
    n_cells = table.n_rows * table.n_features * min(n_trees, MAX_TREES_COUNTED)
    gains = table.on_device or n_cells >= MIN_CELLS_FOR_GPU
    if gains and table.on_cluster:
        from gputree.backends.cluster.backend import workers_have_gpus

        return "cuda" if workers_have_gpus(table) else "cpu"
    return "cuda" if gains and gpu.why_unusable() is None else "cpu"


def backend_for_prediction(requested: str, table: Table, n_trees: int = 1) -> str:
    """A model predicts on any machine, whatever trained it."""
    if table.on_device:
        return "cuda"
    # Walking one tree takes less than sending its rows.
    gains = requested == "auto" and table.n_rows * (n_trees - 1) >= MIN_CELLS_FOR_GPU
    if (gains or requested == "cuda") and table.n_rows > 1 and gpu.why_unusable() is None:
        return "cuda"
    return "numpy" if requested == "numpy" else "cpu"


def text_indexer(requested: str) -> TextIndexer | None:
    """Only where Numba is likely to be loaded anyway."""
    return _index_long_column if requested in ("auto", "cpu") else None


def _index_long_column(cells: Any) -> tuple[Any, Array] | None:
    if len(cells) < MIN_ROWS_FOR_TEXT_KERNEL:
        return None
    from gputree.backends.cpu.texts import index_texts

    return index_texts(cells)


def open_backend(name: str, n_jobs: int | None, table: Table) -> AbstractContextManager[Backend]:
    """Where the table is. On a cluster, `name` is the workers' back end."""
    if not table.on_cluster:
        return open_local_backend(name, n_jobs)
    from gputree.backends.cluster.backend import open_cluster

    return open_cluster(table, name, n_jobs)


@contextmanager
def open_for_fit(
    requested: str, table: Table, n_trees: int, state_bytes: int, n_jobs: int | None
) -> Iterator[tuple[Backend, str]]:
    """A back end with room for the binned table and `state_bytes` for each row, and its name."""
    name, need = backend_for_fit(requested, table, n_trees), table.n_rows * (table.n_features + state_bytes)
    with open_backend(name, n_jobs, table) as backend:
        if need <= (free := backend.free_bytes()):
            yield backend, name
            return
    memory = "GPU memory" if name == "cuda" else "memory"
    shortage = f"Training needs at least {need / 1e9:,.2f} GB of {memory}, and {free / 1e9:,.2f} GB are free."
    if name != "cuda" or requested != "auto":
        on_cpu = "backend='cpu', " * (name == "cuda")
        more = "more workers, " if table.on_cluster else "a Dask cluster, "
        raise MemoryError(
            f"{shortage} Use {on_cpu}{more}fewer rows or columns or, in boosting, fewer classes."
        )
    warnings.warn(f"{shortage} It runs on the CPU instead.", stacklevel=2)
    with open_for_fit("cpu", table, n_trees, state_bytes, n_jobs) as opened:
        yield opened
