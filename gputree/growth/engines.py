"""The one place that chooses an engine, and the one loop over a forest's batches."""

import threading
from collections.abc import Callable

import numpy as np

from gputree.backends.protocol import Backend, Batch, Engine
from gputree.core.links import AVERAGE
from gputree.core.progress import LOG
from gputree.core.records import Limits
from gputree.core.threads import map_long_tasks
from gputree.data.table import spans
from gputree.growth.cost_complexity import pruned_at, pruning_path
from gputree.growth.stepwise import StepwiseEngine
from gputree.model.collection import Collection
from gputree.model.ensemble import Ensemble, joined, pack

# Batches differ in size, and memory that is never touched costs nothing.
ROOM_TO_SPARE = 1.5


def choose_engine(backend: Backend, backend_name: str, limits: Limits) -> Engine:
    """The back end's own, unless it has none or a split may have more than two branches."""
    resident = None if limits.search.multiway else backend.resident
    LOG.info(
        "Growing on the %s back end, with the %s engine.",
        backend_name,
        "resident" if resident else "stepwise",
    )
    return resident or StepwiseEngine(backend)


def grow_forest(engine: Engine, forest: Batch, ccp_alpha: float, on_trees: Callable[[int], None]) -> Ensemble:
    """`on_trees` gets the number of trees finished so far."""
    planter, bags = engine.planter(forest), forest.bags
    baseline, batches = (
        np.zeros(forest.targets.channels.n_leaf_values),
        spans(len(bags.keys), planter.batch_trees),
    )

    def grow_batch(span: slice, check_in: Callable[[], None]) -> Ensemble:
        own_bags = bags._replace(keys=bags.keys[span])
        if not ccp_alpha:
            return planter.grow_packed(own_bags, lambda depth, n_rows: check_in())
        trees = planter.grow_trees(own_bags, lambda depth, n_rows: check_in())
        return joined(
            [pack(pruned_at(tree, pruning_path(tree), ccp_alpha), baseline, AVERAGE) for tree in trees]
        )

    if len(batches) == 1:
        return grow_batch(batches[0], lambda: None)
    collection, collecting = Collection(ROOM_TO_SPARE * len(batches)), threading.Lock()
    waiting: dict[int, Ensemble] = {}  # by its first tree, a batch whose forerunners are not finished

    def collect_batch(span: slice, check_in: Callable[[], None]) -> None:
        waiting[span.start] = grow_batch(span, check_in)
        with collecting:
            while collection.n_trees in waiting:
                collection.add(waiting.pop(collection.n_trees))
            on_trees(collection.n_trees)

    map_long_tasks(collect_batch, batches, planter.n_at_once)
    return collection.ensemble(baseline, AVERAGE)
