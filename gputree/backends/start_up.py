"""When "auto" takes NumPy, because it is done before the CPU's kernels would be ready.

Many small jobs add up, so NumPy has an allowance for the whole process. Once the kernels are in use,
they take every job. The model is the same either way.
"""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from gputree.backends.cpu.digest import source_digest
from gputree.core.records import Limits
from gputree.core.threads import uninterrupted
from gputree.data.table import Table

# About what it takes to load compiled kernels.
LOADING_SECONDS = 0.7
# A third of what it takes to compile them, since later processes gain from that too.
COMPILING_SECONDS = 8.0
# NumPy's rates, measured on tables of 100 to 100,000 rows. They hold to within a factor of three.
SECONDS_PER_NODE_AND_FEATURE = 7e-5
SECONDS_PER_COUNTED_CELL = 4e-8
SECONDS_PER_WALK = 2e-6
SECONDS_PER_WALKED_TREE = 4e-4
ROWS_PER_SPLIT = 7


@dataclass
class Allowance:
    spent_seconds: float = 0.0

    @property
    def is_used_up(self) -> bool:
        return self.spent_seconds == math.inf

    def use_up(self) -> None:
        self.spent_seconds = math.inf

    def covers(self, seconds: float) -> bool:
        """If so, they count as spent."""
        total = self.spent_seconds + seconds
        is_covered = total <= LOADING_SECONDS or (total <= COMPILING_SECONDS and not _are_kernels_compiled())
        self.spent_seconds = total if is_covered else math.inf
        return is_covered


NUMPY_ALLOWANCE = Allowance()


def numpy_fit_seconds(table: Table, limits: Limits, n_trees: int) -> float:
    n_levels = min(limits.max_depth or math.inf, table.n_rows.bit_length())
    n_splits = min(2**n_levels, table.n_rows / max(ROWS_PER_SPLIT, limits.search.min_rows))
    n_splits = min(n_splits, limits.max_leaves or math.inf)
    per_feature = n_splits * SECONDS_PER_NODE_AND_FEATURE + n_levels * table.n_rows * SECONDS_PER_COUNTED_CELL
    return n_trees * limits.search.max_features * per_feature


def numpy_prediction_seconds(table: Table, n_trees: int) -> float:
    return n_trees * (SECONDS_PER_WALKED_TREE + table.n_rows * SECONDS_PER_WALK)


def _are_kernels_compiled() -> bool:
    folder, digest = _cache_folder(), source_digest("gputree.backends.cpu.grow.subtrees")
    return folder is not None and any(Path(folder).rglob(f"*.subtree_step_{digest}-*"))


def _cache_folder() -> str | Path | None:
    """Importing Numba takes a second, so it is asked only if neither of its first choices will do."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return chosen
    if os.access(beside_source := Path(__file__).with_name("cpu"), os.W_OK):
        return beside_source
    with uninterrupted():
        from gputree.backends.cpu.grow.subtrees import subtree_step

    return subtree_step.cache_folder
