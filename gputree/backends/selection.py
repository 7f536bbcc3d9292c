"""Which back end does a job, and its opening and closing."""

import math
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar

from gputree.backends.cuda import kept
from gputree.backends.cuda import opening as gpu
from gputree.backends.cuda.device import Device, GpuMemoryError, NoKernelsError
from gputree.backends.host_memory import free_host_bytes
from gputree.backends.local import backend_on, open_explainer, open_local_backend, readable_by
from gputree.backends.protocol import Backend, Predictor
from gputree.backends.start_up import NUMPY_ALLOWANCE, numpy_prediction_seconds
from gputree.core.records import Channels
from gputree.core.threads import uninterrupted
from gputree.core.types import BYTE_VALUES, Array
from gputree.data.columns import TextIndexer
from gputree.data.sparse import as_sparse
from gputree.data.table import Table
from gputree.model.additive import Additive

BACKEND_NAMES = ("cuda", "cpu", "numpy")

# Below this a CPU is done in about the time that CUDA takes to start. An estimate, not a measured crossover.
MIN_CELLS_FOR_GPU = 20_000_000
# More trees do not make up for a smaller table, since each level has a price in launches.
MAX_TREES_COUNTED = 10
# For SHAP values, a thread of a GPU takes a row through every node, so few rows leave most of it idle. The
# second number is of rows times nodes, which a CPU does while CUDA starts. Both are estimates.
MIN_SHAP_ROWS_FOR_GPU, MIN_SHAP_VISITS_FOR_GPU = 4096, 500_000_000
MIN_CHECKED_BYTES = 1 << 24  # a smaller table is not worth asking the system twice
BIN_BYTES = 16  # while its edge is made
ENTRY_BYTES = 10  # of a sparse table, in the CPU's lists
# Below this, setting up the kernel's table takes as long as Arrow does.
MIN_ROWS_FOR_TEXT_KERNEL = 10_000


Result = TypeVar("Result")


class Fit(NamedTuple):
    """What decides where a fit runs."""

    requested: str
    table: Table
    n_trees: int
    numpy_seconds: float  # an estimate
    state_bytes: int  # the least that growth needs for each row
    card_state_bytes: int  # the same on one card, where classes can be taken in groups
    channels: Channels
    n_jobs: int | None
    key: Hashable  # equal for fits that are likely to need the same memory
    device: Device | None  # if given, it is open and holds the table


def backend_for_fit(requested: str, table: Table, n_trees: int, numpy_seconds: float) -> str:
    if requested != "auto":
        return requested
    n_cells = table.n_rows * table.n_features * min(n_trees, MAX_TREES_COUNTED)
    gains = table.on_device or n_cells >= MIN_CELLS_FOR_GPU
    if gains and table.on_cluster:
        from gputree.backends.cluster.backend import workers_have_gpus

        return "cuda" if workers_have_gpus(table) else "cpu"
    return "cuda" if gains and _has_gpu(table) else _without_gpu(table, numpy_seconds)


def backend_for_prediction(requested: str, table: Table, n_trees: int = 1) -> str:
    """A model predicts on any machine, whatever trained it."""
    if table.on_device:
        return "cuda"
    # Walking one tree takes less than sending its rows.
    gains = requested == "auto" and table.n_rows * (n_trees - 1) >= MIN_CELLS_FOR_GPU
    if (gains or requested == "cuda") and table.n_rows > 1 and _has_gpu(table):
        return "cuda"
    if requested == "auto":
        return _without_gpu(table, numpy_prediction_seconds(table, n_trees))
    return "numpy" if requested == "numpy" else "cpu"


def backend_for_shap(requested: str, table: Table, model: Additive) -> str:
    n_visits = table.n_rows * model.n_nodes * model.leaf_outputs
    gains = table.n_rows >= MIN_SHAP_ROWS_FOR_GPU and n_visits >= MIN_SHAP_VISITS_FOR_GPU
    is_wanted = requested == "cuda" or (requested == "auto" and gains)
    if table.on_device or (is_wanted and _has_gpu(table)):
        return "cuda"
    return "numpy" if requested == "numpy" else "cpu"


def _without_gpu(table: Table, numpy_seconds: float) -> str:
    return "numpy" if not table.on_cluster and NUMPY_ALLOWANCE.covers(numpy_seconds) else "cpu"


def _has_gpu(table: Table) -> bool:
    """Someone who has installed CuPy expects it to be used, and is told why it is not."""
    reason = gpu.why_unusable(_device_array(table))
    if reason not in (None, gpu.NOT_INSTALLED):
        warnings.warn(f"gputree runs on the CPU, because the GPU is not usable: {reason}", stacklevel=2)
    return reason is None


def _device_array(table: Table) -> Any:
    return table.source if table.on_device else None


def text_indexer(requested: str) -> TextIndexer | None:
    """Only where Numba is loaded anyway."""
    uses_kernels = requested == "cpu" or (requested == "auto" and NUMPY_ALLOWANCE.is_used_up)
    return _index_long_column if uses_kernels else None


def _index_long_column(cells: Any) -> tuple[Any, Array] | None:
    if len(cells) < MIN_ROWS_FOR_TEXT_KERNEL:
        return None
    with uninterrupted():
        from gputree.backends.cpu.table.texts import index_texts

    return index_texts(cells)


