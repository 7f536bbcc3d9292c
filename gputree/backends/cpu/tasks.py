"""Cut a stage into tasks of even cost, and deal them out to threads."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from gputree.backends.cpu.tuning import Tuning
from gputree.core.threads import map_on_threads
from gputree.core.types import Array

Result = TypeVar("Result")

# Visiting a row for one byte or target costs about as much as counting this many cells.
ROW_VISIT_CELLS = 6
LAST_TASKS_SHORTENING = 3


class Dealer(NamedTuple):
    n_threads: int
    tuning: Tuning

    def task_cells(self, total_cells: int) -> int:
        tune = self.tuning
        n_tasks = 1 if self.n_threads == 1 else self.n_threads * tune.tasks_per_thread
        return min(max(-(-total_cells // n_tasks), tune.min_task_cells), tune.max_task_cells)

    def run(self, work: Callable[[slice], Result], cells: Array) -> list[Result]:
        """Call `work` on runs of items, given each item's cost in counted cells."""
        total = int(cells.sum())
        if (task_cells := self.task_cells(total)) >= total:
            return [work(slice(0, len(cells)))] if len(cells) else []
        done = np.cumsum(cells) - cells // 2
        # The last tasks are shorter, so that no thread waits long for another.
        last_stretch = total - self.n_threads * task_cells if self.n_threads > 1 else total
        shortening = min(task_cells // self.tuning.min_task_cells, LAST_TASKS_SHORTENING)
        task = (done + np.maximum(done - last_stretch, 0) * (shortening - 1)) // task_cells
        bounds = [0, *(np.flatnonzero(task[1:] != task[:-1]) + 1).tolist(), len(cells)]
        return map_on_threads(work, [slice(*pair) for pair in pairwise(bounds)], self.n_threads)
