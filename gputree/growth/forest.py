"""A forest: its trees grow in batches, side by side if the back end likes."""

import threading
from collections.abc import Callable

import numpy as np

from gputree.backends.protocol import Backend, Grower
from gputree.core.bags import Bags
from gputree.core.links import AVERAGE
from gputree.core.targets import Targets
from gputree.core.threads import map_on_threads
from gputree.data.cuts import Bins
from gputree.data.table import spans
from gputree.growth.cost_complexity import pruned_at, pruning_path
from gputree.growth.scheduler import grow_trees
from gputree.growth.stop_rules import Limits
from gputree.model.ensemble import Ensemble, joined, pack


class _Abandoned(Exception):
    """Another thread has failed or been interrupted, and raises that."""


def grow_forest(
    backend: Backend,
    bins: Bins,
    targets: Targets,
    limits: Limits,
    bags: Bags,
    balance_bags: bool,
    ccp_alpha: float,
    on_trees: Callable[[int], None],
) -> Ensemble:
    """`on_trees` gets the number of trees finished so far."""
    batch_trees, n_at_once = backend.share_out(len(bags.keys), targets.channels)
    baseline, finished, abandoned = np.zeros(targets.channels.n_classes or 1), [], threading.Event()

    def check_in(depth: int, n_rows: int) -> None:
        if abandoned.is_set():
            raise _Abandoned

    def grow_batch(span: slice) -> list[Ensemble]:
        try:
            own = bags._replace(keys=bags.keys[span])
            grower = backend.grower(bins, targets, limits.search, len(own.keys), n_at_once)
            own = _balanced(grower, own, targets, limits) if balance_bags else own
            trees = grow_trees(grower, bins, targets, limits, own, check_in)
            if ccp_alpha:
                trees = [pruned_at(tree, pruning_path(tree), ccp_alpha) for tree in trees]
            finished.append(len(trees))
            on_trees(sum(finished))
            return [pack(tree, baseline, AVERAGE) for tree in trees]
        except _Abandoned:
            return []
        except BaseException:
            abandoned.set()
            raise

    try:
        batches = map_on_threads(grow_batch, spans(len(bags.keys), batch_trees), n_at_once)
    finally:
        abandoned.set()
    return joined([part for batch in batches for part in batch])


def _balanced(grower: Grower, bags: Bags, targets: Targets, limits: Limits) -> Bags:
    """Give the classes in each bag equal shares of its weight."""
    weights = grower.start_trees(bags, limits.search)[:, : targets.channels.n_classes]
    fair = weights.sum(axis=1) / np.count_nonzero(weights, axis=1)
    return bags._replace(class_factors=(weights > 0) * fair[:, None] / np.maximum(weights, 1))