def open_backend(
    name: str, n_jobs: int | None, table: Table, job: Hashable | None = None
) -> AbstractContextManager[Backend]:
    """Where the table is. On a cluster, `name` is the workers' back end."""
    if name == "cpu":
        NUMPY_ALLOWANCE.use_up()
    if not table.on_cluster:
        return open_local_backend(name, n_jobs, _device_array(table), job)
    from gputree.backends.cluster.backend import open_cluster

    return open_cluster(table, name, n_jobs)


@contextmanager
def open_for_fit(fit: Fit) -> Iterator[tuple[Backend, str]]:
    """A back end with room for the least that the fit needs, and its name."""
    table = fit.table
    name = "cuda" if fit.device else backend_for_fit(fit.requested, table, fit.n_trees, fit.numpy_seconds)
    need = table.n_rows * fit.state_bytes + _least_table_bytes(table, name)
    if name == "cuda":
        from gputree.backends.cuda.footprint import least_bytes

        state_bytes = fit.state_bytes if table.on_cluster else fit.card_state_bytes
        need = least_bytes(table, state_bytes, fit.channels)
    opening: AbstractContextManager[Backend] = (
        nullcontext(backend_on(fit.device, fit.n_jobs))
        if fit.device
        else open_backend(name, fit.n_jobs, table, fit.key)
    )
    with opening as backend:
        if need <= (free := backend.free_bytes()):
            yield backend, name
            return
    raise _shortage(name, table, need, free)


def check_host_memory(requested: str, table: Table) -> None:
    """Refuse a table whose bytes alone cannot fit, before its targets have taken any memory."""
    need = _least_table_bytes(table, "cpu")
    if need < MIN_CHECKED_BYTES or requested == "cuda" or table.on_device or table.on_cluster:
        return
    if need > (free := free_host_bytes()) and (requested != "auto" or gpu.why_unusable(None)):
        need = _least_table_bytes(as_sparse(table), "cpu")  # a frame's columns may be sparse
        if need > free:
            raise _shortage("cpu", table, need, free)


def check_shap_memory(shape: tuple[int, ...]) -> None:
    """The values are float64 on the host, whichever back end finds them."""
    row_bytes = 8 * math.prod(shape[1:])
    if (need := shape[0] * row_bytes) >= MIN_CHECKED_BYTES and need > (free := free_host_bytes()):
        n_rows = int(free // row_bytes)
        remedy = f"Explain fewer rows at a time: at most {n_rows:,} fit." if n_rows else "Use fewer columns."
        raise MemoryError(
            f"{row_bytes // 8:,} values for each of {shape[0]:,} rows need {need / 1e9:,.2f} GB of memory, "
            f"and {free / 1e9:,.2f} GB are free. {remedy}"
        )


def _shortage(backend_name: str, table: Table, need: float, free: float) -> MemoryError:
    memory = "GPU memory" if backend_name == "cuda" else "memory"
    shortage = f"Training needs at least {need / 1e9:,.2f} GB of {memory}, and {free / 1e9:,.2f} GB are free."
    if backend_name == "cuda":
        return GpuMemoryError(shortage)
    more = "more workers" if table.on_cluster else "a Dask cluster"
    return MemoryError(f"{shortage} Use {more}, fewer rows or columns or, in boosting, fewer classes.")


def _least_table_bytes(table: Table, backend_name: str) -> int:
    n_cells = n_values = table.n_rows * table.n_features
    if table.is_sparse:
        n_values = min(table.source.matrix.nnz, n_cells)
    n_bins = min(n_values + table.n_features, table.n_features * BYTE_VALUES)
    return BIN_BYTES * n_bins + (
        ENTRY_BYTES * n_values if table.is_sparse and backend_name == "cpu" else n_cells
    )


def falling_back(name: str, is_binding: bool, attempt: Callable[[str], Result], advice: str) -> Result:
    """A job that fills the GPU starts again without the models that were kept there.

    If that is not enough, or if no kernel can be compiled for a device array's card, it starts again on the
    CPU, unless the back end's name is binding.
    """
    for may_release in (kept.holds_any(), False):
        try:
            return attempt(name)
        except GpuMemoryError as error:
            if is_binding and not may_release:
                raise GpuMemoryError(f"{error} {advice}") from error
            obstacle = str(error)
        except NoKernelsError as error:
            if is_binding:
                raise
            obstacle = str(error)
            break
        if not may_release:
            break
        kept.release()
    warnings.warn(f"{obstacle} It runs on the CPU instead.", stacklevel=2)
    return attempt("cpu")


def run_prediction(
    requested: str,
    table: Table,
    n_trees: int,
    n_jobs: int | None,
    predict: Callable[[Predictor, Table], Result],
) -> Result:
    name = backend_for_prediction(requested, table, n_trees)

    def attempt(own: str) -> Result:
        opening: AbstractContextManager[Predictor] = (
            open_explainer(own, n_jobs, _device_array(table))
            if own == "cuda" and not table.on_cluster
            else open_backend(own, n_jobs, table)
        )
        with opening as backend:
            return predict(backend, readable_by(own, table) if table.on_device else table)

    advice = "Predict fewer rows at a time, or a host array with backend='cpu'."
    return falling_back(name, requested == "cuda", attempt, advice)


def run_shap(requested: str, table: Table, model: Additive, has_pairs: bool, n_jobs: int | None) -> Array:
    def attempt(own: str) -> Array:
        with open_explainer(own, n_jobs, _device_array(table)) as backend:
            return backend.shap_values(
                model, readable_by(own, table) if table.on_device else table, has_pairs
            )

    advice = "Explain a host array with backend='cpu'."
    return falling_back(backend_for_shap(requested, table, model), requested == "cuda", attempt, advice)
