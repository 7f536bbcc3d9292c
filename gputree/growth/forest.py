"""A forest: its trees grow in batches, side by side if the back end likes."""

from collections.abc import Callable

import numpy as np

from gputree.backends.protocol import Batch, Trainer
from gputree.core.links import AVERAGE
from gputree.core.threads import map_long_tasks
from gputree.data.table import spans
from gputree.growth.cost_complexity import pruned_at, pruning_path
from gputree.growth.scheduler import grow_batch
from gputree.model.ensemble import Ensemble, joined, pack


def grow_forest(
    backend: Trainer, forest: Batch, ccp_alpha: float, on_trees: Callable[[int], None]
) -> Ensemble:
    """`on_trees` gets the number of trees finished so far."""
    # Pruning needs whole trees on the host.
    if backend.resident and forest.limits.suit_resident_growth and not ccp_alpha:
        return backend.resident.grow_forest(forest, on_trees)
    bags, targets = forest.bags, forest.targets
    batch_trees, n_at_once = backend.share_out(len(bags.keys), targets.channels)
    baseline, finished = np.zeros(targets.channels.n_classes or 1), []

    def grow_span(span: slice, check_in: Callable[[], None]) -> list[Ensemble]:
        batch = forest._replace(bags=bags._replace(keys=bags.keys[span]))
        trees = grow_batch(backend, batch, n_at_once, lambda depth, n_rows: check_in())
        if ccp_alpha:
            trees = [pruned_at(tree, pruning_path(tree), ccp_alpha) for tree in trees]
        finished.append(len(trees))
        on_trees(sum(finished))
        return [pack(tree, baseline, AVERAGE) for tree in trees]

    batches = map_long_tasks(grow_span, spans(len(bags.keys), batch_trees), n_at_once)
    return joined([part for batch in batches for part in batch])
