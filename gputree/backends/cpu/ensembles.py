"""Forests and boosting by resident growth."""

import threading
from collections.abc import Callable, Iterator

import numpy as np

from gputree.backends.cpu.boosting import CpuScores
from gputree.backends.cpu.renewal import Renewal
from gputree.backends.cpu.resident import ResidentGrower
from gputree.backends.protocol import Batch
from gputree.backends.renewal import renewed
from gputree.core.links import AVERAGE
from gputree.core.losses import Objective
from gputree.core.rounds import Schedule, check_finite, scale_of
from gputree.core.threads import map_long_tasks
from gputree.core.types import SUM, Array
from gputree.model.collection import Collection
from gputree.model.ensemble import Ensemble

# Trees differ in size, and memory that is never touched costs nothing.
ROOM_TO_SPARE = 1.5


def grow_forest(
    forest: Batch, make_grower: Callable[[], ResidentGrower], n_at_once: int, on_trees: Callable[[int], None]
) -> Ensemble:
    """So many threads each take a tree at a time."""
    bags, baseline = forest.bags, np.zeros(forest.targets.channels.n_classes or 1)
    idle_growers = [make_grower() for _ in range(n_at_once)]
    collection = Collection(ROOM_TO_SPARE * len(bags.keys))
    # Trees wait here for those before them.
    waiting: dict[int, Ensemble] = {}
    n_collected, collecting = 0, threading.Lock()

    def grow_tree(tree: int, check_in: Callable[[], None]) -> None:
        nonlocal n_collected
        grower, own_bag = idle_growers.pop(), bags._replace(keys=bags.keys[tree : tree + 1])
        with grower.workspace.team:
            grower.grow(own_bag, forest.balance_bags, lambda depth, n_rows: check_in())
            grower.packer.pack(0)
        waiting[tree] = grower.packer.take_ensemble(baseline, AVERAGE)
        idle_growers.append(grower)
        with collecting:
            while n_collected in waiting:
                collection.add(waiting.pop(n_collected))
                n_collected += 1
            on_trees(n_collected)

    map_long_tasks(grow_tree, range(len(bags.keys)), n_at_once)
    return collection.ensemble(baseline, AVERAGE)


def boost(
    grower: ResidentGrower,
    objective: Objective,
    baseline: Array,
    schedule: Schedule,
    on_rounds: Callable[[int], None],
) -> Iterator[Ensemble]:
    loss = objective.loss
    workspace, books, packer = grower.workspace, grower.books, grower.packer
    scores, rules, n_trees = CpuScores(objective, workspace), workspace.growth.rules, workspace.n_trees
    # A leaf adds its step to its own rows, unless some rows are in no leaf or a bound may still change it.
    leaves_add_steps = not len(schedule.bag_steps) and not rules.bounded
    books.update(
        leaves_need_rows=leaves_add_steps,
        scores=scores.scores,
        learning_rate=schedule.learning_rate,
        max_step=loss.max_step,
    )
    if loss.leaf_quantile and leaves_add_steps:
        books.update(renews_leaves=True, renewal=_renewal(objective, scores.scores))
    rules.update(restricted=True)

    def grow_round(round_: int) -> None:
        statistics = scores.find_derivatives()
        scale = scale_of(statistics, objective.n_rows, objective.has_hessians, schedule.l2, schedule.l1)
        scores.round_derivatives(scale.weight_exponent, scale.gradient_exponent)
        rules.update(min_weight=scale.min_weight, l2=scale.l2, l1=scale.l1)
        books.update(weight_exponent=scale.weight_exponent, value_exponent=scale.value_exponent)
        grower.grow(schedule.bags(round_ * n_trees, n_trees), False, None)
        for tree in range(n_trees):
            check_finite(packer.pack(tree, len(baseline) - n_trees + tree))
        on_rounds(round_ + 1)

    stretch = schedule.n_rounds if leaves_add_steps and not schedule.is_watched else 1
    for first in range(0, schedule.n_rounds, stretch):
        with workspace.team:
            for round_ in range(first, first + stretch):
                grow_round(round_)
        step = packer.take_ensemble(baseline, loss.link)
        if loss.leaf_quantile and not leaves_add_steps:
            step = renewed(step, scores, objective, schedule.learning_rate)
        yield step
        if not leaves_add_steps:
            scores.add(step)


def _renewal(objective: Objective, scores: Array) -> Renewal:
    return Renewal(
        leaf_quantile=objective.loss.leaf_quantile,
        huber_delta=objective.loss.huber_delta,
        is_weighted=objective.has_hessians,
        exact=objective.exact,
        scores=scores,
        residuals=np.empty(objective.n_rows),
        weights=np.empty(objective.n_rows, SUM),
    )
